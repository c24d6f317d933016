"""A whole dataset: its format found, one class list for all splits, and every problem listed."""

import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from . import audit, coco, voc, yolo
from .folder import SPLITS, Folder, path_parts
from .labels import Labels
from .problems import Problem, describe
from .split import Split

HELD_OUT = 0.2


@dataclass(frozen=True)
class Source:
    """Labels as a reader found them."""

    root: Path
    splits: dict[str, Labels]


@dataclass(frozen=True)
class Dataset:
    root: Path
    classes: list[str]
    category_ids: list[int]  # what `predictions.json` calls each class
    splits: dict[str, Split]
    problems: list[Problem]

    def split(self, name: str) -> Split:
        if name not in self.splits or not len(self.splits[name]):
            raise UserError(f"{self.root} has no images in a {name} split. Its splits: {', '.join(self.splits)}.")
        return self.splits[name]

    def raise_errors(self) -> None:
        if errors := [problem for problem in self.problems if problem.severity == "error"]:
            raise UserError(
                f"{self.root} has {len(errors)} errors. Mend or remove these; `pyradet check` lists them all.\n"
                + describe(errors, limit=20)
            )


def find_source(path: str | Path) -> Source:
    """Read a COCO, VOC or YOLO folder, or the dataset of one COCO JSON or YOLO YAML file."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise UserError(f"{path}: no such dataset. Give a folder of COCO, VOC or YOLO labels and their images.")
    if path.is_file():
        folder = Folder(path.parents[1] if path.parent.name.lower() == "annotations" else path.parent)
        if path.suffix.lower() == ".json":
            return Source(folder.root, {"train": coco.read_file(path, folder)})
        if path.suffix.lower() in (".yaml", ".yml"):
            return Source(folder.root, yolo.read_folder(folder, path))
        raise UserError(f"{path}: not a dataset. Give a folder (unpack an archive first), a COCO JSON or a data.yaml.")
    folder = Folder(path)
    if description := yolo.find_description(folder):
        return Source(path, yolo.read_folder(folder, description))
    if files := coco.find_files(folder):
        return Source(path, coco.read_folder(folder, files))
    if folder.ending(".xml"):
        return Source(path, voc.read_folder(folder))
    if class_list := yolo.find_class_list(folder):
        return Source(path, yolo.read_folder(folder, class_list))
    raise UserError(f"{path}: found no labels. Expected COCO JSON, Pascal VOC XML, or YOLO text with a data.yaml.")


def _classes(source: Source) -> tuple[list[str], list[int]]:
    """Declared classes in their files' order, the training split's first; then undeclared ones, sorted."""
    splits = [source.splits[name] for name in SPLITS if name in source.splits]
    ids: dict[str, int] = {}
    for labels in splits:
        for id_, name in labels.category_ids.items():
            if name not in ids:
                ids[name] = max(ids.values()) + 1 if id_ in ids.values() else id_
    for name in sorted({name for labels in splits for name in labels.names} - set(ids)):
        ids[name] = max(ids.values(), default=0) + 1
    return list(ids), list(ids.values())


def _hold_out(train: Split) -> np.ndarray:
    """Choose by a hash of the file's name, so that the choice survives moving the folder or adding images."""
    # Roboflow names the augmented copies of one photograph `NAME.rf.HASH.jpg`; they stay together.
    names = (path_parts(os.path.splitext(train.file(index))[0])[-1].split(".rf.")[0] for index in range(len(train)))
    digests = (hashlib.sha256(name.encode(errors="surrogateescape")).digest() for name in names)
    ranks = np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])
    return (ranks <= max(HELD_OUT, ranks.min())) & (ranks < ranks.max())


def open_dataset(
    source: Source | str | Path,
    *,
    splits: Collection[str] = SPLITS,
    exif: str = "auto",
    verify: bool = True,
    hold_out: bool = True,
) -> Dataset:
    """Read a dataset and check the named splits against their images. Nothing is written.

    Args:
        exif: whether labels are on the `upright` or the `stored` image where its size cannot tell, or `auto`.
        verify: decode every image, rather than only its header.
        hold_out: make a validation split from the training images when there is none.
    """
    if exif not in ("auto", "upright", "stored"):
        raise UserError(f"dataset.exif is {exif!r}; choose auto, upright or stored.")
    source = source if isinstance(source, Source) else find_source(source)
    classes, category_ids = _classes(source)
    hold_out = hold_out and "val" in splits and "val" not in source.splits and "train" in source.splits
    wanted = {*splits, "train"} if hold_out else splits
    chosen = {name: source.splits[name] for name in SPLITS if name in source.splits and name in wanted}
    if not chosen:
        found = ", ".join(source.splits) or "none"
        raise UserError(f"{source.root} has no {' or '.join(splits)} split. Its splits: {found}.")
    headers = {name: audit.read_headers(labels, verify=verify) for name, labels in chosen.items()}
    frame = audit.labelled_frame((chosen[name], headers[name]) for name in chosen) if exif == "auto" else exif
    checked = {}
    for name, labels in chosen.items():
        labels.category_ids = labels.category_ids or dict(zip(category_ids, classes, strict=True))
        checked[name] = audit.audit(
            labels, audit.pack(labels, classes), headers[name], frame, f"{source.root} ({name})"
        )
    problems = [problem for labels in chosen.values() for problem in labels.problems]
    if hold_out and len(checked["train"]):
        whole, held = checked["train"], _hold_out(checked["train"])
        checked.update(train=whole.select(~held), val=whole.select(held))
        message = f"there is no validation split, so {held.sum()} of {len(whole)} training images are held out by name"
        problems.append(Problem(str(source.root), message, "warning"))
    return Dataset(source.root, classes, category_ids, {n: checked[n] for n in SPLITS if n in checked}, problems)


def open_annotations(file: Path) -> Split:
    """One COCO JSON file exactly as written, without its images: ground truth as pycocotools reads it."""
    labels = coco.read_file(file)
    classes, category_ids = _classes(Source(file, {"val": labels}))
    Dataset(file, classes, category_ids, {}, labels.problems).raise_errors()
    return audit.pack(labels, classes)
