from detectron2.config import LazyCall as L

from mft import MFT, BoxHead, DeconvNeck, HeatmapHead, LinearBoxes
from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD, resnet

model = L(MFT)(
    backbone=L(DeconvNeck)(
        bottom_up=L(resnet)(depth=18, norm="BN", freeze_at=0),
        channels=[256, 128, 64],
        ecf=True,
        deformable=True,  # as in the CenterNet that the paper builds on
    ),
    heatmap_head=L(HeatmapHead)(
        channels="${..backbone.channels}",
        num_classes="${dataset.num_classes}",
        msh_scales=3,
        mrfh=True,
        learned_fusion=True,
        hidden=64,
    ),
    box_head=L(BoxHead)(channels="${..backbone.channels}", hidden="${..heatmap_head.hidden}", mismatch=[]),
    boxes=L(LinearBoxes)(size_weight=0.1, offset_weight=1.0),
    nms_threshold=None,
    max_detections="${dataset.max_detections}",
    pixel_mean=IMAGENET_MEAN,
    pixel_std=IMAGENET_STD,
    input_format="RGB",
)
