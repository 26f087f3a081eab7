"""ONNX's five normalisation operators, with ONNX's own input and attribute names and defaults.

Here, unlike in armnorm.layer_norm, `axis` in layer and RMS normalisation means "from this axis
on", and Scale and B broadcast to X. Only reference_ops needs the onnx package.
"""

from __future__ import annotations  # help() then shows each type by its short name

from collections.abc import Callable
from typing import Any, overload

from numpy.typing import NDArray

from armnorm._core import arrays, jobs, options, parameters
from armnorm._core.dynamo import untraced
from armnorm._core.extras import extra
from armnorm._core.jobs import Job, naming
from armnorm._core.native import LAYER_NORM, LP_NORMS, RMS_NORM, bind
from armnorm._core.results import new_result, y_for
from armnorm._core.run import run
from armnorm._core.types import FLOAT32, float_type
from armnorm._types import Array, Float, Input, Parameter

# mypy: disable-error-code="no-any-return"

__all__ = [
    "group_normalization",
    "instance_normalization",
    "layer_normalization",
    "lp_normalization",
    "reference_ops",
    "rms_normalization",
]


# fmt: off
@overload
def layer_normalization(X: NDArray[Float], Scale: Parameter, B: Parameter | None = ..., *,
    axis: int = ..., epsilon: float = ..., stash_type: int = ...,
) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def layer_normalization(X: Input, Scale: Parameter, B: Parameter | None = ..., *,
    axis: int = ..., epsilon: float = ..., stash_type: int = ...,
) -> tuple[Array, Array, Array]: ...
# fmt: on
@untraced
def layer_normalization(
    X: Input,
    Scale: Parameter,
    B: Parameter | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    """ONNX's LayerNormalization.

    Args:
        X: The input.
        Scale, B: The weight and the bias. They broadcast to X.
        axis: A row is everything from this axis on.
        epsilon: A number that is added to the variance. It is first rounded to float32.
        stash_type: Must be 1, which is float32.

    Returns:
        (Y, Mean, InvStdDev). The last two are float32, and have X's rank.

    >>> layer_normalization([[1.0, 5.0]], [3.0], epsilon=0)
    (array([[-3.,  3.]]), array([[3.]], dtype=float32), array([[0.5]], dtype=float32))
    """
    return run(bind(_layer, options.epsilon(epsilon), axis, stash_type, x=X, weight=Scale, bias=B))


@naming(x="X", weight="Scale", bias="B")
def _layer(axis: int, stash_type: int, *, x: Any, weight: Any, bias: Any) -> Job:
    options.stash_type(stash_type)
    x = arrays.input_array(x, "X")
    axes = options.axes_from(axis, x.ndim, "axis")
    weight = parameters.broadcast_parameter("Scale", weight, x.shape)
    bias = None if bias is None else parameters.broadcast_parameter("B", bias, x.shape)
    return jobs.over_axes(
        LAYER_NORM, axes, ("mean", "inv_std"), FLOAT32, x=x, weight=weight, bias=bias, y=y_for(x)
    )


# fmt: off
@overload
def rms_normalization(X: Input, scale: NDArray[Float], *,
    axis: int = ..., epsilon: float = ..., stash_type: int = ...) -> NDArray[Float]: ...
@overload
def rms_normalization(X: Input, scale: Parameter, *,
    axis: int = ..., epsilon: float = ..., stash_type: int = ...) -> Array: ...
# fmt: on
@untraced
def rms_normalization(
    X: Input, scale: Parameter, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    """ONNX's RMSNormalization.

    Args:
        X: The input.
        scale: The weight. It broadcasts to X.
        axis: A row is everything from this axis on.
        epsilon: A number that is added to the mean of the squares. It is first rounded to float32.
        stash_type: Must be 1, which is float32.

    Returns:
        Y, which has X's shape and scale's type.

    >>> import numpy as np
    >>> rms_normalization([2.0, -2.0], np.float32([1, 3]), epsilon=0)
    array([ 1., -3.], dtype=float32)
    """
    return run(bind(_rms, options.epsilon(epsilon), axis, stash_type, x=X, weight=scale))


@naming(x="X", weight="scale")
def _rms(axis: int, stash_type: int, *, x: Any, weight: Any) -> Job:
    options.stash_type(stash_type)
    x = arrays.input_array(x, "X")
    axes = options.axes_from(axis, x.ndim, "axis")
    weight = parameters.broadcast_parameter("scale", weight, x.shape)
    y = new_result(x, float_type(weight.dtype))
    return jobs.over_axes(RMS_NORM, axes, x=x, weight=weight, y=y)


@overload
def lp_normalization(input: NDArray[Float], *, axis: int = ..., p: int = ...) -> NDArray[Float]: ...
@overload
def lp_normalization(input: Input, *, axis: int = ..., p: int = ...) -> Array: ...
@untraced
def lp_normalization(input: Input, *, axis: int = -1, p: int = 2) -> Array:
    """ONNX's LpNormalization. A row of zeros gives zeros.

    Args:
        input: The input.
        axis: The one axis of a row.
        p: The order of the norm, which is 1 or 2.

    Returns:
        The input divided by the norm of each row.

    >>> lp_normalization([1.0, -3.0], p=1)
    array([ 0.25, -0.75])
    """
    return run(bind(_lp, 0.0, axis, p, x=input))


@naming(x="input")
def _lp(axis: int, p: int, *, x: Any) -> Job:
    x = arrays.input_array(x, "input")
    axes = (options.one_axis(axis, x.ndim),)
    return jobs.over_axes(LP_NORMS[options.norm_order(p, (1, 2))], axes, x=x, y=y_for(x))


# fmt: off
@overload
def group_normalization(X: NDArray[Float], scale: Parameter, bias: Parameter, *,
    num_groups: int, epsilon: float = ..., stash_type: int = ...) -> NDArray[Float]: ...
@overload
def group_normalization(X: Input, scale: Parameter, bias: Parameter, *,
    num_groups: int, epsilon: float = ..., stash_type: int = ...) -> Array: ...
# fmt: on
@untraced
def group_normalization(
    X: Input,
    scale: Parameter,
    bias: Parameter,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    """ONNX's GroupNormalization.

    Args:
        X: An array of shape (N, C, ...).
        scale, bias: A value for each channel, as in opset 21, or for each group, as in opset 18.
        num_groups: How many groups the channels form. It must divide C.
        epsilon: A number that is added to the variance. It is first rounded to float32.
        stash_type: Must be 1, which is float32.

    Returns:
        Y, which has X's shape.

    >>> group_normalization([[1.0, 3.0, 10.0, 30.0]], [1, 2], [0, 0], num_groups=2, epsilon=0)
    array([[-1.,  1., -2.,  2.]])
    """
    eps = options.epsilon(epsilon)
    return run(bind(_group, eps, num_groups, stash_type, x=X, weight=scale, bias=bias))


@naming(x="X", weight="scale")
def _group(num_groups: int, stash_type: int, *, x: Any, weight: Any, bias: Any) -> Job:
    options.stash_type(stash_type)
    x = arrays.input_array(x, "X")
    groups = options.group_count(num_groups, arrays.channel_count(x, "X"))
    weight = parameters.channel_or_group_parameter("scale", weight, x.shape, groups)
    bias = parameters.channel_or_group_parameter("bias", bias, x.shape, groups)
    return jobs.over_groups(groups, x=x, weight=weight, bias=bias, y=y_for(x))


@overload
def instance_normalization(
    input: NDArray[Float], scale: Parameter, B: Parameter, *, epsilon: float = ...
) -> NDArray[Float]: ...
@overload
def instance_normalization(
    input: Input, scale: Parameter, B: Parameter, *, epsilon: float = ...
) -> Array: ...
@untraced
def instance_normalization(
    input: Input, scale: Parameter, B: Parameter, *, epsilon: float = 1e-5
) -> Array:
    """ONNX's InstanceNormalization.

    Args:
        input: An array of shape (N, C, ...).
        scale, B: The weight and the bias, with a value for each channel.
        epsilon: A number that is added to the variance. It is first rounded to float32.

    Returns:
        The output, which has the input's shape.

    >>> instance_normalization([[[1.0, 3.0]]], [2.0], [1.0], epsilon=0)
    array([[[-1.,  3.]]])
    """
    return run(bind(_instance, options.epsilon(epsilon), x=input, weight=scale, bias=B))


@naming(x="input", weight="scale", bias="B")
def _instance(*, x: Any, weight: Any, bias: Any) -> Job:
    x = arrays.input_array(x, "input")
    channels = arrays.channel_count(x, "input")
    weight = parameters.channel_parameter("scale", weight, x.shape)
    bias = parameters.channel_parameter("B", bias, x.shape)
    return jobs.over_groups(channels, x=x, weight=weight, bias=bias, y=y_for(x))


def reference_ops() -> list[type[Any]]:
    """Lets onnx's own evaluator run the five operators in armnorm.

    Returns:
        The classes to pass as `new_ops` to onnx.reference.ReferenceEvaluator.

    >>> reference_ops()[0].__name__
    'LayerNormalization'
    """
    with extra("onnx", "onnx"):
        from onnx.reference.op_run import OpRun

    def operator(name: str, function: Callable[..., Array | tuple[Array, ...]]) -> type[Any]:
        def evaluate(self: Any, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
            attributes.pop("consumed_inputs", None)  # opset 1's hint, which has no effect
            results = function(*inputs, **attributes)
            return results if isinstance(results, tuple) else (results,)

        return type(name, (OpRun,), {"op_domain": "", "_run": evaluate})

    return [
        operator("LayerNormalization", layer_normalization),
        operator("RMSNormalization", rms_normalization),
        operator("LpNormalization", lp_normalization),
        operator("GroupNormalization", group_normalization),
        operator("InstanceNormalization", instance_normalization),
    ]
