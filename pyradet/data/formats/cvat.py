"""CVAT's own XML, as its export "CVAT for images 1.1" writes it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import UserError
from .. import rle
from ..folder import Folder, split_named
from ..labels import MAX_IMAGE_FILE_BYTES, Labels, class_name, file_start
from ..locate import Locator
from ..shapes import ellipse, rotated_bounds
from .common import number, read_xml

SUFFIX = ".xml"
_MAX_BYTES = 16 * MAX_IMAGE_FILE_BYTES
_OBJECTS = ("box", "polygon", "ellipse", "mask")


def recognises(file: str) -> bool:
    return re.search(rb"<annotations[\s>]", file_start(file)) is not None


def read(folder: Folder, files: Sequence[str]) -> dict[str, Labels]:
    splits: dict[str, Labels] = defaultdict(Labels)
    locator = Locator(folder)
    for file in map(Path, files):
        default = split_named(file.stem) or folder.split_of(file) or "train"
        try:
            root = read_xml(file, _MAX_BYTES)
            if root.find("track") is not None:
                raise UserError('it has tracks, as "CVAT for video" writes them; export "CVAT for images" instead')
        except (OSError, ValueError) as error:
            splits[default].label_files.add(str(file))
            splits[default].error(file, error)
            continue
        subsets = defaultdict(list)
        for element in root.iterfind("image"):
            subsets[element.get("subset", "")].append(element)
        for subset, elements in subsets.items():
            labels = splits[split_named(subset) or default]
            labels.label_files.add(str(file))
            _declare_classes(root, labels)
            _read_subset(file, subset or file.stem, elements, locator, labels)
    return splits


def _declare_classes(root: Element, labels: Labels) -> None:
    for label in root.iterfind("meta/*/labels/label"):
        name = class_name(label.findtext("name") or "")
        can_be_object = label.findtext("type", "any") in ("any", "rectangle", *_OBJECTS)
        if name and can_be_object and name not in labels.category_ids.values():
            labels.category_ids[len(labels.category_ids) + 1] = name


def _read_subset(file: Path, subset: str, elements: list[Element], locator: Locator, labels: Labels) -> None:
    names = [element.get("name", "") for element in elements]
    matches = locator.find(names, locator.places(file, subset), split_named(subset))
    for element, name, match in zip(elements, names, matches, strict=True):
        path = labels.resolved(file, name, match)
        if path is None:
            continue
        try:
            width, height = (round(number(element.get(side, "0"), side)) for side in ("width", "height"))
            image = labels.add_image(path, width, height)
            for shape in element:
                if shape.tag in _OBJECTS:
                    box, mask = _geometry(shape, width, height)
                    labels.add_object(image, class_name(shape.get("label", "")), box, mask=mask)
                else:
                    labels.note(file, "tags, points, lines and cuboids are not objects, and are left out", name)
        except (ValueError, OverflowError) as error:
            labels.error(file, f"image '{name}': {error}")


def _numbers(shape: Element, *names: str) -> list[float]:
    return [number(shape.get(name), f"<{shape.tag}>'s {name}") for name in names]


def _geometry(shape: Element, width: int, height: int) -> tuple[list[float], rle.Mask | None]:
    """A shape's box, and its mask unless it is only a box."""
    angle = number(shape.get("rotation", "0"), "rotation")
    if shape.tag == "box":
        return rotated_bounds(_numbers(shape, "xtl", "ytl", "xbr", "ybr"), angle), None
    if shape.tag == "mask":
        left, top, columns, rows = map(int, _numbers(shape, "left", "top", "width", "height"))
        runs = [int(run) for run in shape.get("rle", "").split(",")]  # along the rows of its box, from an empty run
        if sum(runs) != rows * columns or not 0 < rows * columns <= width * height:
            raise UserError("a mask's run lengths do not fill its box, or its box is larger than the image")
        patch = np.repeat(np.arange(len(runs), dtype=np.uint32) % 2 == 1, runs).reshape(rows, columns)
        mask = rle.from_patch(patch, left, top, width, height)
        return rle.bounds(mask), mask
    if shape.tag == "ellipse":
        outline = ellipse(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"), angle)
    else:
        outline = [number(value, "a polygon's point") for value in re.split("[,;]", shape.get("points", ""))]
    polygons = rle.clean([outline])
    return rle.bounds([outline]), polygons
