"""Winograd's minimal filtering (Lavin and Gray, 2016) for wide 3×3 convolutions, written into an OpenVINO graph.

OpenVINO's own convolutions already run at the processor's peak, so only less arithmetic is faster. A 4×4 block of
outputs takes 36 products for each pair of channels in place of 144, and differs only by rounding.

    C, K: input and output channels    T: tiles in the batch
"""

from typing import Any

import numpy as np
import openvino.opset13 as ops
from openvino import Model

_LEAST_PAIRS = 128 * 128  # of channels; with fewer, the transforms cost more than they save
_TOO_MANY_PAIRS = 512 * 512  # such layers have small maps: their four times the weights would buy a few percent
_SIDE = 4  # of a tile
_BORDERED = 6


def _evaluate(terms: int) -> np.ndarray:
    """A polynomial's values at five points and at infinity. -½ rounds less than the usual -2."""
    return np.vstack([np.vander((0, 1, -1, 2, -0.5), terms, increasing=True), np.eye(terms)[-1]])


# Toom-Cook's matrices in two dimensions: (36, 36), (36, 9) and (16, 36).
_FOR_TILE, _FOR_KERNEL, _FOR_RESULT = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (np.linalg.inv(_evaluate(_BORDERED)).T, _evaluate(3), _evaluate(_SIDE).T)
)


def _ints(*values: Any) -> Any:
    """A vector of numbers and one-element nodes."""
    return ops.concat([np.array([value]) if isinstance(value, int) else value for value in values], 0)


class _Tiling:
    """Where each tile's pixels lie in a padded map, and where each output pixel lies among the tiles' results."""

    def __init__(self, x: Any) -> None:
        m = _SIDE
        n = _BORDERED
        shape = ops.shape_of(x)
        batch, height, width = (ops.gather(shape, [axis], 0) for axis in range(3))
        down, across = (ops.divide(ops.add(side, m - 1), m) for side in (height, width))
        tall, wide = (ops.add(ops.multiply(count, m), 2) for count in (down, across))
        self.padding = _ints(0, ops.subtract(tall, ops.add(height, 1)), ops.subtract(wide, ops.add(width, 1)), 0)

        def along(count: Any, *form: int) -> Any:
            return ops.reshape(ops.range(0, ops.squeeze(count, 0), 1, "i64"), list(form), False)

        images = along(batch, -1, 1, 1)
        (ys, xs) = np.indices((n, n)).reshape(2, -1, 1, 1, 1)
        rows = ops.add(ops.multiply(images, tall), ops.add(ops.multiply(along(down, -1, 1), m), ys))
        self.read = ops.add(ops.multiply(rows, wide), ops.add(ops.multiply(along(across, -1), m), xs))
        y = along(height, -1, 1)
        x = along(width, -1)
        place = ops.add(ops.multiply(ops.floor_mod(y, m), m), ops.floor_mod(x, m))
        tile_row = ops.add(ops.multiply(ops.add(ops.multiply(place, batch), images), down), ops.divide(y, m))
        self.write = ops.add(ops.multiply(tile_row, across), ops.divide(x, m))


def _convolve(x: Any, kernels: Any) -> Any:
    """`x` and the result have their channels last. `kernels` is a constant (36, C, K)."""
    (points, before, after) = kernels.data.shape
    tiling = _Tiling(x)

    def reshape(node: Any, *shape: int) -> Any:
        return ops.reshape(node, list(shape), False)

    tiles = ops.gather(reshape(ops.pad(x, [0, 1, 1, 0], tiling.padding, "constant"), -1, before), tiling.read, 0)
    tiles = ops.matmul(_FOR_TILE, reshape(tiles, points, -1), False, False)
    products = ops.matmul(reshape(tiles, points, -1, before), kernels, False, False)
    results = ops.matmul(_FOR_RESULT, reshape(products, points, -1), False, False)
    return ops.gather(reshape(results, -1, after), tiling.write, 0)


def _gains(node: Any) -> bool:
    """Quantised convolutions are left alone: their weights are not plain constants."""
    if node.get_type_name() != "Convolution":
        return False
    weight = node.input_value(1).get_node()
    geometry = (node.get_strides(), node.get_dilations(), node.get_pads_begin(), node.get_pads_end())
    if weight.get_type_name() != "Constant" or any(list(pair) != [1, 1] for pair in geometry):
        return False
    after, before, *kernel = weight.data.shape
    return kernel == [3, 3] and _LEAST_PAIRS <= after * before < _TOO_MANY_PAIRS


def rewrite(model: Model) -> None:
    """In place. Biases, ReLUs and residual sums follow into the channels-last layout, which saves transposing."""
    kernels: dict[str, Any] = {}  # a head's levels share theirs
    twins: dict[str, Any] = {}  # each rewritten node's channels-last result

    def last(output: Any) -> Any:
        twin = twins.get(output.get_node().get_name())
        return ops.transpose(output, [0, 2, 3, 1]) if twin is None else twin

    for node in model.get_ordered_ops():
        inputs = node.input_values()
        if _gains(node):
            weight = inputs[1].get_node()
            if weight.get_name() not in kernels:
                taps = weight.data.transpose(2, 3, 1, 0)
                transformed = (_FOR_KERNEL @ taps.reshape(9, -1)).reshape(-1, *taps.shape[2:])
                kernels[weight.get_name()] = ops.constant(transformed)
            result = _convolve(last(inputs[0]), kernels[weight.get_name()])
        elif (
            node.get_type_name() in ("Add", "Relu")
            and any(value.get_node().get_name() in twins for value in inputs)
            and all(value.get_partial_shape().rank == 4 for value in inputs)
        ):
            result = (ops.add if len(inputs) == 2 else ops.relu)(*map(last, inputs))
        else:
            continue
        restored = ops.transpose(result, [0, 3, 1, 2])
        node.output(0).replace(restored.output(0))
        twins[restored.get_name()] = result
    model.validate_nodes_and_infer_types()
