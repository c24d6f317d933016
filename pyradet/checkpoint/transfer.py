"""Putting a `Start` into a model: what fits is copied, classes carry over by name, and the rest is new."""

import logging
from collections.abc import Collection

import torch
from detectron2.modeling import ResNet

from ..errors import UserError, some
from ..modeling import Frozen
from ..modeling.detector import Detector, trunk_of
from . import classes as class_rows
from .adapters import Start
from .adapters.common import Weights

logger = logging.getLogger(__name__)


def changed_meanings(own: dict[str, str], before: dict[str, str]) -> dict[str, str]:
    """The layers whose `Detector.meanings` differ, with how."""
    changed = [prefix for prefix in own | before if own.get(prefix) != before.get(prefix)]
    usual = "the baseline's outputs"
    return {prefix: f"{before.get(prefix, usual)} there, and {own.get(prefix, usual)} here" for prefix in changed}


def _layers(names: Collection[str]) -> str:
    return some(sorted({name.rpartition(".")[0] or name for name in names}), 8)


def _without_counts(weights: Weights) -> Weights:
    return {name: tensor for name, tensor in weights.items() if not name.endswith("num_batches_tracked")}


def _check_fit(model: Detector, own: Weights, given: Weights, source: str) -> None:
    """A deformable layer adds `sampling`, and cannot do without it. Any other difference in the trunk is a misfit."""
    prefix, trunk = trunk_of(model)
    shared = own.keys() & given.keys()
    unused = given.keys() - shared
    unfit = {
        name for name in shared if own[name].shape != given[name].shape and not name.startswith(model.class_layers)
    }
    # A frozen layer that the file lacks would stay random.
    frozen = tuple(f"{name}." for name, module in model.named_modules() if isinstance(module, Frozen))
    unfit |= {name for name in own.keys() - shared if name.startswith((prefix, *frozen)) and ".sampling." not in name}
    unfit |= {name for name in unused if f"{name.partition('.sampling.')[0]}.weight" in shared}
    if isinstance(trunk, ResNet):
        unfit |= {name for name in unused if name.startswith(prefix)}
    if unfit:
        raise UserError(f"{source}: the weights do not fit this model, at {_layers(unfit)}. Use a matching config.")


def _class_layers(model: Detector, own: Weights, given: Weights, start: Start, classes: list[str]) -> Weights:
    """Those of `given` that can serve the model's classes, with their rows in its order."""
    if start.classes is None:
        fits = all(tensor.shape == own[name].shape for name, tensor in given.items())
        if given and fits:
            logger.info("The file names no classes and has as many as the data, so they are taken to be the same.")
        return given if fits else {}

    places = class_rows.match(classes, start.classes)
    carried = {}
    for name, tensor in given.items():
        is_score_bias = name.startswith(model.score_layers or model.class_layers) and name.endswith(".bias")
        rows = class_rows.carry(
            tensor, places, earlier_count=len(start.classes), rows=len(own[name]), is_score_bias=is_score_bias
        )
        if rows is not None and rows.shape == own[name].shape:
            carried[name] = rows
    if carried and classes != start.classes:
        _report_classes(classes, start.classes, places)
    return carried


def _report_classes(classes: list[str], earlier: list[str], places: list[int | None]) -> None:
    kept = []
    new = []
    for name, place in zip(classes, places, strict=True):
        if place is None:
            new.append(name)
        else:
            kept.append(name if name == earlier[place] else f"{name} (as {earlier[place]})")
    logger.info("Classes that carry over: %s. New: %s.", some(kept, 8) or "none", some(new, 8) or "none")


def transfer(model: Detector, start: Start, classes: list[str], source: str) -> list[str]:
    """Load `start`, and return the names of the parameters that have something new to learn."""
    start.preprocessing.check(model, source, start.cure)
    own = _without_counts(model.state_dict())
    given = _without_counts(start.weights)
    _check_fit(model, own, given, source)
    logger.info("Starting from %s: %s.", source, start.kind)

    missing = own.keys() - given.keys()
    unused = given.keys() - own.keys()
    loaded = {name: tensor for name, tensor in given.items() if name in own}
    by_class = {name: loaded.pop(name) for name in list(loaded) if name.startswith(model.class_layers)}
    loaded |= _class_layers(model, own, by_class, start, classes)
    other_classes = by_class.keys() - loaded.keys()
    meanings = changed_meanings(model.meanings(), start.meanings)
    other_meaning = {name for name in loaded if name.startswith(tuple(meanings))}

    with torch.no_grad():
        for name, tensor in (loaded | start.neutral).items():
            # A new deformable layer's masks start at one half, so a plain kernel is doubled to give what it gave.
            becomes_deformable = name.endswith(".weight") and name.replace(".weight", ".sampling.weight") in missing
            if name not in other_meaning:
                own[name].copy_(tensor * (2 if becomes_deformable else 1))

    if other_classes:
        logger.info("The classes differ, so these layers start afresh: %s", _layers(other_classes))
    if other_meaning:
        difference = "; ".join(sorted(set(meanings.values())))
        logger.info("These layers have %s, so they start afresh: %s", difference, _layers(other_meaning))
    if missing and not start.is_trunk:
        logger.info("Not in the file, so new: %s", _layers(missing))
    if unused and not start.is_trunk:
        logger.info("Not in the model, so unused: %s", _layers(unused))

    new = missing | other_classes | other_meaning
    if start.classes is not None and None in class_rows.match(classes, start.classes):
        new |= by_class.keys()
    return [name for name, _ in model.named_parameters() if name in new]
