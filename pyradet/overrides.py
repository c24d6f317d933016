"""Setting a config's keys: from `key=value` on the command line, or from a dict in Python."""

import ast
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import UserError, suggest
from .modeling.migration import short_keys
from .nodes import flatten, literal, named_parameters, resolve, target_of

Overrides = Mapping[str, Any] | Iterable[str] | None
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class _Typed(NamedTuple):
    """A value from the command line, whose kind is that of the value that it replaces."""

    text: str


def _pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    pairs = []
    for override in overrides or ():
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{override!r} is not an override. Write key=value, such as train.max_iter=500.")
        pairs.append((key, _Typed(text)))
    return pairs


def _short_forms(cfg: DictConfig) -> dict[str, list[str]]:
    own = short_keys(target_of(cfg.get("model")))
    return {f"model.{key}": [f"model.{destination}" for destination in own[key]] for key in own}


def overridden_keys(cfg: DictConfig, overrides: Overrides) -> list[str]:
    """The keys that these overrides set, in full."""
    short_forms = _short_forms(cfg)
    return [full for key, _ in _pairs(overrides) for full in short_forms.get(key, [key])]


def apply_overrides(cfg: DictConfig, overrides: Overrides) -> None:
    for key, value in _pairs(overrides):
        for full in _short_forms(cfg).get(key, [key]):
            _set(cfg, full, value)


def _set(cfg: DictConfig, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = cfg
    try:
        for part in parents:
            node = node[int(part) if isinstance(node, ListConfig) else part]
        index = int(last) if isinstance(node, ListConfig) else last
        # An argument that the config leaves at its default may be set too.
        is_optional = target_of(node) is not None and last in named_parameters(node)
        current = node.get(index) if is_optional else node[index]
    except (LookupError, ValueError, TypeError):
        known = [*flatten(resolve(cfg)), *_short_forms(cfg)]
        raise UserError(f"Unknown config key {key}.{suggest(key, known)}") from None
    if isinstance(value, _Typed):
        value = _parse(value.text, current, key)
    elif isinstance(value, os.PathLike):
        value = literal(os.fspath(value))
    elif isinstance(value, str) and isinstance(current, int | float):  # "no" would be true
        value = _parse(value, current, key)
    elif isinstance(value, list | tuple):  # it may hold built objects, such as augmentations
        value = OmegaConf.create(list(value), flags={"allow_objects": True})
    try:
        node[index] = value
    except OmegaConfBaseException as error:
        raise UserError(f"{key}: {error}") from error


def _parse(text: str, current: Any, key: str) -> Any:
    """Read a value as the kind of thing that it replaces."""
    if text.startswith("${"):
        return text
    if isinstance(current, bool):
        if text.lower() not in _BOOLEANS:
            raise UserError(f"{key} is true or false, not {text!r}.")
        return _BOOLEANS[text.lower()]
    if text.lower() in ("none", "null"):
        return None
    if isinstance(current, str):
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return literal(text[1:-1] if is_quoted else text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        value = _BOOLEANS.get(text.lower(), literal(text))
    if isinstance(current, int | float) and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise UserError(f"{key} is a number, not {text!r}.")
    if isinstance(current, ListConfig) and not isinstance(value, list | tuple | int):
        raise UserError(f"{key} is a list, such as [1,2] or ['a','b'], not {text!r}.")
    return value
