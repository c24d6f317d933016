"""The input size, length and strength of a run that suit a training split, a device and the time allowed.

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
from ..nodes import resolve, target_of
from .options import Plan, read_section
from .precision import has_bfloat16

logger = logging.getLogger(__name__)

_LEAST_EPOCHS = 5
_MOST_EVALUATIONS = 20
_USUAL_BATCH = 4
_USUAL = Plan()  # the least size, the largest share of it that a crop covers, and so the crop that steps are counted in
_USUAL_CROP = _USUAL.long_side * _USUAL.crop_fraction
_FLOAT32_SPEED = 0.6  # beside bfloat16
_USUAL_MINUTES = 15
_MOST_EPOCHS = 300
_MOST_ENLARGEMENT = 1.25
_HEADROOM = 2.5  # how much faster than its kind a machine may be. Under `train.max_minutes` the clock ends the run.
_UNFREEZING_EFFORT = 2.5  # from which a trunk's early stages learn too
_UNFROZEN_COST = 0.2  # what each of them adds to a step
_MANY_EPOCHS = 40  # from which a model would learn its images by heart
_LONG_RUN = Plan(scale=[0.6, 1.5], colour=0.4, ema_decay=0.999)
_AMPLE_OBJECT = 32  # pixels, beyond which a larger input gains nothing


class Capacity(NamedTuple):
    """What a device can afford."""

    small_object: float  # pixels that the lower-quartile object should measure; in a short run, more learns less
    long_side: int  # at most
    crops: tuple[int, int]  # the least and the most
    epochs: int  # at most
    effort: float  # the work, as a multiple of a quarter of an hour's on two cores in bfloat16
    enlargement: float = 1.0  # the most by which images are scaled up, for the sake of small objects

    @classmethod
    def of(cls, device: str, *, amp: bool, workers: int = 1) -> "Capacity":
        """From the kind of device, not from a timing, so that a machine always makes the same choice."""
        if torch.device(device).type == "cuda":
            return cls(
                small_object=_AMPLE_OBJECT,
                long_side=1024,
                crops=(1024, 1024),
                epochs=100,
                effort=50.0,
                enlargement=_MOST_ENLARGEMENT,
            )
        # Workers share out the machine's threads, unless the environment gives each its own number.
        threads = torch.get_num_threads()
        threads = threads * workers if "OMP_NUM_THREADS" in os.environ else max(threads, workers)
        speed = math.sqrt(threads / 2) * (1 if amp and has_bfloat16() else _FLOAT32_SPEED)
        return cls(small_object=16, long_side=640, crops=(256, 320), epochs=30, effort=speed)

    def given(self, minutes: float) -> "Capacity":
        """With more time than usual. Pixels grow as its square root, so that a run also gets more steps."""
        factor = minutes / _USUAL_MINUTES
        growth = min(2.0, factor**0.25)  # along a side
        return Capacity(
            small_object=min(_AMPLE_OBJECT, self.small_object * growth),
            long_side=min(1024, round(self.long_side * growth)),
            crops=(min(1024, round(self.crops[0] * growth**0.5)), min(1024, round(self.crops[1] * growth))),
            epochs=min(_MOST_EPOCHS, round(self.epochs * factor)),
            effort=self.effort * factor,
            enlargement=min(_MOST_ENLARGEMENT, self.enlargement * growth),
        )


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
    side = min(wanted, needs.long_side * capacity.enlargement, capacity.long_side, fits_crop)
    return max(_USUAL.long_side, int(side) // 32 * 32)


def zoomed_side(needs: Needs, training_side: int, zoom: float) -> int:
    """The size to predict at. Small objects gain from more pixels there, which cost the training nothing."""
    side = min(training_side * zoom, _AMPLE_OBJECT / needs.small_object)
    return max(training_side, int(side) // 32 * 32)


def crop_fraction(needs: Needs, capacity: Capacity, side: int) -> float:
    """The share of `side` that a crop covers: the device's least crop, or more to hold the large objects."""
    return min(_USUAL.crop_fraction, max(needs.least_fraction, capacity.crops[0] / side))


def epoch(split: Split, batch_size: int) -> int:
    return math.ceil(len(split) / batch_size)


