"""Flip testing, for any detector on any runtime.

P: detections in the plain image    M: in its mirror image    N: P + M
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_iou

from .outputs import BoxMasks

_SAME = 0.5  # the IoU of two views of one object


def with_flip(model: Callable[[Any], list[dict[str, Any]]], inputs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """As `model(inputs)`, averaged with what it finds in their mirror images."""
    mirrored = [item | {"image": item["image"].flip(2)} for item in inputs]
    outputs = model([*inputs, *mirrored])
    found = [output["instances"].to("cpu") for output in outputs]
    return [{"instances": _merge(*pair)} for pair in zip(found, found[len(inputs) :], strict=False)]


def _merge(plain: Instances, mirrored: Instances) -> Instances:
    """Two detections that overlap each other most become their weighted mean. One that is alone has half its score."""
    size = plain.image_size
    restored = mirrored.pred_boxes.tensor[:, [2, 1, 0, 3]]  # (M, 4): mirroring swaps the left and right sides
    restored[:, 0::2] = size[1] - restored[:, 0::2]
    boxes = torch.cat([plain.pred_boxes.tensor, restored])  # (N, 4)
    scores = torch.cat([plain.scores, mirrored.scores])  # (N,)
    classes = torch.cat([plain.pred_classes, mirrored.pred_classes])  # (N,)

    everyone = torch.arange(len(boxes))
    partner = _partners(boxes, classes, len(plain))  # (N,)
    partner_share = scores[partner] / (scores + scores[partner])  # (N,): the partner's weight in the mean
    scores = (scores + scores[partner] * (partner != everyone)) / 2

    # One row stands for each pair, and no more are kept than one view had.
    rows = (partner >= everyone).nonzero()[:, 0]
    rows = rows[scores[rows].argsort(descending=True, stable=True)]
    rows = rows[: max(len(plain), len(mirrored))]

    boxes = boxes.lerp(boxes[partner], partner_share[:, None])[rows]
    merged = Instances(size, pred_boxes=Boxes(boxes), scores=scores[rows], pred_classes=classes[rows])
    if plain.has("pred_masks"):
        grids = torch.cat([plain.pred_masks.grids, mirrored.pred_masks.grids.flip(2)])  # (N, side, side)
        grids = grids.lerp(grids[partner], partner_share[:, None, None])
        merged.pred_masks = BoxMasks(grids[rows], boxes.clone(), size)
    return merged


def _partners(boxes: Tensor, classes: Tensor, count: int) -> Tensor:
    """(N,): the row in the other view that shows each detection's object, or else its own row.

    Args:
        count: P. The rows before it are the plain view's, and the rest the mirrored one's.
    """
    partner = torch.arange(len(boxes))
    if count in (0, len(boxes)):
        return partner
    same_class = classes[:count, None] == classes[count:]  # (P, M)
    overlap = box_iou(boxes[:count], boxes[count:]) * same_class  # (P, M)
    best_overlap, best_mirrored = overlap.max(1)  # each (P,)
    is_mutual = overlap.argmax(0)[best_mirrored] == torch.arange(count)
    plain_rows = ((best_overlap >= _SAME) & is_mutual).nonzero()[:, 0]
    mirrored_rows = count + best_mirrored[plain_rows]
    partner[plain_rows] = mirrored_rows
    partner[mirrored_rows] = plain_rows
    return partner
