"""The ONNX file: one graph from RGB pixels to detections, with its header in the metadata."""

import copy
import io
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from ..layers import fold_norms
from ..layers.tracing import fixed_shapes
from ..modeling import Detector
from .header import Header

OPSET = 19  # the first with DeformConv
_FIXED_OPSET = 17  # the last in which a reduction's axes are an attribute, as OpenCV 4 wants them
_OUTPUTS = ("boxes", "scores", "classes", "masks")


class _Graph(nn.Module):
    def __init__(self, model: Detector, channels_last: bool) -> None:
        super().__init__()
        self.model = model
        self.channels_last = channels_last

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        images = images.permute(0, 3, 1, 2).float() if self.channels_last else images
        return self.model.infer(images[:, [2, 1, 0]] if self.model.input_format == "BGR" else images)


def to_onnx(model: Detector, header: Header) -> onnx.ModelProto:
    """The outputs are those of `Detector.infer`.

    The input is `images`: uint8 (B, H, W, 3) of any size, or with `header.input_size` float32 (1, 3, H, W).
    """
    fixed = header.input_size
    graph = _Graph(copy.deepcopy(model).cpu().eval().requires_grad_(False), channels_last=not fixed).eval()
    fold_norms(graph)
    shape = (1, 3, *fixed) if fixed else (2 if model.takes_batches else 1, 150, 220, 3)
    example = torch.randint(256, shape, generator=torch.Generator().manual_seed(0))
    example = example.to(torch.float32 if fixed else torch.uint8)
    batch = {0: "batch"} if model.takes_batches else {}
    buffer: Any = io.BytesIO()
    with torch.no_grad(), fixed_shapes(bool(fixed)), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's cautions; `export` checks the graph at other sizes
        names = list(_OUTPUTS[: len(graph(example))])
        axes = {"images": batch | {1: "height", 2: "width"}} | {name: batch | {1: "detections"} for name in names}
        options: dict[str, Any] = {"input_names": ["images"], "output_names": names, "dynamo": False}
        options |= {"opset_version": _FIXED_OPSET} if fixed else {"opset_version": OPSET, "dynamic_axes": axes}
        torch.onnx.export(graph, (example,), buffer, **options)
    proto = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(proto, header.metadata())
    return proto
