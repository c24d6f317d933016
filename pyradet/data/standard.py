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


def coco_2017(splits: Collection[str]) -> Source:
    """COCO's train2017 and val2017."""
    if "test" in splits:
        raise UserError("COCO's test labels are not public. Evaluate with --split val.")
    labels = {}
    for split in splits:
        file = _existing(f"coco/annotations/instances_{split}2017.json")
        labels[split] = coco.read_file(file, Folder(_existing(f"coco/{split}2017")))
        report_missing(labels[split])
    return Source(_existing("coco"), labels, is_standard=True)


def voc_0712(splits: Collection[str]) -> Source:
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
