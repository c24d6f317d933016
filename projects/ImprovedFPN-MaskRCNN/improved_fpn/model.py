"""Mask R-CNN on pyradet's detector contract, with Detectron2's parts and its `GeneralizedRCNN`'s parameter names."""

from collections.abc import Sequence
from typing import Any

from detectron2.modeling import Backbone, StandardROIHeads
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import ImageList, Instances
from torch import Tensor

from pyradet.modeling import Detector, buildable

from .inference import classify, propose, segment

# Detectron2's scales for the corrections to x, y, width and height.
_RPN_WEIGHTS = [1.0, 1.0, 1.0, 1.0]
_BOX_WEIGHTS = [10.0, 10.0, 5.0, 5.0]


@buildable
class MaskRCNN(Detector):
    """`pad_to` pads every image with zeros to at least that square, as the paper does at 1024."""

    score_layers = ("roi_heads.box_predictor.cls_score.",)
    dense_layers = ("backbone", "proposal_generator.rpn_head")
    takes_batches = False

    def __init__(
        self,
        *,
        backbone: Backbone,
        proposal_generator: RPN,
        roi_heads: StandardROIHeads,
        pad_to: int = 0,
        max_detections: int = 100,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str,
    ) -> None:
        super().__init__(backbone, max_detections, pixel_mean, pixel_std, input_format)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads
        self.pad_to = pad_to
        # Either of the other two may instead be one layer for all classes.
        predictor = roi_heads.box_predictor
        self.class_layers = self.score_layers
        if predictor.bbox_pred.out_features == 4 * predictor.num_classes:
            self.class_layers += ("roi_heads.box_predictor.bbox_pred.",)
        if roi_heads.mask_on and roi_heads.mask_head.predictor.out_channels == predictor.num_classes:
            self.class_layers += ("roi_heads.mask_head.predictor.",)

    def padded(self, side: Any) -> Any:
        return super().padded(side.clamp(min=self.pad_to) if isinstance(side, Tensor) else max(side, self.pad_to))

    def meanings(self) -> dict[str, str]:
        meanings = {}
        if any(name.endswith("_sigmoid") for name in self.proposal_generator.in_features):
            meanings["proposal_generator.rpn_head."] = "the pyramid's sigmoid as input"
        rpn_weights = list(self.proposal_generator.box2box_transform.weights)
        if rpn_weights != _RPN_WEIGHTS:
            meanings["proposal_generator.rpn_head.anchor_deltas."] = f"corrections scaled by {rpn_weights}"
        box_weights = list(self.roi_heads.box_predictor.box2box_transform.weights)
        if box_weights != _BOX_WEIGHTS:
            meanings["roi_heads.box_predictor.bbox_pred."] = f"corrections scaled by {box_weights}"
        return meanings

    def _for_pooling(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        """In float32. RoIAlign casts the boxes to its input's type, and bfloat16 would move them by up to 2 pixels."""
        names = {*self.roi_heads.box_in_features, *(self.roi_heads.mask_in_features if self.roi_heads.mask_on else ())}
        return {name: features[name].float() for name in sorted(names)}

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        targets = [target.to(self.device) for target in targets]
        features = self.backbone(images.tensor)
        proposals, losses = self.proposal_generator(images, features, targets)
        return losses | self.roi_heads(images, self._for_pooling(features), proposals, targets)[1]

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        features = self.backbone(images)
        proposals, valid = propose(self.proposal_generator, features, size, at_least=self.max_detections)
        features = self._for_pooling(features)
        boxes, scores, classes = classify(self.roi_heads, features, proposals, valid, size, self.max_detections)
        masks = [segment(self.roi_heads, features, boxes, classes)] if self.roi_heads.mask_on else []
        return tuple(output[None] for output in (boxes, scores, classes, *masks))
