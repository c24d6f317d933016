"""A split's detections in flat arrays, and their COCO results form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data import rle
from ..data.found import Found


@dataclass(frozen=True)
class Detections:
    images: np.ndarray  # (N,): indices into the split
    labels: np.ndarray  # (N,): indices into the split's classes
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2, float64
    scores: np.ndarray  # (N,)
    masks: list[Any] | None = None  # N COCO segmentations, from a model that has them

    def take(self, rows: np.ndarray) -> "Detections":
        masks = None if self.masks is None else [self.masks[row] for row in rows.tolist()]
        return Detections(self.images[rows], self.labels[rows], self.boxes[rows], self.scores[rows], masks)

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        """In image order, so that ties in score fall the same way however the images were shared out."""
        empty = cls(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 4)), np.zeros(0))
        fields = ("images", "labels", "boxes", "scores")
        images, labels, boxes, scores = (np.concatenate([getattr(p, name) for p in (empty, *parts)]) for name in fields)
        with_masks = [part.masks for part in parts if part.masks is not None]
        masks = [mask for part in with_masks for mask in part] if with_masks else None
        return cls(images, labels, boxes, scores, masks).take(np.argsort(images, kind="stable"))

    def results(
        self, files: dict[int, tuple[int | str, str]], classes: Sequence[str], category_ids: Sequence[int]
    ) -> Iterator[dict[str, Any]]:
        """COCO results, with names beside the ids. `files` maps each image index to its id and file name."""
        rows = zip(
            self.images.tolist(), self.labels.tolist(), xywh(self.boxes).tolist(), self.scores.tolist(), strict=True
        )
        for row, (image, label, box, score) in enumerate(rows):
            result = {
                "image_id": files[image][0],
                "file_name": files[image][1],
                "category_id": category_ids[label],
                "category_name": classes[label],
                "bbox": box,
                "score": score,
            }
            yield result if self.masks is None else result | {"segmentation": self.masks[row]}

    @classmethod
    def from_found(cls, found: Found, image: int) -> "Detections":
        images = np.full(len(found), image)
        return cls(images, found.classes, found.boxes.astype(float), found.scores.astype(float), found.rles())

    @classmethod
    def of(cls, instances: Any, image: int) -> "Detections":
        """From one image's Detectron2 `Instances`."""
        instances = instances.to("cpu")
        masks = instances.pred_masks if instances.has("pred_masks") else None
        if masks is not None:
            size = instances.image_size[::-1]
            masks = masks.rles() if hasattr(masks, "rles") else [rle.from_patch(m, 0, 0, *size) for m in masks.numpy()]
        return cls(
            np.full(len(instances), image),
            instances.pred_classes.numpy().copy(),
            instances.pred_boxes.tensor.double().numpy().copy(),
            instances.scores.double().numpy().copy(),
            masks,
        )


def xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)
