"""The element types that the kernels know, and how NumPy's map to them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from armnorm._core.extras import extra

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
FLOAT_NAMES = frozenset(["float32", "float16", "bfloat16", "float64"])
FLOATS_IN_WORDS = "float16, bfloat16, float32 or float64"


class bfloat16(np.void):  # type: ignore[misc]
    """Stands for another library's bfloat16, which can be read and written without ml_dtypes."""


FOREIGN_BFLOAT16: DType = np.dtype((bfloat16, [("bits", np.uint16)]))


def is_float(dtype: DType) -> bool:
    """Whether this is one of the four float types, in either byte order.

    The scalar type's name tells bfloat16 without importing ml_dtypes, and tells longdouble from
    float64 where the two have one size.
    """
    return dtype.type.__name__ in FLOAT_NAMES


def name_of(dtype: DType) -> str:
    """For an error message."""
    name = "longdouble" if dtype.type is np.longdouble else dtype.type.__name__
    return name if name == str(dtype) else f"{name} ({dtype})"


def float_type(dtype: DType) -> DType:
    """The type of a new result for values of this type."""
    if dtype.type is bfloat16:
        with extra("bfloat16", "ml_dtypes", "a new bfloat16 result"):
            import ml_dtypes

        dtype = np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype.type) if is_float(dtype) else FLOAT64


def sum_type(x: DType, residual: DType) -> DType:
    """The smallest float type that holds the values of both, as NumPy's x + residual has."""
    if not is_float(x) or residual.itemsize == 1 or x.type.__name__ == residual.type.__name__:
        return float_type(x)
    holds_residual = wide_type(residual) if residual.itemsize > 2 else FLOAT32
    return np.promote_types(wide_type(x), holds_residual)


def statistics_type(x: DType, y: DType) -> DType:
    """Small integers are computed in float32 unless y is float64, and their statistics say so."""
    if x.kind in "biu" and x.itemsize <= 2 and y.itemsize < 8:
        return FLOAT32
    return wide_type(x)


def wide_type(dtype: DType) -> DType:
    """float32 for the floats that it can hold, and float64 for every other type."""
    return FLOAT32 if dtype.itemsize < 8 and is_float(dtype) else FLOAT64


def widened(values: Array) -> Array:
    """A C-order copy in the compute type."""
    if values.dtype.type is bfloat16:
        values = (values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(FLOAT32)
    return values.astype(wide_type(values.dtype), order="C")
