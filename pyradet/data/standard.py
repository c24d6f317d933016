"""The papers' datasets, where Detectron2 keeps them: under $DETECTRON2_DATASETS, or ./datasets."""

import os
from collections.abc import Collection
from pathlib import Path

from ..errors import UserError
from .accounting import report_missing
from .folder import Folder
from .formats import Source, coco, voc
from .labels import Labels
from .pairing import Pairing


def _existing(name: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(os.environ.get("DETECTRON2_DATASETS", "datasets")))) / name
    if not path.exists():
        raise UserError(f"{path} is missing. Point $DETECTRON2_DATASETS at the dataset's parent, or pass --data PATH.")
    return path


def coco_2017(splits: Collection[str] = ("train", "val")) -> Source:
    """COCO's train2017 and val2017; and as `test`, the images of test-dev2017, whose labels are not public."""
    if "test" in splits and "train" in splits:
        raise UserError("COCO's test labels are not public. Train with --split val, then add --eval-only --split test.")
    labels = {}
    for split in splits:
        name = "image_info_test-dev2017" if split == "test" else f"instances_{split}2017"
        file = _existing(f"coco/annotations/{name}.json")
        labels[split] = coco.read_file(file, Folder(_existing(f"coco/{split}2017")))
        report_missing(labels[split])
    return Source(_existing("coco"), labels, is_standard=True, submission="test-dev2017" if "test" in splits else None)


def voc_0712(splits: Collection[str] = ("train", "val")) -> Source:
    """The trainval sets of VOC2007 and VOC2012 for training, and VOC2007's test set for every evaluation."""
    labels = {split: Labels() for split in splits}
    for split in splits:
        years = ("VOC2007", "VOC2012") if split == "train" else ("VOC2007",)
        list_name = "trainval" if split == "train" else "test"
        for year in years:
            folder = Folder(_existing(year))
            pairing = Pairing(folder, folder.ending(voc.SUFFIX))
            voc.read_list(_existing(f"{year}/ImageSets/Main/{list_name}.txt"), pairing, labels[split])
        report_missing(labels[split])
    return Source(_existing("VOC2007"), labels, is_standard=True)
