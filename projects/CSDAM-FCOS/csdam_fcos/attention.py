"""CSDAM, the contextual self-calibrated dual attention module (the paper's section 2.1).

Every map here is (B, C, H, W), and may be as small as 1×1. GroupNorm, because batches are small and levels share it.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

from pyradet.modeling import buildable


def group_norm(channels: int) -> nn.GroupNorm:
    """Up to 32 groups, of at least four channels so that a 1×1 map still has a spread to normalise."""
    return nn.GroupNorm(math.gcd(32, channels // 4), channels)


def _conv(before: int, after: int, size: int = 3, *, dilation: int = 1, groups: int = 1, relu: bool = True) -> Conv2d:
    options = {"padding": dilation * (size // 2), "dilation": dilation, "groups": groups, "bias": False}
    return Conv2d(before, after, size, **options, norm=group_norm(after), activation=F.relu_ if relu else None)


class Context(nn.Module):
    """Two groups of dilated convolutions at a quarter of the width, added to the input: the paper's X."""

    def __init__(self, channels: int, rates: Sequence[Sequence[int]] = ((1, 2, 3), (1, 2, 5))) -> None:
        super().__init__()
        width = channels // 4
        self.reduce = _conv(channels, width, 1)
        self.expand = _conv(width, channels, 1, relu=False)
        self.groups = nn.ModuleList(nn.Sequential(*(_conv(width, width, dilation=d) for d in group)) for group in rates)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        first, *rest = (group(reduced) for group in self.groups)
        return x + self.expand(sum(rest, first))


class SelfCalibration(nn.Module):
    """Spatial attention: eq. 1 to 3."""

    def __init__(self, channels: int, pooling: int = 4) -> None:
        super().__init__()
        self.pooling = pooling
        self.half_width = channels // 2
        self.f1, self.f2, self.f3, self.f4 = (_conv(self.half_width, self.half_width, relu=False) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        x1 = x[:, : self.half_width]
        x2 = x[:, self.half_width :]
        # Repeating the last row and column completes the last window, however small the map.
        pooled = F.avg_pool2d(F.pad(x1, (0, self.pooling - 1) * 2, mode="replicate"), self.pooling)
        latent = F.interpolate(self.f2(pooled), size=x.shape[2:], mode="bilinear", align_corners=False)
        return torch.cat([self.f4(self.f3(x1) * torch.sigmoid(x1 + latent)), self.f1(x2)], 1)


class MultiKernel(nn.Module):
    """Channel attention: a 3×3 and a 5×5 branch, mixed by weights drawn from their pooled sum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.small, self.large = (_conv(channels, channels, size, groups=channels // 8) for size in (3, 5))
        self.squeeze = nn.Conv2d(channels, channels // 8, 1)
        self.excite = nn.Conv2d(channels // 8, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        small = self.small(x)
        large = self.large(x)
        # A softmax across two branches is the sigmoid of the difference of their logits.
        share = self.excite(F.relu(self.squeeze((small + large).mean((2, 3), keepdim=True)))).sigmoid()
        return large + share * (small - large)


@buildable
class CSDAM(nn.Module):
    """x · 2σ(spatial + channel), which starts as the identity. `channels` is a multiple of 16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.context = Context(channels)
        self.spatial = SelfCalibration(channels)
        self.channel = MultiKernel(channels)
        self.gain = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        context = self.context(x)
        return x * (2 * torch.sigmoid(self.gain.view(-1, 1, 1) * (self.spatial(context) + self.channel(context))))
