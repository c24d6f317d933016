"""A dataset dict → a model's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, BoxMode, Instances

from ..errors import UserError
from . import rle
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
        self.is_train = is_train
        self.image_format = image_format
        self.use_masks = use_masks
        self.min_visible = min_visible

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        """Returns `record` with `image`, uint8 (3, H, W), and for training `instances` in place of `annotations`."""
        objects = [item for item in record.get("annotations", ()) if self.is_train and not item.get("iscrowd")]
        corners = np.array([corners_of(item) for item in objects]).reshape(-1, 4)  # (N, 4)
        state = T.AugInput(read_image(record["file_name"]), boxes=corners)
        height, width = state.image.shape[:2]
        if (record.get("width", width), record.get("height", height)) != (width, height):
            declared = f"{record.get('width')}x{record.get('height')}"
            raise UserError(f"{record['file_name']}: the image is {width}x{height}, and its record says {declared}.")

        transforms = T.TransformList([])
        visible = np.array([0.0, 0.0, width, height])  # the part of the output that shows the image
        for augmentation in self.augmentations:
            transform = T.AugmentationList([augmentation])(state)
            transforms += transform
            visible = transform.apply_box(visible[None])[0].clip(0, state.image.shape[1::-1] * 2)

        image = state.image[:, :, ::-1] if self.image_format == "BGR" else state.image
        result = {key: value for key, value in record.items() if key != "annotations"}
        result.update(width=width, height=height, image=torch.from_numpy(image.copy()).permute(2, 0, 1))
        if self.is_train:
            result["instances"] = self._instances(objects, state, (width, height), transforms, visible)
        return result

    def _instances(
        self,
        objects: list[dict[str, Any]],
        state: T.AugInput,
        size: tuple[int, int],
        transforms: T.Transform,
        visible: np.ndarray,
    ) -> Instances:
        """`state` has the augmented image and boxes. `size` is the original image's width and height."""
        whole = state.boxes  # (N, 4)
        boxes = whole.clip(np.tile(visible[:2], 2), np.tile(visible[2:], 2))
        sides = boxes[:, 2:] - boxes[:, :2]  # (N, 2)
        whole_areas = (whole[:, 2:] - whole[:, :2]).prod(1)
        keep = (sides > 1e-3).all(1) & (sides.prod(1) >= self.min_visible * whole_areas)

        instances = Instances(state.image.shape[:2])
        if self.use_masks:
            origin, x_axis, y_axis = transforms.apply_coords(np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]))
            matrix = np.column_stack([x_axis - origin, y_axis - origin, origin])  # (2, 3)
            is_rotated = abs(matrix[0, 1]) > 1e-6
            patches: list[Patch | None] = [None] * len(objects)
            for row in np.flatnonzero(keep).tolist():
                if mask := rle.from_detectron2(objects[row].get("segmentation")):
                    patch, left, top = warp_mask(mask, size, matrix, visible.round().astype(int))
                    if patch.size:
                        patches[row] = (patch, left, top)
                    # The box of what is left may be much smaller than what is left of the box.
                    if is_rotated or (boxes[row] != whole[row]).any():
                        boxes[row] = left, top, left + patch.shape[1], top + patch.shape[0]
                        keep[row] = patch.size > 0
            instances.gt_masks = PatchMasks(patches)
        instances.gt_boxes = Boxes(torch.from_numpy(boxes).float())
        instances.gt_classes = torch.tensor([item["category_id"] for item in objects], dtype=torch.int64)
        return instances[torch.from_numpy(keep)]


def corners_of(annotation: dict[str, Any]) -> list[float]:
    """x1, y1, x2, y2, whatever the annotation's `bbox_mode`."""
    box = [float(value) for value in annotation["bbox"]]
    mode = BoxMode(annotation.get("bbox_mode", BoxMode.XYXY_ABS))
    if mode == BoxMode.XYXY_ABS:
        return box
    if mode not in (BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS):
        raise UserError(f"Detectron2 cannot convert boxes in {mode.name}; use pixels.")
    return BoxMode.convert(np.array([box]), mode, BoxMode.XYXY_ABS)[0].tolist()
