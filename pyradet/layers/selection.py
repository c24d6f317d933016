"""Choosing detections in whole batches, in a form that exports to ONNX for any image size.

B: images    L: locations    C: classes    N: candidates    K: those kept
"""

from typing import Any

import torch
from torch import Tensor
from torchvision.ops import nms

from .overlap import paired_iou
from .tracing import is_fixed

MOST_FIXED = 3840  # TensorRT's limit on a top-k
_LEAST_RIVALS = 1024  # candidates that a graph of fixed shape compares with each other
_ROUNDS = 16  # the longest chain of boxes, each overlapping the next, that it resolves as greedy NMS does


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best `k` along the last axis, or all where there are fewer."""
    if is_fixed():
        return _fixed_top_k(scores, k)
    length: Any = scores.shape[-1]  # a tensor while tracing, which keeps the comparison in the graph
    count: Any = length.clamp(max=k) if isinstance(length, Tensor) else min(length, k)
    return scores.topk(count, scores.dim() - 1)


def _fixed_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """OpenCV 4 must be left something to reject."""
    count = min(k, int(scores.shape[-1]), MOST_FIXED)
    spare = torch.full_like(scores[..., :1], torch.finfo(scores.dtype).min)
    return torch.cat([scores, spare], scores.dim() - 1).topk(count, scores.dim() - 1)


def _quotient(counts: Tensor, divisor: Any) -> Tensor:
    """Of integers that are not negative. OpenCV 4 holds them as floats, and would keep the fraction."""
    if is_fixed():
        return ((counts + 0.5) / int(divisor)).floor().long()
    return torch.div(counts, divisor, rounding_mode="trunc")


def take(values: Tensor, index: Tensor) -> Tensor:
    """Rows `index` (B, K) of each image's `values` (B, N, D)."""
    first = torch.arange(values.shape[0], device=index.device)[:, None] * values.shape[1]
    return values.flatten(0, 1)[index + first]


def top_pairs(scores: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `k` of `scores` (B, C, L): their values, locations and classes, each (B, K).

    The best k pairs lie at the k locations with the best maxima, so only those are ranked by class.
    """
    _, locations = top_k(scores.amax(1), k)
    return best_pairs(take(scores.transpose(1, 2), locations), locations, k)


def best_pairs(shortlist: Tensor, locations: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """As `top_pairs`, from the scores (B, N, C) at some `locations` (B, N)."""
    classes = shortlist.shape[2]
    values, index = top_k(shortlist.flatten(1), k)
    rank = _quotient(index, classes)
    return values, locations.gather(1, rank), index - rank * classes


class _Survivors(torch.autograd.Function):
    """ONNX's NonMaxSuppression: rows of (image, 0, candidate) for the boxes with a positive score that survive."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
        rows = []
        for image, (image_boxes, image_scores) in enumerate(zip(boxes, scores[:, 0], strict=True)):
            live = image_scores.gt(0).nonzero()[:, 0]
            kept = live[nms(image_boxes[live], image_scores[live], threshold)[:limit]]
            rows.append(torch.stack([torch.full_like(kept, image), torch.zeros_like(kept), kept], 1))
        return torch.cat(rows)

    @staticmethod
    def symbolic(g: Any, boxes: Any, scores: Any, threshold: float, limit: int) -> Any:
        options = (g.op("Constant", value_t=torch.tensor([value])) for value in (limit, float(threshold), 1e-12))
        return g.op("NonMaxSuppression", boxes, scores, *options)


def keep_best(
    boxes: Tensor, scores: Tensor, groups: Tensor, *, threshold: float, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Greedy non-maximum suppression within each group, then the best `k`.

    Args:
        boxes: (B, N, 4) as x1, y1, x2, y2.
        scores: (B, N). Zero marks a row that is not a candidate.
        groups: (B, N) integers, usually classes.

    Returns:
        The same three, with K rows by falling score. Rows beyond the survivors score zero.
    """
    if is_fixed():
        return _keep_best_by_rounds(boxes, scores, groups, threshold, k)
    span = boxes.amax((1, 2), keepdim=True) - boxes.amin((1, 2), keepdim=True) + 1
    rows = _Survivors.apply(boxes + groups[..., None] * span, scores[:, None], threshold, k)
    index = rows[:, 0] * scores.shape[1] + rows[:, 2]
    flat = scores.flatten()
    scores, kept = top_k(torch.zeros_like(flat).scatter(0, index, flat[index]).view_as(scores), k)
    return take(boxes, kept), scores, groups.gather(1, kept)


def _keep_best_by_rounds(
    boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The same as matrix products, in the manner of Cluster-NMS (Zheng et al., 2020)."""
    scores, order = top_k(scores, max(_LEAST_RIVALS, 4 * k))
    boxes = take(boxes, order)
    groups = groups.gather(1, order)
    overlaps = (paired_iou(boxes[:, :, None], boxes[:, None]) > threshold).float()  # (B, N, N)
    same_group = (groups[:, :, None] == groups[:, None]).float()
    places = order[:1] * 0 + torch.arange(order.shape[1])  # from the data, or an (N, N) constant would be stored
    beats = overlaps * same_group * (places[:, :, None] < places[:, None]).float()

    # A box survives if no survivor beats it. Each round settles one more link of every chain.
    survives = (scores > 0).float()[:, None]  # (B, 1, N)
    for _ in range(_ROUNDS):
        survives = (survives @ beats < 0.5).float()
    scores, kept = top_k(scores * survives[:, 0], k)
    return take(boxes, kept), scores, groups.gather(1, kept)


def cells_of(locations: Tensor, width: Any) -> Tensor:
    """The x and y, on a new last axis, of locations in a flattened map."""
    y = _quotient(locations, width)
    return torch.stack([locations - y * width, y], locations.dim())


def clip(boxes: Tensor, size: tuple[Any, Any]) -> Tensor:
    """Boxes (B, N, 4) within an image's height and width."""
    boxes = boxes.clamp(min=0)
    return torch.stack([boxes[..., 0::2].clamp(max=size[1]), boxes[..., 1::2].clamp(max=size[0])], 3).flatten(2)
