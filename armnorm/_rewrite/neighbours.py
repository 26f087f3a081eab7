"""Taking a norm's neighbours into it. Each step returns whether it took any."""

from contextlib import suppress

import numpy as np
import onnx_ir as ir

from armnorm._rewrite import activations, fusions, graph
from armnorm._rewrite.graph import Editor, attribute, constant, made_by, rank, read_by
from armnorm._rewrite.norm import Norm, Unfit
from armnorm._rewrite.patterns import as_value, centring, check_inside
from armnorm._rewrite.terms import Term


def take_neighbours(norm: Norm, editor: Editor) -> None:
    """Take every neighbour but the Add before the norm. Whether other nodes read that Add's sum
    is known only once the norm's old nodes are gone, so take_residual is called later."""
    norm.x = graph.uncopied(norm.x)
    if norm.has_one_output:
        _take_centring(norm, editor)
    while norm.has_one_output and (
        _take_copies(norm)
        or _take_parameter(norm)
        or _take_transposes(norm, editor)
        or _take_reshapes(norm)
        or _take_activation(norm)
    ):
        pass
    _take_activation(norm)  # a norm with several outputs can take only this neighbour
    norm.scale, norm.bias = (p and graph.uncopied(p) for p in (norm.scale, norm.bias))


def _take_centring(norm: Norm, editor: Editor) -> None:
    """ONNX Runtime may have saved the second half of a layer norm as an RMS norm."""
    if norm.op_type != "RMSNorm" or norm.residual is not None:
        return
    centred = centring(Term(norm.x))
    if centred is None or centred.of.given.dtype != norm.x.dtype:
        return
    if centred.axes == norm.attributes.get("axes") and len(norm.x.uses()) == 1:
        with suppress(Unfit):
            check_inside(norm.x, centred.of, [])
            norm.op_type, norm.x = "LayerNorm", as_value(centred.of, norm.y, editor)


def _is_absent_or(parameter: ir.Value | None, neutral: int) -> bool:
    values = constant(parameter)
    return parameter is None or (values is not None and bool(np.all(values == neutral)))


def _is_bare(norm: Norm) -> bool:
    """Whether the norm has no scale and no bias in effect. Exporters write ones and zeros where a
    node demands parameters that the model lacks."""
    if norm.may_enlarge:
        return norm.scale is None and norm.bias is None
    return _is_absent_or(norm.scale, 1) and _is_absent_or(norm.bias, 0)


def _take_copies(norm: Norm) -> bool:
    norm.x = graph.uncopied(norm.x)
    after = graph.only_reader(norm.y)
    if not graph.is_copy(after):
        return False
    norm.y = after.outputs[0]
    return True


def _take_parameter(norm: Norm) -> bool:
    node = read_by(norm.y, "Mul", "Add")
    if node is None or norm.activation:
        return False
    (other,) = (value for value in node.inputs if value is not norm.y)
    # Group and instance norm lay a 1-D parameter along the channels, and Mul along the last axis.
    if norm.is_by_channel and rank(other) in (None, 1):
        return False
    if not graph.is_fixed(other) and graph.same_shape(other, norm.y):  # a gate, or a residual
        return False
    if node.op_type == "Mul" and _is_bare(norm):
        norm.scale, norm.bias = other, None
    elif node.op_type == "Add" and (norm.bias is None or _is_bare(norm)):
        norm.bias = other
    else:
        return False
    norm.may_enlarge |= not graph.never_enlarges(other, norm.y)
    norm.y = node.outputs[0]
    return True


def _take_activation(norm: Norm) -> bool:
    found = None if norm.activation or norm.op_type == "LpNorm" else activations.after(norm.y)
    if found:
        norm.activation, norm.y = found
    return bool(found)


