"""Mask R-CNN with two more passes over its feature pyramid (Ren et al., 2019)."""

from .model import MaskRCNN
from .neck import ImprovedFPN
from .roi_heads import ROIHeads
from .yacs import add_improved_fpn_config, build_improved_fpn_backbone

__all__ = ["ImprovedFPN", "MaskRCNN", "ROIHeads", "add_improved_fpn_config", "build_improved_fpn_backbone"]
