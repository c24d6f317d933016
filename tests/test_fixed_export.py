"""`export --size`: a graph of one shape, which OpenCV 4 runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import cli, random_boxes, snippets

import pyradet
from pyradet.data.images import read_image
from pyradet.layers import keep_best
from pyradet.layers.bilinear import sample
from pyradet.layers.tracing import fixed_shapes

OPENCV_4 = Path(sys.prefix, "opencv4")  # `make env` puts it there
SHOW = "\nimport json; print(json.dumps([cv2.__version__, boxes.tolist(), scores.tolist(), labels.tolist()]))"


@pytest.fixture(params=["mft", "csdam_fcos"])
def fixed(request, once, overfitted):
    model = overfitted(request.param) / "model_final.pth"
    folder = once(
        f"fixed-{request.param}", lambda folder: pyradet.export(model, out=folder / "model.onnx", size=(96, 96))
    )
    return model, folder / "model.onnx"


def test_every_shape_is_known_and_nothing_loops(fixed):
    graph = onnx.shape_inference.infer_shapes(onnx.load(fixed[1]), strict_mode=True).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    assert all(axis.dim_value for value in values for axis in value.type.tensor_type.shape.dim)
    assert not {node.op_type for node in graph.node} & {"Loop", "If", "Scan", "NonMaxSuppression", "NonZero"}
    assert {node.domain for node in graph.node} == {""}


def test_it_scores_as_the_checkpoint_does(fixed, shapes):
    own, exported = (pyradet.evaluate(model, data=shapes, split="train")["bbox"]["AP50"] for model in fixed)
    assert exported == pytest.approx(own, abs=3) and own > 80


@pytest.mark.skipif(not OPENCV_4.is_dir(), reason="OpenCV 4 is not beside this Python")
def test_the_manuals_code_on_opencv_4(fixed, picture, tmp_path):
    (tmp_path / "fixed.onnx").symlink_to(fixed[1])
    (tmp_path / "photo.jpg").symlink_to(picture)
    code = snippets("docs/export.md")[1].replace("480, 640", "96, 96").replace("0.3", "0.2") + SHOW
    environment = os.environ | {"PYTHONPATH": str(OPENCV_4)}
    version, boxes, scores, labels = json.loads(
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    )
    expected = pyradet.load(fixed[1]).arrays(read_image(picture), threshold=0.2)
    assert version.startswith("4.") and labels == expected.classes.tolist() != []
    np.testing.assert_allclose(scores, expected.scores, atol=2e-3)
    np.testing.assert_allclose(np.minimum(boxes, [96, 72] * 2), expected.boxes, atol=0.1)


def test_mask_rcnn_is_refused(overfitted, tmp_path, capsys):
    assert (
        cli("export", overfitted("improved_fpn") / "model_final.pth", "--out", tmp_path / "a.onnx", "--size", 96, 96)
        == 2
    )
    assert "without --size" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(5))
def test_suppression_by_rounds_is_greedy_suppression(seed):
    generator = torch.Generator().manual_seed(seed)
    boxes = random_boxes(600, 200, 200, generator).view(2, 300, 4)
    scores = (torch.rand(2, 300, generator=generator) - 0.2).clamp(min=0)
    groups = torch.randint(2, (2, 300), generator=generator)
    expected = keep_best(boxes, scores, groups, threshold=0.3, k=100)
    with fixed_shapes():
        actual = keep_best(boxes, scores, groups, threshold=0.3, k=100)
    assert torch.equal(actual[1], expected[1]) and torch.equal(actual[0][actual[1] > 0], expected[0][actual[1] > 0])


def test_no_top_k_passes_tensorrts_limit():
    with fixed_shapes():
        assert pyradet.layers.top_k(torch.rand(1, 9000), 5000)[0].shape == (1, 3840)


def test_gathered_sampling_is_grid_sample():
    torch.manual_seed(0)
    feature, (y, x) = torch.randn(2, 3, 5, 7), torch.rand(2, 2, 9, 4) * 11 - 2
    with fixed_shapes():
        gathered = sample(feature, y, x)
    torch.testing.assert_close(gathered, sample(feature, y, x))
