"""COCO AP for boxes and masks, computed by hotcoco."""

from typing import Any

import hotcoco
import numpy as np

from ..data.split import Split, detection_cap
from .detections import Detections, xywh

Figures = dict[str, float | None]


def percent(values: np.ndarray) -> float | None:
    """The mean of the values that are defined (not negative), or None where there are none."""
    defined = values[values >= 0]
    return float(100 * defined.mean()) if defined.size else None


class CocoAP:
    """`difficult` objects are ignored as crowd regions are; so, in mask AP, are objects without a mask.

    Args:
        max_detections: how many count for each image and class. By default 100, or more if an image has more objects.
    """

    def __init__(self, *, max_detections: int | None = None) -> None:
        self.max_detections = max_detections

    def __call__(self, split: Split, detections: Detections) -> dict[str, Figures]:
        kinds = ["bbox", "segm"] if detections.masks is not None and split.has_masks else ["bbox"]
        return {kind: self._evaluate(split, detections, kind) for kind in kinds}

    def _evaluate(self, split: Split, detections: Detections, kind: str) -> Figures:
        ids = _image_ids(split)
        truth = _ground_truth(split, ids, with_masks=kind == "segm")
        if kind == "bbox":
            table = [ids[detections.images], *xywh(detections.boxes).T, detections.scores, detections.labels + 1]
            found = truth.load_res(np.column_stack(table).astype(np.float64))
        else:  # without boxes, so that a detection's size is its mask's
            columns = (ids[detections.images].tolist(), detections.labels.tolist(), detections.scores.tolist())
            rows = zip(*columns, detections.masks or [], strict=True)
            found = truth.load_res(
                [{"image_id": i, "category_id": label + 1, "score": s, "segmentation": m} for i, label, s, m in rows]
            )
        cap = self.max_detections or detection_cap(split.most_objects)
        evaluation = hotcoco.COCOeval(truth, found, kind)
        params = evaluation.params
        params.max_dets = [1, 10, cap]
        evaluation.params = params
        evaluation.evaluate()
        evaluation.accumulate()
        tables: Any = evaluation.eval
        # Axes: IoU threshold, (recall,) class, object size, detection cap.
        precision = np.asarray(tables["precision"])[..., -1]
        recall = np.asarray(tables["recall"])
        return {
            "AP": percent(precision[..., 0]),
            "AP50": percent(precision[0, ..., 0]),
            "AP75": percent(precision[5, ..., 0]),
            **{f"AP{size}": percent(precision[..., axis]) for axis, size in enumerate("sml", 1)},
            **{f"AR{limit}": percent(recall[:, :, 0, axis]) for axis, limit in enumerate((1, 10, cap))},
            **{f"AR{size}": percent(recall[:, :, axis, -1]) for axis, size in enumerate("sml", 1)},
            **{f"AP-{name}": percent(precision[:, :, label, 0]) for label, name in enumerate(split.classes)},
        }


def _image_ids(split: Split) -> np.ndarray:
    """Ids from 1, in the order of the split's own, which is how pycocotools breaks ties in score."""
    own = [split.image_id(index) for index in range(len(split))]
    return np.argsort(sorted(range(len(own)), key=lambda index: (isinstance(own[index], str), own[index]))) + 1


def _ground_truth(split: Split, ids: np.ndarray, *, with_masks: bool) -> hotcoco.COCO:
    objects = split.objects
    ignored = objects["crowd"] | objects["difficult"]
    masks = None
    if with_masks:
        masks = [split.segmentation(row) for row in range(len(objects))]
        for row in [row for row, mask in enumerate(masks) if mask is None]:
            x1, y1, x2, y2 = objects["box"][row].tolist()
            masks[row] = [[x1, y1, x2, y1, x2, y2, x1, y2]]
            ignored[row] = True
    return hotcoco.COCO.from_arrays(
        [{"id": i, "width": w, "height": h} for i, (w, h) in zip(ids.tolist(), split.sizes.tolist(), strict=True)],
        [{"id": label + 1, "name": name} for label, name in enumerate(split.classes)],
        ids[objects["image"]],
        objects["label"].astype(np.int64) + 1,
        xywh(objects["box"]),
        ids=np.arange(len(objects)) + 1,  # never the file's own: pycocotools reads id 0 as unmatched
        area=np.ascontiguousarray(objects["area"]),
        iscrowd=ignored,
        segmentation=masks,
    )
