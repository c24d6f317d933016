"""The CSDAM-FCOS meta-architecture."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor

from pyradet.layers import cells_of, clip, keep_best, take, top_pairs
from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD, Detector, Objects, buildable

from .assignment import assign
from .head import FCOSHead
from .losses import around_origin, fcos_losses


@META_ARCH_REGISTRY.register()
@buildable
class CSDAMFCOS(Detector):
    """FCOS on every output of `backbone`. The paper's additions are in `CSDAMFPN`; on a plain pyramid, this is FCOS.

    Args:
        size_limits: the largest distance to a box's side that each level but the last learns.
        tower_std: of the towers' starting weights. Adam's first steps swamp FCOS's 0.01, which is meant for SGD.
        deformable_towers: make each tower's last convolution DCNv2.
        class_threshold: the class probability below which a location is not a candidate.
        candidates: how many of each level go into NMS, unless `max_detections` is more.
    """

    class_layers = ("head.logits.",)
    dense_layers = ("backbone", "head")

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        num_classes: int,
        size_limits: Sequence[float] = (64, 128, 256, 512),
        tower_depth: int = 4,
        tower_std: float = 0.01,
        deformable_towers: bool = False,
        class_threshold: float = 0.05,
        candidates: int = 1000,
        nms_threshold: float = 0.6,
        max_detections: int = 100,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        input_format: str = "RGB",
    ) -> None:
        super().__init__(backbone, max_detections, pixel_mean, pixel_std, input_format)
        shapes = backbone.output_shape()
        self.strides = {name: shape.stride for name, shape in shapes.items()}
        channels = next(iter(shapes.values())).channels
        self.head = FCOSHead(
            channels,
            len(shapes),
            num_classes=num_classes,
            depth=tower_depth,
            deformable=deformable_towers,
            std=tower_std,
        )
        self.size_limits, self.class_threshold, self.nms_threshold = list(size_limits), class_threshold, nms_threshold
        self.candidates = max(candidates, 9 * max_detections)  # up to nine locations learn each object

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        options = cfg.MODEL.CSDAM_FCOS
        own = {"num_classes": options.NUM_CLASSES, "deformable_towers": options.DEFORMABLE == "stages"}
        return own | super().from_config(cfg)

    def _features(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        return [features[name] for name in self.strides]

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        features, objects = self._features(images.tensor), Objects.of(targets, self.device)
        shapes = [feature.shape[2:] for feature in features]
        assignment = assign(objects, len(targets), shapes, list(self.strides.values()), self.size_limits)
        return fcos_losses(self.head(features), assignment, objects.classes)

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        features, found = self._features(images), []
        for level, feature, stride in zip(self.head(features), features, self.strides.values(), strict=True):
            probability = level.logits.sigmoid()
            products = probability * (probability > self.class_threshold) * level.centreness.sigmoid()[..., None]
            products, locations, classes = top_pairs(products.transpose(1, 2), self.candidates)
            x, y = cells_of(locations, feature.shape[3]).unbind(2)
            boxes = (torch.stack([x, y, x, y], 2) + 0.5 + around_origin(take(level.distances, locations))) * stride
            found.append((boxes, products.sqrt(), classes))
        boxes, scores, classes = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
        return keep_best(clip(boxes, size), scores, classes, threshold=self.nms_threshold, k=self.max_detections)
