"""Folding batch normalisation into the convolution before it, for inference."""

from itertools import pairwise
from typing import Any

from detectron2.layers import FrozenBatchNorm2d
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def _fold(conv: Any, norm: Any, only_frozen: bool) -> bool:
    # Not subclasses of BatchNorm2d from other libraries: timm's also applies an activation.
    ours = type(norm).__module__.startswith(("torch.", "detectron2."))
    if not (ours and isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm | FrozenBatchNorm2d)):
        return False
    transposed = isinstance(conv, nn.ConvTranspose2d)
    if not (isinstance(conv, nn.Conv2d) or (transposed and conv.groups == 1)):
        return False
    if only_frozen and (conv.weight.requires_grad or norm.weight.requires_grad):
        return False
    statistics: Any = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias, transposed)
    conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
    return True


def fold_norms(model: nn.Module, *, only_frozen: bool = False) -> None:
    """In place. The model computes the same function as in eval mode, and what is folded can no longer be trained."""
    module: Any
    for module in list(model.modules()):
        if _fold(module, getattr(module, "norm", None), only_frozen):
            module.norm = None
        elif isinstance(module, nn.Sequential):
            for position, (conv, norm) in enumerate(list(pairwise(module)), 1):
                if (
                    getattr(conv, "norm", None) is None
                    and getattr(conv, "activation", None) is None
                    and _fold(conv, norm, only_frozen)
                ):
                    module[position] = nn.Identity()
