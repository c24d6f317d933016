"""A checkpoint or an ONNX file → the fastest runtime for it."""

from pathlib import Path

import torch

from .. import RUNTIMES
from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint
from ..checkpoint.onnx_file import to_onnx
from ..errors import UserError
from ..modeling import registry
from .cache import Cache
from .runtime import GraphRuntime, OnnxRuntime, OpenVinoRuntime, Runtime, TorchRuntime

_PYTORCH = ("torch", "compiled")


def open_onnx(path: Path, runtime: str = "auto") -> GraphRuntime:
    content = path.read_bytes()
    if runtime == "onnxruntime":
        return OnnxRuntime(lambda: content, path)
    return OpenVinoRuntime(lambda: content, path, Cache(content, {"pyradet"}))


def open_model(path: Path, *, device: str, runtime: str, max_detections: int | None) -> tuple[Runtime, Card]:
    if runtime not in RUNTIMES:
        raise UserError(f"There is no runtime {runtime!r}. Choose from {', '.join(RUNTIMES)}.")
    if device.partition(":")[0] not in ("auto", "cpu", "cuda"):
        raise UserError(f"There is no device {device!r}. Choose auto, cpu, cuda or cuda:N.")
    is_onnx = path.suffix.lower() == ".onnx"
    on_gpu = device.startswith("cuda")
    if on_gpu and not torch.cuda.is_available():
        raise UserError(f"The device {device} was asked for, and PyTorch finds no GPU. Use the device cpu.")
    if on_gpu and (is_onnx or runtime not in ("auto", *_PYTORCH)):
        raise UserError(f"{path}: only a checkpoint runs on a GPU here, and only on the runtimes torch and compiled.")
    if is_onnx:
        if runtime in _PYTORCH or max_detections is not None:
            raise UserError(f"{path}: PyTorch, and another limit on detections, both need the checkpoint.")
        opened = open_onnx(path, runtime)
        return opened, opened.header

    content = path.read_bytes()
    checkpoint = Checkpoint.read(path, content)
    if max_detections is not None:
        checkpoint.config["max_detections"] = max_detections
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and runtime in ("auto", *_PYTORCH) else "cpu"
    if runtime in _PYTORCH or device != "cpu":
        return TorchRuntime(checkpoint.build(path), device, compiled=runtime == "compiled"), checkpoint.card
    cache = Cache(content, _packages(checkpoint, path), max_detections)

    def graph() -> bytes:
        if (kept := cache.get("graph")) is not None:
            return kept.tobytes()
        exported = to_onnx(checkpoint.build(path), checkpoint.card).SerializeToString()
        cache.put("graph", exported)
        return exported

    return OnnxRuntime(graph, path) if runtime == "onnxruntime" else OpenVinoRuntime(
        graph, path, cache
    ), checkpoint.card


def _packages(checkpoint: Checkpoint, path: Path) -> set[str]:
    packages = {"pyradet"}
    try:
        registry.map_targets(
            checkpoint.config, lambda name: packages.add(registry.lookup(name).__module__.split(".")[0])
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return packages - {"detectron2"}
