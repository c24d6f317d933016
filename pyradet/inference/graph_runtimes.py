"""OpenVINO and ONNX Runtime, which run the ONNX file. Unless its shape is fixed, a new size compiles nothing."""

import copy
import queue
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from ..checkpoint.header import Header, read_header
from ..errors import UserError
from ..threads import cores
from .cache import Cache
from .runtime import Runtime, graph_input

_MOST_LANES = 8  # each has its own activations in memory


def _keep_channels_last(network: Any) -> None:
    """RoIAlign adopts its input's layout, but not from a sum written in place: so an idle clamp goes between."""
    import openvino.opset13 as ops

    largest = float(np.finfo(np.float32).max) / 2
    for node in network.get_ordered_ops():
        if node.get_type_name() == "ROIAlign" and node.input_value(0).get_node().get_type_name() == "Add":
            node.input(0).replace_source_output(ops.clamp(node.input_value(0), -largest, largest).output(0))


class OpenVinoRuntime(Runtime):
    """The default on a CPU.

    Args:
        graph: gives the ONNX file, and is not called if `cache` has it compiled.
        source: names it in errors.
    """

    # Left alone, OpenVINO drops to bfloat16 or float16 on processors that have them.
    OPTIONS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}

    def __init__(self, graph: Callable[[], bytes], source: object, cache: Cache | None = None) -> None:
        import openvino

        self._core = openvino.Core()
        # Machines of different kinds may share a home folder.
        kind = [self._core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        name = f"{zlib.crc32(repr((kind, openvino.__version__)).encode()):08x}.blob"
        compiled = cache.get(name) if cache else None
        header = cache.get("header") if cache else None
        if compiled is not None and header is not None:
            self.header = msgspec.json.decode(header.tobytes(), type=Header)
        else:
            compiled = self._compile(graph(), source)
            if cache:  # the header too, since reading it from the ONNX file means parsing all the weights
                cache.put("header", msgspec.json.encode(self.header))
                cache.put(name, compiled.data)
                mapped = cache.get(name)
                compiled = compiled if mapped is None else mapped
        self._compiled = openvino.Tensor(compiled, shared_memory=True)
        self._set_up(lanes=1)

    def _compile(self, content: bytes, source: object) -> np.ndarray:
        from . import winograd

        self.header = read_header(content, source)
        try:
            network = self._core.read_model(content)
            _keep_channels_last(network)
            winograd.rewrite(network)
            model = self._core.compile_model(network, "CPU", self.OPTIONS)
        except RuntimeError as error:
            raise UserError(f"{source}: OpenVINO cannot run it; try --runtime onnxruntime.\n{error}") from error
        return np.frombuffer(model.export_model().getbuffer(), np.uint8)

    def _set_up(self, lanes: int) -> None:
        self.lanes = lanes
        self._model: Any = None  # loaded when first used, since a command uses only one of the two set-ups
        self._loading = threading.Lock()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()  # a request serves one thread at a time
        self._for_many: Runtime | None = None

    def for_many(self) -> Runtime:
        """With several lanes, each image has fewer cores, which then never wait for each other."""
        lanes = min(cores(), _MOST_LANES)
        if lanes != self.lanes and self._for_many is None:
            other = copy.copy(self)
            other._set_up(lanes)
            self._for_many = other
        return self._for_many or self

    def _new_request(self) -> Any:
        options: dict[str, Any] = dict(self.OPTIONS)
        if self.lanes > 1:  # the cores also decode and draw, so no lane is tied to one
            options |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": self.lanes, "ENABLE_CPU_PINNING": False}
        with self._loading:
            if self._model is None:
                self._model = self._core.import_model(self._compiled, "CPU", options)
        return self._model.create_infer_request()

    def infer(self, images: np.ndarray) -> Sequence[np.ndarray]:
        try:
            request = self._idle.get_nowait()
        except queue.Empty:
            request = self._new_request()
        outputs = request.infer([graph_input(images, self.header)], share_inputs=True).to_tuple()
        self._idle.put(request)
        return outputs


class OnnxRuntime(Runtime):
    def __init__(self, graph: Callable[[], bytes], source: object) -> None:
        import onnxruntime

        content = graph()
        self.header = read_header(content, source)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def infer(self, images: np.ndarray) -> Sequence[np.ndarray]:
        return self.session.run(None, {"images": graph_input(images, self.header)})
