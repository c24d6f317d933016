from detectron2.config import LazyCall as L

from csdam_fcos import CSDAMFCOS, CSDAMFPN, FCOSHead
from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD, resnet

model = L(CSDAMFCOS)(
    backbone=L(CSDAMFPN)(
        bottom_up=L(resnet)(depth=101, norm="FrozenBN", freeze_at=2, out_features=["res3", "res4", "res5"]),
        out_channels=256,
        csdam=True,
        deformable="stages",
        norm="",
    ),
    head=L(FCOSHead)(
        channels="${..backbone.out_channels}",
        num_classes="${dataset.num_classes}",
        depth=4,
        deformable=True,
        std=0.01,
        box_bias=0.0,
    ),
    size_limits=[64, 128, 256, 512],
    class_threshold=0.05,
    candidates=1000,
    nms_threshold=0.6,
    max_detections="${dataset.max_detections}",
    pixel_mean=IMAGENET_MEAN,
    pixel_std=IMAGENET_STD,
    input_format="RGB",
)
