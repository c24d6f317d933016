"""LazyConfig files and `key=value` overrides, with mistakes caught before anything is built."""

import ast
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import LazyConfig, instantiate
from detectron2.utils.file_io import PathManager
from detectron2.utils.registry import locate
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import UserError, suggest
from .modeling.registry import map_targets
from .saved_config import relink

PathManager.set_logging(False)  # iopath's telemetry, which also prints a traceback on first use

_PACKAGE = Path(__file__).parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def zoo_names() -> list[str]:
    names = (file.relative_to(CONFIGS).as_posix() for file in CONFIGS.rglob("*.py"))
    return sorted(name for name in names if not name.startswith("common/"))


def find_config(name: str | Path) -> Path:
    """A file, or a name in the zoo such as `finetune/mft_R18.py`."""
    for path in (Path(name), CONFIGS / str(name).removeprefix("configs/")):
        if path.is_file():
            return path
    raise UserError(f"{name}: no such config file.{suggest(str(name), zoo_names())}")


def load_config(name: str | Path, overrides: Iterable[str] = ()) -> DictConfig:
    """A config is a program, YAML included, since it names callables: load only those that you trust."""
    file = find_config(name)
    try:
        if file.suffix == ".py":
            cfg = LazyConfig.load(str(file))
        else:
            cfg = OmegaConf.create(relink(yaml.safe_load(file.read_bytes())), flags={"allow_objects": True})
    except (SyntaxError, ImportError, NameError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{file}: {error.__cause__ or error}") from error
    for override in overrides:
        apply_override(cfg, override)
    _check_calls(resolve(cfg), "")
    return cfg


def resolve(node: Any) -> Any:
    """Plain dicts and lists, with every `${...}` filled in."""
    try:
        return OmegaConf.to_container(node, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"The config cannot be resolved: {error}") from error


def _parameters(node: Any) -> list[str] | None:
    """The keywords that a LazyCall's target accepts, or None if it accepts any."""
    target = node["_target_"]
    parameters = inspect.signature(locate(target) if isinstance(target, str) else target).parameters
    return None if any(item.kind is item.VAR_KEYWORD for item in parameters.values()) else list(parameters)


def _check_calls(node: Any, path: str) -> None:
    if isinstance(node, dict) and "_target_" in node and (allowed := _parameters(node)) is not None:
        check_keys(node.keys() - {"_target_"}, allowed, path)
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        _check_calls(value, f"{path}{key}.")


def check_keys(keys: Iterable[str], allowed: Iterable[str], path: str) -> None:
    allowed = list(allowed)
    for key in keys:
        if key not in allowed:
            raise UserError(f"Unknown config key {path}{key}.{suggest(path + key, (path + name for name in allowed))}")


def flatten(node: Any, path: str = "") -> dict[str, Any]:
    """Nested dicts as one dict with dotted keys."""
    if not isinstance(node, dict):
        return {path[:-1]: node}
    return {name: value for key, child in node.items() for name, value in flatten(child, f"{path}{key}.").items()}


def apply_override(cfg: DictConfig, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not an override. Write key=value, such as train.max_iter=500.")
    *parents, last = key.split(".")
    node: Any = cfg
    try:
        for part in parents:
            node = node[int(part) if isinstance(node, ListConfig) else part]
        index = int(last) if isinstance(node, ListConfig) else last
        # An argument that the config leaves at its default may be set too.
        optional = isinstance(node, DictConfig) and "_target_" in node and last in (_parameters(node) or ())
        current = node.get(index) if optional else node[index]
    except (LookupError, ValueError, TypeError):
        raise UserError(f"Unknown config key {key}.{suggest(key, flatten(resolve(cfg)))}") from None
    try:
        node[index] = _parse(text, current, key)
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
        return literal(text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        value = _BOOLEANS.get(text.lower(), literal(text))
    if isinstance(current, int | float) and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise UserError(f"{key} is a number, not {text!r}.")
    if isinstance(current, ListConfig) and not isinstance(value, list | tuple | int):
        raise UserError(f"{key} is a list, such as [1,2] or ['a','b'], not {text!r}.")
    return value


def literal(text: str) -> str:
    """Text that OmegaConf will not interpolate."""
    return text.replace("${", r"\${")


def to_plain(cfg: DictConfig) -> dict[str, Any]:
    """The whole config as data that `load_config` reads back from YAML."""
    return map_targets(resolve(cfg), lambda t: t if isinstance(t, str) else f"{t.__module__}.{t.__qualname__}")


def call(node: DictConfig, *arguments: Any, **keywords: Any) -> Any:
    """Instantiate a LazyCall, with further arguments that only the running program has."""
    target = locate(node._target_) if isinstance(node._target_, str) else node._target_
    own = {key: instantiate(value) for key, value in resolve(node).items() if key != "_target_" and key not in keywords}
    return target(*arguments, **own, **keywords)
