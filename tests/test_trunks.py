"""Frozen trunks, and DETR's encoder."""

import math

import pytest
import torch
from helpers import randomise
from torch import nn

from pyradet.errors import UserError
from pyradet.modeling import Frozen, TimmTrunk, resnet
from pyradet.modeling.encoded import Encoder

TRUNKS = {
    "res5": lambda: resnet(depth=18, width=4),
    "blocks.3": lambda: TimmTrunk(name="mobilenetv4_conv_small_035"),
}


@pytest.mark.parametrize("stage", TRUNKS)
@pytest.mark.parametrize("partly", [False, True])
def test_only_what_is_named_learns_and_training_sees_the_same_features(stage, partly):
    torch.manual_seed(0)
    model = Frozen(trunk=randomise(TRUNKS[stage]()), trainable=[stage] if partly else []).train()
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    images = torch.randn(2, 3, 64, 64)
    for _ in range(2):
        features = model(images)
        assert features["res5"].requires_grad == partly and not features["res3"].requires_grad
        if partly:
            features["res5"].square().mean().backward()
            torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3).step()
    moved = [key for key, tensor in model.state_dict().items() if not torch.equal(tensor, before[key])]
    assert bool(moved) == partly and all(stage in key and "running" not in key for key in moved)
    torch.testing.assert_close(model(images), model.eval()(images), atol=1e-3, rtol=1e-3)


def test_weights_that_are_loaded_later_are_used():
    model, other = (Frozen(trunk=resnet(depth=18, width=4)).train() for _ in range(2))
    images = torch.randn(1, 3, 32, 32)
    model(images)
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(model(images), other(images))


def test_an_unknown_stage_is_named():
    with pytest.raises(UserError, match="no module 'layer4'.*stem"):
        Frozen(trunk=resnet(depth=18, width=4), trainable=["layer4"])


def test_the_encoder_is_detrs():
    torch.manual_seed(0)
    encoder = Encoder(6, 32, 2)
    feature = torch.randn(2, 6, 3, 5)

    def wave(share, channel):
        return (math.cos if channel % 2 else math.sin)(2 * math.pi * share / 10_000 ** (2 * (channel // 2) / 16))

    places = [((y + 1) / 3, (x + 1) / 5) for y in range(3) for x in range(5)]
    positions = torch.tensor([[wave(share, channel) for share in place for channel in range(16)] for place in places])
    x = encoder.projection(feature).flatten(2).transpose(1, 2)
    for layer in encoder.layers:
        attention = nn.MultiheadAttention(32, 8, batch_first=True)
        attention.in_proj_weight.data = torch.cat([layer.query.weight, layer.key.weight, layer.value.weight])
        attention.in_proj_bias.data = torch.cat([layer.query.bias, layer.key.bias, layer.value.bias])
        attention.out_proj = layer.out
        x = layer.attention_norm(x + attention(x + positions, x + positions, x)[0])
        x = layer.final_norm(x + layer.fc2(layer.fc1(x).relu()))
    torch.testing.assert_close(encoder(feature).flatten(2).transpose(1, 2), x, atol=1e-5, rtol=0)
