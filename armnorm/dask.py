"""Lazy norms of Dask arrays.

A row that is split over chunks is joined first, so a whole row must fit in a worker's memory.
A bare `map_blocks` would normalise each chunk alone, which is silently wrong.

Arguments are checked at once. A weight or bias that is the same for every row is loaded at once
too. One that differs by row stays lazy.
"""

from __future__ import annotations  # help() then shows each type by its short name

import math
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

import armnorm
from armnorm._core import arrays, options
from armnorm._core.dynamo import untraced
from armnorm._core.extras import extra
from armnorm._core.jobs import in_rank
from armnorm._core.parameters import check_mask, parameter
from armnorm._core.types import DType, widened
from armnorm._types import Activation, Array, Axis, NanPolicy, Parameter, Shape

with extra("dask", "dask[array]"):
    import dask.array as da
    from dask import config
    from dask.utils import parse_bytes

__all__ = ["gated_rms_norm", "layer_norm", "lp_normalize", "rms_norm", "standardize"]


@untraced
def layer_norm(
    x: Any,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Any:
    """Lazy (x - mean) / sqrt(variance + eps) * weight + bias.

    Args:
        x: A Dask array, or any other array.
        weight, bias, axis, eps, dtype, return_stats, activation: As in armnorm.layer_norm.

    Returns:
        y, or (y, mean, inv_std), as Dask arrays.

    >>> layer_norm(da.from_array([[1.0, 3.0]], chunks=1), eps=0).compute()
    array([[-1.,  1.]])
    """
    x, axes = _with_axes(x, axis)
    norm = partial(
        armnorm.layer_norm, axis=axes, eps=eps, return_stats=return_stats, activation=activation
    )
    return _map(norm, x, axes, dtype, **_parameters(x, axes, weight=weight, bias=bias))


@untraced
def rms_norm(
    x: Any,
    weight: Parameter | None = None,
    bias: Parameter | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    activation: Activation = None,
) -> Any:
    """Lazy x / sqrt(mean(x**2) + eps) * weight + bias.

    Args:
        x: A Dask array, or any other array.
        weight, bias, axis, eps, dtype, activation: As in armnorm.rms_norm.

    Returns:
        y, as a Dask array.

    >>> rms_norm(da.from_array([2.0, -2.0], chunks=1), eps=0).compute()
    array([ 1., -1.])
    """
    x, axes = _with_axes(x, axis)
    norm = partial(armnorm.rms_norm, axis=axes, eps=eps, activation=activation)
    return _map(norm, x, axes, dtype, **_parameters(x, axes, weight=weight, bias=bias))


@untraced
def gated_rms_norm(
    x: Any,
    gate: Any,
    weight: Parameter | None = None,
    *,
    norm_before_gate: bool,
    gate_activation: Literal["silu", "sigmoid"] = "silu",
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
) -> Any:
    """Lazy RMS norm over the last axis, with a gate before or after it.

    Args:
        x, gate: Dask arrays, or any other arrays, of one shape. Their chunks may differ.
        weight, norm_before_gate, gate_activation, eps, dtype: As in armnorm.gated_rms_norm.

    Returns:
        y, as a Dask array.

    >>> x = da.from_array([2.0, -2.0], chunks=1)
    >>> gated_rms_norm(x, [0.0, 100.0], norm_before_gate=True, eps=0).compute()
    array([   0., -100.])
    """
    x, axes = _with_axes(x, -1)
    gate = _lazy("gate", gate)
    if _sizes(gate) != _sizes(x):
        arrays.same_shape("gate", gate, x.shape)
    norm = partial(
        armnorm.gated_rms_norm,
        norm_before_gate=norm_before_gate,
        gate_activation=gate_activation,
        eps=eps,
    )
    return _map(norm, x, axes, dtype, gate=gate, **_parameters(x, axes, weight=weight))


@untraced
def lp_normalize(
    x: Any,
    p: float = 2,
    *,
    axis: Axis = -1,
    eps: float = 0.0,
    scale: float = 1.0,
    dtype: DTypeLike | None = None,
    return_norm: bool = False,
) -> Any:
    """Lazy scale * x / max(norm, eps).

    Args:
        x: A Dask array, or any other array.
        p, axis, eps, scale, dtype, return_norm: As in armnorm.lp_normalize.

    Returns:
        y, or (y, norm), as Dask arrays.

    >>> lp_normalize(da.from_array([3.0, 4.0], chunks=1)).compute()
    array([0.6, 0.8])
    >>> lp_normalize(da.from_array([-2.0, -8.0]), np.inf, scale=127, dtype=np.int8).compute()
    array([ -32, -127], dtype=int8)
    """
    x, axes = _with_axes(x, axis)
    norm = partial(
        armnorm.lp_normalize, p=p, axis=axes, eps=eps, scale=scale, return_norm=return_norm
    )
    return _map(norm, x, axes, dtype)


@untraced
def standardize(
    x: Any,
    *,
    axis: Axis | None,
    where: Any = None,
    nan_policy: NanPolicy = "propagate",
    ddof: float = 0,
    eps: float = 0.0,
    fill: float = math.nan,
    dtype: DTypeLike | None = None,
) -> Any:
    """Lazy (x - mean) / sqrt(variance + eps), over the elements that count.

    Args:
        x: A Dask array, or any other array.
        where: A mask with x's rank. If it is a Dask array, it stays lazy.
        axis, nan_policy, ddof, eps, fill, dtype: As in armnorm.standardize.

    Returns:
        y, as a Dask array.

    >>> x = da.from_array([1.0, 5.0, 999.0], chunks=1)
    >>> standardize(x, axis=0, where=x < 999, fill=0).compute()
    array([-1.,  1.,  0.])
    """
    x = _lazy("x", x)
    x, axes = _with_axes(x, tuple(range(x.ndim)) if axis is None else axis)
    norm = partial(
        armnorm.standardize, axis=axes, nan_policy=nan_policy, ddof=ddof, eps=eps, fill=fill
    )
    if where is None:
        return _map(norm, x, axes, dtype)
    if not isinstance(where, da.Array):
        where = arrays.any_array("where", where)
    check_mask(where.dtype, _sizes(where), _sizes(x))
    return _map(norm, x, axes, dtype, where=_lazy("where", where))


def _lazy(name: str, value: Any) -> Any:
    if not isinstance(value, da.Array):
        return da.from_array(arrays.input_array(value, name))
    arrays.real_array(name, value._meta)  # an empty array of the chunks' class and type
    if value.ndim == 0:
        arrays.input_array(np.zeros(()), name)
    return value


def _sizes(array: Any) -> tuple[Any, ...]:
    """The shape, with None for a size that is unknown. Dask has NaN there, which equals nothing."""
    return tuple(None if math.isnan(size) else size for size in array.shape)


def _with_axes(x: Any, axis: Axis) -> tuple[Any, Shape]:
    x = _lazy("x", x)
    axes = options.axes(axis, x.ndim)
    if any(math.isnan(x.shape[each]) for each in axes):
        raise ValueError(
            f"x has shape {x.shape}; its rows' length must be known: call x.compute_chunk_sizes()"
        )
    return x, axes


def _map(norm: Callable[..., Any], x: Any, axes: Shape, dtype: Any, **others: Any) -> Any:
    """Applies `norm` to blocks of whole rows. `others` are its arrays besides x, by name."""
    on_blocks = partial(_on_blocks, partial(norm, dtype=dtype), list(others))

    # A call on one element checks the options now, and shows the results' types.
    def one_element(array: Any) -> Array:
        return np.zeros((1,) * array.ndim, array.dtype)

    sample = on_blocks(*map(one_element, [x, *others.values()]))
    samples = sample if isinstance(sample, tuple) else (sample,)
    y_meta, *statistics = [
        {"dtype": each.dtype, "meta": np.empty((0,) * x.ndim, each.dtype)} for each in samples
    ]

    x = _in_whole_rows(x, axes, samples[0].dtype)
    results = da.map_blocks(on_blocks, x, *(_cut_like(x, a) for a in others.values()), **y_meta)
    if not statistics:
        return results
    # Each block of `results` is a tuple, which is computed once and then taken apart.
    chunks = [(1,) if axis in axes else sizes for axis, sizes in enumerate(x.chunks)]
    return results.map_blocks(operator.itemgetter(0), **y_meta), *(
        results.map_blocks(operator.itemgetter(index), chunks=chunks, **meta)
        for index, meta in enumerate(statistics, 1)
    )


def _on_blocks(norm: Callable[..., Any], names: list[str], x: Array, *others: Array) -> Any:
    """Dask cuts only positional arguments into blocks, so this gives them back their names."""
    return norm(x, **dict(zip(names, others, strict=True)))


def _parameters(x: Any, axes: Shape, **given: Any) -> dict[str, Any]:
    return {name: _parameter(name, p, x, axes) for name, p in given.items() if p is not None}


def _parameter(name: str, value: Any, x: Any, axes: Shape) -> Any:
    """A scalar, or an array of x's rank, which is lazy only if it differs by row."""
    if isinstance(value, da.Array) and not math.isnan(value.size):
        blank = np.broadcast_to(
            np.zeros((), arrays.real_array(name, value._meta).dtype), value.shape
        )
        if _differs_by_row(_parameter_in_rank(name, blank, x, axes), axes):
            return in_rank(value, x.ndim)
    given = value.compute() if isinstance(value, da.Array) else arrays.parameter_array(name, value)
    own = widened(_parameter_in_rank(name, given, x, axes))  # the caller may yet change theirs
    return da.from_array(own, chunks=-1) if _differs_by_row(own, axes) else own


def _parameter_in_rank(name: str, value: Any, x: Any, axes: Shape) -> Array:
    checked = parameter(name, value, x.shape, axes)
    assert checked is not None
    return in_rank(checked, x.ndim) if checked.ndim else checked


def _differs_by_row(values: Array, axes: Shape) -> bool:
    return any(size != 1 and axis not in axes for axis, size in enumerate(values.shape))


def _cut_like(x: Any, other: Any) -> Any:
    if not isinstance(other, da.Array):
        return other
    pairs = zip(other.shape, x.chunks, strict=True)
    return _rechunk(other, [(1,) if size == 1 else sizes for size, sizes in pairs])


def _rechunk(array: Any, chunks: list[Shape]) -> Any:
    if 0 in array.shape and not math.isnan(array.size):  # which Dask may leave as it is
        return da.empty(array.shape, chunks=tuple(chunks), dtype=array.dtype)
    return array.rechunk(tuple(chunks))


def _in_whole_rows(x: Any, axes: Shape, dtype: DType) -> Any:
    """If joined rows or a wider type take a chunk over Dask's limit, the other axes are cut."""
    chunks = [(x.shape[axis],) if axis in axes else sizes for axis, sizes in enumerate(x.chunks)]
    row_bytes = math.prod(x.shape[axis] for axis in axes) * max(x.itemsize, dtype.itemsize)
    given_bytes = math.prod(x.chunksize[axis] for axis in axes) * x.itemsize
    if row_bytes > given_bytes and math.isnan(x.size):
        warnings.warn(
            f"x has shape {x.shape}, so the size of the result's chunks cannot be known, and they "
            f"are {row_bytes / given_bytes:.3g} times as large as x's. To keep them within "
            "array.chunk-size, call x.compute_chunk_sizes() first",
            da.PerformanceWarning,
            stacklevel=4,
        )
    elif row_bytes > given_bytes and x.size:
        rows = max(1, parse_bytes(config.get("array.chunk-size")) // row_bytes)
        for axis in sorted(set(range(x.ndim)) - set(axes), reverse=True):
            chunks[axis] = tuple(part for size in chunks[axis] for part in _parts(size, rows))
            rows //= max(chunks[axis])
    return _rechunk(x, chunks)


def _parts(size: int, largest: int) -> list[int]:
    """As few and as even as can be."""
    count = max(1, -(-size // largest))
    return [(size + index) // count for index in range(count)]
