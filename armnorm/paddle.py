"""Paddle-Lite's layer_norm operator.

Here, unlike in armnorm.layer_norm, a row is everything from `begin_norm_axis` on.
"""

from __future__ import annotations  # help() then shows each type by its short name

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from numpy.typing import NDArray

from armnorm._core import arrays, jobs, options
from armnorm._core.dynamo import untraced
from armnorm._core.native import bind
from armnorm._core.run import run
from armnorm._types import Array, Float, Input, Parameter

__all__ = ["infer_shapes", "layer_norm"]


class _Shapes(NamedTuple):
    y: tuple[int, ...]
    mean: tuple[int]
    variance: tuple[int]
    lod: Any


# fmt: off
@overload
def layer_norm(x: NDArray[Float], scale: Parameter | None = ..., bias: Parameter | None = ..., *,
    begin_norm_axis: int = ..., epsilon: float = ...) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def layer_norm(x: Input, scale: Parameter | None = ..., bias: Parameter | None = ..., *,
    begin_norm_axis: int = ..., epsilon: float = ...) -> tuple[Array, Array, Array]: ...
# fmt: on
@untraced
def layer_norm(
    x: Input,
    scale: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Array, Array, Array]:
    """Paddle-Lite's layer_norm.

    Args:
        x: An array of floats, integers or booleans.
        scale, bias: One value for each element of a row, in any shape.
        begin_norm_axis: A row is everything from this axis on.
        epsilon: A number that is added to the variance. It is first rounded to float32.

    Returns:
        (y, mean, variance). The mean and the biased variance are flat, with a value for each row.

    >>> y, mean, variance = layer_norm([[[1.0, 5.0], [1.0, 5.0]]], epsilon=0)
    >>> y.shape, mean, variance
    ((1, 2, 2), array([3.]), array([4.]))
    """
    results: tuple[Array, Array, Array] = run(
        bind(_describe, options.epsilon(epsilon), begin_norm_axis, x=x, weight=scale, bias=bias)
    )
    return results


@jobs.naming(weight="scale")
def _describe(begin_norm_axis: int, *, x: Any, weight: Any, bias: Any) -> jobs.Job:
    x = arrays.input_array(x)
    axes = options.axes_from(begin_norm_axis, x.ndim, "begin_norm_axis")
    return jobs.flattened(axes, x, weight, bias)


def infer_shapes(x_shape: Sequence[int], begin_norm_axis: int = 1, lod: Any = None) -> _Shapes:
    """Finds the shapes of layer_norm's results without running it.

    Args:
        x_shape: The shape of x.
        begin_norm_axis: A row is everything from this axis on.
        lod: Paddle's sequence offsets of x, which y takes over unchanged.

    Returns:
        The named tuple (y, mean, variance, lod), whose first three items are shapes.

    >>> tuple(infer_shapes((6, 3, 4), 2, lod=[[0, 2, 6]]))
    ((6, 3, 4), (18,), (18,), [[0, 2, 6]])
    """
    shape = tuple(options.integer("each size in x_shape", size) for size in x_shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"x_shape is {shape}; no size may be negative")
    rows = math.prod(shape[: options.one_axis(begin_norm_axis, len(shape), "begin_norm_axis")])
    return _Shapes(shape, (rows,), (rows,), lod)
