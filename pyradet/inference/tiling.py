"""Very large images: detect in overlapping tiles, and join what several tiles saw of one object.

T: tiles    N: detections    M: the side of a mask's grid
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ..data.boxes import area, intersection, iou
from ..data.found import Found

OVERLAP = 0.25
_SAME = 0.5  # the IoU, within the part of the image that two tiles share, of two views of one object
_EDGE = 0.015  # the share of a tile's side within which a box touches its edge
_COVERED = 0.7  # the share of a stray fragment that a detected object must cover to explain it


class _Views(NamedTuple):
    """What all the tiles found, in the whole image's pixels."""

    boxes: np.ndarray  # (N, 4)
    scores: np.ndarray  # (N,)
    classes: np.ndarray  # (N,)
    tiles: np.ndarray  # (N,): which tile saw each
    is_cut: np.ndarray  # (N,): whether it touches an edge of its tile that is not the image's
    grids: np.ndarray | None  # (N, M, M), from a model with masks


def _windows(height: int, width: int, side: int) -> list[tuple[int, int, int, int]]:
    """Evenly spaced tiles, as x1, y1, x2, y2."""

    def starts(length: int) -> list[int]:
        count = 1 + max(0, math.ceil((length - side) / (side * (1 - OVERLAP))))
        return np.linspace(0, max(0, length - side), count).round().astype(int).tolist()

    return [(x, y, min(width, x + side), min(height, y + side)) for y in starts(height) for x in starts(width)]


def detect_in_tiles(detect: Callable[[list[np.ndarray]], list[Found]], image: np.ndarray, side: int) -> Found:
    """Detect in an image (H, W, 3) through squares of `side` pixels."""
    height, width = image.shape[:2]
    tiles = _windows(height, width, side)
    if len(tiles) == 1:
        return detect([image])[0]

    # The whole image is one more tile, for objects too large for the others.
    tiles.append((0, 0, width, height))
    found = detect([image[y1:y2, x1:x2] for x1, y1, x2, y2 in tiles])
    corners = found[-1].boxes
    is_large = (corners[:, 2:] - corners[:, :2]).max(1) > side / 2
    found[-1] = found[-1][is_large]

    windows = np.array(tiles, np.float32)  # (T, 4)
    views = _gather(found, windows, side)
    groups = _groups(_same_object(views, windows), views.tiles.tolist())
    leaders = _merge(views, groups)
    leaders = leaders[_unexplained(views.boxes[leaders], views.classes[leaders], views.is_cut[leaders])]
    rows = leaders[np.argsort(-views.scores[leaders], kind="stable")]
    return Found((height, width), views.boxes, views.scores, views.classes, views.grids)[rows]


def _gather(found: list[Found], windows: np.ndarray, side: int) -> _Views:
    tiles = np.repeat(np.arange(len(found)), [len(part) for part in found])
    own_windows = windows[tiles]  # (N, 4)
    boxes = np.concatenate([part.boxes for part in found]) + np.tile(own_windows[:, :2], 2)
    touches_edge = np.abs(boxes - own_windows) < _EDGE * side  # (N, 4)
    is_seam = own_windows != windows[-1]  # (N, 4)
    grids = [part.grids for part in found if part.grids is not None]
    return _Views(
        boxes=boxes,
        scores=np.concatenate([part.scores for part in found]),
        classes=np.concatenate([part.classes for part in found]),
        tiles=tiles,
        is_cut=(touches_edge & is_seam).any(1),
        grids=np.concatenate(grids) if grids else None,
    )


def _same_object(views: _Views, windows: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """Pairs of detections, after their IoU, that agree within the part of the image that both their tiles see."""
    counts = np.bincount(views.tiles, minlength=len(windows))  # (T,)
    rows_of = np.split(np.arange(len(views.boxes)), counts.cumsum()[:-1])
    for tile in np.flatnonzero(counts):
        # The region that this tile shares with each earlier one.
        low = np.maximum(windows[:tile, :2], windows[tile, :2])
        high = np.minimum(windows[:tile, 2:], windows[tile, 2:])
        for other in np.flatnonzero((high > low).all(1) & (counts[:tile] > 0)):
            region = (np.tile(low[other], 2), np.tile(high[other], 2))
            own_rows = rows_of[tile]
            other_rows = rows_of[other]
            overlap = iou(views.boxes[own_rows, None].clip(*region), views.boxes[other_rows].clip(*region))
            same_class = views.classes[own_rows, None] == views.classes[other_rows]
            for i, j in np.argwhere((overlap >= _SAME) & same_class):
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


def _merge(views: _Views, groups: list[list[int]]) -> np.ndarray:
    """The row that stands for each group: its best whole view, or else its best, which then grows to hold them all."""
    leaders = []
    for group in groups:
        leader = min(group, key=lambda row: (bool(views.is_cut[row]), -float(views.scores[row])))
        if views.is_cut[leader]:
            parts = views.boxes[group]
            whole = np.concatenate([parts[:, :2].min(0), parts[:, 2:].max(0)])
            if views.grids is not None:
                views.grids[leader] = _join_masks(views.grids[group], parts, whole)
            views.boxes[leader] = whole
        leaders.append(leader)
    return np.array(leaders, np.int64)


def _unexplained(boxes: np.ndarray, classes: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """(N,): which to keep. A sliver at a seam is often misjudged, and lies within the object that it belongs to."""
    keep = np.ones(len(boxes), bool)
    areas = area(boxes)
    for row in np.flatnonzero(is_cut):
        common = intersection(boxes, boxes[row])  # (N,)
        explains = (common >= _COVERED * areas[row]) & (areas > areas[row]) & (classes == classes[row])
        keep[row] = not explains.any()
    return keep


def _join_masks(grids: np.ndarray, boxes: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """One grid (M, M) over the box `whole`, from the grids (N, M, M) over its parts' boxes (N, 4)."""
    side = grids.shape[-1]
    extent = whole[2:] - whole[:2]
    joined = np.zeros((side, side), np.float32)
    for grid, box in zip(grids, boxes, strict=True):
        scale = (box[2:] - box[:2]) / extent
        shift = (box[:2] - whole[:2]) / extent * side + (scale - 1) / 2  # between pixels' centres
        joined = np.maximum(joined, cv2.warpAffine(grid, np.column_stack([np.diag(scale), shift]), (side, side)))
    return joined
