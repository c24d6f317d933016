"""Bringing a model's description to today's form, in which the meta-architecture is given built heads."""

from collections.abc import MutableMapping
from typing import Any

import torch

from . import registry


def short_keys(target: Any) -> dict[str, tuple[str, ...]]:
    return getattr(target, "short_keys", {})


def move_short_keys(model: MutableMapping[str, Any], target: Any) -> None:
    """In place: `mrfh` becomes `heatmap_head.mrfh`. `target` is the model's class."""
    for key, destinations in short_keys(target).items():
        if key in model:
            for destination in destinations:
                head, name = destination.split(".")
                model[head][name] = model[key]
            del model[key]


def from_format_1(description: dict[str, Any]) -> dict[str, Any]:
    """Format 1 gave the heads' settings to the meta-architecture, which built the heads to fit its backbone."""
    target: Any = registry.lookup(description.get("_target_"))
    if not short_keys(target):
        return description
    with torch.device("meta"):
        shapes = registry.build(description["backbone"]).output_shape()
    migrated = {"backbone": description["backbone"]} | target.format_1_heads(shapes) | description
    move_short_keys(migrated, target)
    return migrated
