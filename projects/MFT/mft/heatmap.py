"""Where objects are: MSH, MRFH and their weighted fusion (sections 2.3 to 2.5).

B: images    C: classes    H, W: the size of F1, at stride 4
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, get_norm
from torch import Tensor, nn

from pyradet.errors import UserError
from pyradet.modeling import buildable

from .neck import FEATURES

_PRIOR_LOGIT = -2.19  # a probability of 0.1, as in CenterNet
DILATIONS = (1, 6, 12, 18)
UPSAMPLING = {"f1": 1, "f2": 2, "f3": 4, "mrf": 4}  # from each branch's feature to F1


def upsample(x: Tensor, factor: int) -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=float(factor), mode="bilinear", align_corners=False)


class MultiReceptiveField(nn.Module):
    """The concatenation in eq. 5."""

    def __init__(self, in_channels: int, channels: int, dilations: Sequence[int], norm: str) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            Conv2d(in_channels, channels, 3, padding=d, dilation=d, bias=False, norm=get_norm(norm, channels))
            for d in dilations
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu_(torch.cat([conv(x) for conv in self.convs], 1))


@buildable
class HeatmapHead(nn.Module):
    """With one scale and no MRFH, this is CenterNet's head.

    Args:
        channels: the widths of F3, F2 and F1.
        msh_scales: how many of F1, F2 and F3 predict a heatmap. 1 switches MSH off.
        mrfh: add the branch of dilated convolutions on F3.
        learned_fusion: learn the branches' weights (LWS), rather than average them.
        hidden: the width of each branch, and of each of MRFH's convolutions.
    """

    weights: Tensor

    def __init__(
        self,
        *,
        channels: Sequence[int],
        num_classes: int,
        msh_scales: int = 3,
        mrfh: bool = True,
        learned_fusion: bool = True,
        hidden: int = 64,
        dilations: Sequence[int] = DILATIONS,
        norm: str = "BN",
    ) -> None:
        super().__init__()
        if msh_scales not in (1, 2, 3):
            raise UserError(f"msh_scales is {msh_scales}; choose 1, 2 or 3.")
        widths = dict(zip(FEATURES, channels, strict=True))
        self.channels = {name: widths[name] for name in ("f1", "f2", "f3")[:msh_scales]}
        self.mrf = MultiReceptiveField(widths["f3"], hidden, dilations, norm) if mrfh else None
        if mrfh:
            self.channels["mrf"] = hidden * len(dilations)
        self.hidden = nn.ModuleDict({name: nn.Conv2d(c, hidden, 3, padding=1) for name, c in self.channels.items()})
        self.logits = nn.ModuleDict({name: nn.Conv2d(hidden, num_classes, 1) for name in self.channels})
        for conv in self.logits.values():
            nn.init.constant_(conv.get_parameter("bias"), _PRIOR_LOGIT)
        even = torch.full((len(self.channels),), 1 / len(self.channels))
        if learned_fusion and len(even) > 1:
            self.weights = nn.Parameter(even)
        else:
            self.register_buffer("weights", even, persistent=False)

    def forward(self, features: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the fused logits (B, C, H, W), and `features` with MRFH's own added as `mrf`."""
        if self.mrf is not None:
            features = {**features, "mrf": self.mrf(features["f3"])}
        # Eq. 6 is linear, so each weight scales its 1×1 kernel, and branches of one size are upsampled as a sum.
        sums: dict[int, Tensor] = {}
        for position, name in enumerate(self.channels):
            kernel, bias = (parameter * self.weights[position] for parameter in self.logits[name].parameters())
            factor = UPSAMPLING[name]
            hidden = F.relu_(self.hidden[name](features[name]))  # (B, hidden, H / factor, W / factor)
            logits = F.conv2d(hidden, kernel, bias)  # (B, C, H / factor, W / factor)
            sums[factor] = sums[factor] + logits if factor in sums else logits
        fused = sums.pop(1)
        for factor, logits in sums.items():
            fused = fused + upsample(logits, factor)
        return fused, features
