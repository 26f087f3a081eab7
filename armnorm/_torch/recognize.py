"""Finding out what a module computes.

A module's name and base class do not prove what its forward does. A forward may also do one thing
for one input and another for the next. So it is traced once for each kind of input that it gets.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from armnorm._core.native import stride_pattern
from armnorm._torch.algebra import Normalized
from armnorm._torch.guards import Guards, Unrecognized
from armnorm._torch.threads import on_this_thread
from armnorm._torch.trace import Trace

_MAX_TRACES = 1024  # A recognizer forgets its results after this many, to bound its memory.


class Match(NamedTuple):
    """What the module's own forward returns."""

    formula: Normalized
    dtype: Any
    order: tuple[int, ...]  # of its axes in memory, the innermost first


class WrongInput(Unrecognized):
    """The module's own forward raises an error on such an input."""


class Recognizer:
    """The results of tracing. Modules with equal guards, such as a model's layers, share one."""

    def __init__(self, guards: Guards) -> None:
        self.guards, self.packed_guards = guards, guards.pack()
        # _known[kind of input][axes whose lengths the forward used][those lengths] is the match,
        # or the reason why there is none. So a new sequence length usually needs no new trace.
        self._known: dict[Any, dict[tuple[int, ...], dict[tuple[int, ...], Match | str]]] = {}
        self._count = 0

    def match(self, x: Any, weight: Any, bias: Any) -> Match:
        """What the forward returns for these tensors. Raises Unrecognized if that is no norm."""
        layouts = [
            p if p is None else (type(p), p.dtype, p.shape, p.stride()) for p in (weight, bias)
        ]
        # torch lays out a result by how x's strides compare, and not by their sizes.
        kind = type(x), x.dtype, x.ndim, stride_pattern(x), *layouts
        for axes, by_lengths in list(self._known.get(kind, {}).items()):
            if found := by_lengths.get(tuple(x.shape[axis] for axis in axes)):
                break
        else:
            found, axes = self._trace(x, weight, bias)
            self._count += 1
            if self._count % _MAX_TRACES == 0:
                self._known.clear()
            lengths = tuple(x.shape[axis] for axis in axes)
            self._known.setdefault(kind, {}).setdefault(axes, {})[lengths] = found
        if isinstance(found, str):
            raise Unrecognized(found)
        return found

    @on_this_thread()
    def _trace(self, x: Any, weight: Any, bias: Any) -> tuple[Match | str, tuple[int, ...]]:
        """The match, or why there is none; and the axes of x whose lengths the forward used."""
        guards = self.guards
        named = {guards.weight: blank_like(weight), guards.bias: blank_like(bias)}
        trace = Trace(blank_like(x), {name: p for name, p in named.items() if p is not None})
        found: Match | str
        try:
            with trace:
                y = guards.original.forward(guards.stand_in(named), trace.x)
            found = Match(self._checked(trace.formula_of(y)), y.dtype, _order_of(y))
        except Unrecognized as reason:
            found = str(reason)
        except Exception as error:
            raise WrongInput("its own forward raises an error on the input") from error
        return found, tuple(sorted(axis for axis in trace.sized if axis is not None))

    def _checked(self, formula: Normalized) -> Normalized:
        for role in ("weight", "bias"):
            parameter = getattr(formula, role)
            if parameter and parameter.name != getattr(self.guards, role):
                raise Unrecognized(f"its {role} is named {parameter.name}; name it {role}")
        return formula


recognizer_for = lru_cache(maxsize=256)(Recognizer)


def blank_like(tensor: Any, dtype: Any = None) -> Any:
    """A tensor with the same shape and layout, to trace on. Its values do not matter."""
    if tensor is None:
        return None
    dtype = dtype or tensor.dtype
    blank = torch.empty_strided(tensor.shape, _close_strides(tensor), dtype=dtype, device="cpu")
    return blank if type(tensor) is Tensor else nn.Parameter(blank, requires_grad=False)


def _close_strides(tensor: Any) -> list[int]:
    """The tensor's strides, with each gap cut to one element, since a few rows of a memory map may
    span more than all memory. Strides keep their order, and gaps stay gaps, which is all that torch
    goes by. For example, the shape (20, 8) with strides (1000000, 1) gets the strides (9, 1)."""
    closer = {0: 0, 1: 1}  # for each stride, and for each stride times its axis's length
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if stride not in closer:
            closer[stride] = 1 + max(new for old, new in closer.items() if old < stride)
        closer.setdefault(stride * length, closer[stride] * length)
    return [closer[stride] for stride in tensor.stride()]


def _order_of(y: Any) -> tuple[int, ...]:
    return tuple(sorted(range(y.ndim), key=lambda axis: (y.stride(axis), y.shape[axis], -axis)))
