"""LazyConfig files and their overrides, with mistakes caught before anything is built."""

import copy
import os
from pathlib import Path
from typing import TypeAlias

import yaml
from detectron2.config import LazyConfig
from detectron2.utils.file_io import PathManager
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import UserError, suggest
from .modeling.migration import move_short_keys
from .nodes import check_calls, resolve, target_of
from .overrides import Overrides, apply_overrides
from .saved_config import restore

PathManager.set_logging(False)  # iopath's telemetry, which also prints a traceback on first use

Config: TypeAlias = str | os.PathLike[str] | DictConfig
_PACKAGE = Path(__file__).parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def zoo_names() -> list[str]:
    names = (file.relative_to(CONFIGS).as_posix() for file in CONFIGS.rglob("*.py"))
    return sorted(name for name in names if not name.startswith("common/"))


def find_config(name: str | os.PathLike[str]) -> Path:
    """A file, or a name in the zoo such as `finetune/mft_R18.py`."""
    for path in (Path(name), CONFIGS / str(name).removeprefix("configs/")):
        if path.is_file():
            return path
    raise UserError(f"{name}: no such config file.{suggest(str(name), zoo_names())}")


def _read(file: Path) -> DictConfig:
    try:
        if file.suffix == ".py":
            return LazyConfig.load(str(file))
        return OmegaConf.create(restore(yaml.safe_load(file.read_bytes())), flags={"allow_objects": True})
    except (SyntaxError, ImportError, NameError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{file}: {error.__cause__ or error}") from error


def load_config(config: Config, overrides: Overrides = None) -> DictConfig:
    """A new config, from a file, a name in the zoo or another config.

    A config is a program, YAML included, since it names callables: load only those that you trust.
    """
    cfg = copy.deepcopy(config) if isinstance(config, DictConfig) else _read(find_config(config))
    OmegaConf.set_readonly(cfg, None)
    if "model" in cfg:
        move_short_keys(cfg.model, target_of(cfg.model))
    apply_overrides(cfg, overrides)
    check_calls(resolve(cfg))
    return cfg
