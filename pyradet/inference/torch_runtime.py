"""PyTorch, which is the default on a GPU."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from ..checkpoint.header import Header
from ..layers import fold_norms
from ..modeling import Detector
from .runtime import Runtime


class TorchRuntime(Runtime):
    """Folded weights and `channels_last`; on a GPU, also float16, and with `compiled` CUDA graphs."""

    def __init__(self, model: Detector, header: Header, device: str, *, compiled: bool = False) -> None:
        self.header = header
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        fold_norms(self.model)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.on_gpu = self.model.device.type == "cuda"
        self.cuda_graphs = compiled and self.on_gpu
        if compiled:
            self.model.compile_dense_layers(mode="reduce-overhead" if self.cuda_graphs else None)

    def infer(self, images: np.ndarray) -> Sequence[np.ndarray]:
        batch = torch.from_numpy(images).permute(0, 3, 1, 2).to(self.model.device, non_blocking=True)  # (B, 3, H, W)
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()  # the last call's outputs have been copied out
        with torch.no_grad(), torch.autocast("cuda", torch.float16, enabled=batch.is_cuda):
            outputs = self.model.infer(batch.flip(1) if self.model.input_format == "BGR" else batch)
        return [(output.float() if output.is_floating_point() else output).cpu().numpy() for output in outputs]
