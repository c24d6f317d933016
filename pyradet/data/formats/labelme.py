"""LabelMe JSON: one file for each image, as LabelMe and AnyLabeling write it."""

import base64
import io
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from ...errors import UserError
from .. import rle
from ..folder import Folder
from ..labels import MAX_IMAGE_FILE_BYTES, Labels, class_name, file_start
from ..pairing import Pairing
from ..shapes import ellipse
from .common import add_backgrounds, add_paired_image, read_json_bytes

SUFFIX = ".json"
_BOXES = ("rectangle", "rotation", "oriented_rectangle")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # the first versions drew only polygons
    group_id: int | str | None = None
    mask: str | None = None  # a PNG of the box, in base64
    difficult: bool | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: int | None = None
    image_height: int | None = None


def recognises(file: str) -> bool:
    start = file_start(file)
    return b'"shapes":' in start.replace(b" ", b"") or b'"imagePath"' in start or b'"imageData"' in start


def read(folder: Folder, files: Sequence[str]) -> dict[str, Labels]:
    splits: dict[str, Labels] = defaultdict(Labels)
    # A file that is named for an image is read too, so that an empty or broken one is reported.
    everything = Pairing(folder, folder.ending(SUFFIX))
    recognised = set(files)
    files = [file for file in folder.ending(SUFFIX) if file in recognised or everything.images_for(file)]
    pairing = Pairing(folder, files)
    for file in files:
        labels = splits[folder.split_of(file) or "train"]
        labels.label_files.add(file)
        try:
            _read_file(file, pairing, labels)
        except msgspec.DecodeError as error:
            labels.error(file, f"not readable as LabelMe JSON in UTF-8: {error}")
        except (OSError, ValueError) as error:
            labels.error(file, error)
    add_backgrounds(folder, splits, pairing)
    return splits


def _decode(file: str) -> _File:
    raw = read_json_bytes(Path(file), 16 * MAX_IMAGE_FILE_BYTES)  # it may hold a copy of the image
    return msgspec.json.decode(raw, type=_File, strict=False)


def _read_file(file: str, pairing: Pairing, labels: Labels) -> None:
    content = _decode(file)
    size = (content.image_width or 0, content.image_height or 0)
    written = content.image_path or ""
    match = pairing.image_of(file, written, lambda other: _decode(other).image_path or "")
    image = add_paired_image(file, written, match, size, labels)
    if image is None:
        return
    objects = defaultdict(list)  # shapes with one label and one group are parts of one object
    for position, shape in enumerate(content.shapes):
        if shape.shape_type in _WITHOUT_AREA:
            labels.note(
                pairing.folder.root, "points and lines are not objects, and are left out", os.path.basename(file)
            )
        else:
            group = ("alone", position) if shape.group_id is None else ("group", shape.group_id)
            objects[class_name(shape.label), group].append(shape)
    for (name, _), shapes in objects.items():
        parts = [_geometry(shape, size) for shape in shapes]
        box = rle.bounds([box for box, _ in parts])
        mask = rle.union([mask for _, mask in parts if mask is not None], *size)
        labels.add_object(image, name, box, difficult=bool(shapes[0].difficult), mask=mask)


def _geometry(shape: _Shape, size: tuple[int, int]) -> tuple[list[float], rle.Mask | None]:
    """A shape's box, and its mask unless it is only a box."""
    kind = shape.shape_type or "polygon"
    outline = [value for point in shape.points for value in point]
    if len(shape.points) < 2:
        raise UserError(f"the {kind} '{shape.label}' has fewer than two points")
    if kind in _BOXES:  # the corners are in the order that they were drawn
        return rle.bounds([outline]), None
    if kind == "circle":
        radius = math.dist(shape.points[0], shape.points[1])
        outline = ellipse(shape.points[0], (radius, radius))
    elif kind == "mask" and shape.mask and all(size):
        patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape.mask))).convert("L")) > 0
        mask = rle.from_patch(patch, int(outline[0]), int(outline[1]), *size)
        return rle.bounds(mask), mask
    elif kind != "polygon":
        raise UserError(f"the shape '{shape.label}' is a {kind}, which cannot be read as an object")
    return rle.bounds([outline]), rle.clean([outline])
