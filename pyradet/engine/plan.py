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

_LARGE_OBJECT = 0.95  # the quantile of objects that a crop must hold...
_ROOM = 1.25  # ...at the largest scale that augmentation draws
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


def _sides(split: Split) -> np.ndarray:
    """Each object's width and height, as shares of its image's long side."""
    objects = split.objects[~split.objects["crowd"]] if not split.objects["crowd"].all() else split.objects
    return (objects["box"][:, 2:] - objects["box"][:, :2]) / split.sizes[objects["image"]].max(1, keepdims=True)


def _least_fraction(split: Split) -> float:
    return min(_USUAL.crop_fraction, _ROOM * float(np.quantile(_sides(split).max(1), _LARGE_OBJECT)))


def long_side(split: Split, capacity: Capacity) -> int:
    """Enough for the small objects, unless the images lack the detail or the large objects would outgrow the crop."""
    small = float(np.quantile(np.sqrt(_sides(split).prod(1)), 0.25))
    limits = (np.median(split.sizes.max(1)), capacity.long_side, capacity.crops[1] / _least_fraction(split))
    return max(_USUAL.long_side, int(min(capacity.small_object / small, *limits)) // 32 * 32)


def crop_fraction(split: Split, capacity: Capacity, side: int) -> float:
    return min(_USUAL.crop_fraction, max(_least_fraction(split), capacity.crops[0] / side))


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
    plan.long_side = long_side(split, capacity)
    side = cfg.image_size.long_side  # the user's own, if there is one
    plan.crop_fraction = crop_fraction(split, capacity, side)
    cost = {"crop": side * plan.crop_fraction, "batch_size": cfg.dataloader.train.total_batch_size}
    plan.steps = steps(split, capacity, least=plan.least_steps, budget=plan.budget_steps, **cost)
    plan.eval_period = max(_USUAL.eval_period, cfg.train.max_iter // _MOST_EVALUATIONS)


def announce(cfg: DictConfig, split: Split) -> None:
    epochs = cfg.train.max_iter / epoch(split, cfg.dataloader.train.total_batch_size)
    notes = {
        "image_size.long_side": f"{cfg.image_size.long_side}",
        "train.max_iter": f"{cfg.train.max_iter} ({epochs:.0f} epochs)",
        "model.max_detections": f"{cfg.model.max_detections}",
    }
    chosen = []
    for key, note in notes.items():
        section, name = key.split(".")
        if OmegaConf.is_interpolation(cfg[section], name):
            chosen.append(f"{key}={note}")
    if chosen:
        logger.info("Chosen for this dataset and device, unless you set them: %s", ", ".join(chosen))
