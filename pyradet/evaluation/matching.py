"""Pascal VOC's rule for matching detections to objects, for a whole split at once.

N: detections    G: labelled objects
"""

from typing import NamedTuple

import numpy as np

from ..data.split import Split
from .detections import Detections

_PAIRS_AT_ONCE = 2**18


class Matches(NamedTuple):
    objects: np.ndarray  # (N,): the row of the object that each detection found, or -1
    ignored: np.ndarray  # (N,): whether it lies on a difficult object or a crowd, and so counts neither way


def counted(split: Split) -> np.ndarray:
    """(G,): the objects that a detector is expected to find."""
    return ~(split.objects["crowd"] | split.objects["difficult"])


def _overlaps(found: np.ndarray, truth: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    common = (np.minimum(found[:, 2:], truth[:, 2:]) - np.maximum(found[:, :2], truth[:, :2])).clip(0).prod(1)
    own, other = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (found, truth))
    return common / np.maximum(np.where(crowd, own, own + other - common), 1e-12)


def match(split: Split, detections: Detections, iou: float, *, by_class: bool = True) -> Matches:
    """Each detection claims the object that it overlaps most, by `iou` at least. The highest score wins the claim."""
    objects, classes = split.objects, len(split.classes) if by_class else 1
    object_keys = objects["image"].astype(np.int64) * classes + objects["label"] * by_class
    order = np.argsort(object_keys, kind="stable")
    keys = detections.images * classes + detections.labels * by_class
    first = np.searchsorted(object_keys[order], keys)
    counts = np.searchsorted(object_keys[order], keys, side="right") - first
    claims = np.full(len(keys), -1)
    active = np.flatnonzero(counts)
    for chunk in np.array_split(active, 1 + counts.sum() // _PAIRS_AT_ONCE):
        rows = np.repeat(chunk, counts[chunk])
        starts = counts[chunk].cumsum() - counts[chunk]
        candidates = order[first[rows] + np.arange(len(rows)) - np.repeat(starts, counts[chunk])]
        crowd = objects["crowd"][candidates]
        overlaps = _overlaps(detections.boxes[rows], objects["box"][candidates], crowd)
        near = overlaps >= iou
        # Worst first, so that the best is written last. A crowd takes only what no single object does.
        rank = np.lexsort((-candidates[near], overlaps[near] - crowd[near], rows[near]))
        rows, candidates = rows[near][rank], candidates[near][rank]
        last = np.diff(rows, append=-1) != 0
        claims[rows[last]] = candidates[last]
    ignored = np.append(~counted(split), False)[claims]
    by_score = np.argsort(-detections.scores, kind="stable")
    winners = by_score[np.unique(claims[by_score], return_index=True)[1]]
    found = np.full(len(keys), -1)
    found[winners] = claims[winners]
    return Matches(np.where(ignored, -1, found), ignored)


class Curve(NamedTuple):
    """Detections by falling score, with the hits so far and the precision at each."""

    scores: np.ndarray
    hits: np.ndarray
    precision: np.ndarray
    objects: int


def curve(detections: Detections, matches: Matches, rows: np.ndarray, objects: int) -> Curve:
    rows = rows[~matches.ignored[rows]]
    rows = rows[np.argsort(-detections.scores[rows], kind="stable")]
    hits = (matches.objects[rows] >= 0).cumsum()
    return Curve(detections.scores[rows], hits, hits / np.arange(1, len(rows) + 1), objects)


def class_curves(split: Split, detections: Detections, matches: Matches) -> list[Curve]:
    totals = np.bincount(split.objects["label"][counted(split)], minlength=len(split.classes))
    order = np.argsort(detections.labels, kind="stable")
    groups = np.split(order, np.searchsorted(detections.labels[order], np.arange(1, len(split.classes))))
    return [curve(detections, matches, rows, total) for rows, total in zip(groups, totals.tolist(), strict=False)]
