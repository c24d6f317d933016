"""COCO JSON: the standard layout, Roboflow's, CVAT's, or one loose file."""

import codecs
import math
import os
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from ..errors import UserError
from . import rle
from .folder import Folder, split_named
from .labels import MAX_DATASET_FILE_BYTES, Labels, check_size, class_name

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
    iscrowd: bool | None = None
    difficult: bool | None = None
    segmentation: rle.Segmentation | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    # Decoded one at a time: one bad annotation then hides no other, and memory stays near the file's size.
    annotations: list[msgspec.Raw] = []


_decode_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode


def read_json_bytes(file: Path) -> memoryview:
    check_size(file, MAX_DATASET_FILE_BYTES)
    content = file.read_bytes()
    return memoryview(content)[len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0 :]


def _is_coco(file: Path, folder: Folder) -> bool:
    """By its start, or by its name, so that a broken file is reported rather than passed over."""
    if file.name.startswith(_OTHER_TASKS):
        return False
    with file.open("rb") as stream:
        start = stream.read(2**20).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"[") or b'"imagePath"' in start:  # detection results, LabelMe
        return False
    named = any(word in str(file.relative_to(folder.root)).lower() for word in _TELLING_NAMES)
    return named or b'"images"' in start or b'"annotations"' in start


def find_files(folder: Folder) -> list[Path]:
    return [file for file in map(Path, folder.ending(".json")) if _is_coco(file, folder)]


def read_folder(folder: Folder, files: list[Path]) -> dict[str, Labels]:
    groups = defaultdict(list)
    for file in files:
        groups[split_named(file.stem) or folder.split_of(file)].append(file)
    for split, group in groups.items():
        if len(group) > 1:
            raise UserError(
                f"{folder.root}: several files could be the {split or 'train'} labels: {', '.join(map(str, group))}. "
                "Keep one for each of train, val and test, or give the path of one file."
            )
    unnamed = groups.pop(None, [])
    splits = {str(split): read_file(group[0], folder, split) for split, group in groups.items()}
    if unnamed and "train" in splits:
        splits["train"].warn(unnamed[0], "not read: its name and folder name none of train, val and test")
    elif unnamed:
        splits["train"] = read_file(unnamed[0], folder)
    return splits


def read_file(file: Path, folder: Folder | None = None, split: str | None = None) -> Labels:
    """Without `folder`, file names stay as written."""
    labels = Labels()
    try:
        content = msgspec.json.decode(read_json_bytes(file), type=_File, strict=False)
    except (OSError, ValueError) as error:
        labels.error(file, f"not readable as COCO JSON in UTF-8: {error}")
        return labels

    parents = _read_categories(content.categories, labels, file)
    index: dict[str, int] = {}
    for image in content.images:
        if str(image.id) in index:
            labels.error(file, f"duplicate image id {image.id} ({image.file_name})")
            continue
        path = image.file_name
        if folder is not None:
            try:
                found = folder.nearest(folder.named(path), file, split, path)
            except UserError as error:
                labels.error(file, f"image {path}: {error}")
                found = None
            path = found or os.path.normpath(os.path.join(folder.root, path.replace("\\", "/")))
        index[str(image.id)] = labels.add_image(path, image.width or 0, image.height or 0, image.id)

    ids: set[int | str | None] = set()
    used: set[int] = set()
    for position, raw in enumerate(content.annotations):
        try:
            item = _decode_annotation(raw)
            if item.id is not None and item.id in ids:
                raise UserError(f"duplicate annotation id {item.id}")
            ids.add(item.id)
            used.add(item.category_id)
            _add_annotation(item, labels, index)
        except ValueError as error:
            labels.error(file, f"annotations[{position}]: {error}")

    labels.category_ids = {id_: name for id_, name in labels.category_ids.items() if id_ in used or id_ not in parents}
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


def _add_annotation(item: _Annotation, labels: Labels, index: dict[str, int]) -> None:
    image = index.get(str(item.image_id))
    if image is None:
        raise UserError(f"orphan annotation: no image has id {item.image_id}")
    if item.category_id not in labels.category_ids:
        raise UserError(f"orphan annotation: no category has id {item.category_id}")
    mask = rle.clean(item.segmentation)
    if item.bbox and len(item.bbox) != 4:
        raise UserError(f"bbox has {len(item.bbox)} numbers, not x, y, width and height")
    if item.bbox and (any(item.bbox) or mask is None):
        x, y, width, height = item.bbox
        box = [x, y, x + width, y + height]
    elif mask is not None:
        box = rle.bounds(mask)
    else:
        raise UserError("it has neither a bbox nor a segmentation")
    if isinstance(mask, dict) and all(labels.sizes[image]) and tuple(mask["size"][::-1]) != labels.sizes[image]:
        raise UserError(f"its mask's size {mask['size']} disagrees with the image's {list(labels.sizes[image][::-1])}")
    area = item.area or (math.nan if mask is None else rle.area(mask))
    labels.add_object(
        image,
        labels.category_ids[item.category_id],
        box,
        area=area,
        crowd=bool(item.iscrowd),
        difficult=bool(item.difficult),
        segmentation=b"" if mask is None else msgspec.json.encode(mask),
    )
