"""The trainer's options: averaging, accumulation, limits, validation loss, flip testing and ablation tables."""

import itertools
import statistics
import types

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import (
    DETECTORS,
    TINY,
    assert_same_weights,
    bare_split,
    cli,
    finish,
    interrupted,
    metric,
    read_json,
    start,
    train,
    train_arguments,
    weights,
)

import pyradet
from pyradet.checkpoint.format import Checkpoint
from pyradet.data.images import read_image
from pyradet.data.sampler import StepSampler
from pyradet.engine import loop
from pyradet.engine.validation import Validation
from pyradet.inference.adapter import with_flip


def test_the_kept_model_is_the_moving_average(shapes, tmp_path, monkeypatch):
    options, expected = ["train.ema_decay=0.2", "train.checkpointer.period=1", "--resume"], None
    for step in range(1, 5):
        interrupted(monkeypatch, step, "mft", shapes, tmp_path, *options)
        current, decay = weights(tmp_path / "model_last.pth"), min(0.2, (step - 1) / (step + 8))
        floats = {key: value for key, value in current.items() if value.is_floating_point()}
        expected = {key: decay * (expected or floats)[key] + (1 - decay) * value for key, value in floats.items()}
    final = weights(tmp_path / "model_final.pth")
    torch.testing.assert_close({key: final[key] for key in expected}, expected)


def test_every_option_survives_a_resume(name, shapes, tmp_path, monkeypatch):
    options = ["train.ema_decay=0.9", "train.accumulate=2", "train.validation_loss=True", "train.flip_test=True"]
    options += ["train.max_epochs=3", "train.eval_period=2", "train.checkpointer.period=3", "train.patience=5"]
    assert train(name, shapes, tmp_path / "whole", *options) == 0
    interrupted(monkeypatch, 3, name, shapes, tmp_path / "parts", *options)
    assert train(name, shapes, tmp_path / "parts", *options, "--resume") == 0
    assert Checkpoint.read(tmp_path / "parts/model_final.pth").iteration == 6
    assert_same_weights(tmp_path / "parts/model_final.pth", tmp_path / "whole/model_final.pth")
    losses = metric(tmp_path / "whole", "val/total_loss")
    assert len(losses) == 3 and metric(tmp_path / "parts", "val/total_loss") == losses


def test_validation_loss_leaves_training_alone_and_shows_overfitting(shapes, overfitted, tmp_path):
    options = [f"train.init_checkpoint={overfitted('mft') / 'model_final.pth'}", "train.eval_period=2"]
    assert train("mft", shapes, tmp_path / "with", *options, "train.validation_loss=True") == 0
    assert train("mft", shapes, tmp_path / "without", *options) == 0
    assert_same_weights(tmp_path / "with/model_final.pth", tmp_path / "without/model_final.pth")
    assert metric(tmp_path / "with", "val/total_loss")[0] > 1.5 * metric(overfitted("mft"), "total_loss")[-1]


def test_accumulating_two_parts_trains_as_two_workers_do(shapes, tmp_path):
    options = ["model.backbone.bottom_up.norm=GN", "model.backbone.bottom_up.width=32", "model.backbone.norm=GN"]
    options += ["model.mrfh=False", "model.second_look=None"]  # no batch norm is left, whose statistics would differ
    options += ["train.max_iter=2", "train.device=cpu", "train.validation_loss=True"]
    finish(start(train_arguments("mft", shapes, tmp_path / "workers", *options, "--num-gpus", 2)))
    assert train("mft", shapes, tmp_path / "parts", *options, "train.accumulate=2") == 0
    torch.testing.assert_close(*(weights(tmp_path / run / "model_final.pth") for run in ("parts", "workers")))
    assert metric(tmp_path / "parts", "val/total_loss") == pytest.approx(metric(tmp_path / "workers", "val/total_loss"))


def test_early_stopping_counts_across_a_resume(shapes, tmp_path, monkeypatch):
    scores = iter([1.0, 5.0, 4.0, 5.0])
    monkeypatch.setattr(Validation, "score", lambda _: next(scores))
    options = [
        "train.max_iter=50",
        "train.eval_period=2",
        "train.checkpointer.period=2",
        "train.patience=2",
        "--resume",
    ]
    interrupted(monkeypatch, 6, "mft", shapes, tmp_path, *options)
    for _ in range(2):  # resuming a run that has ended trains no further
        assert train("mft", shapes, tmp_path, *options) == 0
        assert [Checkpoint.read(tmp_path / f"model_{kind}.pth").iteration for kind in ("best", "final")] == [4, 8]


