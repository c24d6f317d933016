"""Muon against PyTorch's, and against AdamW where it should be AdamW."""

import copy

import pytest
import torch
from torch import nn

from pyradet.engine.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(32, 200), (200, 32)])
def test_it_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix) @ right.T
    assert core.diag().min() > 0.65 and core.diag().max() < 1.25
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)


def moves(parameter, make):
    parameter = nn.Parameter(parameter.clone())
    start = parameter.detach().clone()
    optimizer = make(parameter)
    gradients = torch.Generator().manual_seed(1)
    for _ in range(4):
        parameter.grad = torch.randn(parameter.numel(), generator=gradients).view_as(parameter)
        optimizer.step()
    return (parameter.detach() - start).flatten()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has its own from 2.9")
def test_a_convolution_steps_as_pytorchs_muon_steps_its_matrix():
    kernel = torch.randn(32, 32, 3, 3)
    options = {"lr": 0.01, "weight_decay": 0.1}
    ours = moves(kernel, lambda p: Muon([p], **options, bfloat16=False))
    theirs = moves(
        kernel.flatten(1), lambda p: torch.optim.Muon([p], **options, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    )
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # theirs is in bfloat16


@pytest.mark.parametrize(("shape", "in_trunk"), [((40,), False), ((4, 64), False), ((64, 64), True)])
def test_the_rest_is_adamw(shape, in_trunk):
    start = torch.randn(shape)
    options = {"lr": 0.01, "weight_decay": 0.1}
    ours = moves(start, lambda p: Muon([{"params": [p], "in_trunk": in_trunk}], **options))
    torch.testing.assert_close(ours, moves(start, lambda p: torch.optim.AdamW([p], **options)))


def test_loss_scaling_skips_an_overflow_and_leaves_no_scale_behind():
    plain = nn.Linear(32, 32)
    scaled = copy.deepcopy(plain)
    x = torch.randn(40, 32)
    for model, scaler, factors in (
        (plain, torch.amp.GradScaler("cpu", enabled=False), [1, 1]),
        (scaled, torch.amp.GradScaler("cpu", init_scale=1024), [1, torch.inf, 1]),
    ):
        optimizer = Muon(model.parameters(), lr=0.01, weight_decay=0, bfloat16=False)
        for factor in factors:
            scaler.scale(model(x).square().mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict())
