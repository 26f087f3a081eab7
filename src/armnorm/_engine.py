"""The general way from checked arguments to the kernels: any axes, strides, types and overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armnorm import _layout, _native
from armnorm._layout import Plan, Shape
from armnorm._types import FLOAT32, FLOAT64, Array, DType, float_type, in_float32, statistics_type

TILE_BYTES = 512 << 10  # stays in L2 from gather to kernel, and dwarfs a turn of the Python loop


class Call(NamedTuple):
    """One operation on checked arguments."""

    operation: int
    axes: Shape
    eps: float
    arrays: Sequence[Array]  # x and y, then perhaps the residual and the total
    parameters: Sequence[Array | None] = (None, None)  # weight and bias, in the shape of a row
    statistics: Sequence[Array | None] = (None, None, None)  # mean, spread and inv_std
    # The arrays are (batch, group, channel, ...) and the parameters (group, channel).
    grouped: bool = False


def new_result(x: Array, dtype: DType | None = None) -> Array:
    """An array for x's result, in x's memory order so that the kernels walk both alike."""
    broadcast = 0 in x.strides and any(n > 1 and not s for n, s in zip(x.shape, x.strides, strict=True))
    dtype = float_type(x.dtype) if dtype is None else dtype
    return np.empty_like(x, dtype, order="C" if broadcast else "K")


def new_statistic(x: Array, axes: Shape) -> Array:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return np.empty(shape, statistics_type(x.dtype))


def execute(call: Call) -> None:
    """Fill the call's outputs."""
    if call.arrays[0].size == 0:
        for statistic in call.statistics:
            if statistic is not None:
                statistic.fill(np.nan)
        return
    call, compute_type = _with_usable_inputs(call)
    x, y = call.arrays[:2]
    if (plan := _plan(call, call.arrays)) is not None:
        _run(call, plan, compute_type)
    elif (plan := _plan_to_stage_columns(call)) is not None:
        np.copyto(y, x)
        _run(call._replace(arrays=(y, y)), plan, compute_type)
    else:
        _run_tiles(call, compute_type)


def _with_usable_inputs(call: Call) -> tuple[Call, DType]:
    """Copy the inputs that an output would spoil, and choose the type to compute in."""
    arrays, outputs = list(call.arrays), call.arrays[1::2]
    for index in range(0, len(arrays), 2):
        given = arrays[index]
        if any(_layout.overlap(given, o) and not _layout.same_elements(given, o) for o in outputs):
            arrays[index] = given.copy(order="K")

    wide = arrays[1].itemsize == 8 or float_type(arrays[0].dtype) == FLOAT64
    parameters = list(call.parameters)
    for index, parameter in enumerate(parameters):
        if parameter is not None:
            spoiled = any(_layout.overlap(parameter, output) for output in outputs)
            parameters[index] = parameter.astype(float_type(parameter.dtype), copy=spoiled)
    # float64 parameters follow x down to float32, unless that would lose one of them.
    narrowed = [p if wide or p is None or p.itemsize < 8 else in_float32(p) for p in parameters]
    if any(n is None and p is not None for n, p in zip(narrowed, parameters, strict=True)):
        wide, narrowed = True, parameters
    return call._replace(arrays=arrays, parameters=narrowed), FLOAT64 if wide else FLOAT32


def _plan(call: Call, arrays: Sequence[Array]) -> Plan | None:
    if not all(_native.is_native(array.dtype) for array in arrays):
        return None
    strides = tuple([array.strides for array in arrays])
    itemsizes = tuple([array.itemsize for array in arrays])
    plan = _layout.make_plan(arrays[0].shape, call.axes, call.grouped, strides, itemsizes)
    return plan if _native.can_run(plan) else None


def _plan_to_stage_columns(call: Call) -> Plan | None:
    """A tile of long columns is one element wide, and gathering it would read all of x. So where
    y lies in columns as x does, x is gathered straight into y and normalised there."""
    x, y, *others = call.arrays
    if others or y.dtype != float_type(x.dtype):
        return None
    plan = _plan(call, (y, y))
    fastest = _layout.slowest_first(range(x.ndim), x.shape, x.strides)[-1]
    return plan if plan and plan.columns and fastest not in call.axes[call.grouped :] else None


def _run(call: Call, plan: Plan, compute_type: DType) -> None:
    """Run the kernels once, with parameters and statistics in the order that they go in."""
    order = (0, 1) if call.grouped else [call.axes.index(axis) for axis in plan.row_axes]
    parameters = [p if p is None else np.ascontiguousarray(p.transpose(order)) for p in call.parameters]
    wanted = [s if s is None else s.transpose(plan.outer_axes + call.axes) for s in call.statistics]
    statistics = [
        s if s is None or (s.flags.c_contiguous and s.dtype == compute_type)
        else np.empty(s.shape, compute_type)
        for s in wanted
    ]  # fmt: skip
    arrays = [_native.locate(array) for array in call.arrays]
    located = [p if p is None else _native.locate(p) for p in parameters]
    _native.run(call.operation, call.eps, plan, arrays, located, statistics, compute_type == FLOAT64)
    for target, found in zip(wanted, statistics, strict=True):
        if target is not None and found is not target:
            with np.errstate(all="ignore"):
                target[...] = found


def _is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and _native.is_native(array.dtype)


def _run_tiles(call: Call, compute_type: DType) -> None:
    """Gather, normalise and scatter a tile at a time, with the rows' axes last."""
    x = call.arrays[0]
    outer = _layout.other_axes(x.ndim, call.axes)
    order = (outer if call.grouped else _layout.slowest_first(outer, x.shape, x.strides)) + call.axes
    arrays = [array.transpose(order) for array in call.arrays]
    statistics = [s if s is None else s.transpose(order) for s in call.statistics]
    parameters = [p if p is None else np.asarray(p, order="C") for p in call.parameters]
    axes = tuple(range(len(outer), x.ndim))

    for tile in _layout.tiles(arrays[0].shape, len(outer), TILE_BYTES // compute_type.itemsize):
        given = [array[tile] for array in arrays]
        staged = [a if _is_dense(a) else np.empty(a.shape, float_type(a.dtype)) for a in given[1:]]
        if _is_dense(given[0]):
            staged.insert(0, given[0])
        elif len(given) == 2 and staged[0].dtype == float_type(x.dtype):
            staged.insert(0, staged[0])  # one buffer less to pull through the cache
        else:
            staged.insert(0, np.empty(given[0].shape, float_type(x.dtype)))

        for source, buffer in zip(given[::2], staged[::2], strict=True):
            if buffer is not source:
                np.copyto(buffer, source)
        part = Call(
            call.operation,
            axes,
            call.eps,
            staged,
            [p[tile[1]] if call.grouped and p is not None else p for p in parameters],
            [s if s is None else s[tile] for s in statistics],
            call.grouped,
        )
        plan = _plan(part, staged)
        assert plan is not None
        _run(part, plan, compute_type)
        for target, buffer in zip(given[1::2], staged[1::2], strict=True):
            if buffer is not target:
                np.copyto(target, buffer)
