"""Turns what a caller passes as an array into a NumPy array, and checks its type and shape."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from armnorm._core import dlpack
from armnorm._core.types import FLOATS_IN_WORDS, Array, Shape, is_float, name_of

# NumPy 1.24 has no numpy.exceptions.
AxisError: type[ValueError] = getattr(np, "exceptions", np).AxisError
_SCALARS = (float, int, complex, str, bytes, np.generic)


def _refuse_special_arrays(name: str, value: Any) -> None:
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                f"{name} is a masked array, whose mask would be ignored; pass a plain array. "
                "To leave the masked elements of an array a out of its statistics, call "
                "armnorm.standardize(a.data, axis=..., where=~np.ma.getmaskarray(a))"
            )
    elif hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a Dask array, which would be loaded whole; "
            f"use armnorm.dask for a lazy result, or pass {name}.compute()"
        )
    elif hasattr(type(value), "toarray") and hasattr(type(value), "tocsr"):
        raise TypeError(
            f"{name} is a scipy.sparse matrix ({type(value).__name__}), and armnorm takes dense "
            f"arrays; pass {name}.toarray(), or a few rows of it at a time"
        )


def any_array(name: str, value: Any) -> Array:
    """A plain NumPy array of any type: on the value's own memory, if it has any."""
    if type(value) is not list:  # a list is none of these, and asking would cost as much as a call
        _refuse_special_arrays(name, value)
        if dlpack.is_exporter(value) and not isinstance(value, np.ndarray):
            return dlpack.view(name, value)
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], _SCALARS):
        value = [any_array(name, part) for part in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from error


def parameter_array(name: str, value: Any) -> Array:
    """Other libraries take eps, a size or an axis where armnorm takes a weight or a bias."""
    if isinstance(value, numbers.Number) and not isinstance(value, np.generic):
        raise TypeError(
            f"{name} is the Python number {value!r}; it must be an array. Options go by keyword, "
            f"as in eps= (or epsilon=) and axis=. For a {name} that is the same everywhere, "
            f"pass np.float32({value!r})"
        )
    if isinstance(value, tuple) and value and all(type(each) is int for each in value):
        raise TypeError(
            f"{name} is {value!r}, which reads as a shape or as axes. Name a row's axes with "
            "axis=; for a parameter with these values, pass a list or an array"
        )
    return any_array(name, value)


def output_array(name: str, value: Any) -> Array:
    _refuse_special_arrays(name, value)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not dlpack.is_exporter(value):
        raise TypeError(
            f"{name} is a {type(value).__name__}; it must be a NumPy array, or have DLPack"
        )
    return dlpack.view(name, value, writing=True)


_CONVERTERS = {
    "weight": parameter_array,
    "bias": parameter_array,
    "y": output_array,
    "total": output_array,
}


def convert_to_numpy(given: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Converts those of a call's arrays that are not NumPy's already, and returns them by role.
    An error calls an array by its entry in `names`, or else by its role."""
    converted = {}
    for role, value in given.items():
        if value is not None and type(value) is not np.ndarray:
            converted[role] = _CONVERTERS.get(role, any_array)(names.get(role, role), value)
    return converted


def real_array(name: str, value: Any) -> Array:
    given: Array = value if type(value) is np.ndarray else any_array(name, value)
    if is_float(given.dtype) or given.dtype.kind in "biu":
        return given
    if given.dtype == object and given.size and np.ndim(given.flat[0]):
        raise TypeError(
            f"{name} is a column of lists or arrays (dtype object); "
            f"make one array of them first, as with np.stack({name})"
        )
    raise TypeError(
        f"{name} has dtype {name_of(given.dtype)}; "
        f"it must hold {FLOATS_IN_WORDS}, integers or booleans"
    )


def input_array(value: object, name: str = "x") -> Array:
    x = real_array(name, value)
    if x.ndim == 0:
        raise AxisError(f"{name} is 0-d ({x}); it needs at least one axis to normalise")
    return x


def check_rank(name: str, x: Array, allowed: Iterable[int], wanted: str) -> None:
    if x.ndim not in allowed:
        raise ValueError(f"{name} has shape {x.shape}; it must be {wanted}")


def channel_count(x: Array, name: str = "x") -> int:
    check_rank(name, x, range(2, x.ndim + 1), "(N, C, ...), with the channels on axis 1")
    return int(x.shape[1])


def same_shape(name: str, given: Array, shape: Shape) -> Array:
    if given.shape != shape:
        raise ValueError(f"{name} has shape {given.shape}; it must have x's shape, {shape}")
    return given


def second_input(name: str, value: object, x: Array) -> Array:
    """A residual or a gate, which has a value for each element of x."""
    return same_shape(name, real_array(name, value), x.shape)
