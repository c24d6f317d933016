"""What a run remembers of its data, so that a later evaluation scores the same images."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from ..files import write_json
from . import copies, holdout
from .split import Split

if TYPE_CHECKING:
    from .dataset import Dataset

SPLIT_FILE = "split.json"


class DataRecord(msgspec.Struct, kw_only=True):
    """Checkpoints carry it. It holds digests, and no file names.

    Attributes:
        validation: the `fingerprint` of the split that the run's scores are on.
        held_out: the digests of the images that were held out, where the data had no validation split.
        by_name: instead, a fifth were held out by a hash of their names, as by runs that kept no record.
    """

    validation: str | None = None
    held_out: list[str] | None = None
    by_name: bool = False

    def held_out_of(self, split: Split) -> np.ndarray:
        """(N,): which of these images the run did not train on."""
        if self.by_name:
            ranks = holdout.name_ranks(split)
            return (ranks <= max(holdout.DEFAULT_SHARE, ranks.min())) & (ranks < ranks.max())
        return copies.among(split.all_files(), self.held_out or [])


class SplitFile(msgspec.Struct):
    """`split.json`: the record, and for people each split's files, from the dataset's folder."""

    record: DataRecord
    files: dict[str, list[str]]


def read_record(folder: Path) -> DataRecord | None:
    """That of the run which wrote this folder, if one did."""
    file = folder / SPLIT_FILE
    if not file.is_file():
        return None
    try:
        return msgspec.convert(json.loads(file.read_bytes()), SplitFile).record
    except ValueError:
        return None  # a file of the user's, with the same name


def fingerprint(split: Split) -> str:
    """Changes with any image, label or class, and not with where the files are."""
    total = hashlib.sha256(msgspec.json.encode(split.classes))
    total.update(split.objects.tobytes())
    for row in range(len(split.objects) if split.has_masks else 0):
        total.update(split.segmentations[row])
    for file in split.all_files():
        total.update(copies.digest(file).encode())
    return total.hexdigest()[:16]


def record_of(dataset: "Dataset", scored: str) -> DataRecord:
    """For a run that is scored on the split called `scored`."""
    held_out = None
    if dataset.is_held_out:
        held_out = sorted(set(map(copies.digest, dataset.splits["val"].all_files())))
    return DataRecord(validation=fingerprint(dataset.split(scored)), held_out=held_out)


def write_split(folder: Path, dataset: "Dataset", record: DataRecord) -> None:
    files = {name: list(map(dataset.relative, split.all_files())) for name, split in dataset.splits.items()}
    write_json(folder / SPLIT_FILE, {"record": msgspec.to_builtins(record), "files": files}, indent=1)
