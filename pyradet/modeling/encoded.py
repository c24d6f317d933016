"""DETR's transformer encoder on a trunk's coarsest map. Trained on COCO, it has learnt which cells form one object.

B: images    H, W: the size of that map    D: the encoder's width
"""

import math

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn

from .registry import buildable

_HEADS = 8
_TEMPERATURE = 10_000  # of the positions' wavelengths


def _waves(count: int, channels: int, device: torch.device) -> Tensor:
    """(count, channels): sines and cosines, in turn, of each cell's share of the way along one axis."""
    angles = torch.arange(1, count + 1, device=device) * (2 * math.pi) / count  # (count,)
    wavelengths = _TEMPERATURE ** (torch.arange(0, channels, 2, device=device) / channels)  # (channels / 2,)
    phases = angles[:, None] / wavelengths
    return torch.stack([phases.sin(), phases.cos()], 2).flatten(1)


class _Layer(nn.Module):
    """Self-attention, then a perceptron, each added to its input and normalised. Positions enter only the attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, 8 * width)
        self.fc2 = nn.Linear(8 * width, width)
        self.final_norm = nn.LayerNorm(width)

    def _by_head(self, x: Tensor) -> Tensor:
        """(B, H · W, D) → (B, heads, H · W, D / heads)."""
        return x.view(x.shape[0], -1, _HEADS, self.out.in_features // _HEADS).transpose(1, 2)

    def forward(self, cells: Tensor, positions: Tensor) -> Tensor:
        placed = cells + positions  # (B, H · W, D)
        query = self._by_head(self.query(placed))
        key = self._by_head(self.key(placed))
        value = self._by_head(self.value(cells))
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)  # (B, H · W, D)
        cells = self.attention_norm(cells + self.out(attended))
        return self.final_norm(cells + self.fc2(F.relu(self.fc1(cells))))


class Encoder(nn.Module):
    """(B, channels, H, W) → (B, D, H, W)."""

    def __init__(self, channels: int, width: int, depth: int) -> None:
        super().__init__()
        self.width = width
        self.projection = nn.Conv2d(channels, width, 1)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(depth))

    def forward(self, feature: Tensor) -> Tensor:
        batch, _, rows, columns = feature.shape
        down = _waves(rows, self.width // 2, feature.device)[:, None].expand(-1, columns, -1)  # (H, W, D / 2)
        across = _waves(columns, self.width // 2, feature.device)[None].expand(rows, -1, -1)
        positions = torch.cat([down, across], 2).flatten(0, 1)  # (H · W, D)

        cells = self.projection(feature).flatten(2).transpose(1, 2).float()  # (B, H · W, D)
        for layer in self.layers:
            cells = layer(cells, positions)
        return cells.reshape(batch, rows, columns, self.width).permute(0, 3, 1, 2)


@buildable
class Encoded(Backbone):
    """A trunk whose last output also has the encoder's channels. The defaults fit `facebook/detr-resnet-50`."""

    def __init__(self, *, trunk: Backbone, width: int = 256, depth: int = 6) -> None:
        super().__init__()
        self.trunk = trunk
        self.top, shape = list(trunk.output_shape().items())[-1]
        self.encoder = Encoder(shape.channels, width, depth)

    def output_shape(self) -> dict[str, ShapeSpec]:
        shapes = self.trunk.output_shape()
        top = shapes[self.top]
        return shapes | {self.top: ShapeSpec(channels=top.channels + self.encoder.width, stride=top.stride)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.trunk(images)
        top = features[self.top]
        return features | {self.top: torch.cat([top, self.encoder(top).to(top.dtype)], 1)}
