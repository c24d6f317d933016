"""FCOS's three losses."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from detectron2.utils import comm
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from .assignment import Assignment
from .head import Level

_ALPHA = 0.25


def _focal(logits: Tensor) -> Tensor:
    """The focal loss (γ = 2) of a negative, before α. A positive's is this of the negated logit."""
    return logits.sigmoid().square() * F.softplus(logits)


def around_origin(distances: Tensor) -> Tensor:
    return torch.cat([-distances[..., :2], distances[..., 2:]], -1)


def fcos_losses(levels: list[Level], assignment: Assignment, classes: Tensor) -> dict[str, Tensor]:
    logits, distances, centreness = (torch.cat(parts, 1).flatten(0, 1) for parts in zip(*levels, strict=True))
    where, positive, target = assignment.locations, assignment.positive.float(), assignment.distances
    pairs = target.view(-1, 2, 2)
    target_centreness = (pairs.amin(1) / pairs.amax(1)).prod(1).sqrt() * positive

    # Averaged over the workers, so that the gradient is that of one large batch.
    totals = torch.stack([positive.sum(), target_centreness.sum()])
    if comm.get_world_size() > 1:
        dist.all_reduce(totals)
        totals = totals / comm.get_world_size()
    positives, weight = totals[0].clamp(min=1), totals[1].clamp(min=1e-6)

    # Every logit is scored as a negative; the few positives then trade that term for their own.
    chosen = logits.flatten().index_select(0, where * logits.shape[1] + classes[assignment.objects])
    trade = positive * (_ALPHA * _focal(-chosen) - (1 - _ALPHA) * _focal(chosen))
    box = generalized_box_iou_loss(around_origin(distances.index_select(0, where)), around_origin(target))
    centre = F.binary_cross_entropy_with_logits(centreness.index_select(0, where), target_centreness, reduction="none")
    return {
        "loss_class": ((1 - _ALPHA) * _focal(logits).sum() + trade.sum()) / positives,
        "loss_box": (box * target_centreness).sum() / weight,
        "loss_centreness": (centre * positive).sum() / positives,
    }
