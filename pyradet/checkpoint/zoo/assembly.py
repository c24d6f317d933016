"""A zoo entry → a checkpoint: its makers' weights, with ours on top."""

from pathlib import Path

import msgspec
import torch

from ...config import CONFIGS, load_config
from ...errors import UserError, suggest
from ...modeling import registry
from ...nodes import resolve as resolve_config
from ..adapters import WeightsFile, adapt
from ..format import Checkpoint, load_exactly
from ..sources import resolve
from ..transfer import transfer
from .entries import ENTRIES, Entry

_FOLDER = Path(__file__).parent


def _unfinished(entry: Entry) -> Checkpoint:
    """The entry's checkpoint, without what is downloaded."""
    if entry.own_file is not None:
        own = Checkpoint.read(_FOLDER / entry.own_file)
        return msgspec.structs.replace(own, card=entry.card)
    cfg = load_config(CONFIGS / entry.configs[0], {"dataset.num_classes": len(entry.card.classes)} | entry.overrides)
    return Checkpoint(card=entry.card, config=registry.describe(resolve_config(cfg.model)), model={})


def assemble(name: str) -> Checkpoint:
    if name not in ENTRIES:
        raise UserError(f"{name}: no such weights file. The zoo has {', '.join(ENTRIES)}.{suggest(name, ENTRIES)}")
    entry = ENTRIES[name]
    unfinished = _unfinished(entry)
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
