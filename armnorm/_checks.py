"""The argument checks. Each returns its argument in the form that the rest of armnorm takes."""

import math
import numbers
import operator
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from armnorm import _dlpack
from armnorm._native import ACTIVATIONS, NO_ACTIVATION
from armnorm._overlap import overlap, overlaps_itself
from armnorm._types import Array, Axis, DType, Shape, is_float

# NumPy 1.24 has no numpy.exceptions.
AxisError: type[ValueError] = getattr(np, "exceptions", np).AxisError

_FLOATS = "float16, bfloat16, float32 or float64"


_PLAIN_NUMBERS = frozenset([int, float, np.float16, np.float32, np.float64, np.int32, np.int64])
_FLOAT32 = struct.Struct("<f")
_ROUNDED_DEFAULT = float(np.float32(1e-5))


def _refuse_special_arrays(name: str, value: Any) -> None:
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                f"{name} is a masked array, whose mask would be ignored; "
                f"pass a plain array, such as {name}.filled(0)"
            )
    elif hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a Dask array, which would be loaded whole; "
            f"use armnorm.dask for a lazy result, or pass {name}.compute()"
        )
    elif hasattr(type(value), "toarray") and hasattr(type(value), "tocsr"):
        raise TypeError(
            f"{name} is a scipy.sparse matrix ({type(value).__name__}), and armnorm takes dense "
            f"arrays; pass {name}.toarray(), or a few rows of it at a time"
        )


def array(name: str, value: Any) -> Array:
    """A plain NumPy array of any type: on the value's own memory, if it has any."""
    _refuse_special_arrays(name, value)
    if _dlpack.is_exporter(value) and not isinstance(value, np.ndarray):
        return _dlpack.view(name, value)
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        value = [array(name, part) for part in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from error


def parameter_array(name: str, value: Any) -> Array:
    """Other libraries take eps, a size or an axis where armnorm takes a weight or a bias."""
    if isinstance(value, numbers.Number) and not isinstance(value, np.generic):
        raise TypeError(
            f"{name} is the Python number {value!r}; it must be an array. Options go by keyword, "
            f"as in eps= (or epsilon=) and axis=. For a {name} that is the same everywhere, "
            f"pass np.float32({value!r})"
        )
    if isinstance(value, tuple) and value and all(type(each) is int for each in value):
        raise TypeError(
            f"{name} is {value!r}, which reads as a shape or as axes. Name a row's axes with "
            "axis=; for a parameter with these values, pass a list or an array"
        )
    return array(name, value)


def output_array(name: str, value: Any) -> Array:
    _refuse_special_arrays(name, value)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not _dlpack.is_exporter(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}; it must be a NumPy array, or have DLPack"
        )
    return _dlpack.view(name, value, writing=True)


def _named(dtype: DType) -> str:
    name = "longdouble" if dtype.type is np.longdouble else dtype.type.__name__
    return name if name == str(dtype) else f"{name} ({dtype})"


def real_array(name: str, value: Any) -> Array:
    given: Array = value if type(value) is np.ndarray else array(name, value)
    if is_float(given.dtype) or given.dtype.kind in "biu":
        return given
    if given.dtype == object and given.size and np.ndim(given.flat[0]):
        raise TypeError(
            f"{name} is a column of lists or arrays (dtype object); "
            f"make one array of them first, as with np.stack({name})"
        )
    raise TypeError(
        f"{name} has dtype {_named(given.dtype)}; it must hold {_FLOATS}, integers or booleans"
    )


def input_array(value: object, name: str = "x") -> Array:
    x = real_array(name, value)
    if x.ndim == 0:
        raise AxisError(f"{name} is 0-d ({x}); it needs at least one axis to normalise")
    return x


def integer(name: str, value: Any, wanted: str = "an integer") -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool | np.bool_):
        with suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{name} must be {wanted}, not {value!r}")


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


