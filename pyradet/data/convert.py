"""Writing a dataset as it was read, with its splits and copies of its images, in COCO's or Ultralytics' layout."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
import yaml

from ..errors import UserError
from ..files import free_path
from . import rle
from .dataset import Dataset
from .folder import is_within
from .formats.yolo_text import label_path
from .split import Split


def convert(dataset: Dataset, to: str, out: Path) -> list[str]:
    """Write `dataset` in `out`, which must be new or empty. Returns what the format could not hold."""
    if dataset.holds(out):
        raise UserError(f"{out} is inside the dataset, which is never written to. Choose another place.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already holds files, which are never replaced. Give --out a new folder.")
    with _whole_or_nothing(out) as folder:
        return _write_coco(dataset, folder) if to == "coco" else _write_yolo(dataset, folder)


@contextmanager
def _whole_or_nothing(out: Path) -> Iterator[Path]:
    """Half a dataset would read as a smaller one, so its parts move into `out` only when all are written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as folder:
            yield Path(folder)
            for part in Path(folder).iterdir():
                part.rename(out / part.name)
    except OSError as error:
        raise UserError(f"{out}: the dataset could not be written ({error.strerror}).") from error


def _copy(source: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _write_coco(dataset: Dataset, out: Path) -> list[str]:
    """Images keep their paths within the dataset, and each `file_name` is relative to `out`."""
    folders = {os.path.dirname(file) for split in dataset.splits.values() for file in split.all_files()}
    is_inside = all(is_within(folder, dataset.root) for folder in folders)
    base = dataset.root if is_inside else os.path.commonpath(list(folders))
    (out / "annotations").mkdir()
    for name, split in dataset.splits.items():
        file_names = [Path(file).relative_to(base).as_posix() for file in split.all_files()]
        for file, file_name in zip(split.all_files(), file_names, strict=True):
            _copy(file, out / file_name)
        content = coco_content(split, dataset.category_ids, file_names)
        (out / "annotations" / f"instances_{name}.json").write_bytes(msgspec.json.encode(content))
    return []


def coco_content(split: Split, category_ids: list[int], file_names: list[str]) -> dict[str, Any]:
    """A split as the content of a COCO JSON file."""
    images = []
    annotations = []
    for index, file_name in enumerate(file_names):
        width, height = split.sizes[index].tolist()
        image_id = split.image_id(index)
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for row in split.rows(index):  # pycocotools reads an id of 0 as unmatched
            annotations.append({"id": row + 1, "image_id": image_id} | _coco_object(split, row, category_ids))
    categories = [{"id": id_, "name": name} for id_, name in zip(category_ids, split.classes, strict=True)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def _coco_object(split: Split, row: int, category_ids: list[int]) -> dict[str, Any]:
    item = split.objects[row]
    x1, y1, x2, y2 = item["box"].tolist()
    fields = {
        "category_id": category_ids[item["label"]],
        "bbox": [round(value, 6) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": round(float(item["area"]), 6),
        "iscrowd": int(item["crowd"]),
        "segmentation": split.segmentation(row) or [],
    }
    return fields | {"difficult": 1} if item["difficult"] else fields


def _write_yolo(dataset: Dataset, out: Path) -> list[str]:
    splits = dataset.splits.values()
    objects = np.concatenate([split.objects for split in splits])
    masked = np.concatenate([np.diff(split.segmentations.spans)[:, 0] > 0 for split in splits])[~objects["crowd"]]
    with_masks = bool(masked.any() and masked.all())  # Ultralytics refuses a mixture of boxes and polygons
    for name, split in dataset.splits.items():
        files = split.all_files()
        base = os.path.commonpath([os.path.dirname(file) for file in files])
        for index, file in enumerate(files):
            image = out / "images" / name / Path(file).relative_to(base)
            # `a.jpg` and `a.png` would share a label file.
            image = free_path(image, lambda path: os.path.exists(label_path(str(path))))
            _copy(file, image)
            label = Path(label_path(str(image)))
            label.parent.mkdir(parents=True, exist_ok=True)
            label.write_text("".join(yolo_rows(split, index, with_masks)), encoding="utf-8")
    write_data_yaml(out, {name: f"images/{name}" for name in dataset.splits}, dataset.classes, with_masks)

    losses = {
        "crowd regions were left out": objects["crowd"].sum(),
        "difficult objects were written as ordinary ones": objects["difficult"].sum(),
        "masks were left out, because other objects have none": 0 if with_masks else masked.sum(),
    }
    return [f"{count} {what}: YOLO's format cannot hold them." for what, count in losses.items() if count]


def write_data_yaml(out: Path, folders: dict[str, str], classes: list[str], with_masks: bool) -> None:
    """`folders` gives each split's images, from `out`."""
    description: dict[str, Any] = {**folders, "names": dict(enumerate(classes))}
    if with_masks:
        description["task"] = "segment"
    (out / "data.yaml").write_text(yaml.safe_dump(description, allow_unicode=True, sort_keys=False), encoding="utf-8")


def yolo_rows(split: Split, index: int, with_masks: bool) -> Iterator[str]:
    size = split.sizes[index]
    for row in split.rows(index):
        item = split.objects[row]
        if item["crowd"]:
            continue
        corners = item["box"].reshape(2, 2)
        if with_masks:
            points = outline(split.segmentation(row), corners, *size.tolist())
        else:
            points = np.stack([corners.mean(0), corners[1] - corners[0]])
        values = (points / size).clip(0, 1).ravel()
        yield f"{item['label']} {' '.join(f'{value:.8f}' for value in values)}\n"


def outline(mask: rle.Mask, corners: np.ndarray, width: int, height: int) -> np.ndarray:
    """(P, 2): one polygon. A mask's parts and holes are joined by lines that are walked there and back."""
    if isinstance(mask, dict):
        patch, left, top = rle.to_patch(mask, width, height)
        if not patch.any():
            return corners[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
        # Contours run through pixels' centres. At twice the size, those round to the pixels' edges.
        doubled = patch.repeat(2, 0).repeat(2, 1)
        contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        parts = [(contour[:, 0] + 1) // 2 + (left, top) for contour in contours]
    else:
        parts = [np.reshape(polygon, (-1, 2)) for polygon in mask]
    if len(parts) == 1:
        return parts[0]
    loops = [np.vstack([part, part[:1]]) for part in parts]
    way_back = [part[:1] for part in parts[-2:0:-1]]
    return np.vstack([*loops, *way_back])
