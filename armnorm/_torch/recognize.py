"""Finding out what a module computes. Names and base classes prove nothing, and neither does one
input about another. So the forward is traced once for each kind of input that it is given."""

import inspect
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from armnorm._native import stride_pattern
from armnorm._torch.algebra import Normalized
from armnorm._torch.guards import Guards, Unrecognized
from armnorm._torch.threads import on_this_thread
from armnorm._torch.trace import Trace

_EPS_NAMES = ("eps", "variance_epsilon", "epsilon")
_MAX_TRACES = 1024


class Match(NamedTuple):
    """What the module's own forward returns."""

    formula: Normalized
    dtype: Any
    order: tuple[int, ...]  # of its axes in memory, the innermost first


class WrongInput(Unrecognized):
    """The module's own forward raises an error on such an input."""


class Recognizer:
    """What is known of all the modules that have equal guards."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        # By kind of input, by the axes whose lengths made a difference, and by those lengths.
        self._known: dict[Any, dict[tuple[int, ...], dict[tuple[int, ...], Match | str]]] = {}
        self._count = 0

    @cached_property
    def packed_guards(self) -> tuple[Any, ...]:
        """What each call compares, in one tuple that stays in the CPU's cache."""
        guards = self.guards
        lists = guards.attributes.items(), guards.empty_buffers, guards.outside.values()
        return guards.kind, *map(tuple, lists), guards.weight, guards.bias, self

    def match(self, x: Any, weight: Any, bias: Any) -> Match:
        # The pattern is all that torch goes by when it broadcasts x and lays out a result.
        layouts = [
            p if p is None else (type(p), p.dtype, p.shape, p.stride()) for p in (weight, bias)
        ]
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
        guards = self.guards
        named = {guards.weight: _blank_like(weight), guards.bias: _blank_like(bias)}
        trace = Trace(_blank_like(x), {name: p for name, p in named.items() if p is not None})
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


def _blank_like(tensor: Any, dtype: Any = None) -> Any:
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


def looks_like_a_norm(module: Any) -> bool:
    """Whether a module is worth testing, and worth a mention if it fails."""
    if any("norm" in kind.__name__.lower() for kind in type(module).__mro__):
        is_stock = isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.GroupNorm)
        return is_stock or not any(map(looks_like_a_norm, module.children()))
    return not list(module.children()) and any(name in vars(module) for name in _EPS_NAMES)


def check_patchable(module: Any) -> None:
    """Raises Unrecognized for the kinds of module that no trace is needed to refuse."""
    if "forward" in vars(module):
        raise Unrecognized("its forward is replaced on the instance; patch before that is done")
    forward = inspect.getattr_static(type(module), "forward")
    if not inspect.isfunction(forward) or len(inspect.signature(forward).parameters) != 2:
        raise Unrecognized(
            "its forward takes more than the one input; "
            "only a module that holds the norm alone can be patched"
        )
    if getattr(module, "track_running_stats", False):
        raise Unrecognized("it uses running statistics; fold them into the layer before it instead")
    if nn.utils.parametrize.is_parametrized(module):
        raise Unrecognized("its weight is parametrised; call remove_parametrizations first")


@on_this_thread()
def check_computes_a_norm(module: Any, guards: Guards) -> None:
    """Raises Unrecognized unless there is some input of which the module computes a norm."""
    if guards.refusal:
        raise Unrecognized(guards.refusal)
    weight, bias = (_parameter(module, name) for name in (guards.weight, guards.bias))
    refusals = []
    for shape in _likely_shapes(guards, bias if weight is None else weight):
        try:
            with warnings.catch_warnings(), torch.autocast("cpu", enabled=False):
                warnings.simplefilter("ignore")
                x = torch.empty(shape, dtype=torch.float32, device="cpu")
                recognizer_for(guards).match(x, weight, bias)
            return
        except Unrecognized as refusal:
            refusals.append((isinstance(refusal, WrongInput), str(refusal.__cause__ or refusal)))
    raised, reason = min(refusals, key=lambda refusal: refusal[0])
    raise Unrecognized(f"its forward fails on every input tried: {reason}" if raised else reason)


def _parameter(module: Any, name: str) -> Any:
    """As it would be in float32 on the CPU, where the module may yet be moved."""
    tensor = getattr(module, name) if name else None
    if type(tensor) not in (Tensor, nn.Parameter, type(None)):
        raise Unrecognized(f"its {name} is a {type(tensor).__name__}; it must be a plain Parameter")
    return _blank_like(tensor, torch.float32)


def _likely_shapes(guards: Guards, parameter: Any) -> Iterator[tuple[int, ...]]:
    """The features last, and then as channels. Their number is a parameter's or in an attribute."""
    sizes = [
        value if isinstance(value, tuple) else (value,) for value in guards.attributes.values()
    ]
    rows = [row for row in sizes if row and all(type(n) is int and n > 1 for n in row)]
    if parameter is not None:
        rows = [parameter.shape, tuple(length for length in parameter.shape if length != 1)]
    for row in dict.fromkeys([*rows, (8,)]):
        for axes in range(3):
            yield 1, *(2,) * axes, *row
            yield 1, *row, *(2,) * (axes + 1)
