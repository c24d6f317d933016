"""A detector's output tensors → `Instances` on the original image, whichever runtime made them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from torch import Tensor

from ..data import rle

Infer = Callable[[Tensor], Sequence[Tensor]]


class BoxMasks(BitMasks):
    """Predicted masks, kept as small grids and pasted into the image one at a time, when asked for.

    `masks.tensor` and `np.asarray(masks)` give Detectron2's usual bool (N, H, W), at a byte for every pixel of each.

    Args:
        grids: (N, M, M), the probabilities over each box.
        boxes: (N, 4), as x1, y1, x2, y2.
        image_size: H and W.
        device: where `tensor` is put. The grids stay on the CPU, which pastes them.
    """

    def __init__(self, grids: Tensor, boxes: Tensor, image_size: tuple[int, int], device: Any = "cpu") -> None:
        self.grids = grids.detach().float().cpu()
        self.boxes = boxes.detach().cpu()
        self.image_size = image_size
        self._device = torch.device(device)

    def __len__(self) -> int:
        return len(self.grids)

    def __getitem__(self, item: Any) -> Any:
        """An integer gives that mask as bool (H, W). A slice, or a tensor of indices or booleans, gives a subset."""
        if isinstance(item, int | np.integer):
            return self[torch.tensor([item])].tensor[0]
        item = item.cpu() if isinstance(item, Tensor) else item
        return BoxMasks(self.grids[item], self.boxes[item], self.image_size, self._device)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"BoxMasks(num_instances={len(self)})"

    @property
    def device(self) -> torch.device:
        return self._device

    def to(self, *args: Any, **kwargs: Any) -> "BoxMasks":
        device = torch.empty(0, device=self._device).to(*args, **kwargs).device
        return BoxMasks(self.grids, self.boxes, self.image_size, device)

    @staticmethod
    def cat(parts: Sequence["BoxMasks"]) -> "BoxMasks":
        grids = torch.cat([part.grids for part in parts])
        boxes = torch.cat([part.boxes for part in parts])
        return BoxMasks(grids, boxes, parts[0].image_size, parts[0].device)

    def any(self, dim: int) -> Tensor:
        """As a tensor's, which Detectron2's visualisers call."""
        return self.tensor.any(dim)

    def patches(self) -> Iterator[tuple[np.ndarray, int, int]]:
        """Each mask as a bool bitmap of its box, with the x, y of the bitmap's corner."""
        height, width = self.image_size
        side = self.grids.shape[-1]
        for grid, (x1, y1, x2, y2) in zip(self.grids.numpy(), self.boxes.tolist(), strict=True):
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

    def rles(self) -> list[dict[str, Any]]:
        """COCO's compressed run lengths."""
        return [rle.from_patch(*patch, *self.image_size[::-1]) for patch in self.patches()]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        masks = np.zeros((len(self), *self.image_size), dtype or bool)
        for mask, (patch, left, top) in zip(masks, self.patches(), strict=True):
            mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return masks

    @property
    def tensor(self) -> Tensor:
        return torch.from_numpy(np.asarray(self)).to(self._device)


def to_instances(outputs: Sequence[Tensor], input_size: Sequence[int], image_size: tuple[int, int]) -> Instances:
    """One image's boxes, scores, classes and perhaps masks. Both sizes are height, width."""
    boxes, scores, classes, *masks = outputs
    keep = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    boxes = Boxes(boxes[keep])
    boxes.scale(image_size[1] / input_size[1], image_size[0] / input_size[0])
    instances = Instances(image_size, pred_boxes=boxes, scores=scores[keep].float(), pred_classes=classes[keep].long())
    if masks:
        instances.pred_masks = BoxMasks(masks[0][keep], boxes.tensor.clone(), image_size)
    return instances


def detect_each(infer: Infer, inputs: Sequence[dict[str, Any]], *, batched: bool) -> list[dict[str, Instances]]:
    """Only images of one size share a batch: padding one to another's size would change its detections."""
    groups = defaultdict(list)
    for position, item in enumerate(inputs):
        groups[tuple(item["image"].shape) if batched else position].append(position)
    results = {}
    for positions in groups.values():
        # Stacked as (B, H, W, 3), which is how the pixels already lie in memory.
        images = torch.stack([inputs[position]["image"].permute(1, 2, 0) for position in positions]).permute(0, 3, 1, 2)
        height, width = images.shape[2:]
        for position, *outputs in zip(positions, *infer(images), strict=True):
            original = (inputs[position].get("height", height), inputs[position].get("width", width))
            results[position] = {"instances": to_instances(outputs, (height, width), original)}
    return [results[position] for position in range(len(inputs))]
