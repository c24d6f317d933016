"""Ultralytics' format: a `data.yaml` that names the classes, and the folders or lists of each split's images."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from ...errors import UserError, some
from ..folder import Folder, is_within, split_named
from ..labels import Labels, class_name, file_start, read_text
from . import yolo_paths, yolo_text
from .yolo_text import ClassNames, TextReader

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_EMPTY = ("", "null", "~", "None")
_MAX_CLASSES = 100_000


def _describes_dataset(file: Path) -> bool:
    if file.stem.lower() in ("data", "dataset"):
        return True
    keys = set(re.findall(rb"^(?:\xef\xbb\xbf)?\s{0,2}(names|nc|train|val)\s*:", file_start(file, 2**20), re.MULTILINE))
    return b"names" in keys or (b"nc" in keys and len(keys) > 1)  # a model's YAML has `nc` too


def find_description(folder: Folder) -> Path | None:
    """The shallowest YAML file that describes a dataset."""
    files = [file for file in map(Path, folder.ending(".yaml", ".yml")) if _describes_dataset(file)]
    depth = min((len(file.parts) for file in files), default=0)
    files = [file for file in files if len(file.parts) == depth]
    if len(files) > 1:
        raise UserError(f"{folder.root}: several files describe a dataset ({some(files)}); give the path of one.")
    return files[0] if files else None


def _load(file: Path) -> tuple[dict[str, Any], ClassNames]:
    try:
        # BaseLoader keeps every value as text: a class called `no` or `007` keeps its name.
        description = yaml.load(read_text(file), yaml.BaseLoader)
        if not isinstance(description, dict):
            raise UserError("it has no `names` list")
        description = {key: value for key, value in description.items() if value not in _EMPTY}
        return description, _class_names(description)
    except (ValueError, OverflowError, yaml.YAMLError) as error:
        raise UserError(f"{file}: {error}") from None


def _class_names(description: dict[str, Any]) -> ClassNames:
    names = description.get("names")
    count = int(float(str(description["nc"]))) if "nc" in description else None
    if names is None and count is not None and 0 < count <= _MAX_CLASSES:
        return {index: f"class_{index}" for index in range(count)}
    if not names or not isinstance(names, list | dict):
        raise UserError("it has neither a `names` list nor a number of classes in `nc`")
    if count is not None and count != len(names):
        raise UserError(f"`nc` is {count}, and `names` has {len(names)}; correct one of them")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(index), class_name(name)) for index, name in pairs))


def read(file: Path, given: Folder | None = None) -> tuple[Folder, dict[str, Labels]]:
    """`given` is the folder that the file was found in. The one returned is where the images really are."""
    description, names = _load(file)
    splits: dict[str, Labels] = defaultdict(Labels)
    entries = []
    for key in _SPLIT_KEYS:
        written = description.get(key, [])
        entries += [
            (str(split_named(key)), str(item)) for item in (written if isinstance(written, list) else [written])
        ]
    located = yolo_paths.locate(file, str(description.get("path", "")), entries, splits)
    folder = yolo_paths.folder_of([path for _, path in located], file, given)

    images: dict[str, list[str]] = {split: [] for split, _ in entries}
    for split, path in located:
        if os.path.isdir(path):
            images[split] += [image for image in folder.images if is_within(image, path)]
        else:
            images[split] += yolo_text.read_image_list(path, folder, splits[split])
    if images.get("val") and images["val"] == images.get("train"):
        del images["val"]
        splits["train"].warn(file, "val names the same images as train, so it is not used")

    _check_class_lists(folder, file, names)
    reader = TextReader(folder, lambda _: names, _long_rows(description))
    _add_unnamed_splits(images, reader, file, splits)
    for split in images:
        splits[split].category_ids = dict(names)
    reader.read(images, splits)
    return folder, splits


def _long_rows(description: dict[str, Any]) -> str | None:
    if "kpt_shape" in description:
        return "keypoints"
    return "polygons" if description.get("task") in ("segment", "obb") else None


def _check_class_lists(folder: Folder, file: Path, names: ClassNames) -> None:
    """labelImg leaves the order that it numbered the classes in beside the labels."""
    for other in filter(yolo_text.is_class_list, folder.files):
        own = yolo_text.read_class_list(other)
        for index, name in own.items():
            if name in names.values() and names.get(index) != name:
                raise UserError(
                    f"{other} makes '{name}' class {index}, and {file} does not. "
                    "Remove the one that the labels were not made with."
                )


def _add_unnamed_splits(
    images: dict[str, list[str]], reader: TextReader, file: Path, splits: dict[str, Labels]
) -> None:
    """Labelled images in the folder of a split that the file does not mention belong to that split."""
    described = set(images)
    taken = {image for group in images.values() for image in group}
    found = defaultdict(list)
    for image in reader.folder.images:
        split = reader.folder.split_of(image) or ("" if described else "train")
        if split and split not in described and image not in taken:
            found[split].append(image)
    for split, group in found.items():
        labelled_folders = {os.path.dirname(image) for image in group if reader.candidates(image)}
        if labelled_folders:
            images[split] = [image for image in group if os.path.dirname(image) in labelled_folders]
            splits[split].warn(
                file, f"it names no {split} split, so that is read from {some(sorted(labelled_folders))}"
            )
