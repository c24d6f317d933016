"""CenterNet's three deconvolutions, with the paper's ECF (section 2.2)."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import Backbone
from torch import Tensor, nn

from pyradet.layers import DeformConv2d
from pyradet.modeling import buildable

FEATURES = ("f3", "f2", "f1")  # at strides 16, 8 and 4


def _stage(in_channels: int, channels: int, size: int, norm: str, deformable: bool) -> nn.Sequential:
    conv = DeformConv2d if deformable else Conv2d
    deconv = nn.ConvTranspose2d(channels, channels, 4, stride=2, padding=1, bias=False)
    nn.init.xavier_uniform_(deconv.weight)
    return nn.Sequential(
        conv(
            in_channels,
            channels,
            size,
            padding=size // 2,
            bias=False,
            norm=get_norm(norm, channels),
            activation=F.relu_,
        ),
        deconv,
        get_norm(norm, channels),
        nn.ReLU(inplace=True),
    )


@buildable
class DeconvNeck(Backbone):
    """A trunk with outputs at strides 4, 8, 16 and 32 → `f3`, `f2` and `f1`, at strides 16, 8 and 4.

    Args:
        ecf: add a 1×1 convolution of the trunk's feature of the same stride to each output.
        deformable: make each stage's 3×3 convolution DCNv2, as in CenterNet's released ResNet models.
        kernel_size: of that convolution. `mft_lite` uses 1.
    """

    def __init__(
        self,
        *,
        bottom_up: Backbone,
        channels: Sequence[int] = (256, 128, 64),
        ecf: bool = True,
        deformable: bool = False,
        kernel_size: int = 3,
        norm: str = "BN",
    ) -> None:
        super().__init__()
        self.bottom_up = bottom_up
        self.channels = list(channels)
        shapes = bottom_up.output_shape()
        by_stride = {shape.stride: name for name, shape in shapes.items()}
        self.top, *self.sources = (by_stride[stride] for stride in (32, 16, 8, 4))
        widths = [shapes[self.top].channels, *channels]
        self.stages = nn.ModuleList(_stage(a, b, kernel_size, norm, deformable) for a, b in pairwise(widths))
        pairs = zip(self.sources, channels, strict=True)
        self.ecf = nn.ModuleList(nn.Conv2d(shapes[name].channels, width, 1) for name, width in pairs) if ecf else None

    @property
    def size_divisibility(self) -> int:
        return 32

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {name: ShapeSpec(channels=self.channels[i], stride=16 >> i) for i, name in enumerate(FEATURES)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        trunk = self.bottom_up(images)
        x = trunk[self.top]
        outputs = {}
        for level, name in enumerate(FEATURES):
            x = self.stages[level](x)
            if self.ecf is not None:
                x = x + self.ecf[level](trunk[self.sources[level]])
            outputs[name] = x
        return outputs
