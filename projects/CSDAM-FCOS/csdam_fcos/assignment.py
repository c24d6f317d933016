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
    objects: Objects, batch: int, shapes: Sequence[Sequence[int]], strides: Sequence[int], limits: Sequence[float]
) -> Assignment:
    """`shapes` are the levels' heights and widths. `limits` part the levels by a location's largest distance."""
    boxes, device = objects.boxes, objects.boxes.device
    count, steps = len(boxes), torch.arange(-1, 2, device=device)
    around, centres = torch.cartesian_prod(steps, steps), (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    locations, distances, eligible, first = [], [], [], 0
    for (height, width), stride, low, high in zip(shapes, strides, (0, *limits), (*limits, math.inf), strict=True):
        cells = (centres / stride).floor().long() + around
        points = (cells + 0.5) * stride
        sides = torch.cat([points - boxes[:, None, :2], boxes[:, None, 2:] - points], 2)
        on_map = (cells >= 0).all(2) & (cells[..., 0] < width) & (cells[..., 1] < height)
        central = ((points - centres).abs() < _RADIUS * stride).all(2)
        eligible.append(on_map & central & (sides.amin(2) > 0) & (sides.amax(2) >= low) & (sides.amax(2) <= high))
        locations.append((first + cells[..., 1] * width + cells[..., 0]) * on_map)
        distances.append(sides / stride)
        first += height * width
    where, allowed = objects.images[:, None] * first + torch.cat(locations, 1), torch.cat(eligible, 1)

    # The smallest box takes a contested location, and the earlier of two equal ones.
    ranks = (boxes[:, 2:] - boxes[:, :2]).prod(1).argsort(stable=True).argsort()[:, None]
    bids = torch.where(allowed, ranks, count)
    best = torch.full((batch * first,), count, device=device).scatter_reduce(0, where.flatten(), bids.flatten(), "amin")
    positive = (allowed & (best[where] == ranks)).flatten()
    owners = torch.arange(count, device=device).repeat_interleave(where.shape[1])
    targets = torch.where(positive[:, None], torch.cat(distances, 1).flatten(0, 1), 1.0)
    return Assignment(where.flatten(), owners, targets, positive)
