"""FCOS's head, which all levels share.

B: images    C: classes    L: one level's locations
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

from pyradet.layers import DeformConv2d
from pyradet.modeling import buildable

from .attention import group_norm

_PRIOR = 0.01
_STD = 0.01


class Level(NamedTuple):
    logits: Tensor  # (B, L, C)
    distances: Tensor  # (B, L, 4): to the box's left, top, right and bottom, in strides
    centreness: Tensor  # (B, L), logits


def _tower(channels: int, depth: int, deformable: bool) -> nn.Sequential:
    kinds = [Conv2d] * (depth - 1) + [DeformConv2d if deformable else Conv2d]
    convs = [kind(channels, channels, 3, padding=1, norm=group_norm(channels), activation=F.relu_) for kind in kinds]
    return nn.Sequential(*convs)


@buildable
class FCOSHead(nn.Module):
    """A class tower and a box tower.

    Args:
        channels: the pyramid's width.
        levels: how many it has. Each learns a scale for its distances.
        depth: the convolutions in each tower.
        deformable: make each tower's last convolution DCNv2.
        std: of the towers' starting weights. Adam's first steps swamp FCOS's 0.01, which is meant for SGD.
        box_bias: the distances that it starts from, in strides. FCOS's 0 leaves half of them on the ReLU's flat side,
            which a short run cannot afford.
    """

    def __init__(
        self,
        *,
        channels: int,
        levels: int = 5,
        num_classes: int,
        depth: int = 4,
        deformable: bool = False,
        std: float = _STD,
        box_bias: float = 2.0,
    ) -> None:
        super().__init__()
        self.class_tower = _tower(channels, depth, deformable)
        self.box_tower = _tower(channels, depth, deformable)
        self.logits = nn.Conv2d(channels, num_classes, 3, padding=1)
        self.box = nn.Conv2d(channels, 5, 3, padding=1)  # four distances and centre-ness, in one pass over the tower
        self.scales = nn.Parameter(torch.ones(levels))
        for conv in (*self.class_tower, *self.box_tower):
            _initialise(conv, std)
        for conv in (self.logits, self.box):
            _initialise(conv, _STD)
        nn.init.constant_(self.logits.get_parameter("bias"), -math.log(1 / _PRIOR - 1))
        nn.init.constant_(self.box.get_parameter("bias")[:4], box_bias)

    def forward(self, features: list[Tensor]) -> list[Level]:
        """`features` are (B, channels, H, W), from the finest level to the coarsest."""
        levels = []
        for index, x in enumerate(features):
            logits = _by_location(self.logits(self.class_tower(x)))  # (B, L, C)
            box = _by_location(self.box(self.box_tower(x)))  # (B, L, 5)
            distances = F.relu(self.scales[index] * box[..., :4])
            levels.append(Level(logits, distances, box[..., 4]))
        return levels


def _initialise(conv: nn.Module, std: float) -> None:
    nn.init.normal_(conv.get_parameter("weight"), std=std)
    nn.init.zeros_(conv.get_parameter("bias"))


def _by_location(output: Tensor) -> Tensor:
    """(B, D, H, W) → float32 (B, L, D)."""
    return output.permute(0, 2, 3, 1).flatten(1, 2).float()
