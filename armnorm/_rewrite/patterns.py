"""Norms that are spelled out in small nodes. Their scale and bias are left to neighbours.py."""

import math
from typing import NamedTuple

import onnx_ir as ir

from armnorm._rewrite import graph
from armnorm._rewrite.graph import STATISTICS, Editor, rank, standard_op
from armnorm._rewrite.norm import Norm, Unfit
from armnorm._rewrite.terms import (
    QUANTISATION,
    Reduction,
    Term,
    base,
    less_floor,
    less_number,
    mean,
    number,
    reduction,
)


class Mismatch(Unfit):
    """One value is divided by the spread of another. This is the least telling reason, since the
    Mul that applies a norm's scale can look like that too."""


class _Divisor(NamedTuple):
    """The standard deviation, root mean square or norm by which an operator divides x."""

    op_type: str
    x: Term
    axes: list[int]
    epsilon: float
    p: int | None = None


def centring(term: Term) -> Reduction | None:
    """The term as x - mean(x)."""
    match term:
        case Term("Sub", [x, subtracted]):
            found = mean(subtracted)
            return Reduction(x, found.axes) if found and found.of == x else None
    return None


def _squares(reduced: Reduction | None) -> Reduction | None:
    """The reduction as one of the squares of a value."""
    x = base(reduced.of, 2) if reduced else None
    if reduced is None or x is None or x.reshaped_to:
        return None
    is_abs = x.op == "Abs" and not x.node_reshaped_to
    return Reduction(x.operands[0] if is_abs else x, reduced.axes)


def _root_of(term: Term) -> _Divisor | None:
    inner, epsilon = less_number(term, "Add")
    if squares := _squares(mean(inner)):
        centred = centring(squares.of)
        if centred is None:
            return _Divisor("RMSNorm", *squares, epsilon)
        if centred.axes != squares.axes:
            raise Unfit("its mean and its variance are over different axes")
        return _Divisor("LayerNorm", *centred, epsilon)

    match less_floor(inner):
        case Term("Sub", [a, b]), 0:  # mean(x^2) - mean(x)^2
            squares, centre = _squares(mean(a)), base(b, 2)
            if squares and centre and squares == mean(centre):
                return _Divisor("LayerNorm", *squares, epsilon)

    inner, floor = less_floor(term)
    squares = _squares(reduction(inner, "ReduceSum")) or reduction(inner, "ReduceSumSquare")
    return _Divisor("LpNorm", *squares, math.sqrt(max(floor, 0)), 2) if squares else None


def _divisor(term: Term) -> _Divisor | None:
    inner, floor = less_floor(term)
    if (under := base(inner, 0.5)) and (found := _root_of(under)):
        if found.op_type == "LpNorm":
            return found._replace(epsilon=max(found.epsilon, floor))
        if floor == 0:
            return found
    for p in (1, 2):
        if norm := reduction(inner, f"ReduceL{p}"):
            return _Divisor("LpNorm", *norm, max(floor, 0.0), p)
    if (total := reduction(inner, "ReduceSum")) and total.of.op == "Abs":
        return _Divisor("LpNorm", total.of.operands[0], total.axes, max(floor, 0.0), 1)

    if term.mentions({"Sqrt", "ReduceL2"}, 2):
        _refuse_look_alike(term, is_shifted=bool(floor or less_number(term, "Add")[1]))
    return None


def _refuse_look_alike(divisor: Term, is_shifted: bool = False) -> None:
    """A division by the root of a statistic is listed, even if armnorm has no such norm."""
    if not divisor.mentions(STATISTICS, 7):
        return
    if divisor.mentions(QUANTISATION, 2):
        raise Unfit("its steps are quantised one by one")
    if is_shifted:
        raise Unfit("its epsilon is outside the root")
    raise Unfit("what it divides by is not a standard deviation, a root mean square or a norm")


def _inverse(term: Term) -> _Divisor | None:
    if divisor := base(term, -1):
        return _divisor(divisor)
    if (under := base(term, -0.5)) is None:
        return None
    if (found := _root_of(under)) is None:
        _refuse_look_alike(under)
    return found


def _factor(term: Term) -> tuple[_Divisor | None, Term | None]:
    """The term as scale / divisor."""
    for inverse, scale in term.either_way("Mul"):
        if divisor := _inverse(inverse):
            return divisor, scale
    return _inverse(term), None


