"""The short way for the common call: plain C-contiguous arrays of one type, and the last axis.

Each function proves that the general way would have nothing to refuse, convert or copy, and
otherwise returns None with nothing written. It never raises an error of its own, so every message
is in _checks. The layouts are checked by `pointer`, and overlap by the C side.
"""

from math import inf
from typing import Any

from numpy import empty, ndarray

from armnorm import _native
from armnorm._native import NULL, Pointer, dense, dense_add, dense_statistics, pointer
from armnorm._types import FLOAT32, FLOAT64, Array, DType


class _Kinds(dict[DType, dict[DType, int]]):
    """By x's type, and then by the parameters' type, the `kind` of a dense call."""

    def __missing__(self, x_type: DType) -> dict[DType, int]:
        if not _native.is_native(x_type):
            return {}
        self[x_type] = {p: _native.dense_kind(x_type.name, p.name) for p in (x_type, FLOAT32)}
        return self[x_type]


KINDS = _Kinds()


def normalize(
    operation: int,
    x: Any,
    weight: Any,
    bias: Any,
    eps: Any,
    out: Any,
    kernel: Any = dense,
    extra: tuple[Pointer, ...] = (),
) -> Array | None:
    """y. `extra` holds the arguments that `kernel` takes beyond those of the plain one."""
    if type(x) is not ndarray or type(eps) is not float or not 0.0 <= eps < inf:
        return None
    shape, x_type = x.shape, x.dtype
    row = shape[-1:]
    try:
        kinds = KINDS[x_type]
        if weight is None:
            kind, weight = kinds[x_type], NULL
        elif type(weight) is ndarray and weight.shape == row:
            kind, weight = kinds[weight.dtype], pointer(weight)
        else:
            return None
        if bias is None:
            bias = NULL
        elif type(bias) is ndarray and bias.shape == row and kinds[bias.dtype] == kind:
            bias = pointer(bias)
        else:
            return None
        length = shape[-1]
        rows = x.size // length
        source = pointer(x)
        if out is None:
            out = empty(shape, x_type)
        elif type(out) is not ndarray or out.shape != shape or out.dtype != x_type:
            return None
        target = pointer(out, True)
    except (LookupError, ValueError, ZeroDivisionError):
        return None
    if extra:
        done = kernel(kind + operation, source, weight, bias, target, eps, rows, length, *extra)
    else:
        done = kernel(kind + operation, source, weight, bias, target, eps, rows, length)
    return out if done else None


def add_and_normalize(
    operation: int, x: Any, residual: Any, weight: Any, bias: Any, eps: Any, out: Any, total: Any
) -> tuple[Array, Array] | None:
    if type(x) is not ndarray or type(residual) is not ndarray or not x.flags.c_contiguous:
        return None
    shape, x_type = x.shape, x.dtype
    if residual.shape != shape or residual.dtype != x_type or not KINDS[x_type]:
        return None
    if total is None:
        total = empty(shape, x_type)
    elif type(total) is not ndarray or total.shape != shape or total.dtype != x_type:
        return None
    try:
        extra = pointer(residual), pointer(total, True)
    except ValueError:
        return None
    y = normalize(operation, x, weight, bias, eps, out, dense_add, extra)
    return None if y is None else (y, total)


def matrix_norm(
    x: Any, scale: Any, bias: Any, eps: float, out: Any
) -> tuple[Array, Array, Array] | None:
    if type(x) is not ndarray or x.ndim != 2 or not x.flags.c_contiguous:
        return None
    statistics_type = FLOAT64 if x.itemsize == 8 else FLOAT32
    mean, variance = empty(len(x), statistics_type), empty(len(x), statistics_type)
    extra = pointer(mean), pointer(variance), NULL
    y = normalize(_native.LAYER_NORM, x, scale, bias, eps, out, dense_statistics, extra)
    return None if y is None else (y, mean, variance)
