"""What small tensors hold, where that does not depend on the model's inputs.

Exporters compute exponents, axes and shapes in the graph. The contents of a shape that is only
partly known are an array of objects: integers, the names of sizes, and None. Every operation here
is exact or correctly rounded, so that each machine finds the same.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from armnorm._rewrite.graph import attribute, contents, padded, sizes_of, standard_op
from armnorm._types import Array

_MOST = 1 << 14  # elements, enough for a norm's scale
_INDICES = (ir.DataType.INT32, ir.DataType.INT64)
_NUMBERS = (*_INDICES, ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE, ir.DataType.BOOL)
_ARITHMETIC: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Equal": np.equal,
    "Where": np.where,
    "Range": np.arange,
}


def hold(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    """Make the value a constant."""
    value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.dims)
    value.meta["is_weight"] = True
    if tensor.size <= _MOST and tensor.dtype in _NUMBERS:
        value.meta["contents"] = tensor.numpy().copy()
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()  # each keeps a file open


def fold(node: ir.Node) -> None:
    """Note what the node's output holds. Its type and shape have been inferred."""
    value = node.outputs[0]
    shape = sizes_of(value)
    if value.dtype not in _NUMBERS or shape is None or not all(isinstance(n, int) for n in shape):
        return
    if math.prod(shape) > _MOST:
        return
    # A branch that never runs may hold a node that cannot.
    with np.errstate(all="ignore"), suppress(IndexError, ValueError):
        result = _evaluate(node, shape)
        if result is None and value.dtype in _INDICES:
            result = np.full(shape, None)
        if result is not None:
            result = np.asarray(result).reshape(shape)
            if result.dtype != object or all(isinstance(n, int) for n in result.flat):
                result = result.astype(value.dtype.numpy())
            value.meta["contents"] = result


def _evaluate(node: ir.Node, shape: list[Any]) -> Any:
    op = standard_op(node)
    inputs: list[Any] = [contents(value) for value in node.inputs if value is not None]
    if op == "Shape" and (sizes := sizes_of(node.inputs[0])) is not None:
        return np.array(sizes[attribute(node, "start") : attribute(node, "end")], object)
    if op == "ConstantOfShape":
        fill = attribute(node, "value")
        return np.full(shape, 0 if fill is None else fill.numpy().item())
    if op in ("Identity", "Reshape", "Squeeze", "Unsqueeze"):
        return inputs[0]
    if op == "Cast" and inputs[0] is not None:
        keeps_sizes = node.outputs[0].dtype in (*_INDICES, ir.DataType.FLOAT)
        return inputs[0] if keeps_sizes or inputs[0].dtype != object else None
    if not inputs or any(array is None for array in inputs):
        return None

    is_number = [array.dtype != object for array in inputs]
    if op == "Concat":
        return np.concatenate(inputs, attribute(node, "axis"))
    if op == "Transpose":
        return inputs[0].transpose(attribute(node, "perm"))
    if op == "Expand":
        return np.broadcast_to(inputs[0], shape)
    if op == "Gather" and is_number[1]:
        return np.take(inputs[0], inputs[1].ravel(), attribute(node, "axis", 0))
    if op == "Slice" and all(is_number[1:]):
        return _sliced(node, inputs[0])
    if op == "ReduceProd" and is_number[0] and math.prod(shape) == 1:
        return inputs[0].prod()
    return _ARITHMETIC[op](*inputs) if op in _ARITHMETIC and all(is_number) else None


def _sliced(node: ir.Node, array: Array) -> Array:
    given: list[Any] = [value and contents(value) for value in padded(node.inputs[1:], 4)]
    if len(node.inputs) == 1:  # before opset 10
        given[:3] = (attribute(node, name) for name in ("starts", "ends", "axes"))
    starts, ends, axes, steps = given
    index = [slice(None)] * array.ndim
    for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
        index[i if axes is None else axes[i]] = slice(start, end, 1 if steps is None else steps[i])
    return array[tuple(index)]
