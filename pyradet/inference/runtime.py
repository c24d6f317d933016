"""The ways to run a model. Each is called as a Detectron2 model is, on RGB images."""

import copy
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from ..checkpoint.onnx_file import Header, read_header
from ..errors import UserError
from ..layers import fold_norms
from ..modeling.outputs import detect_each
from .cache import Cache

if TYPE_CHECKING:
    from ..modeling import Detector


class Runtime:
    takes_batches: bool
    max_detections: int
    on_gpu = False

    def infer(self, images: Tensor) -> Sequence[Tensor]:
        """As `Detector.infer`, for uint8 RGB images."""
        raise NotImplementedError

    def __call__(self, inputs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        return detect_each(self.infer, inputs, batched=self.takes_batches)


class TorchRuntime(Runtime):
    """Folded weights and `channels_last`; on a GPU, also float16, and with `compiled` CUDA graphs."""

    def __init__(self, model: "Detector", device: str, *, compiled: bool = False) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        fold_norms(self.model)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.takes_batches = model.takes_batches
        self.max_detections = model.max_detections
        self.on_gpu = self.model.device.type == "cuda"
        self.cuda_graphs = compiled and self.on_gpu
        if compiled:
            self.model.compile_dense_layers(mode="reduce-overhead" if self.cuda_graphs else None)

    def infer(self, images: Tensor) -> Sequence[Tensor]:
        images = images.to(self.model.device, non_blocking=True)
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()  # the last call's outputs have been copied out
        with torch.no_grad(), torch.autocast("cuda", torch.float16, enabled=images.is_cuda):
            outputs = self.model.infer(images.flip(1) if self.model.input_format == "BGR" else images)
        return [output.cpu() for output in outputs]


class GraphRuntime(Runtime):
    """A runtime for the ONNX file. Its input size is free, so a new size compiles nothing."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.takes_batches = header.takes_batches
        self.max_detections = header.max_detections

    def run(self, images: np.ndarray) -> Sequence[np.ndarray]:
        raise NotImplementedError

    def infer(self, images: Tensor) -> Sequence[Tensor]:
        return [torch.from_numpy(output) for output in self.run(images.permute(0, 2, 3, 1).contiguous().numpy())]


class OpenVinoRuntime(GraphRuntime):
    # Left alone, OpenVINO drops to bfloat16 or float16 on processors that have them.
    OPTIONS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}

    def __init__(self, graph: Callable[[], bytes], source: object, cache: Cache | None = None) -> None:
        """`graph` gives the ONNX file, and is not called if `cache` has it compiled. `source` names it in errors."""
        import openvino

        from . import winograd

        core = openvino.Core()
        # Machines of different kinds may share a home folder.
        kind = repr([core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")])
        name = f"{zlib.crc32(kind.encode()):08x}.blob"
        compiled = cache.get(name) if cache else None
        header = cache.get("header") if cache else None
        if compiled is not None and header is not None:
            super().__init__(msgspec.json.decode(header.tobytes(), type=Header))
            self._mapped = openvino.Tensor(compiled, shared_memory=True)
            self.model = core.import_model(self._mapped, "CPU", self.OPTIONS)
        else:
            content = graph()
            super().__init__(read_header(content, source))
            try:
                network = core.read_model(content)
                winograd.rewrite(network)
                self.model = core.compile_model(network, "CPU", self.OPTIONS)
            except RuntimeError as error:
                raise UserError(f"{source}: OpenVINO cannot run it; try --runtime onnxruntime.\n{error}") from error
            if cache:  # the header too, since reading it from the ONNX file means parsing all the weights
                cache.put("header", msgspec.json.encode(self.header))
                cache.put(name, self.model.export_model().getbuffer())
        self.requests = threading.local()  # a request serves one thread at a time

    def run(self, images: np.ndarray) -> Sequence[np.ndarray]:
        if not hasattr(self.requests, "own"):
            self.requests.own = self.model.create_infer_request()
        return self.requests.own.infer([images], share_inputs=True).to_tuple()


class OnnxRuntime(GraphRuntime):
    def __init__(self, graph: Callable[[], bytes], source: object) -> None:
        import onnxruntime

        content = graph()
        super().__init__(read_header(content, source))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def run(self, images: np.ndarray) -> Sequence[np.ndarray]:
        return self.session.run(None, {"images": images})
