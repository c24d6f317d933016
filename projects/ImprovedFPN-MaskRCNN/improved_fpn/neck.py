"""The improved pyramid: FPN's P, then a bottom-up pass N and a second top-down pass M (the paper's section 2.2.2)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, Backbone
from torch import Tensor, nn

from pyradet.modeling import buildable


def _identity(channels: int, size: int) -> nn.Conv2d:
    conv = nn.Conv2d(channels, channels, size, padding=size // 2)
    nn.init.dirac_(conv.weight)
    nn.init.zeros_(conv.get_parameter("bias"))
    return conv


class _Merge(nn.Module):
    """conv3×3(own + gate · other). With the gate at zero and an identity kernel, it starts by passing `own` on."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(channels))
        self.conv = _identity(channels, 3)

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        return self.conv(own + self.gate.view(-1, 1, 1).to(other.dtype) * other)


@buildable
class ImprovedFPN(FPN):
    """Takes the place of Detectron2's `FPN`, with its arguments, its parameter names and, until trained, its outputs.

    The outputs `p2`, `p3`, … are the paper's M. `top_block` extends them, as it would extend P.

    Args:
        rpn_sigmoid: also output `p2_sigmoid`, `p3_sigmoid`, … for the RPN's `in_features`, as in the paper.
            RoIAlign must keep reading M itself: heads that read the sigmoid do not learn.
    """

    def __init__(
        self,
        bottom_up: Backbone,
        in_features: Sequence[str],
        out_channels: int,
        norm: str = "",
        top_block: nn.Module | None = None,
        fuse_type: str = "sum",
        rpn_sigmoid: bool = False,
    ) -> None:
        super().__init__(bottom_up, in_features, out_channels, norm, top_block, fuse_type)
        self.rpn_sigmoid = rpn_sigmoid
        steps = range(len(in_features) - 1)
        self.downsample = nn.ModuleList(nn.Conv2d(out_channels, out_channels, 3, stride=2, padding=1) for _ in steps)
        self.upward = nn.ModuleList(_Merge(out_channels) for _ in steps)
        self.turn = _identity(out_channels, 1)
        self.downward = nn.ModuleList(_Merge(out_channels) for _ in steps)

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = super().output_shape()
        return shapes | {f"{name}_sigmoid": shape for name, shape in shapes.items() if self.rpn_sigmoid}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        outputs = super().forward(x)
        names = list(outputs)
        levels = [outputs[name] for name in names[: len(self.in_features)]]
        # Bottom-up: P becomes N.
        for below, (downsample, merge) in enumerate(zip(self.downsample, self.upward, strict=True)):
            levels[below + 1] = merge(levels[below + 1], downsample(levels[below]))
        # Top-down: N becomes M.
        levels[-1] = self.turn(levels[-1])
        for below in reversed(range(len(self.downward))):
            levels[below] = self.downward[below](levels[below], F.interpolate(levels[below + 1], scale_factor=2.0))
        if self.top_block is not None and self.top_block.in_feature in names:
            levels += self.top_block(levels[names.index(self.top_block.in_feature)])
        outputs.update(zip(names, levels, strict=False))  # a top block that reads the trunk keeps its outputs
        return outputs | {f"{name}_sigmoid": level.sigmoid() for name, level in outputs.items() if self.rpn_sigmoid}
