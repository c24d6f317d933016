"""One image's detections in NumPy arrays, which need neither PyTorch nor Detectron2.

N: detections    M: the side of a mask's grid
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from . import rle

Size = tuple[int, int]  # height, width
Patch = tuple[np.ndarray, int, int]  # a bitmap, and the x, y of its corner in the image


@dataclass(frozen=True)
class Found:
    """By falling score."""

    image_size: Size
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2 in the image's pixels
    scores: np.ndarray  # (N,)
    classes: np.ndarray  # (N,): indices into the model's class names
    grids: np.ndarray | None = None  # (N, M, M): each mask's probabilities over its box
    track_ids: np.ndarray | None = None  # (N,)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Found":
        """`rows` is a slice, or an array of indices or booleans."""
        grids = None if self.grids is None else self.grids[rows]
        track_ids = None if self.track_ids is None else self.track_ids[rows]
        return Found(self.image_size, self.boxes[rows], self.scores[rows], self.classes[rows], grids, track_ids)

    def patches(self) -> Iterator[Patch]:
        """Each mask as a bool bitmap of its box. There are none from a model without masks."""
        return iter(()) if self.grids is None else paste(self.grids, self.boxes, self.image_size)

    def rles(self) -> list[dict[str, Any]] | None:
        """The masks as COCO's compressed run lengths."""
        if self.grids is None:
            return None
        return [rle.from_patch(*patch, *self.image_size[::-1]) for patch in self.patches()]

    @classmethod
    def from_outputs(cls, outputs: Sequence[Any], input_size: Size, image_size: Size) -> "Found":
        """From one image's rows of `Detector.infer`. Tensors stay tensors, so that a model's `forward` can use this."""
        boxes, scores, classes, *masks = outputs
        is_used = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        boxes = boxes[is_used]
        boxes[:, 0::2] *= image_size[1] / input_size[1]
        boxes[:, 1::2] *= image_size[0] / input_size[0]
        return cls(image_size, boxes, scores[is_used], classes[is_used], masks[0][is_used] if masks else None)

    @classmethod
    def of(cls, detections: Any) -> "Found":
        """From the `Instances` that a predictor gave, or any part of them. A `Found` is returned as it is."""
        if isinstance(detections, Found):
            return detections
        fields = detections.to("cpu").get_fields()
        return cls(
            detections.image_size,
            fields["pred_boxes"].tensor.numpy(),
            fields["scores"].numpy(),
            fields["pred_classes"].numpy(),
            fields["pred_masks"].grids.numpy() if "pred_masks" in fields else None,
            fields["track_ids"].numpy() if "track_ids" in fields else None,
        )


def paste(grids: np.ndarray, boxes: np.ndarray, image_size: Size) -> Iterator[Patch]:
    """Each of the grids (N, M, M) as a bool bitmap of its box (N, 4)."""
    height, width = image_size
    side = grids.shape[-1]
    for grid, (x1, y1, x2, y2) in zip(grids, boxes.tolist(), strict=True):
        left = min(max(0, math.floor(x1)), width - 1)
        top = min(max(0, math.floor(y1)), height - 1)
        size = (max(1, min(width, math.ceil(x2)) - left), max(1, min(height, math.ceil(y2)) - top))
        # From the centre of each of the bitmap's pixels to the grid's coordinates.
        scale_x = side / (x2 - x1)
        scale_y = side / (y2 - y1)
        to_grid = np.array(
            [[scale_x, 0, (left + 0.5 - x1) * scale_x - 0.5], [0, scale_y, (top + 0.5 - y1) * scale_y - 0.5]]
        )
        yield cv2.warpAffine(grid, to_grid, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP) >= 0.5, left, top


def batches_of(shapes: Sequence[Sequence[int]], *, batched: bool) -> list[list[int]]:
    """The positions of the images that run together. Padding one to another's size would change its detections."""
    groups = defaultdict(list)
    for position, shape in enumerate(shapes):
        groups[tuple(shape) if batched else position].append(position)
    return list(groups.values())
