"""A run is repeatable, and survives being interrupted."""

import math
import os
import resource
import shutil
import signal

import psutil
import pytest
import torch
from helpers import (
    assert_same_weights,
    finish,
    interrupted,
    metric,
    read_json,
    start,
    train,
    train_arguments,
    wait_for_step,
    weights,
)
from writers import coco

from mft import MFT
from pyradet.checkpoint.format import Checkpoint
from pyradet.engine.validation import Validation

LONG = ["train.max_iter=24", "train.log_period=1", "train.checkpointer.period=5", "train.eval_period=8"]


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.pth")}


@pytest.fixture
def undisturbed(once, shapes):
    return lambda name: once(f"undisturbed-{name}", lambda folder: train(name, shapes, folder, *LONG))


@pytest.mark.parametrize("side", [96, 200], ids=["float32", "mixed precision where the processor has it"])
def test_the_seed_decides_the_weights(name, side, shapes, tmp_path):
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert train(name, shapes, tmp_path / folder, f"train.seed={seed}", f"image_size.long_side={side}") == 0
    assert_same_weights(tmp_path / "a/model_final.pth", tmp_path / "b/model_final.pth")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "a/model_final.pth", tmp_path / "c/model_final.pth")


def test_a_killed_run_resumes_to_the_same_weights(name, shapes, undisturbed, tmp_path):
    options = [*LONG, "dataloader.train.num_workers=2"]
    process = start(train_arguments(name, shapes, tmp_path, *options))
    wait_for_step(process, 7)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert not (tmp_path / "model_final.pth").exists()
    finish(start(train_arguments(name, shapes, tmp_path, *options, "--resume")))
    for file in ("model_final.pth", "model_best.pth"):
        assert_same_weights(tmp_path / file, undisturbed(name) / file)
    assert metric(tmp_path, "iteration") == list(range(24))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(number, shapes, undisturbed, tmp_path):
    options = [*LONG, "train.checkpointer.period=0", "dataloader.train.num_workers=1"]
    process = start(train_arguments("mft", shapes, tmp_path, *options))
    wait_for_step(process, 2)
    os.killpg(process.pid, number)  # to the loader's workers too, as a terminal does
    output = finish(process, 128 + number)
    assert "--resume" in output and "Traceback" not in output
    assert 2 <= Checkpoint.read(tmp_path / "model_last.pth").iteration < 24
    finish(start(train_arguments("mft", shapes, tmp_path, *options, "--resume")))
    assert_same_weights(tmp_path / "model_final.pth", undisturbed("mft") / "model_final.pth")


def test_the_best_score_survives_a_resume(shapes, tmp_path, monkeypatch):
    scores = iter([49.0, 43.0, 51.0])
    monkeypatch.setattr(Validation, "score", lambda _: next(scores))
    for steps, best in ((2, (2, 49.0)), (4, (2, 49.0)), (6, (6, 51.0))):
        assert train("mft", shapes, tmp_path, f"train.max_iter={steps}", "--resume") == 0
        checkpoint = Checkpoint.read(tmp_path / "model_best.pth")
        assert (checkpoint.iteration, checkpoint.score) == best


def test_a_full_disk_leaves_the_previous_checkpoints(shapes, tmp_path):
    assert train("mft", shapes, tmp_path) == 0
    before = files_of(tmp_path)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    options = ["train.max_iter=8", "train.checkpointer.period=1", "--resume"]
    output = finish(start(train_arguments("mft", shapes, tmp_path, *options), preexec_fn=fill_disk), 2)
    assert "model_last.pth: could not be written" in output and "Traceback" not in output
    assert files_of(tmp_path) == before and not list(tmp_path.glob("*.partial"))
    assert train("mft", shapes, tmp_path, *options) == 0


def test_a_new_run_never_overwrites_an_old_one(shapes, tmp_path, capsys):
    assert train("mft", shapes, tmp_path) == 0
    before = files_of(tmp_path)
    assert train("mft", shapes, tmp_path, "train.seed=1") == 2
    assert "--resume" in capsys.readouterr().err
    assert train("csdam_fcos", shapes, tmp_path, "--resume") == 2
    assert files_of(tmp_path) == before


def test_a_non_finite_loss_stops_and_reaches_no_checkpoint(shapes, tmp_path, monkeypatch, capsys):
    own, factors = MFT.losses, iter([1, 1, math.nan])

    def losses(*arguments):
        found = own(*arguments)
        return found | {"loss_box": found["loss_box"] * next(factors)}

    monkeypatch.setattr(MFT, "losses", losses)
    assert train("mft", shapes, tmp_path, "train.checkpointer.period=1") == 2
    error = capsys.readouterr().err
    assert "loss_box is not finite at step 3" in error and "synthetic_train_" in error and "optimizer.lr" in error
    assert Checkpoint.read(tmp_path / "model_last.pth").iteration == 2


