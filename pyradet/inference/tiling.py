"""Very large images: detect in overlapping tiles, and join what several tiles saw of one object."""

from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_area, box_iou

from ..modeling.outputs import BoxMasks

OVERLAP = 0.25
_SAME = 0.5  # the IoU, within the part of the image that two tiles share, of two views of one object
_COVERED = 0.7  # the share of a stray fragment that a detected object must cover to explain it


def _windows(height: int, width: int, side: int) -> list[tuple[int, int, int, int]]:
    def starts(length: int) -> list[int]:
        count = 1 + max(0, int(np.ceil((length - side) / (side * (1 - OVERLAP)))))
        return np.linspace(0, max(0, length - side), count).round().astype(int).tolist()

    return [(x, y, min(width, x + side), min(height, y + side)) for y in starts(height) for x in starts(width)]


def detect_in_tiles(detect: Callable[[list[Any]], list[Instances]], image: np.ndarray, side: int) -> Instances:
    """The whole image is one more tile, for objects too large for the others."""
    height, width = image.shape[:2]
    tiles = _windows(height, width, side)
    if len(tiles) == 1:
        return detect([image])[0]
    tiles.append((0, 0, width, height))
    found = detect([image[y1:y2, x1:x2] for x1, y1, x2, y2 in tiles])
    corners = found[-1].pred_boxes.tensor
    found[-1] = found[-1][(corners[:, 2:] - corners[:, :2]).amax(1) > side / 2]

    windows, counts = torch.tensor(tiles).float(), torch.tensor([len(part) for part in found])
    owners = torch.repeat_interleave(counts)
    boxes = torch.cat([part.pred_boxes.tensor for part in found]) + windows[owners, :2].repeat(1, 2)
    scores, classes = torch.cat([part.scores for part in found]), torch.cat([part.pred_classes for part in found])
    grids = torch.cat([part.pred_masks.grids for part in found]) if found[0].has("pred_masks") else None
    cut = (((boxes - windows[owners]).abs() < 0.015 * side) & (windows[owners] != windows[-1])).any(1)

    leaders, merged, stray = [], [], []
    for group in _groups(_same_object(windows, counts, boxes, classes), owners.tolist()):
        group.sort(key=lambda row: (bool(cut[row]), -float(scores[row])))
        leader = group[0]
        box = boxes[leader]
        if cut[leader]:  # no tile saw all of it
            box = torch.cat([boxes[group, :2].amin(0), boxes[group, 2:].amax(0)])
            if grids is not None:
                grids[leader] = _join_masks(grids[group], boxes[group], box)
        leaders.append(leader)
        merged.append(box)
        stray.append(bool(cut[leader]))
    rows, boxes = torch.tensor(leaders, dtype=torch.int64), torch.stack(merged) if merged else boxes
    keep = _unexplained(boxes, classes[rows], stray)
    keep = keep[scores[rows][keep].argsort(descending=True, stable=True)]
    rows, boxes = rows[keep], boxes[keep]
    instances = Instances((height, width), pred_boxes=Boxes(boxes), scores=scores[rows], pred_classes=classes[rows])
    if grids is not None:
        instances.pred_masks = BoxMasks(grids[rows], boxes.clone(), (height, width))
    return instances


def _same_object(windows: Tensor, counts: Tensor, boxes: Tensor, classes: Tensor) -> Iterator[tuple[float, int, int]]:
    """Pairs of detections, with their IoU, that agree within the part of the image that both their tiles see."""
    rows = torch.arange(len(boxes)).split(counts.tolist())
    for first in counts.nonzero()[:, 0].tolist():
        low, high = windows[:first, :2].maximum(windows[first, :2]), windows[:first, 2:].minimum(windows[first, 2:])
        for second in ((high > low).all(1) & (counts[:first] > 0)).nonzero()[:, 0].tolist():
            a, b = rows[first], rows[second]
            overlap = box_iou(*(boxes[r].clamp(low[second].repeat(2), high[second].repeat(2)) for r in (a, b)))
            for i, j in ((overlap >= _SAME) & (classes[a, None] == classes[b])).nonzero().tolist():
                yield float(overlap[i, j]), int(a[i]), int(b[j])


def _groups(pairs: Iterator[tuple[float, int, int]], owners: list[int]) -> list[list[int]]:
    """Join the closest pairs first. Two detections of one tile are two objects, and are never joined."""
    group_of = [[row] for row in range(len(owners))]
    for _, first, second in sorted(pairs, reverse=True):
        if not {owners[row] for row in group_of[first]} & {owners[row] for row in group_of[second]}:
            joined = group_of[first] + group_of[second]
            for row in joined:
                group_of[row] = joined
    return [group for row, group in enumerate(group_of) if group[0] == row]


def _unexplained(boxes: Tensor, classes: Tensor, stray: list[bool]) -> Tensor:
    """The rows to keep. A sliver at a seam is often misjudged, and lies within the object that it belongs to."""
    keep, areas = torch.ones(len(boxes), dtype=torch.bool), box_area(boxes)
    for row in np.flatnonzero(stray).tolist():
        common = box_area(boxes.clamp(boxes[row, :2].repeat(2), boxes[row, 2:].repeat(2)))
        keep[row] = not ((common >= _COVERED * areas[row]) & (areas > areas[row]) & (classes == classes[row])).any()
    return keep.nonzero()[:, 0]


def _join_masks(grids: Tensor, boxes: Tensor, whole: Tensor) -> Tensor:
    side, extent = grids.shape[-1], whole[2:] - whole[:2]
    joined = np.zeros((side, side), np.float32)
    for grid, box in zip(grids.numpy(), boxes, strict=True):
        scale = ((box[2:] - box[:2]) / extent).numpy()
        shift = ((box[:2] - whole[:2]) / extent * side).numpy() + (scale - 1) / 2
        joined = np.maximum(joined, cv2.warpAffine(grid, np.column_stack([np.diag(scale), shift]), (side, side)))
    return torch.from_numpy(joined)