def _take_transposes(norm: Norm, editor: Editor) -> bool:
    before, after = made_by(norm.x, "Transpose"), read_by(norm.y, "Transpose")
    if before is None or after is None or norm.residual is not None:
        return False
    perm, back = (list(attribute(node, "perm", ())) for node in (before, after))
    count, parameters = len(perm), [p for p in (norm.scale, norm.bias) if p is not None]
    if not perm or np.argsort(perm).tolist() != back:
        return False
    if any(rank(p) not in range(count + 1) for p in parameters):
        return False
    if norm.is_by_channel and perm[0] == 0:
        norm.attributes["axis"] = perm[norm.attributes["axis"]]
    elif "axes" in norm.attributes and all(-count <= a < count for a in norm.attributes["axes"]):
        norm.attributes["axes"] = sorted(perm[axis] - count for axis in norm.attributes["axes"])
    else:
        return False

    def transposed(parameter: ir.Value | None) -> ir.Value | None:
        if parameter is None or rank(parameter) == 0:
            return parameter
        if norm.is_by_channel and rank(parameter) == 1:
            return parameter
        missing = list(range(count - len(parameter.shape)))
        sizes = [1] * len(missing) + list(parameter.shape)
        if (values := constant(parameter)) is not None:
            return editor.add_constant(norm.y, values.reshape(sizes).transpose(back))
        if missing and editor.opset < 13:
            parameter = editor.add(norm.y, "Unsqueeze", parameter, axes=missing)
        elif missing:
            axes = editor.add_constant(norm.y, np.array(missing, np.int64))
            parameter = editor.add(norm.y, "Unsqueeze", parameter, axes)
        parameter = editor.add(norm.y, "Transpose", parameter, perm=back)
        parameter.shape = ir.Shape([sizes[axis] for axis in back])
        return parameter

    norm.scale, norm.bias = transposed(norm.scale), transposed(norm.bias)
    norm.x, norm.y = before.inputs[0], after.outputs[0]
    return True


def _take_reshapes(norm: Norm) -> bool:
    before, after = made_by(norm.x, "Reshape"), read_by(norm.y, "Reshape")
    if before is None or after is None or norm.residual is not None or norm.may_enlarge:
        return False
    x = before.inputs[0]
    if x.shape is None or norm.x.shape is None or not graph.gives_shape_of(after, x):
        return False
    if not (_keeps_rows(norm, x) or _become_group_norm(norm, before)):
        return False
    norm.x, norm.y = x, after.outputs[0]
    return True


def _keeps_rows(norm: Norm, x: ir.Value) -> bool:
    """Whether the Reshape only regroups the axes before the rows."""
    axes = norm.attributes.get("axes", [])
    count = len(axes)
    return (
        count > 0
        and axes == list(range(-count, 0))
        and graph.same_sizes(x.shape[-count:], norm.x.shape[-count:])
        and all(p is None or rank(p) in range(count + 1) for p in (norm.scale, norm.bias))
    )


def _become_group_norm(norm: Norm, reshape: ir.Node) -> bool:
    """(N, C, ...) as (N, groups, ...), normalised from the third axis on."""
    whole, grouped = reshape.inputs[0].shape, norm.x.shape
    if len(whole) < 2 or len(grouped) < 3:
        return False
    is_instance = norm.op_type == "InstanceNorm" and norm.attributes["axis"] == 1
    is_layer = norm.attributes.get("axes") == list(range(2 - len(grouped), 0))
    is_by_group = is_instance and rank(norm.scale) == 1 == rank(norm.bias)
    if not (is_instance or (is_layer and norm.op_type == "LayerNorm")):
        return False
    target = constant(reshape.inputs[1])
    copies_batch = target is not None and target[0] == 0 and not attribute(reshape, "allowzero")
    channels, groups = whole[1], grouped[1]
    if not (
        (copies_batch or graph.same_sizes(whole[:1], grouped[:1]))
        and isinstance(channels, int)
        and isinstance(groups, int)
        and groups > 0
        and channels % groups == 0
    ):
        return False
    if _is_bare(norm):
        norm.scale = norm.bias = None
    elif not is_by_group:
        return False
    norm.op_type = "GroupNorm"
    norm.attributes = {"axis": 1, "epsilon": norm.attributes["epsilon"], "num_groups": groups}
    return True


def take_residual(norm: Norm, opset: int) -> bool:
    add = made_by(norm.x, "Add")
    if add is None or add.graph is not norm.y.graph or norm.residual is not None:
        return False
    if any(fusions.wants_add(a, b, opset) for a, b in (add.inputs, add.inputs[::-1])):
        return False
    if len(norm.x.uses()) > 1 or norm.x.is_graph_output():
        if norm.may_enlarge or graph.depends_on((norm.scale, norm.bias), norm.x):
            return False
        norm.sum = norm.x
    norm.x, norm.residual = sorted(add.inputs, key=graph.is_fixed)
    return True
