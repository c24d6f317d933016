"""Three published detectors as Detectron2 projects, with one trainer, predictor and exporter."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import model_zoo
    from .engine.commands import train
    from .engine.preparation import prepare
    from .exporter.export import export
    from .inference.assessment import evaluate
    from .inference.predictor import load

__all__ = ["evaluate", "export", "load", "model_zoo", "prepare", "train"]
_HOMES = {
    "evaluate": "inference.assessment",
    "export": "exporter.export",
    "load": "inference.predictor",
    "prepare": "engine.preparation",
    "train": "engine.commands",
}
__version__ = "0.1.0"
RECOMMENDED = "finetune/mft_accurate.py"  # the recipe for data that comes with no config
RUNTIMES = ("auto", "openvino", "onnxruntime", "torch", "compiled")

# These libraries report usage unless told otherwise before they are imported.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


def __getattr__(name: str) -> Any:
    """Import PyTorch only when it is needed, so that `--help` and `check` start at once."""
    if name not in __all__:
        raise AttributeError(f"module 'pyradet' has no attribute {name!r}")
    from .errors import require_detectron2

    if name not in ("evaluate", "load"):  # these need it only for some models
        require_detectron2()
    if name in _HOMES:
        return getattr(importlib.import_module(f"pyradet.{_HOMES[name]}"), name)
    return importlib.import_module(f"pyradet.{name}")
