"""How large objects are, and exactly where: size and offset, computed only at the cells that are read.

B: images    N: cells asked for    H, W: the size of F1. Boxes here are in cells of F1.
"""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from pyradet.modeling import buildable

from .heatmap import UPSAMPLING, upsample


def _rows(feature: Tensor, images: Tensor, cells: Tensor, window: int) -> Tensor:
    """The `window` × `window` neighbourhood of each cell (x, y), zero past the edge: (N, window² · channels)."""
    _, channels, height, width = feature.shape
    steps = torch.arange(window, device=cells.device) - window // 2
    x, y = cells[:, 0, None, None] + steps, cells[:, 1, None, None] + steps[:, None]
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    index = ((images[:, None, None] * height + y) * width + x) * inside
    rows = feature.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index.flatten())
    return (rows * inside.reshape(-1, 1)).reshape(cells.shape[0], window * window * channels)


class _Branch(nn.Module):
    """3×3 convolution, ReLU, 1×1 convolution."""

    def __init__(self, in_channels: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Conv2d(in_channels, hidden, 3, padding=1), nn.Conv2d(hidden, 2, 1)
        nn.init.normal_(self.out.weight, std=0.001)
        nn.init.zeros_(self.out.get_parameter("bias"))

    def forward(self, feature: Tensor) -> Tensor:
        return self.out(F.relu_(self.hidden(feature)))

    def at(self, rows: Tensor) -> Tensor:
        # The exporter folds `reshape` of a weight into a constant, which NNCF needs; it does not fold `flatten`.
        matrix = self.hidden.weight.permute(0, 2, 3, 1).reshape(self.hidden.out_channels, -1)
        return F.linear(
            F.relu_(F.linear(rows, matrix, self.hidden.bias)), self.out.weight.reshape(2, -1), self.out.bias
        )


@buildable
class BoxHead(nn.Module):
    """Size and offset from F1.

    Args:
        channels: the width of each feature that the heatmap head reads.
        mismatch: others among them that also predict both, and are averaged in: the ablation of the paper's table 3.
    """

    def __init__(self, channels: dict[str, int], *, hidden: int = 64, mismatch: Sequence[str] = ()) -> None:
        super().__init__()
        self.mismatch = list(mismatch)
        self.size = nn.ModuleDict({name: _Branch(channels[name], hidden) for name in ("f1", *mismatch)})
        self.offset = nn.ModuleDict({name: _Branch(channels[name], hidden) for name in ("f1", *mismatch)})

    def forward(self, features: dict[str, Tensor], images: Tensor, cells: Tensor) -> Tensor:
        """The raw width, height, x offset and y offset (N, 4) at `cells` (N, 2) of `images` (N,), in float32."""
        rows = _rows(features["f1"], images, cells, 3)
        raw = torch.cat([cast(_Branch, head["f1"]).at(rows) for head in (self.size, self.offset)], 1).float()
        for name in self.mismatch:
            dense = torch.cat([self.size[name](features[name]), self.offset[name](features[name])], 1)
            raw = raw + _rows(upsample(dense.float(), UPSAMPLING[name]), images, cells, 1)
        return raw / len(self.size)


def _corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


@buildable
class LinearBoxes:
    """The paper's: the outputs are the size and the offset themselves, with L1 losses at the centre (eq. 2 and 3)."""

    def __init__(self, *, size_weight: float = 0.1, offset_weight: float = 1.0) -> None:
        self.size_weight, self.offset_weight = size_weight, offset_weight

    def decode(self, raw: Tensor, cells: Tensor) -> Tensor:
        return _corners(cells + raw[..., 2:], raw[..., :2])

    def supervised(self, centres: Tensor, sizes: Tensor) -> Tensor:
        """The cells (N, S, 2) that learn each object's box."""
        return centres.floor()[:, None]

    def losses(self, raw: Tensor, cells: Tensor, centres: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        count = 2 * max(1, len(raw))  # CenterNet's code averages over both coordinates
        return {
            "loss_size": self.size_weight * (raw[:, 0, :2] - sizes).abs().sum() / count,
            "loss_offset": self.offset_weight * (raw[:, 0, 2:] - (centres - cells[:, 0])).abs().sum() / count,
        }


@buildable
class LogBoxes:
    """Ours, for short runs: log sizes and a GIoU loss, on a 5×5 grid over the middle of each object.

    A peak often lies a few cells from the centre, where the paper's head was never trained.
    """

    _SPREAD = 0.07  # between the grid's points, as a share of the object's size

    def __init__(self, *, weight: float = 5.0) -> None:
        self.weight = weight

    def decode(self, raw: Tensor, cells: Tensor) -> Tensor:
        sizes = 8 * raw[..., :2].clamp(max=8).exp()
        return _corners(cells + 0.5 + raw[..., 2:] * sizes.detach() / 4, sizes)

    def _grid(self, device: torch.device) -> Tensor:
        steps = torch.arange(-2.0, 3.0, device=device)
        return torch.cartesian_prod(steps, steps)

    def supervised(self, centres: Tensor, sizes: Tensor) -> Tensor:
        return (centres[:, None] + self._SPREAD * self._grid(sizes.device) * sizes[:, None]).floor()

    def losses(self, raw: Tensor, cells: Tensor, centres: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        boxes = self.decode(raw, cells)
        errors = generalized_box_iou_loss(boxes, _corners(centres, sizes)[:, None].expand_as(boxes))
        weights = (-self._grid(raw.device).square().sum(1) / 4).softmax(0)
        return {"loss_box": self.weight * (errors * weights).sum() / max(1, len(raw))}
