"""Mixed precision for a training step."""

from collections.abc import Sequence
from typing import Any

import torch

# oneDNN's bfloat16 convolutions leave part of the weights' gradient uninitialised on a map that is one pixel across.
# The coarsest map of any detector here has this stride.
_COARSEST_STRIDE = 128


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, batch: Sequence[dict[str, Any]]) -> torch.autocast:
    """float16 on a GPU. On a CPU, bfloat16 where it has instructions for it: emulated, that is slower than float32."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.float16)
    side = min(max(item["image"].shape[axis] for item in batch) for axis in (1, 2))
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16() and side > _COARSEST_STRIDE)


def loss_scaler(device: torch.device, amp: bool) -> torch.amp.GradScaler:
    """float16 needs its losses scaled up. bfloat16 has float32's range, and does not."""
    return torch.amp.GradScaler("cuda", enabled=amp and device.type == "cuda")
