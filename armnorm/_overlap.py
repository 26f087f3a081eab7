"""Whether arrays share memory, exactly. On each call the C side makes a quicker test."""

import numpy as np

from armnorm._types import Array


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


def copy_if_overlapping(array: Array | None, outputs: list[Array], in_place: bool) -> Array | None:
    """An input, or a copy of it if writing the outputs would change it before it is read."""
    if array is not None and any(
        overlap(array, output) and not (in_place and _same_elements(array, output))
        for output in outputs
    ):
        return array.copy(order="K")
    return array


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
