"""How each public function's arguments are checked, once for each layout, and become a job."""

from typing import Any

from armnorm import _checks, _jobs
from armnorm._jobs import INV_STD, MEAN, SPREAD, Job
from armnorm._native import LAYER_NORM, LP_NORMS, RMS_NORM
from armnorm._route import Describe, naming
from armnorm._types import Array, Shape, sum_type


def _over_axes(operation: int, wanted: Shape = ()) -> Describe:
    def describe(axis: Any, x: Any, weight: Any, bias: Any, out: Array | None, *_: None) -> Job:
        x = _checks.input_array(x)
        axes = _checks.axes(axis, x.ndim)
        weight = _checks.parameter("weight", weight, x.shape, axes)
        bias = _checks.parameter("bias", bias, x.shape, axes)
        return _jobs.over_axes(operation, axes, x, weight, bias, _jobs.result(x, out), wanted)

    return describe


layer_norm = _over_axes(LAYER_NORM)
layer_norm_with_stats = _over_axes(LAYER_NORM, (MEAN, INV_STD))
rms_norm = _over_axes(RMS_NORM)


def lp_normalize(options: tuple[Any, Any, bool], *arrays: Any) -> Job:
    p, axis, return_norm = options
    wanted = (SPREAD,) if return_norm else ()
    return _over_axes(LP_NORMS[_checks.norm_order(p)], wanted)(axis, *arrays)


@naming("x", "scale", "bias")
def matrix_norm_row(_: None, x: Any, scale: Any, bias: Any, out: Array | None, *__: None) -> Job:
    x = _checks.input_array(x)
    _checks.rank("x", x, [2], "2-D (layer_norm takes any rank)")
    return _jobs.flattened((1,), x, scale, bias, out)


def add_and_normalize(
    operation: int,
    x: Any,
    weight: Any,
    bias: Any,
    y: Array | None,
    residual: Any,
    total: Array | None,
) -> Job:
    x = _checks.input_array(x)
    residual = _checks.same_shape("residual", _checks.real_array("residual", residual), x.shape)
    axes = (x.ndim - 1,)
    weight = _checks.parameter("weight", weight, x.shape, axes)
    bias = _checks.parameter("bias", bias, x.shape, axes)
    for name, output in (("out", y), ("sum_out", total)):
        if output is not None:
            _checks.output(name, output, x.shape)
    c_order = _jobs.memory_order(x) != _jobs.memory_order(residual)
    if total is None:
        total = _jobs.new_result(x, sum_type(x.dtype, residual.dtype), c_order)
    if y is None:
        y = _jobs.new_result(x, c_order=c_order)
    return Job(operation, axes, (x, weight, bias, y, residual, total), (y, total))


@naming("x", "weight", "bias", "out", "gate")
def gated_rms_norm(
    norm_before_gate: Any, x: Any, weight: Any, bias: None, out: Array | None, gate: Any, _: None
) -> Job:
    job = rms_norm(-1, x, weight, bias, out)
    gate = _checks.same_shape("gate", _checks.real_array("gate", gate), x.shape)
    order = _checks.norm_before_gate(norm_before_gate)
    return job._replace(arrays=(*job.arrays, gate), norm_before_gate=order)


def group_norm(options: tuple[Any, bool], x: Any, *others: Any) -> Job:
    num_groups, return_stats = options
    x = _checks.input_array(x)
    groups = _checks.group_count(num_groups, _checks.channel_count(x))
    return _over_groups(groups, return_stats, x, *others)


def instance_norm(return_stats: bool, x: Any, *others: Any) -> Job:
    x = _checks.input_array(x)
    return _over_groups(_checks.channel_count(x), return_stats, x, *others)


def _over_groups(
    groups: int, return_stats: bool, x: Array, weight: Any, bias: Any, out: Array | None, *_: None
) -> Job:
    weight = _checks.parameter("weight", weight, x.shape, (1,), by_sample=True)
    bias = _checks.parameter("bias", bias, x.shape, (1,), by_sample=True)
    wanted = (MEAN, INV_STD) if return_stats else ()
    return _jobs.over_groups(groups, x, weight, bias, _jobs.result(x, out), wanted)


def _with_activation(describe: Describe) -> Describe:
    def activated(options: tuple[Any, Any], *arrays: Any) -> Job:
        own, name = options
        activation = _checks.activation(name)
        return describe(own, *arrays)._replace(activation=activation)

    return activated


# These take their own options paired with an activation, so that other calls need not build a pair.
ACTIVATED = {
    describe: _with_activation(describe)
    for describe in (layer_norm, layer_norm_with_stats, rms_norm, group_norm, instance_norm)
}
