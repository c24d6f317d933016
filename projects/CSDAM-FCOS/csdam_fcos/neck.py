"""The feature pyramid P3 to P7, with DCNv2 before it and CSDAM after it (the paper's section 2.3)."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, Backbone, ResNet
from detectron2.modeling.backbone.fpn import LastLevelP6P7
from torch import Tensor, nn

from pyradet.errors import UserError
from pyradet.layers import DeformConv2d
from pyradet.modeling import buildable

from .attention import CSDAM, group_norm


class _DeformableOutputs(Backbone):
    """A trunk with one DCNv2 layer on each output (eq. 4)."""

    def __init__(self, trunk: Backbone, features: Sequence[str], channels: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.channels = channels
        self.convs = nn.ModuleDict()
        for name in features:
            options: dict[str, Any] = {"padding": 1, "bias": False, "norm": group_norm(channels), "activation": F.relu_}
            self.convs[name] = DeformConv2d(trunk.output_shape()[name].channels, channels, **options)

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {
            name: ShapeSpec(channels=self.channels, stride=self.trunk.output_shape()[name].stride)
            for name in self.convs
        }

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.trunk(images)
        return {name: conv(features[name]) for name, conv in self.convs.items()}


def _deform_stages(trunk: Backbone, stages: Sequence[str]) -> None:
    """Make each block's second convolution deformable. Its weights keep their names, so ImageNet's still load."""
    if not isinstance(trunk, ResNet):
        raise UserError("deformable='stages' needs a ResNet. Use deformable='outputs' with other trunks.")
    for block in (block for stage in stages for block in getattr(trunk, stage)):
        old = block.conv2
        geometry = {"stride": old.stride, "padding": old.padding, "dilation": old.dilation}
        block.conv2 = DeformConv2d(old.in_channels, old.out_channels, bias=False, norm=old.norm, **geometry)
        block.conv2.weight = old.weight


@buildable
class CSDAMFPN(FPN):
    """Takes the place of the `FPN` in any Detectron2 model that reads `p3` to `p7`.

    Args:
        csdam: apply one CSDAM to every level.
        deformable: `outputs` puts DCNv2 on each of the trunk's outputs, `stages` inside those stages, None nowhere.
        norm: after the pyramid's convolutions. The paper has none; with `BN`, a short run learns much sooner.
    """

    def __init__(
        self,
        *,
        bottom_up: Backbone,
        in_features: Sequence[str] = ("res3", "res4", "res5"),
        out_channels: int = 256,
        csdam: bool = True,
        deformable: str | None = "outputs",
        norm: str = "",
    ) -> None:
        if deformable == "outputs":
            bottom_up = _DeformableOutputs(bottom_up, in_features, out_channels)
        elif deformable == "stages":
            _deform_stages(bottom_up, in_features)
        elif deformable is not None:
            raise UserError(f"deformable is {deformable!r}; choose outputs, stages or None.")
        top_block = LastLevelP6P7(out_channels, out_channels, "p5")
        super().__init__(bottom_up, list(in_features), out_channels, norm=norm, top_block=top_block)
        self.csdam = CSDAM(out_channels) if csdam else nn.Identity()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {name: self.csdam(level) for name, level in super().forward(x).items()}
