"""Lazy norms of Dask arrays.

A row that is split over chunks is joined first: normalising each chunk alone, as a bare
`map_blocks` would, is silently wrong. So a whole row must fit in a worker's memory. Arguments are
checked at once. A `weight` or `bias` that is the same for every row is loaded at once too; one that
differs by row stays lazy. In place of `out`, `dtype` gives the result's type.
"""

from __future__ import annotations  # help() then shows each type by its short name

import math
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from armnorm import _functions
from armnorm._core import arrays, options
from armnorm._core.extras import extra
from armnorm._core.jobs import in_rank
from armnorm._core.parameters import parameter
from armnorm._core.results import result_type
from armnorm._core.types import DType, statistics_type, widened
from armnorm._types import Activation, Array, Axis, Shape

with extra("dask", "dask[array]"):
    import dask.array as da
    from dask import config
    from dask.utils import parse_bytes

__all__ = ["gated_rms_norm", "layer_norm", "lp_normalize", "rms_norm"]


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    return_stats: bool = False,
    activation: Activation = None,
) -> Any:
    """armnorm.layer_norm, lazily.

    >>> layer_norm(da.from_array([[1.0, 3.0]], chunks=1), eps=0).compute()
    array([[-1.,  1.]])
    """
    options.activation(activation)
    chosen: dict[str, Any] = {"eps": options.eps(eps), "activation": activation}
    norm = partial(_functions.layer_norm, **chosen, return_stats=return_stats)
    return _map(norm, x, axis, dtype, 2 if return_stats else 0, weight=weight, bias=bias)


def rms_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
    activation: Activation = None,
) -> Any:
    """armnorm.rms_norm, lazily.

    >>> rms_norm(da.from_array([2.0, -2.0], chunks=1), eps=0).compute()
    array([ 1., -1.])
    """
    options.activation(activation)
    norm = partial(_functions.rms_norm, eps=options.eps(eps), activation=activation)
    return _map(norm, x, axis, dtype, 0, weight=weight, bias=bias)


def gated_rms_norm(
    x: Any,
    gate: Any,
    weight: Any = None,
    *,
    norm_before_gate: bool,
    eps: float = 1e-5,
    dtype: DTypeLike | None = None,
) -> Any:
    """armnorm.gated_rms_norm, lazily.

    >>> x = da.from_array([2.0, -2.0], chunks=1)
    >>> gated_rms_norm(x, [0.0, 100.0], norm_before_gate=True, eps=0).compute()
    array([   0., -100.])
    """
    x, gate = _lazy("x", x), _lazy("gate", gate)
    if str(gate.shape) != str(x.shape):  # unknown sizes are NaN, which equals nothing
        arrays.same_shape("gate", gate, x.shape)
    order = options.norm_before_gate(norm_before_gate)
    norm = partial(_gated_block, norm_before_gate=order, eps=options.eps(eps))
    return _map(norm, x, -1, dtype, 0, gate, weight=weight)


def _gated_block(*blocks: Any, axis: Shape, **chosen: Any) -> Any:
    return _functions.gated_rms_norm(*blocks, **chosen)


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
    """armnorm.lp_normalize, lazily.

    >>> lp_normalize(da.from_array([3.0, 4.0], chunks=1)).compute()
    array([0.6, 0.8])
    >>> lp_normalize(da.from_array([-2.0, -8.0]), np.inf, scale=127, dtype=np.int8).compute()
    array([ -32, -127], dtype=int8)
    """
    options.scale(scale)
    chosen: dict[str, Any] = {"p": options.norm_order(p), "eps": options.eps(eps)}
    norm = partial(_functions.lp_normalize, **chosen, scale=float(scale), return_norm=return_norm)
    return _map(norm, x, axis, dtype, 1 if return_norm else 0)


def _lazy(name: str, value: Any) -> Any:
    if not isinstance(value, da.Array):
        return da.from_array(arrays.input_array(value, name))
    arrays.real_array(name, value._meta)  # an empty array of the chunks' class and type
    if value.ndim == 0:
        arrays.input_array(np.zeros(()), name)
    return value


def _map(
    norm: Callable[..., Any],
    x: Any,
    axis: Axis,
    dtype: Any,
    statistics: int,
    *gate: Any,
    **parameters: Any,
) -> Any:
    x = _lazy("x", x)
    axes, dtype = options.axes(axis, x.ndim), result_type(x.dtype, dtype)
    if any(math.isnan(x.shape[each]) for each in axes):
        raise ValueError(
            f"x has shape {x.shape}; its rows' length must be known: call x.compute_chunk_sizes()"
        )
    given = [*gate, *(_parameter(name, value, x, axes) for name, value in parameters.items())]
    x = _in_whole_rows(x, axes, dtype)

    def meta(dtype: DType) -> dict[str, Any]:
        return {"dtype": dtype, "meta": np.empty((0,) * x.ndim, dtype)}

    on_block = partial(norm, axis=axes, dtype=dtype)
    results = da.map_blocks(on_block, x, *(_cut_like(x, each) for each in given), **meta(dtype))
    if not statistics:
        return results
    # Each block of `results` is a tuple, which is computed once and then taken apart.
    y = results.map_blocks(operator.itemgetter(0), **meta(dtype))
    chunks = [(1,) if axis in axes else sizes for axis, sizes in enumerate(x.chunks)]
    statistic = meta(statistics_type(x.dtype, dtype))
    return y, *(
        results.map_blocks(operator.itemgetter(index), chunks=chunks, **statistic)
        for index in range(1, statistics + 1)
    )


def _parameter(name: str, value: Any, x: Any, axes: Shape) -> Any:
    """None, a scalar, or an array of x's rank, which is lazy only if it differs by row."""
    if isinstance(value, da.Array) and not math.isnan(value.size):
        blank = np.broadcast_to(
            np.zeros((), arrays.real_array(name, value._meta).dtype), value.shape
        )
        if _differs_by_row(_parameter_in_rank(name, blank, x, axes), axes):
            return in_rank(value, x.ndim)
    if value is None:
        return None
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
