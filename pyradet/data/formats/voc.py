"""Pascal VOC XML: with `ImageSets`, in folders named for the splits, or loose as labelImg leaves it."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import UserError
from ..folder import Folder, is_within, path_parts, split_named
from ..images import IMAGE_SUFFIXES
from ..labels import MAX_IMAGE_FILE_BYTES, Labels, class_name, file_start, read_lines
from ..pairing import Pairing
from ..shapes import rotated_bounds
from .common import add_backgrounds, add_paired_image, number, read_xml

SUFFIX = ".xml"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognises(file: str) -> bool:
    """Any XML but that with another root, so that an empty or broken file is reported rather than passed over."""
    root = re.search(rb"<([A-Za-z][\w.:-]*)", re.sub(rb"<!--.*?-->", b"", file_start(file), flags=re.DOTALL))
    return root is None or root[1] == b"annotation"


def read(folder: Folder, files: Sequence[str]) -> dict[str, Labels]:
    splits: dict[str, Labels] = defaultdict(Labels)
    pairing = Pairing(folder, files)
    lists = [Path(file) for file in folder.ending(".txt") if path_parts(file)[-3:-1] == ["imagesets", "main"]]
    # Lists such as `cat_train.txt` belong to the classification task.
    lists = [file for file in lists if "_" not in file.stem and split_named(file.stem)]
    for file in lists:
        labels = splits[str(split_named(file.stem))]
        beside = {split_named(other.stem): other for other in lists if other.parent == file.parent and other != file}
        if file.stem.lower() != "trainval":
            read_list(file, pairing, labels)
        elif "train" not in beside:
            read_list(file, pairing, labels, without=beside.get("val"))
    if not lists:
        for name in files:
            _read_xml(name, pairing, splits[folder.split_of(name) or "train"])
        add_backgrounds(folder, splits, pairing)
    return splits


def read_list(file: Path, pairing: Pairing, labels: Labels, without: Path | None = None) -> None:
    """Read the images that one file in `ImageSets/Main` names, but for those that `without` names."""
    base = file.parents[2]
    by_name = defaultdict(list)  # by the path below `Annotations`, without the extension
    for xml in pairing.folder.ending(SUFFIX):
        if is_within(xml, base):
            parts = path_parts(xml[len(str(base)) : -len(SUFFIX)])
            by_name["/".join(parts[1:] or parts)].append(xml)
    try:
        excluded = set(read_lines(without)) if without else set()
        names = [name for name in read_lines(file) if name not in excluded]
    except (OSError, UserError) as error:
        labels.error(file, error)
        return
    seen = set()
    for name in names:
        key = "/".join(path_parts(name))
        if key not in by_name and key.endswith((*IMAGE_SUFFIXES, SUFFIX)):
            key = os.path.splitext(key)[0]
        literal = os.path.join(base, "Annotations", name + SUFFIX)
        xmls = [literal] if pairing.folder.has(literal) else by_name.get(key, [])
        if name in seen:
            labels.error(file, f"duplicate image id '{name}'")
        elif len(xmls) != 1:
            labels.error(file, f"'{name}' is listed, but has {len(xmls) or 'no'} XML files")
        else:
            _read_xml(xmls[0], pairing, labels)
        seen.add(name)


def _read_xml(file: str, pairing: Pairing, labels: Labels) -> None:
    labels.label_files.add(file)
    try:
        root = read_xml(Path(file), MAX_IMAGE_FILE_BYTES)
        if root.tag != "annotation":
            raise UserError(f"its root is <{root.tag}>, not Pascal VOC's <annotation>")
        size = (_side(root, "size/width"), _side(root, "size/height"))
        written = _image_name(root)
        match = pairing.image_of(file, written, lambda other: _image_name(read_xml(Path(other), MAX_IMAGE_FILE_BYTES)))
        image = add_paired_image(file, written, match, size, labels)
    except (OSError, ValueError, OverflowError) as error:
        labels.error(file, error)
        return
    if image is None:
        return
    # Some tools nest one object in another, or wrap several in one that has no box of its own.
    objects = [item for item in root.iter("object") if item.find("bndbox") is not None or item.find("object") is None]
    for position, item in enumerate(objects, 1):
        try:
            _add_object(item, image, labels)
        except UserError as error:
            labels.error(file, f"object {position}: {error}")


def _image_name(root: Element) -> str:
    return (root.findtext("filename") or "").strip()


def _side(root: Element, path: str) -> int:
    return round(number((root.findtext(path) or "").strip() or "0", f"<{path}>"))


def _add_object(item: Element, image: int, labels: Labels) -> None:
    x1, y1, x2, y2 = (number(item.findtext(f"bndbox/{corner}"), f"<bndbox/{corner}>") for corner in _CORNERS)
    # VOC numbers pixels from 1 and includes both ends. Corners that coincide are a stray click: the box stays empty.
    if x2 > x1 and y2 > y1:
        x1 -= 1
        y1 -= 1
    angle = number(item.findtext("attributes/attribute[name='rotation']/value") or "0", "its rotation")  # CVAT's
    difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true")
    name = class_name(item.findtext("name") or "")
    labels.add_object(image, name, rotated_bounds([x1, y1, x2, y2], angle), difficult=difficult)
