"""A wide trunk's outputs, narrowed for a light neck."""

from collections.abc import Sequence

import torch.nn.functional as F
from detectron2.layers import Conv2d, ShapeSpec, get_norm
from detectron2.modeling import Backbone
from torch import Tensor, nn

from .registry import buildable


@buildable
class Narrowed(Backbone):
    """A 1×1 convolution, batch norm and ReLU on each output. Behind a frozen trunk, they fit its features to the data.

    Args:
        channels: the new width of each of the trunk's outputs, in order.
    """

    def __init__(self, *, trunk: Backbone, channels: Sequence[int]) -> None:
        super().__init__()
        self.trunk = trunk
        self.convs = nn.ModuleDict()
        for (name, shape), width in zip(trunk.output_shape().items(), channels, strict=True):
            norm = get_norm("BN", width)
            self.convs[name] = Conv2d(shape.channels, width, 1, bias=False, norm=norm, activation=F.relu_)

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = self.trunk.output_shape()
        return {
            name: ShapeSpec(channels=conv.out_channels, stride=shapes[name].stride) for name, conv in self.convs.items()
        }

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.trunk(images)
        return {name: conv(features[name]) for name, conv in self.convs.items()}
