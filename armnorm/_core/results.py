"""The arrays that a call writes: the checks of those it is given, and the making of the others."""

import sys
from typing import Any

import numpy as np

from armnorm._core.arrays import same_shape
from armnorm._core.overlap import overlaps_itself
from armnorm._core.types import FLOATS_IN_WORDS, Array, DType, Shape, float_type, is_float, name_of

_Y_TYPES_IN_WORDS = f"{FLOATS_IN_WORDS}, or else int8 or uint8"


def _suits_y(dtype: DType) -> bool:
    return is_float(dtype) or dtype.char in "bB"


def _dtype_argument(wanted: Any) -> DType:
    try:
        dtype: DType = np.dtype(wanted)
    except (TypeError, ValueError):
        raise TypeError(
            f"dtype is {wanted!r}, which NumPy does not know; pass a NumPy type, such as "
            "np.float32 or ml_dtypes.bfloat16"
        ) from None
    if not _suits_y(dtype):
        raise TypeError(f"dtype is {name_of(dtype)}; it must be {_Y_TYPES_IN_WORDS}")
    return dtype


def _check_writable(name: str, given: Array, shape: Shape) -> Array:
    if not same_shape(name, given, shape).flags.writeable:
        raise ValueError(f"{name} is read-only; it must be writable")
    if overlaps_itself(given):
        raise ValueError(
            f"{name} overlaps itself (strides {given.strides}); each element needs its own place"
        )
    return given


def check_sum_out(given: Array, shape: Shape) -> Array:
    if not is_float(given.dtype):
        raise TypeError(f"sum_out has dtype {name_of(given.dtype)}; it must hold {FLOATS_IN_WORDS}")
    return _check_writable("sum_out", given, shape)


def y_for(x: Array, out: Array | None = None, dtype: Any = None, c_order: bool = False) -> Array:
    """`out` once it has been checked, or else a new array."""
    if out is None:
        return new_result(
            x, float_type(x.dtype) if dtype is None else _dtype_argument(dtype), c_order
        )
    if not _suits_y(out.dtype):
        raise TypeError(f"out has dtype {name_of(out.dtype)}; it must hold {_Y_TYPES_IN_WORDS}")
    # The types are compared by name, so that a tensor's bfloat16 equals that of ml_dtypes.
    found = out.dtype.type.__name__
    if dtype is not None and (wanted := _dtype_argument(dtype).type.__name__) != found:
        raise TypeError(f"dtype is {wanted}, but out has dtype {found}; pass only one of the two")
    return _check_writable("out", out, x.shape)


def _is_broadcast(array: Array) -> bool:
    return 0 in array.strides and any(
        size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)
    )


def memory_order(array: Array) -> list[int]:
    """The axes longer than 1, the outermost first. A broadcast array counts as in C order."""
    axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    return axes if _is_broadcast(array) else sorted(axes, key=lambda a: -abs(array.strides[a]))


def new_result(x: Array, dtype: DType, c_order: bool = False) -> Array:
    """An array for x's result, in x's memory order so that the kernels walk both alike."""
    if x.size * dtype.itemsize > sys.maxsize:  # NumPy's own error for this is a ValueError
        raise MemoryError(f"cannot allocate a result of shape {x.shape} and type {dtype}")
    return np.empty_like(x, dtype, "C" if c_order or _is_broadcast(x) else "K")
