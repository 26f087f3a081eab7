"""The element types that the kernels know, and how NumPy's map to them."""

from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from armnorm._extras import extra


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = NDArray[Any]
Input: TypeAlias = ArrayLike | SupportsDLPack
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | tuple[int, ...]
Activation: TypeAlias = Literal["relu", "silu", "gelu", "gelu_tanh"] | None

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
FLOAT_NAMES = frozenset(["float32", "float16", "bfloat16", "float64"])


class bfloat16(np.void):  # type: ignore[misc]
    """Stands for another library's bfloat16, which can be read and written without ml_dtypes."""


FOREIGN_BFLOAT16: DType = np.dtype((bfloat16, [("bits", np.uint16)]))


def is_float(dtype: DType) -> bool:
    """Whether this is one of the four float types, in either byte order.

    The scalar type's name tells bfloat16 without importing ml_dtypes, and tells longdouble from
    float64 where the two have one size.
    """
    return dtype.type.__name__ in FLOAT_NAMES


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
    holds_residual = compute_type(residual) if residual.itemsize > 2 else FLOAT32
    return np.promote_types(compute_type(x), holds_residual)


def compute_type(dtype: DType) -> DType:
    """The type of the statistics of such values, and one that holds each of them."""
    return FLOAT32 if dtype.itemsize < 8 and is_float(dtype) else FLOAT64


def widened(values: Array) -> Array:
    """A C-order copy in the compute type."""
    if values.dtype.type is bfloat16:
        values = (values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(FLOAT32)
    return values.astype(compute_type(values.dtype), order="C")
