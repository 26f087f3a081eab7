"""What the calls ask of the kernels: from checked arrays to a job, with its new results."""

import sys
from typing import Any, NamedTuple

import numpy as np

from armnorm import _checks
from armnorm._native import LAYER_NORM, NO_ACTIVATION
from armnorm._types import Array, DType, Shape, compute_type, float_type

MEAN, SPREAD, INV_STD = range(3)  # the spread is the variance, or the Lp norm


class Job(NamedTuple):
    """A struct armnorm_job (csrc/include/armnorm.h), on NumPy arrays."""

    operation: int
    axes: Shape
    # x, weight, bias, y, the residual or gate, total and the three statistics; or the first few.
    # Each is None, or broadcasts to x.
    arrays: tuple[Array | None, ...]
    results: tuple[Array, ...]  # y, and the total or the statistics, as the caller gets them
    weight_offset: float = 0.0
    activation: int = NO_ACTIVATION
    norm_before_gate: bool | None = None  # None if there is no gate


def _is_broadcast(array: Array) -> bool:
    return 0 in array.strides and any(
        size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)
    )


def memory_order(array: Array) -> list[int]:
    """The axes longer than 1, the outermost first. A broadcast array counts as in C order."""
    axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    return axes if _is_broadcast(array) else sorted(axes, key=lambda a: -abs(array.strides[a]))


def new_result(x: Array, dtype: DType | None = None, c_order: bool = False) -> Array:
    """An array for x's result, in x's memory order so that the kernels walk both alike."""
    dtype = float_type(x.dtype) if dtype is None else dtype
    if x.size * dtype.itemsize > sys.maxsize:  # NumPy's own error for this is a ValueError
        raise MemoryError(f"cannot allocate a result of shape {x.shape} and type {dtype}")
    return np.empty_like(x, dtype, "C" if c_order or _is_broadcast(x) else "K")


def result(x: Array, out: Array | None) -> Array:
    return new_result(x) if out is None else _checks.output("out", out, x.shape)


def over_axes(
    operation: int,
    axes: Shape,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    y: Array,
    wanted: Shape = (),
    statistics_type: DType | None = None,
) -> Job:
    """The `wanted` statistics have x's rank, with 1 on the rows' axes."""
    if not wanted:
        return Job(operation, axes, (x, weight, bias, y), (y,))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    dtype = compute_type(x.dtype) if statistics_type is None else statistics_type
    found = {which: np.empty(shape, dtype) for which in wanted}
    arrays = x, weight, bias, y, None, None, *map(found.get, (MEAN, SPREAD, INV_STD))
    return Job(operation, axes, arrays, (y, *found.values()))


def with_statistics_as(job: Job, *shape: int) -> Job:
    y, *statistics = job.results
    return job._replace(results=(y, *[statistic.reshape(shape) for statistic in statistics]))


def flattened(
    axes: Shape, x: Array, scale: Array | None, bias: Array | None, out: Array | None
) -> Job:
    """Paddle's layer norm: parameters in any shape, and the mean and variance flat."""
    scale = _checks.flat_parameter("scale", scale, x.shape, axes)
    bias = _checks.flat_parameter("bias", bias, x.shape, axes)
    job = over_axes(LAYER_NORM, axes, x, scale, bias, result(x, out), (MEAN, SPREAD))
    return with_statistics_as(job, job.results[1].size)


def over_groups(
    groups: int, x: Array, weight: Array | None, bias: Array | None, y: Array, wanted: Shape = ()
) -> Job:
    """Layer norm of x as (batch, group, channel, ...). The parameters broadcast to x, or have one
    value for each group on axis 1. The statistics are (batch, group)."""
    batch, channels, *rest = x.shape
    if x.size:
        ones = tuple(axis for axis, size in enumerate(rest, 2) if size == 1)
        # x may have as many axes as NumPy allows, so those of length 1 are dropped first.
        arrays: list[Any] = [
            a
            if a is None
            else split_groups(a[(None,) * (x.ndim - a.ndim)].squeeze(ones), 1, channels, groups)
            for a in (x, weight, bias, y)
        ]
    else:
        empty = np.empty((batch, groups, 0), y.dtype)
        arrays = [x.reshape(empty.shape), None, None, empty]
    axes = tuple(range(2, arrays[0].ndim))
    job = over_axes(LAYER_NORM, axes, *arrays, wanted)  # type: ignore[call-arg]
    return with_statistics_as(job._replace(results=(y, *job.results[1:])), batch, groups)


def split_groups(array: Array, axis: int, channels: int, groups: int) -> Array:
    """A view with the axes (group, channel) in place of one that has a value for each channel, for
    each group, or for all."""
    before, (length, *after) = array.shape[:axis], array.shape[axis:]
    parts = (groups, channels // groups) if length == channels else (length, 1)
    return array.reshape(*before, *parts, *after)
