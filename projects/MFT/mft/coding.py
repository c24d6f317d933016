"""What the box head's four raw values mean, and the losses that teach them.

N: objects    S: supervised cells for each object. Boxes, centres and sizes are in cells of F1.
"""

import torch
from torch import Tensor

from pyradet.layers import giou_loss
from pyradet.modeling import buildable


def _corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


@buildable
class LinearBoxes:
    """The paper's: the outputs are the size and the offset themselves, with L1 losses at the centre (eq. 2 and 3)."""

    def __init__(self, *, size_weight: float = 0.1, offset_weight: float = 1.0) -> None:
        self.size_weight = size_weight
        self.offset_weight = offset_weight

    def decode(self, raw: Tensor, cells: Tensor) -> Tensor:
        """Boxes (..., 4) as x1, y1, x2, y2, from raw values (..., 4) at cells (..., 2)."""
        return _corners(cells + raw[..., 2:], raw[..., :2])

    def supervised(self, centres: Tensor, sizes: Tensor) -> Tensor:
        """The cells (N, S, 2) that learn each object's box."""
        return centres.floor()[:, None]

    def losses(self, raw: Tensor, cells: Tensor, centres: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        """`raw` (N, S, 4) is the head's output at `cells` (N, S, 2). The objects' centres and sizes are (N, 2)."""
        size_errors = (raw[:, 0, :2] - sizes).abs()  # (N, 2)
        offset_errors = (raw[:, 0, 2:] - (centres - cells[:, 0])).abs()  # (N, 2)
        count = 2 * max(1, len(raw))  # CenterNet's code averages over both coordinates
        return {
            "loss_size": self.size_weight * size_errors.sum() / count,
            "loss_offset": self.offset_weight * offset_errors.sum() / count,
        }


@buildable
class LogBoxes:
    """Ours, for short runs: log sizes and a GIoU loss, on a 5×5 grid over the middle of each object.

    A peak often lies a few cells from the centre, where the paper's head was never trained. The methods are those of
    `LinearBoxes`.
    """

    _UNIT = 8  # the size, in cells, that a raw value of 0 gives
    _LARGEST_LOG = 8
    _SPREAD = 0.07  # between the grid's points, as a share of the object's size

    def __init__(self, *, weight: float = 5.0) -> None:
        self.weight = weight

    def decode(self, raw: Tensor, cells: Tensor) -> Tensor:
        sizes = self._UNIT * raw[..., :2].clamp(max=self._LARGEST_LOG).exp()
        centres = cells + 0.5 + raw[..., 2:] * sizes.detach() / 4  # the offset is in quarters of the size
        return _corners(centres, sizes)

    def _grid(self, device: torch.device) -> Tensor:
        """(S, 2): every pair of steps from -2 to 2."""
        steps = torch.arange(-2.0, 3.0, device=device)
        return torch.cartesian_prod(steps, steps)

    def supervised(self, centres: Tensor, sizes: Tensor) -> Tensor:
        return (centres[:, None] + self._SPREAD * self._grid(sizes.device) * sizes[:, None]).floor()

    def losses(self, raw: Tensor, cells: Tensor, centres: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        errors = giou_loss(self.decode(raw, cells), _corners(centres, sizes)[:, None])  # (N, S)
        # A Gaussian over the grid, which sums to 1: the cells nearest the centre count most.
        weights = (-self._grid(raw.device).square().sum(1) / 4).softmax(0)  # (S,)
        return {"loss_box": self.weight * (errors * weights).sum() / max(1, len(raw))}
