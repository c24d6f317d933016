"""Any trunk, kept wholly or partly as its weights were trained."""

import copy
from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn

from ..errors import UserError, some
from ..layers import fold_norms
from .registry import buildable


@buildable
class Frozen(Backbone):
    """Neither its weights nor its norms' statistics change. A step then costs only a forward pass through it.

    Args:
        trainable: the modules, at any depth, whose weights do learn, such as a ResNet's `res5`.
    """

    def __init__(self, *, trunk: Backbone, trainable: Sequence[str] = ()) -> None:
        super().__init__()
        self.trunk = trunk.eval().requires_grad_(False)
        for wanted in trainable:
            modules = [module for name, module in trunk.named_modules() if f".{name}".endswith(f".{wanted}")]
            if not modules:
                parts = some(name for name, _ in trunk.named_modules() if name and name.count(".") < 2)
                raise UserError(f"The trunk has no module {wanted!r} to train. It has {parts}.")
            nn.ModuleList(modules).requires_grad_(True)
        # A quicker copy for training, by device and type. A dict keeps it out of the state dict.
        self._folded: dict[tuple[torch.device, torch.dtype], nn.Module] = {}
        self.register_load_state_dict_post_hook(_forget_folded)

    def train(self, mode: bool = True) -> "Frozen":
        self.training = mode
        _forget_folded(self)
        return self

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self.trunk.output_shape()

    def _fold(self, dtype: torch.dtype) -> nn.Module:
        """A copy whose frozen kernels include their norms and are in `dtype`. It shares the weights that learn."""
        learning = {id(parameter): parameter for parameter in self.trunk.parameters() if parameter.requires_grad}
        folded = copy.deepcopy(self.trunk, memo=learning)
        fold_norms(folded, only_frozen=True)
        for parameter in folded.parameters():
            if parameter.ndim == 4 and not parameter.requires_grad:
                parameter.data = parameter.to(dtype, memory_format=torch.channels_last)
        return folded

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if not self.training:
            return self.trunk(images)
        kind = images.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else images.dtype
        key = (images.device, dtype)
        if key not in self._folded:
            self._folded[key] = self._fold(dtype)
        return self._folded[key](images)


def _forget_folded(module: Frozen, *_: object) -> None:
    module._folded.clear()
