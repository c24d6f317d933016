"""Very large images: detect in overlapping tiles, and join what several tiles saw of one object.

T: tiles    N: detections    M: the side of a mask's grid
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_area, box_iou

from ..modeling.outputs import BoxMasks

OVERLAP = 0.25
_SAME = 0.5  # the IoU, within the part of the image that two tiles share, of two views of one object
_EDGE = 0.015  # the share of a tile's side within which a box touches its edge
_COVERED = 0.7  # the share of a stray fragment that a detected object must cover to explain it


class _Views(NamedTuple):
    """What all the tiles found, in the whole image's pixels."""

    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,)
    classes: Tensor  # (N,)
    tiles: Tensor  # (N,): which tile saw each
    is_cut: Tensor  # (N,): whether it touches an edge of its tile that is not the image's
    grids: Tensor | None  # (N, M, M), from a model with masks


def _windows(height: int, width: int, side: int) -> list[tuple[int, int, int, int]]:
    """Evenly spaced tiles, as x1, y1, x2, y2."""

    def starts(length: int) -> list[int]:
        count = 1 + max(0, math.ceil((length - side) / (side * (1 - OVERLAP))))
        return np.linspace(0, max(0, length - side), count).round().astype(int).tolist()

    return [(x, y, min(width, x + side), min(height, y + side)) for y in starts(height) for x in starts(width)]


def detect_in_tiles(detect: Callable[[list[Any]], list[Instances]], image: np.ndarray, side: int) -> Instances:
    """Detect in an image (H, W, 3) through squares of `side` pixels."""
    height, width = image.shape[:2]
    tiles = _windows(height, width, side)
    if len(tiles) == 1:
        return detect([image])[0]

    # The whole image is one more tile, for objects too large for the others.
    tiles.append((0, 0, width, height))
    found = detect([image[y1:y2, x1:x2] for x1, y1, x2, y2 in tiles])
    corners = found[-1].pred_boxes.tensor
    is_large = (corners[:, 2:] - corners[:, :2]).amax(1) > side / 2
    found[-1] = found[-1][is_large]

    windows = torch.tensor(tiles).float()  # (T, 4)
    views = _gather(found, windows, side)
    groups = _groups(_same_object(views, windows), views.tiles.tolist())
    leaders = _merge(views, groups)
    leaders = leaders[_unexplained(views.boxes[leaders], views.classes[leaders], views.is_cut[leaders])]
    rows = leaders[views.scores[leaders].argsort(descending=True, stable=True)]

    instances = Instances((height, width), pred_boxes=Boxes(views.boxes[rows]))
    instances.scores = views.scores[rows]
    instances.pred_classes = views.classes[rows]
    if views.grids is not None:
        instances.pred_masks = BoxMasks(views.grids[rows], views.boxes[rows], (height, width))
    return instances


def _gather(found: list[Instances], windows: Tensor, side: int) -> _Views:
    tiles = torch.repeat_interleave(torch.tensor([len(part) for part in found]))
    own_windows = windows[tiles]  # (N, 4)
    boxes = torch.cat([part.pred_boxes.tensor for part in found]) + own_windows[:, :2].repeat(1, 2)
    touches_edge = (boxes - own_windows).abs() < _EDGE * side  # (N, 4)
    is_seam = own_windows != windows[-1]  # (N, 4)
    return _Views(
        boxes=boxes,
        scores=torch.cat([part.scores for part in found]),
        classes=torch.cat([part.pred_classes for part in found]),
        tiles=tiles,
        is_cut=(touches_edge & is_seam).any(1),
        grids=torch.cat([part.pred_masks.grids for part in found]) if found[0].has("pred_masks") else None,
    )


def _same_object(views: _Views, windows: Tensor) -> Iterator[tuple[float, int, int]]:
    """Pairs of detections, after their IoU, that agree within the part of the image that both their tiles see."""
    counts = torch.bincount(views.tiles, minlength=len(windows))  # (T,)
    rows_of = torch.arange(len(views.boxes)).split(counts.tolist())
    for tile in counts.nonzero()[:, 0].tolist():
        # The region that this tile shares with each earlier one.
        low = windows[:tile, :2].maximum(windows[tile, :2])
        high = windows[:tile, 2:].minimum(windows[tile, 2:])
        neighbours = ((high > low).all(1) & (counts[:tile] > 0)).nonzero()[:, 0]
        for other in neighbours.tolist():
            region = (low[other].repeat(2), high[other].repeat(2))
            own_rows = rows_of[tile]
            other_rows = rows_of[other]
            overlap = box_iou(views.boxes[own_rows].clamp(*region), views.boxes[other_rows].clamp(*region))
            same_class = views.classes[own_rows, None] == views.classes[other_rows]
            for i, j in ((overlap >= _SAME) & same_class).nonzero().tolist():
                yield float(overlap[i, j]), int(own_rows[i]), int(other_rows[j])


def _groups(pairs: Iterator[tuple[float, int, int]], tiles: list[int]) -> list[list[int]]:
    """Join the closest pairs first. Two detections of one tile are two objects, and are never joined."""
    group_of = [[row] for row in range(len(tiles))]
    for _, first, second in sorted(pairs, reverse=True):
        first_tiles = {tiles[row] for row in group_of[first]}
        second_tiles = {tiles[row] for row in group_of[second]}
        if first_tiles.isdisjoint(second_tiles):
            joined = group_of[first] + group_of[second]
            for row in joined:
                group_of[row] = joined
    return [group for row, group in enumerate(group_of) if group[0] == row]


def _merge(views: _Views, groups: list[list[int]]) -> Tensor:
    """The row that stands for each group: its best whole view, or else its best, which then grows to hold them all."""
    leaders = []
    for group in groups:
        leader = min(group, key=lambda row: (bool(views.is_cut[row]), -float(views.scores[row])))
        if views.is_cut[leader]:
            parts = views.boxes[group]
            whole = torch.cat([parts[:, :2].amin(0), parts[:, 2:].amax(0)])
            if views.grids is not None:
                views.grids[leader] = _join_masks(views.grids[group], parts, whole)
            views.boxes[leader] = whole
        leaders.append(leader)
    return torch.tensor(leaders, dtype=torch.int64)


def _unexplained(boxes: Tensor, classes: Tensor, is_cut: Tensor) -> Tensor:
    """(N,): which to keep. A sliver at a seam is often misjudged, and lies within the object that it belongs to."""
    keep = torch.ones(len(boxes), dtype=torch.bool)
    areas = box_area(boxes)
    for row in is_cut.nonzero()[:, 0].tolist():
        common = box_area(boxes.clamp(boxes[row, :2].repeat(2), boxes[row, 2:].repeat(2)))  # (N,)
        explains = (common >= _COVERED * areas[row]) & (areas > areas[row]) & (classes == classes[row])
        keep[row] = not explains.any()
    return keep


def _join_masks(grids: Tensor, boxes: Tensor, whole: Tensor) -> Tensor:
    """One grid (M, M) over the box `whole`, from the grids (N, M, M) over its parts' boxes (N, 4)."""
    side = grids.shape[-1]
    extent = whole[2:] - whole[:2]
    joined = np.zeros((side, side), np.float32)
    for grid, box in zip(grids.numpy(), boxes, strict=True):
        scale = ((box[2:] - box[:2]) / extent).numpy()
        shift = ((box[:2] - whole[:2]) / extent * side).numpy() + (scale - 1) / 2  # between pixels' centres
        joined = np.maximum(joined, cv2.warpAffine(grid, np.column_stack([np.diag(scale), shift]), (side, side)))
    return torch.from_numpy(joined)
