"""MFT: CenterNet with its features matched to its tasks (Du et al., 2021)."""

from .boxes import BoxHead
from .coding import LinearBoxes, LogBoxes
from .heatmap import HeatmapHead
from .model import MFT
from .neck import DeconvNeck
from .yacs import add_mft_config, build_mft_backbone

__all__ = [
    "MFT",
    "BoxHead",
    "DeconvNeck",
    "HeatmapHead",
    "LinearBoxes",
    "LogBoxes",
    "add_mft_config",
    "build_mft_backbone",
]
