"""Layers that more than one detector uses."""

from .cells import rows_at
from .deform import DeformConv2d, deform_conv2d
from .fold import fold_norms
from .overlap import giou_loss, paired_iou
from .selection import best_pairs, cells_of, clip, keep_best, take, top_k, top_pairs

__all__ = [
    "DeformConv2d",
    "best_pairs",
    "cells_of",
    "clip",
    "deform_conv2d",
    "fold_norms",
    "giou_loss",
    "keep_best",
    "paired_iou",
    "rows_at",
    "take",
    "top_k",
    "top_pairs",
]
