"""The input size, crop and run length that suit a training split and a device.

`prepare` writes them to `dataset.plan`, which the fine-tuning configs refer to. Setting a key replaces its reference,
and so overrides the choice.

    N: labelled objects
"""

import logging
import math
import os
from typing import Any, NamedTuple

import numpy as np
import torch
from omegaconf import DictConfig, OmegaConf

from ..data.augment import SquareCrop
from ..data.split import Split
from ..nodes import target_of
from .options import Plan
from .precision import has_bfloat16

logger = logging.getLogger(__name__)

_LEAST_EPOCHS = 5
_MOST_EVALUATIONS = 20
_USUAL_BATCH = 4
_USUAL = Plan()  # the least size, the largest share of it that a crop covers, and so the crop that steps are counted in
_USUAL_CROP = _USUAL.long_side * _USUAL.crop_fraction
_FLOAT32_SPEED = 0.6  # beside bfloat16


class Capacity(NamedTuple):
    """What a device can afford."""

    small_object: int  # pixels that the lower-quartile object should measure; in a short run, more learns less
    long_side: int  # at most
    crops: tuple[int, int]  # the least and the most
    epochs: int  # at most
    speed: float  # as a multiple of two cores in bfloat16

    @classmethod
    def of(cls, device: str, *, amp: bool, workers: int = 1) -> "Capacity":
        """From the kind of device, not from a timing, so that a machine always makes the same choice."""
        if torch.device(device).type == "cuda":
            return cls(small_object=32, long_side=1024, crops=(1024, 1024), epochs=60, speed=50.0)
        # Workers share out the machine's threads, unless the environment gives each its own number.
        threads = torch.get_num_threads()
        threads = threads * workers if "OMP_NUM_THREADS" in os.environ else max(threads, workers)
        speed = math.sqrt(threads / 2) * (1 if amp and has_bfloat16() else _FLOAT32_SPEED)
        return cls(small_object=16, long_side=640, crops=(256, 320), epochs=30, speed=speed)


class Needs(NamedTuple):
    """What a split asks for. Objects are measured as shares of their image's long side."""

    small_object: float  # the lower quartile
    least_fraction: float  # the crop that holds 95% of the objects
    long_side: float  # the median image's, in pixels

    @classmethod
    def of(cls, split: Split, *, zoom: float) -> "Needs":
        """`zoom` is the most that augmentation enlarges an object."""
        is_crowd = split.objects["crowd"]
        objects = split.objects if is_crowd.all() else split.objects[~is_crowd]
        long_sides = split.sizes.max(1)
        sides = (objects["box"][:, 2:] - objects["box"][:, :2]) / long_sides[objects["image"], None]  # (N, 2)
        small = float(np.quantile(np.sqrt(sides.prod(1)), 0.25))
        large = float(np.quantile(sides.max(1), 0.95))
        return cls(small, min(_USUAL.crop_fraction, zoom * large), float(np.median(long_sides)))


def long_side(needs: Needs, capacity: Capacity) -> int:
    """Enough for the small objects, unless the images lack the detail or the large objects would outgrow the crop."""
    wanted = capacity.small_object / needs.small_object
    fits_crop = capacity.crops[1] / needs.least_fraction
    side = min(wanted, needs.long_side, capacity.long_side, fits_crop)
    return max(_USUAL.long_side, int(side) // 32 * 32)


def crop_fraction(needs: Needs, capacity: Capacity, side: int) -> float:
    """The share of `side` that a crop covers: the device's least crop, or more to hold the large objects."""
    return min(_USUAL.crop_fraction, max(needs.least_fraction, capacity.crops[0] / side))


def epoch(split: Split, batch_size: int) -> int:
    return math.ceil(len(split) / batch_size)


def steps(split: Split, capacity: Capacity, *, least: int, budget: int, crop: float, batch_size: int) -> int:
    """As many as take the time of `budget` usual steps on two cores in bfloat16, within limits on the epochs."""
    per_epoch = epoch(split, batch_size)
    step_cost = (crop / _USUAL_CROP) ** 2 * batch_size / _USUAL_BATCH
    affordable = round(budget * capacity.speed / step_cost)
    return max(least, _LEAST_EPOCHS * per_epoch, min(affordable, capacity.epochs * per_epoch))


def _crop_setting(cfg: DictConfig, name: str, default: Any) -> Any:
    """A setting of the `SquareCrop` among the training augmentations, wherever it is and whether or not it is built."""
    for augmentation in OmegaConf.select(cfg, "dataloader.train.mapper.augmentations", default=()):
        if isinstance(augmentation, SquareCrop):
            return getattr(augmentation, name)
        target = target_of(augmentation)
        if isinstance(target, type) and issubclass(target, SquareCrop):
            return augmentation.get(name, default)
    return default


def choose(cfg: DictConfig, split: Split, workers: int = 1) -> None:
    """Fill in `dataset.plan`. Each choice follows from the config's values so far, which may be the user's own."""
    plan = cfg.dataset.plan
    capacity = Capacity.of(cfg.train.device, amp=cfg.train.amp.enabled, workers=workers)
    needs = Needs.of(split, zoom=1 / _crop_setting(cfg, "scale", [1])[0])
    plan.long_side = long_side(needs, capacity)

    side = cfg.image_size.long_side
    plan.crop_fraction = crop_fraction(needs, capacity, side)

    crop = side * _crop_setting(cfg, "fraction", 1)
    batch_size = cfg.dataloader.train.total_batch_size
    plan.steps = steps(
        split, capacity, least=plan.least_steps, budget=plan.budget_steps, crop=crop, batch_size=batch_size
    )
    plan.eval_period = max(_USUAL.eval_period, cfg.train.max_iter // _MOST_EVALUATIONS)


def keep(cfg: DictConfig, earlier: dict[str, Any]) -> None:
    """A resumed run keeps its `earlier` settings, by dotted key, whatever machine it has moved to."""
    plan = cfg.dataset.plan
    plan.long_side = earlier["image_size.long_side"]
    plan.crop_fraction = earlier.get("dataset.plan.crop_fraction", plan.crop_fraction)
    plan.steps = earlier["train.max_iter"]
    plan.eval_period = earlier["train.eval_period"]


def announce(cfg: DictConfig, split: Split) -> None:
    chosen = []
    if OmegaConf.is_interpolation(cfg.image_size, "long_side"):
        chosen.append(f"image_size.long_side={cfg.image_size.long_side}")
    if OmegaConf.is_interpolation(cfg.train, "max_iter"):
        epochs = cfg.train.max_iter / epoch(split, cfg.dataloader.train.total_batch_size)
        chosen.append(f"train.max_iter={cfg.train.max_iter} ({epochs:.0f} epochs)")
    if chosen:
        logger.info("Chosen for this dataset and device, unless you set them: %s", ", ".join(chosen))