def steps(split: Split, capacity: Capacity, *, least: int, budget: float, crop: float, batch_size: int) -> int:
    """As many as take the time of `budget` usual steps on two cores in bfloat16, within limits on the epochs."""
    per_epoch = epoch(split, batch_size)
    step_cost = (crop / _USUAL_CROP) ** 2 * batch_size / _USUAL_BATCH
    affordable = round(budget * capacity.effort / step_cost)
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
    recipe = read_section(resolve(plan), Plan, "dataset.plan")
    capacity = Capacity.of(cfg.train.device, amp=cfg.train.amp.enabled, workers=workers)
    budget = float(recipe.budget_steps)
    minutes = cfg.train.max_minutes
    if minutes is not None and minutes > _USUAL_MINUTES:
        capacity = capacity.given(minutes)
        budget *= _HEADROOM
    capacity = capacity._replace(small_object=capacity.small_object * recipe.detail)

    needs = Needs.of(split, zoom=1 / _crop_setting(cfg, "scale", [1])[0])
    training_side = long_side(needs, capacity)
    plan.long_side = zoomed_side(needs, training_side, recipe.zoom)
    side = cfg.image_size.long_side
    zoom = side / training_side if OmegaConf.is_interpolation(cfg.image_size, "long_side") else 1
    plan.crop_fraction = crop_fraction(needs, capacity, round(side / zoom)) / zoom

    plan.trainable = recipe.late_stages
    if capacity.effort >= _UNFREEZING_EFFORT:
        plan.trainable = recipe.early_stages + recipe.late_stages
        budget /= 1 + _UNFROZEN_COST * len(recipe.early_stages)
    crop = side * _crop_setting(cfg, "fraction", 1)
    batch_size = cfg.dataloader.train.total_batch_size
    plan.steps = steps(split, capacity, least=recipe.least_steps, budget=budget, crop=crop, batch_size=batch_size)
    plan.eval_period = max(_USUAL.eval_period, cfg.train.max_iter // _MOST_EVALUATIONS)

    # The least length makes many epochs of a small dataset, in a run that is still too short for harder images.
    is_long = cfg.train.max_iter >= max(_MANY_EPOCHS * epoch(split, batch_size), 2 * recipe.budget_steps)
    settings = _LONG_RUN if is_long else recipe
    plan.scale = [round(factor * zoom, 6) for factor in settings.scale]
    plan.colour = settings.colour
    plan.ema_decay = settings.ema_decay


def keep(cfg: DictConfig, earlier: dict[str, Any]) -> None:
    """A resumed run keeps its `earlier` settings, by dotted key, whatever machine it has moved to."""
    plan = cfg.dataset.plan
    plan.long_side = earlier["image_size.long_side"]
    for key in ("crop_fraction", "trainable", "scale", "colour", "ema_decay"):
        plan[key] = earlier.get(f"dataset.plan.{key}", getattr(_USUAL, key))
    plan.steps = earlier["train.max_iter"]
    plan.eval_period = earlier["train.eval_period"]


def announce(cfg: DictConfig, split: Split) -> None:
    chosen = []
    if OmegaConf.is_interpolation(cfg.image_size, "long_side"):
        chosen.append(f"image_size.long_side={cfg.image_size.long_side}")
    if OmegaConf.is_interpolation(cfg.train, "max_iter"):
        epochs = cfg.train.max_iter / epoch(split, cfg.dataloader.train.total_batch_size)
        chosen.append(f"train.max_iter={cfg.train.max_iter} ({epochs:.0f} epochs)")
    plan = cfg.dataset.plan
    if plan.get("colour") == _LONG_RUN.colour:
        chosen.append("stronger augmentation")
    if OmegaConf.is_interpolation(cfg.train, "ema_decay") and cfg.train.ema_decay:
        chosen.append(f"train.ema_decay={cfg.train.ema_decay}")
    if plan.get("trainable"):
        chosen.append(f"a trunk that learns in {' + '.join(plan.trainable)}")
    if chosen:
        logger.info("Chosen for this dataset and device, unless you set them: %s", ", ".join(chosen))
