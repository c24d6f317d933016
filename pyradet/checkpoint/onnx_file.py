"""The ONNX file: one graph from RGB pixels to detections, with its card in the metadata."""

import copy
import io
import json
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import torch
from torch import Tensor, nn

from ..errors import UserError
from ..layers import fold_norms
from .card import Card

if TYPE_CHECKING:
    import onnx

    from ..modeling import Detector

FORMAT_VERSION = 1
OPSET = 19  # the first with DeformConv
_OUTPUTS = ("boxes", "scores", "classes", "masks")


class Header(Card, kw_only=True):
    """Each field is one metadata entry, holding JSON."""

    max_detections: int
    takes_batches: bool
    format_version: int = FORMAT_VERSION

    @classmethod
    def parse(cls, metadata: Mapping[str, str], source: object) -> "Header":
        if "format_version" not in metadata:
            raise UserError(f"{source}: this ONNX file was not written by `pyradet export`.")
        if metadata["format_version"] != str(FORMAT_VERSION):
            raise UserError(f"{source}: export format {metadata['format_version']} needs a newer pyradet; upgrade it.")
        try:
            return msgspec.convert({k: json.loads(v) for k, v in metadata.items() if k in cls.__struct_fields__}, cls)
        except ValueError as error:
            raise UserError(f"{source}: the metadata is damaged: {error}") from None


class _Graph(nn.Module):
    def __init__(self, model: "Detector") -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        images = images.float().permute(0, 3, 1, 2)
        return self.model.infer(images[:, [2, 1, 0]] if self.model.input_format == "BGR" else images)


def to_onnx(model: "Detector", card: Card) -> "onnx.ModelProto":
    """The input is `images`, uint8 (B, H, W, 3), of any size. The outputs are those of `Detector.infer`."""
    import onnx

    graph = _Graph(copy.deepcopy(model).cpu().eval().requires_grad_(False)).eval()
    fold_norms(graph)
    pixels = torch.Generator().manual_seed(0)
    example = torch.randint(256, (2 if model.takes_batches else 1, 150, 220, 3), dtype=torch.uint8, generator=pixels)
    batch = {0: "batch"} if model.takes_batches else {}
    buffer: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's cautions; `export` checks the graph at other sizes
        names = list(_OUTPUTS[: len(graph(example))])
        axes = {"images": batch | {1: "height", 2: "width"}} | {name: batch | {1: "detections"} for name in names}
        options: dict[str, Any] = {"input_names": ["images"], "output_names": names, "dynamic_axes": axes}
        torch.onnx.export(graph, (example,), buffer, opset_version=OPSET, dynamo=False, **options)
    proto = onnx.load_from_string(buffer.getvalue())
    header = msgspec.to_builtins(card) | {
        "max_detections": model.max_detections,
        "takes_batches": model.takes_batches,
        "format_version": FORMAT_VERSION,
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in header.items()})
    return proto


def read_header(content: bytes, source: object) -> Header:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise UserError(f"{source}: not a readable ONNX file; it may be truncated ({error}).") from error
    return Header.parse({entry.key: entry.value for entry in proto.metadata_props}, source)
