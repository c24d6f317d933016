"""Flip testing, for any detector on any runtime."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torchvision.ops import box_iou

from .outputs import BoxMasks

_SAME = 0.5  # the IoU of two views of one object


def with_flip(model: Callable[[Any], list[dict[str, Any]]], inputs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """As `model(inputs)`, averaged with what it finds in their mirror images."""
    outputs = model([*inputs, *(item | {"image": item["image"].flip(2)} for item in inputs)])
    found = [output["instances"].to("cpu") for output in outputs]
    return [{"instances": _merge(*pair)} for pair in zip(found, found[len(inputs) :], strict=False)]


def _merge(plain: Instances, mirrored: Instances) -> Instances:
    """Two detections that overlap each other most become their weighted mean. One that is alone has half its score."""
    size, count = plain.image_size, len(plain)
    restored = mirrored.pred_boxes.tensor[:, [2, 1, 0, 3]]
    restored[:, 0::2] = size[1] - restored[:, 0::2]
    boxes, scores = torch.cat([plain.pred_boxes.tensor, restored]), torch.cat([plain.scores, mirrored.scores])
    classes, partner = torch.cat([plain.pred_classes, mirrored.pred_classes]), torch.arange(len(boxes))
    if count and len(mirrored):
        overlap = box_iou(boxes[:count], restored) * (classes[:count, None] == classes[count:])
        best, second = overlap.max(1)
        first = ((best >= _SAME) & (overlap.argmax(0)[second] == torch.arange(count))).nonzero()[:, 0]
        partner[first], partner[count + second[first]] = count + second[first], first
    alone, share = partner == torch.arange(len(boxes)), scores[partner] / (scores + scores[partner])
    scores = (scores + scores[partner] * ~alone) / 2
    rows = (partner >= torch.arange(len(boxes))).nonzero()[:, 0]  # one of each pair
    rows = rows[scores[rows].argsort(descending=True, stable=True)][: max(count, len(mirrored))]
    boxes = boxes.lerp(boxes[partner], share[:, None])[rows]
    merged = Instances(size, pred_boxes=Boxes(boxes), scores=scores[rows], pred_classes=classes[rows])
    if plain.has("pred_masks"):
        grids = torch.cat([plain.pred_masks.grids, mirrored.pred_masks.grids.flip(2)])
        merged.pred_masks = BoxMasks(grids.lerp(grids[partner], share[:, None, None])[rows], boxes.clone(), size)
    return merged
