"""FCOS with contextual self-calibrated dual attention and deformable convolution (Luo et al., 2021)."""

from .attention import CSDAM
from .head import FCOSHead
from .model import CSDAMFCOS
from .neck import CSDAMFPN
from .yacs import add_csdam_fcos_config, build_csdam_fpn_backbone

__all__ = ["CSDAM", "CSDAMFCOS", "CSDAMFPN", "FCOSHead", "add_csdam_fcos_config", "build_csdam_fpn_backbone"]