def test_divergence_is_explained(name, shapes, tmp_path, capsys):
    options = ["optimizer.lr=1e30", "train.checkpointer.period=1", "train.max_iter=20"]
    assert train(name, shapes, tmp_path, *options) == 2
    assert "not finite" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for file in tmp_path.glob("*.pth") for tensor in weights(file).values())


def test_if_a_worker_dies_the_rest_exit(shapes, tmp_path):
    options = ["--num-gpus", 2, "train.device=cpu", "train.max_iter=5000", "train.log_period=1"]
    process = start(train_arguments("mft", shapes, tmp_path, *options))
    wait_for_step(process, 2)
    workers = [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    workers[1].kill()
    assert "A worker died" in finish(process, 1)
    assert not psutil.wait_procs(workers, timeout=10)[1]


@pytest.mark.parametrize("steps", [4, 8, 12], ids=["first stage", "boundary", "second stage"])
def test_two_stages_resume(steps, staged, shapes, tmp_path, monkeypatch):
    options, reference = staged
    interrupted(monkeypatch, steps, "improved_fpn", shapes, tmp_path, *options)
    first, reached = weights(reference.parent / "start.pth"), weights(tmp_path / "model_last.pth")
    assert reached["backbone.upward.0.gate"].any()
    assert all(torch.equal(first[key], reached[key]) for key in first if key.endswith("weight")) == (steps <= 8)
    assert train("improved_fpn", shapes, tmp_path, *options, "--resume") == 0
    assert_same_weights(tmp_path / "model_final.pth", reference / "model_final.pth")


def test_two_stages_resume_on_two_workers(staged, shapes, tmp_path):
    options = [*staged[0], "--num-gpus", 2, "train.device=cpu", "train.log_period=1", "--resume"]
    finish(start(train_arguments("improved_fpn", shapes, tmp_path / "whole", *options)))
    command = train_arguments("improved_fpn", shapes, tmp_path / "parts", *options)
    for step in (2, 10):
        process = start(command)
        wait_for_step(process, step)
        process.terminate()
        assert "saved at step" in finish(process, 128 + signal.SIGTERM)
    finish(start(command))
    assert_same_weights(tmp_path / "parts/model_final.pth", tmp_path / "whole/model_final.pth")


@pytest.fixture
def staged(once, overfitted, shapes):
    """The options of a two-stage run from a plain-FPN model's weights, and the folder of one that was left alone."""
    options = ["train.max_iter=16", "train.new_layers_alone=0.5", "train.checkpointer.period=4"]
    options.append("train.init_format=RGB")

    def make(folder):
        folder.mkdir()
        whole = weights(overfitted("improved_fpn") / "model_final.pth")
        new = tuple(f"backbone.{part}." for part in ("downsample", "upward", "turn", "downward"))
        torch.save({"model": {k: v for k, v in whole.items() if not k.startswith(new)}}, folder / "start.pth")
        assert train("improved_fpn", shapes, folder / "run", *options, f"train.init_checkpoint={folder}/start.pth") == 0

    folder = once("staged", make)
    return [*options, f"train.init_checkpoint={folder}/start.pth"], folder / "run"


def test_the_schedule_follows_max_iter(shapes, tmp_path):
    rates = {}
    for steps in (20, 40):
        assert train("mft", shapes, tmp_path / str(steps), f"train.max_iter={steps}", "train.log_period=1") == 0
        rates[steps] = metric(tmp_path / str(steps), "lr")
    assert rates[20] == pytest.approx(rates[40][::2]) and rates[20][0] < rates[20][1] > rates[20][-1]
    assert list((tmp_path / "20/tensorboard").iterdir())
    assert "Conv2d" in (tmp_path / "20/log.txt").read_text()


def test_evaluation_refuses_missing_or_mismatched_weights(overfitted, shapes, tmp_path, capsys):
    other = shutil.copy(overfitted("csdam_fcos") / "model_final.pth", tmp_path / "other.pth")
    for source, message in ((None, "no weights"), ("lost.pth", "no such weights file"), (other, "do not fit")):
        assert train("mft", shapes, tmp_path, "--eval-only", f"train.init_checkpoint={source}") == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


def test_a_crowded_image_raises_the_cap(name, tmp_path):
    cells = [("cell", [x, y, x + 6, y + 6]) for x in range(0, 96, 8) for y in range(0, 96, 8)]
    data = coco(tmp_path / "data", {"train": [("a", (96, 96), cells)], "val": [("b", (96, 96), cells[1:])]})
    assert train(name, data, tmp_path / "run", "train.max_iter=1") == 0
    assert Checkpoint.read(tmp_path / "run/model_final.pth").config["max_detections"] >= len(cells)
    assert "AR300" in read_json(tmp_path / "run/results.json")["bbox"]
