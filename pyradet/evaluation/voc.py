"""Pascal VOC mAP."""

import numpy as np

from ..data.split import Split
from .coco import Figures, percent
from .detections import Detections
from .matching import Curve, class_curves, match


def _average_precision(curve: Curve, *, eleven_point: bool) -> float:
    if not curve.objects:
        return -1  # undefined, and left out of the mean
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    if eleven_point:
        # In whole numbers: 3 of 10 objects is a recall of 0.3, which is less than the float 3 × 0.1.
        reached = np.searchsorted(10 * curve.hits, np.arange(11) * curve.objects)
        return float(np.append(envelope, 0)[reached].mean())
    return float(envelope @ np.diff(curve.hits, prepend=0) / curve.objects)


class VocMAP:
    """Both of VOC's averages. `mAP` and the per-class figures use all points, or VOC2007's eleven."""

    def __init__(self, *, iou: float = 0.5, eleven_point: bool = False) -> None:
        self.iou = iou
        self.eleven_point = eleven_point

    def __call__(self, split: Split, detections: Detections) -> dict[str, Figures]:
        curves = class_curves(split, detections, match(split, detections, self.iou))
        every, eleven = (np.array([_average_precision(c, eleven_point=flag) for c in curves]) for flag in (False, True))
        chosen = eleven if self.eleven_point else every
        figures = {"mAP": percent(chosen), "mAP_all_points": percent(every), "mAP_11_points": percent(eleven)}
        return {"voc": figures | {f"AP-{name}": percent(chosen[[label]]) for label, name in enumerate(split.classes)}}
