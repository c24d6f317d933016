"""A checkpoint or an ONNX file → the fastest runtime for it. PyTorch is imported only where it is needed."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .. import RUNTIMES
from ..checkpoint.header import is_export
from ..errors import UserError, require_detectron2
from .cache import Cache
from .graph_runtimes import OnnxRuntime, OpenVinoRuntime
from .runtime import Runtime

if TYPE_CHECKING:
    from ..checkpoint.format import Checkpoint

_PYTORCH = ("torch", "compiled")
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/nvmap")  # NVIDIA's, WSL's, AMD's and Jetson's


def open_model(
    path: Path, *, device: str = "auto", runtime: str = "auto", max_detections: int | None = None
) -> Runtime:
    """The options are those of `load`."""
    if runtime not in RUNTIMES:
        raise UserError(f"There is no runtime {runtime!r}. Choose from {', '.join(RUNTIMES)}.")
    if device.partition(":")[0] not in ("auto", "cpu", "cuda"):
        raise UserError(f"There is no device {device!r}. Choose auto, cpu, cuda or cuda:N.")
    can_use_gpu = not is_export(path) and runtime in ("auto", *_PYTORCH)
    if device.startswith("cuda") and not can_use_gpu:
        raise UserError(f"{path}: only a checkpoint runs on a GPU here, and only on the runtimes torch and compiled.")
    if device.startswith("cuda") and not _has_gpu():
        raise UserError(f"The device {device} was asked for, and PyTorch finds no GPU. Use the device cpu.")
    if is_export(path) and (runtime in _PYTORCH or max_detections is not None):
        raise UserError(f"{path}: PyTorch, and another limit on detections, both need the checkpoint.")
    if device == "auto":
        device = "cuda" if can_use_gpu and _has_gpu() else "cpu"

    content = path.read_bytes()
    if runtime in _PYTORCH or device != "cpu":
        checkpoint = _read(path, content, max_detections)
        from .torch_runtime import TorchRuntime

        model = checkpoint.build(path)
        return TorchRuntime(model, checkpoint.header(model), device, compiled=runtime == "compiled")
    cache = Cache(content, max_detections)
    graph = (lambda: content) if is_export(path) else _exporter(path, content, max_detections, cache)
    return OnnxRuntime(graph, path) if runtime == "onnxruntime" else OpenVinoRuntime(graph, path, cache)


def _has_gpu() -> bool:
    if sys.platform != "win32" and not any(map(os.path.exists, _GPU_DRIVERS)):
        return False
    require_detectron2()
    import torch

    return torch.cuda.is_available()


def _read(path: Path, content: bytes, max_detections: int | None) -> "Checkpoint":
    require_detectron2()
    from ..checkpoint.format import Checkpoint

    checkpoint = Checkpoint.read(path, content)
    if max_detections is not None:
        checkpoint.config["max_detections"] = max_detections
    return checkpoint


def _exporter(path: Path, content: bytes, max_detections: int | None, cache: Cache) -> Callable[[], bytes]:
    def graph() -> bytes:
        if (kept := cache.get("graph")) is not None:
            return kept.tobytes()
        checkpoint = _read(path, content, max_detections)
        from ..checkpoint.onnx_file import to_onnx

        model = checkpoint.build(path)
        cache.depend_on(_packages(checkpoint))
        exported = to_onnx(model, checkpoint.header(model)).SerializeToString()
        cache.put("graph", exported)
        return exported

    return graph


def _packages(checkpoint: "Checkpoint") -> set[str]:
    """Those whose code is in the model's graph, besides pyradet and its libraries."""
    from ..modeling import registry

    packages = set()
    registry.map_targets(checkpoint.config, lambda name: packages.add(registry.lookup(name).__module__.split(".")[0]))
    return packages - {"detectron2", "pyradet"}
