"""No command loses a file, and a disk that fails gives a message."""

import os
import resource
import shutil

import numpy as np
import pytest
import torch
from helpers import assert_same_detections, cli, contents, finish, read_json, start, train, train_arguments
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from writers import write_text

import pyradet
from pyradet.checkpoint.format import Checkpoint
from pyradet.inference import opening


def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_drawings_never_replace_photographs(model, shapes, tmp_path):
    photos = shutil.copytree(shapes / "val", tmp_path / "photos")
    before = contents(photos)
    for _ in range(2):
        assert cli("predict", model, shapes / "val", "--out", photos) == 0
    assert contents(photos).items() > before.items()
    assert len(list(photos.glob("*-2.jpg"))) == len(list(photos.glob("earlier/*-2.jpg"))) == 3


def test_earlier_results_are_never_lost(model, picture, shapes, tmp_path):
    assert cli("predict", model, picture, "--out", tmp_path) == 0
    before = contents(tmp_path)
    write_text(tmp_path.parent / "bad.jpg", "not an image")
    for mistake in (tmp_path / "typo.jpg", tmp_path.parent / "bad.jpg"):
        assert cli("predict", model, mistake, "--out", tmp_path) == 2
        assert contents(tmp_path) == before
    assert cli("predict", model, picture, "--out", tmp_path, "--threshold", 1) == 0
    assert read_json(tmp_path / "predictions.json") == []
    assert contents(tmp_path / "earlier") == {name: before[name] for name in ("predictions.json", picture.name)}


def test_one_awkward_image_loses_no_other_results(model, picture, tmp_path, monkeypatch, capsys):
    Image.new("RGB", (70_000, 12)).save(tmp_path / "wide.bmp")
    assert cli("predict", model, tmp_path / "wide.bmp", picture, "--out", tmp_path / "a", "--threshold", 0) == 0
    assert Image.open(tmp_path / "a/wide.png").size == (70_000, 12)

    def draw(*_):
        raise MemoryError

    monkeypatch.setattr("pyradet.inference.outputs.draw_found", draw)
    assert cli("predict", model, tmp_path / "wide.bmp", picture, "--out", tmp_path / "b", "--threshold", 0) == 2
    assert "wide.bmp: could not be drawn" in capsys.readouterr().err
    assert read_json(tmp_path / "b/predictions.json") == read_json(tmp_path / "a/predictions.json")


def test_evaluating_leaves_a_runs_files_alone(model, shapes, tmp_path):
    run = shutil.copytree(model.parent, tmp_path / "run")
    before = contents(run)
    del before["log.txt"]
    for split in ("val", "train", "val"):
        assert train("mft", shapes, run, "--eval-only", "--split", split, "model.nms_threshold=0.01") == 0
    assert contents(run).items() > before.items()
    assert read_json(run / "eval_train/results.json") == read_json(run / "results_train.json")
    assert (run / "eval_val/report.html").exists() and (run / "eval_val-2/report.html").exists()


@pytest.mark.parametrize("file", ["config.yaml", "results.json"])
def test_a_run_never_replaces_the_users_files(file, shapes, tmp_path, capsys):
    write_text(tmp_path / file, "mine")
    for _ in range(2):
        assert train("mft", shapes, tmp_path) == 2 and file in capsys.readouterr().err
    assert (tmp_path / file).read_text() == "mine"


def test_an_output_folder_that_cannot_be_written(model, picture, shapes, tmp_path, capsys):
    write_text(tmp_path / "file", "")
    out = tmp_path / "file" / "out"
    commands = [
        ["predict", model, picture, "--out", out],
        ["export", model, "--out", out / "model.onnx"],
        ["convert", shapes, "--to", "coco", "--out", out],
        ["demo", "--out", out],
        train_arguments("mft", shapes, out),
    ]
    for command in commands:
        assert cli(*command) == 2 and str(out) in capsys.readouterr().err


@pytest.mark.parametrize("size", [0, 6000])
def test_a_full_disk_gives_one_message(size, shapes, tmp_path):
    command = train_arguments("mft", shapes, tmp_path, "train.log_period=1", "train.max_iter=60")
    output = finish(start(command, preexec_fn=limit_files_to(size)), 2)
    assert "error: " in output and "Traceback" not in output


def test_tensorboard_reads_the_curves(model):
    events = EventAccumulator(str(model.parent / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("total_loss")] == list(range(19, 120, 20))
    expected = read_json(model.with_name("results.json"))["bbox"]["AP"]
    assert events.Scalars("bbox/AP")[-1].value == pytest.approx(expected)


def test_a_full_cache_does_not_stop_prediction(model, picture, tmp_path):
    command = ["predict", model, picture, "--out", tmp_path / "out", "--device", "cpu"]
    finish(start(command, preexec_fn=limit_files_to(100_000), env=os.environ | {"PYRADET_CACHE": str(tmp_path)}))
    assert read_json(tmp_path / "out/predictions.json")


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_cache_is_made_again(kept, model, picture, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRADET_CACHE", str(tmp_path))
    expected = pyradet.load(model, device="cpu")(picture)
    for file in tmp_path.glob("compiled/*/*"):
        os.truncate(file, int(kept * file.stat().st_size))
    assert_same_detections(pyradet.load(model, device="cpu")(picture), expected)


def test_a_checkpoint_that_is_replaced_while_it_loads(model, picture, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRADET_CACHE", str(tmp_path))
    path = shutil.copy(model, tmp_path / "model.pth")
    newer = Checkpoint.read(model)
    newer.model["heatmap_head.weights"] = torch.full((4,), 0.1)
    packages = opening._packages

    def replace_the_file(*arguments):
        newer.save(path)
        return packages(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(opening, "_packages", replace_the_file)
        pyradet.load(path, device="cpu")
    scores = [pyradet.load(path, runtime=name, threshold=0)(picture).scores[:3] for name in ("openvino", "torch")]
    np.testing.assert_allclose(*scores, atol=1e-3)
