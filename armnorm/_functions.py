"""The public functions. docs/api.md has what they share: types, layouts, `out` and errors.

Each function is followed by the one that checks its arguments and describes its job. That one runs
once for each layout, and takes the arrays by role: `y` is the caller's `out`. See armnorm/_core.

Type checkers read _functions.pyi instead. It says how a result's type follows from the arguments.
"""

from __future__ import annotations  # help() then shows each type by its short name

from math import nan
from pathlib import Path
from typing import Any, Literal

from numpy.typing import DTypeLike

from armnorm._core import arrays, jobs, native, options, results
from armnorm._core.dynamo import untraced
from armnorm._core.jobs import Job
from armnorm._core.native import LAYER_NORM, RMS_NORM, bind
from armnorm._core.parameters import check_mask, parameter
from armnorm._core.run import run
from armnorm._core.types import sum_type
from armnorm._types import Activation, Array, Axis, Input, NanPolicy, Output, Parameter


@untraced
def matrix_norm_row(
    x: Input,
    scale: Parameter | None = None,
    bias: Parameter | None = None,
    epsilon: float = 1e-5,
    *,
    out: Output | None = None,
) -> tuple[Array, Array, Array]:
    """Layer norm of each row of a matrix.

    Args:
        x: A 2-D array.
        scale, bias: One value for each column, in any shape.
        epsilon: A number that is added to the variance. It is first rounded to float32.
        out: An array of x's shape that receives y. It may be x itself.

    Returns:
        (y, mean, variance). The mean and the biased variance have the shape (rows,).

    >>> y, mean, variance = matrix_norm_row([[1.0, 5.0]], scale=[2, 2], epsilon=0)
    >>> y, mean, variance
    (array([[-2.,  2.]]), array([3.]), array([4.]))
    """
    eps = options.epsilon(epsilon)
    return run(bind(_matrix, eps, x=x, weight=scale, bias=bias, y=out))


@jobs.naming(weight="scale")
def _matrix(*, x: Any, weight: Any, bias: Any, y: Array | None) -> Job:
    x = arrays.input_array(x)
    arrays.check_rank("x", x, [2], "2-D (layer_norm takes any rank)")
    return jobs.flattened((1,), x, weight, bias, y)


