"""The type and shape of every value, as far as the stored graph tells them.

ONNX infers one node at a time here. Over a whole model it stops at ONNX Runtime's own operators,
and before opset 14 at every Reshape to a computed shape. ONNX Runtime gets past both by
optimising, and its later fusions must find the shapes at our nodes that it would have found.

A size is stated only if it holds for every input, since patterns are matched by it. The package
onnx-shape-inference (0.4) cannot be used for that reason: it takes x[:4] to have four rows, a sum
of N and T rows to have N, and a Loop's values to keep their first shape.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from armnorm._rewrite import constants
from armnorm._rewrite.graph import (
    attribute,
    bodies,
    constant,
    contents,
    is_norm,
    padded,
    sizes_of,
)

_Sizes = list[Any]  # integers, names, and None for an unknown size
_Tensor = tuple[Any, _Sizes | None]  # with its type

# An unknown size gets a name that starts with this, so that later values can be seen to share it.
_UNNAMED = "?"
# ONNX Runtime's operators whose first output is like their first input: wholly, or but for its
# last size.
_ELEMENTWISE = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")
_PROJECTIONS = (
    "Attention",
    "DynamicQuantizeMatMul",
    "GroupQueryAttention",
    "MatMulBnb4",
    "MatMulNBits",
)


def declarable(value: ir.Value) -> _Sizes | None:
    """The value's sizes, without the names that were made up here."""
    sizes = sizes_of(value)
    return sizes and [None if _is_unnamed(size) else size for size in sizes]


def _is_unnamed(size: Any) -> bool:
    return size is None or str(size).startswith(_UNNAMED)


def infer(model: ir.Model) -> None:
    opset = model.opset_imports.get("", 1)
    names = (f"{_UNNAMED}{count}" for count in itertools.count())

    def infer_graph(graph: ir.Graph) -> None:
        for value in graph.inputs:
            _settle(value, None, names)
        schemas = [(node, _schema(node, opset)) for node in graph]
        for node, schema in schemas:
            for body in bodies(node):
                infer_graph(body)
            if (node.domain, node.op_type) == ("", "Constant") and node.attributes:
                constants.hold(node.outputs[0], _tensor_of(node))
                continue
            _share_types(node, schema)
            _cast_by_type(node)
            found = _by_own_rule(node) or _by_onnx(node, schema, opset)
            for value, tensor in zip(node.outputs, padded(found, len(node.outputs)), strict=True):
                _settle(value, tensor, names)
            constants.fold(node)
        for node, schema in reversed(schemas):
            _share_types(node, schema)

    infer_graph(model.graph)


def _tensor_of(node: ir.Node) -> ir.TensorProtocol:
    ((name, given),) = node.attributes.items()
    if name == "value":
        return given.value
    dtype = np.float32 if "float" in name else np.int64 if "int" in name else np.bytes_
    return ir.tensor(np.array(given.value, dtype))


def _settle(value: ir.Value, tensor: _Tensor | None, names: Iterator[str]) -> None:
    """Give a value its type and shape. Inferred sizes take precedence over those that the file
    declares, which can be left over from an edit."""
    (kind, sizes), declared = tensor or (None, None), declarable(value)
    if declared is not None:
        declared = [None if isinstance(size, int) and size < 0 else size for size in declared]
    if sizes is None:
        sizes = declared
    elif declared is not None and len(declared) == len(sizes):
        sizes = [
            other if size is None or (_is_unnamed(size) and isinstance(other, int)) else size
            for size, other in zip(sizes, declared, strict=True)
        ]
    value.type = kind or value.type
    if sizes is not None:
        value.shape = ir.Shape([next(names) if size in (None, "") else size for size in sizes])


def _schema(node: ir.Node, opset: int) -> Any:
    is_standard = node.domain == "" and onnx.defs.has(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, opset) if is_standard else None


def _share_types(node: ir.Node, schema: Any) -> None:
    """After an unknown operator, a value's type follows from those that it is combined with."""
    if schema is None or list(bodies(node)):
        return
    pairs = list(zip(schema.inputs, node.inputs, strict=False))
    pairs += zip(schema.outputs, node.outputs, strict=False)
    known = {formal.type_str: value.type for formal, value in pairs if value and value.type}
    for formal, value in pairs:
        if value is not None and value.type is None:
            value.type = known.get(formal.type_str)


