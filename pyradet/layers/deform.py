"""Modulated deformable convolution (DCNv2), as a weighted gather and one matrix product.

B: images    C: input channels    K: kernel taps    H, W: input size    h, w: output size
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

from .bilinear import corners, weighted_rows
from .tracing import is_fixed

Pair = tuple[int, int]
_CHUNK_VALUES = 2**20  # of sampled columns at a time on a CPU, so that they are still in cache for the product


def _corners(
    size: torch.Size, offset: Tensor, mask: Tensor, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> tuple[Tensor, Tensor]:
    """The four pixels around each sample, as rows of the flattened input, and their weights: both (B·h·w, K, 4)."""
    taps = kernel[0] * kernel[1]
    device = offset.device
    offset = offset.permute(0, 2, 3, 1)  # (B, h, w, 2K)
    tap = torch.arange(taps, device=device)
    positions = []  # along y and then x, each (B, h, w, K)
    for axis, tap_along in enumerate((tap // kernel[1], tap % kernel[1])):
        start = torch.arange(offset.shape[1 + axis], device=device) * stride[axis] - padding[axis]  # (h,) or (w,)
        positions.append((start[:, None] + tap_along * dilation[axis]).unsqueeze(1 - axis) + offset[..., axis::2])
    index, shares = corners(positions[0], positions[1], size)
    shares = shares * mask.permute(0, 2, 3, 1)[..., None]
    return index.reshape(-1, taps, 4), shares.reshape(-1, taps, 4)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
) -> Tensor:
    """The same function as `torchvision.ops.deform_conv2d` with one group. Samples outside the map read zero.

    Args:
        x: (B, C, H, W).
        offset: (B, 2K, h, w), the y then the x shift of each tap, in pixels.
        mask: (B, K, h, w), each tap's factor.
    """
    if torch.onnx.is_in_onnx_export() and not is_fixed():
        return _Exported.apply(x, offset, mask, weight, bias, stride, padding, dilation)
    exact = torch.promote_types(x.dtype, torch.float32)  # half precision cannot address a fraction of a pixel
    outputs, channels, *kernel = map(int, weight.shape)  # plain numbers, even while tracing
    size = (kernel[0], kernel[1])
    index, shares = _corners(x.shape, offset.to(exact), mask.to(exact), size, stride, padding, dilation)
    pixels = x.permute(0, 2, 3, 1).reshape(-1, channels).to(exact).contiguous()  # (B·H·W, C)
    matrix = weight.permute(0, 2, 3, 1).reshape(outputs, -1)  # (output channels, K·C)
    if is_fixed():
        columns = weighted_rows(pixels, index.view(-1, 4), shares.view(-1, 4))  # (B·h·w·K, C)
        out = F.linear(columns.view(-1, matrix.shape[1]), matrix, bias)
        return out.view(x.shape[0], *offset.shape[2:], outputs).permute(0, 3, 1, 2)

    def convolve(index: Tensor, shares: Tensor) -> Tensor:
        columns = weighted_rows(pixels, index.flatten(0, 1), shares.flatten(0, 1))
        columns = columns.view(len(index), -1).to(matrix.dtype)  # (rows, K·C)
        if x.is_cuda:
            return F.linear(columns, matrix, bias)
        # The same product as a 1×1 convolution goes to oneDNN, which on AMD processors is faster than MKL.
        out = F.conv2d(columns[None, :, None].permute(0, 3, 1, 2), matrix[:, :, None, None], bias)
        return out.permute(0, 2, 3, 1).flatten(0, 2)

    rows = max(256, _CHUNK_VALUES // matrix.shape[1])
    if x.is_cuda or rows >= len(index):
        out = convolve(index, shares)
    elif torch.is_grad_enabled():  # each chunk's backward pass makes a gradient for the whole input, so keep them few
        rows = max(4 * rows, -(-len(index) // 10))
        out = torch.cat([convolve(*chunk) for chunk in zip(index.split(rows), shares.split(rows), strict=True)])
    else:  # nothing outlives its chunk, so the next one reuses the same memory
        out = x.new_empty(len(index), len(matrix))
        for part, *chunk in zip(out.split(rows), index.split(rows), shares.split(rows), strict=True):
            part.copy_(convolve(*chunk))
    return out.reshape(x.shape[0], *offset.shape[2:], -1).permute(0, 3, 1, 2)


class _Exported(torch.autograd.Function):
    """ONNX's own DeformConv (opset 19)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, *_: Any) -> Tensor:
        return x.new_zeros(x.shape[0], weight.shape[0], *offset.shape[2:])  # tracing needs only the shape

    @staticmethod
    def symbolic(
        g: Any, x: Any, offset: Any, mask: Any, weight: Any, bias: Any, stride: Pair, padding: Pair, dilation: Pair
    ) -> Any:
        channels, _, *kernel = weight.type().sizes()
        bias = g.op("Constant", value_t=torch.zeros(channels)) if bias is None else bias
        options = {"strides_i": stride, "pads_i": padding * 2, "dilations_i": dilation, "kernel_shape_i": kernel}
        out = g.op("DeformConv", x, weight, offset, bias, mask, **options)
        return out.setType(x.type().with_sizes([None, channels, None, None]))


class DeformConv2d(Conv2d):
    """Detectron2's `Conv2d`, with its `norm` and `activation`, that predicts where each tap samples and how much.

    Offsets start at zero and masks at one half, as in DCNv2.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        *,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        dilation: int | Pair = 1,
        bias: bool = True,
        norm: nn.Module | None = None,
        activation: Any = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, *geometry, bias=bias, norm=norm, activation=activation)
        self.sampling = nn.Conv2d(in_channels, 3 * kernel_size**2, *geometry)
        for parameter in self.sampling.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        taps = self.sampling.out_channels // 3
        offset, mask = self.sampling(x).split([2 * taps, taps], 1)
        x = deform_conv2d(x, offset, mask.sigmoid(), self.weight, self.bias, self.stride, self.padding, self.dilation)
        if self.norm is not None:
            x = self.norm(x)
        return x if self.activation is None else self.activation(x)
