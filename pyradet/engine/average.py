"""An exponential moving average of a model's weights."""

import copy

import torch

from ..modeling import Detector


class MovingAverage:
    """Batch-norm statistics are averaged too. PyTorch's `AveragedModel` would wait for the GPU at every step."""

    def __init__(self, model: Detector, decay: float) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.decay = decay
        self._averaged, self._current = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.model, model)
        )

    def update(self, step: int) -> None:
        """Early in a run the memory is short, so that the starting weights are soon forgotten."""
        torch._foreach_lerp_(self._averaged, self._current, 1 - min(self.decay, step / (step + 9)))
