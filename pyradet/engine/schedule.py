"""Optimiser settings that follow `train.max_iter` and the batch size."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import CompositeParamScheduler, ConstantParamScheduler, CosineParamScheduler
from torch import nn

from ..modeling.detector import trunk_of

_WARMUP_FACTOR = 0.001  # of the rate, at the first step


class Steps(WarmupParamScheduler):
    """Divide by ten at each milestone. Milestones and the linear warm-up are shares of the run."""

    def __init__(self, *, milestones: Sequence[float], warmup: float = 0.0) -> None:
        lengths = [end - start for start, end in pairwise([0, *sorted(milestones), 1])]
        rates = [ConstantParamScheduler(0.1**stage) for stage in range(len(lengths))]
        super().__init__(CompositeParamScheduler(rates, lengths, ["fixed"] * len(rates)), _WARMUP_FACTOR, warmup)


class Cosine(WarmupParamScheduler):
    """Half a cosine wave from 1 down to `end`, after a linear warm-up over a share of the run."""

    def __init__(self, *, warmup: float = 0.0, end: float = 0.01) -> None:
        super().__init__(CosineParamScheduler(1, end), _WARMUP_FACTOR, warmup)


def scaled_lr(*, lr: float, reference_batch: int, batch: int, power: float = 1.0) -> float:
    """The recipe's rate at another batch size: `power` is 1 for SGD and ½ for Adam."""
    return lr * (batch / reference_batch) ** power


def parameter_groups(model: nn.Module, *, base_lr: float, trunk_factor: float = 1.0) -> list[dict[str, Any]]:
    """No weight decay on biases, norms and gates; `trunk_factor` times the rate for the pretrained trunk."""
    _, trunk = trunk_of(model)
    pretrained = set(trunk.parameters())
    groups: dict[tuple[bool, bool], dict[str, Any]] = {}
    for parameter in model.parameters():
        if not parameter.requires_grad:
            continue
        in_trunk = parameter in pretrained
        decays = parameter.ndim > 1
        options = {"lr": base_lr * (trunk_factor if in_trunk else 1)} | ({} if decays else {"weight_decay": 0.0})
        groups.setdefault((in_trunk, decays), {"params": [], "in_trunk": in_trunk, **options})["params"].append(
            parameter
        )
    return [groups[key] for key in sorted(groups)]


def fill_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Give every parameter of a fused SGD its momentum, at zero, which is the same as none.

    Left to itself it makes all the buffers at its first step. It then fails when frozen parameters join later, and
    leaves them uninitialised if loss scaling skips that step.
    """
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else ():
        for parameter in group["params"] if group["momentum"] and group["fused"] else ():
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def sgd(
    params: Iterable[Any],
    *,
    lr: float,
    momentum: float = 0.9,
    weight_decay: float = 0.0,
    nesterov: bool = False,
    fused: bool = True,
) -> torch.optim.SGD:
    """PyTorch's SGD, made safe to fuse under any trainer."""
    optimizer = torch.optim.SGD(params, lr, momentum, weight_decay=weight_decay, nesterov=nesterov, fused=fused)
    fill_momentum(optimizer)
    return optimizer
