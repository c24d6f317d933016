"""The only callables that a checkpoint may name, and the plain description of a model that it stores.

A name is `package.QualifiedName`, without the module, so that checkpoints survive code being moved.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

from detectron2 import modeling
from detectron2.layers import ShapeSpec
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone import fpn, resnet
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, MaskRCNNConvUpsampleHead
from detectron2.utils.registry import locate

from ..errors import UserError

F = TypeVar("F", bound=Callable[..., Any])
_TARGETS: dict[str, Callable[..., Any]] = {}


def name_of(target: Any) -> str:
    target = locate(target) if isinstance(target, str) else target
    return f"{target.__module__.partition('.')[0]}.{target.__qualname__}"


def buildable(target: F) -> F:
    """Let checkpoints build this class or function. Whatever its arguments, it must only construct a model part."""
    _TARGETS[name_of(target)] = target
    return target


for _part in (
    ShapeSpec,
    resnet.ResNet,
    resnet.ResNet.make_default_stages,
    resnet.BasicStem,
    fpn.FPN,
    fpn.LastLevelMaxPool,
    fpn.LastLevelP6P7,
    RPN,
    StandardRPNHead,
    DefaultAnchorGenerator,
    Matcher,
    Box2BoxTransform,
    ROIPooler,
    modeling.StandardROIHeads,
    modeling.FastRCNNOutputLayers,
    FastRCNNConvFCHead,
    MaskRCNNConvUpsampleHead,
):
    buildable(_part)


@cache
def _import_projects() -> None:
    for project in entry_points(group="pyradet.projects"):
        project.load()


def map_targets(node: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts and lists, with each `_target_` converted."""
    if isinstance(node, dict):
        return {
            key: convert(value) if key == "_target_" else map_targets(value, convert) for key, value in node.items()
        }
    if isinstance(node, list | tuple):
        return [map_targets(item, convert) for item in node]
    if not isinstance(node, str | int | float | None):
        raise UserError(
            f"The config holds {node!r}, which cannot be saved. Write it as LazyCall({type(node).__name__})."
        )
    return node


def describe(config: dict[str, Any]) -> dict[str, Any]:
    """A resolved LazyConfig model as plain data."""

    def name(target: Any) -> str:
        target = locate(target) if isinstance(target, str) else target
        if target not in _TARGETS.values():
            raise UserError(
                f"A checkpoint could not rebuild {name_of(target)}. Mark it with @pyradet.modeling.buildable."
            )
        return name_of(target)

    return map_targets(config, name)


def lookup(name: Any) -> Callable[..., Any]:
    if not isinstance(name, str) or name not in _TARGETS:
        _import_projects()
    if not isinstance(name, str) or name not in _TARGETS:
        raise UserError(
            f"its model needs {name!r}, which is not a registered model part. If that is your own class, "
            "import it first or list its package under the `pyradet.projects` entry point"
        )
    return _TARGETS[name]


def build(description: dict[str, Any]) -> Any:
    """The inverse of `describe`. Nothing is imported by name, and no `${...}` is resolved."""

    def construct(node: Any) -> Any:
        if isinstance(node, list):
            return [construct(item) for item in node]
        if not isinstance(node, dict):
            return node
        arguments = {key: construct(value) for key, value in node.items() if key != "_target_"}
        return lookup(node["_target_"])(**arguments) if "_target_" in node else arguments

    return construct(description)
