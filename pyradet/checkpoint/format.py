"""The checkpoint file: tensors and plain data only, so that it loads under `weights_only`."""

import io
import pickle
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from ..data.record import DataRecord
from ..errors import UserError, some
from ..files import write_bytes
from ..modeling import Detector, registry
from ..modeling.migration import from_format_1
from .card import Card
from .header import Header

FORMAT_VERSION = 2


class Checkpoint(msgspec.Struct, kw_only=True):
    card: Card
    config: dict[str, Any]  # the model, as `registry.describe` gives it
    model: dict[str, Any]  # the state dict, under the key that Detectron2's checkpointer reads
    iteration: int = 0  # steps taken
    score: float | None = None  # on the validation split, where these weights were evaluated
    trainer: dict[str, Any] | None = None  # what `--resume` needs besides
    # A file without it is from a release that held images out by their names.
    data: DataRecord = msgspec.field(default_factory=lambda: DataRecord(by_name=True))

    def save(self, path: Path) -> None:
        write_bytes(path, self.to_bytes())

    def to_bytes(self) -> memoryview:
        content = msgspec.structs.asdict(self) | {
            "format_version": FORMAT_VERSION,
            "card": msgspec.to_builtins(self.card),
            "data": msgspec.to_builtins(self.data),
            "model": {name: tensor.cpu().contiguous() for name, tensor in self.model.items()},
        }
        # Through memory, because torch.save hides a full disk behind an assertion of its own.
        buffer = io.BytesIO()
        torch.save(content, buffer)
        return buffer.getbuffer()

    @classmethod
    def read(cls, path: Path, content: bytes | None = None) -> "Checkpoint":
        """`content` is the file's, if it has already been read."""
        return cls.parse(load_torch_file(path, content), path)

    @classmethod
    def parse(cls, content: Any, path: Path) -> "Checkpoint":
        if not isinstance(content, dict) or "format_version" not in content:
            raise UserError(f"{path}: not a pyradet checkpoint. Give a model_final.pth or model_best.pth from a run.")
        if content["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise UserError(f"{path}: checkpoint format {content['format_version']} needs a newer pyradet; upgrade it.")
        try:
            checkpoint = msgspec.convert(content, cls)
            if content["format_version"] == 1:
                checkpoint.config = from_format_1(checkpoint.config)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        except (msgspec.ValidationError, KeyError, TypeError) as error:
            raise UserError(f"{path}: the checkpoint is damaged: {error}") from None
        return checkpoint

    def build(self, source: object) -> Detector:
        """The model in eval mode. `source` names the checkpoint in errors."""
        try:
            with torch.random.fork_rng(devices=[]):  # its starting weights are replaced, and must not use up the seed
                model = registry.build(self.config)
        except (UserError, TypeError) as error:
            raise UserError(f"{source}: {error}") from error
        if not isinstance(model, Detector):
            raise UserError(f"{source}: its config does not describe a detector.")
        load_exactly(model, self.model, source)
        return model.eval()

    def header(self, model: Detector) -> Header:
        """What a runtime or an export says of `model`, which was built from this."""
        return Header(
            **msgspec.structs.asdict(self.card),
            max_detections=model.max_detections,
            takes_batches=model.takes_batches,
            data=msgspec.to_builtins(self.data),
        )


def load_torch_file(path: Path, content: bytes | None = None) -> Any:
    try:
        return torch.load(path if content is None else io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path}: not a weights file, or it holds objects that could run code when loaded.") from None
    except (OSError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise UserError(f"{path}: not a readable weights file; it may be truncated ({error}).") from error


def mismatch(model: nn.Module, weights: dict[str, Tensor]) -> str:
    """How the weights differ from the model's in names and shapes; empty when they fit."""
    own = model.state_dict()
    # Only a count of steps, and absent from frozen or converted layers.
    own_names, given = (
        {name for name in names if not name.endswith("num_batches_tracked")} for names in (own, weights)
    )
    kinds = {
        "missing": own_names - given,
        "not in the model": given - own_names,
        "another shape": {name for name in own_names & given if own[name].shape != weights[name].shape},
    }
    return "; ".join(f"{kind}: {some(sorted(names), 3)}" for kind, names in kinds.items() if names)


def load_exactly(model: nn.Module, weights: dict[str, Tensor], source: object) -> None:
    if difference := mismatch(model, weights):
        raise UserError(f"{source}: the weights do not fit this model ({difference}). Use the config that they match.")
    model.load_state_dict(weights, strict=False)
