"""Training masks, each stored only as large as its object."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align

from . import rle
from .found import Patch
from .images import resize


def warp_mask(mask: rle.Mask, size: tuple[int, int], matrix: np.ndarray, visible: np.ndarray) -> Patch:
    """The mask of an image of `size`, after the 2×3 affine `matrix`, cut to the box `visible` and then to itself."""
    empty = (np.zeros((0, 0), np.uint8), 0, 0)
    if isinstance(mask, dict):
        patch, left, top = _warp_bitmap(rle.to_patch(mask, *size), matrix, visible)
    else:
        corner = visible[:2]
        moved = [(np.reshape(p, (-1, 2)) @ matrix[:, :2].T + matrix[:, 2] - corner).ravel().tolist() for p in mask]
        patch, left, top = rle.to_patch(moved, *(visible[2:] - corner).tolist())
        left = left + int(corner[0])
        top = top + int(corner[1])
    if not patch.any():
        return empty
    x, y, width, height = cv2.boundingRect(patch)
    return patch[y : y + height, x : x + width].copy(), left + x, top + y


def _warp_bitmap(source: Patch, matrix: np.ndarray, visible: np.ndarray) -> Patch:
    patch, x, y = source
    height, width = patch.shape
    linear = matrix[:, :2]
    shift = matrix @ (x, y, 1)
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ linear.T + shift
    left, top = np.maximum(np.floor(corners.min(0)), visible[:2]).astype(int).tolist()
    right, bottom = np.minimum(np.ceil(corners.max(0)), visible[2:]).astype(int).tolist()
    if not patch.size or right <= left or bottom <= top:
        return np.zeros((0, 0), np.uint8), 0, 0
    shade = patch * np.uint8(255)
    if (scale := math.sqrt(abs(np.linalg.det(linear)))) < 0.5:  # average rather than skip pixels, as for the image
        small = (math.ceil(width * scale * 2), math.ceil(height * scale * 2))
        shade = resize(shade, small)
        linear = linear * np.divide((width, height), small)
    # OpenCV puts whole coordinates at pixel centres, where boxes put them at pixel corners.
    centred = np.column_stack([linear, shift - (left, top) + linear @ (0.5, 0.5) - 0.5])
    return (cv2.warpAffine(shade, centred, (right - left, bottom - top)) > 127).astype(np.uint8), left, top


class PatchMasks:
    """Stands in for Detectron2's `BitMasks` as `gt_masks`, without an image-sized bitmap for each proposal."""

    def __init__(self, patches: Sequence[Patch | None], index: Tensor | None = None) -> None:
        self.patches = patches
        self.index = torch.arange(len(patches)) if index is None else index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, item: Any) -> "PatchMasks":
        return PatchMasks(self.patches, self.index[item.cpu() if isinstance(item, Tensor) else item].reshape(-1))

    def present(self) -> Tensor:
        """Which objects have a mask at all."""
        return torch.tensor([self.patches[i] is not None for i in self.index.tolist()], dtype=torch.bool)

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """Each mask within its box (x1, y1, x2, y2): bool, (N, mask_size, mask_size)."""
        targets = torch.zeros(len(boxes), mask_size, mask_size, dtype=torch.bool)
        local = boxes.detach().float().cpu()
        for index in self.index.unique().tolist():
            if (source := self.patches[index]) is not None:
                patch, left, top = source
                rows = self.index == index
                # RoIAlign repeats the border pixel for a further pixel, so the border must be empty.
                bitmap = torch.from_numpy(np.pad(patch, 1)).float()[None, None]
                rois = local[rows] - torch.tensor([left - 1, top - 1] * 2)
                targets[rows] = roi_align(bitmap, [rois], mask_size, aligned=True)[:, 0] >= 0.5
        return targets.to(boxes.device)
