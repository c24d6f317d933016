"""How much boxes overlap, pair by pair. Boxes are (..., 4) as x1, y1, x2, y2, and broadcast against each other."""

import torch
from torch import Tensor

_EPSILON = 1e-7


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    common = _area(torch.maximum(first[..., :2], second[..., :2]), torch.minimum(first[..., 2:], second[..., 2:]))
    return common, _area(first[..., :2], first[..., 2:]) + _area(second[..., :2], second[..., 2:]) - common


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    common, union = _intersection_and_union(first, second)
    return common / (union + _EPSILON)


def giou_loss(first: Tensor, second: Tensor) -> Tensor:
    """1 − GIoU, (...). torchvision's picks the overlapping pairs with a boolean mask, and so waits for the GPU."""
    common, union = _intersection_and_union(first, second)
    hull = _area(torch.minimum(first[..., :2], second[..., :2]), torch.maximum(first[..., 2:], second[..., 2:]))
    return 1 - common / (union + _EPSILON) + (hull - union) / (hull + _EPSILON)
