"""CSDAM-FCOS through Detectron2's YAML configs: `add_csdam_fcos_config(cfg)`, then `build_model(cfg)`."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY

from pyradet.modeling import resnet_from_yacs, use_imagenet_resnet

from .neck import CSDAMFPN


def add_csdam_fcos_config(cfg: CfgNode) -> None:
    """Add `MODEL.CSDAM_FCOS`, and make CSDAM-FCOS R50 the model. Call it before merging a file."""
    cfg.MODEL.CSDAM_FCOS = CfgNode({"NUM_CLASSES": 80, "CSDAM": True, "DEFORMABLE": "stages"})
    cfg.MODEL.META_ARCHITECTURE = "CSDAMFCOS"
    cfg.MODEL.BACKBONE.NAME = "build_csdam_fpn_backbone"
    cfg.MODEL.FPN.IN_FEATURES = ["res3", "res4", "res5"]
    use_imagenet_resnet(cfg, depth=50, norm="FrozenBN", freeze_at=2, out_features=["res3", "res4", "res5"])


@BACKBONE_REGISTRY.register()
def build_csdam_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> CSDAMFPN:
    """Without `add_csdam_fcos_config`, as in a stock config, it has CSDAM, and DCNv2 on the trunk's outputs."""
    options = cfg.MODEL.get("CSDAM_FCOS", {})
    return CSDAMFPN(
        bottom_up=resnet_from_yacs(cfg),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        csdam=options.get("CSDAM", True),
        deformable=options.get("DEFORMABLE", "outputs") or None,
    )
