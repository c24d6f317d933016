"""Optimiser settings that follow `train.max_iter` and the batch size."""

import math
from collections.abc import Sequence
from typing import Any

from fvcore.common.param_scheduler import ParamScheduler
from torch import nn

from ..modeling.detector import trunk_of


class _WarmedUp(ParamScheduler):
    def __init__(self, warmup: float) -> None:
        self.warmup = warmup

    def __call__(self, where: float) -> float:
        """The factor on the learning rate when the share `where` of the run is done."""
        return self.decay(where) * (0.001 + 0.999 * where / self.warmup if where < self.warmup else 1)

    def decay(self, where: float) -> float:
        raise NotImplementedError


class Steps(_WarmedUp):
    """Divide by ten at each milestone. Milestones and the linear warm-up are shares of the run."""

    def __init__(self, *, milestones: Sequence[float], warmup: float = 0.0) -> None:
        super().__init__(warmup)
        self.milestones = list(milestones)

    def decay(self, where: float) -> float:
        return 0.1 ** sum(where >= milestone for milestone in self.milestones)


class Cosine(_WarmedUp):
    """Half a cosine wave from 1 down to `end`, after a linear warm-up over a share of the run."""

    def __init__(self, *, warmup: float = 0.0, end: float = 0.01) -> None:
        super().__init__(warmup)
        self.end = end

    def decay(self, where: float) -> float:
        return self.end + (1 - self.end) * (1 + math.cos(math.pi * where)) / 2


def scaled_lr(*, lr: float, reference_batch: int, batch: int, power: float = 1.0) -> float:
    """The recipe's rate at another batch size: `power` is 1 for SGD and ½ for Adam."""
    return lr * (batch / reference_batch) ** power


def parameter_groups(model: nn.Module, *, lr: float, trunk_factor: float = 1.0) -> list[dict[str, Any]]:
    """No weight decay on biases, norms and gates; `trunk_factor` times the rate for the pretrained trunk."""
    pretrained = set(trunk_of(model)[1].parameters())
    groups: dict[tuple[bool, bool], dict[str, Any]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            in_trunk, decays = parameter in pretrained, parameter.ndim > 1
            options = {"lr": lr * (trunk_factor if in_trunk else 1)} | ({} if decays else {"weight_decay": 0.0})
            groups.setdefault((in_trunk, decays), {"params": [], **options})["params"].append(parameter)
    return [groups[key] for key in sorted(groups)]
