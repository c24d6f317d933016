"""Detections as Detectron2's `Instances`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from torch import Tensor

from ..data import rle
from ..data.found import Found, Patch, batches_of, paste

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

    def cpu(self) -> "BoxMasks":
        return self.to("cpu")

    def numpy(self) -> np.ndarray:
        """As a tensor's, which supervision calls."""
        return np.asarray(self)

    @staticmethod
    def cat(parts: Sequence["BoxMasks"]) -> "BoxMasks":
        grids = torch.cat([part.grids for part in parts])
        boxes = torch.cat([part.boxes for part in parts])
        return BoxMasks(grids, boxes, parts[0].image_size, parts[0].device)

    def any(self, dim: int) -> Tensor:
        """As a tensor's, which Detectron2's visualisers call."""
        return self.tensor.any(dim)

    def patches(self) -> Iterator[Patch]:
        """Each mask as a bool bitmap of its box, with the x, y of the bitmap's corner."""
        return paste(self.grids.numpy(), self.boxes.numpy(), self.image_size)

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


def to_instances(found: Found) -> Instances:
    boxes = torch.as_tensor(found.boxes)
    instances = Instances(found.image_size, pred_boxes=Boxes(boxes))
    instances.scores = torch.as_tensor(found.scores).float()
    instances.pred_classes = torch.as_tensor(found.classes).long()
    if found.grids is not None:
        instances.pred_masks = BoxMasks(torch.as_tensor(found.grids), boxes.clone(), found.image_size)
    if found.track_ids is not None:
        instances.track_ids = torch.as_tensor(found.track_ids)
    return instances


def detect_each(infer: Infer, inputs: Sequence[dict[str, Any]], *, batched: bool) -> list[dict[str, Instances]]:
    """Detectron2's inputs to its outputs."""
    results = {}
    for positions in batches_of([item["image"].shape for item in inputs], batched=batched):
        # Stacked as (B, H, W, 3), which is how the pixels already lie in memory.
        images = torch.stack([inputs[position]["image"].permute(1, 2, 0) for position in positions]).permute(0, 3, 1, 2)
        height, width = images.shape[2:]
        for position, *outputs in zip(positions, *infer(images), strict=True):
            original = (inputs[position].get("height", height), inputs[position].get("width", width))
            results[position] = {"instances": to_instances(Found.from_outputs(outputs, (height, width), original))}
    return [results[position] for position in range(len(inputs))]
