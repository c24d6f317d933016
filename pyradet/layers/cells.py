"""Reading a map at a few of its cells.

B: images    C: channels    H, W: the map's size    N: cells asked for
"""

import torch
from torch import Tensor
from torchvision.ops import roi_align

from .tracing import is_fixed


def rows_at(feature: Tensor, images: Tensor, cells: Tensor, window: int = 1) -> Tensor:
    """The `window` × `window` neighbourhood of each cell, zero past the edge: (N, window² · C).

    Args:
        feature: (B, C, H, W).
        images: (N,), the image that each cell is in.
        cells: (N, 2), as x, y.
    """
    _, channels, height, width = feature.shape
    steps = torch.arange(window, device=cells.device) - window // 2
    x = cells[:, 0, None, None] + steps  # (N, 1, window)
    y = cells[:, 1, None, None] + steps[:, None]  # (N, window, 1)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)  # (N, window, window)
    if torch.onnx.is_in_onnx_export() and not is_fixed():
        # RoIAlign reads the same values. For a gather, OpenVINO would first lay the whole map out anew, twice.
        corner = cells - window // 2
        regions = torch.cat([images[:, None], corner, corner + window], 1).float()  # (N, 5)
        rows = roi_align(feature, regions, window, sampling_ratio=1, aligned=True).permute(0, 2, 3, 1)
    else:
        index = ((images[:, None, None] * height + y) * width + x) * inside
        pixels = feature.permute(0, 2, 3, 1).reshape(-1, channels)  # (B · H · W, C)
        rows = pixels.index_select(0, index.flatten())
    rows = rows.reshape(-1, channels) * inside.reshape(-1, 1)
    return rows.reshape(cells.shape[0], window * window * channels)
