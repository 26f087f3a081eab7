"""What a call asks of the kernels, and the jobs that several functions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from armnorm._core import arrays, options, parameters
from armnorm._core.native import LAYER_NORM
from armnorm._core.results import y_for
from armnorm._core.types import Array, DType, Shape, statistics_type

# What errors call the arrays in these roles. Any other array is called by its role.
PUBLIC_NAMES = {"y": "out", "total": "sum_out"}


@dataclass(slots=True)
class Job:
    """A struct armnorm_job (csrc/include/armnorm.h), on NumPy arrays."""

    axes: Shape
    # The struct's other fields, by their names. An array broadcasts to x, and is None if absent.
    fields: dict[str, Any]
    # What the caller gets, by role and in order. The fields may hold reshaped views of these.
    results: dict[str, Array]

    def with_fields(self, **fields: Any) -> "Job":
        return Job(self.axes, self.fields | fields, self.results)

    def with_results(self, **results: Array) -> "Job":
        return Job(self.axes, self.fields, self.results | results)


# Checks a call's options, given by position, and its arrays, given by role.
Describe: TypeAlias = Callable[..., Job]


def naming(**names: str) -> Callable[[Describe], Describe]:
    """For a describe function whose callers know its arrays by other names than their roles."""

    def attach(describe: Describe) -> Describe:
        vars(describe)["names"] = PUBLIC_NAMES | names
        return describe

    return attach


def over_axes(
    operation: int,
    axes: Shape,
    statistics: Sequence[str] = (),
    statistics_dtype: DType | None = None,
    **fields: Any,
) -> Job:
    """A job that returns y, and then the statistics in these roles: "mean", "spread" or "inv_std".
    The statistics have x's rank, with 1 on the rows' axes."""
    x, y = fields["x"], fields["y"]
    results = {"y": y}
    if statistics:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        dtype = statistics_type(x.dtype, y.dtype) if statistics_dtype is None else statistics_dtype
        results |= {role: np.empty(shape, dtype) for role in statistics}
    return Job(axes, {"operation": operation, **fields, **results}, results)


def along(
    operation: int,
    axis: Any,
    dtype: Any,
    statistics: Sequence[str] = (),
    *,
    x: Any,
    y: Array | None,
    weight: Any = None,
    bias: Any = None,
) -> Job:
    """Checks the arguments that most functions share, and returns their job over `axis`."""
    x = arrays.input_array(x)
    axes = options.axes(axis, x.ndim)
    weight = parameters.parameter("weight", weight, x.shape, axes)
    bias = parameters.parameter("bias", bias, x.shape, axes)
    y = y_for(x, y, dtype)
    return over_axes(operation, axes, statistics, x=x, weight=weight, bias=bias, y=y)


def _reshape_statistics(job: Job, *shape: int) -> Job:
    statistics = {role: array for role, array in job.results.items() if role != "y"}
    return job.with_results(**{role: array.reshape(shape) for role, array in statistics.items()})


def flattened(axes: Shape, x: Array, scale: Any, bias: Any, out: Array | None = None) -> Job:
    """Paddle's layer norm: parameters in any shape, and the mean and variance flat."""
    scale = parameters.flat_parameter("scale", scale, x.shape, axes)
    bias = parameters.flat_parameter("bias", bias, x.shape, axes)
    y = y_for(x, out)
    job = over_axes(LAYER_NORM, axes, ("mean", "spread"), x=x, weight=scale, bias=bias, y=y)
    return _reshape_statistics(job, job.results["mean"].size)


def over_groups(groups: int, statistics: Sequence[str] = (), **given: Any) -> Job:
    """Layer norm of x as (batch, group, channel, ...). The parameters broadcast to x, or have one
    value for each group on axis 1. The statistics are (batch, group)."""
    x, y = given["x"], given["y"]
    batch, channels, *rest = x.shape
    views: dict[str, Any]
    if x.size:
        # x may have as many axes as NumPy allows, so those of length 1 are dropped first.
        ones = tuple(axis for axis, size in enumerate(rest, 2) if size == 1)
        views = {
            role: split_groups(in_rank(array, x.ndim).squeeze(ones), 1, channels, groups)
            for role, array in given.items()
            if array is not None
        }
    else:
        shape = batch, groups, 0
        views = {"x": np.empty(shape, x.dtype), "y": np.empty(shape, y.dtype)}
    job = over_axes(LAYER_NORM, tuple(range(2, views["x"].ndim)), statistics, **views)
    return _reshape_statistics(job.with_results(y=y), batch, groups)


def in_rank(array: Array, rank: int) -> Array:
    """A view with leading axes of length 1, as broadcasting would add them."""
    return array[(None,) * (rank - array.ndim)]


def split_groups(array: Array, axis: int, channels: int, groups: int) -> Array:
    """A view in which one axis has become the two axes (group, channel). That axis has a value for
    each channel, a value for each group, or a single value."""
    before, (length, *after) = array.shape[:axis], array.shape[axis:]
    parts = (groups, channels // groups) if length == channels else (length, 1)
    return array.reshape(*before, *parts, *after)
