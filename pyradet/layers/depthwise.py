"""A depthwise convolution that trains quickly on a CPU.

oneDNN has no fast kernel for the gradient of a depthwise layer's weights once it is 5×5 or has a stride. In a mobile
trunk, those few layers then take almost half of a training step.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _TapByTap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: tuple[int, int], padding: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        ctx.padding = padding
        return F.conv2d(x, weight.to(x.dtype), None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, weight) = ctx.saved_tensors
        (down, across) = ctx.stride
        (top, left) = ctx.padding
        x = x.to(weight.dtype)  # with a stride, the input's gradient is slow in bfloat16
        grad = grad.to(weight.dtype)
        options = (ctx.stride, ctx.padding, (1, 1), False, (0, 0), len(weight), (True, False, False))
        for_x = torch.ops.aten.convolution_backward(grad, x, weight, None, *options)[0]
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, left, left, top, top))
        windows = padded.unfold(1, weight.shape[2], down).unfold(2, weight.shape[3], across)
        grad = grad.permute(0, 2, 3, 1)
        taps = [(tap * grad).flatten(0, 2).sum(0) for row in windows.unbind(4) for tap in row.unbind(4)]
        return for_x, torch.stack(taps, 1).view_as(weight), None, None


class _Depthwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or not (self.training and torch.is_grad_enabled()):
            return super().forward(x)
        out = _TapByTap.apply(x, self.weight, self.stride, self.padding)
        return out if self.bias is None else out + self.bias.view(-1, 1, 1).to(out.dtype)


def speed_up_depthwise(model: nn.Module) -> None:
    """In place. The layers keep their parameters and their results."""
    for conv in model.modules():
        if (
            type(conv) is nn.Conv2d
            and 1 < conv.groups == conv.in_channels == conv.out_channels
            and (conv.kernel_size, conv.stride) != ((3, 3), (1, 1))
            and (conv.dilation, conv.padding_mode, type(conv.padding)) == ((1, 1), "zeros", tuple)
        ):
            conv.__class__ = _Depthwise
