"""COCO JSON: the standard layout, Roboflow's, CVAT's, Label Studio's, or one loose file."""

import codecs
import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...errors import UserError
from .. import rle
from ..folder import Folder, split_named
from ..labels import Labels, class_name, file_start
from ..locate import Locator
from ..shapes import rotated_bounds
from . import labelme
from .common import number, one_file_each, read_json_bytes

SUFFIX = ".json"
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_TELLING_NAMES = ("annotation", "instances", "coco")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    width: int | None = None
    height: int | None = None


class _Category(msgspec.Struct):
    id: int
    name: str | int | None = None
    supercategory: str | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    id: int | str | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    segmentation: rle.Segmentation | None = None
    attributes: Any = None  # CVAT keeps a box's rotation here


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    # Decoded one at a time: one bad annotation then hides no other, and memory stays near the file's size.
    annotations: list[msgspec.Raw] = []


_decode_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode


def recognises(file: str) -> bool:
    """By its start, or by its name, so that a broken file is reported rather than passed over."""
    name = os.path.basename(file).lower()
    if name.startswith(_OTHER_TASKS) or labelme.recognises(file):
        return False
    start = file_start(file, 2**20).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"["):  # detection results
        return False
    has_telling_name = any(word in name for word in _TELLING_NAMES)
    is_split_file = split_named(name) is not None and Path(file).parent.name.lower() == "annotations"
    return has_telling_name or is_split_file or b'"images"' in start or b'"annotations"' in start


def read(folder: Folder, files: Sequence[str]) -> dict[str, Labels]:
    return {split: read_file(file, folder) for split, file in one_file_each(folder, files).items()}


def read_file(file: Path, folder: Folder | None = None) -> Labels:
    """Without `folder`, file names stay as written."""
    labels = Labels()
    labels.has_ids = True
    labels.label_files.add(str(file))
    try:
        content = msgspec.json.decode(read_json_bytes(file), type=_File, strict=False)
    except (OSError, ValueError) as error:
        labels.error(file, f"not readable as COCO JSON in UTF-8: {error}")
        return labels

    placeholders = _read_categories(content.categories, labels, file)
    images = _read_images(content.images, labels, file, folder)
    seen_ids: set[int | str | None] = set()
    used_categories: set[int] = set()
    for position, raw in enumerate(content.annotations):
        try:
            item = _decode_annotation(raw)
            if item.id is not None and item.id in seen_ids:
                raise UserError(f"duplicate annotation id {item.id}")
            seen_ids.add(item.id)
            used_categories.add(item.category_id)
            _add_annotation(item, labels, images)
        except ValueError as error:
            labels.error(file, f"annotations[{position}]: {error}")

    for id_ in placeholders - used_categories:
        del labels.category_ids[id_]
    return labels


def _read_categories(categories: list[_Category], labels: Labels, file: Path) -> set[int]:
    """Returns the ids of Roboflow's placeholders, which are only the parent of the real classes."""
    for id_, count in Counter(category.id for category in categories).items():
        if count > 1:
            labels.error(file, f"duplicate category id {id_}")
    for category in sorted(categories, key=lambda category: category.id):
        labels.category_ids[category.id] = class_name(category.id if category.name in (None, "") else category.name)
    parents = {category.supercategory for category in categories}
    return {item.id for item in categories if item.id == 0 and item.supercategory == "none" and item.name in parents}


def _read_images(images: list[_Image], labels: Labels, file: Path, folder: Folder | None) -> dict[str, int | None]:
    """Returns each id's index, or None where its image could not be found."""
    names = [image.file_name for image in images]
    paths: Sequence[str | None] = names
    if folder is not None:
        locator = Locator(folder)
        split = split_named(file.stem) or folder.split_of(file)
        matches = locator.find(names, locator.places(file, file.stem), split)
        paths = [labels.resolved(file, name, match) for name, match in zip(names, matches, strict=True)]
    indices: dict[str, int | None] = {}
    for image, path in zip(images, paths, strict=True):
        if str(image.id) in indices:
            labels.error(file, f"duplicate image id {image.id} ({image.file_name})")
        elif path is None:
            indices[str(image.id)] = None
        else:
            indices[str(image.id)] = labels.add_image(path, image.width or 0, image.height or 0, image.id)
    return indices


def _add_annotation(item: _Annotation, labels: Labels, images: dict[str, int | None]) -> None:
    if str(item.image_id) not in images:
        raise UserError(f"orphan annotation: no image has id {item.image_id}")
    if item.category_id not in labels.category_ids:
        raise UserError(f"orphan annotation: no category has id {item.category_id}")
    mask = rle.clean(item.segmentation)
    box = _box(item, mask)
    image = images[str(item.image_id)]
    if image is None:
        return  # its absence is reported once, for the image
    width, height = labels.sizes[image]
    if isinstance(mask, dict) and width and height and mask["size"] != [height, width]:
        raise UserError(f"its mask's size {mask['size']} disagrees with the image's {[height, width]}")
    labels.add_object(
        image,
        labels.category_ids[item.category_id],
        box,
        area=item.area or math.nan,
        crowd=bool(item.iscrowd),
        difficult=bool(item.difficult),
        mask=mask,
    )


def _box(item: _Annotation, mask: rle.Mask | None) -> list[float]:
    if item.bbox and len(item.bbox) != 4:
        raise UserError(f"bbox has {len(item.bbox)} numbers, not x, y, width and height")
    angle = 0.0
    if isinstance(item.attributes, dict):
        angle = number(str(item.attributes.get("rotation") or 0), "its rotation")
    if mask is not None and (angle or not any(item.bbox or ())):
        return rle.bounds(mask)
    if not item.bbox:
        raise UserError("it has neither a bbox nor a segmentation")
    x, y, width, height = item.bbox
    return rotated_bounds([x, y, x + width, y + height], angle)
