"""MFT through Detectron2's YAML configs: `add_mft_config(cfg)`, then `build_model(cfg)`."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY

from pyradet.modeling import resnet_from_yacs, use_imagenet_resnet

from .neck import DeconvNeck


def add_mft_config(cfg: CfgNode) -> None:
    """Add `MODEL.MFT`, and make MFT-R18 the model. Call it before merging a file."""
    cfg.MODEL.MFT = CfgNode(
        {"NUM_CLASSES": 80, "ECF": True, "DEFORMABLE": True, "MSH_SCALES": 3, "MRFH": True, "LEARNED_FUSION": True}
    )
    cfg.MODEL.META_ARCHITECTURE = "MFT"
    cfg.MODEL.BACKBONE.NAME = "build_mft_backbone"
    use_imagenet_resnet(cfg, depth=18, norm="BN", freeze_at=0, out_features=["res2", "res3", "res4", "res5"])


@BACKBONE_REGISTRY.register()
def build_mft_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DeconvNeck:
    return DeconvNeck(bottom_up=resnet_from_yacs(cfg), ecf=cfg.MODEL.MFT.ECF, deformable=cfg.MODEL.MFT.DEFORMABLE)
