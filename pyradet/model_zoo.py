"""The configs that ship with pyradet, through the same three functions as `detectron2.model_zoo`."""

import os

import torch
from detectron2.config import LazyConfig
from omegaconf import DictConfig

from .checkpoint.format import Checkpoint
from .checkpoint.sources import resolve as resolve_weights
from .config import CONFIGS, zoo_names
from .engine.adopt import check_architecture
from .errors import UserError, suggest
from .modeling import Detector, registry
from .nodes import resolve


def _refuse_trained(config_path: str, trained: bool) -> None:
    if trained:
        raise UserError(
            f"No COCO-trained weights are published for {config_path}. Train it, "
            "or pass a checkpoint's path, URL or hf://OWNER/REPO as `weights`."
        )


def get_config_file(config_path: str) -> str:
    """The installed path of a config such as `mft_R18.py`."""
    if not (CONFIGS / config_path).is_file():
        raise UserError(f"{config_path} is not in the model zoo.{suggest(config_path, zoo_names())}")
    return str(CONFIGS / config_path)


def get_config(config_path: str, trained: bool = False) -> DictConfig:
    """The LazyConfig. Its `train.init_checkpoint` names the weights that its recipe starts from."""
    _refuse_trained(config_path, trained)
    return LazyConfig.load(get_config_file(config_path))


def get(
    config_path: str, trained: bool = False, device: str | None = None, *, weights: str | os.PathLike[str] | None = None
) -> Detector:
    """The config's model, with random weights or those of a checkpoint that was trained from it.

    Args:
        device: a GPU where there is one, unless given.
        weights: a checkpoint's path, URL or `hf://OWNER/REPO[/FILE]`. The model takes its classes, and is in eval mode.
    """
    cfg = get_config(config_path, trained and weights is None)
    if weights is None:
        model = registry.build(registry.describe(resolve(cfg.model)))
    else:
        checkpoint = Checkpoint.read(resolve_weights(weights, hub_file="model_final.pth", option="`weights`"))
        check_architecture(cfg, checkpoint, weights)
        model = checkpoint.build(weights)
    return model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
