"""How large objects are, and exactly where: size and offset, computed only at the cells that are read.

B: images    N: cells asked for    H, W: the size of F1. Boxes here are in cells of F1.
"""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyradet.layers import rows_at
from pyradet.modeling import buildable

from .heatmap import DILATIONS, UPSAMPLING, upsample
from .neck import FEATURES


class _Branch(nn.Module):
    """3×3 convolution, ReLU, 1×1 convolution."""

    def __init__(self, in_channels: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(in_channels, hidden, 3, padding=1)
        self.out = nn.Conv2d(hidden, 2, 1)
        nn.init.normal_(self.out.weight, std=0.001)
        nn.init.zeros_(self.out.get_parameter("bias"))

    def forward(self, feature: Tensor) -> Tensor:
        return self.out(F.relu_(self.hidden(feature)))

    def at(self, rows: Tensor) -> Tensor:
        """The same function on 3×3 neighbourhoods (N, 9 · channels): (N, 2)."""
        # The exporter folds `reshape` of a weight into a constant, which NNCF needs; it does not fold `flatten`.
        matrix = self.hidden.weight.permute(0, 2, 3, 1).reshape(self.hidden.out_channels, -1)
        hidden = F.relu_(F.linear(rows, matrix, self.hidden.bias))  # (N, hidden)
        return F.linear(hidden, self.out.weight.reshape(2, -1), self.out.bias)


@buildable
class BoxHead(nn.Module):
    """Size and offset from F1.

    Args:
        channels: the widths of F3, F2 and F1.
        hidden: the width of each branch, and of each of MRFH's convolutions.
        mismatch: which of `f2`, `f3` and `mrf` also predict both, and are averaged in: the paper's table 3.
    """

    def __init__(self, *, channels: Sequence[int], hidden: int = 64, mismatch: Sequence[str] = ()) -> None:
        super().__init__()
        self.mismatch = list(mismatch)
        widths = dict(zip(FEATURES, channels, strict=True)) | {"mrf": hidden * len(DILATIONS)}
        self.size = nn.ModuleDict({name: _Branch(widths[name], hidden) for name in ("f1", *mismatch)})
        self.offset = nn.ModuleDict({name: _Branch(widths[name], hidden) for name in ("f1", *mismatch)})

    def forward(self, features: dict[str, Tensor], images: Tensor, cells: Tensor) -> Tensor:
        """The raw width, height, x offset and y offset (N, 4) at `cells` (N, 2) of `images` (N,), in float32."""
        rows = rows_at(features["f1"], images, cells, 3)
        raw = torch.cat([cast(_Branch, head["f1"]).at(rows) for head in (self.size, self.offset)], 1).float()
        for name in self.mismatch:
            dense = torch.cat([self.size[name](features[name]), self.offset[name](features[name])], 1)  # (B, 4, h, w)
            raw = raw + rows_at(upsample(dense.float(), UPSAMPLING[name]), images, cells)
        return raw / len(self.size)
