"""One module for each format of labels, and telling which one a folder holds."""

import os
from pathlib import Path

from ...errors import UserError
from ..accounting import account
from ..folder import Folder, path_parts
from ..labels import Labels
from . import coco, csv_boxes, cvat, darknet, labelme, voc, yolo, yolo_text
from .common import Source

__all__ = ["Source", "find_source"]

_LABEL_FOLDERS = ("annotations", "labels")
_FORMATS = "COCO or LabelMe JSON, VOC or CVAT XML, CSV boxes, or YOLO text with a data.yaml or classes.txt"
# Where a folder has labels in several formats, the first of these is read.
_READERS = (coco, cvat, voc, labelme, csv_boxes)


def find_source(path: str | Path) -> Source:
    """Read a folder of labels and images, or the dataset that one file describes."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    if not path.exists():
        raise UserError(f"{path}: no such dataset. Give a folder of labels and their images.")
    folder, splits = _read_file(path) if path.is_file() else _read_folder(Folder(path))
    splits = {name: labels for name, labels in splits.items() if labels.files or labels.missing or labels.problems}
    if not splits:
        raise UserError(f"{path}: its labels name no images.")
    report = Labels()
    account(folder, splits, _unread(folder, splits), report)
    return Source(folder.root, splits, report.problems)


def _unread(folder: Folder, splits: dict[str, Labels]) -> list[str]:
    """The label files, of any format, that no split has read."""
    read = {file for labels in splits.values() for file in labels.label_files}
    # VOC's lists hold numbers, as YOLO's labels do.
    read |= {file for file in folder.ending(".txt") if path_parts(file)[-3:-2] == ["imagesets"]}
    unread = []
    for reader in (*_READERS, yolo_text):
        unread += [file for file in folder.ending(reader.SUFFIX) if file not in read and reader.recognises(file)]
    return unread


def _read_folder(folder: Folder) -> tuple[Folder, dict[str, Labels]]:
    if description := yolo.find_description(folder):
        return yolo.read(description, folder)
    for reader in _READERS:
        if files := [file for file in folder.ending(reader.SUFFIX) if reader.recognises(file)]:
            return folder, reader.read(folder, files)
    if darknet.describes(folder):
        return darknet.read(folder)
    if any(map(yolo_text.recognises, folder.ending(yolo_text.SUFFIX))):
        raise UserError(f"{folder.root}: its YOLO labels have no class names. Add a classes.txt, with one to a line.")
    raise UserError(f"{folder.root}: found no labels. Expected {_FORMATS}.")


def _read_file(file: Path) -> tuple[Folder, dict[str, Labels]]:
    suffix = file.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return yolo.read(file)
    folder = Folder(file.parents[1] if file.parent.name.lower() in _LABEL_FOLDERS else file.parent)
    if suffix == ".data":
        return darknet.read(folder, file)
    if suffix == coco.SUFFIX:
        return folder, {"train": coco.read_file(file, folder)}
    if suffix == csv_boxes.SUFFIX:
        return folder, csv_boxes.read_file(file, folder, "train")
    if suffix == cvat.SUFFIX and cvat.recognises(str(file)):
        return folder, cvat.read(folder, [str(file)])
    raise UserError(
        f"{file}: not a dataset. Give a folder (unpack an archive first), or one file that describes all the images."
    )
