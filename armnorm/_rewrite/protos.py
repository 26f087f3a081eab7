"""Walking over ONNX's protobuf messages."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx


def graphs(graph: Any) -> Iterator[Any]:
    """A graph or function, and all the bodies in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Those of initializers and of attributes, dense or sparse."""
    every = [graph for root in (model.graph, *model.functions) for graph in graphs(root)]
    attributes = [a for graph in every for node in graph.node for a in node.attribute]
    attributes += [a for function in model.functions for a in function.attribute_proto]
    sparse = [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
    yield from (a.t for a in attributes if a.HasField("t"))
    for graph in every:
        if isinstance(graph, onnx.GraphProto):
            yield from graph.initializer
            sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def delete_named(entries: Any, names: Iterable[str]) -> None:
    """Deletes in place, since assigning the other entries would copy them."""
    unwanted = set(names)
    for index in reversed(range(len(entries))):
        if entries[index].name in unwanted:
            del entries[index]
