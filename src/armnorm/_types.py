"""The element types that the kernels know, and how NumPy's map to them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Axis: TypeAlias = int | tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
FLOAT_NAMES = ("float32", "float16", "bfloat16", "float64")


def is_float(dtype: DType) -> bool:
    """Whether this is one of the four float types, in either byte order.

    The scalar type's name tells bfloat16 without importing ml_dtypes, and tells longdouble from
    float64 where the two have one size.
    """
    return dtype.type.__name__ in FLOAT_NAMES


def float_type(dtype: DType) -> DType:
    """The native float type that values of this type are read as."""
    return np.dtype(dtype.type) if is_float(dtype) else FLOAT64


def compute_type(dtype: DType) -> DType:
    """What values of this type are computed in, and the type of their statistics."""
    return FLOAT64 if float_type(dtype) == FLOAT64 else FLOAT32


def in_float32(values: Array) -> Array | None:
    """The values as float32, or None if some are beyond its range at either end."""
    try:
        with np.errstate(over="raise", under="raise", invalid="ignore"):
            return values.astype(FLOAT32)
    except FloatingPointError:
        return None
