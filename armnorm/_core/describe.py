"""How the arguments of each public function are checked and become a job.

Each function here runs once for each layout. It takes the options by position and the arrays by
role, in NumPy's form. `y` is the caller's `out`, and `total` its `sum_out`.
"""

from typing import Any

from armnorm._core import arrays, jobs, options, results
from armnorm._core.jobs import Job, naming
from armnorm._core.native import LAYER_NORM, LP_NORMS, RMS_NORM
from armnorm._core.parameters import parameter
from armnorm._core.types import Array, sum_type


def _along(
    operation: int,
    axis: Any,
    dtype: Any,
    statistics: tuple[str, ...] = (),
    *,
    x: Any,
    y: Array | None,
    weight: Any = None,
    bias: Any = None,
) -> Job:
    x = arrays.input_array(x)
    axes = options.axes(axis, x.ndim)
    weight = parameter("weight", weight, x.shape, axes)
    bias = parameter("bias", bias, x.shape, axes)
    y = results.y_for(x, y, dtype)
    return jobs.over_axes(operation, axes, statistics, x=x, weight=weight, bias=bias, y=y)


def layer_norm(axis: Any, dtype: Any, return_stats: Any, activation: Any, **given: Any) -> Job:
    code = options.activation(activation)
    statistics = ("mean", "inv_std") if return_stats else ()
    return _along(LAYER_NORM, axis, dtype, statistics, **given).with_fields(activation=code)


def rms_norm(axis: Any, dtype: Any, activation: Any, **given: Any) -> Job:
    code = options.activation(activation)
    return _along(RMS_NORM, axis, dtype, **given).with_fields(activation=code)


def gated_rms_norm(norm_before_gate: Any, dtype: Any, *, gate: Any, **given: Any) -> Job:
    job = _along(RMS_NORM, -1, dtype, **given)
    return job.with_fields(
        gate=arrays.second_input("gate", gate, job.fields["x"]),
        norm_before_gate=options.norm_before_gate(norm_before_gate),
    )


def lp_normalize(p: Any, axis: Any, dtype: Any, return_norm: Any, **given: Any) -> Job:
    statistics = ("spread",) if return_norm else ()
    return _along(LP_NORMS[options.norm_order(p)], axis, dtype, statistics, **given)


@naming(weight="scale")
def matrix_norm_row(*, x: Any, weight: Any, bias: Any, y: Array | None) -> Job:
    x = arrays.input_array(x)
    arrays.check_rank("x", x, [2], "2-D (layer_norm takes any rank)")
    return jobs.flattened((1,), x, weight, bias, y)


def add_and_norm(
    operation: int,
    *,
    x: Any,
    residual: Any,
    y: Array | None,
    total: Array | None,
    weight: Any,
    bias: Any = None,
) -> Job:
    x = arrays.input_array(x)
    residual = arrays.second_input("residual", residual, x)
    axes = (x.ndim - 1,)
    weight = parameter("weight", weight, x.shape, axes)
    bias = parameter("bias", bias, x.shape, axes)
    c_order = results.memory_order(x) != results.memory_order(residual)
    if total is not None:
        results.check_sum_out(total, x.shape)
    y = results.y_for(x, y, c_order=c_order)
    if total is None:
        total = results.new_result(x, sum_type(x.dtype, residual.dtype), c_order)
    job = jobs.over_axes(operation, axes, x=x, weight=weight, bias=bias, y=y)
    return job.with_fields(residual=residual, total=total).with_results(total=total)


def group_norm(num_groups: Any, *others: Any, x: Any, **given: Any) -> Job:
    x = arrays.input_array(x)
    groups = options.group_count(num_groups, arrays.channel_count(x))
    return _in_groups(groups, *others, x=x, **given)


def instance_norm(*others: Any, x: Any, **given: Any) -> Job:
    x = arrays.input_array(x)
    return _in_groups(arrays.channel_count(x), *others, x=x, **given)


def _in_groups(
    groups: int,
    dtype: Any,
    return_stats: Any,
    activation: Any,
    *,
    x: Array,
    weight: Any,
    bias: Any,
    y: Array | None,
) -> Job:
    code = options.activation(activation)
    weight = parameter("weight", weight, x.shape, (1,), by_sample=True)
    bias = parameter("bias", bias, x.shape, (1,), by_sample=True)
    statistics = ("mean", "inv_std") if return_stats else ()
    y = results.y_for(x, y, dtype)
    job = jobs.over_groups(groups, statistics, x=x, weight=weight, bias=bias, y=y)
    return job.with_fields(activation=code)
