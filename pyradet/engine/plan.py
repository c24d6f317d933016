"""The input size, crop and run length that suit a training split and a device.

The trainer writes them to `dataset.plan`, which the fine-tuning configs refer to. Setting a key replaces its reference,
and so overrides the choice.
"""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf

from ..data.split import Split
from .options import Plan
from .precision import has_bfloat16

logger = logging.getLogger(__name__)

_CROP = "dataloader.train.mapper.augmentations.0"  # a `SquareCrop`, unless the user has replaced it
_LEAST_EPOCHS = 5
_MOST_EVALUATIONS = 20
_USUAL_BATCH = 4
_USUAL = Plan()  # the least size, the largest share of it that a crop covers, and so the crop that steps are counted in
_USUAL_CROP = _USUAL.long_side * _USUAL.crop_fraction


class Capacity(NamedTuple):
    """What a device can afford."""

    small_object: int  # pixels that the lower-quartile object should measure; in a short run, more learns less
    long_side: int  # at most
    crops: tuple[int, int]  # the least and the most
    epochs: int  # at most
    speed: float  # as a multiple of two cores in bfloat16

    @classmethod
    def of(cls, device: str, *, amp: bool) -> "Capacity":
        """From the kind of device, not from a timing, so that a machine always makes the same choice."""
        if torch.device(device).type == "cuda":
            return cls(32, 1024, (1024, 1024), 60, 50.0)
        threads = torch.get_num_threads() * comm.get_world_size()
        return cls(16, 640, (256, 320), 30, math.sqrt(threads / 2) * (1 if amp and has_bfloat16() else 0.6))


class Needs(NamedTuple):
    """What a split asks for. Objects are measured as shares of their image's long side."""

    small_object: float  # the lower quartile
    least_fraction: float  # the crop that holds 95% of the objects
    long_side: float  # the median image's, in pixels

    @classmethod
    def of(cls, split: Split, *, zoom: float) -> "Needs":
        """`zoom` is the most that augmentation enlarges an object."""
        objects = split.objects[~split.objects["crowd"]] if not split.objects["crowd"].all() else split.objects
        long_sides = split.sizes.max(1)
        sides = (objects["box"][:, 2:] - objects["box"][:, :2]) / long_sides[objects["image"], None]
        small, large = float(np.quantile(np.sqrt(sides.prod(1)), 0.25)), float(np.quantile(sides.max(1), 0.95))
        return cls(small, min(_USUAL.crop_fraction, zoom * large), float(np.median(long_sides)))


def long_side(needs: Needs, capacity: Capacity) -> int:
    """Enough for the small objects, unless the images lack the detail or the large objects would outgrow the crop."""
    limits = (needs.long_side, capacity.long_side, capacity.crops[1] / needs.least_fraction)
    return max(_USUAL.long_side, int(min(capacity.small_object / needs.small_object, *limits)) // 32 * 32)


def crop_fraction(needs: Needs, capacity: Capacity, side: int) -> float:
    return min(_USUAL.crop_fraction, max(needs.least_fraction, capacity.crops[0] / side))


def epoch(split: Split, batch_size: int) -> int:
    return math.ceil(len(split) / batch_size)


def steps(split: Split, capacity: Capacity, *, least: int, budget: int, crop: float, batch_size: int) -> int:
    """As many as take the time of `budget` usual steps on two cores in bfloat16, within limits on the epochs."""
    each = epoch(split, batch_size)
    affordable = budget * capacity.speed * (_USUAL_CROP / crop) ** 2 * _USUAL_BATCH / batch_size
    return max(least, _LEAST_EPOCHS * each, min(round(affordable), capacity.epochs * each))


def choose(cfg: DictConfig, split: Split, device: str, earlier: dict[str, Any] | None) -> None:
    """Fill in `dataset.plan`. A resumed run keeps its `earlier` settings, whatever machine it has moved to."""
    plan = cfg.dataset.plan
    if earlier is not None:
        plan.long_side, plan.steps = earlier["image_size.long_side"], earlier["train.max_iter"]
        plan.crop_fraction = earlier.get("dataset.plan.crop_fraction", plan.crop_fraction)
        plan.eval_period = earlier["train.eval_period"]
        return
    capacity = comm.all_gather(Capacity.of(device, amp=cfg.train.amp.enabled))[0]
    needs = Needs.of(split, zoom=1 / OmegaConf.select(cfg, f"{_CROP}.scale.0", default=1))
    plan.long_side = long_side(needs, capacity)
    side = cfg.image_size.long_side  # the user's own, if there is one
    plan.crop_fraction = crop_fraction(needs, capacity, side)
    crop = side * OmegaConf.select(cfg, f"{_CROP}.fraction", default=1)
    cost = {"crop": crop, "batch_size": cfg.dataloader.train.total_batch_size}
    plan.steps = steps(split, capacity, least=plan.least_steps, budget=plan.budget_steps, **cost)
    plan.eval_period = max(_USUAL.eval_period, cfg.train.max_iter // _MOST_EVALUATIONS)


def announce(cfg: DictConfig, split: Split) -> None:
    epochs = cfg.train.max_iter / epoch(split, cfg.dataloader.train.total_batch_size)
    notes = {
        "image_size.long_side": f"{cfg.image_size.long_side}",
        "train.max_iter": f"{cfg.train.max_iter} ({epochs:.0f} epochs)",
    }
    chosen = []
    for key, note in notes.items():
        section, name = key.split(".")
        if OmegaConf.is_interpolation(cfg[section], name):
            chosen.append(f"{key}={note}")
    if chosen:
        logger.info("Chosen for this dataset and device, unless you set them: %s", ", ".join(chosen))
