"""Every shipped config, shrunk, goes through its whole schedule."""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
import torch
from detectron2.config import instantiate
from detectron2.engine import HookBase
from helpers import DETECTORS, NARROW_DETR, assert_same_weights, metric, weights

import pyradet
from pyradet.checkpoint.format import Checkpoint
from pyradet.config import load_config, zoo_names
from pyradet.engine import loop
from pyradet.modeling import registry
from pyradet.nodes import resolve

STEPS = 10  # which puts one past every milestone, and the fifth in the second stage


def shrunk(config, folder):
    name = next(name for name in DETECTORS if name in config)
    overrides = [*DETECTORS[name], "image_size.long_side=64", "dataloader.train.total_batch_size=2"]
    overrides += [f"train.max_iter={STEPS}", "train.log_period=1", "train.checkpointer.period=1", "train.device=cpu"]
    if config in ("finetune/mft_accurate.py", "finetune/mft_voc.py"):
        overrides += NARROW_DETR
    elif "lite" not in config:
        overrides += ["model.backbone.bottom_up.depth=18", "model.backbone.bottom_up.width=4"]
    cfg = load_config(config, [*overrides, "dataset.num_classes=3", "train.init_checkpoint=None"])
    if name == "improved_fpn":  # it starts from a stock Mask R-CNN, which lacks the new passes
        torch.manual_seed(0)
        state = registry.build(registry.describe(resolve(cfg.model))).state_dict()
        state["backbone.bottom_up.stem.conv1.weight"] /= 50  # its input may not be normalised
        new = tuple(f"backbone.{part}." for part in ("downsample", "upward", "turn", "downward"))
        torch.save({key: value for key, value in state.items() if not key.startswith(new)}, folder / "start.pth")
        cfg.train.update(init_checkpoint=str(folder / "start.pth"), init_format=cfg.model.input_format)
    return cfg


class Overflow(HookBase):
    """Makes the first step's gradient infinite, as float16 does at the first loss scale."""

    def after_backward(self):
        if self.trainer.iter == 0:
            next(p for p in self.trainer.model.parameters() if p.grad is not None).grad.fill_(math.inf)


class Interrupt(HookBase):
    def before_step(self):
        if self.trainer.iter == 2:
            raise KeyboardInterrupt


@pytest.fixture(scope="session")
def trainer_process():
    """Loader workers are forked, which is unsafe from a pytest worker: it has its own threads and every runtime's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("config", zoo_names())
def test_the_whole_schedule(config, shapes, tmp_path, trainer_process):
    trainer_process.submit(check_the_whole_schedule, config, shapes, tmp_path).result()


@mock.patch.object(loop, "loss_scaler", lambda *_: torch.amp.GradScaler("cpu", init_scale=1024))
def check_the_whole_schedule(config, shapes, tmp_path):
    cfg = shrunk(config, tmp_path)

    def run(folder, workers, *hooks):
        overrides = {"train.output_dir": tmp_path / folder, "dataloader.train.num_workers": workers}
        return pyradet.train(cfg, data=shapes, overrides=overrides, hooks=[Overflow(), *hooks], resume=True)

    with pytest.raises(KeyboardInterrupt):
        run("parts", 1, Interrupt())
    early = weights(tmp_path / "parts/model_last.pth")
    parts = run("parts", 1)
    assert_same_weights(parts.final, run("whole", 0).final)
    assert Checkpoint.read(parts.folder / "model_last.pth").trainer["scaler"]["scale"] == 512

    schedule, rates = instantiate(cfg.lr_multiplier), metric(parts.folder, "lr")
    assert [rate / rates[1] for rate in rates] == pytest.approx(
        [schedule(n / STEPS) / schedule(0.1) for n in range(STEPS)]
    )
    if "milestones" in cfg.lr_multiplier:
        assert rates[-1] / rates[1] == pytest.approx(0.1 ** len(cfg.lr_multiplier.milestones))
    if cfg.train.new_layers_alone:
        start, final = torch.load(tmp_path / "start.pth"), weights(parts.final)
        moved_early = {key.split(".")[0] for key in start if not torch.equal(start[key], early[key])}
        moved = {key.split(".")[0] for key in start if not torch.equal(start[key], final[key])}
        assert moved_early == {"proposal_generator"} and moved == {"backbone", "proposal_generator", "roi_heads"}


@pytest.mark.parametrize("config", [name for name in zoo_names() if "ablations" not in name])
def test_every_recipe_shares_its_batch_among_any_usual_number_of_workers(config, shapes, caplog):
    caplog.set_level("WARNING")  # NNCF raises the level of every handler on its logger, pytest's too
    alone = pyradet.prepare(config, data=shapes)
    for workers in (2, 4, 8, 16):
        caplog.clear()
        cfg = pyradet.prepare(config, data=shapes, workers=workers)
        size, wanted = cfg.dataloader.train.total_batch_size, alone.dataloader.train.total_batch_size
        assert size % workers == 0 and ("total_batch_size is now" in caplog.text) == (size != wanted)
        if "plan" not in cfg.dataset:
            assert size * cfg.train.max_iter == pytest.approx(wanted * alone.train.max_iter, abs=size)
