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


class FCOSHead(nn.Module):
    """`deformable` makes each tower's last convolution DCNv2. `std` is that of the towers' starting weights."""

    def __init__(
        self,
        channels: int,
        levels: int,
        *,
        num_classes: int,
        depth: int = 4,
        deformable: bool = False,
        std: float = _STD,
    ) -> None:
        super().__init__()
        self.class_tower, self.box_tower = _tower(channels, depth, deformable), _tower(channels, depth, deformable)
        self.logits = nn.Conv2d(channels, num_classes, 3, padding=1)
        self.box = nn.Conv2d(channels, 5, 3, padding=1)  # four distances and centre-ness, in one pass over the tower
        self.scales = nn.Parameter(torch.ones(levels))
        for conv in (*self.class_tower, *self.box_tower, self.logits, self.box):
            nn.init.normal_(conv.get_parameter("weight"), std=_STD if conv in (self.logits, self.box) else std)
            nn.init.zeros_(conv.get_parameter("bias"))
        nn.init.constant_(self.logits.get_parameter("bias"), -math.log(1 / _PRIOR - 1))
        nn.init.constant_(self.box.get_parameter("bias")[:4], 2.0)  # clear of the ReLU's flat side

    def forward(self, features: list[Tensor]) -> list[Level]:
        levels = []
        for index, x in enumerate(features):
            outputs = (self.logits(self.class_tower(x)), self.box(self.box_tower(x)))
            logits, box = (output.permute(0, 2, 3, 1).flatten(1, 2).float() for output in outputs)
            levels.append(Level(logits, F.relu(self.scales[index] * box[..., :4]), box[..., 4]))
        return levels
