"""Reading the nodes of a LazyConfig."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from detectron2.utils.registry import locate
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import UserError, suggest


def resolve(node: Any) -> Any:
    """Plain dicts and lists, with every `${...}` filled in."""
    try:
        return OmegaConf.to_container(node, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"The config cannot be resolved: {error}") from error


def literal(text: str) -> str:
    """Text that OmegaConf will not interpolate."""
    return text.replace("${", r"\${")


def flatten(node: Any, path: str = "") -> dict[str, Any]:
    """Nested dicts as one dict with dotted keys."""
    if not isinstance(node, dict):
        return {path[:-1]: node}
    return {name: value for key, child in node.items() for name, value in flatten(child, f"{path}{key}.").items()}


def target_of(node: Any) -> Any:
    """What a LazyCall calls, or None for any other node."""
    target = node.get("_target_") if isinstance(node, Mapping) else None
    if not isinstance(target, str):
        return target
    try:
        return locate(target)
    except Exception:  # Hydra, which it falls back on, raises several kinds
        raise UserError(f"The config calls {target}, which cannot be imported.") from None


def parameters_of(node: Any) -> list[str] | None:
    """The keywords that a LazyCall's target accepts, or None if it accepts any."""
    parameters = inspect.signature(target_of(node)).parameters
    return None if any(item.kind is item.VAR_KEYWORD for item in parameters.values()) else list(parameters)


def named_parameters(node: Any) -> list[str]:
    """The keywords that a LazyCall's target spells out."""
    parameters = inspect.signature(target_of(node)).parameters.values()
    return [item.name for item in parameters if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]


def check_keys(keys: Iterable[str], allowed: Iterable[str], path: str) -> None:
    allowed = list(allowed)
    for key in keys:
        if key not in allowed:
            raise UserError(f"Unknown config key {path}{key}.{suggest(path + key, (path + name for name in allowed))}")


def check_calls(node: Any, path: str = "") -> None:
    """Refuse any keyword that its LazyCall's target would not accept."""
    if isinstance(node, dict) and "_target_" in node and (allowed := parameters_of(node)) is not None:
        check_keys(node.keys() - {"_target_"}, [*allowed, *getattr(target_of(node), "short_keys", ())], path)
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, value in children:
        check_calls(value, f"{path}{key}.")
