"""Questions about the values of an onnx-ir graph, and small edits to it."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from armnorm._types import Array

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
STATISTICS = {"ReduceMean", "ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"}
STATISTICS |= {"GlobalAveragePool"}
# Operators that a graph may hold twice for one value. Exporters repeat a mean and its Sub, and
# quantisers give each reader its own DequantizeLinear.
_REPEATED = ("Cast", "DequantizeLinear", "ReduceMean", "Sub")


def is_norm(op_type: str) -> bool:
    return op_type.endswith(("Norm", "Normalization"))


def standard_op(node: ir.Node | None) -> str:
    return node.op_type if node is not None and node.domain == "" else ""


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def bodies(node: ir.Node) -> Iterator[ir.Graph]:
    return (a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)


def padded(values: Sequence[Any], count: int) -> list[Any]:
    """A node's inputs or outputs, with None for those left off."""
    return [*values, *[None] * count][:count]


def made_by(value: ir.Value, *op_types: str) -> Any:
    """The value's producer, if it is one of these."""
    node = value.producer()
    return node if standard_op(node) in op_types else None


def is_read(value: ir.Value | None) -> bool:
    return value is not None and bool(value.uses() or value.is_graph_output())


def is_float_cast(node: ir.Node | None) -> bool:
    return (
        node is not None
        and standard_op(node) == "Cast"
        and node.inputs[0].dtype in FLOATS
        and node.outputs[0].dtype in FLOATS
    )


def is_copy(node: Any) -> bool:
    """An Identity, or a cast to the type that its input has."""
    is_idle_cast = is_float_cast(node) and node.inputs[0].dtype == node.outputs[0].dtype
    return is_idle_cast or standard_op(node) == "Identity"


def uncopied(value: ir.Value) -> ir.Value:
    while is_copy(value.producer()):
        value = value.producer().inputs[0]
    return value


def uncast(value: ir.Value) -> ir.Value:
    while is_float_cast(value.producer()) or is_copy(value.producer()):
        value = value.producer().inputs[0]
    return value


def only_reader(value: ir.Value) -> Any:
    """The one node that reads the value, if there is one and it is in the same graph."""
    if len(value.uses()) != 1 or value.is_graph_output():
        return None
    (node,) = value.consumers()
    return node if node.graph is value.graph else None


def read_by(value: ir.Value, *op_types: str) -> Any:
    """The value's only reader, if it is one of these."""
    node = only_reader(value)
    return node if standard_op(node) in op_types else None


def serves_only(value: ir.Value, nodes: Container[ir.Node]) -> bool:
    """Whether only these nodes need the value. Other nodes may compute shapes from it, which are
    int64, if only these nodes need those shapes."""
    pending, seen = [value], {value}
    while pending:
        needed = pending.pop()
        results = {v for node in needed.consumers() if node not in nodes for v in node.outputs}
        if needed.is_graph_output() or any(v.dtype != ir.DataType.INT64 for v in results):
            return False
        pending += results - seen
        seen |= results
    return True


def contents(value: ir.Value) -> Array | None:
    """The elements of a small value, if constants.py could work them out."""
    array: Array | None = value.meta.get("contents")
    return array


def constant(value: ir.Value | None, at_most: float = math.inf) -> Array | None:
    """The value's contents, if they are all numbers."""
    array = None if value is None else contents(value)
    return array if array is not None and array.dtype != object and array.size <= at_most else None


def is_fixed(value: ir.Value) -> bool:
    """Whether it is the same in every run. An initializer that is also an input is not."""
    return constant(value) is not None or bool(uncast(value).meta.get("is_weight"))


def _attributes(node: ir.Node) -> dict[str, Any]:
    return {name: given.value for name, given in node.attributes.items()}


def same_value(a: ir.Value | None, b: ir.Value | None, depth: int = 3) -> bool:
    """Whether they are one value, or the same computation written twice."""
    if a is b or a is None or b is None:
        return a is b
    if (these := constant(a)) is not None and (those := constant(b)) is not None:
        return these.dtype == those.dtype and np.array_equal(these, those)
    one, other = (made_by(value, *_REPEATED) for value in (a, b))
    return (
        depth > 0
        and None not in (one, other)
        and (one.op_type, len(one.inputs)) == (other.op_type, len(other.inputs))
        and _attributes(one) == _attributes(other)
        and all(same_value(*pair, depth - 1) for pair in zip(one.inputs, other.inputs, strict=True))
    )


