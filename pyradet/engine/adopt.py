"""Making a config describe a model that has already been trained."""

import copy
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint, mismatch
from ..checkpoint.header import is_export, read_header
from ..errors import UserError
from ..modeling import registry
from ..nodes import flatten, literal, resolve

logger = logging.getLogger(__name__)


def check_architecture(cfg: DictConfig, checkpoint: Checkpoint, source: object) -> None:
    """Refuse a checkpoint whose tensors are not those of the config's model, given the checkpoint's classes."""
    cfg = copy.deepcopy(cfg)
    cfg.dataset.num_classes = len(checkpoint.card.classes)
    if cfg.model.get("second_look") and not checkpoint.config.get("second_look"):  # it is an optional part
        cfg.model.second_look = None
    differences = []
    for has_masks in (False, True):  # a model trained on boxes alone has no mask head
        cfg.dataset.has_masks = has_masks
        with torch.device("meta"):
            model = registry.build(registry.describe(resolve(cfg.model)))
        differences.append(mismatch(model, checkpoint.model))
    if all(differences):
        raise UserError(
            f"{source}: the weights do not fit the config's model ({min(differences, key=len)}). "
            "Use the config and overrides that trained them; the run's config.yaml has both."
        )


def adopt_model(cfg: DictConfig, path: Path, overridden: Collection[str]) -> None:
    """In place: the model and the image size become those that were trained, but for the keys that are overridden."""
    cfg.train.init_checkpoint = literal(str(path))
    if is_export(path):
        header = read_header(path.read_bytes(), path)
        if header.input_size is not None:
            raise UserError(f"{path} has a fixed size, unlike a config. Use `pyradet evaluate DATA MODEL`.")
        card: Card = header
        cfg.model.input_format = "RGB"
    else:
        checkpoint = Checkpoint.read(path)
        card = checkpoint.card
        check_architecture(cfg, checkpoint, path)
        _override(checkpoint.config, registry.describe(resolve(cfg.model)), overridden)
        cfg.model = OmegaConf.create(_as_config(checkpoint.config), flags={"allow_objects": True})
    for side in ("long_side", "short_side"):
        if f"image_size.{side}" not in overridden and cfg.image_size[side] != getattr(card, side):
            logger.info("Using image_size.%s=%s, as the model was trained.", side, getattr(card, side))
            cfg.image_size[side] = getattr(card, side)


def _as_config(node: Any) -> Any:
    """A checkpoint's description as LazyCalls. It can name only registered parts, and refer to nothing."""
    if isinstance(node, dict):
        return {key: registry.lookup(value) if key == "_target_" else _as_config(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_as_config(item) for item in node]
    return literal(node) if isinstance(node, str) else node


def _override(trained: dict[str, Any], wanted: dict[str, Any], overridden: Collection[str]) -> None:
    """In place: copy the overridden keys from the config's description of the model to the checkpoint's."""
    if "model.max_detections" not in overridden:  # the data may be more crowded than what it was trained on
        wanted["max_detections"] = trained["max_detections"] = max(trained["max_detections"], wanted["max_detections"])
    for key in overridden:
        if key.startswith("model."):
            *parents, last = key.split(".")[1:]
            source = wanted
            target = trained
            for part in parents:
                source = source[part]
                target = target[part]
            target[last] = source[last]
    kept = flatten(trained)
    asked = flatten(wanted)
    for key in sorted(kept.keys() & asked.keys()):
        if kept[key] != asked[key] and not key.endswith(("num_classes", "with_masks")):
            logger.info("Using model.%s=%s, as the model was trained.", key, kept[key])
