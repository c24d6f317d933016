"""Which locations learn which object, for a whole batch at once.

A location must lie within 1.5 strides of an object's centre, so each object has only 3×3 candidates on each level.
Time and memory therefore grow with objects + locations, not with their product.

    N: objects    P: candidates, 9 × levels × N    L: the locations of one image, level after level
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyradet.modeling import Objects

_RADIUS = 1.5


class Assignment(NamedTuple):
    locations: Tensor  # (P,): image × L + location
    objects: Tensor  # (P,)
    distances: Tensor  # (P, 4): left, top, right and bottom, in strides; 1 where not positive
    positive: Tensor  # (P,): whether the candidate does learn this object. No location is positive twice.


def assign(
    objects: Objects,
    batch: int,
    shapes: Sequence[Sequence[int]],
    strides: Sequence[int],
    limits: Sequence[float],
    spacings: Sequence[tuple[int, int]] | None = None,
) -> Assignment:
    """Pair each object with its candidate locations, and say which of them learn it.

    Args:
        batch: the number of images.
        shapes: the levels' heights and widths.
        limits: these part the levels, by a location's largest distance to its box's sides.
        spacings: the pixels between each level's locations, across and down, if not its stride.
    """
    boxes = objects.boxes  # (N, 4)
    device = boxes.device
    count = len(boxes)
    steps = torch.arange(-1, 2, device=device)
    around = torch.cartesian_prod(steps, steps)  # (9, 2)
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2  # (N, 1, 2)

    locations = []
    distances = []
    eligible = []
    first = 0  # the number of this level's first location, and in the end L
    bounds = (0, *limits, math.inf)
    for level, ((height, width), stride) in enumerate(zip(shapes, strides, strict=True)):
        low, high = bounds[level : level + 2]
        spacing = stride if spacings is None else torch.tensor(spacings[level], device=device)
        cells = ((centres + (spacing - stride) / 2) / spacing).floor().long() + around  # (N, 9, 2)
        points = cells * spacing + stride / 2  # (N, 9, 2), in pixels
        sides = torch.cat([points - boxes[:, None, :2], boxes[:, None, 2:] - points], 2)  # (N, 9, 4)

        on_map = (cells >= 0).all(2) & (cells[..., 0] < width) & (cells[..., 1] < height)  # (N, 9)
        central = ((points - centres).abs() < _RADIUS * stride).all(2)
        inside = sides.amin(2) > 0
        suits_level = (sides.amax(2) >= low) & (sides.amax(2) <= high)
        eligible.append(on_map & central & inside & suits_level)
        locations.append((first + cells[..., 1] * width + cells[..., 0]) * on_map)
        distances.append(sides / stride)
        first += height * width
    where = objects.images[:, None] * first + torch.cat(locations, 1)  # (N, 9 · levels)
    allowed = torch.cat(eligible, 1)  # (N, 9 · levels)

    # The smallest box takes a contested location, and the earlier of two equal ones.
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    ranks = areas.argsort(stable=True).argsort()[:, None]  # (N, 1)
    bids = torch.where(allowed, ranks, count)
    best = torch.full((batch * first,), count, device=device)  # each location's lowest bid
    best = best.scatter_reduce(0, where.flatten(), bids.flatten(), "amin")
    positive = (allowed & (best[where] == ranks)).flatten()  # (P,)

    owners = torch.arange(count, device=device).repeat_interleave(where.shape[1])  # (P,)
    targets = torch.where(positive[:, None], torch.cat(distances, 1).flatten(0, 1), 1.0)  # (P, 4)
    return Assignment(where.flatten(), owners, targets, positive)
