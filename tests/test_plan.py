"""What the fine-tuning recipes choose from the data and the device."""

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from helpers import DETECTORS, NARROW_DETR, bare_split, cli, interrupted, train
from hypothesis import given
from hypothesis import strategies as st

from pyradet.checkpoint.format import Checkpoint
from pyradet.config import load_config
from pyradet.engine import plan
from pyradet.engine.plan import Capacity, Needs
from pyradet.nodes import flatten, resolve

CPU = Capacity(small_object=24, long_side=640, crops=(256, 320), epochs=30, effort=1.0)


def squares(sides, image, images=400):
    """Square objects in the first of many 4:3 images."""
    return bare_split([(image, image * 3 // 4)] * images, box=[(0, 0, side, side) for side in sides])


@pytest.mark.parametrize(
    ("sides", "image", "expected"),
    [
        ([200], 1000, 320),  # large objects need no more than the least size
        ([50], 1000, 480),  # 24 px at 480
        ([10], 4000, 640),  # what the device affords
        ([10], 450, 448),  # all the detail that there is
        ([10], 100, 320),
        ([10, 10, 900, 900], 1000, 384),  # the large ones must fit the crop
    ],
)
def test_the_size_follows_the_objects(sides, image, expected):
    assert plan.long_side(Needs.of(squares(sides, image), zoom=1.25), CPU) == expected


@given(st.lists(st.floats(0.01, 750), min_size=1, max_size=40), st.sampled_from(["cpu", "cuda"]))
def test_crops_are_affordable_and_hold_the_large_objects(sides, device):
    needs, capacity = Needs.of(squares(sides, 1000), zoom=1.25), Capacity.of(device, amp=True)
    side = plan.long_side(needs, capacity)
    fraction = plan.crop_fraction(needs, capacity, side)
    assert side % 32 == 0 and 320 <= side <= capacity.long_side
    assert 256 - 1e-6 <= fraction * side <= capacity.crops[1] + 1e-6
    assert fraction == 0.8 or fraction >= np.quantile(sides, 0.95) / 1000


@pytest.mark.parametrize(
    ("images", "crop", "expected"),
    [(20, 256, 1000), (160, 256, 1200), (400, 256, 1600), (400, 320, 1024), (400, 512, 1000), (8000, 256, 10_000)],
)
def test_the_length_follows_the_images_and_the_cost_of_a_step(images, crop, expected):
    assert plan.steps(squares([50], 1000, images), CPU, least=1000, budget=1600, crop=crop, batch_size=4) == expected


def test_faster_devices_afford_more(monkeypatch):
    monkeypatch.setattr(plan, "has_bfloat16", lambda: True)
    speeds = []
    for device, threads, amp in (("cpu", 2, False), ("cpu", 2, True), ("cpu", 16, True), ("cuda", 2, True)):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        speeds.append(Capacity.of(device, amp=amp).effort)
    assert speeds[1] == 1 and speeds == sorted(set(speeds))


def unset(shapes, folder, *extra):
    """A narrow MFT whose size and length are left to the plan."""
    narrow = [*DETECTORS["mft"], "model.backbone.bottom_up.width=8", "train.init_checkpoint=None"]
    return cli("train", "--data", shapes, *extra, *narrow, "dataset.plan.least_steps=1", f"train.output_dir={folder}")


def test_the_choice_is_printed_and_recorded(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(plan, "long_side", lambda *_: 64)
    monkeypatch.setattr(Capacity, "of", lambda *_, **__: CPU._replace(epochs=6))
    assert unset(shapes, tmp_path, "--config-file", "finetune/mft_R18.py") == 0
    printed = capsys.readouterr().out
    assert "image_size.long_side=64, train.max_iter=12 (6 epochs)" in printed
    assert printed.count("model.max_detections is 300") == 1
    final = Checkpoint.read(tmp_path / "model_final.pth")
    assert (final.card.long_side, final.iteration) == (64, 12)
    assert load_config(tmp_path / "config.yaml").train.max_iter == 12


def test_a_config_file_and_the_command_line_both_override_it(shapes, tmp_path, capsys):
    config = tmp_path / "mine.py"
    config.write_text(
        "from pyradet import model_zoo\n"
        "globals().update(model_zoo.get_config('finetune/mft_R18.py'))\n"
        "train.max_iter = 3\n"
    )
    assert unset(shapes, tmp_path / "run", "--config-file", config, "image_size.long_side=128") == 0
    final = Checkpoint.read(tmp_path / "run/model_final.pth")
    assert (final.card.long_side, final.iteration) == (128, 3)
    assert "unless you set them" not in capsys.readouterr().out


def test_a_resumed_run_keeps_its_choice_on_another_machine(shapes, tmp_path, monkeypatch, capsys):
    options = ["image_size.long_side=${dataset.plan.long_side}", "train.max_iter=${dataset.plan.steps}"]
    options += ["train.eval_period=${dataset.plan.eval_period}"]
    arguments = ("mft", shapes, tmp_path, *options, "train.checkpointer.period=2", "--resume")
    for name, value in (("long_side", 96), ("crop_fraction", 0.6), ("steps", 4)):
        monkeypatch.setattr(plan, name, lambda *_, value=value, **__: value)
    interrupted(monkeypatch, 2, *arguments)
    before = (tmp_path / "config.yaml").read_bytes()
    monkeypatch.undo()
    assert train(*arguments) == 0
    assert (tmp_path / "config.yaml").read_bytes() == before and "is now" not in capsys.readouterr().out
    assert Checkpoint.read(tmp_path / "model_final.pth").iteration == 4


def test_a_large_dataset_is_not_evaluated_every_few_steps():
    cfg = load_config("finetune/mft_R18.py", ["train.device=cpu"])
    plan.choose(cfg, squares([200], 1000, images=80_000))
    assert (cfg.train.max_iter, cfg.train.eval_period) == (100_000, 5000)


def test_the_length_follows_the_crop_that_the_config_really_takes(monkeypatch):
    monkeypatch.setattr(Capacity, "of", lambda *_, **__: CPU)
    own, none = (
        load_config("finetune/mft_R18.py", ["train.device=cpu"]),
        load_config("finetune/mft_R18.py", ["train.device=cpu"]),
    )
    own.dataloader.train.mapper.augmentations[0].fraction = 0.4
    own.dataloader.train.mapper.augmentations.reverse()  # the crop need not come first
    none.dataloader.train.mapper.augmentations = []
    for cfg, area in ((own, 0.4**2), (none, 1)):
        plan.choose(cfg, squares([200], 1000, images=1120))
        assert cfg.train.max_iter == min(30 * 280, round(cfg.dataset.plan.budget_steps * 0.8**2 / area))


def planned(*overrides):
    cfg = load_config("finetune/mft_accurate.py", ["train.device=cpu", *overrides])
    plan.choose(cfg, squares([20] * 10 + [100], 512))
    return cfg


def test_more_time_buys_pixels_a_trunk_that_learns_harder_images_and_averaging(monkeypatch):
    monkeypatch.setattr(Capacity, "of", lambda *_, **__: CPU._replace(small_object=16))
    usual, limited, long = planned(), planned("train.max_minutes=5"), planned("train.max_minutes=120")
    assert limited.dataset.plan == usual.dataset.plan
    assert "res3" not in usual.model.backbone.bottom_up.trunk.trainable and usual.train.ema_decay is None
    assert "res3" in long.model.backbone.bottom_up.trunk.trainable and long.train.ema_decay
    assert long.image_size.long_side > usual.image_size.long_side and long.train.max_iter > 3 * usual.train.max_iter
    assert (
        long.dataloader.train.mapper.augmentations[0].scale[1] > usual.dataloader.train.mapper.augmentations[0].scale[1]
    )


def test_only_prediction_is_zoomed_and_only_for_small_objects():
    zoomed, plain = planned(), planned("dataset.plan.zoom=1")
    assert zoomed.image_size.long_side > plain.image_size.long_side and zoomed.train.max_iter == plain.train.max_iter
    crops = []
    for cfg in (zoomed, plain):
        np.random.seed(0)
        crop = instantiate(cfg.dataloader.train.mapper.augmentations[0]).get_transform(np.zeros((384, 512, 3)))
        crops.append((crop.size, crop.window))
    assert crops[0] == crops[1]
    assert plan.zoomed_side(Needs.of(squares([200], 1000), zoom=1), 320, 1.2) == 320


def test_a_resumed_long_run_keeps_all_its_choices(monkeypatch):
    monkeypatch.setattr(Capacity, "of", lambda *_, **__: CPU)
    long, usual = planned("train.max_minutes=120"), planned()
    plan.keep(usual, flatten(resolve(long)))
    assert usual.dataset.plan == long.dataset.plan


def test_data_alone_trains_the_recommended_recipe(shapes, tmp_path, capsys):
    options = ["train.init_checkpoint=None", "train.max_iter=1", "image_size.long_side=64"]
    assert cli("train", "--data", shapes, *NARROW_DETR, *options, f"train.output_dir={tmp_path}") == 0
    assert (
        Checkpoint.read(tmp_path / "model_final.pth").config["backbone"]["bottom_up"]["_target_"] == "pyradet.Narrowed"
    )
    assert cli("train") == 2 and "--data PATH" in capsys.readouterr().err
