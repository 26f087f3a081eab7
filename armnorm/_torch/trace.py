"""Running a forward while watching its tensor operations, to learn the formula that they spell."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from armnorm._torch import algebra
from armnorm._torch.algebra import Normalized, NoRule, Parameter, Term
from armnorm._torch.guards import Unrecognized

# For each of a tensor's axes, which axis of x (or of the parameter) it came from. An axis of
# length 1 has None. For example, x.mean(-1, keepdim=True) of a 3-D x has the origins (0, 1, None).
Origins: TypeAlias = tuple[int | None, ...]


class Value(NamedTuple):
    """What a tensor in the trace stands for."""

    term: Term
    origins: Origins


class Trace(TorchFunctionMode):  # type: ignore[misc]
    """Runs each operation of a forward, and applies its rule to learn what the result stands for.

    An operation that has no rule is refused before it runs. No rule turns an element into a Python
    value, so the forward cannot branch on the values in a tensor.
    """

    def __init__(self, x: Any, parameters: dict[str, Any]) -> None:
        super().__init__()
        self.x, self.given = x, [x, *parameters.values()]
        self.values = WeakIdKeyDictionary()
        self.values[x] = Value(algebra.X, _own_axes(x))
        for name, tensor in parameters.items():
            self.values[tensor] = Value(Parameter(name), _own_axes(tensor))
        self.sized: set[int | None] = set()  # x's axes whose lengths the forward has used
        self.rounded_to: set[Any] = set()  # the types of the tensors that it has computed

    def formula_of(self, result: Any) -> Normalized:
        term, origins = self.values.get(result, (0, ())) if isinstance(result, Tensor) else (0, ())
        if not isinstance(term, Normalized) or term.rstd is None:
            raise Unrecognized("its forward returns something other than its input, normalised")
        if origins != _own_axes(self.x):
            raise Unrecognized("its forward returns the axes rearranged; do that outside it")
        if not term.rstd.axes:
            raise Unrecognized("its rows have only one element, so there is nothing to gain")
        if not 0 <= term.rstd.eps < math.inf:
            raise Unrecognized(f"its eps is {term.rstd.eps}; it must be finite and not negative")
        if coarser := self.rounded_to - {result.dtype, torch.float32, torch.float64}:
            raise Unrecognized(
                f"its forward rounds to {coarser.pop()} on the way to {result.dtype}; "
                "give the input and the weights one type"
            )
        return term

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _ANSWERED_BY_LAYOUT:
            return function(*args, **kwargs)
        if function in (Tensor.size, Tensor.shape.__get__):
            return self._size(*args, **kwargs)
        name = (function.__self__ if function.__name__ == "__get__" else function).__name__
        name = "indexing" if name == "__getitem__" else name.strip("_")
        if function not in _RULES:
            raise Unrecognized(
                f"its forward uses {name}, which is no part of a norm that armnorm has; "
                "only a module that holds the norm alone can be patched"
            )
        if function in _IN_PLACE and not self._is_private(args[0]):
            raise Unrecognized(f"its forward changes a shared tensor in place, with {name}")

        result = function(*args, **kwargs)
        try:
            if not isinstance(result, Tensor) or not result.is_cpu:
                raise NoRule
            self.values[result] = _RULES[function](self, result, *args, **kwargs)
        except (NoRule, TypeError):  # TypeError means an argument that the rule does not take.
            raise Unrecognized(
                f"at its {name}, its forward departs from "
                "(x - mean) / sqrt(variance + eps) * weight + bias, with or without the mean"
            ) from None
        if not any(_share_memory(result, tensor) for tensor in self.given):
            self.rounded_to.add(result.dtype)
        return result

    def _is_private(self, tensor: Any) -> bool:
        others = [*self.given, *(other for other in self.values if other is not tensor)]
        return not any(_share_memory(tensor, other) for other in others)

    def _value(self, operand: Any) -> Value:
        if not isinstance(operand, Tensor):
            return Value(_number(operand), ())
        if operand not in self.values:
            raise NoRule
        value: Value = self.values[operand]
        return value

    def _size(self, tensor: Any, dim: int | None = None) -> Any:
        term, origins = self._value(tensor)
        shape = tensor.shape if isinstance(term, Parameter) else _Shape(self, tensor.shape, origins)
        return shape if dim is None else shape[dim]

    def _combine(self, rule: Callable[[Term, Term], Term], a: Value, b: Value) -> Value:
        """An element-wise step, with broadcasting."""
        rank = max(len(a.origins), len(b.origins))
        a, b = (Value(v.term, (None,) * (rank - len(v.origins)) + v.origins) for v in (a, b))
        a, b = self._laid_along(a, b), self._laid_along(b, a)
        pairs = list(zip(a.origins, b.origins, strict=True))
        origins = tuple(q if p is None else p for p, q in pairs)
        if any(None not in (p, q) and p != q for p, q in pairs):
            raise NoRule
        if len(set(origins) - {None}) < rank - origins.count(None):
            raise NoRule
        return Value(rule(a.term, b.term), origins)

    def _laid_along(self, parameter: Value, rows: Value) -> Value:
        """Notes which axes of x a parameter's axes line up with, when the two are combined."""
        if not (isinstance(parameter.term, Parameter) and isinstance(rows.term, Normalized)):
            return parameter
        along = []
        for axis, own in zip(rows.origins, parameter.origins, strict=True):
            if own is not None:
                if axis is None:
                    raise NoRule
                along.append((axis, own))
                self.sized.add(axis)
        return Value(replace(parameter.term, along=tuple(along)), rows.origins)

    # The rules. Each takes the result, and then the operation's own arguments.

    def _same(self, result: Any, input: Any, *args: Any, **kwargs: Any) -> Value:
        return self._value(input)

    def _moved(self, result: Any, input: Any, *args: Any, move: Any, **kwargs: Any) -> Value:
        """A permutation of the axes. It is repeated on a tensor whose axis i has the length i + 2,
        so that the lengths of the result tell where each axis went."""
        term, origins = self._value(input)
        lengths = [1 if axis is None else axis + 2 for axis in origins]
        marked = move(
            torch.empty_strided(lengths, [0] * len(lengths), device="cpu"), *args, **kwargs
        )
        return Value(term, tuple(None if length == 1 else length - 2 for length in marked.shape))

    def _indexed(self, result: Any, input: Any, index: Any) -> Value:
        for part in index if isinstance(index, tuple) else [index]:
            if not (part is None or part is ... or (type(part) is slice and part == slice(None))):
                raise NoRule
        return self._moved(result, input, index, move=Tensor.__getitem__)

    def _reshaped(self, result: Any, input: Any, *args: Any, **kwargs: Any) -> Value:
        """Only axes of length 1 may come and go."""
        term, origins = self._value(input)
        before, after = ([n for n in tensor.shape if n != 1] for tensor in (input, result))
        if before != after or result.dtype != input.dtype:
            raise NoRule
        if not isinstance(term, Parameter):
            self.sized.update(origins)
        kept = (axis for axis in origins if axis is not None)
        return Value(term, tuple(None if length == 1 else next(kept) for length in result.shape))

    def _binary(self, result: Any, input: Any, other: Any, *, rule: Any) -> Value:
        return self._combine(rule, self._value(input), self._value(other))

    def _reflected(self, result: Any, input: Any, other: Any, *, rule: Any) -> Value:
        return self._binary(result, other, input, rule=rule)

    def _power(self, result: Any, input: Any, exponent: Any) -> Value:
        return self._binary(result, input, exponent, rule=algebra.power)

    def _mean(
        self,
        result: Any,
        input: Any,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        keepdims: bool = False,
        dtype: Any = None,
        rule: Any = algebra.mean,
    ) -> Value:
        term, origins = self._value(input)
        dim, every = axis if dim is None else dim, range(len(origins))
        dims = {every[d] for d in ([dim] if isinstance(dim, numbers.Integral) else dim or every)}
        rest = [
            None if d in dims else origins[d] for d in every if keepdim or keepdims or d not in dims
        ]
        return Value(rule(term, _axes([origins[d] for d in dims])), tuple(rest))

    def _variance(
        self,
        result: Any,
        input: Any,
        dim: Any,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float = 1,
    ) -> Value:
        if unbiased and _number(correction):
            raise Unrecognized("its variance divides by n - 1, and armnorm's by n")
        return self._mean(result, input, dim, keepdim, rule=algebra.variance)

    def _layer_norm(
        self,
        result: Any,
        input: Any,
        normalized_shape: Any,
        weight: Any = None,
        bias: Any = None,
        eps: float = 1e-5,
        cudnn_enable: bool = True,
        centred: bool = True,
    ) -> Value:
        term, origins = self._value(input)
        row = origins[-len(normalized_shape) :]
        self.sized.update(row)
        rows = Value(algebra.norm(term, _axes(row), centred, _number(eps), None), origins)
        return self._affine(rows, weight, bias, trailing=0)

    def _rms_norm(
        self, result: Any, input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None
    ) -> Value:
        eps = _default_eps(input.dtype) if eps is None else eps
        return self._layer_norm(result, input, normalized_shape, weight, None, eps, centred=False)

    def _group_norm(
        self,
        result: Any,
        input: Any,
        num_groups: int,
        weight: Any = None,
        bias: Any = None,
        eps: float = 1e-5,
        cudnn_enabled: bool = True,
    ) -> Value:
        term, origins = self._value(input)
        self.sized.add(channels := origins[1])
        row = _axes(origins[2 if num_groups == input.shape[1] else 1 :])
        groups = (channels, int(num_groups)) if channels in row and num_groups > 1 else None
        rows = Value(algebra.norm(term, row, True, _number(eps), groups), origins)
        return self._affine(rows, weight, bias, trailing=len(origins) - 2)

    def _instance_norm(
        self,
        result: Any,
        input: Any,
        running_mean: Any = None,
        running_var: Any = None,
        weight: Any = None,
        bias: Any = None,
        use_input_stats: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Value:
        if running_mean is not None or running_var is not None or not use_input_stats:
            raise NoRule
        term, origins = self._value(input)
        rows = Value(algebra.norm(term, _axes(origins[2:]), True, _number(eps), None), origins)
        return self._affine(rows, weight, bias, trailing=len(origins) - 2)

    def _affine(self, rows: Value, weight: Any, bias: Any, trailing: int) -> Value:
        """rows * weight + bias, where x has `trailing` more axes after those of the parameters."""
        for rule, tensor in ((algebra.multiply, weight), (algebra.add, bias)):
            if tensor is not None:
                term, origins = self._value(tensor)
                rows = self._combine(rule, rows, Value(term, origins + (None,) * trailing))
        return rows


class _Shape(Sequence[int]):
    """A tensor's shape, which notes the lengths that are looked at."""

    def __init__(self, trace: Trace, shape: Any, origins: Origins) -> None:
        self.trace, self.shape, self.origins = trace, shape, origins

    def __len__(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Any:
        seen: Any = self.origins[index]
        self.trace.sized.update(seen if isinstance(index, slice) else [seen])
        return self.shape[index]

    def __eq__(self, other: object) -> bool:
        return bool(self[:] == other)


def _number(value: Any) -> float:
    """torch takes a tensor for a number too, but a trace does not know its value."""
    if not isinstance(value, numbers.Real):
        raise NoRule
    return float(value)


def _own_axes(tensor: Any) -> Origins:
    return tuple(None if length == 1 else axis for axis, length in enumerate(tensor.shape))


def _axes(origins: Sequence[int | None]) -> frozenset[int]:
    return frozenset(axis for axis in origins if axis is not None)


def _share_memory(a: Any, b: Any) -> bool:
    return bool(torch._C._is_alias_of(a, b))


@cache
def _default_eps(dtype: Any) -> float:
    """The eps that rms_norm uses when it is given None. That is the type's own eps in some
    releases of torch and float32's in others, so this finds out from a result."""
    own = torch.finfo(dtype).eps
    x = torch.full((2,), math.sqrt(own), dtype=dtype, device="cpu")
    return float(own if torch.rms_norm(x, (2,))[0] < 0.9 else torch.finfo(torch.float32).eps)


def _spellings(names: str) -> list[Any]:
    homes = (torch, Tensor, functional)
    found = [getattr(home, name, None) for name in names.split() for home in homes]
    return list(filter(callable, found))


_ANSWERED_BY_LAYOUT = {
    *_spellings("dim ndimension is_contiguous is_floating_point"),
    *(getattr(Tensor, name).__get__ for name in ("dtype", "ndim", "device", "is_cpu", "is_cuda")),
}
_IN_PLACE = {
    *_spellings("add_ sub_ mul_ div_ pow_ square_ sqrt_ rsqrt_ reciprocal_"),
    *_spellings("__iadd__ __isub__ __imul__ __itruediv__ __ipow__"),
}
_RULES_BY_NAME: dict[str, Callable[..., Value]] = {
    "to type type_as float double half bfloat16 contiguous clone detach": Trace._same,
    "__getitem__": Trace._indexed,
    "view reshape": Trace._reshaped,
    "add add_ __add__ __radd__ __iadd__": partial(Trace._binary, rule=algebra.add),
    "sub sub_ __sub__ __isub__": partial(Trace._binary, rule=algebra.subtract),
    "mul mul_ __mul__ __rmul__ __imul__": partial(Trace._binary, rule=algebra.multiply),
    "div div_ __truediv__ __itruediv__": partial(Trace._binary, rule=algebra.divide),
    "__rtruediv__": partial(Trace._reflected, rule=algebra.divide),
    "pow pow_ __pow__ __ipow__": Trace._power,
    "square square_": partial(Trace._power, exponent=2),
    "sqrt sqrt_": partial(Trace._power, exponent=0.5),
    "rsqrt rsqrt_": partial(Trace._power, exponent=-0.5),
    "reciprocal reciprocal_": partial(Trace._power, exponent=-1),
    "mean": Trace._mean,
    "var": Trace._variance,
    "layer_norm": Trace._layer_norm,
    "rms_norm": Trace._rms_norm,
    "group_norm": Trace._group_norm,
}
_RULES: dict[Any, Callable[..., Value]] = {
    **{each: rule for names, rule in _RULES_BY_NAME.items() for each in _spellings(names)},
    **{
        move: partial(Trace._moved, move=move)
        for move in _spellings("permute transpose movedim swapaxes squeeze unsqueeze")
    },
    functional.instance_norm: Trace._instance_norm,  # torch.instance_norm has other arguments.
}
