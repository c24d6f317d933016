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
from .preprocessing import DETECTRON2, TORCHVISION, Preprocessing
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


def _check_unrecorded(model: Detector, source: str, stated: str | None) -> None:
    """A whole detector's state dict does not say what it was trained on. Detectron2 writes such files."""
    if stated is not None:
        Preprocessing.of(model)._replace(input_format=stated).check(model, source)
        return
    cure = (
        "That is Detectron2's convention, which is assumed because the file records none. "
        f"If it was trained with this config's input, set train.init_format={model.input_format}."
    )
    DETECTRON2.check(model, source, cure)
    logger.info("%s does not record its input, and is taken to follow Detectron2's convention, BGR.", source)


def changed_meanings(model: Detector, earlier: Detector | None) -> dict[str, str]:
    """The layers whose outputs mean something else than in `earlier`, or than in the stock model, with how."""
    own = model.meanings()
    before = {} if earlier is None else earlier.meanings()
    changed = [prefix for prefix in own | before if own.get(prefix) != before.get(prefix)]
    usual = "the baseline's outputs"
    return {prefix: f"{before.get(prefix, usual)} there, and {own.get(prefix, usual)} here" for prefix in changed}


def _layers(names: set[str]) -> str:
    return some(sorted({name.rpartition(".")[0] or name for name in names}), 8)


def initialise(model: Detector, source: str, classes: list[str], stated_format: str | None = None) -> list[str]:
    """Load what `source` has for the model, and return the names of the parameters that start afresh.

    Args:
        stated_format: the channel order of a file that records none.
    """
    path = resolve(source, hub_file="model.safetensors", option="train.init_checkpoint=FILE")
    weights, checkpoint = _read(path)
    prefix, trunk = trunk_of(model)
    is_whole = any(name.startswith("backbone.") for name in weights)
    earlier = None if checkpoint is None else checkpoint.build(source)
    if earlier is not None:
        Preprocessing.of(earlier).check(model, source)
    elif path.suffix == ".pkl" and stated_format is None:
        DETECTRON2.check(model, source)
    elif is_whole:
        _check_unrecorded(model, source, stated_format)
    elif isinstance(trunk, TimmTrunk):  # timm records the mean and std, and `adopt` checks them
        Preprocessing.of(model)._replace(input_format="RGB").check(model, source)
    else:
        TORCHVISION.check(model, source)
    if not is_whole:
        if isinstance(trunk, TimmTrunk):
            weights = trunk.adopt(weights, model.pixel_mean, model.pixel_std, source)
        elif isinstance(trunk, ResNet):
            weights = from_torchvision(weights)
        weights = {prefix + name: tensor for name, tensor in weights.items()}

    own = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith("num_batches_tracked")}
    shared = own.keys() & weights.keys()
    missing = own.keys() - shared
    unused = {name for name in weights.keys() - shared if not name.endswith("num_batches_tracked")}
    resized = {name for name in shared if own[name].shape != weights[name].shape}
    by_class = {name for name in shared if name.startswith(model.class_layers)}
    # A file without class names is taken for COCO's if it has as many.
    known = checkpoint.card.classes if checkpoint else _COCO_CLASSES if len(classes) == 80 else classes
    other_classes = by_class if known != classes or resized & by_class else set()
    meanings = changed_meanings(model, earlier)
    other_meaning = {name for name in shared if name.startswith(tuple(meanings))}

    # A deformable layer adds `sampling`, and cannot do without it. Any other difference in the trunk is a misfit.
    unfit = resized - by_class
    unfit |= {name for name in missing if name.startswith(prefix) and ".sampling." not in name}
    unfit |= {name for name in unused if f"{name.partition('.sampling.')[0]}.weight" in shared}
    if isinstance(trunk, ResNet):
        unfit |= {name for name in unused if name.startswith(prefix)}
    if unfit:
        raise UserError(f"{source}: the weights do not fit this model, at {_layers(unfit)}. Use a matching config.")

    fresh = other_classes | other_meaning
    with torch.no_grad():
        for name in shared - fresh:
            # A new deformable layer's masks start at one half, so a plain kernel is doubled to give what it gave.
            becomes_deformable = name.endswith(".weight") and name.replace(".weight", ".sampling.weight") in missing
            own[name].copy_(weights[name] * (2 if becomes_deformable else 1))
    logger.info("Starting from %s", source)
    if other_classes:
        logger.info("The classes differ, so these layers start afresh: %s", _layers(other_classes))
    if other_meaning:
        difference = "; ".join(sorted(set(meanings.values())))
        logger.info("These layers have %s, so they start afresh: %s", difference, _layers(other_meaning))
    if is_whole and missing:
        logger.info("Not in the file, so new: %s", _layers(missing))
    if is_whole and unused:
        logger.info("Not in the model, so unused: %s", _layers(unused))
    return [name for name, _ in model.named_parameters() if name in missing or name in fresh]
