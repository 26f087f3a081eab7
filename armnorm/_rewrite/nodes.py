"""Norms that are one node: ONNX's five operators, and ONNX Runtime's own."""

import math
from itertools import dropwhile
from typing import Any

import onnx_ir as ir

from armnorm._rewrite.graph import (
    Editor,
    attribute,
    is_norm,
    is_read,
    padded,
    rank,
    same_sizes,
    sizes_of,
)
from armnorm._rewrite.norm import Norm, Unfit


def from_node(node: ir.Node, editor: Editor) -> Norm | None:
    (x, scale, bias), y = padded(node.inputs, 3), node.outputs[0]
    _, second, third, fourth = (v if is_read(v) else None for v in padded(node.outputs, 4))
    match node.domain, node.op_type:
        case "", "LayerNormalization":
            return Norm("LayerNorm", _trailing(node), x, y, scale, bias, mean=second, inv_std=third)
        case "", "RMSNormalization" | "SimplifiedLayerNormalization":
            return Norm("RMSNorm", _trailing(node), x, y, scale, inv_std=second)
        case "", "LpNormalization":
            axes = [attribute(node, "axis", -1)]
            return Norm(
                "LpNorm", {"axes": axes, "epsilon": 0.0, "p": attribute(node, "p", 2)}, x, y
            )
        case "", "InstanceNormalization":
            return Norm("InstanceNorm", _channel_attributes(node), x, y, scale, bias)
        case "", "GroupNormalization":
            if (rank(scale), rank(bias)) != (1, 1):  # ONNX flattens them, and armnorm broadcasts
                raise Unfit("its scale or bias is not known to have one axis")
            groups = {"num_groups": attribute(node, "num_groups")}
            return Norm("GroupNorm", _channel_attributes(node) | groups, x, y, scale, bias)
        case "com.microsoft", "SkipLayerNormalization":
            x, skip, scale, bias, addend = padded(node.inputs, 5)
            op_type = "LayerNorm"
        case "com.microsoft", "SkipSimplifiedLayerNormalization":
            (x, skip, scale, addend), bias = padded(node.inputs, 4), None
            op_type = "RMSNorm"
            if second is not None:
                raise Unfit("something reads its mean, which RMS norm does not have")
        case "com.microsoft", "EmbedLayerNormalization":
            raise Unfit("ONNX Runtime has fused it with the embeddings")
        case _, other if is_norm(other):
            raise Unfit(f"armnorm has no {other}")
        case _:
            return None

    if addend is not None:
        x, shape = editor.add(y, "Add", x, addend), x.shape
        x.shape = shape
    attributes = {"axes": [-1], "epsilon": attribute(node, "epsilon", 1e-12)}
    return Norm(op_type, attributes, x, y, scale, bias, skip, fourth, inv_std=third, mean=second)


def _channel_attributes(node: ir.Node) -> dict[str, Any]:
    return {"axis": 1, "epsilon": attribute(node, "epsilon", 1e-5)}


def _trailing(node: ir.Node) -> dict[str, Any]:
    """The attributes for a node whose rows run from `axis` to the end."""
    x, *parameters = (value for value in node.inputs if value is not None)
    axis, count = attribute(node, "axis", -1), rank(x)
    if count is not None and 0 <= axis < count:
        axis -= count
    if attribute(node, "stash_type", 1) != ir.DataType.FLOAT and any(
        map(is_read, node.outputs[1:])
    ):
        raise Unfit("its statistics are not float32")
    if not all(_has_one_reading(parameter, x, axis) for parameter in parameters):
        raise Unfit("its scale or bias might not broadcast to its input")
    rows = {"axes": list(range(axis, 0))} if axis < 0 else {"axis": axis}
    return rows | {"epsilon": attribute(node, "epsilon", 1e-5)}


def _has_one_reading(parameter: ir.Value, x: ir.Value, axis: int) -> bool:
    """Whether every release of ONNX Runtime reads a scale or bias as armnorm's operators do.

    The operators broadcast it. ONNX Runtime before 1.24 takes it as flat if it has as many values
    as a row, whatever its shape.
    """
    sizes, whole = sizes_of(parameter), sizes_of(x)
    if sizes is None:
        return True
    if whole is not None and len(sizes) > len(whole):
        return False
    trimmed = list(dropwhile(lambda size: size == 1, sizes))
    if not trimmed or (axis == -1 and len(trimmed) == 1):
        return True
    if whole is None:  # a parameter with several axes is taken to have the row's shape
        return axis != -1 and len(sizes) > 1
    row = whole[axis:]
    if len(trimmed) <= len(row) and same_sizes(trimmed, row[len(row) - len(trimmed) :]):
        return True
    is_counted = all(isinstance(size, int) for size in (*sizes, *row))
    return is_counted and math.prod(sizes) != math.prod(row)
