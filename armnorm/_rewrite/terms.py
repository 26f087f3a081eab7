"""A graph's arithmetic, read as formulas."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from armnorm._rewrite.graph import (
    attribute,
    constant,
    contents,
    is_float_cast,
    rank,
    same_shape,
    same_sizes,
    same_value,
    sizes_of,
    standard_op,
)

Permutation = tuple[int, ...] | None

# What a statistic may pass through on its way to a divisor.
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Max", "Clip", "Relu"}
_ARITHMETIC |= {"Abs", "Cast", "Expand", "Reshape", "Unsqueeze"}
QUANTISATION = {"QuantizeLinear", "DequantizeLinear"}


def _is_passed(node: ir.Node | None) -> bool:
    return standard_op(node) == "Identity" or is_float_cast(node)


class Term:
    """A value of the graph, seen as an operator and its operands.

    Exporters put casts, transposes and reshapes in the middle of a norm. A term looks through them
    to the arithmetic, and remembers what it passed:

        given              the value that the term was made from
        inherited          a permutation that applies to `given`, from a Transpose further on
        value              what `given` was before any casts and transposes
        perm               the permutation that turns `value` into this term, or None
        node, op           the arithmetic that makes `value`, before any Reshape or Expand. JAX puts
                           a statistic's axes back with those two
        node_reshaped_to   the result of that Reshape, or None
        reshaped_to        `node_reshaped_to` of the term of which this one is an operand
    """

    __match_args__ = ("op", "operands")

    def __init__(
        self, given: ir.Value, inherited: Permutation = None, reshaped_to: ir.Value | None = None
    ) -> None:
        self.given, self.inherited, self.reshaped_to = given, inherited, reshaped_to
        value, perm = given, inherited
        while True:
            node = value.producer()
            if standard_op(node) == "Transpose" and (inner := attribute(node, "perm")):
                perm = tuple(inner[axis] for axis in perm or range(len(inner)))
            elif not _is_passed(node):
                break
            value = node.inputs[0]
        self.value = value
        self.perm = None if perm is None or list(perm) == sorted(perm) else perm

        while self.perm is None:
            if standard_op(node) in ("Reshape", "Unsqueeze"):
                reshaped_to = reshaped_to or node.outputs[0]
            elif standard_op(node) == "Expand":
                if reshaped_to and not same_shape(node.inputs[0], node.outputs[0]):
                    break
            elif not _is_passed(node):
                break
            node = node.inputs[0].producer()
        self.node, self.op, self.node_reshaped_to = node, standard_op(node), reshaped_to

    @property
    def operands(self) -> list[Any]:
        inputs = self.node.inputs if self.op else ()
        return [value and Term(value, self.perm, self.node_reshaped_to) for value in inputs]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Term)
            and same_value(self.value, other.value)
            and (self.perm, self.reshaped_to) == (other.perm, other.reshaped_to)
        )

    def either_way(self, op: str) -> Iterator[tuple["Term", "Term"]]:
        if self.op == op and len(operands := self.operands) == 2:
            yield operands[0], operands[1]
            yield operands[1], operands[0]

    def mentions(self, ops: set[str], depth: int) -> bool:
        """Whether one of these operators lies at most `depth` steps of arithmetic before this."""
        term = self
        while term.op in QUANTISATION - ops:  # quantising is no step
            term = term.operands[0]
        if term.op in ops or term.op not in _ARITHMETIC:
            return term.op in ops
        return depth > 0 and any(each.mentions(ops, depth - 1) for each in term.operands if each)


class Reduction(NamedTuple):
    of: Term
    axes: list[int]


def number(term: Term | None) -> float | None:
    array = None if term is None else constant(term.given, at_most=1)
    return float(array.item()) if array is not None and array.size == 1 else None


def less_number(term: Term, op: str) -> tuple[Term, float]:
    """(a, n) if the term is op(a, n), and else (term, 0)."""
    for a, b in term.either_way(op):
        if (found := number(b)) is not None:
            return a, found
    return term, 0.0


def less_floor(term: Term) -> tuple[Term, float]:
    """(a, n) if the term is max(a, n), and else (term, 0)."""
    match term:
        case Term("Relu", [a]):
            return a, 0.0
        case Term("Clip", [a, low] | [a, low, None]) if (floor := number(low)) is not None:
            return a, floor
        case Term("Clip", [a]) if attribute(term.node, "max", 3.4e38) >= 3.4e38:
            return a, attribute(term.node, "min", -math.inf)
    return less_number(term, "Max")


def base(term: Term, power: float) -> Term | None:
    """What the term is that power of. The power is 2, 0.5 or -0.5, or -1."""
    found: Term | None = None
    match term:
        case Term("Pow", [a, exponent]) if number(exponent) == power:
            found = a
        case Term("Mul", [a, b]) if power == 2 and a == b:
            found = a
        case Term("Sqrt", [a]) if power == 0.5:
            found = a
        case Term("Reciprocal", [a]) if power == -1:
            found = a
        case Term("Div", [one, a]) if power == -1 and number(one) == 1:
            found = a
    return found


def mean(term: Term) -> Reduction | None:
    """The term as a mean, which may be written as a sum over its count."""
    match term:
        case Term("Div", [total, count]):
            found = reduction(total, "ReduceSum")
            return found if found and _is_count(count, found, power=1) else None
    for total, share in term.either_way("Mul"):
        if (found := reduction(total, "ReduceSum")) and _is_count(share, found, power=-1):
            return found
    return reduction(term, "ReduceMean")


def _is_count(term: Term, total: Reduction, power: int) -> bool:
    """Whether the term is that power of the number of values in the sum, to its own precision."""
    given, whole = contents(term.given), sizes_of(total.of.value)
    if given is None or given.size != 1 or whole is None:
        return False
    order = total.of.perm or range(len(whole))
    sizes = [whole[order[axis]] for axis in total.axes]
    if given.dtype == object:  # the model reads it from a shape
        return power == 1 and same_sizes(sizes, [given.item()])
    if (
        given.dtype.kind != "f"
        or given.item() <= 0
        or not all(isinstance(size, int) for size in sizes)
    ):
        return False
    return math.isclose(given.item() ** power, math.prod(sizes), rel_tol=np.finfo(given.dtype).eps)


def reduction(term: Term, op: str) -> Reduction | None:
    """The term as a reduction whose result broadcasts back onto the rows that it came from.
    Axes are negative if the rank is known."""
    is_pool = op == "ReduceMean" and term.op == "GlobalAveragePool"
    if term.op != op and not is_pool:
        return None
    x, *given = term.node.inputs
    count = len(term.perm) if term.perm else rank(x)
    if given and given[0] is not None:
        if (array := constant(given[0])) is None:
            return None
        axes = array.ravel().tolist()
    else:
        axes = attribute(term.node, "axes", [])
    if not axes and not attribute(term.node, "noop_with_empty_axes"):
        axes = list(range(2 if is_pool else 0, count or 0))
    if count:
        order = term.perm or range(count)
        axes = [order.index(axis % count) - count for axis in axes]
    found = Reduction(Term(x, term.perm), sorted(set(axes)))
    return found if axes and _lines_up(term, found) else None


def _lines_up(term: Term, found: Reduction) -> bool:
    """Whether each result of the reduction meets its own row again. That holds if the reduced axes
    are kept or put back. It also holds for leading axes, since broadcasting adds those."""
    keeps, whole = attribute(term.node, "keepdims", 1), sizes_of(found.of.given)
    if keeps and term.node_reshaped_to is None:
        return True
    if term.perm or whole is None:
        return False
    if term.node_reshaped_to is None:
        return found.axes == list(range(-len(whole), 0))[: len(found.axes)]
    shape = sizes_of(term.node_reshaped_to)
    if shape is None or len(shape) != len(whole):
        return False
    kept = [1 if axis in found.axes else whole[axis] for axis in range(-len(whole), 0)]
    # A Reshape keeps the number of elements, so one unknown size follows from the others. With
    # keepdims the statistic may have been broadcast on the way, so then every size must be known.
    doubts = sum(not same_sizes([a], [b]) for a, b in zip(kept, shape, strict=True))
    return doubts <= (0 if keeps else 1)
