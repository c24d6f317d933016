"""Checking that two runtimes give the same detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances

from ..data.synthetic import draw_scene

_SCORE = 2e-3
_PIXELS = 0.5
_MASK = 0.02
_FLIPS = 0.05  # rounding may tip a near tie between two peaks, or between two boxes in NMS


def agreement(expected: Instances, actual: Instances) -> tuple[int, int]:
    """How many detections of the two have no twin in the other, and how many were compared."""
    twins = (
        (expected.pred_classes[:, None] == actual.pred_classes)
        & ((expected.scores[:, None] - actual.scores).abs() <= _SCORE)
        & ((expected.pred_boxes.tensor[:, None] - actual.pred_boxes.tensor).abs() <= _PIXELS).all(2)
    )
    if expected.has("pred_masks"):
        first, second = twins.nonzero().unbind(1)
        difference = expected.pred_masks.grids[first] - actual.pred_masks.grids[second]
        twins[first, second] = (difference.abs() <= _MASK).flatten(1).all(1)
    return int((~twins.any(1)).sum() + (~twins.any(0)).sum()), len(expected) + len(actual)


def as_input(pixels: np.ndarray) -> dict[str, Any]:
    return {"image": torch.tensor(pixels).permute(2, 0, 1)}


def probes(side: int) -> list[dict[str, Any]]:
    """Generated images: two of one size, which share a batch, and others of odd sizes."""
    rng = np.random.default_rng(0)
    side = max(side, 96)
    sizes = [(side, side * 3 // 4)] * 2 + [(side * 5 // 8 + 1, side - 3), (67, 45)]
    return [as_input(draw_scene(rng, *size)[0]) for size in sizes]


def compare(reference: Any, candidate: Any, inputs: Sequence[dict[str, Any]]) -> tuple[str, int]:
    """What is wrong with the candidate, if anything, and how many of the reference's detections were compared."""
    total = 0
    for item, expected, actual in zip(inputs, reference(inputs), candidate(inputs), strict=True):
        lone, count = agreement(expected["instances"], actual["instances"])
        if lone > max(2, _FLIPS * count) or 0 < count == lone:
            height, width = item["image"].shape[1:]
            return f"{lone} of {count} detections differ on a {width}x{height} image", total
        total += len(expected["instances"])
    # On a blank image whole regions tie, so only the best score is comparable.
    blank = [as_input(np.zeros((96, 128, 3), np.uint8))]
    best = [float(run(blank)[0]["instances"].scores[:1].sum()) for run in (reference, candidate)]
    if not abs(best[0] - best[1]) <= _SCORE:
        return f"the best score on a blank image is {best[1]:.4f}, not {best[0]:.4f}", total
    return "", total
