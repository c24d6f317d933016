"""Inference through Detectron2's RPN and ROI heads for one image, as tensors only.

It gives the stock modules' results. Their own inference branches on the data and makes empty tensors, which an
exported graph cannot follow. Here every stage keeps at least one row, and a row that is not real scores zero.

    R: proposals    C: classes    K: detections
"""

from typing import Any

import torch
from detectron2.modeling import StandardROIHeads
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes
from torch import Tensor

from pyradet.layers import clip, keep_best, top_k

Size = tuple[Any, Any]


def _trim(scores: Tensor, *others: Tensor) -> list[Tensor]:
    """Drop the batch axis, and the rows that score zero but for the first."""
    rows = ((scores[0] > 0) | (torch.arange(scores.shape[1], device=scores.device) == 0)).nonzero()[:, 0]
    return [values[0][rows] for values in (scores, *others)]


def propose(rpn: RPN, features: dict[str, Tensor], size: Size, *, at_least: int) -> tuple[Tensor, Tensor]:
    """Proposals (R, 4), and whether each is real (R,). The RPN's limits rise to `at_least`."""
    maps = [features[name] for name in rpn.in_features]
    # The best anchors of each level, corrected.
    found = []
    for level, (anchors, logits, deltas) in enumerate(
        zip(rpn.anchor_generator(maps), *rpn.rpn_head(maps), strict=True)
    ):
        logits, best = top_k(logits.permute(0, 2, 3, 1).flatten().float(), max(rpn.pre_nms_topk[False], at_least))
        boxes = rpn.box2box_transform.apply_deltas(
            deltas.permute(0, 2, 3, 1).reshape(-1, 4)[best], anchors.tensor[best]
        )
        found.append((boxes, logits, torch.full_like(best, level)))
    # Suppression is within each level.
    boxes, logits, levels = (torch.cat(parts)[None] for parts in zip(*found, strict=True))
    boxes = clip(boxes, size)
    large = (boxes[..., 2:] - boxes[..., :2]).amin(2) > rpn.min_box_size
    scores = (logits - logits.amin(1, keepdim=True) + 1) * large  # positive, and unlike a sigmoid never saturated
    boxes, scores, _ = keep_best(
        boxes, scores, levels, threshold=rpn.nms_thresh, k=max(rpn.post_nms_topk[False], at_least)
    )
    scores, boxes = _trim(scores, boxes)
    return boxes, scores > 0


def classify(
    heads: StandardROIHeads, features: dict[str, Tensor], proposals: Tensor, real: Tensor, size: Size, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes (K, 4), scores (K,) and classes (K,)."""
    predictor = heads.box_predictor
    classes = heads.num_classes
    pooled = heads.box_pooler([features[name] for name in heads.box_in_features], [Boxes(proposals)])
    logits, deltas = predictor(heads.box_head(pooled))  # (R, C + 1), and (R, 4C) or (R, 4)
    scores = logits.float().softmax(1)[:, :-1] * real[:, None]  # (R, C), without the background
    # A pair is a proposal and a class, numbered proposal × C + class.
    scores, pairs = _trim(*top_k((scores * (scores > predictor.test_score_thresh)).reshape(1, -1), 20 * max(k, 1000)))
    rows = torch.div(pairs, classes, rounding_mode="trunc")
    per_class = predictor.bbox_pred.out_features > 4
    boxes = predictor.box2box_transform.apply_deltas(
        deltas.reshape(-1, 4)[pairs if per_class else rows], proposals[rows]
    )
    candidates = (clip(boxes[None], size), scores[None], (pairs - rows * classes)[None])
    boxes, scores, labels = keep_best(*candidates, threshold=predictor.test_nms_thresh, k=k)
    scores, boxes, labels = _trim(scores, boxes, labels)
    return boxes, scores, labels


def segment(heads: StandardROIHeads, features: dict[str, Tensor], boxes: Tensor, classes: Tensor) -> Tensor:
    """Each box's mask probabilities for its class: (K, M, M)."""
    logits = heads.mask_head.layers(
        heads.mask_pooler([features[name] for name in heads.mask_in_features], [Boxes(boxes)])
    )
    planes = heads.mask_head.predictor.out_channels
    # Each box's own class's plane, among all the boxes' planes. A head with one plane serves every class.
    own = torch.arange(boxes.shape[0], device=boxes.device) * planes + classes * int(planes > 1)
    return logits.flatten(0, 1)[own].float().sigmoid()
