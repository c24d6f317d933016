"""The CSDAM-FCOS meta-architecture.

B: images    C: classes    L: one level's locations    K: candidates from one level
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import configurable
from detectron2.layers import ShapeSpec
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
        head: is shared by the levels.
        size_limits: the largest distance to a box's side that each level but the last learns.
        class_threshold: the class probability below which a location is not a candidate.
        candidates: how many of each level go into NMS, unless `max_detections` is more.
    """

    class_layers = ("head.logits.",)
    dense_layers = ("backbone", "head")
    short_keys = {
        "num_classes": ("head.num_classes",),
        "tower_depth": ("head.depth",),
        "tower_std": ("head.std",),
        "deformable_towers": ("head.deformable",),
    }

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        head: FCOSHead,
        size_limits: Sequence[float] = (64, 128, 256, 512),
        class_threshold: float = 0.05,
        candidates: int = 1000,
        nms_threshold: float = 0.6,
        max_detections: int = 100,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        input_format: str = "RGB",
    ) -> None:
        super().__init__(backbone, max_detections, pixel_mean, pixel_std, input_format)
        self.head = head
        self.strides = {name: shape.stride for name, shape in backbone.output_shape().items()}
        self.size_limits = list(size_limits)
        self.class_threshold = class_threshold
        self.nms_threshold = nms_threshold
        self.candidates = max(candidates, 9 * max_detections)  # up to nine locations learn each object

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        arguments = super().from_config(cfg)
        options = cfg.MODEL.CSDAM_FCOS
        arguments["head"] = FCOSHead(
            **_head_shape(arguments["backbone"].output_shape()),
            num_classes=options.NUM_CLASSES,
            deformable=options.DEFORMABLE == "stages",
            box_bias=0.0,
        )
        return arguments

    @classmethod
    def format_1_heads(cls, shapes: dict[str, ShapeSpec]) -> dict[str, dict[str, Any]]:
        return {"head": {"_target_": "csdam_fcos.FCOSHead", **_head_shape(shapes)}}

    def _features(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        return [features[name] for name in self.strides]

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        features = self._features(images.tensor)
        objects = Objects.of(targets, self.device)
        shapes = [feature.shape[2:] for feature in features]
        assignment = assign(objects, len(targets), shapes, list(self.strides.values()), self.size_limits)
        return fcos_losses(self.head(features), assignment, objects.classes)

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        features = self._features(images)
        found = []
        for level, feature, stride in zip(self.head(features), features, self.strides.values(), strict=True):
            # A score is the geometric mean of the class's probability and the centre-ness.
            probability = level.logits.sigmoid()  # (B, L, C)
            products = probability * (probability > self.class_threshold) * level.centreness.sigmoid()[..., None]
            products, locations, classes = top_pairs(products.transpose(1, 2), self.candidates)  # each (B, K)

            x, y = cells_of(locations, feature.shape[3]).unbind(2)
            points = torch.stack([x, y, x, y], 2) + 0.5  # (B, K, 4), in strides
            boxes = (points + around_origin(take(level.distances, locations))) * stride
            found.append((boxes, products.sqrt(), classes))
        boxes, scores, classes = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
        return keep_best(clip(boxes, size), scores, classes, threshold=self.nms_threshold, k=self.max_detections)


def _head_shape(shapes: dict[str, ShapeSpec]) -> dict[str, Any]:
    return {"channels": next(iter(shapes.values())).channels, "levels": len(shapes)}
