"""A predictor as a contender for `timing.race`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint
from ..config import load_config
from ..modeling import registry
from ..nodes import resolve
from .predictor import load


def untrained(config: str, overrides: Sequence[str] = ()) -> Checkpoint:
    """A config's model with random weights, and a threshold that keeps every detection."""
    cfg = load_config(config, overrides)
    description = registry.describe(resolve(cfg.model))
    ids = list(range(cfg.dataset.num_classes))
    card = Card(classes=list(map(str, ids)), category_ids=ids, threshold=0.0, **resolve(cfg.image_size))
    torch.manual_seed(0)
    return Checkpoint(card=card, config=description, model=registry.build(description).state_dict())


def predicting(model: str | Path, images: Sequence[np.ndarray], **options: Any) -> Callable[[int], int]:
    """From decoded image to detections, with any masks as whole bitmaps. `options` are those of `load`."""
    predictor = load(model, **options)

    def work(round_: int) -> int:
        found = predictor(images[round_ % len(images)])
        return len(found.pred_masks.tensor if found.has("pred_masks") else found)

    return work
