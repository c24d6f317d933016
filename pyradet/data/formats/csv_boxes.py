"""CSV with one box to a row: under a header, or in keras-retinanet's order, as Roboflow also exports it."""

import csv
import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ..folder import Folder, split_named
from ..images import IMAGE_SUFFIXES
from ..labels import MAX_IMAGE_FILE_BYTES, Labels, class_name, file_start, read_text
from ..locate import Locator
from .common import number, one_file_each

SUFFIX = ".csv"
_MAX_BYTES = 16 * MAX_IMAGE_FILE_BYTES
_TITLE_ROWS = 20  # that may stand above the table

# What each column may be called, without case or punctuation. The first name that the header has is taken.
_NAMES = {
    "image": ("filename", "filepath", "imagepath", "path", "imagename", "image", "file", "img", "imageid"),
    "class": ("classname", "labelname", "categoryname", "class", "label", "category", "name", "classid"),
    "split": ("split", "subset", "set"),
    "image_width": ("imagewidth", "imgwidth"),
    "image_height": ("imageheight", "imgheight"),
    "x1": ("xmin", "x1", "left", "xtl", "bboxx", "x"),
    "y1": ("ymin", "y1", "top", "ytl", "bboxy", "y"),
    "x2": ("xmax", "x2", "right", "xbr"),
    "y2": ("ymax", "y2", "bottom", "ybr"),
    "cx": ("xcenter", "xcentre", "centerx", "centrex", "cx", "xc"),
    "cy": ("ycenter", "ycentre", "centery", "centrey", "cy", "yc"),
    "width": ("bboxwidth", "boxwidth", "w", "width"),
    "height": ("bboxheight", "boxheight", "h", "height"),
}
_BOXES = (("x1", "y1", "x2", "y2"), ("cx", "cy", "width", "height"), ("x1", "y1", "width", "height"))
_HEADERLESS = {"image": 0, "x1": 1, "y1": 2, "x2": 3, "y2": 4, "class": 5}


class _Table(NamedTuple):
    delimiter: str
    columns: dict[str, int]  # by the keys of `_NAMES`
    box: tuple[str, ...]  # one of `_BOXES`
    first_row: int


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True):
        yield [cell.strip() for cell in row]


def _find_table(text: str) -> _Table | None:
    for delimiter in ",;\t|":
        for position, row in enumerate(islice(_rows(text[: 2**16], delimiter), _TITLE_ROWS)):
            header = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
            columns = {}
            for key, names in _NAMES.items():
                if present := [name for name in names if name in header]:
                    columns[key] = header.index(present[0])
            for box in _BOXES:
                if columns.keys() >= {"image", *box}:
                    return _Table(delimiter, columns, box, position + 1)
            if len(row) >= len(_HEADERLESS) and row[0].lower().endswith(IMAGE_SUFFIXES):
                return _Table(delimiter, _HEADERLESS, _BOXES[0], position)
    return None


def recognises(file: str) -> bool:
    """By its start, or by its name, so that a broken file is reported rather than passed over."""
    if "annotation" in os.path.basename(file).lower():
        return True
    try:
        return _find_table(file_start(file, 2**16).decode("utf-8-sig", errors="ignore").replace("\0", "")) is not None
    except csv.Error:
        return False


def read(folder: Folder, files: Sequence[str]) -> dict[str, Labels]:
    splits: dict[str, Labels] = {}
    for default, file in one_file_each(folder, files).items():
        for split, labels in read_file(file, folder, default).items():
            if splits.setdefault(split, labels) is not labels:
                labels = splits[split]
                labels.error(file, f"its split column says {split}, whose rows are in another file")
    # Roboflow writes no row for an image without objects, and keeps each table with its own images.
    labelled = {file for labels in splits.values() for file in labels.files}
    homes = [(home, labels) for labels in splits.values() for home in set(map(os.path.dirname, labels.files))]
    owners = Counter(home for home, _ in homes)
    tables = set(map(os.path.dirname, files))
    own_homes = {home: labels for home, labels in homes if owners[home] == 1 and home in tables}
    for image in folder.images:
        if image not in labelled and os.path.dirname(image) in own_homes:
            own_homes[os.path.dirname(image)].add_unlabelled(image)
    return splits


def read_file(file: Path, folder: Folder, default: str) -> dict[str, Labels]:
    """`default` is the split of rows that name none."""
    splits: dict[str, Labels] = defaultdict(Labels)
    splits[default].label_files.add(str(file))
    try:
        text = read_text(file, _MAX_BYTES)
        table = _find_table(text)
        if table is None or "class" not in table.columns:
            raise UserError("its header must name the columns filename, class, xmin, ymin, xmax and ymax")
        groups = _group(text, table, default)
        if not groups:
            raise UserError("the table has no rows")
    except (OSError, UserError, csv.Error) as error:
        splits[default].error(file, error)
        return splits
    locator = Locator(folder)
    for split, images in groups.items():
        labels = splits[split]
        labels.label_files.add(str(file))
        tag = file.stem if split == default else split
        matches = locator.find(list(images), locator.places(file, tag), split_named(tag) or folder.split_of(file))
        for (name, rows), match in zip(images.items(), matches, strict=True):
            if path := labels.resolved(file, name, match):
                _add_image(path, rows, table, file, labels)
    return splits


Rows = list[tuple[int, dict[str, str]]]  # each row's number, and its cells by the keys of `_NAMES`


def _group(text: str, table: _Table, default: str) -> dict[str, dict[str, Rows]]:
    """The rows, by split and by image."""
    groups: dict[str, dict[str, Rows]] = defaultdict(lambda: defaultdict(list))
    rows = _rows(text, table.delimiter)
    above = list(islice(rows, table.first_row))
    for line, row in enumerate(rows, table.first_row + 1):
        if not any(row) or row in above:  # tables that were joined repeat their header
            continue
        cells = {key: row[column] if column < len(row) else "" for key, column in table.columns.items()}
        split = split_named(cells["split"]) if cells.get("split") else default
        if split is None:
            raise UserError(f"row {line}: its split is {cells['split']!r}, not train, val or test")
        if not cells["image"]:
            raise UserError(f"row {line} names no image")
        if table.columns is _HEADERLESS and any(row[len(_HEADERLESS) :]):
            raise UserError(
                f"row {line} is not image, xmin, ymin, xmax, ymax, class; add a header that names the columns"
            )
        groups[split][cells["image"]].append((line, cells))
    return groups


def _number(cells: dict[str, str], key: str) -> float:
    text = cells[key]
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise UserError(f"{text!r} could have a decimal comma or a thousands separator; write it with a decimal point")
    return number(text.replace(",", "."), _NAMES[key][0])


def _add_image(path: str, rows: Rows, table: _Table, file: Path, labels: Labels) -> None:
    image = labels.add_image(path)
    for line, cells in rows:
        try:
            if cells.get("image_width") and cells.get("image_height"):
                labels.sizes[image] = (round(_number(cells, "image_width")), round(_number(cells, "image_height")))
            if any(cells[key] for key in table.box[:2]) or cells["class"]:  # a row with neither is an empty image
                labels.add_object(image, class_name(cells["class"]), _box(cells, table.box))
        except (ValueError, OverflowError) as error:
            labels.error(file, f"row {line}: {error}")


def _box(cells: dict[str, str], keys: tuple[str, ...]) -> list[float]:
    x, y, third, fourth = (_number(cells, key) for key in keys)
    if keys[2] == "x2":
        return [x, y, third, fourth]
    if keys[0] == "cx":
        x -= third / 2
        y -= fourth / 2
    return [x, y, x + third, y + fourth]
