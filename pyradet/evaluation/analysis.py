"""Where a model goes wrong, at the score threshold that suits it best. Boxes match at IoU 0.5."""

from dataclasses import dataclass, replace

import numpy as np

from ..checkpoint.card import DEFAULT_THRESHOLD
from ..data.split import Split
from .detections import Detections
from .lost_ap import BACKGROUND, WRONG_CLASS, causes, lost_ap
from .matching import Curve, Matches, class_curves, counted, curve, match

IOU = 0.5


@dataclass(frozen=True)
class Operating:
    threshold: float
    f1: float = 0
    precision: float = 0
    recall: float = 0


def best_f1(split: Split, detections: Detections) -> Operating:
    """Over all classes together."""
    pooled = curve(detections, match(split, detections, IOU), np.arange(len(detections.scores)), counted(split).sum())
    if not pooled.hits.any():
        return Operating(DEFAULT_THRESHOLD)
    f1 = 2 * pooled.hits / (np.arange(1, len(pooled.hits) + 1) + pooled.objects)
    below = np.append(pooled.scores[1:], 0)
    best = int(np.where(pooled.scores > below, f1, 0).argmax())  # a threshold cannot part equal scores
    # Midway to the next score, so that another runtime's rounding does not move a detection across it.
    threshold = float(pooled.scores[best] + below[best]) / 2
    return Operating(
        threshold, float(f1[best]), float(pooled.precision[best]), float(pooled.hits[best] / pooled.objects)
    )


@dataclass(frozen=True)
class Analysis:
    operating: Operating
    curves: list[Curve]
    shown: Detections  # those at or above the threshold
    matches: Matches  # of `shown`
    missed: np.ndarray  # (G,) booleans
    confusion: np.ndarray  # labelled class × predicted class; the last row and column are the background
    worst: list[int]  # images, by their misses and false alarms
    lost: dict[str, float]  # points of AP, by the kind of error
    suspects: list[int]  # rows of `shown`, by falling score, that are confident and yet contradict the labels
    labelled_as: np.ndarray  # for each of `shown`, the class of the object that it lies on, or -1


def analyse(split: Split, detections: Detections) -> Analysis:
    operating = best_f1(split, detections)
    shown = detections.take(np.flatnonzero(detections.scores >= operating.threshold))
    matches = match(split, shown, IOU)
    missed = counted(split)
    missed[matches.objects[matches.objects >= 0]] = False
    false = (matches.objects < 0) & ~matches.ignored
    errors = np.bincount(np.concatenate([split.objects["image"][missed], shown.images[false]]), minlength=len(split))
    kinds, meant = causes(split, shown)
    is_hit = matches.objects >= 0
    confident = np.median(shown.scores[is_hit]) if is_hit.any() else np.inf  # as the typical correct detection is
    suspects = np.flatnonzero(false & np.isin(kinds, (BACKGROUND, WRONG_CLASS)) & (shown.scores >= confident))
    return Analysis(
        operating,
        class_curves(split, detections, match(split, detections, IOU)),
        shown,
        matches,
        missed,
        _confusion(split, shown, matches, missed, false),
        [image for image in np.argsort(-errors, kind="stable").tolist() if errors[image]],
        lost_ap(split, detections),
        suspects[np.argsort(-shown.scores[suspects], kind="stable")].tolist(),
        np.append(split.objects["label"], -1)[meant],
    )


def _confusion(split: Split, shown: Detections, matches: Matches, missed: np.ndarray, false: np.ndarray) -> np.ndarray:
    """A false alarm on a missed object of another class is one confusion, not two errors."""
    background = len(split.classes)
    confusion = np.zeros((background + 1, background + 1), int)
    right = shown.labels[matches.objects >= 0]
    np.add.at(confusion, (right, right), 1)
    lost = replace(split, objects=split.objects[missed])
    alarms = shown.take(np.flatnonzero(false))
    paired = match(lost, alarms, IOU, by_class=False).objects
    np.add.at(confusion, (np.append(lost.objects["label"], background)[paired], alarms.labels), 1)
    np.add.at(confusion[:, background], np.delete(lost.objects["label"], paired[paired >= 0]), 1)
    return confusion
