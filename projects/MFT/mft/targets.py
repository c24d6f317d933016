"""CenterNet's Gaussian heatmap and its focal loss (eq. 1), for a whole batch at once.

B: images    C: classes    H, W: the heatmap's size    N: objects
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_MIN_OVERLAP = 0.7
_VALUES_AT_ONCE = 2**23


def gaussian_radius(sizes: Tensor) -> Tensor:
    """CenterNet's radius, in whole cells, for sizes (N, 2) in cells.

    Its code takes the least of three roots, each divided by 2 rather than 2a. The third is always the least, and is
    about 3.3 times the geometric radius. Every published figure uses it, so it is kept.
    """
    width, height = sizes.ceil().unbind(1)
    b = 2 * _MIN_OVERLAP * (width + height)
    return ((b**2 + 16 * _MIN_OVERLAP * (1 - _MIN_OVERLAP) * width * height).sqrt() - b).div(2).floor()


def draw_heatmap(shape: torch.Size, planes: Tensor, cells: Tensor, sizes: Tensor) -> Tensor:
    """The target (B, C, H, W). `planes` (N,) is each object's image × C + class, and `cells` (N, 2) its x and y."""
    batch, classes, height, width = shape
    radius = gaussian_radius(sizes)[:, None]  # (N, 1)
    # A Gaussian is the product of one profile across and one down, with σ = (2r + 1) / 6.
    profiles = []
    for axis, length in enumerate((width, height)):
        distance = torch.arange(length, device=cells.device) - cells[:, axis, None]  # (N, W) or (N, H)
        profiles.append(torch.exp(-18 * (distance / (2 * radius + 1)) ** 2) * (distance.abs() <= radius))
    heatmap = sizes.new_zeros(batch * classes, height * width)
    step = max(1, _VALUES_AT_ONCE // (height * width))
    for plane, across, down in zip(*(values.split(step) for values in (planes, *profiles)), strict=True):
        bumps = (down[:, :, None] * across[:, None]).flatten(1)  # (objects, H · W)
        heatmap.scatter_reduce_(0, plane[:, None].expand_as(bumps), bumps, "amax")
    return heatmap.view(shape)


def heatmap_loss(logits: Tensor, images: Tensor, classes: Tensor, cells: Tensor, sizes: Tensor) -> Tensor:
    """The focal loss with α = 2 and β = 4, over the number of peaks."""
    logits = logits.float()
    _, num_classes, height, width = logits.shape
    planes = images * num_classes + classes
    target = draw_heatmap(logits.shape, planes, cells, sizes)
    # At a peak the target is 1, so this term is 0 there.
    negative = ((1 - target) ** 4 * logits.sigmoid().square() * F.softplus(logits)).sum()
    # Objects of one class in one cell make one peak.
    keys, order = ((planes * height + cells[:, 1]) * width + cells[:, 0]).sort()
    first = keys.diff(prepend=keys.new_full((1,), -1)) > 0
    peaks = logits[images, classes, cells[:, 1], cells[:, 0]][order]  # (N,)
    positive = (first * (-peaks).sigmoid().square() * F.softplus(-peaks)).sum()
    return (negative + positive) / first.sum().clamp(min=1)