@untraced
def layer_norm(
    x: Input,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Array | tuple[Array, Array, Array]:
    """(x - mean) / sqrt(variance + eps) * weight + bias.

    Args:
        x: An array of floats, integers or booleans.
        weight, bias: One value for each element of a row, or an array of x's rank that broadcasts
            to x. docs/api.md lists the other shapes.
        axis: The axis or axes of a row, as in NumPy. This is not ONNX's "from this axis on".
        eps: A number that is added to the biased variance.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x itself.
        return_stats: Whether to return the statistics too.
        activation: "relu", "silu", "gelu" or "gelu_tanh". It is applied before y is rounded.

    Returns:
        y, or (y, mean, inv_std). The statistics have x's rank, with 1 on a row's axes.

    >>> layer_norm([1.0, 3.0], eps=0, activation="relu")
    array([0., 1.])
    >>> layer_norm([[1.0, 3.0], [10.0, 30.0]], bias=[0, 5], eps=0)
    array([[-1.,  6.],
           [-1.,  6.]])
    """
    return run(
        bind(
            _layer, eps, axis, dtype, return_stats, activation, x=x, weight=weight, bias=bias, y=out
        )
    )


def _layer(axis: Any, dtype: Any, return_stats: Any, activation: Any, **given: Any) -> Job:
    code = options.activation(activation)
    statistics = ("mean", "inv_std") if return_stats else ()
    return jobs.along(LAYER_NORM, axis, dtype, statistics, **given).with_fields(activation=code)


@untraced
def rms_norm(
    x: Input,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    activation: Activation = None,
) -> Array:
    """x / sqrt(mean(x**2) + eps) * weight + bias.

    Args:
        x: An array of floats, integers or booleans.
        weight, bias: One value for each element of a row, or an array of x's rank that broadcasts
            to x. docs/api.md lists the other shapes.
        axis: The axis or axes of a row, as in NumPy.
        eps: A number that is added to the mean of the squares.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x itself.
        activation: "relu", "silu", "gelu" or "gelu_tanh". It is applied before y is rounded.

    Returns:
        y, which has x's shape.

    >>> rms_norm([2.0, -2.0], weight=[1, 3], eps=0)
    array([ 1., -3.])
    """
    return run(bind(_rms, eps, axis, dtype, activation, x=x, weight=weight, bias=bias, y=out))


def _rms(axis: Any, dtype: Any, activation: Any, **given: Any) -> Job:
    code = options.activation(activation)
    return jobs.along(RMS_NORM, axis, dtype, **given).with_fields(activation=code)


@untraced
def gated_rms_norm(
    x: Input,
    gate: Input,
    weight: Parameter | None = None,
    *,
    norm_before_gate: bool,
    gate_activation: Literal["silu", "sigmoid"] = "silu",
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
) -> Array:
    """RMS norm over the last axis, with a gate before or after it.

    Args:
        x: An array of floats, integers or booleans.
        gate: An array of x's shape.
        weight: One value for each element of a row, or an array of x's rank that
            broadcasts to x.
        norm_before_gate: True gives rms_norm(x, weight) * silu(gate), as in Qwen3-Next.
            False gives rms_norm(x * silu(gate), weight), as in Mamba-2.
        gate_activation: "sigmoid" puts the sigmoid in place of silu.
        eps: A number that is added to the mean of the squares.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x or the gate.

    Returns:
        y, which has x's shape.

    >>> gated_rms_norm([2.0, -2.0], [0.0, 100.0], norm_before_gate=True, eps=0)
    array([   0., -100.])
    """
    return run(
        bind(
            _gated, eps, norm_before_gate, gate_activation, dtype,
            x=x, gate=gate, weight=weight, y=out,
        )
    )  # fmt: skip


def _gated(
    norm_before_gate: Any, gate_activation: Any, dtype: Any, *, gate: Any, **given: Any
) -> Job:
    job = jobs.along(RMS_NORM, -1, dtype, **given)
    activations = {name: native.constant(f"gate_{name}") for name in ("silu", "sigmoid")}
    return job.with_fields(
        gate=arrays.second_input("gate", gate, job.fields["x"]),
        norm_before_gate=options.norm_before_gate(norm_before_gate),
        gate_activation=options.choice("gate_activation", gate_activation, activations),
    )


@untraced
def lp_normalize(
    x: Input,
    p: float = 2,
    *,
    axis: Axis = -1,
    eps: float = 0.0,
    scale: float = 1.0,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    return_norm: bool = False,
) -> Array | tuple[Array, Array]:
    """scale * x / max(norm, eps). A row of zeros gives zeros.

    Args:
        x: An array of floats, integers or booleans.
        p: The order of the norm: 1, 2, or inf for the largest magnitude.
        axis: The axis or axes of a row, as in NumPy.
        eps: The least value to divide by.
        scale: The norm that each row is given, such as 127 for an int8 result.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x itself.
        return_norm: Whether to return the norms too.

    Returns:
        y, or (y, norm). The norm has x's rank, with 1 on a row's axes.

    >>> lp_normalize([[3.0, 4.0], [0.0, 0.0]])
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    weight = None if type(scale) is float and scale == 1.0 else options.scale(scale)
    return run(bind(_lp, eps, p, axis, dtype, return_norm, x=x, weight=weight, y=out))


def _lp(p: Any, axis: Any, dtype: Any, return_norm: Any, **given: Any) -> Job:
    statistics = ("spread",) if return_norm else ()
    return jobs.along(native.LP_NORMS[options.norm_order(p)], axis, dtype, statistics, **given)


@untraced
def standardize(
    x: Input,
    *,
    axis: Axis | None,
    where: Input | None = None,
    nan_policy: NanPolicy = "propagate",
    ddof: float = 0,
    eps: float = 0.0,
    fill: float = nan,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    return_stats: bool = False,
) -> Array | tuple[Array, Array, Array]:
    """(x - mean) / sqrt(variance + eps), over the elements that count. A constant row gives zeros.

    An element that does not count may hold anything, and it changes no other element's result.

    Args:
        x: An array of floats, integers or booleans.
        axis: The axis or axes of a row, as in NumPy. None means all of them.
        where: Booleans or integers that have x's rank and broadcast to x. An element does not
            count where this is false or 0.
        nan_policy: With "omit", a NaN does not count. With "propagate", it makes its row NaN.
        ddof: The variance's divisor is count - ddof. If that is not positive, the
            elements that count and the row's std are NaN.
        eps: A number that is added to the variance.
        fill: The result of each element that does not count.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x itself.
        return_stats: Whether to return the statistics too.

    Returns:
        y, or (y, mean, std). The statistics have x's rank, with 1 on a row's axes. std has no eps.

    >>> standardize([1, 5, 999], axis=0, where=[True, True, False], fill=0)
    array([-1.,  1.,  0.])
    >>> from math import nan
    >>> standardize([1.0, nan, 5.0], axis=0, nan_policy="omit", return_stats=True)
    (array([-1., nan,  1.]), array([3.]), array([2.]))
    """
    return run(
        bind(
            _standardize, eps, axis, nan_policy, ddof, fill, dtype, return_stats,
            x=x, where=where, y=out,
        )
    )  # fmt: skip


def _standardize(
    axis: Any,
    nan_policy: Any,
    ddof: Any,
    fill: Any,
    dtype: Any,
    return_stats: Any,
    *,
    x: Any,
    where: Array | None,
    y: Array | None,
) -> Job:
    x = arrays.input_array(x)
    if where is not None:
        check_mask(where.dtype, where.shape, x.shape)
    axis = tuple(range(x.ndim)) if axis is None else axis
    statistics = ("mean", "spread") if return_stats else ()
    job = jobs.along(native.constant("standardize"), axis, dtype, statistics, x=x, y=y)
    return job.with_fields(
        where=where,
        omit_nan=options.choice("nan_policy", nan_policy, {"propagate": False, "omit": True}),
        ddof=options.not_negative("ddof", ddof),
        fill=options.real_number("fill", fill),
    )


@untraced
def add_layer_norm(
    x: Input,
    residual: Input,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    eps: float = 1e-5,
    out: Output | None = None,
    sum_out: Output | None = None,
) -> tuple[Array, Array]:
    """Layer norm of x + residual over the last axis, in one trip through memory.

    Args:
        x, residual: Arrays of one shape.
        weight, bias: One value for each element of a row, or an array of x's rank that
            broadcasts to x.
        eps: A number that is added to the biased variance.
        out: An array that receives y. It may be x or the residual.
        sum_out: An array of floats that receives the sum. It may be x or the residual.

    Returns:
        (y, total). A new y has x's float type, and is float64 for integers. A new total has a type
        that holds both inputs' values.

    >>> add_layer_norm([1.0, 2.0], [0.0, 1.0], eps=0)
    (array([-1.,  1.]), array([1., 3.]))
    """
    return run(
        bind(
            _add_and_norm, eps, LAYER_NORM,
            x=x, residual=residual, weight=weight, bias=bias, y=out, total=sum_out,
        )
    )  # fmt: skip


@untraced
def add_rms_norm(
    x: Input,
    residual: Input,
    weight: Parameter | None = None,
    *,
    eps: float = 1e-5,
    out: Output | None = None,
    sum_out: Output | None = None,
) -> tuple[Array, Array]:
    """RMS norm of x + residual over the last axis, in one trip through memory.

    Args:
        x, residual: Arrays of one shape.
        weight: One value for each element of a row, or an array of x's rank that
            broadcasts to x.
        eps: A number that is added to the mean of the squares.
        out: An array that receives y. It may be x or the residual.
        sum_out: An array of floats that receives the sum. It may be x or the residual.

    Returns:
        (y, total). A new y has x's float type, and is float64 for integers. A new total has a type
        that holds both inputs' values.

    >>> add_rms_norm([1.0, -3.0], [1.0, 1.0], eps=0)
    (array([ 1., -1.]), array([ 2., -2.]))
    """
    return run(
        bind(
            _add_and_norm, eps, RMS_NORM,
            x=x, residual=residual, weight=weight, y=out, total=sum_out,
        )
    )  # fmt: skip


def _add_and_norm(
    operation: int, *, x: Any, residual: Any, y: Any, total: Any, weight: Any, bias: Any = None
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


@untraced
def group_norm(
    x: Input,
    num_groups: int,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Array | tuple[Array, Array, Array]:
    """Layer norm over each group of channels of each sample.

    Args:
        x: An array of shape (N, C, ...). For channels-last pictures, pass
            `pictures.transpose(0, 3, 1, 2)`. Nothing is copied, and y is channels-last too.
        num_groups: How many groups the channels form. It must divide C.
        weight, bias: Arrays of shape (C,) or (N, C).
        eps: A number that is added to the biased variance.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x itself.
        return_stats: Whether to return the statistics too.
        activation: "relu", "silu", "gelu" or "gelu_tanh". It is applied before y is rounded.

    Returns:
        y, or (y, mean, inv_std). The statistics have the shape (N, num_groups).

    >>> group_norm([[1.0, 3.0, 10.0, 30.0]], 2, eps=0)
    array([[-1.,  1., -1.,  1.]])
    """
    return run(
        bind(
            _group, eps, num_groups, dtype, return_stats, activation,
            x=x, weight=weight, bias=bias, y=out,
        )
    )  # fmt: skip


def _group(num_groups: Any, *others: Any, x: Any, **given: Any) -> Job:
    x = arrays.input_array(x)
    groups = options.group_count(num_groups, arrays.channel_count(x))
    return _in_groups(groups, *others, x=x, **given)


@untraced
def instance_norm(
    x: Input,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    out: Output | None = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Array | tuple[Array, Array, Array]:
    """Layer norm over each channel of each sample. This is group norm with C groups.

    Args:
        x: An array of shape (N, C, ...).
        weight, bias: Arrays of shape (C,) or (N, C).
        eps: A number that is added to the biased variance.
        dtype: The type of a new y. The default is x's float type, and float64 for integers.
        out: An array of x's shape that receives y. It may be x itself.
        return_stats: Whether to return the statistics too.
        activation: "relu", "silu", "gelu" or "gelu_tanh". It is applied before y is rounded.

    Returns:
        y, or (y, mean, inv_std). The statistics have the shape (N, C).

    >>> instance_norm([[[1.0, 3.0], [10.0, 30.0]]], weight=[1, 2], eps=0)
    array([[[-1.,  1.],
            [-2.,  2.]]])
    """
    return run(
        bind(_instance, eps, dtype, return_stats, activation, x=x, weight=weight, bias=bias, y=out)
    )


def _instance(*others: Any, x: Any, **given: Any) -> Job:
    x = arrays.input_array(x)
    return _in_groups(arrays.channel_count(x), *others, x=x, **given)


def _in_groups(
    groups: int, dtype: Any, return_stats: Any, activation: Any, *, x: Array, y: Any, **given: Any
) -> Job:
    code = options.activation(activation)
    weight = parameter("weight", given["weight"], x.shape, (1,), by_sample=True)
    bias = parameter("bias", given["bias"], x.shape, (1,), by_sample=True)
    statistics = ("mean", "inv_std") if return_stats else ()
    y = results.y_for(x, y, dtype)
    job = jobs.over_groups(groups, statistics, x=x, weight=weight, bias=bias, y=y)
    return job.with_fields(activation=code)


def get_include() -> str:
    """Finds armnorm.h, the C interface that the extension exports.

    Returns:
        The path of the folder that holds the header.

    >>> import os
    >>> os.listdir(get_include())
    ['armnorm.h']
    """
    package = Path(__file__).parent
    shipped = package / "include"
    return str(shipped if shipped.is_dir() else package.parent / "csrc/include")  # pip install -e
