"""Which images of a dataset a results file is to be scored on."""

from dataclasses import replace

import numpy as np

from ..data.dataset import Dataset, Paths, open_dataset
from ..data.folder import SPLITS
from ..data.record import read_record
from ..data.split import Split
from ..errors import UserError
from .detections import Detections
from .results_file import ResultsFile

# Of the images with objects. Detections on fewer were made for another choice of images, and would score far too low.
_LEAST_COVERED = 0.8


def scored_pair(
    results: ResultsFile, data: Paths, name: str | None, *, exif: str, val_share: float
) -> tuple[Split, Detections]:
    """The split called `name`, or else the one that has the results' images, and the detections on it."""
    record = read_record(results.file.parent)
    splits = SPLITS if name is None else [name]
    dataset = open_dataset(data, splits=splits, exif=exif, verify=False, val_share=val_share, record=record)
    dataset.raise_errors()
    if name is not None:
        return _match(results, dataset, name)

    fitting = []
    errors = []
    for candidate in ("val", "test", "train"):
        try:
            if candidate in dataset.splits:
                fitting.append((candidate, _match(results, dataset, candidate), results.notes))
        except UserError as error:
            errors.append(error)
    if len(fitting) > 1:
        names = " or the ".join(candidate for candidate, *_ in fitting)
        raise UserError(f"{results.file} could be for the {names} split. Pass --split.")
    if fitting:
        name, pair, results.notes = fitting[0]
    elif dataset.is_held_out:  # they may be for all the images, of which none was meant to be held out
        name = "train"
        pair = _match(results, open_dataset(data, splits=[name], exif=exif, verify=False), name)
    else:
        raise errors[0]
    if dataset.is_held_out and name != "test" and (record is None or name != "val"):
        _check_coverage(results, *pair)
    return pair


def _match(results: ResultsFile, dataset: Dataset, name: str) -> tuple[Split, Detections]:
    """Leaked images are left out of both."""
    split = dataset.split(name)
    others = [file for other in dataset.splits if other != name for file in dataset.splits[other].all_files()]
    detections = results.match(dataset.splits[name], others)
    if name in dataset.leaked:
        kept = ~dataset.leaked[name]
        detections = detections.take(np.flatnonzero(kept[detections.images]))
        detections = replace(detections, images=(kept.cumsum() - 1)[detections.images])
        results.notes.append(f"{(~kept).sum()} {name} images are copies of an earlier split's, and are not scored.")
    return split, detections


def _check_coverage(results: ResultsFile, split: Split, detections: Detections) -> None:
    """For a split that nobody named or recorded."""
    with_objects = np.unique(split.objects["image"])
    covered = np.isin(with_objects, detections.images).sum()
    if covered < _LEAST_COVERED * len(with_objects):
        raise UserError(
            f"{results.file} has detections on {covered} of {len(with_objects)} labelled images, and the dataset has "
            "no validation split to say which were meant. Keep a run's detections beside its split.json, or pass "
            "--split to count the other images' objects as missed."
        )
