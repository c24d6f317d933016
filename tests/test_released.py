"""Checkpoints, exports and interrupted runs from a released version keep working."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, cli, metric, read_json

import pyradet
from pyradet.checkpoint.format import Checkpoint

RELEASED = ROOT / "tests" / "released"
MODELS = ["mft", "mft_paper", "csdam_fcos", "improved_fpn"]


def assert_released_detections(predictor, model):
    expected = read_json(RELEASED / f"{model}.json")
    found = predictor(RELEASED / "shapes.png")[:5]
    assert predictor.classes == ["circle", "square", "triangle"]
    assert found.pred_classes.tolist() == expected["classes"]
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3)
    np.testing.assert_allclose(found.pred_boxes.tensor, expected["boxes"], atol=0.05)
    if "mask_areas" in expected:
        np.testing.assert_allclose(np.asarray(found.pred_masks).sum((1, 2)), expected["mask_areas"], atol=2)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("suffix", "runtime"), [("pth", "torch"), ("onnx", "auto"), ("onnx", "onnxruntime")])
def test_released_models_give_their_detections(model, suffix, runtime):
    predictor = pyradet.load(RELEASED / f"{model}.{suffix}", runtime=runtime, device="cpu", threshold=0)
    assert_released_detections(predictor, model)


@pytest.mark.parametrize("model", MODELS)
def test_released_checkpoints_export(model, tmp_path):
    assert cli("export", RELEASED / f"{model}.pth", "--out", tmp_path / "model.onnx") == 0
    assert_released_detections(pyradet.load(tmp_path / "model.onnx", threshold=0), model)


def test_a_released_run_resumes_from_its_own_config(shapes, tmp_path):
    run = shutil.copytree(RELEASED / "interrupted", tmp_path / "run")
    options = ["--data", shapes, "--resume", f"train.output_dir={run}", "train.device=cpu"]
    assert cli("train", "--config-file", run / "config.yaml", *options) == 0
    assert Checkpoint.read(run / "model_final.pth").iteration == 8
    assert metric(run, "total_loss") == pytest.approx(read_json(run / "losses.json"), rel=0.01)
