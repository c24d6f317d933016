"""YOLO text labels, boxes or polygons, described by `data.yaml` (or labelImg's `classes.txt`)."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from ..errors import UserError, some
from . import rle
from .folder import SPLITS, Folder, path_parts, split_named
from .images import ImageError, read_header
from .labels import Labels, class_name, read_text

_CLASS_LISTS = ("classes.txt", "obj.names")


def find_description(folder: Folder) -> Path | None:
    """The shallowest YAML file that names the classes."""
    files = sorted(map(Path, folder.ending(".yaml", ".yml")), key=lambda file: len(file.parts))
    files = [file for file in files if file.stem.lower() in ("data", "dataset") or b"names" in file.read_bytes()]
    if len(files) > 1 and files[0].parent == files[1].parent:
        raise UserError(f"{folder.root}: several files describe a dataset ({some(files)}); give the path of one.")
    return files[0] if files else None


def find_class_list(folder: Folder) -> Path | None:
    return next((Path(file) for file in folder.files if os.path.basename(file).lower() in _CLASS_LISTS), None)


def _describe(file: Path) -> tuple[dict[str, Any], dict[int, str]]:
    try:
        text = read_text(file)
        if file.name.lower() in _CLASS_LISTS:
            return {}, dict(enumerate(map(class_name, text.strip().splitlines())))
        # BaseLoader keeps every value as text: a class called `no` or `007` keeps its name.
        description = yaml.load(text, yaml.BaseLoader)
        names = description.get("names") if isinstance(description, dict) else None
        if not names or not isinstance(names, list | dict):
            raise UserError("it has no `names` list")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return description, dict(sorted((int(id_), class_name(name)) for id_, name in pairs))
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{file}: {error}") from None


def read_folder(folder: Folder, file: Path) -> dict[str, Labels]:
    description, names = _describe(file)
    splits = {split: Labels() for split in SPLITS}
    images: dict[str, list[str]] = defaultdict(list)
    for key, entries in description.items():
        if key in ("train", "val", "valid", "test") and entries not in ("", "null", "~"):
            split = str(split_named(key))
            for entry in entries if isinstance(entries, list) else [entries]:
                try:
                    images[split] += _images_at(str(entry), str(description.get("path", "")), file.parent, folder)
                except UserError as error:
                    splits[split].error(file, f"{key}: {error}")
                    images.setdefault(split, [])
    if images.get("val") and images["val"] == images.get("train"):
        del images["val"]
        splits["train"].warn(file, "val names the same images as train, so it is not used")

    texts = {_key(text): text for text in folder.ending(".txt")}
    label_homes = {os.path.dirname(key) for key in texts}
    described = set(images)
    taken = {image for group in images.values() for image in group}
    for image in folder.images:
        split = folder.split_of(image) or ("" if described else "train")
        labelled = any(os.path.dirname(key) in label_homes for key in _label_keys(image))
        if split and split not in described and image not in taken and labelled:
            images[split].append(image)

    owned = {key for image in folder.images for key in _label_keys(image)}
    for split, group in images.items():
        labels = splits[split]
        labels.category_ids = dict(names)
        found = [next((texts[key] for key in _label_keys(image) if key in texts), None) for image in group]
        for image, text in zip(group, found, strict=True):
            _read_image(image, text, labels, keypoints="kpt_shape" in description)
        if bare := [os.path.basename(image) for image, text in zip(group, found, strict=True) if text is None]:
            labels.warn(file, f"{len(bare)} {split} images have no label file and count as background: {some(bare)}")
        homes = {os.path.dirname(text) for text in found if text}
        for key, text in texts.items():
            if os.path.dirname(text) in homes and key not in owned and _holds_labels(Path(text)):
                labels.error(text, "orphan annotation: its image is missing")
    return {name: labels for name, labels in splits.items() if labels.files or labels.problems}


def _key(file: str) -> str:
    return "/".join(path_parts(os.path.splitext(file)[0]))


def _label_keys(image: str) -> tuple[str, ...]:
    """Labels lie in a `labels` folder that mirrors `images`, or beside the image."""
    key = _key(image)
    return ("/labels/".join(key.rsplit("/images/", 1)), key)


def _holds_labels(file: Path) -> bool:
    with file.open("rb") as stream:
        words = stream.readline(200).split()
    return len(words) >= 5 and words[0][-1:].isdigit()


def _images_at(entry: str, prefix: str, base: Path, folder: Folder) -> list[str]:
    """Exports keep paths from another machine, so the longest ending that exists beside the YAML file is taken."""
    parts = [part for part in f"{prefix}/{entry}".replace("\\", "/").split("/") if part not in ("", ".", "..")]
    inside = [base.joinpath(*parts[start:]) for start in range(len(parts))] or [base]
    path = next((path for path in inside if path.exists()), None)
    if path is None:
        raise UserError(f"{entry} is not in {base}; keep the images and labels below the YAML file's folder")
    if path.is_dir():
        return [image for image in folder.images if image.startswith(f"{path}{os.sep}")]
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    return [folder.nearest(folder.named(name), path, split_named(path.stem), name) or name for name in names]


def _read_image(image: str, text: str | None, labels: Labels, *, keypoints: bool) -> None:
    try:
        header = read_header(image)
    except ImageError:
        labels.add_image(image)  # the audit reports it
        return
    index = labels.add_image(image)
    try:
        lines = read_text(Path(text)).splitlines() if text else []
    except (OSError, UserError) as error:
        labels.error(text, error)
        return
    for number, line in enumerate(lines, 1):
        if words := line.split():
            try:
                _add_object(words[:5] if keypoints else words, index, (header.width, header.height), labels)
            except ValueError as error:
                labels.error(text, f"line {number}: {error}")


def _add_object(words: list[str], image: int, size: tuple[int, int], labels: Labels) -> None:
    id_, *values = map(float, words)
    if not id_.is_integer() or int(id_) not in labels.category_ids:
        raise UserError(f"class {words[0]} is not among the {len(labels.category_ids)} names")
    if len(values) < 4 or len(values) % 2:
        raise UserError(f"expected a class and 4 box numbers or a polygon's x y pairs, found {len(words)} values")
    if not all(abs(value) <= 2 for value in values):
        raise UserError("coordinates must be fractions of the image's size, from 0 to 1")
    name, points = labels.category_ids[int(id_)], np.reshape(values, (-1, 2)) * size
    if len(points) == 2:
        centre, extent = points
        labels.add_object(image, name, [*(centre - extent / 2), *(centre + extent / 2)])
    else:
        mask = [points.ravel().tolist()]
        labels.add_object(image, name, rle.bounds(mask), area=rle.area(mask), segmentation=msgspec.json.encode(mask))
