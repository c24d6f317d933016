"""Post-training int8 quantisation of an ONNX graph, with NNCF."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import nncf
import numpy as np
import onnx

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm"}
_BETWEEN = {"Add", "Relu", "Clip", "HardSwish", "MaxPool", "Resize", "Concat", "Flatten", "InstanceNormalization"}


def _quantised(graph: onnx.GraphProto) -> set[str]:
    """The layers that feed other layers, and the residual sums between them.

    The last layer of each head, and all the decoding after it, stay in float32: they cost little, and rounding a
    coordinate or a score there costs accuracy directly.
    """
    readers = defaultdict(list)
    makers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    def feeds_layer(node: onnx.NodeProto, depth: int = 8) -> bool:
        after = readers[node.output[0]]
        passes = _BETWEEN | {"Reshape", "Mul"}
        return any(
            n.op_type in _WEIGHTED or (depth and n.op_type in passes and feeds_layer(n, depth - 1)) for n in after
        )

    def after_layer(node: onnx.NodeProto) -> bool:
        return any(name in makers and makers[name].op_type in _WEIGHTED for name in node.input)

    stored = {tensor.name for tensor in graph.initializer}  # NNCF cannot round weights that the graph computes
    layers = [node for node in graph.node if node.op_type in _WEIGHTED and node.input[1] in stored]
    chosen = {node.name for node in layers if feeds_layer(node)}
    chosen |= {node.name for node in graph.node if node.op_type == "Add" and after_layer(node) and feeds_layer(node)}
    return chosen | {
        node.name for node in graph.node if node.op_type in ("Relu", "Clip", "MaxPool") and feeds_layer(node)
    }


def quantize(model: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """`images` are inputs of the graph, each a batch of one."""
    nncf.set_log_level(logging.ERROR)
    chosen = _quantised(model.graph)
    result = nncf.quantize(
        model,
        nncf.Dataset(images, lambda image: {"images": image}),
        subset_size=len(images),
        # Symmetric: OpenVINO falls back to float32 where several layers read a map that has a zero point.
        preset=nncf.QuantizationPreset.PERFORMANCE,
        target_device=nncf.TargetDevice.CPU,
        ignored_scope=nncf.IgnoredScope(
            names=[n.name for n in model.graph.node if n.name not in chosen], validate=False
        ),
    )
    onnx.helper.set_model_props(result, {entry.key: entry.value for entry in model.metadata_props})
    return result
