"""COCO segmentations (polygons or run lengths) to and from box-sized bitmaps, never the whole image."""

import math
from typing import Any

import msgspec
import numpy as np
from hotcoco import mask as coco_mask

from ..errors import UserError
from .images import MAX_PIXELS


class Rle(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: str | list[int]


Segmentation = list[list[float] | float] | Rle
Mask = list[list[float]] | dict[str, Any]  # polygons, or a compressed RLE


def _compress(counts: list[int], height: int, width: int) -> dict[str, Any]:
    encoded = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": encoded["counts"].decode()}


def clean(segmentation: Segmentation | None) -> Mask | None:
    """Check a segmentation from a file. Polygons of fewer than three points enclose nothing and are left out."""
    if isinstance(segmentation, Rle):
        height, width = segmentation.size
        if min(height, width) < 1 or height * width > MAX_PIXELS:
            raise UserError(f"its mask's size {[height, width]} is empty or over the limit on pixels")
        mask = {"size": [height, width], "counts": segmentation.counts}
        counts = _runs(mask) if isinstance(segmentation.counts, str) else np.asarray(segmentation.counts)
        if counts.sum() != height * width or counts.min() < 0:
            raise UserError(f"its mask's run lengths do not add up to {height} x {width}")
        return mask if isinstance(segmentation.counts, str) else _compress(segmentation.counts, height, width)
    if not segmentation:
        return None
    polygons: list[Any] = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if any(not isinstance(polygon, list) or len(polygon) % 2 for polygon in polygons):
        raise UserError("a polygon is not a list of x, y pairs")
    return [polygon for polygon in polygons if len(polygon) >= 6] or None


def from_detectron2(segmentation: Any) -> Mask | None:
    """A dataset dict's segmentation: polygons, either kind of RLE, or a bitmap."""
    if isinstance(segmentation, np.ndarray):
        return from_patch(segmentation > 0, 0, 0, *segmentation.shape[::-1])
    if not isinstance(segmentation, dict):
        return [list(polygon) for polygon in segmentation or () if len(polygon) >= 6] or None
    counts = segmentation["counts"]
    if isinstance(counts, str | bytes):
        return {"size": list(segmentation["size"]), "counts": counts if isinstance(counts, str) else counts.decode()}
    return _compress(list(counts), *segmentation["size"])


def _runs(mask: dict[str, Any]) -> np.ndarray:
    """The run lengths of a compressed RLE: signed 5-bit groups, each run stored as a change from the last but one."""
    codes = np.frombuffer(mask["counts"].encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    if not len(ends) or ends[-1] != len(codes) - 1 or codes.min() < 0 or codes.max() > 63:
        raise UserError("its mask's counts are not a COCO RLE string")
    starts = np.concatenate([[0], ends[:-1] + 1])
    digits = codes & 31
    digits[ends] -= (digits[ends] & 16) * 2
    runs = np.add.reduceat(digits << 5 * (np.arange(len(codes)) - np.repeat(starts, ends - starts + 1)), starts)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def bounds(mask: Mask) -> list[float]:
    """x1, y1, x2, y2."""
    if isinstance(mask, dict):
        x, y, width, height = map(float, coco_mask.toBbox(mask))
        return [x, y, x + width, y + height]
    xs, ys = ([value for polygon in mask for value in polygon[axis::2]] for axis in (0, 1))
    return [min(xs), min(ys), max(xs), max(ys)]


def area(mask: Mask) -> float:
    if isinstance(mask, dict):
        return float(coco_mask.area(mask))
    points = [np.reshape(polygon, (-1, 2)).T for polygon in mask]
    return float(sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in points))


def union(masks: list[Mask], width: int, height: int) -> Mask | None:
    """One mask from the parts of an object in a `width` × `height` image."""
    outlines = [mask for mask in masks if isinstance(mask, list)]
    if len(outlines) == len(masks):
        return [polygon for polygons in outlines for polygon in polygons] or None
    encoded = [from_patch(*to_patch(mask, width, height), width, height) for mask in masks]
    return {"size": [height, width], "counts": coco_mask.merge(encoded)["counts"].decode()}


def to_patch(mask: Mask, width: int, height: int) -> tuple[np.ndarray, int, int]:
    """A uint8 bitmap of the mask's bounding box within a `width` × `height` image, and the x, y of its corner."""
    x1, y1, x2, y2 = bounds(mask)
    left = max(0, math.floor(x1))
    top = max(0, math.floor(y1))
    right = min(width, math.ceil(x2))
    bottom = min(height, math.ceil(y2))
    if right <= left or bottom <= top:
        return np.zeros((0, 0), np.uint8), 0, 0
    if isinstance(mask, dict):
        edges = np.concatenate([[0], _runs(mask).cumsum()]).clip(left * height, right * height)
        columns = np.repeat((np.arange(len(edges) - 1) % 2).astype(np.uint8), np.diff(edges)).reshape(-1, height)
        return np.ascontiguousarray(columns[:, top:bottom].T), left, top
    moved = [(np.reshape(polygon, (-1, 2)) - (left, top)).ravel().tolist() for polygon in mask]
    merged = coco_mask.merge(coco_mask.frPyObjects(moved, bottom - top, right - left))
    return np.ascontiguousarray(coco_mask.decode(merged)), left, top


def from_patch(patch: np.ndarray, left: int, top: int, width: int, height: int) -> dict[str, Any]:
    """The compressed RLE of a `width` × `height` image that is empty but for `patch`."""
    columns = np.zeros((patch.shape[1], patch.shape[0] + 2), bool)
    columns[:, 1:-1] = patch.T
    xs, ys = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), patch.shape[0] + 1)
    # A run that leaves one column at the bottom and enters the next at the top has no edge there.
    edges, repeats = np.unique((xs + left) * height + ys + top, return_counts=True)
    edges = edges[(repeats == 1) & (edges < width * height)]
    return _compress(np.diff(edges, prepend=0, append=width * height).tolist(), height, width)
