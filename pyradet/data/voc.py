"""Pascal VOC XML: with `ImageSets`, in folders named for the splits, or loose as labelImg leaves it."""

import os
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ..errors import UserError, some
from .folder import Folder, path_parts, split_named
from .labels import MAX_IMAGE_FILE_BYTES, Labels, check_size, class_name, read_text


def read_folder(folder: Folder) -> dict[str, Labels]:
    splits: dict[str, Labels] = defaultdict(Labels)
    lists = [Path(file) for file in folder.ending(".txt") if path_parts(file)[-3:-1] == ["imagesets", "main"]]
    # Lists such as `cat_train.txt` belong to the classification task.
    lists = [file for file in lists if "_" not in file.stem and split_named(file.stem)]
    for file in lists:
        split = str(split_named(file.stem))
        beside = {split_named(other.stem): other for other in lists if other.parent == file.parent and other != file}
        if file.stem.lower() != "trainval":
            read_list(file, folder, splits[split])
        elif "train" not in beside:
            read_list(file, folder, splits[split], without=beside.get("val"))
    if not lists:
        for name in folder.ending(".xml"):
            split = folder.split_of(name) or "train"
            _read_xml(Path(name), folder, splits[split])
        _add_backgrounds(folder, splits)
    return {name: labels for name, labels in splits.items() if labels.files or labels.problems}


def _listed(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def read_list(file: Path, folder: Folder, labels: Labels, without: Path | None = None) -> None:
    """Read the images that one file in `ImageSets/Main` names."""
    base = f"{file.parents[2]}{os.sep}"
    xmls = {
        "/".join(path_parts(xml[len(base) : -len(".xml")])[1:]): xml
        for xml in folder.ending(".xml")
        if xml.startswith(base)
    }
    try:
        excluded = set(_listed(without)) if without else set()
        names = [name for name in _listed(file) if name not in excluded]
    except (OSError, UserError) as error:
        labels.error(file, error)
        return
    seen = set()
    for name in names:
        key = "/".join(path_parts(name))
        xml = xmls.get(key) or xmls.get(os.path.splitext(key)[0])
        if key in seen:
            labels.error(file, f"duplicate image id {name}")
        elif xml is None:
            labels.error(file, f"{name} is listed, but has no XML file")
        else:
            _read_xml(Path(xml), folder, labels)
        seen.add(key)


def _add_backgrounds(folder: Folder, splits: dict[str, Labels]) -> None:
    """labelImg writes no file for an image without objects."""
    labelled = {file for labels in splits.values() for file in labels.files}
    homes = {os.path.dirname(file): labels for labels in splits.values() for file in labels.files}
    backgrounds = defaultdict(list)
    for image in folder.images:
        if image not in labelled and os.path.dirname(image) in homes:
            homes[os.path.dirname(image)].add_image(image)
            backgrounds[os.path.dirname(image)].append(os.path.basename(image))
    for home, names in backgrounds.items():
        homes[home].warn(home, f"{len(names)} images have no XML file and count as background: {some(names)}")


def _number(parent: Element, path: str, default: float | None = None) -> float:
    text = (parent.findtext(path) or "").strip()
    if not text and default is not None:
        return default
    try:
        return float(text)
    except ValueError:
        raise UserError(f"<{path}> is {text!r}, not a number") from None


def _read_xml(file: Path, folder: Folder, labels: Labels) -> None:
    try:
        check_size(file, MAX_IMAGE_FILE_BYTES)
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            raise UserError(f"its root is <{root.tag}>, not Pascal VOC's <annotation>; export as VOC, COCO or YOLO")
        # <filename> goes stale when files are renamed, so the XML file's own name comes first.
        name = (root.findtext("filename") or "").strip()
        images = folder.with_stem(file.stem) or folder.named(name)
        image = folder.nearest(images, file, folder.split_of(file), name)
        if image is None:
            raise UserError(f"orphan annotation: its image {name or file.stem} is missing")
        index = labels.add_image(image, round(_number(root, "size/width", 0)), round(_number(root, "size/height", 0)))
    except DefusedXmlException:
        labels.error(file, "XML entities are never expanded; remove the <!ENTITY> declarations")
        return
    except ParseError as error:
        labels.error(file, f"not well-formed XML: {error}")
        return
    except (OSError, ValueError, LookupError, OverflowError) as error:
        labels.error(file, error)
        return
    for position, item in enumerate(root.iterfind("object"), 1):
        try:
            _add_object(item, index, labels)
        except UserError as error:
            labels.error(file, f"object {position}: {error}")


def _add_object(item: Element, image: int, labels: Labels) -> None:
    name = class_name(item.findtext("name") or "")
    if not name:
        raise UserError("it has no <name>")
    x1, y1, x2, y2 = (_number(item, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax"))
    # VOC numbers pixels from 1 and includes both ends. Corners that coincide are a stray click: the box stays empty.
    if x2 > x1 and y2 > y1:
        x1, y1 = x1 - 1, y1 - 1
    difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true")
    labels.add_object(image, name, (x1, y1, x2, y2), difficult=difficult)
