"""The neck through Detectron2's YAML configs: set `MODEL.BACKBONE.NAME` to `build_improved_fpn_backbone`."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool, LastLevelP6P7

from .neck import ImprovedFPN


def add_improved_fpn_config(cfg: CfgNode) -> None:
    """Needed only for the paper's sigmoid: set `MODEL.IMPROVED_FPN.RPN_SIGMOID`, and point the RPN at `p2_sigmoid`…."""
    cfg.MODEL.IMPROVED_FPN = CfgNode({"RPN_SIGMOID": False})


@BACKBONE_REGISTRY.register()
def build_improved_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ImprovedFPN:
    """Stands in for `build_resnet_fpn_backbone`, or in a RetinaNet for `build_retinanet_resnet_fpn_backbone`."""
    trunk = build_resnet_backbone(cfg, input_shape)
    options = cfg.MODEL.FPN
    top_block = LastLevelMaxPool()
    if cfg.MODEL.META_ARCHITECTURE == "RetinaNet":
        top_block = LastLevelP6P7(trunk.output_shape()["res5"].channels, options.OUT_CHANNELS)
    sigmoid = cfg.MODEL.get("IMPROVED_FPN", {}).get("RPN_SIGMOID", False)
    return ImprovedFPN(
        trunk, options.IN_FEATURES, options.OUT_CHANNELS, options.NORM, top_block, options.FUSE_TYPE, sigmoid
    )
