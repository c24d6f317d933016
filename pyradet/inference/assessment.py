"""`pyradet.evaluate`: a checkpoint or an export, scored on a dataset with no config."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ..checkpoint.header import Header, is_export
from ..checkpoint.zoo import find_weights
from ..data import holdout
from ..data.dataset import Dataset, Paths, open_dataset
from ..data.problems import describe
from ..data.record import DataRecord, read_record
from ..data.split import Split, detection_cap
from ..errors import UserError, require_detectron2
from ..evaluation.class_map import ClassMap
from ..evaluation.coco import CocoAP, Figures
from ..evaluation.detections import Detections
from ..evaluation.voc import VocMAP
from ..progress import progress_bar
from .inputs import Input
from .predictor import Predictor, load
from .stream import stream

logger = logging.getLogger(__name__)
Data = Paths | Mapping[str, str]


def evaluate(model: str | os.PathLike[str], *, data: Data, split: str = "val", **options: Any) -> dict[str, Figures]:
    """The figures, as in a run's `results.json`. Nothing is written.

    Args:
        model: as for `load`, which also takes the `options`, such as `size` and `flip`.
        data: a dataset's path, several paths, or `{"val": NAME}` of one that is registered with Detectron2.
        split: `train`, `val` or `test`.
    """
    scored, detections = detect_in_dataset(model, data, split, **options)
    return CocoAP()(scored, detections) | VocMAP()(scored, detections)


def detect_in_dataset(
    model: str | os.PathLike[str],
    data: Data,
    name: str,
    *,
    exif: str = "auto",
    val_share: float = holdout.DEFAULT_SHARE,
    **options: Any,
) -> tuple[Split, Detections]:
    """The split of this name, and all that the model finds in it."""
    if name not in ("train", "val", "test"):
        raise UserError(f"There is no split {name!r}. Choose train, val or test.")
    file = find_weights(model, hub_file="model_final.pth", option="the model")
    predictor = load(file, **options)
    record = recorded_data(predictor.runtime.header, file)
    split = _scored_split(data, name, record, exif=exif, val_share=val_share)
    if split.most_objects > predictor.runtime.header.max_detections and not is_export(file):
        options.setdefault("max_detections", detection_cap(split.most_objects))
        predictor = load(file, **options)
    return split, detect_in_split(predictor, split)


def recorded_data(header: Header, file: Path) -> DataRecord | None:
    """What the model's run held out. An export from before headers said so may lie in its run's folder."""
    return read_record(file.parent) if header.data is None else msgspec.convert(header.data, DataRecord)


def _scored_split(data: Data, name: str, record: DataRecord | None, **reading: Any) -> Split:
    source: Any = data
    if isinstance(data, Mapping):
        require_detectron2()
        from ..data.catalog import registered_source

        source = registered_source(data)
    dataset = open_dataset(source, splits=[name], record=record, **reading)
    dataset.raise_errors()
    if dataset.is_held_out and record is not None and not _has_held_out_images(dataset, record):
        logger.warning("%s has no validation split, nor any image that the run held out: all are scored.", dataset.root)
        name = "train"
        dataset = open_dataset(source, splits=[name], verify=False, **reading)
    if dataset.problems:
        logger.warning("%s", describe(dataset.problems))
    split = dataset.split(name)
    if not len(split.objects):
        raise UserError(f"{dataset.root}: the {name} split has no labelled objects. See `pyradet check`.")
    return split


def _has_held_out_images(dataset: Dataset, record: DataRecord) -> bool:
    return record.by_name or any(record.held_out_of(split).any() for split in dataset.splits.values())


def detect_in_split(predictor: Predictor, split: Split) -> Detections:
    class_map = ClassMap(predictor.classes, split.classes)
    inputs = [Input(file, "image", Path()) for file in split.all_files()]
    frames = progress_bar(stream(predictor.finder(threshold=0), inputs), desc="Evaluating", total=len(inputs))
    return Detections.join([Detections.from_found(class_map(frame.found), frame.index) for frame in frames])
