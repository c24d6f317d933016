"""What an adapter is given, and what it returns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torch import Tensor

from ...errors import UserError
from ...modeling.detector import Detector, trunk_of
from ..format import Checkpoint, load_torch_file
from ..preprocessing import Preprocessing
from ..zoo_pickle import read_zoo_pickle

Weights = dict[str, Tensor]
COCO_CLASSES = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]
COCO_IDS = [category["id"] for category in COCO_CATEGORIES if category["isthing"]]


@dataclass
class WeightsFile:
    name: str  # as the user gave it
    weights: Weights
    checkpoint: Checkpoint | None = None  # where it is one of ours
    stated_format: str | None = None  # `train.init_format`

    @classmethod
    def read(cls, path: Path, name: str, stated_format: str | None = None) -> "WeightsFile":
        if path.suffix == ".pkl":
            return cls(name, read_zoo_pickle(path), stated_format=stated_format)
        if path.suffix == ".safetensors":
            try:
                return cls(name, safetensors.torch.load_file(path), stated_format=stated_format)
            except safetensors.SafetensorError as error:
                raise UserError(f"{path}: not a readable safetensors file ({error}).") from error

        content = load_torch_file(path)
        if isinstance(content, dict) and "format_version" in content:
            checkpoint = Checkpoint.parse(content, path)
            return cls(name, checkpoint.model, checkpoint)
        if isinstance(content, dict):  # Detectron2 and CenterNet each keep the tensors under a key
            content = content.get("model", content.get("state_dict", content))
        if not isinstance(content, dict) or not all(isinstance(tensor, Tensor) for tensor in content.values()):
            raise UserError(f"{path}: the file is not a state dict.")
        return cls(name, content, stated_format=stated_format)


@dataclass
class Start:
    """A file's weights, ready for one model.

    Attributes:
        kind: what the file is, for the log.
        weights: under the model's names.
        preprocessing: the input that they were trained on.
        is_trunk: whether they are only a trunk's, so that the other layers are expected to be new.
        classes: what the rows of its class layers stand for, where that is known.
        meanings: as `Detector.meanings`, of the model that they come from.
        neutral: values with which the layers that the file lacks change nothing. Those layers count as new.
        cure: what to tell a user whose model takes other input.
    """

    kind: str
    weights: Weights
    preprocessing: Preprocessing
    is_trunk: bool = False
    classes: list[str] | None = None
    meanings: dict[str, str] = field(default_factory=dict)
    neutral: Weights = field(default_factory=dict)
    cure: str = "Use a config that is made for them."


def renamed(weights: Weights, rules: Iterable[tuple[str, str]]) -> Weights:
    """Apply each pattern and its replacement to every name, in order."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    return weights


def under(prefix: str, weights: Weights) -> Weights:
    """Those whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def in_trunk(model: Detector, weights: Weights) -> Weights:
    """A trunk's own names → the model's."""
    prefix, _ = trunk_of(model)
    return {prefix + name: tensor for name, tensor in weights.items()}
