"""The public functions. docs/api.md has what they share: types, layouts, `out` and errors."""

from pathlib import Path
from typing import Any, Literal, TypeAlias, overload

from armnorm import _checks, _describe
from armnorm._describe import ACTIVATED
from armnorm._native import LAYER_NORM, RMS_NORM
from armnorm._route import run
from armnorm._types import Activation, Array, Axis, Input, SupportsDLPack

Output: TypeAlias = Array | SupportsDLPack | None
Three: TypeAlias = tuple[Array, Array, Array]

# mypy: disable-error-code="no-any-return"


def matrix_norm_row(
    x: Input,
    scale: Input | None = None,
    bias: Input | None = None,
    epsilon: float = 1e-5,
    *,
    out: Output = None,
) -> Three:
    """Layer norm of each row of a 2-D array. Returns (y, mean, variance).

    `scale` and `bias` hold one value for each column, in any shape. The mean and the biased
    variance have shape (rows,). `epsilon` is rounded to float32.

    >>> y, mean, variance = matrix_norm_row([[1.0, 5.0]], scale=[2, 2], epsilon=0)
    >>> y, mean, variance
    (array([[-2.,  2.]]), array([3.]), array([4.]))
    """
    return run(_describe.matrix_norm_row, None, _checks.epsilon(epsilon), x, scale, bias, out)


