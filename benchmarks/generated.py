"""COCO annotations of any size, with COCO's density: 7.3 objects an image, 80 classes and 24-point polygons."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

WIDTH = 640
HEIGHT = 480
CLASSES = 80
_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2)


def outlines(boxes: np.ndarray) -> np.ndarray:
    """The ellipse within each box of x, y, width and height, as a flat polygon."""
    return (boxes[:, None, :2] + boxes[:, None, 2:] * (1 + _CIRCLE) / 2).round(2).reshape(len(boxes), -1)


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    sides = np.exp(rng.uniform(np.log(10), np.log(300), (count, 2)))
    return np.hstack([rng.random((count, 2)) * ((WIDTH, HEIGHT) - sides), sides]).round(2)


def _objects(images: int) -> Iterator[list[dict[str, Any]]]:
    rng = np.random.default_rng(0)
    total = round(images * 860 / 118)
    for first in range(0, total, 50_000):
        boxes = random_boxes(rng, min(50_000, total - first))
        owners, labels = (rng.integers(1, limit + 1, len(boxes)).tolist() for limit in (images, CLASSES))
        rows = enumerate(zip(owners, labels, boxes.tolist(), outlines(boxes).tolist(), strict=True), first + 1)
        yield [
            {
                "id": id_,
                "image_id": image,
                "category_id": label,
                "bbox": box,
                "area": round(box[2] * box[3] * np.pi / 4, 2),
                "iscrowd": 0,
                "segmentation": [outline],
            }
            for id_, (image, label, box, outline) in rows
        ]


def write_annotations(file: Path, images: int) -> Path:
    head = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": WIDTH, "height": HEIGHT} for i in range(1, images + 1)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, CLASSES + 1)],
    }
    with file.open("wb") as stream:
        stream.write(msgspec.json.encode(head)[:-1] + b',"annotations":')
        for position, chunk in enumerate(_objects(images)):
            stream.write((b"," if position else b"[") + msgspec.json.encode(chunk)[1:-1])
        stream.write(b"]}")
    return file
