"""An onnx-ir view of a stored model, and carrying its edits back.

onnx-ir's own round trip drops sparse initializers and adds annotations. So the view is only for
matching, and every node that is not replaced is written from its original protobuf message.
"""

from collections import ChainMap
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from armnorm._rewrite import constants, shapes
from armnorm._rewrite.graph import STATISTICS, bodies, is_norm
from armnorm._rewrite.protos import delete_named, graphs

_Scope = ChainMap[str, ir.Value]


def with_norms_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """A norm can span several local functions, so all are inlined if any holds a part of one."""
    inner = (n.op_type for f in model.functions for graph in graphs(f) for n in graph.node)
    if not any(op_type in STATISTICS or is_norm(op_type) for op_type in inner):
        return model
    inlined = ir.to_proto(InlinePass()(ir.from_proto(model)).model)
    inlined.graph.sparse_initializer.extend(model.graph.sparse_initializer)
    return inlined


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def of(model: onnx.ModelProto, folder: Path) -> ir.Model:
    """The folder is that of the model's external data."""

    def view_graph(proto: onnx.GraphProto, outer: _Scope) -> ir.Graph:
        weights = {tensor.name: tensor for tensor in proto.initializer}
        sparse = {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        # Before IR version 4 every initializer is listed as an input, yet cannot be overridden.
        inputs = [i.name for i in proto.input if model.ir_version >= 4 or i.name not in weights]
        made = [name for node in proto.node for name in node.output if name]
        values = {name: ir.Value(name=name) for name in (*inputs, *weights, *sparse, *made)}
        for declared in (*proto.value_info, *proto.output, *proto.input):
            if declared.name in values and declared.HasField("type"):
                ir.serde.deserialize_value_info_proto(declared, values[declared.name])
        for name, tensor in weights.items():
            values[name].const_value = ir.serde.deserialize_tensor(tensor, folder)
            if name not in inputs:
                constants.hold(values[name], values[name].const_value)
        for name, tensor in sparse.items():
            values[name].type = ir.TensorType(ir.DataType(tensor.values.data_type))
            values[name].shape = ir.Shape(tensor.dims)

        scope = outer.new_child(values)
        graph = ir.Graph(
            [values[name] for name in inputs],
            [values[output.name] for output in proto.output if output.name in values],
            nodes=[],
            initializers=[values[name] for name in weights],
        )
        for node in proto.node:
            graph.append(view_node(node, scope))
        graph.meta["names"] = set(values)
        return graph

    def view_node(proto: onnx.NodeProto, scope: _Scope) -> ir.Node:
        attributes = [
            view_attribute(attribute, scope)
            for attribute in proto.attribute
            if not attribute.HasField("sparse_tensor")
        ]
        inputs = [scope[name] if name else None for name in proto.input]
        outputs = [scope[name] if name else ir.Value(name="") for name in proto.output]
        domain = _domain(proto.domain)
        node = ir.Node(domain, proto.op_type, inputs, attributes, outputs=outputs, name=proto.name)
        node.meta["stored"] = proto
        return node

    def view_attribute(proto: onnx.AttributeProto, scope: _Scope) -> ir.Attr:
        if proto.HasField("g"):
            return ir.AttrGraph(proto.name, view_graph(proto.g, scope))
        if proto.HasField("t"):
            return ir.AttrTensor(proto.name, ir.serde.deserialize_tensor(proto.t, folder))
        return ir.serde.deserialize_attribute(proto)

    graph = view_graph(model.graph, ChainMap())
    graph.opset_imports.update({_domain(each.domain): each.version for each in model.opset_import})
    graph.sort()  # ONNX Runtime takes nodes in any order
    return ir.Model(graph, ir_version=model.ir_version)


def write_back(model: ir.Model, proto: onnx.ModelProto) -> None:
    _write_graph(model.graph, proto.graph, set())


def _write_graph(graph: ir.Graph, proto: onnx.GraphProto, outer: set[str]) -> None:
    sparse = (tensor.values.name for tensor in proto.sparse_initializer)
    defined = {"", *outer, *sparse, *graph.initializers, *(value.name for value in graph.inputs)}
    nodes, new = [], []
    for node in graph:
        stored = node.meta.get("stored")
        # A CastLike is written as a Cast if a norm has taken in the value that gave it its type.
        if stored and defined.issuperset(stored.input):
            inner = [attribute.g for attribute in stored.attribute if attribute.HasField("g")]
            for body, stored_body in zip(bodies(node), inner, strict=True):
                _write_graph(body, stored_body, defined)
            nodes.append(stored)
        else:
            nodes.append(ir.to_proto(node))
            new += [value for value in node.outputs if value.name and not value.is_graph_output()]
        defined.update(value.name for value in node.outputs)
    proto.ClearField("node")
    proto.node.extend(nodes)

    gone = graph.meta["names"] - defined
    for entries in (proto.initializer, proto.input, proto.value_info):
        delete_named(entries, gone)
    # ONNX Runtime cannot infer shapes across armnorm's nodes, and many of its fusions need them.
    delete_named(proto.value_info, (value.name for value in new))
    for value in new:
        if value.dtype is not None:
            sizes = shapes.declarable(value)
            proto.value_info.append(
                onnx.helper.make_tensor_value_info(value.name, value.dtype, sizes)
            )
