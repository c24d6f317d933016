"""Mask R-CNN as Detectron2's zoo weights expect it, on the improved pyramid."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, MaskRCNNConvUpsampleHead

from improved_fpn import ImprovedFPN, MaskRCNN, ROIHeads
from pyradet.modeling import resnet

_WIDTH = "${model.backbone.out_channels}"
_CLASSES = "${dataset.num_classes}"
_STRIDES = {"p2": 4, "p3": 8, "p4": 16, "p5": 32}


def _pooler(size):
    scales = [1 / stride for stride in _STRIDES.values()]
    return L(ROIPooler)(output_size=size, scales=scales, sampling_ratio=0, pooler_type="ROIAlignV2")


def _pooled(size):
    return L(ShapeSpec)(channels=_WIDTH, height=size, width=size)


_neck = L(ImprovedFPN)(
    bottom_up=L(resnet)(depth=50, norm="FrozenBN", freeze_at=2, stride_in_1x1=True),
    in_features=[f"res{stage}" for stage in range(2, 6)],
    out_channels=256,
    top_block=L(LastLevelMaxPool)(),
)

_rpn = L(RPN)(
    in_features=[*_STRIDES, "p6"],
    head=L(StandardRPNHead)(in_channels=_WIDTH, num_anchors=3),
    anchor_generator=L(DefaultAnchorGenerator)(
        strides=[*_STRIDES.values(), 64],
        sizes=[[32 << level] for level in range(5)],
        aspect_ratios=[0.5, 1.0, 2.0],
        offset=0.0,
    ),
    anchor_matcher=L(Matcher)(thresholds=[0.3, 0.7], labels=[0, -1, 1], allow_low_quality_matches=True),
    box2box_transform=L(Box2BoxTransform)(weights=[1.0] * 4),
    batch_size_per_image=256,
    positive_fraction=0.5,
    pre_nms_topk=[2000, 1000],  # in training, and in inference
    post_nms_topk=[1000, 1000],
    nms_thresh=0.7,
)

_heads = L(ROIHeads)(
    num_classes=_CLASSES,
    with_masks="${dataset.has_masks}",
    batch_size_per_image=512,
    positive_fraction=0.25,
    proposal_matcher=L(Matcher)(thresholds=[0.5], labels=[0, 1]),
    box_in_features=list(_STRIDES),
    box_pooler=_pooler(7),
    box_head=L(FastRCNNConvFCHead)(input_shape=_pooled(7), conv_dims=[], fc_dims=[1024, 1024]),
    box_predictor=L(FastRCNNOutputLayers)(
        input_shape=L(ShapeSpec)(channels="${model.roi_heads.box_head.fc_dims[1]}"),
        num_classes=_CLASSES,
        box2box_transform=L(Box2BoxTransform)(weights=[10.0, 10.0, 5.0, 5.0]),
        test_score_thresh=0.05,
        test_nms_thresh=0.5,
    ),
    mask_in_features=list(_STRIDES),
    mask_pooler=_pooler(14),
    mask_head=L(MaskRCNNConvUpsampleHead)(input_shape=_pooled(14), num_classes=_CLASSES, conv_dims=[_WIDTH] * 5),
)

model = L(MaskRCNN)(
    backbone=_neck,
    proposal_generator=_rpn,
    roi_heads=_heads,
    pad_to=0,
    max_detections="${dataset.max_detections}",
    pixel_mean=[103.53, 116.28, 123.675],
    pixel_std=[1.0, 1.0, 1.0],
    input_format="BGR",
)