@overload
def layer_norm(
    x: Input,
    weight: Input | None = ...,
    bias: Input | None = ...,
    *,
    axis: Axis = ...,
    eps: float = ...,
    out: Output = ...,
    return_stats: Literal[False] = ...,
    activation: Activation = ...,
) -> Array: ...
@overload
def layer_norm(
    x: Input,
    weight: Input | None = ...,
    bias: Input | None = ...,
    *,
    axis: Axis = ...,
    eps: float = ...,
    out: Output = ...,
    return_stats: Literal[True],
    activation: Activation = ...,
) -> Three: ...
def layer_norm(
    x: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    out: Output = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias.

    `axis` names exactly the axes that are normalised together, as in NumPy; it is not ONNX's
    "from this axis on". With `return_stats` the result is (y, mean, inv_std), the last two with
    x's rank and 1 on those axes. `activation` is applied to y before it is rounded: "relu", "silu",
    "gelu" (by erf) or "gelu_tanh".

    >>> layer_norm([1.0, 3.0], eps=0, activation="relu")
    array([0., 1.])
    >>> layer_norm([[1.0, 3.0], [10.0, 30.0]], bias=[0, 5], eps=0)
    array([[-1.,  6.],
           [-1.,  6.]])
    """
    describe = _describe.layer_norm_with_stats if return_stats else _describe.layer_norm
    if activation is not None:
        return run(ACTIVATED[describe], (axis, activation), eps, x, weight, bias, out)
    return run(describe, axis, eps, x, weight, bias, out)


def rms_norm(
    x: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    out: Output = None,
    activation: Activation = None,
) -> Array:
    """x / sqrt(mean(x**2) + eps) * weight + bias, with `axis` and `activation` as in layer_norm.

    >>> rms_norm([2.0, -2.0], weight=[1, 3], eps=0)
    array([ 1., -3.])
    """
    if activation is not None:
        return run(ACTIVATED[_describe.rms_norm], (axis, activation), eps, x, weight, bias, out)
    return run(_describe.rms_norm, axis, eps, x, weight, bias, out)


def gated_rms_norm(
    x: Input,
    gate: Input,
    weight: Input | None = None,
    *,
    norm_before_gate: bool,
    eps: float = 1e-5,
    out: Output = None,
) -> Array:
    """rms_norm(x, weight) * silu(gate) if `norm_before_gate`; or rms_norm(x * silu(gate), weight).

    The rows are along the last axis, and `gate` has x's shape. Models differ in the order, so it
    has no default: Qwen3-Next normalises first, and Mamba-2 gates first.

    >>> gated_rms_norm([2.0, -2.0], [0.0, 100.0], norm_before_gate=True, eps=0)
    array([   0., -100.])
    """
    return run(_describe.gated_rms_norm, norm_before_gate, eps, x, weight, None, out, gate)


@overload
def lp_normalize(
    x: Input,
    p: float = ...,
    *,
    axis: Axis = ...,
    eps: float = ...,
    scale: float = ...,
    out: Output = ...,
    return_norm: Literal[False] = ...,
) -> Array: ...
@overload
def lp_normalize(
    x: Input,
    p: float = ...,
    *,
    axis: Axis = ...,
    eps: float = ...,
    scale: float = ...,
    out: Output = ...,
    return_norm: Literal[True],
) -> tuple[Array, Array]: ...
def lp_normalize(
    x: Input,
    p: float = 2,
    *,
    axis: Axis = -1,
    eps: float = 0.0,
    scale: float = 1.0,
    out: Output = None,
    return_norm: bool = False,
) -> Any:
    """scale * x / max(norm, eps), with the norm of order 1, 2 or inf over `axis`.

    A zero vector gives zeros. With `return_norm` the result is (y, norm), the norm with x's rank
    and 1 on those axes.

    >>> lp_normalize([[3.0, 4.0], [0.0, 0.0]])
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    weight = None if type(scale) is float and scale == 1.0 else _checks.scale(scale)
    return run(_describe.lp_normalize, (p, axis, bool(return_norm)), eps, x, weight, None, out)


def add_layer_norm(
    x: Input,
    residual: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    eps: float = 1e-5,
    out: Output = None,
    sum_out: Output = None,
) -> tuple[Array, Array]:
    """Layer norm of x + residual over the last axis, in one trip through memory.

    Returns (y, total). y has x's type. total is the sum, rounded to `sum_out`'s type, or else to
    one that holds both x's and the residual's. `sum_out=residual` keeps a residual stream in place.

    >>> add_layer_norm([1.0, 2.0], [0.0, 1.0], eps=0)
    (array([-1.,  1.]), array([1., 3.]))
    """
    describe = _describe.add_and_normalize
    return run(describe, LAYER_NORM, eps, x, weight, bias, out, residual, sum_out)


def add_rms_norm(
    x: Input,
    residual: Input,
    weight: Input | None = None,
    *,
    eps: float = 1e-5,
    out: Output = None,
    sum_out: Output = None,
) -> tuple[Array, Array]:
    """RMS norm of x + residual over the last axis. Returns (y, total), as add_layer_norm does.

    >>> add_rms_norm([1.0, -3.0], [1.0, 1.0], eps=0)
    (array([ 1., -1.]), array([ 2., -2.]))
    """
    describe = _describe.add_and_normalize
    return run(describe, RMS_NORM, eps, x, weight, None, out, residual, sum_out)


@overload
def group_norm(
    x: Input,
    num_groups: int,
    weight: Input | None = ...,
    bias: Input | None = ...,
    *,
    eps: float = ...,
    out: Output = ...,
    return_stats: Literal[False] = ...,
    activation: Activation = ...,
) -> Array: ...
@overload
def group_norm(
    x: Input,
    num_groups: int,
    weight: Input | None = ...,
    bias: Input | None = ...,
    *,
    eps: float = ...,
    out: Output = ...,
    return_stats: Literal[True],
    activation: Activation = ...,
) -> Three: ...
def group_norm(
    x: Input,
    num_groups: int,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    eps: float = 1e-5,
    out: Output = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Any:
    """Layer norm over each group of channels of x, which is (N, C, ...).

    `weight` is (C,) or (N, C). With `return_stats` the result is (y, mean, inv_std), the last two
    (N, num_groups). For a channels-last picture pass `picture.transpose(0, 3, 1, 2)`: nothing is
    copied, and the result is channels-last in memory too. `activation` is as in layer_norm.

    >>> group_norm([[1.0, 3.0, 10.0, 30.0]], 2, eps=0)
    array([[-1.,  1., -1.,  1.]])
    """
    describe, options = _describe.group_norm, (num_groups, bool(return_stats))
    if activation is not None:
        return run(ACTIVATED[describe], (options, activation), eps, x, weight, bias, out)
    return run(describe, options, eps, x, weight, bias, out)


@overload
def instance_norm(
    x: Input,
    weight: Input | None = ...,
    bias: Input | None = ...,
    *,
    eps: float = ...,
    out: Output = ...,
    return_stats: Literal[False] = ...,
    activation: Activation = ...,
) -> Array: ...
@overload
def instance_norm(
    x: Input,
    weight: Input | None = ...,
    bias: Input | None = ...,
    *,
    eps: float = ...,
    out: Output = ...,
    return_stats: Literal[True],
    activation: Activation = ...,
) -> Three: ...
def instance_norm(
    x: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    eps: float = 1e-5,
    out: Output = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Any:
    """Group norm with one channel to a group.

    >>> instance_norm([[[1.0, 3.0], [10.0, 30.0]]], weight=[1, 2], eps=0)
    array([[[-1.,  1.],
            [-2.,  2.]]])
    """
    describe, options = _describe.instance_norm, bool(return_stats)
    if activation is not None:
        return run(ACTIVATED[describe], (options, activation), eps, x, weight, bias, out)
    return run(describe, options, eps, x, weight, bias, out)


def get_include() -> str:
    """The folder that holds armnorm.h, the C interface that the extension exports.

    >>> import os
    >>> os.listdir(get_include())
    ['armnorm.h']
    """
    package = Path(__file__).parent
    shipped = package / "include"
    return str(shipped if shipped.is_dir() else package.parent / "csrc/include")  # pip install -e
