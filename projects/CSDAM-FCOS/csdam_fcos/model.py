"""The CSDAM-FCOS meta-architecture.

B: images    C: classes    L: one level's locations    K: candidates from one level
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor

from pyradet.layers import cells_of, clip, keep_best, take, top_pairs
from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD, Detector, Objects, SecondLook, buildable

from .assignment import assign
from .head import FCOSHead, Level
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
        second_look: corrects and scores each box again. The paper has none.
        stretched_grid: space each level's locations by the image's side over the level's, as torchvision's FCOS does.
            That differs from the stride on P6 and P7, unless the sides divide by 128.
    """

    class_layers = ("head.logits.", "second_look.classes.")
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
        second_look: SecondLook | None = None,
        stretched_grid: bool = False,
        max_detections: int = 100,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        input_format: str = "RGB",
    ) -> None:
        super().__init__(backbone, max_detections, pixel_mean, pixel_std, input_format)
        self.head = head
        self.second_look = second_look
        self.stretched_grid = stretched_grid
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

    def _spacings(self, images: Tensor, maps: list[Tensor]) -> list[tuple[Any, Any]]:
        """The pixels between each level's locations, across and down."""
        if self.stretched_grid:
            return [(images.shape[3] // level.shape[3], images.shape[2] // level.shape[2]) for level in maps]
        return [(stride, stride) for stride in self.strides.values()]

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        features = self.backbone(images.tensor)
        maps = [features[name] for name in self.strides]
        levels = self.head(maps)
        objects = Objects.of(targets, self.device)
        shapes = [level.shape[2:] for level in maps]
        spacings = self._spacings(images.tensor, maps) if self.stretched_grid else None
        assignment = assign(objects, len(targets), shapes, list(self.strides.values()), self.size_limits, spacings)
        losses = fcos_losses(levels, assignment, objects.classes)
        if self.second_look is not None:
            count = self.second_look.samples
            with torch.no_grad():
                found = self._candidates(images.tensor, maps, levels, count=4 * count, threshold=0.0)
                proposals, _, _ = keep_best(*found, threshold=self.nms_threshold, k=count)
            losses |= self.second_look.losses(features, proposals, objects)
        return losses

    def _candidates(
        self, images: Tensor, maps: list[Tensor], levels: list[Level], *, count: int, threshold: float
    ) -> tuple[Tensor, ...]:
        """Boxes (B, levels · K, 4), scores and classes (B, levels · K): the best `count` of each level."""
        found = []
        grids = zip(maps, self.strides.values(), self._spacings(images, maps), strict=True)
        for level, (feature, stride, (across, down)) in zip(levels, grids, strict=True):
            # A score is the geometric mean of the class's probability and the centre-ness.
            probability = level.logits.sigmoid()  # (B, L, C)
            products = probability * (probability > threshold) * level.centreness.sigmoid()[..., None]
            products, locations, classes = top_pairs(products.transpose(1, 2), count)  # each (B, K)

            x, y = cells_of(locations, feature.shape[3]).unbind(2)
            points = torch.stack([x * across, y * down] * 2, 2) + stride / 2  # (B, K, 4), in pixels
            boxes = points + around_origin(take(level.distances, locations)) * stride
            found.append((boxes, products.sqrt(), classes))
        return tuple(torch.cat(parts, 1) for parts in zip(*found, strict=True))

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        features = self.backbone(images)
        maps = [features[name] for name in self.strides]
        boxes, scores, classes = self._candidates(
            images, maps, self.head(maps), count=self.candidates, threshold=self.class_threshold
        )
        best = partial(keep_best, threshold=self.nms_threshold, k=self.max_detections)
        boxes, scores, classes = best(clip(boxes, size), scores, classes)
        if self.second_look is None:
            return boxes, scores, classes
        boxes, scores = self.second_look(features, boxes, scores, classes)
        return best(clip(boxes, size), scores, classes)


def _head_shape(shapes: dict[str, ShapeSpec]) -> dict[str, Any]:
    return {"channels": next(iter(shapes.values())).channels, "levels": len(shapes)}