def _numerator(term: Term, divisor: _Divisor) -> Term | None:
    """x, if the term is what the divisor's operator divides."""
    if divisor.op_type != "LayerNorm":
        return term if term == divisor.x else None
    centred = centring(term)
    return centred.of if centred and centred == (divisor.x, divisor.axes) else None


_Formula = tuple[_Divisor, Term, Term | None, Term | None]  # with x, scale and bias


def _quotient(top: Term, divisor: _Divisor, scale: Term | None) -> _Formula:
    spellings = [(top, scale), *(top.either_way("Mul") if scale is None else ())]
    for numerator, factor in spellings:
        if x := _numerator(numerator, divisor):
            return divisor, x, factor, None
    raise Mismatch("it divides one value by the spread of another")


def _keras(product: Term, offset: Term) -> _Formula | None:
    """x * factor + (bias - mean * factor)"""
    match offset:
        case Term("Sub", [bias, shift]):
            for x, factor in product.either_way("Mul"):
                for centre in (a for a, b in shift.either_way("Mul") if b == factor):
                    divisor, scale = _factor(factor)
                    if divisor is None or divisor.op_type != "LayerNorm" or divisor.x != x:
                        continue
                    if mean(centre) == (x, divisor.axes):
                        return divisor, x, scale, bias
    return None


def _formula(y: Term) -> _Formula | None:
    match y:
        case Term("Div", [top, bottom]) if number(top) is None and (divisor := _divisor(bottom)):
            return _quotient(top, divisor, None)
    for top, factor in y.either_way("Mul"):
        divisor, scale = _factor(factor)
        if divisor:
            return _quotient(top, divisor, scale)
    return next(filter(None, (_keras(*operands) for operands in y.either_way("Add"))), None)


def check_inside(y: ir.Value, x: Term, parameters: list[Term]) -> None:
    """Raise Unfit if another node needs a value between the inputs and y, or if a node between them
    could change x's shape. Axes and shapes, which are int64, do not count."""
    inside, pending = {y.producer(): None}, list(y.producer().inputs)
    ends = [term.value for term in (x, *parameters)]
    while pending:
        value = pending.pop()
        if value is None or value.dtype == ir.DataType.INT64:
            continue
        if any(graph.same_value(Term(value).value, end) for end in ends):
            continue
        if (array := graph.contents(value)) is not None:
            if array.ndim > (rank(x.value) or 1):
                raise Unfit("one of its constants may have more axes than its input")
        elif value.producer() is not None and value.producer() not in inside:
            inside[value.producer()] = None
            pending += value.producer().inputs
    for node in inside:
        if node.op_type == "Expand" and (x.inherited or not _stays_within(node, x.given)):
            raise Unfit("a part of it may be expanded beyond its input's shape")
    for value in (node.outputs[0] for node in inside if node is not y.producer()):
        if value.graph is not y.graph:
            raise Unfit("a part of it is outside its If or Loop")
        if not graph.serves_only(value, inside):
            raise Unfit(f"something else reads its inner value {value.name}")


def _stays_within(expand: ir.Node, x: ir.Value) -> bool:
    (given, _), (result,) = expand.inputs, expand.outputs
    is_idle = graph.same_shape(given, result)
    return is_idle or graph.gives_shape_of(expand, x) or graph.never_enlarges(result, x)


def as_value(x: Term, beside: ir.Value, editor: Editor) -> ir.Value:
    if x.inherited is None:
        return x.given
    return editor.add(beside, "Transpose", x.given, perm=list(x.inherited))


def from_pattern(node: ir.Node, editor: Editor) -> Norm | None:
    """The norm that ends in this node."""
    y = node.outputs[0]
    formula = _formula(Term(y)) if standard_op(node) in ("Div", "Mul", "Add") else None
    if formula is None:
        return None
    divisor, x, scale, bias = formula
    parameters = [term for term in (scale, bias) if term is not None]
    if x.reshaped_to or any(term.inherited or term.reshaped_to for term in parameters):
        raise Unfit("its scale or bias is transposed or reshaped along with it")
    check_inside(y, x, parameters)
    attributes = {"axes": divisor.axes, "epsilon": divisor.epsilon}
    attributes |= {"p": divisor.p} if divisor.p else {}
    norm = Norm(divisor.op_type, attributes, as_value(x, y, editor), y)
    norm.scale, norm.bias = (None if term is None else term.given for term in (scale, bias))
    norm.may_enlarge = bool(parameters)
    return norm
