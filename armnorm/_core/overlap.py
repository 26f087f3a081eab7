"""Whether arrays share memory, exactly. On each call the C side makes a quicker test."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from armnorm._core.types import Array

_OUTPUTS = ("y", "total")  # the roles of the outputs that a caller can give
_IN_PLACE = ("x", "residual", "gate")  # the inputs that an output may replace, element by element


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays share a byte. Interleaved views of one buffer do not."""
    try:
        return np.shares_memory(a, b, max_work=100_000)  # type: ignore[arg-type,unused-ignore]
    except RuntimeError:  # NumPy's TooHardError, which only contrived strides reach
        return True


def _same_elements(a: Array, b: Array) -> bool:
    """Whether each element of two arrays of one shape is in the same place in both."""
    return (
        a.itemsize == b.itemsize
        and a.ctypes.data == b.ctypes.data
        and all(
            size == 1 or p == q for size, p, q in zip(a.shape, a.strides, b.strides, strict=True)
        )
    )


def outputs_among(arrays: Mapping[str, Any]) -> list[Any]:
    if arrays.get("y") is None and arrays.get("total") is None:
        return []  # the usual case, which need not pay for a comprehension
    return [arrays[role] for role in _OUTPUTS if arrays.get(role) is not None]


def copy_endangered_inputs(arrays: Mapping[str, Array | None]) -> dict[str, Array]:
    """Copies, by role, of the inputs that writing the outputs would change before they are read."""
    outputs = outputs_among(arrays)
    if len(outputs) == 2 and overlap(*outputs):
        raise ValueError("out and sum_out overlap; they must be separate memory")
    return {
        role: array.copy(order="K")
        for role, array in arrays.items()
        if array is not None
        and role not in _OUTPUTS
        and any(
            overlap(array, output) and not (role in _IN_PLACE and _same_elements(array, output))
            for output in outputs
        )
    }


def overlaps_itself(array: Array) -> bool:
    """If two elements collide, their indices first differ on some axis. Then the first slice
    along that axis overlaps the others."""
    if array.flags.forc:
        return False
    for axis in range(array.ndim):
        rest = array[(0,) * axis]
        if overlap(rest[:1], rest[1:]):
            return True
    return False
