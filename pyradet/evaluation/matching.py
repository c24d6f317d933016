"""Pascal VOC's rule for matching detections to objects, for a whole split at once.

N: detections    G: labelled objects    P: pairs of a detection and an object
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data import boxes
from ..data.split import Split
from .detections import Detections

_PAIRS_AT_ONCE = 2**18


class Matches(NamedTuple):
    objects: np.ndarray  # (N,): the row of the object that each detection found, or -1
    ignored: np.ndarray  # (N,): whether it lies on a difficult object or a crowd, and so counts neither way
    claimed: np.ndarray  # (N,): the row of the object that it claimed, whether or not it won it, or -1


def counted(split: Split) -> np.ndarray:
    """(G,): the objects that a detector is expected to find."""
    return ~(split.objects["crowd"] | split.objects["difficult"])


def _overlaps(found: np.ndarray, truth: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """(P,): the IoU of each pair of boxes (P, 4); for a crowd, the share of the detection that lies within it."""
    return np.where(crowd, boxes.share_within(found, truth), boxes.iou(found, truth))


def _candidate_pairs(split: Split, detections: Detections, by_class: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each detection's row beside the row of each object in its image and class: (P,) and (P,), a chunk at a time."""
    classes = len(split.classes) if by_class else 1
    object_keys = split.objects["image"].astype(np.int64) * classes + split.objects["label"] * by_class  # (G,)
    detection_keys = detections.images * classes + detections.labels * by_class  # (N,)

    # Once the objects are sorted by key, each detection's candidates are one run of them.
    order = np.argsort(object_keys, kind="stable")
    run_starts = np.searchsorted(object_keys[order], detection_keys)  # (N,)
    run_lengths = np.searchsorted(object_keys[order], detection_keys, side="right") - run_starts  # (N,)

    chunk_count = 1 + run_lengths.sum() // _PAIRS_AT_ONCE
    for chunk in np.array_split(np.flatnonzero(run_lengths), chunk_count):
        lengths = run_lengths[chunk]
        rows = np.repeat(chunk, lengths)  # (P,)
        place_in_run = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)  # (P,)
        yield rows, order[run_starts[rows] + place_in_run]


def claims(split: Split, detections: Detections, iou: float, *, by_class: bool) -> np.ndarray:
    """(N,): the row of the object that each detection overlaps most, by `iou` at least, or else -1."""
    claimed = np.full(len(detections.scores), -1)
    for rows, candidates in _candidate_pairs(split, detections, by_class):
        crowd = split.objects["crowd"][candidates]
        overlaps = _overlaps(detections.boxes[rows], split.objects["box"][candidates], crowd)
        near = overlaps >= iou
        rows = rows[near]
        candidates = candidates[near]
        merit = overlaps[near] - crowd[near]  # a crowd takes only what no single object does

        # Within each detection's pairs the best comes last, and of equals the earliest object.
        order = np.lexsort((-candidates, merit, rows))
        is_best = np.diff(rows[order], append=-1) != 0
        claimed[rows[order][is_best]] = candidates[order][is_best]
    return claimed


def match(split: Split, detections: Detections, iou: float, *, by_class: bool = True) -> Matches:
    """Each detection claims the object that it overlaps most, by `iou` at least. The highest score wins the claim."""
    claimed = claims(split, detections, iou, by_class=by_class)  # (N,)
    ignored = np.append(~counted(split), False)[claimed]  # -1 reads the appended False

    by_score = np.argsort(-detections.scores, kind="stable")
    _, first_claims = np.unique(claimed[by_score], return_index=True)
    winners = by_score[first_claims]
    found = np.full(len(claimed), -1)
    found[winners] = claimed[winners]
    return Matches(np.where(ignored, -1, found), ignored, claimed)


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
