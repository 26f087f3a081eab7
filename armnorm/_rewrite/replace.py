"""Replacing every norm of a model."""

import math

import onnx_ir as ir

from armnorm._onnxruntime.library import OWN
from armnorm._rewrite.fusions import starts_attention
from armnorm._rewrite.graph import Editor, prune
from armnorm._rewrite.neighbours import take_neighbours, take_residual
from armnorm._rewrite.nodes import from_node
from armnorm._rewrite.norm import Norm, Unfit, put_in_place
from armnorm._rewrite.patterns import Mismatch, from_pattern
from armnorm._rewrite.report import Report


def _check(norm: Norm) -> None:
    for value in (norm.x, norm.y):
        if value.dtype is None:
            raise Unfit("the model does not tell its type")
        if value.dtype == ir.DataType.FLOAT16:
            # Any node in its place would change which of its neighbours ONNX Runtime widens.
            raise Unfit("it is float16, and could overflow where ONNX Runtime widens it to float32")
        if value.dtype != ir.DataType.FLOAT:
            raise Unfit(f"its type is {value.dtype}, and only FLOAT is replaced")
    if not 0 <= norm.attributes["epsilon"] < math.inf:
        raise Unfit(f"its epsilon is {norm.attributes['epsilon']}")


def _replace(node: ir.Node, name: str, editor: Editor) -> bool:
    norm = from_node(node, editor) or from_pattern(node, editor)
    if norm is None:
        return False
    found = norm.x  # matching may have added a node for this value, which must not stay unread
    try:
        _check(norm)
        take_neighbours(norm, editor)
        if norm.op_type == "LayerNorm" and starts_attention(norm.y, editor.opset):
            raise Unfit("ONNX Runtime needs it to fuse the attention after it")
        put_in_place(norm, name)
        if take_residual(norm, editor.opset):
            put_in_place(norm, name)
    finally:
        prune(found)
    return True


def _list(
    node: ir.Node, name: str, reason: Unfit, skipped: dict[ir.Node, tuple[str, Unfit]]
) -> None:
    """List a node as skipped. A norm and the Mul of its scale can both be unfit. They get one
    entry, with the reason that is not a Mismatch if there is one."""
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
            if node.domain == OWN:
                report.rewritten_before.append(name)
            elif _replace(node, name, editor):
                report.replaced.append(name)
        except Unfit as reason:
            _list(node, name, reason, skipped)
    report.skipped = {name: str(why) for n, (name, why) in skipped.items() if n.graph is not None}
    model.graph.sort()
    return report
