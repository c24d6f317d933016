import copy

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pyradet.layers.depthwise import speed_up_depthwise


@given(
    size=st.tuples(st.integers(7, 12), st.integers(7, 12)),
    kernel=st.sampled_from([(5, 5), (7, 3), (1, 5)]),
    stride=st.sampled_from([(1, 1), (2, 2), (1, 3)]),
    padding=st.sampled_from([(0, 0), (2, 2), (3, 1)]),
    bias=st.booleans(),
)
def test_outputs_and_gradients_match_pytorchs(size, kernel, stride, padding, bias):
    torch.manual_seed(0)
    stock, x = nn.Conv2d(6, 6, kernel, stride, padding, groups=6, bias=bias).double(), torch.randn(2, 6, *size).double()
    ours, results = copy.deepcopy(stock), []
    speed_up_depthwise(ours)
    assert type(ours) is not nn.Conv2d
    for conv in (stock, ours):
        out = conv(x.requires_grad_())
        results.append((out, torch.autograd.grad(out.square().sum(), [x, *conv.parameters()])))
    torch.testing.assert_close(*results)
