"""The configs and trained models that ship with pyradet, through the same three functions as `detectron2.model_zoo`."""

import os

import torch
from detectron2.config import LazyConfig
from omegaconf import DictConfig

from .checkpoint.format import Checkpoint
from .checkpoint.zoo import find_weights
from .checkpoint.zoo.entries import ENTRIES
from .config import CONFIGS, zoo_names
from .engine.adopt import check_architecture
from .errors import UserError, suggest
from .modeling import Detector, registry
from .nodes import resolve


def _config_of(name: str) -> str:
    return ENTRIES[name].configs[0] if name in ENTRIES else name


def _entry_of(name: str) -> str:
    """The name of the trained model that has this name or this config."""
    for entry_name, entry in ENTRIES.items():
        if name in (entry_name, *entry.configs):
            return entry_name
    trained = ", ".join(config for entry in ENTRIES.values() for config in entry.configs)
    raise UserError(
        f"The zoo has no trained weights for {name}, only for {trained}. Train it, "
        "or pass a checkpoint's path, URL or hf://OWNER/REPO as `weights`."
    )


def get_config_file(config_path: str) -> str:
    """The installed path of a config such as `mft_R18.py`, or of a trained model's, such as `mft_voc`."""
    file = CONFIGS / _config_of(config_path)
    if not file.is_file():
        raise UserError(f"{config_path} is not in the model zoo.{suggest(config_path, [*zoo_names(), *ENTRIES])}")
    return str(file)


def get_config(config_path: str, trained: bool = False) -> DictConfig:
    """The LazyConfig. Its `train.init_checkpoint` names the recipe's starting weights, or the trained ones."""
    cfg = LazyConfig.load(get_config_file(config_path))
    if trained:
        name = _entry_of(config_path)
        cfg.train.init_checkpoint = name
        cfg.dataset.num_classes = len(ENTRIES[name].card.classes)
    return cfg


def get(
    config_path: str, trained: bool = False, device: str | None = None, *, weights: str | os.PathLike[str] | None = None
) -> Detector:
    """The config's model, with random weights, the zoo's, or those of a checkpoint that was trained from it.

    Args:
        trained: take the zoo's weights. The model takes their classes, and is in eval mode.
        device: a GPU where there is one, unless given.
        weights: likewise take a checkpoint's, by path, URL or `hf://OWNER/REPO[/FILE]`.
    """
    cfg = get_config(config_path)
    source = _entry_of(config_path) if trained and weights is None else weights
    if source is None:
        model = registry.build(registry.describe(resolve(cfg.model)))
    else:
        checkpoint = Checkpoint.read(find_weights(source, hub_file="model_final.pth", option="`weights`"))
        check_architecture(cfg, checkpoint, source)
        model = checkpoint.build(source)
    return model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