def _real_number(name: str, value: Any) -> float:
    if type(value) not in _PLAIN_NUMBERS:
        if isinstance(value, numbers.Number) and not isinstance(value, np.generic):
            real = not isinstance(value, bool | complex)
        else:
            given = array(name, value)
            real = not given.ndim and (given.dtype.kind in "iuf" or is_float(given.dtype))
        if not real:
            raise TypeError(f"{name} must be a real number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def eps(value: Any, name: str = "eps") -> float:
    number = value if type(value) is float else _real_number(name, value)
    if not 0.0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return number + 0.0  # not -0.0


def epsilon(value: Any) -> float:
    """Paddle's and ONNX's eps, which is a float32."""
    if type(value) is float and value == 1e-5:  # the default: rounding is a tenth of a short call
        return _ROUNDED_DEFAULT
    try:
        rounded: float = _FLOAT32.unpack(_FLOAT32.pack(eps(value, "epsilon")))[0]
    except OverflowError:
        raise ValueError(f"epsilon must be finite as a float32, not {value!r}") from None
    return rounded


def scale(value: Any) -> np.float64 | None:
    """lp_normalize's scale, as a weight."""
    return _scale(value if type(value) in _PLAIN_NUMBERS else _real_number("scale", value))


@lru_cache  # checking and making one would be a fifth of a short call
def _scale(value: float) -> np.float64 | None:
    number = _real_number("scale", value)
    if not math.isfinite(number):
        raise ValueError(f"scale must be finite, not {value!r}")
    return None if number == 1.0 else np.float64(number + 0.0)  # not -0.0, which is equal


def norm_order(p: Any, allowed: Iterable[float] = (1, 2, math.inf)) -> float:
    with suppress(TypeError, ValueError):
        if (order := _real_number("p", p)) in allowed and (order < math.inf or p == order):
            return order
    largest = ", or inf for the largest magnitude" if math.inf in allowed else ""
    raise ValueError(f"p must be 1 or 2{largest}, not {p!r}")


def activation(name: object) -> int:
    if name is None:
        return NO_ACTIVATION
    if isinstance(name, str) and name in ACTIVATIONS:
        return ACTIVATIONS[name]
    known = ", ".join(map(repr, ACTIVATIONS))
    raise ValueError(f"activation must be one of {known} or None, not {name!r}")


def norm_before_gate(value: object) -> bool:
    """A config's None or "false" must not choose a formula by its truth value."""
    if not (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        raise TypeError(f"norm_before_gate must be True or False, not {value!r}")
    return bool(value)


def _broadcasts(given: Shape, shape: Shape) -> bool:
    return len(given) <= len(shape) and all(
        size in (1, whole) for size, whole in zip(given[::-1], shape[::-1], strict=False)
    )


def _kept(shape: Shape, axes: Shape) -> Shape:
    """A row's shape, with 1s for the other axes."""
    return tuple([size if axis in axes else 1 for axis, size in enumerate(shape)])


def _row_shapes(shape: Shape, axes: Shape) -> list[Shape]:
    """The shapes of one value for each element of a row: the row's own, flat, or with 1s for x's
    other axes, of which the leading ones may be left out. No two of them have one rank."""
    row, kept = tuple([shape[axis] for axis in axes]), _kept(shape, axes)
    padded = [kept[first:] for first in range(min(axes, default=0), -1, -1)]
    return list(dict.fromkeys([row, *padded, (math.prod(row),)]))


def _wrong_shape(name: str, given: Array, shape: Shape, axes: Shape, also: str = "") -> ValueError:
    wanted = " or ".join(map(str, _row_shapes(shape, axes)))
    return ValueError(
        f"{name} has shape {given.shape}, but x of shape {shape} needs one value for each "
        f"element along axis {axes[0] if len(axes) == 1 else axes}: shape {wanted}{also}"
    )


def parameter(
    name: str, value: object, shape: Shape, axes: Shape, by_sample: bool = False
) -> Array | None:
    """A view that broadcasts to x.

    Its meaning follows from its rank, never from lengths that happen to be equal. So it broadcasts
    from fewer axes than x has only if a row's axes are the last ones, and never from one axis."""
    if value is None:
        return None
    given, rank = real_array(name, value), len(shape)
    if given.shape == shape[-1:] and axes == (rank - 1,):  # the fast path
        return given
    if given.shape in _row_shapes(shape, axes):
        return given.reshape(_kept(shape, axes))
    if by_sample and given.shape in (shape[:2], (1, shape[1])):
        return given.reshape(given.shape + (1,) * (rank - 2))
    trailing = axes == tuple(range(rank - len(axes), rank))
    least = 2 if trailing else rank
    if not given.ndim or (given.ndim >= least and _broadcasts(given.shape, shape)):
        return given
    dimensions = "two or more dimensions" if trailing else f"all {rank} dimensions"
    others = f"a NumPy scalar, or an array of {dimensions} that broadcasts to x"
    raise _wrong_shape(
        name, given, shape, axes, f". It may also be {f'{shape[:2]}, ' * by_sample}{others}"
    )


def channel_parameter(name: str, value: object, shape: Shape) -> Array | None:
    if value is None:
        return None
    given = real_array(name, value)
    if given.shape not in _row_shapes(shape, (1,)):
        raise _wrong_shape(name, given, shape, (1,))
    return given.reshape(_kept(shape, (1,)))


def flat_parameter(name: str, value: object, shape: Shape, axes: Shape) -> Array | None:
    """A value for each element of a row, given in any shape."""
    if value is None:
        return None
    given, kept = real_array(name, value), _kept(shape, axes)
    if given.size != math.prod(kept):
        raise ValueError(
            f"{name} has shape {given.shape}, but the rows of x, of shape {shape}, "
            f"need {math.prod(kept)} values"
        )
    return given.reshape(kept)


def broadcast_parameter(name: str, value: object, shape: Shape) -> Array:
    given = real_array(name, value)
    if not _broadcasts(given.shape, shape):
        raise ValueError(f"{name} has shape {given.shape}; it must broadcast to X's, {shape}")
    return given


def channel_or_group_parameter(name: str, value: object, shape: Shape, groups: int) -> Array:
    given = real_array(name, value)
    if given.shape not in ((shape[1],), (groups,)):
        raise ValueError(
            f"{name} has shape {given.shape}, but X of shape {shape} needs one value for each "
            f"channel, ({shape[1]},), or for each group, ({groups},)"
        )
    return given.reshape(given.shape + (1,) * (len(shape) - 2))


def stash_type(value: int) -> None:
    if value != 1:
        raise NotImplementedError(f"stash_type is {value!r}; only 1 (float32) is implemented")


def rank(name: str, x: Array, allowed: Iterable[int], wanted: str) -> None:
    if x.ndim not in allowed:
        raise ValueError(f"{name} has shape {x.shape}; it must be {wanted}")


def channel_count(x: Array, name: str = "x") -> int:
    rank(name, x, range(2, x.ndim + 1), "(N, C, ...), with the channels on axis 1")
    return int(x.shape[1])


def group_count(num_groups: int, channels: int) -> int:
    groups = integer("num_groups", num_groups)
    if groups < 1 or channels % groups:
        raise ValueError(
            f"num_groups is {groups}; it must be positive and divide the {channels} channels"
        )
    return groups


def same_shape(name: str, given: Array, shape: Shape) -> Array:
    if given.shape != shape:
        raise ValueError(f"{name} has shape {given.shape}; it must have x's shape, {shape}")
    return given


def output(name: str, given: Array, shape: Shape) -> Array:
    bytes_too = name == "out"
    if not (is_float(given.dtype) or (bytes_too and given.dtype.char in "bB")):
        wanted = f"{_FLOATS}, or else int8 or uint8" if bytes_too else _FLOATS
        raise TypeError(f"{name} has dtype {_named(given.dtype)}; it must hold {wanted}")
    if not same_shape(name, given, shape).flags.writeable:
        raise ValueError(f"{name} is read-only; it must be writable")
    if overlaps_itself(given):
        raise ValueError(
            f"{name} overlaps itself (strides {given.strides}); each element needs its own place"
        )
    return given


def separate(out: Array | None, sum_out: Array | None) -> None:
    if out is not None and sum_out is not None and overlap(out, sum_out):
        raise ValueError("out and sum_out overlap; they must be separate memory")
