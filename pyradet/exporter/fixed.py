"""A traced graph of fixed shape → one that OpenCV 4 reads."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnx import TensorProto
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

# These would bring in operators that only ONNX Runtime has, or that OpenCV 4 reads wrongly.
_LEFT_OUT = ["MatMulAddFusion", "TransposeOptimizer"]


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    model = _fold_constants(model)
    nodes = []
    for node in model.graph.node:
        if node.op_type == "And":
            nodes += _product(node)
        elif node.op_type == "Pad" and any(attribute.s == b"edge" for attribute in node.attribute):
            nodes += _padded_by_ones(node, model.graph)
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _padded_by_ones(node: onnx.NodeProto, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """OpenCV 4 cannot repeat an edge by more than the map's own size, which may be 1."""
    pads = to_array(next(tensor for tensor in graph.initializer if tensor.name == node.input[1]))
    nodes = []
    result = node.input[0]
    for turn in range(pads.max()):
        name = f"{node.name}/{turn}"
        graph.initializer.append(from_array((pads > turn).astype(pads.dtype), f"{name}/pads"))
        nodes.append(make_node("Pad", [result, f"{name}/pads"], [name], name, mode="edge"))
        result = name
    return [*nodes, make_node("Identity", [result], node.output, node.name)]


def _product(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """In place of an `And`, which OpenCV 4 lacks."""
    first, second, product = (f"{node.name}/{part}" for part in ("first", "second", "product"))
    return [
        make_node("Cast", [node.input[0]], [first], first, to=TensorProto.FLOAT),
        make_node("Cast", [node.input[1]], [second], second, to=TensorProto.FLOAT),
        make_node("Mul", [first, second], [product], product),
        make_node("Cast", [product], node.output, node.name, to=TensorProto.BOOL),
    ]


def _fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """OpenCV 4 cannot compute with shapes, as a traced graph does."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        content = model.SerializeToString()
        onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], disabled_optimizers=_LEFT_OUT)
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:]  # it lists all of ONNX Runtime's own domains
    folded.opset_import.extend(model.opset_import)
    return folded
