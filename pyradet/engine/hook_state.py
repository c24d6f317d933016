"""Hooks' own state in a checkpoint, which may hold only tensors and plain data."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from detectron2.engine import HookBase
from torch import Tensor

from ..errors import UserError


def _named(hooks: Sequence[HookBase]) -> Iterator[tuple[str, HookBase]]:
    """By class, as in Detectron2, and by order among those of one class."""
    seen: Counter[str] = Counter()
    for hook in hooks:
        name = type(hook).__qualname__
        seen[name] += 1
        yield f"{name} {seen[name]}", hook


def _plain(value: Any, owner: str) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {_plain(key, owner): _plain(item, owner) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_plain(item, owner) for item in value)
    if isinstance(value, Tensor) or type(value) in (str, int, float, bool, type(None)):
        return value
    kind = type(value).__name__
    raise UserError(f"{owner}.state_dict() holds a {kind}. A checkpoint can hold only tensors and plain data.")


def hook_states(hooks: Sequence[HookBase]) -> dict[str, Any]:
    states = {name: _plain(hook.state_dict(), type(hook).__qualname__) for name, hook in _named(hooks)}
    return {name: state for name, state in states.items() if state}


def load_hook_states(hooks: Sequence[HookBase], states: Mapping[str, Any]) -> None:
    for name, hook in _named(hooks):
        if name in states:
            hook.load_state_dict(states[name])
