"""The short way for the common call: plain contiguous arrays of one type, and one axis.

Each function proves that the general way would have nothing to refuse, convert or copy, and
otherwise returns None with nothing written. It never raises an error of its own, so every message
is in _checks. The layouts are checked by `pointer`, and overlap by the C side.
"""

from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from numpy import empty, ndarray

from armnorm import _native
from armnorm._layout import TILE_BYTES, Shape, make_plan, slowest_first, split_channels
from armnorm._native import BYTES, NULL, Pointer, dense, pointer
from armnorm._types import FLOAT32, FLOAT64, Array, ByType, DType


def _kinds(x_type: DType) -> ByType[int]:
    def kind(parameter_type: DType) -> int:
        if not all(map(_native.is_native, (x_type, parameter_type))) or parameter_type not in (
            x_type,
            FLOAT32,
        ):
            raise KeyError(parameter_type)
        return _native.dense_kind(x_type.name, parameter_type.name)

    return ByType(kind)


KINDS = ByType(_kinds)  # by x's type and then the parameters': the `kind` of a dense call


def normalize(
    operation: int,
    x: Any,
    weight: Any,
    bias: Any,
    eps: Any,
    out: Any,
    kernel: Any = None,
    extra: tuple[Pointer, ...] = (),
    length: int = 0,
) -> Array | None:
    """y, over the last axis. Another `kernel` may take `extra` arguments, and parameters of
    another `length`."""
    if type(x) is not ndarray or type(eps) is not float or not 0.0 <= eps < inf:
        return None
    shape, x_type = x.shape, x.dtype
    try:
        length = length or shape[-1]
        if weight is None:
            parameter_type, weight = x_type, NULL
        elif type(weight) is ndarray and weight.ndim == 1 and len(weight) == length:
            parameter_type, weight = weight.dtype, pointer(weight)
        else:
            return None
        kind = KINDS[x_type][parameter_type]
        if bias is None:
            bias = NULL
        elif (
            type(bias) is ndarray
            and bias.ndim == 1
            and len(bias) == length
            and (bias.dtype is parameter_type or KINDS[x_type][bias.dtype] == kind)
        ):
            bias = pointer(bias)
        else:
            return None
        rows = x.size // length
        source = pointer(x)
        if out is None:
            out = empty(shape, x_type)
            target = pointer(out)
        elif type(out) is ndarray and out.shape == shape and out.dtype == x_type:
            target = pointer(BYTES, out, True)
        else:
            return None
    except (LookupError, ValueError, ZeroDivisionError):
        return None
    if kernel:
        done = kernel(kind + operation, source, weight, bias, target, eps, rows, length, *extra)
    else:
        done = dense(kind + operation, source, weight, bias, target, eps, rows, length)
    return out if done else None


class _Geometry(NamedTuple):
    order: Shape  # the transposition that makes x C-contiguous
    back: Shape
    extra: tuple[Pointer]
    parameters: int


@lru_cache(maxsize=256)
def _geometry(shape: Shape, strides: Shape, size: int, axis: int, groups: int) -> _Geometry | None:
    """None unless the axis and the groups are valid, and x is one block of memory in some order."""
    if (
        not -len(shape) <= axis < len(shape)
        or 0 in shape
        or groups < 0
        or shape[axis] % (groups or 1)
    ):
        return None
    order, filled = slowest_first(range(len(shape)), shape, strides), size
    for each in reversed(order):
        if shape[each] > 1 and strides[each] != filled:
            return None
        filled *= shape[each]

    parameters, axes = shape[axis], tuple[int, ...]([axis % len(shape)])
    if groups:
        shape, strides = split_channels(shape, strides, groups)
        axes = tuple(range(2, len(shape)))
    plan = make_plan(shape, axes, groups > 0, (strides, strides), (size, size))
    if not _native.can_run(plan) or (
        plan.blocks > 1 and plan.strides[0][1] * plan.blocks != filled
    ):
        return None
    back = tuple(map(order.index, range(len(order))))
    return _Geometry(order, back, (_native.dense_shape(plan),), parameters)


def along_axis(
    operation: int, x: Any, axis: Any, groups: Any, weight: Any, bias: Any, eps: Any, out: Any
) -> Array | None:
    """y, over any one axis of x in any memory order; or with `groups`, group norm."""
    if type(x) is not ndarray or type(axis) is not int or type(groups) is not int:
        return None
    geometry = _geometry(x.shape, x.strides, x.itemsize, axis, groups)
    if geometry is None:
        if out is not None or x.flags.forc or x.nbytes > TILE_BYTES or 0 in x.strides:
            return None
        tile = x.copy("K")  # x fits one tile, which can then serve as the result
        if axis == -1 and tile.flags.c_contiguous:
            return normalize(operation, tile, weight, bias, eps, tile)
        return along_axis(operation, tile, axis, groups, weight, bias, eps, tile)
    order, back, extra, length = geometry
    if out is not None and (type(out) is not ndarray or out.ndim != x.ndim):
        return None
    target = None if out is None else out.transpose(order)
    y = normalize(
        operation,
        x.transpose(order),
        weight,
        bias,
        eps,
        target,
        _native.dense_shaped,
        extra,
        length,
    )
    if y is None:
        return None
    return y.transpose(back) if out is None else out


def add_and_normalize(
    operation: int, x: Any, residual: Any, weight: Any, bias: Any, eps: Any, out: Any, total: Any
) -> tuple[Array, Array] | None:
    if type(x) is not ndarray or type(residual) is not ndarray or not x.flags.c_contiguous:
        return None
    shape, x_type = x.shape, x.dtype
    if residual.shape != shape or residual.dtype != x_type or not _native.is_native(x_type):
        return None
    if total is None:
        total = empty(shape, x_type)
    elif type(total) is not ndarray or total.shape != shape or total.dtype != x_type:
        return None
    try:
        extra = pointer(residual), pointer(BYTES, total, True)
    except ValueError:
        return None
    y = normalize(operation, x, weight, bias, eps, out, _native.dense_add, extra)
    return None if y is None else (y, total)


def matrix_norm(
    x: Any, scale: Any, bias: Any, eps: float, out: Any
) -> tuple[Array, Array, Array] | None:
    if type(x) is not ndarray or x.ndim != 2 or not x.flags.c_contiguous:
        return None
    statistics_type = FLOAT64 if x.itemsize == 8 else FLOAT32
    mean, variance = empty(len(x), statistics_type), empty(len(x), statistics_type)
    extra = pointer(mean), pointer(variance), NULL
    y = normalize(_native.LAYER_NORM, x, scale, bias, eps, out, _native.dense_statistics, extra)
    return None if y is None else (y, mean, variance)
