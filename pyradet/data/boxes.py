"""Arithmetic on boxes (..., 4), as x1, y1, x2, y2. Two arrays of boxes broadcast against each other."""

import numpy as np

_TINY = 1e-12


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that both cover."""
    low = np.maximum(first[..., :2], second[..., :2])
    high = np.minimum(first[..., 2:], second[..., 2:])
    return (high - low).clip(0).prod(-1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    common = intersection(first, second)
    return common / np.maximum(area(first) + area(second) - common, _TINY)


def share_within(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """How much of each box lies in the region, from 0 to 1."""
    return intersection(boxes, regions) / np.maximum(area(boxes), _TINY)
