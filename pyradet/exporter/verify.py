"""Checking that two runtimes give the same detections."""

from collections.abc import Sequence

import numpy as np

from ..checkpoint.header import Header
from ..data.found import Found
from ..data.synthetic import draw_scene
from ..inference.runtime import Runtime, Scaled

_SCORE = 2e-3
_PIXELS = 0.5
_MASK = 0.02
_FLIPS = 0.05  # rounding may tip a near tie between two peaks, or between two boxes in NMS


def agreement(expected: Found, actual: Found) -> tuple[int, int]:
    """How many detections of the two have no twin in the other, and how many were compared."""
    twins = (
        (expected.classes[:, None] == actual.classes)
        & (np.abs(expected.scores[:, None] - actual.scores) <= _SCORE)
        & (np.abs(expected.boxes[:, None] - actual.boxes) <= _PIXELS).all(2)
    )
    if expected.grids is not None and actual.grids is not None:
        first, second = twins.nonzero()
        twins[first, second] = (np.abs(expected.grids[first] - actual.grids[second]) <= _MASK).all((1, 2))
    return int((~twins.any(1)).sum() + (~twins.any(0)).sum()), len(expected) + len(actual)


def probes(header: Header) -> list[Scaled]:
    """Generated images: two of one size, which share a batch, and others of odd sizes."""
    rng = np.random.default_rng(0)
    side = max(min(header.long_side, 512), 96)
    sizes = [(side, side * 3 // 4)] * 2 + [(side * 5 // 8 + 1, side - 3), (67, 45)]
    if header.input_size is not None:
        sizes = [header.input_size[::-1]] * len(sizes)
    return [Scaled.as_it_is(draw_scene(rng, *size)[0]) for size in sizes]


def compare(reference: Runtime, candidate: Runtime, images: Sequence[Scaled]) -> tuple[str, int]:
    """What is wrong with the candidate, if anything, and how many of the reference's detections were compared."""
    header = reference.header
    # A graph of fixed shape ranks fewer candidates, and its padding is a region of ties: its weakest rows may differ.
    least = 0.0 if header.input_size is None else header.threshold / 2
    total = 0
    for image, expected, actual in zip(images, reference(images), candidate(images), strict=True):
        expected = expected[expected.scores >= least]
        lone, count = agreement(expected, actual[actual.scores >= least])
        if lone > max(2, _FLIPS * count) or (not least and 0 < count == lone):
            height, width = image.image_size
            return f"{lone} of {count} detections differ on a {width}x{height} image", total
        total += len(expected)
    # On a blank image whole regions tie, so only the best score is comparable.
    blank = [Scaled.as_it_is(np.zeros((*(header.input_size or (96, 128)), 3), np.uint8))]
    best = [float(run(blank)[0].scores[:1].sum()) for run in (reference, candidate)]
    if not abs(best[0] - best[1]) <= _SCORE:
        return f"the best score on a blank image is {best[1]:.4f}, not {best[0]:.4f}", total
    return "", total
