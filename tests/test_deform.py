import io

import onnxruntime
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from pyradet.layers import DeformConv2d, deform, deform_conv2d

pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


def case(size, kernel, stride, padding, dilation, spread, device="cpu"):
    torch.manual_seed(0)
    size = [max(n, d * (k - 1) + 1 - 2 * p) for n, d, k, p in zip(size, dilation, kernel, padding, strict=True)]
    x, weight, bias = torch.randn(2, 3, *size), torch.randn(4, 3, *kernel), torch.randn(4)
    out, taps = torch.conv2d(x, weight, None, stride, padding, dilation).shape[2:], kernel[0] * kernel[1]
    tensors = (x, spread * torch.randn(2, 2 * taps, *out), torch.rand(2, taps, *out), weight, bias)
    return [tensor.to(device, torch.float64).requires_grad_() for tensor in tensors]


def assert_matches_torchvision(tensors, *geometry):
    x, offset, mask, weight, bias = tensors
    ours, theirs = (
        deform_conv2d(*tensors, *geometry),
        torchvision.ops.deform_conv2d(x, offset, weight, bias, *geometry, mask),
    )
    torch.testing.assert_close(ours, theirs)
    upstream = torch.randn_like(theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, tensors, upstream), torch.autograd.grad(theirs, tensors, upstream)
    )
    with torch.no_grad():
        torch.testing.assert_close(deform_conv2d(*tensors, *geometry), theirs)


@given(pairs(1, 9), pairs(1, 3), pairs(1, 3), pairs(0, 2), pairs(1, 3), st.sampled_from([0, 0.5, 3, 100]))
def test_outputs_and_gradients_match_torchvision(size, kernel, stride, padding, dilation, spread):
    assert_matches_torchvision(case(size, kernel, stride, padding, dilation, spread), stride, padding, dilation)


def test_chunks_join_up(monkeypatch):
    monkeypatch.setattr(deform, "_CHUNK_VALUES", 1)
    geometry = ((1, 1),) * 3
    assert_matches_torchvision(case((23, 31), (3, 3), *geometry, 2), *geometry)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_matches_torchvision_on_cuda():
    geometry = ((2, 1), (1, 2), (1, 2))
    assert_matches_torchvision(case((9, 11), (3, 3), *geometry, 3, "cuda"), *geometry)


def layer():
    torch.manual_seed(0)
    conv = DeformConv2d(8, 6, stride=2, padding=2, dilation=2)
    torch.nn.init.normal_(conv.sampling.weight, std=0.2)
    return conv


def test_starts_as_half_a_plain_convolution():
    conv, x = DeformConv2d(8, 6, padding=1, bias=False), torch.randn(1, 8, 5, 7)
    torch.testing.assert_close(conv(x), torch.conv2d(x, conv.weight, padding=1) / 2)


def test_autocast():
    conv, x = layer(), torch.randn(2, 8, 12, 300)  # bfloat16 cannot count that many columns
    with torch.autocast("cpu", torch.bfloat16):
        out = conv(x)
    out.float().square().sum().backward()
    assert out.dtype == torch.bfloat16 and all(p.grad.isfinite().all() and p.grad.any() for p in conv.parameters())
    torch.testing.assert_close(out.float(), conv(x), atol=0.06, rtol=0)


def test_a_diverged_offset_gives_nan_and_no_bad_index():
    conv = layer()
    torch.nn.init.constant_(conv.sampling.bias, torch.nan)
    assert conv(torch.randn(1, 8, 5, 5)).isnan().all()


@pytest.mark.filterwarnings("ignore")
def test_exports_to_onnx():
    conv, file = layer().eval(), io.BytesIO()
    axes = {"x": {0: "b", 2: "h", 3: "w"}}
    torch.onnx.export(
        conv, (torch.randn(1, 8, 9, 9),), file, input_names=["x"], dynamic_axes=axes, opset_version=19, dynamo=False
    )
    x = torch.randn(2, 8, 14, 5)
    (out,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(out), conv(x), atol=1e-5, rtol=0)
