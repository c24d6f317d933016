"""Evaluating weights that already exist."""

import copy
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint, mismatch
from ..config import flatten, resolve
from ..errors import UserError
from ..modeling import registry

logger = logging.getLogger(__name__)


def check_architecture(cfg: DictConfig, checkpoint: Checkpoint, source: object) -> None:
    """Refuse a checkpoint whose tensors are not those of the config's model, given the checkpoint's classes."""
    cfg = copy.deepcopy(cfg)
    cfg.dataset.num_classes = len(checkpoint.card.classes)
    differences = []
    for cfg.dataset.has_masks in (False, True):  # a model trained on boxes alone has no mask head
        with torch.device("meta"):
            differences.append(mismatch(registry.build(registry.describe(resolve(cfg.model))), checkpoint.model))
    if all(differences):
        raise UserError(
            f"{source}: the weights do not fit the config's model ({min(differences, key=len)}). "
            "Use the config and overrides that trained them; the run's config.yaml has both."
        )


def load_trained(cfg: DictConfig, path: Path, overridden: Collection[str], device: str) -> tuple[Any, Card]:
    """The model as it was trained, but for the keys that the command line overrides. `cfg` takes its image size."""
    if path.suffix.lower() == ".onnx":
        from ..inference.opening import open_onnx

        model: Any = open_onnx(path)
        card: Card = model.header
        cfg.model.input_format = "RGB"
    else:
        checkpoint = Checkpoint.read(path)
        check_architecture(cfg, checkpoint, path)
        _override(checkpoint.config, registry.describe(resolve(cfg.model)), overridden)
        model, card = checkpoint.build(path), checkpoint.card
        model.to(device, memory_format=torch.channels_last)
        cfg.model.input_format = model.input_format
    for side in ("long_side", "short_side"):
        if f"image_size.{side}" not in overridden and cfg.image_size[side] != getattr(card, side):
            logger.info("Using image_size.%s=%s, as the model was trained.", side, getattr(card, side))
            cfg.image_size[side] = getattr(card, side)
    return model, card


def _override(trained: dict[str, Any], wanted: dict[str, Any], overridden: Collection[str]) -> None:
    if "model.max_detections" not in overridden:  # the data may be more crowded than what it was trained on
        wanted["max_detections"] = trained["max_detections"] = max(trained["max_detections"], wanted["max_detections"])
    for key in overridden:
        if key.startswith("model."):
            *parents, last = key.split(".")[1:]
            source, target = wanted, trained
            for part in parents:
                source, target = source[part], target[part]
            target[last] = source[last]
    kept, asked = flatten(trained), flatten(wanted)
    for key in kept.keys() & asked.keys():
        if kept[key] != asked[key] and not key.endswith(("num_classes", "with_masks")):
            logger.info("Using model.%s=%s, as the model was trained.", key, kept[key])
