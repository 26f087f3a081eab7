"""The arrays of a case, as NumPy's or as torch's."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

from bench.gaps.cases import Case, Shape


class Arrays(NamedTuple):
    """Each is None if the case has none. The weight and the bias have x's rank."""

    x: Any
    weight: Any
    bias: Any
    residual: Any
    gate: Any
    where: Any
    out: Any

    def converted(self, convert: Callable[[Any], Any]) -> "Arrays":
        return Arrays(*(None if array is None else convert(array) for array in self))


def arrays_for(case: Case) -> Arrays:
    random = np.random.default_rng(0)

    def values(shape: Shape, dtype: str, spread: float = 1, mean: float = 0) -> Any:
        drawn: Any = np.resize(_normal()[random.integers(1000) :], shape) * spread + mean
        if "float" not in dtype:
            drawn = drawn > 0 if dtype == "bool" else drawn * 8 + 40 * dtype.startswith("uint")
        return np.asarray(drawn).astype(dtype)

    def like_x(dtype: str, spread: float = 1, mean: float = 0) -> Any:
        return _laid_out(values(case.shape, dtype, spread, mean), case.layout)

    x = like_x(case.dtype, case.values != "zeros", 8 * (case.values == "far from zero"))
    # In place, the weight is 1, the bias is 0, and the gate is the number whose silu is 1.
    varies = case.out != "in place"
    shape, dtype = _parameter_shape(case), case.parameter_type or case.float_type
    weight = values(shape, dtype, varies / 4, 1) if case.parameters > 0 else None
    bias = values(shape, dtype, varies) if case.parameters > 1 else None
    residual = like_x(case.residual) if case.residual else None
    gate = like_x(case.float_type, varies, 1.2785) if case.gate else None
    where: Any = None
    if case.missing == "padding":
        where = _padding(case)
    elif case.missing:
        where = _laid_out(values(case.shape, "float32") < 1.3, case.layout)  # nine in ten
    if case.missing == "NaN":
        x[~where], where = np.nan, None
    out = x if case.out == "in place" else None
    if case.out == "given" or (out is None and case.interface == "c"):
        out = np.zeros_like(x, case.result_type or case.float_type)
    return Arrays(x, weight, bias, residual, gate, where, out)


def _padding(case: Case) -> Any:
    """A mask that cuts up to half off a row's first axis. It varies with one other axis at most."""
    time, rank = case.axes[0], len(case.shape)
    batch = next((axis for axis in range(rank) if axis not in case.axes), None)

    def along(axis: int | None, values: Any) -> Any:
        return values.reshape([-1 if each == axis else 1 for each in range(rank)])

    shares = np.linspace(0.5, 1, 1 if batch is None else case.shape[batch])
    return along(time, np.arange(case.shape[time])) < along(batch, shares * case.shape[time])


def _parameter_shape(case: Case) -> Shape:
    own = {1} if case.groups else set(case.axes)
    kinds = {"": own, "sample": own | {0}, "element": set(range(len(case.shape))), "scalar": set()}
    return tuple(
        n if axis in kinds[case.parameter_kind] else 1 for axis, n in enumerate(case.shape)
    )


def as_given(case: Case, parameter: Any) -> Any:
    """A parameter in the shape that a user would pass."""
    if parameter is None or case.parameter_kind in ("sample", "element"):
        return parameter
    own = [] if case.parameter_kind == "scalar" else [1] if case.groups else case.axes
    return parameter.reshape([case.shape[axis] for axis in own])


def in_groups(case: Case, array: Any) -> Any:
    """A view in which the case's axes are those of a row."""
    if not case.groups:
        return array
    batch, channels, *rest = array.shape
    groups = case.groups if channels > 1 else 1
    return array.reshape(batch, groups, channels // groups, *rest)


def to_tensor(array: Any) -> Any:
    """Shares the array's memory if torch can, and else copies it."""
    if array.dtype.byteorder == ">" or not array.flags.aligned or min((0, *array.strides)) < 0:
        array = array.astype(array.dtype.newbyteorder("="))
    return view_as_tensor(array)


def view_as_tensor(array: Any) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@cache
def _normal() -> Any:
    """Drawing millions of values for each case would take longer than timing it."""
    return np.random.default_rng(0).standard_normal(100_003, np.float32)


def _laid_out(array: Any, layout: str) -> Any:
    *outer, length = array.shape
    match layout:
        case "Fortran order":
            return np.asfortranarray(array)
        case "channels last":
            return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
        case "byte-swapped":
            return array.astype(array.dtype.newbyteorder(">"))
        case "reversed":
            room = np.empty_like(array)[..., ::-1]
        case "padded rows":
            room = np.empty((*outer, length + 3), array.dtype)[..., :length]
        case "every other element":
            room = np.empty((*outer, 2 * length), array.dtype)[..., ::2]
        case "every other row":
            room = np.empty((*outer, 2, length), array.dtype)[..., 0, :]
        case "unaligned":
            memory = bytearray(1 + math.prod(array.shape) * array.itemsize)
            room = np.ndarray(array.shape, array.dtype, memory, offset=1)
        case _:
            return array
    room[...] = array
    return room
