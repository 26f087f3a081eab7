"""Replacing every norm of a model."""

import math

import onnx_ir as ir

from armnorm._onnxruntime.fusions import starts_attention
from armnorm._onnxruntime.graph import FLOATS, Editor, prune
from armnorm._onnxruntime.neighbours import take_neighbours, take_residual
from armnorm._onnxruntime.nodes import from_node
from armnorm._onnxruntime.norm import DOMAIN, Norm, Unfit, put_in_place
from armnorm._onnxruntime.patterns import Mismatch, from_pattern
from armnorm._onnxruntime.report import Report


def _check(norm: Norm) -> None:
    for value in (norm.x, norm.y):
        if value.dtype is None:
            raise Unfit("the model does not tell its type")
        if value.dtype not in FLOATS:
            raise Unfit(f"its type is {value.dtype}, and the operators take FLOAT and FLOAT16")
    if not 0 <= norm.attributes["epsilon"] < math.inf:
        raise Unfit(f"its epsilon is {norm.attributes['epsilon']}")


def _replace(node: ir.Node, name: str, editor: Editor) -> bool:
    norm = from_node(node, editor) or from_pattern(node, editor)
    if norm is None:
        return False
    found = norm.x  # this may be a new node's output, which in the end goes unread
    try:
        _check(norm)
        take_neighbours(norm, editor)
        if norm.op_type == "LayerNorm" and starts_attention(norm.y, editor.opset):
            raise Unfit("ONNX Runtime needs it to fuse the attention after it")
        put_in_place(norm, name, editor)
        if take_residual(norm, editor.opset):
            put_in_place(norm, name, editor)
    finally:
        prune(found)
    return True


def _list(
    node: ir.Node, name: str, reason: Unfit, skipped: dict[ir.Node, tuple[str, Unfit]]
) -> None:
    """A norm whose scale is a node of its own is listed once, and not for a Mismatch."""
    earlier = [value.producer() for value in node.inputs if value and value.producer() in skipped]
    if node.op_type == "Mul" and earlier:
        if not isinstance(skipped[earlier[0]][1], Mismatch) or isinstance(reason, Mismatch):
            return
        del skipped[earlier[0]]
    skipped[node] = name, reason


def replace_norms(model: ir.Model) -> Report:
    editor, nodes = Editor(model), list(model.graph.all_nodes())
    report, seen = Report([], {}, []), set()
    skipped: dict[ir.Node, tuple[str, Unfit]] = {}
    for node in nodes:
        if node.graph is None:  # a norm has taken it in
            continue
        # Names are optional, and two bodies may use the same one.
        name = node.name
        if not name or name in seen:
            name = editor.fresh_name(f"{node.op_type}_{node.outputs[0].name}")
        seen.add(name)
        try:
            if node.domain == DOMAIN:
                report.rewritten_before.append(name)
            elif _replace(node, name, editor):
                report.replaced.append(name)
        except Unfit as reason:
            _list(node, name, reason, skipped)
    report.skipped = {name: str(why) for n, (name, why) in skipped.items() if n.graph is not None}
    model.graph.sort()
    return report
