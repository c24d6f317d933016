"""Reading a COCO results file against a split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..data import rle
from ..data.audit import FRACTION_REACH
from ..data.formats.common import read_json_bytes
from ..data.split import Split
from ..errors import UserError
from .detections import Detections
from .identities import Images, find_classes
from .matching import match


class _Result(msgspec.Struct, gc=False):
    score: float
    image_id: int | str | None = None
    file_name: str | None = None
    category_id: int | None = None
    category_name: str | None = None
    bbox: tuple[float, ...] | None = None
    segmentation: rle.Segmentation | None = None


class ResultsFile:
    """Read once, and then matched to one split or another.

    Attributes:
        notes: the fallbacks that the last match needed.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.notes: list[str] = []
        try:
            self.results = msgspec.json.decode(read_json_bytes(file), type=list[_Result], strict=False)
        except OSError as error:
            raise UserError(f"{file}: {error.strerror}.") from error
        except ValueError as error:
            raise UserError(f"{file}: not a JSON list of COCO results: {error}") from error

    def match(self, split: Split, others: Sequence[str] = ()) -> Detections:
        """`others` are the dataset's images in other splits."""
        self.notes = []
        try:
            return self._match(split, others)
        except ValueError as error:
            raise UserError(f"{self.file}: {error}") from error

    def _match(self, split: Split, others: Sequence[str]) -> Detections:
        results = self.results
        image_keys = [(item.file_name, item.image_id) for item in results]
        class_keys = [(item.category_name, item.category_id) for item in results]
        image_of = Images(split, others).find(list(dict.fromkeys(image_keys)), self.notes)
        class_of, rivals = find_classes(list(dict.fromkeys(class_keys)), split, self.notes)

        images = np.array([image_of[key] for key in image_keys], int)
        labels = np.array([class_of[key] for key in class_keys], int)
        masks = _masks(results, split.sizes[images].tolist())
        detections = Detections(
            images, labels, _boxes(results, masks), np.array([item.score for item in results]), masks
        )
        for rival in rivals:
            other = replace(detections, labels=np.array([rival[key] for key in class_keys], int))
            if _hits(split, other) > _hits(split, detections):
                raise UserError(
                    f"its class ids could count from 0 or from 1. The dataset's start at {min(split.category_ids)}, "
                    "and the boxes fit the other reading better. Renumber them, or give each result a category_name."
                )
        return detections


def _hits(split: Split, detections: Detections) -> int:
    return int((match(split, detections, 0.5).objects >= 0).sum())


def _masks(results: list[_Result], sizes: list[list[int]]) -> list[Any] | None:
    if not any(item.segmentation for item in results):
        return None
    masks = [rle.clean(item.segmentation) for item in results]
    for position, (mask, (width, height)) in enumerate(zip(masks, sizes, strict=True)):
        if mask is None:
            raise UserError(f"result {position} has no segmentation, and others do.")
        if isinstance(mask, dict) and width and mask["size"] != [height, width]:
            raise UserError(f"result {position} has a mask of size {mask['size']} on an image of {[height, width]}.")
    return masks


def _boxes(results: list[_Result], masks: list[Any] | None) -> np.ndarray:
    rows = []
    for position, item in enumerate(results):
        if item.bbox and len(item.bbox) == 4 and min(item.bbox[2:]) >= 0:
            x, y, width, height = item.bbox
            rows.append([x, y, x + width, y + height])
        elif masks and not item.bbox:
            rows.append(rle.bounds(masks[position]))
        else:
            raise UserError(f"result {position} needs a bbox of x, y, width and height, not {item.bbox}.")
    boxes = np.array(rows, np.float64).reshape(-1, 4)
    if len(boxes) and boxes.max() <= FRACTION_REACH and (boxes % 1).any():
        raise UserError("its boxes are fractions of the image's size, and COCO results are in pixels.")
    return boxes
