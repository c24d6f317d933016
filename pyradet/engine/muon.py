"""Muon (Jordan et al., 2024): momentum whose step is made orthogonal, so that a layer learns in all directions at once.

PyTorch's takes no convolutions. It and timm's both work in bfloat16, which most CPUs can only emulate, slowly.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .precision import has_bfloat16

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # of the odd polynomial that moves each singular value towards 1
_ITERATIONS = 5
_ADAMW_RMS = 0.2  # the usual size of AdamW's step. Matching it lets the two share a rate and a weight decay.


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values all near 1, by Newton–Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _COEFFICIENTS
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T  # (rows, rows)
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.addmm(x, polynomial, x, beta=linear)
    return x


def _is_hidden_layer(parameter: Tensor) -> bool:
    """Output layers and depthwise kernels have a short side, whose rows are unrelated."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 32


class Muon(torch.optim.AdamW):
    """Muon for the weights of hidden layers, and AdamW for the rest.

    A group that is marked `in_trunk` is left to AdamW: it starts trained, and its large matrices would cost more to
    orthogonalise than a small batch costs to run.

    Args:
        betas: AdamW's. The first is also Muon's momentum.
        bfloat16: orthogonalise in bfloat16 where the device has instructions for it.
    """

    def __init__(
        self,
        params: Iterable[Any],
        *,
        lr: float,
        weight_decay: float,
        betas: Sequence[float] = (0.9, 0.999),
        fused: bool = True,
        bfloat16: bool = True,
    ) -> None:
        super().__init__(params, lr, (betas[0], betas[1]), weight_decay=weight_decay, fused=fused)
        self._step_supports_amp_scaling = False  # so loss scaling unscales for us, and skips the steps that overflow
        self.bfloat16 = bfloat16

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            if group.get("in_trunk"):
                continue
            for parameter in group["params"]:
                if parameter.grad is not None and _is_hidden_layer(parameter):
                    self._orthogonal_step(parameter, parameter.grad, group)
                    parameter.grad = None  # AdamW passes over it
        return super().step(closure)

    def _orthogonal_step(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state.update(step=torch.tensor(0.0), exp_avg=torch.zeros_like(parameter))  # AdamW's loader expects a step
        momentum = group["betas"][0]
        state["exp_avg"].lerp_(gradient, 1 - momentum)
        direction = gradient.lerp(state["exp_avg"], momentum)  # Nesterov's

        is_quick = torch.cuda.is_bf16_supported(False) if parameter.is_cuda else has_bfloat16()
        matrix = direction.to(torch.bfloat16 if self.bfloat16 and is_quick else direction.dtype).flatten(1)
        scale = _ADAMW_RMS * max(matrix.shape) ** 0.5
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.add_(orthogonalise(matrix).reshape(parameter.shape), alpha=-group["lr"] * scale)
