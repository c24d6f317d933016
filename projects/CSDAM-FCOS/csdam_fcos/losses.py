"""FCOS's three losses.

C: classes    L: the locations of all levels and images    P: candidate pairs of a location and an object
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from detectron2.utils import comm
from torch import Tensor

from pyradet.layers import giou_loss

from .assignment import Assignment
from .head import Level

_ALPHA = 0.25


def _focal(logits: Tensor) -> Tensor:
    """The focal loss (γ = 2) of a negative, before α. A positive's is this of the negated logit."""
    return logits.sigmoid().square() * F.softplus(logits)


def around_origin(distances: Tensor) -> Tensor:
    return torch.cat([-distances[..., :2], distances[..., 2:]], -1)


def fcos_losses(levels: list[Level], assignment: Assignment, classes: Tensor) -> dict[str, Tensor]:
    """`classes` are the labelled objects', which `assignment` indexes."""
    # (L, C), (L, 4) and (L,)
    logits, distances, centreness = (torch.cat(parts, 1).flatten(0, 1) for parts in zip(*levels, strict=True))
    where = assignment.locations  # (P,)
    positive = assignment.positive.float()  # (P,)
    target = assignment.distances  # (P, 4)
    pairs = target.view(-1, 2, 2)  # left and top, then right and bottom
    target_centreness = (pairs.amin(1) / pairs.amax(1)).prod(1).sqrt() * positive

    # Averaged over the workers, so that the gradient is that of one large batch.
    totals = torch.stack([positive.sum(), target_centreness.sum()])
    if comm.get_world_size() > 1:
        dist.all_reduce(totals)
        totals = totals / comm.get_world_size()
    positives = totals[0].clamp(min=1)
    weight = totals[1].clamp(min=1e-6)

    # Every logit is scored as a negative; the few positives then trade that term for their own.
    chosen = logits.flatten().index_select(0, where * logits.shape[1] + classes[assignment.objects])
    trade = positive * (_ALPHA * _focal(-chosen) - (1 - _ALPHA) * _focal(chosen))
    box = giou_loss(around_origin(distances.index_select(0, where)), around_origin(target))
    centre = F.binary_cross_entropy_with_logits(centreness.index_select(0, where), target_centreness, reduction="none")
    return {
        "loss_class": ((1 - _ALPHA) * _focal(logits).sum() + trade.sum()) / positives,
        "loss_box": (box * target_centreness).sum() / weight,
        "loss_centreness": (centre * positive).sum() / positives,
    }
