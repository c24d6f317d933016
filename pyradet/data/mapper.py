"""A dataset dict → a model's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from .images import read_image
from .masks import Patch, PatchMasks, warp_mask


class Mapper:
    """Decodes and augments an image and, for training, its objects. Crowd regions are not trained on.

    Any augmentation that moves points affinely works: resizing, cropping, padding, flipping and rotating.

    Args:
        image_format: the channel order that the model takes, RGB or BGR. Augmentations always see RGB.
        min_visible: an object with less than this share of its box left in view is dropped.
    """

    def __init__(
        self,
        *,
        augmentations: Sequence[T.Augmentation],
        is_train: bool,
        image_format: str = "RGB",
        use_masks: bool = False,
        min_visible: float = 0.0,
    ) -> None:
        self.augmentations = list(augmentations)
        self.is_train, self.image_format = is_train, image_format
        self.use_masks, self.min_visible = use_masks, min_visible

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        """Returns `record` with `image`, uint8 (3, H, W), and for training `instances` in place of `annotations`."""
        state = T.AugInput(read_image(record["file_name"]))
        visible = np.array([0.0, 0.0, record["width"], record["height"]])
        transforms = T.TransformList([])
        for augmentation in self.augmentations:
            transform = augmentation(state)
            transforms += transform
            visible = transform.apply_box(visible[None])[0].clip(0, state.image.shape[1::-1] * 2)
        image = state.image[:, :, ::-1] if self.image_format == "BGR" else state.image
        result = {key: value for key, value in record.items() if key != "annotations"}
        result["image"] = torch.from_numpy(image.copy()).permute(2, 0, 1)
        if self.is_train:
            result["instances"] = self._instances(record, transforms, visible, image.shape[:2])
        return result

    def _instances(
        self, record: dict[str, Any], transforms: T.Transform, visible: np.ndarray, shape: tuple[int, ...]
    ) -> Instances:
        objects = [item for item in record["annotations"] if not item["iscrowd"]]
        whole = transforms.apply_box(np.array([item["bbox"] for item in objects]).reshape(-1, 4))
        boxes = whole.clip(np.tile(visible[:2], 2), np.tile(visible[2:], 2))
        sides = boxes[:, 2:] - boxes[:, :2]
        keep = (sides > 1e-3).all(1) & (sides.prod(1) >= self.min_visible * (whole[:, 2:] - whole[:, :2]).prod(1))
        instances = Instances(shape)
        if self.use_masks:
            origin, x, y = transforms.apply_coords(np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
            matrix, size = np.column_stack([x - origin, y - origin, origin]), (record["width"], record["height"])
            patches: list[Patch | None] = [None] * len(objects)
            for row in np.flatnonzero(keep).tolist():
                if mask := objects[row].get("segmentation"):
                    patch, left, top = warp_mask(mask, size, matrix, visible.round().astype(int))
                    cut = (boxes[row] != whole[row]).any() or abs(matrix[0, 1]) > 1e-6
                    if patch.size:
                        patches[row] = (patch, left, top)
                    if cut:  # the box of what is left may be much smaller than what is left of the box
                        boxes[row] = left, top, left + patch.shape[1], top + patch.shape[0]
                        keep[row] = patch.size > 0
            instances.gt_masks = PatchMasks(patches)
        instances.gt_boxes = Boxes(torch.from_numpy(boxes).float())
        instances.gt_classes = torch.tensor([item["category_id"] for item in objects], dtype=torch.int64)
        return instances[torch.from_numpy(keep)]
