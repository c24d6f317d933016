"""Trained models by name. Each is put together once, and then kept in the cache as an ordinary checkpoint."""

import hashlib
import os
from pathlib import Path

import msgspec
import torch

from ...config import CONFIGS, load_config
from ...errors import UserError, suggest
from ...modeling import registry
from ...nodes import resolve as resolve_config
from ..adapters import WeightsFile, adapt
from ..format import Checkpoint, load_exactly
from ..sources import kept, resolve
from ..transfer import transfer
from .entries import ENTRIES, Entry

_FOLDER = Path(__file__).parent


def find_weights(source: str | os.PathLike[str], *, hub_file: str, option: str) -> Path:
    """`sources.resolve`, which also takes a name in the zoo. A file of that name comes first."""
    name = os.fspath(source)
    if not name.isidentifier() or os.path.isfile(name):
        return resolve(source, hub_file=hub_file, option=option)
    if name not in ENTRIES:
        raise UserError(f"{name}: no such weights file. The zoo has {', '.join(ENTRIES)}.{suggest(name, ENTRIES)}")
    entry = ENTRIES[name]
    unfinished = _unfinished(entry)
    key = hashlib.sha256(repr((entry, unfinished.config, unfinished.score)).encode()).hexdigest()[:16]
    return kept(f"{name}-{key}", ".pth", lambda: _assemble(name, unfinished).to_bytes())


def _unfinished(entry: Entry) -> Checkpoint:
    """The entry's checkpoint, without what is downloaded."""
    if entry.own_file is not None:
        own = Checkpoint.read(_FOLDER / entry.own_file)
        return msgspec.structs.replace(own, card=entry.card)
    cfg = load_config(CONFIGS / entry.configs[0], {"dataset.num_classes": len(entry.card.classes)} | entry.overrides)
    return Checkpoint(card=entry.card, config=registry.describe(resolve_config(cfg.model)), model={})


def _assemble(name: str, unfinished: Checkpoint) -> Checkpoint:
    entry = ENTRIES[name]
    path = resolve(entry.source, hub_file="model.safetensors", option=f"train.init_checkpoint of {entry.configs[0]}")
    with torch.random.fork_rng(devices=[]):  # the layers that no file has are the same every time
        torch.manual_seed(0)
        model = registry.build(unfinished.config)
    entry.preprocessing.check(model, name)
    start = adapt(WeightsFile.read(path, entry.source), model)
    transfer(model, start, entry.card.classes, entry.source)
    if entry.own_file is not None:
        load_exactly(model, start.weights | unfinished.model, entry.own_file)
    return msgspec.structs.replace(unfinished, model=model.state_dict())