def test_a_time_budget_ends_the_schedule_on_time_across_a_resume(shapes, tmp_path, monkeypatch):
    clock = itertools.count(0, 6)  # the trainer reads it once a step
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=lambda: next(clock), perf_counter=float))
    options = ["train.log_period=1", "train.checkpointer.period=4", "--resume"]
    assert train("mft", shapes, tmp_path / "steps", *options, "train.max_iter=10") == 0
    timed = ("mft", shapes, tmp_path / "timed", *options, "train.max_iter=1000", "train.max_minutes=1")
    interrupted(monkeypatch, 4, *timed)
    assert train(*timed) == 0
    assert metric(tmp_path / "timed", "lr") == pytest.approx(metric(tmp_path / "steps", "lr"))
    assert Checkpoint.read(tmp_path / "timed/model_final.pth").iteration == 10


def test_a_run_that_the_clock_ends_validates_along_the_way_and_looks_finished(shapes, tmp_path, monkeypatch, capsys):
    clock = itertools.count(0, 20)
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=lambda: next(clock), perf_counter=float))
    options = ["train.max_iter=1000", "train.max_minutes=10", "train.eval_period=500", "train.log_period=10"]
    assert train("mft", shapes, tmp_path, *options) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("step ")] == [
        f"{step}/30" for step in (10, 20, 30)
    ]
    assert len(metric(tmp_path, "bbox/AP")) >= 5


def test_flipping_averages_pairs_and_halves_the_rest():
    def found(boxes, scores, classes):
        fields = {"scores": torch.tensor(scores), "pred_classes": torch.tensor(classes)}
        return {"instances": Instances((50, 100), pred_boxes=Boxes(torch.tensor(boxes)), **fields)}

    plain = found([[10, 10, 30, 30], [60, 0, 70, 9]], [0.6, 0.5], [0, 0])
    mirrored = found([[66, 10, 86, 30], [30, 0, 40, 9]], [0.2, 0.1], [0, 1])
    merged = with_flip(lambda _: [plain, mirrored], [{"image": torch.zeros(3, 50, 100)}])[0]["instances"]
    assert merged.scores.tolist() == pytest.approx([0.4, 0.25])
    assert merged.pred_boxes.tensor.flatten().tolist() == pytest.approx([11, 10, 31, 30, 60, 0, 70, 9])


def test_flip_testing_treats_an_image_and_its_mirror_alike(name, overfitted, shapes):
    predictor = pyradet.load(overfitted(name) / "model_final.pth", flip=True, threshold=0.1)
    image = read_image(shapes / "train/synthetic_train_0001.jpg")
    first, second = predictor([image, image[:, ::-1]])
    assert len(first) > 0 and first.scores.tolist() == pytest.approx(second.scores.tolist(), abs=1e-4)
    torch.testing.assert_close(first.pred_boxes.tensor[:, 0], 96 - second.pred_boxes.tensor[:, 2], atol=1e-2, rtol=0)
    if first.has("pred_masks"):
        assert (first.pred_masks.tensor != second.pred_masks.tensor.flip(2)).sum() <= len(first)


def test_ablation_tables_resume(
    shapes,
    overfitted,
    tmp_path,
):
    rows = ["finetune/mft_R18.py", "finetune/mft_R18.py model.nms_threshold=0.1"]
    settings = [*TINY, *DETECTORS["mft"], f"train.init_checkpoint={overfitted('mft') / 'model_final.pth'}"]
    command = ["ablate", *rows, "--data", shapes, "--out", tmp_path, *(f"--set={item}" for item in settings)]
    assert cli(*command, "finetune/mft_R18.py model.typo=1") == 2 and not list(tmp_path.iterdir())
    assert cli(*command, "--seeds", 1) == 0
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/log.txt")}
    assert cli(*command, "--seeds", 2) == 0
    assert len(before) == 2 and all(file.stat().st_mtime_ns == time for file, time in before.items())
    runs = read_json(tmp_path / "table.json")[rows[1]]
    values = [read_json(tmp_path / run["folder"] / "results.json")["bbox"]["AP"] for run in runs]
    line = f"| `{rows[1]}` | 2 | {statistics.mean(values):.1f} ± {statistics.stdev(values):.1f} |"
    assert values[0] != values[1] and line in (tmp_path / "table.md").read_text(encoding="utf-8")


def test_balancing_draws_each_class_equally_and_resumes():
    # Images 0 to 8 hold class 0, and image 8 has three; 9 holds class 2; 10 and 11 none.
    split = bare_split([(1, 1)] * 12, image=[*range(9), 8, 8, 9], label=[0] * 11 + [2])

    def batches(start, stop):
        sampler = StepSampler(split, batch_size=4, seed=0, start=start, group_by_shape=False, balance=0.5)
        return list(itertools.islice(sampler, stop - start))

    seen = np.bincount([index for batch in batches(0, 3000) for index, _ in batch]) / 12_000
    by_class = np.array([1 / 22] * 8 + [3 / 22, 1 / 2, 0, 0])
    np.testing.assert_allclose(seen, (by_class + 1 / 12) / 2, atol=0.01)
    assert batches(5, 9) == batches(0, 9)[5:]
