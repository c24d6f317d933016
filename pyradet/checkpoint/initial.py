"""Starting a model from ImageNet weights, from Detectron2's zoo, or from an earlier run."""

import logging
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.modeling import ResNet
from torch import Tensor

from ..errors import UserError, some
from ..modeling.detector import Detector, trunk_of
from ..modeling.resnet import from_torchvision
from ..modeling.timm_trunk import TimmTrunk
from .format import Checkpoint, load_torch_file
from .sources import resolve
from .zoo_pickle import read_zoo_pickle

logger = logging.getLogger(__name__)
_COCO_CLASSES = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]


def _read(path: Path) -> tuple[dict[str, Tensor], Checkpoint | None]:
    if path.suffix == ".pkl":
        return read_zoo_pickle(path), None
    if path.suffix == ".safetensors":
        try:
            return safetensors.torch.load_file(path), None
        except safetensors.SafetensorError as error:
            raise UserError(f"{path}: not a readable safetensors file ({error}).") from error
    content = load_torch_file(path)
    if isinstance(content, dict) and "format_version" in content:
        checkpoint = Checkpoint.parse(content, path)
        return checkpoint.model, checkpoint
    weights = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise UserError(f"{path}: the file is not a state dict.")
    return weights, None


def _check_preprocessing(model: Detector, expected: str, source: str) -> None:
    """The wrong convention loads without complaint, and gives wrong features."""
    if model.input_format != expected:
        raise UserError(
            f"{source}: these weights expect {expected} input, and the model takes {model.input_format}. "
            "Detectron2's zoo needs BGR, a pixel_std of 1 and stride_in_1x1=True; torchvision's and timm's weights "
            "need RGB, ImageNet's mean and std, and stride_in_1x1=False. Use a config that is made for them."
        )


def _layers(names: set[str]) -> str:
    return some(sorted({name.rpartition(".")[0] or name for name in names}), 8)


def initialise(model: Detector, source: str, classes: list[str]) -> list[str]:
    """Load what `source` has for the model, and return the names of the parameters that start afresh."""
    path = resolve(source, hub_file="model.safetensors", option="train.init_checkpoint=FILE")
    weights, checkpoint = _read(path)
    prefix, trunk = trunk_of(model)
    whole = any(name.startswith("backbone.") for name in weights)
    if checkpoint is not None:
        _check_preprocessing(model, checkpoint.config.get("input_format", "RGB"), source)
    elif path.suffix == ".pkl" or not whole:
        _check_preprocessing(model, "BGR" if path.suffix == ".pkl" else "RGB", source)
    if not whole:
        if isinstance(trunk, TimmTrunk):
            weights = trunk.adopt(weights, model.pixel_mean, model.pixel_std, source)
        elif isinstance(trunk, ResNet):
            weights = from_torchvision(weights)
        weights = {prefix + name: tensor for name, tensor in weights.items()}

    own = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith("num_batches_tracked")}
    shared = own.keys() & weights.keys()
    resized = {name for name in shared if own[name].shape != weights[name].shape}
    by_class = {name for name in shared if name.startswith(model.class_layers)}
    # A file without class names is taken for COCO's if it has as many.
    known = checkpoint.card.classes if checkpoint else _COCO_CLASSES if len(classes) == 80 else classes
    fresh = by_class if known != classes or resized & by_class else set()
    missing, unused = own.keys() - shared, {n for n in weights.keys() - shared if not n.endswith("num_batches_tracked")}
    # A deformable layer adds `sampling` to the trunk. Any other difference means another network.
    unfit = (resized - by_class) | {name for name in missing if name.startswith(prefix) and ".sampling." not in name}
    if isinstance(trunk, ResNet):
        unfit |= {name for name in unused if name.startswith(prefix)}
    if unfit:
        raise UserError(f"{source}: the weights do not fit this model, at {_layers(unfit)}. Use a matching config.")

    with torch.no_grad():
        for name in shared - fresh:
            own[name].copy_(weights[name])
    logger.info("Starting from %s", source)
    if fresh:
        logger.info("The classes differ, so these layers start afresh: %s", _layers(fresh))
    if whole and missing:
        logger.info("Not in the file, so new: %s", _layers(missing))
    if whole and unused:
        logger.info("Not in the model, so unused: %s", _layers(unused))
    return [name for name, _ in model.named_parameters() if name in missing or name in fresh]
