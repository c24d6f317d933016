"""Detectron2's ROI heads, for data in which some objects, or all, have no mask."""

from typing import Any

from detectron2.modeling import StandardROIHeads
from detectron2.structures import Instances
from torch import Tensor

from pyradet.data.masks import PatchMasks
from pyradet.modeling import buildable


@buildable
class ROIHeads(StandardROIHeads):
    """`StandardROIHeads`, whose other arguments it takes.

    Args:
        with_masks: False leaves the mask head out.
        masks_per_image: train the mask head on at most this many of an image's proposals, which are in random order.
    """

    def __init__(self, *, with_masks: bool = True, masks_per_image: int | None = None, **standard: Any) -> None:
        super().__init__(**standard if with_masks else standard | {"mask_in_features": None})
        self.masks_per_image = masks_per_image

    def _forward_mask(self, features: dict[str, Tensor], instances: list[Instances]) -> Any:
        if self.training and self.mask_on:
            instances = [self._with_masks(proposals) for proposals in instances]
        return super()._forward_mask(features, instances)

    def _with_masks(self, proposals: Instances) -> Instances:
        keep = proposals.gt_classes != self.num_classes
        if proposals.has("gt_masks") and isinstance(proposals.gt_masks, PatchMasks):
            keep &= proposals.gt_masks.present().to(keep.device)
        return proposals[keep.nonzero()[: self.masks_per_image, 0]]