def sizes_of(value: ir.Value) -> list[Any] | None:
    """The value's shape, in which each size is an integer, a name or None."""
    return None if value.shape is None else [getattr(size, "value", size) for size in value.shape]


def rank(value: ir.Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def same_sizes(these: Sequence[Any], those: Sequence[Any]) -> bool:
    """Whether they are sure to be equal: as numbers, or under one name."""
    return len(these) == len(those) and all(
        a == b and getattr(a, "value", a) is not None for a, b in zip(these, those, strict=True)
    )


def same_shape(a: ir.Value, b: ir.Value) -> bool:
    return a.shape is not None and b.shape is not None and same_sizes(a.shape, b.shape)


def gives_shape_of(node: ir.Node, x: ir.Value) -> bool:
    """Whether a Reshape or Expand is sure to give x's shape."""
    shape = made_by(node.inputs[1], "Shape")
    is_whole = shape is not None and not attribute(shape, "start") and "end" not in shape.attributes
    return (is_whole and uncast(shape.inputs[0]) is uncast(x)) or same_shape(node.outputs[0], x)


def never_enlarges(parameter: ir.Value, x: ir.Value) -> bool:
    """Whether x is sure to keep its shape when the two broadcast."""
    if parameter.shape is None or x.shape is None or len(parameter.shape) > len(x.shape):
        return rank(parameter) == 0
    return all(
        own == 1 or same_sizes([own], [size]) or (isinstance(size, int) and size > 1)
        for own, size in zip(parameter.shape[::-1], x.shape[::-1], strict=False)
    )


def sources(node: ir.Node) -> Iterator[ir.Value]:
    """The values that a node reads, with those that the nodes in its subgraphs read."""
    yield from (value for value in node.inputs if value is not None)
    for body in bodies(node):
        for inner in body:
            yield from sources(inner)


def depends_on(values: Iterable[ir.Value | None], ancestor: ir.Value) -> bool:
    pending, seen = [value for value in values if value is not None], set()
    while pending:
        value = pending.pop()
        if value is ancestor:
            return True
        if (node := value.producer()) is not None and node not in seen:
            seen.add(node)
            pending += sources(node)
    return False


def prune(value: ir.Value) -> None:
    """Remove a value that nothing reads, and all that only served to make it."""
    pending = [value]
    while pending:
        value = pending.pop()
        node, graph = value.producer(), value.graph
        if graph is None or is_read(value):
            continue
        if node is None:
            if value.is_initializer() and not value.is_graph_input():
                del graph.initializers[value.name]
        elif not any(map(is_read, node.outputs)):
            pending += (source for source in node.inputs if source is not None)
            graph.remove(node, safe=True)


class Editor:
    """Adds nodes to a model, under names that it does not have yet."""

    def __init__(self, model: ir.Model) -> None:
        self.opset: int = model.opset_imports.get("", 1)
        self._names = {node.name for node in model.graph.all_nodes()}
        for graph in model.graphs():
            self._names.update(ir.convenience.create_value_mapping(graph, include_subgraphs=False))

    def fresh_name(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name

    def add(self, beside: ir.Value, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        """Add a standard node before the producer of `beside`, and return the new node's output.
        The caller must sort the graph afterwards."""
        name = self.fresh_name(f"{beside.name}/{op_type}")
        dtype = inputs[0].dtype if inputs else None
        result = ir.Value(name=name, type=dtype and ir.TensorType(dtype))
        beside.producer().prepend(ir.node(op_type, inputs, attributes, outputs=[result], name=name))
        return result

    def add_constant(self, beside: ir.Value, array: Array) -> ir.Value:
        value = self.add(beside, "Constant", value=ir.tensor(array.copy()))
        value.meta["contents"], value.shape = array, ir.Shape(array.shape)
        value.dtype = ir.DataType.from_numpy(array.dtype)
        return value
