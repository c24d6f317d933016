"""Where box AP is lost, by the kinds of error in TIDE (Bolya et al., 2020).

Mending one kind changes what mending another gains. Each kind's share is its mean gain over every order of mending
(its Shapley value), so the shares add up to all that is lost.

    N: detections    G: labelled objects    S: the 32 sets of kinds that may be mended
"""

import math
from itertools import product

import numpy as np

from ..data.split import Split
from .detections import Detections
from .matching import claims, counted, match

KINDS = ("wrong class", "loose box", "duplicate", "background", "miss")
WRONG_CLASS, LOOSE, DUPLICATE, BACKGROUND, MISS = range(5)
# A row of the ranking is an error of the first four kinds, or a hit: as it is, or once its class or its box is mended.
_HIT, _RELABELLED, _TIGHTENED = 4, 5, 6
_ON_OBJECT = 0.5  # the IoU from which a box is of an object, whatever its class
_NEAR_OBJECT = 0.1
_THRESHOLDS = np.linspace(0.5, 0.95, 10)

_MENDED = np.array(list(product((False, True), repeat=len(KINDS))))  # (S, kinds)
_IS_RANKED = np.column_stack([~_MENDED[:, :MISS], np.ones(len(_MENDED)), _MENDED[:, [WRONG_CLASS, LOOSE]]])  # (S, 7)


def causes(split: Split, detections: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Each (N,): what is wrong with a detection if it is neither a hit nor a duplicate, and the object meant, or -1."""
    on_own = claims(split, detections, _ON_OBJECT, by_class=True)
    on_any = claims(split, detections, _ON_OBJECT, by_class=False)
    near_own = claims(split, detections, _NEAR_OBJECT, by_class=True)
    cases = [on_own >= 0, on_any >= 0, near_own >= 0]
    return np.select(cases, [LOOSE, WRONG_CLASS, LOOSE], BACKGROUND), np.select(cases, [on_own, on_any, near_own], -1)


def lost_ap(split: Split, detections: Detections) -> dict[str, float]:
    """Points of AP, over COCO's ten thresholds, for each kind."""
    if not counted(split).any():
        return {}
    detections = detections.take(np.argsort(-detections.scores, kind="stable"))
    kinds, meant = causes(split, detections)
    ap = np.mean([_ap_when_mended(split, detections, kinds, meant, iou) for iou in _THRESHOLDS], 0)  # (S,)

    # The share of the orders in which exactly this many other kinds come before a given one.
    count = len(KINDS)
    weights = np.array([1 / (count * math.comb(count - 1, before)) for before in range(count)])
    shares = {}
    for kind, name in enumerate(KINDS):
        is_mended = _MENDED[:, kind]
        gains = ap[is_mended] - ap[~is_mended]
        shares[name] = 100 * float(gains @ weights[_MENDED[~is_mended].sum(1)])
    return shares


def _ap_when_mended(
    split: Split, detections: Detections, kinds: np.ndarray, meant: np.ndarray, iou: float
) -> np.ndarray:
    """(S,): the mean over the classes at one threshold. The detections are by falling score."""
    matches = match(split, detections, iou)
    is_hit = matches.objects >= 0
    kinds = np.select([is_hit, matches.claimed >= 0], [_HIT, DUPLICATE], kinds)
    is_unfound = counted(split)  # (G,)
    is_unfound[matches.objects[is_hit]] = False

    # Mended, the best detection that was meant for an unfound object becomes its hit. The other errors vanish.
    could_hit = np.flatnonzero((kinds <= LOOSE) & ~matches.ignored & np.append(is_unfound, False)[meant])
    recovered, first = np.unique(meant[could_hit], return_index=True)
    menders = could_hit[first]
    is_unfound[recovered] = False

    kept = np.flatnonzero(~matches.ignored)
    object_labels = split.objects["label"]
    labels = np.concatenate([detections.labels[kept], object_labels[recovered]])
    roles = np.concatenate([kinds[kept], np.where(kinds[menders] == LOOSE, _TIGHTENED, _RELABELLED)])
    order = np.lexsort((np.concatenate([kept, menders]), labels))
    rankings = np.split(roles[order], np.searchsorted(labels[order], np.arange(1, len(split.classes))))
    totals = np.bincount(object_labels[counted(split)], minlength=len(split.classes))
    misses = np.bincount(object_labels[is_unfound], minlength=len(split.classes))
    return np.mean([_class_ap(rankings[label], totals[label], misses[label]) for label in np.flatnonzero(totals)], 0)


def _class_ap(ranking: np.ndarray, objects: int, misses: int) -> np.ndarray:
    """(S,): the area under one class's precision envelope. Mending a miss takes its object away."""
    hits = np.flatnonzero(ranking >= _HIT)  # (H,): precision matters only at these rows
    so_far = np.stack([np.searchsorted(np.flatnonzero(ranking == role), hits, "right") for role in range(7)])  # (7, H)
    precision = (_IS_RANKED[:, _HIT:] @ so_far[_HIT:]) / (_IS_RANKED @ so_far).clip(1)  # (S, H)
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    wanted = objects - misses * _MENDED[:, MISS]  # (S,)
    return np.where(wanted > 0, (envelope * _IS_RANKED[:, ranking[hits]]).sum(1) / wanted.clip(1), 1.0)
