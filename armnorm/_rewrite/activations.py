"""The activation after a norm.

Exporters order the factors of SiLU and GELU in every possible way. So the nodes after the norm are
multiplied out, and the result is compared with the three formulas. All three are
x/2 + x/2 * f(u), where f is erf or tanh and u is a polynomial in x.
"""

import math
from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import onnx_ir as ir

from armnorm._rewrite import graph
from armnorm._rewrite.graph import attribute, constant, rank, standard_op
from armnorm._rewrite.terms import Term, less_floor

# The coefficient of x**i * f(u)**j, under (i, j).
_Polynomial = dict[tuple[int, int], float]

_OUTER: _Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_INNER: dict[str, tuple[str, _Polynomial]] = {
    "silu": ("Tanh", {(1, 0): 0.5}),
    "gelu": ("Erf", {(1, 0): math.sqrt(0.5)}),
    "gelu_tanh": (
        "Tanh",
        {(1, 0): math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)},
    ),
}
_TOLERANCE = 1e-5  # of a coefficient: models write the root of 2 as 1.41421
_MOST_NODES = 24
_MOST_TERMS = 8  # repeated squaring would otherwise grow without bound


class Activation(NamedTuple):
    name: str
    result: ir.Value


class _Formula(NamedTuple):
    polynomial: _Polynomial
    function: tuple[str, _Polynomial] | None = None  # f and u


def after(x: ir.Value) -> Activation | None:
    """The activation of x, if nothing else reads x or the values on the way."""
    node = graph.only_reader(x)
    if node is not None and (name := _as_one_node(node, x)):
        return Activation(name, node.outputs[0])
    return _spelled_out(x)


def _as_one_node(node: ir.Node, x: ir.Value) -> str | None:
    match node.domain, node.op_type:
        case "", "Relu" | "Clip" | "Max":
            floored, floor = less_floor(Term(node.outputs[0]))
            others = (value for value in node.inputs if value not in (x, None))
            if floored.given is x and floor == 0 and all(_is_scalar(v, x) for v in others):
                return "relu"
        case "" | "com.microsoft", "Gelu":
            return {"none": "gelu", "tanh": "gelu_tanh"}.get(attribute(node, "approximate", "none"))
        case "com.microsoft", "FastGelu" if not any(node.inputs[1:]):
            return "gelu_tanh"
        case "com.microsoft", "QuickGelu" if attribute(node, "alpha") == 1:
            return "silu"
        case "", "Swish" if attribute(node, "alpha", 1) == 1:
            return "silu"
    return None


def _is_scalar(value: ir.Value, x: ir.Value) -> bool:
    array = constant(value, at_most=1)
    return array is not None and array.size == 1 and array.ndim <= (rank(x) or 1)


def _spelled_out(x: ir.Value) -> Activation | None:
    known = {x: _Formula({(1, 0): 1.0})}
    inside: set[ir.Node] = set()
    pending = list(x.consumers())
    while pending and len(inside) < _MOST_NODES:
        node = pending.pop(0)
        if node in inside or node.graph is not x.graph or not (found := _apply(node, known, x)):
            continue
        inside.add(node)
        result = node.outputs[0]
        if name := _name_of(found):
            is_alone = all(graph.serves_only(value, inside) for value in known)
            return Activation(name, result) if is_alone else None
        known[result] = found
        pending += result.consumers()
    return None


def _apply(node: ir.Node, known: dict[ir.Value, _Formula], x: ir.Value) -> _Formula | None:
    """The formula of the node's output, if those of its inputs are known."""
    if graph.is_copy(node):
        return known.get(node.inputs[0])
    operands = []
    for value in node.inputs:
        if value in known:
            operands.append(known[value])
        elif (array := constant(value)) is not None and _is_scalar(value, x):
            operands.append(_Formula({(0, 0): float(array.item())}))
        else:
            return None
    functions = [operand.function for operand in operands if operand.function]
    if any(function != functions[0] for function in functions):
        return None
    if any(len(operand.polynomial) > _MOST_TERMS for operand in operands):
        return None

    function = functions[0] if functions else None
    match standard_op(node), [operand.polynomial for operand in operands]:
        case "Add", [a, b]:
            return _Formula(_sum(a, b), function)
        case "Sub", [a, b]:
            return _Formula(_sum(a, _scaled(b, -1)), function)
        case "Neg", [a]:
            return _Formula(_scaled(a, -1), function)
        case "Mul", [a, b]:
            return _Formula(_product(a, b), function)
        case "Div", [a, b] if set(b) == {(0, 0)} and b[0, 0]:
            return _Formula(_scaled(a, 1 / b[0, 0]), function)
        case "Pow", [a, b] if set(b) == {(0, 0)} and b[0, 0] in (2, 3):
            return _Formula(reduce(_product, [a] * int(b[0, 0])), function)
        case "Erf" | "Tanh" as op, [u] if function is None:
            return _odd_function(op, u)
        case "Sigmoid", [u] if function is None:  # 1/2 + tanh(u/2)/2
            tanh = _odd_function("Tanh", _scaled(u, 0.5))
            return _Formula(_sum({(0, 0): 0.5}, _scaled(tanh.polynomial, 0.5)), tanh.function)
    return None


def _odd_function(op: str, u: _Polynomial) -> _Formula:
    """JAX and Keras write GELU with erf(-u), which is -erf(u)."""
    sign = math.copysign(1, u.get((1, 0), 1))
    return _Formula({(0, 1): sign}, (op, _scaled(u, sign)))


def _sum(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    return {powers: a.get(powers, 0) + b.get(powers, 0) for powers in a | b}


def _scaled(a: _Polynomial, factor: float) -> _Polynomial:
    return {powers: coefficient * factor for powers, coefficient in a.items()}


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    result: _Polynomial = defaultdict(float)
    for (i, j), one in a.items():
        for (k, m), other in b.items():
            result[i + k, j + m] += one * other
    return dict(result)


def _name_of(formula: _Formula) -> str | None:
    def is_close(a: _Polynomial, b: _Polynomial) -> bool:
        return all(math.isclose(a.get(p, 0), b.get(p, 0), rel_tol=_TOLERANCE) for p in a | b)

    if formula.function is None or not is_close(formula.polynomial, _OUTER):
        return None
    op, u = formula.function
    return next((name for name, (f, v) in _INNER.items() if f == op and is_close(u, v)), None)
