"""Reading a map between its pixels, as a weighted sum of four rows. Samples outside the map read zero.

B: images    C: channels    H, W: the map's size    N: samples
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .tracing import is_fixed


def corners(y: Tensor, x: Tensor, size: torch.Size) -> tuple[Tensor, Tensor]:
    """The four pixels around each sample, as rows of the flattened map, and their shares: both (B, ..., 4).

    Args:
        y, x: (B, ...), in pixels, whose centres are whole numbers.
        size: the map's, (B, C, H, W).
    """
    batch, _, height, width = size
    # Along y and then x: the two pixels on either side of each sample, and their shares.
    pixels = []
    shares = []
    for position, extent in ((y, height), (x, width)):
        low = position.detach().floor()
        share = position - low
        if not is_fixed():  # a diverged sample must reach the loss as NaN, through `share`, and never be an index
            low = low.nan_to_num()
        sides = (low, low + 1)
        inside = [side.clamp(min=0).clamp(max=extent - 1) for side in sides]
        pixels.append([side.long() for side in inside])
        shares.append([(1 - share) * (inside[0] == sides[0]), share * (inside[1] == sides[1])])

    first_line = (torch.arange(batch, device=y.device) * height).view(-1, *[1] * (y.dim() - 1))  # of each image
    line_starts = [(first_line + line) * width for line in pixels[0]]
    index = torch.stack([line + column for line in line_starts for column in pixels[1]], y.dim())
    return index, torch.stack([down * across for down in shares[0] for across in shares[1]], y.dim())


def weighted_rows(pixels: Tensor, index: Tensor, shares: Tensor) -> Tensor:
    """(N, C), from the flattened map (B · H · W, C), and what `corners` gave as (N, 4)."""
    if not is_fixed():
        return F.embedding_bag(index, pixels, per_sample_weights=shares, mode="sum")
    # An embedding bag would be exported as a loop.
    terms = [pixels[index[:, corner]] * shares[:, corner : corner + 1] for corner in range(4)]
    return terms[0] + terms[1] + terms[2] + terms[3]


def sample(feature: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """A map (B, C, H, W) at points (B, K, G) given in cells from its corner: (B, K, G, C)."""
    if not is_fixed():  # `grid_sample` runs from -1 to 1 across the map
        grid = torch.stack([x / feature.shape[3], y / feature.shape[2]], 3) * 2 - 1
        return F.grid_sample(feature, grid, align_corners=False).permute(0, 2, 3, 1)
    index, shares = corners(y - 0.5, x - 0.5, feature.shape)
    pixels = feature.permute(0, 2, 3, 1).reshape(-1, feature.shape[1])
    return weighted_rows(pixels, index.view(-1, 4), shares.view(-1, 4)).view(*y.shape, -1)