def _cast_by_type(node: ir.Node) -> None:
    """As a Cast, a CastLike does not count as a reader of the value that it takes its type from."""
    if (node.domain, node.op_type) == ("", "CastLike") and (dtype := node.inputs[1].dtype):
        node.op_type, node.attributes["to"] = "Cast", ir.AttrInt64("to", int(dtype))
        node.resize_inputs(1)


def _by_onnx(node: ir.Node, schema: Any, opset: int) -> list[_Tensor]:
    inputs = [value for value in node.inputs if value is not None]
    if schema is None or list(bodies(node)) or any(value.type is None for value in inputs):
        return []
    types = {value.name: ir.to_proto(value).type for value in inputs}
    arrays = {value.name: constant(value, at_most=64) for value in inputs}
    data = {name: onnx.numpy_helper.from_array(a) for name, a in arrays.items() if a is not None}
    imports = [onnx.helper.make_opsetid("", opset)]
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        found = onnx.shape_inference.infer_node_outputs(
            schema, node.meta["stored"], types, data, opset_imports=imports
        )
        declared = (onnx.ValueInfoProto(type=found.get(value.name)) for value in node.outputs)
        return [_tensor(ir.serde.deserialize_value_info_proto(each, None)) for each in declared]
    return []


def _tensor(value: ir.Value) -> _Tensor:
    return value.type, sizes_of(value)


def _by_own_rule(node: ir.Node) -> list[_Tensor]:
    if not node.inputs or node.inputs[0] is None:
        return []
    kind, sizes = _tensor(node.inputs[0])
    match node.domain, node.op_type:
        case "", "Reshape" if (target := _target(node)) is not None:
            return [(kind, _reshaped(sizes, target, attribute(node, "allowzero")))]
        case "", "Expand" if sizes is not None and (target := _target(node)) is not None:
            return [(kind, _broadcast(sizes, target))]
        case "", "Cast":
            return [(ir.TensorType(ir.DataType(attribute(node, "to"))), sizes)]
        case "", "If":
            first, second = ([_tensor(value) for value in body.outputs] for body in bodies(node))
            return [(a[0], _either(a[1], b[1])) for a, b in zip(first, second, strict=False)]
        case "", "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization":
            return [(node.inputs[1].type, sizes)]
        case "com.microsoft", "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization":
            return [(kind, sizes), (None, None), (None, None), (kind, sizes)]
        case "com.microsoft", op if op in _PROJECTIONS:
            return [(kind, sizes and [*sizes[:-1], attribute(node, "N")])]
        case "com.microsoft", op if op in _ELEMENTWISE:
            return [(kind, sizes)]
        case "", op if is_norm(op) or op == "Swish":  # the installed onnx may be older than these
            return [(kind, sizes)]
    return []


def _target(node: ir.Node) -> _Sizes | None:
    array = contents(node.inputs[1])
    return None if array is None else array.ravel().tolist()


def _either(these: _Sizes | None, those: _Sizes | None) -> _Sizes | None:
    if these is None or those is None or len(these) != len(those):
        return None
    return [a if a == b else None for a, b in zip(these, those, strict=True)]


def _broadcast(these: _Sizes, those: _Sizes) -> _Sizes:
    def larger(a: Any, b: Any) -> Any:
        sizes = {a, b} - {1} or {1}
        numbers = [size for size in sizes if isinstance(size, int)]
        return numbers[0] if numbers else sizes.pop() if len(sizes) == 1 else None

    pairs = itertools.zip_longest(these[::-1], those[::-1], fillvalue=1)
    return [larger(a, b) for a, b in pairs][::-1]


def _reshaped(sizes: _Sizes | None, target: _Sizes, allows_zero: bool) -> _Sizes:
    copied = dict(enumerate(sizes or ()))
    result = [copied.get(i) if n == 0 and not allows_zero else n for i, n in enumerate(target)]
    rest = None
    if sizes is not None and None not in (*sizes, *result):
        rest = _quotient(Counter(sizes), Counter(size for size in result if size != -1))
    return [rest if size == -1 else size for size in result]


def _quotient(top: Counter[Any], bottom: Counter[Any]) -> Any:
    """One product of sizes over another, if that is a number or a single name."""
    above, below = list((top - bottom).elements()), list((bottom - top).elements())
    if not all(isinstance(size, int) and size > 0 for size in below):
        return None
    names = [size for size in above if isinstance(size, str)]
    whole, rest = divmod(math.prod(s for s in above if isinstance(s, int)), math.prod(below))
    if rest == 0 and not names:
        return whole
    return names[0] if (whole, rest, len(names)) == (1, 0, 1) else None
