"""Checks the arguments that are not arrays. Each check returns the value that a job takes."""

import math
import numbers
import operator
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from armnorm._core import native
from armnorm._core.arrays import AxisError, any_array
from armnorm._core.types import Axis, Shape, is_float

_T = TypeVar("_T")
_PLAIN_NUMBERS = frozenset([int, float, np.float16, np.float32, np.float64, np.int32, np.int64])
_FLOAT32 = struct.Struct("<f")
_ROUNDED_DEFAULT = float(np.float32(1e-5))


def integer(name: str, value: Any, wanted: str = "an integer") -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool | np.bool_):
        with suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{name} must be {wanted}, not {value!r}")


def real_number(name: str, value: Any) -> float:
    if type(value) not in _PLAIN_NUMBERS:
        if isinstance(value, numbers.Number) and not isinstance(value, np.generic):
            real = not isinstance(value, bool | complex)
        else:
            given = any_array(name, value)
            real = not given.ndim and (given.dtype.kind in "iuf" or is_float(given.dtype))
        if not real:
            raise TypeError(f"{name} must be a real number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def choice(name: str, value: object, choices: Mapping[Any, _T]) -> _T:
    """What a string or None stands for, among an option's few choices."""
    if (value is None or isinstance(value, str)) and value in choices:
        return choices[value]
    *others, last = map(repr, choices)
    raise ValueError(f"{name} must be one of {', '.join(others)} or {last}, not {value!r}")


def one_axis(axis: int, ndim: int, name: str = "axis") -> int:
    index = integer(name, axis)
    if not -ndim <= index < ndim:
        wanted = f"it must be from {-ndim} to {ndim - 1}" if ndim else "it has no axes"
        raise AxisError(f"{name} {index} is out of bounds for a {ndim}-d array; {wanted}")
    return index % ndim


def axes(axis: Axis, ndim: int) -> Shape:
    """The axes in increasing order, counted from 0."""
    if not isinstance(axis, (tuple, list)):
        return (one_axis(axis, ndim),)
    found = sorted(one_axis(each, ndim) for each in axis)
    if len(set(found)) < len(found):
        raise AxisError(f"axis {axis} names an axis twice; each may appear once")
    return tuple(found)


def axes_from(axis: int, ndim: int, name: str) -> Shape:
    return tuple(range(one_axis(axis, ndim, name), ndim))


def not_negative(name: str, value: Any) -> float:
    number = value if type(value) is float else real_number(name, value)
    if not 0.0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return number + 0.0  # not -0.0


def epsilon(value: Any) -> float:
    """Paddle's and ONNX's eps, which is a float32."""
    if type(value) is float and value == 1e-5:  # rounding would take a tenth of a short call
        return _ROUNDED_DEFAULT
    try:
        rounded: float = _FLOAT32.unpack(_FLOAT32.pack(not_negative("epsilon", value)))[0]
    except OverflowError:
        raise ValueError(f"epsilon must be finite as a float32, not {value!r}") from None
    return rounded


def scale(value: Any) -> np.float64 | None:
    """lp_normalize's scale, as a weight."""
    return _scale(value if type(value) in _PLAIN_NUMBERS else real_number("scale", value))


@lru_cache  # checking the value and making a scalar would take a fifth of a short call
def _scale(value: float) -> np.float64 | None:
    number = real_number("scale", value)
    if not math.isfinite(number):
        raise ValueError(f"scale must be finite, not {value!r}")
    return None if number == 1.0 else np.float64(number + 0.0)  # the cache equates -0.0 and 0.0


def norm_order(p: Any, allowed: Iterable[float] = (1, 2, math.inf)) -> float:
    with suppress(TypeError, ValueError):
        if (order := real_number("p", p)) in allowed and (order < math.inf or p == order):
            return order
    largest = ", or inf for the largest magnitude" if math.inf in allowed else ""
    raise ValueError(f"p must be 1 or 2{largest}, not {p!r}")


def activation(name: object) -> int:
    return choice("activation", name, native.ACTIVATIONS)


def norm_before_gate(value: object) -> bool:
    """A config's None or "false" must not choose a formula by its truth value."""
    if not (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        raise TypeError(f"norm_before_gate must be True or False, not {value!r}")
    return bool(value)


def group_count(num_groups: int, channels: int) -> int:
    groups = integer("num_groups", num_groups)
    if groups < 1 or channels % groups:
        raise ValueError(
            f"num_groups is {groups}; it must be positive and divide the {channels} channels"
        )
    return groups


def stash_type(value: int) -> None:
    if value != 1:
        raise NotImplementedError(f"stash_type is {value!r}; only 1 (float32) is implemented")
