"""Flip testing: what was found in an image, averaged with what was found in its mirror image.

P: detections in the plain image    M: in its mirror image    N: P + M
"""

import numpy as np

from ..data.boxes import iou
from ..data.found import Found

_SAME = 0.5  # the IoU of two views of one object


def merge_views(plain: Found, mirrored: Found) -> Found:
    """Two detections that overlap each other most become their weighted mean. One that is alone has half its score."""
    restored = mirrored.boxes[:, [2, 1, 0, 3]]  # (M, 4): mirroring swaps the left and right sides
    restored[:, 0::2] = plain.image_size[1] - restored[:, 0::2]
    boxes = np.concatenate([plain.boxes, restored])  # (N, 4)
    scores = np.concatenate([plain.scores, mirrored.scores])  # (N,)
    classes = np.concatenate([plain.classes, mirrored.classes])  # (N,)

    everyone = np.arange(len(boxes))
    partner = _partners(boxes, classes, len(plain))  # (N,)
    partner_share = scores[partner] / (scores + scores[partner])  # (N,): the partner's weight in the mean
    scores = (scores + scores[partner] * (partner != everyone)) / 2
    boxes = boxes + partner_share[:, None] * (boxes[partner] - boxes)
    grids = None
    if plain.grids is not None and mirrored.grids is not None:
        grids = np.concatenate([plain.grids, mirrored.grids[:, :, ::-1]])  # (N, side, side)
        grids = grids + partner_share[:, None, None] * (grids[partner] - grids)

    # One row stands for each pair, and no more are kept than one view had.
    rows = np.flatnonzero(partner >= everyone)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    rows = rows[: max(len(plain), len(mirrored))]
    return Found(plain.image_size, boxes, scores, classes, grids)[rows]


def _partners(boxes: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """(N,): the row in the other view that shows each detection's object, or else its own row.

    Args:
        count: P. The rows before it are the plain view's, and the rest the mirrored one's.
    """
    partner = np.arange(len(boxes))
    if count in (0, len(boxes)):
        return partner
    same_class = classes[:count, None] == classes[count:]  # (P, M)
    overlap = iou(boxes[:count, None], boxes[count:]) * same_class  # (P, M)
    best_mirrored = overlap.argmax(1)  # (P,)
    is_mutual = overlap.argmax(0)[best_mirrored] == np.arange(count)
    plain_rows = np.flatnonzero((overlap.max(1) >= _SAME) & is_mutual)
    mirrored_rows = count + best_mirrored[plain_rows]
    partner[plain_rows] = mirrored_rows
    partner[mirrored_rows] = plain_rows
    return partner
