"""The arithmetic that norms are written in.

Each tensor that a forward makes is described by a term, which says how it follows from x and the
parameters. The rules combine terms, and know only the steps that lead towards

    (x - mean) / sqrt(variance + eps) * (offset + weight) + bias

so any other step raises NoRule. Axes are always x's own, however the forward has moved them about.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

from armnorm._torch.guards import Unrecognized


class NoRule(Exception):
    """This step does not lead to a norm."""


@dataclass(frozen=True)
class Parameter:
    name: str
    offset: float = 0.0
    along: tuple[tuple[int, int], ...] = ()  # once it has met x: (x's axis, its own axis)


@dataclass(frozen=True)
class Mean:
    """The mean of x."""

    axes: frozenset[int]


@dataclass(frozen=True)
class Squares:
    """(x - mean) ** 2, or x ** 2."""

    mean: Mean | None


@dataclass(frozen=True)
class Variance:
    """(the mean of the squares + eps) ** power."""

    axes: frozenset[int]
    mean: Mean | None
    eps: float = 0.0
    power: float = 1.0
    groups: tuple[int, int] | None = None  # one of the axes, and how many groups it is cut into


@dataclass(frozen=True)
class Normalized:
    """(x - mean) * rstd * weight + bias, less the parts that are None."""

    mean: Mean | None = None
    rstd: Variance | None = None
    weight: Parameter | None = None
    bias: Parameter | None = None


Term: TypeAlias = Normalized | Mean | Squares | Variance | Parameter | float
X = Normalized()


def add(a: Term, b: Term) -> Term:
    for pair in ((a, b), (b, a)):
        match pair:
            case Parameter() as weight, float() as offset:
                return replace(weight, offset=weight.offset + offset)
            case Variance(power=1) as term, float() as eps:
                return replace(term, eps=term.eps + eps)
            case Normalized(rstd=Variance(), bias=None) as rows, Parameter(offset=0) as bias:
                return replace(rows, bias=bias)
            case Variance(power=1), Parameter(name):
                raise Unrecognized(f"its {name} is a tensor, and an eps must be a Python number")
    raise NoRule


def subtract(a: Term, b: Term) -> Term:
    if a == X and isinstance(b, Mean):
        return Normalized(b)
    raise NoRule


def multiply(a: Term, b: Term) -> Term:
    if a == b:
        return power(a, 2.0)
    for pair in ((a, b), (b, a)):
        match pair:
            case other, 1.0:
                return other
            case Normalized(rstd=None) as rows, Variance(power=-0.5) as rstd:
                if rows.mean == rstd.mean:
                    return replace(rows, rstd=rstd)
            case Normalized(weight=None, bias=None) as rows, Parameter() as weight:
                return replace(rows, weight=weight)
    raise NoRule


def divide(a: Term, b: Term) -> Term:
    return multiply(a, power(b, -1.0))


def power(base: Term, exponent: Term) -> Term:
    match base, exponent:
        case Normalized(mean, rstd=None, weight=None), 2.0:
            return Squares(mean)
        case Variance() as term, float() as times:
            return replace(term, power=term.power * times)
    raise NoRule


def mean(term: Term, axes: frozenset[int]) -> Term:
    if term == X:
        return Mean(axes)
    if isinstance(term, Squares) and term.mean in (None, Mean(axes)):
        return Variance(axes, term.mean)
    raise NoRule


def variance(term: Term, axes: frozenset[int]) -> Term:
    if term in (X, Normalized(Mean(axes))):
        return Variance(axes, Mean(axes))
    raise NoRule


def norm(
    term: Term, axes: frozenset[int], centred: bool, eps: float, groups: tuple[int, int] | None
) -> Term:
    if term != X:
        raise NoRule
    centre = Mean(axes) if centred else None
    return Normalized(centre, Variance(axes, centre, eps, -0.5, groups))
