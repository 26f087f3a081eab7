"""A graph's arithmetic, read as formulas."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from armnorm._onnxruntime.graph import (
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
    """`given`, transposed by `inherited`. That is also `value` transposed by `perm`, with the casts
    and transposes between them seen through: ONNX Runtime saves both in the middle of a norm.

    `node` is the arithmetic behind `value`. It may lie behind the Reshape and Expand with which JAX
    puts a statistic's axes back. The operands then carry the reshaped value as `reshaped_to`."""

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
        if self.op in ops or self.op not in _ARITHMETIC | QUANTISATION:
            return self.op in ops
        depth -= self.op not in QUANTISATION
        return depth >= 0 and any(term.mentions(ops, depth) for term in self.operands if term)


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
    """The term as a reduction that lines up with its input. Axes count from the end if they can."""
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
    """Whether the reduced axes are kept, put back, or the first ones, which broadcasting adds."""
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
    # The number of elements stays, so if all sizes but one are right, that one is too. That fails
    # where a statistic that keeps its axes has been broadcast with one that does not.
    doubts = sum(not same_sizes([a], [b]) for a, b in zip(kept, shape, strict=True))
    return doubts <= (0 if keeps else 1)
