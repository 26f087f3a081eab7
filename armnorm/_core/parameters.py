"""The shapes that a weight, bias or mask may have. Each check gives a view that broadcasts to x."""

import math

from armnorm._core.arrays import real_array
from armnorm._core.types import Array, DType, Shape, name_of


def _broadcasts(given: Shape, shape: Shape) -> bool:
    return len(given) <= len(shape) and all(
        size in (1, whole) for size, whole in zip(given[::-1], shape[::-1], strict=False)
    )


def _row_in_rank(shape: Shape, axes: Shape) -> Shape:
    """A row's shape, with 1s for the other axes."""
    return tuple([size if axis in axes else 1 for axis, size in enumerate(shape)])


def _row_shapes(shape: Shape, axes: Shape) -> list[Shape]:
    """The shapes that give one value to each element of a row.

    For x of (N, C, H, W) and rows along C, they are (C,), (C, 1, 1) and (1, C, 1, 1). A row of
    several axes may also be flat."""
    row, kept = tuple([shape[axis] for axis in axes]), _row_in_rank(shape, axes)
    padded = [kept[first:] for first in range(min(axes, default=0), -1, -1)]
    return list(dict.fromkeys([row, *padded, (math.prod(row),)]))


def _wrong_shape(name: str, given: Array, shape: Shape, axes: Shape, also: str = "") -> ValueError:
    wanted = " or ".join(map(str, _row_shapes(shape, axes)))
    return ValueError(
        f"{name} has shape {given.shape}, but x of shape {shape} needs one value for each "
        f"element along axis {axes[0] if len(axes) == 1 else axes}: shape {wanted}{also}"
    )


def parameter(
    name: str, value: object, shape: Shape, axes: Shape, by_sample: bool = False
) -> Array | None:
    """A weight or a bias of armnorm's own functions. `by_sample` also allows (N, C) and (1, C).

    What a parameter means must not depend on lengths that happen to be equal. So a 1-D parameter
    always runs along a row. One with fewer axes than x broadcasts only if a row's axes are the
    last ones."""
    if value is None:
        return None
    given, rank = real_array(name, value), len(shape)
    if given.shape == shape[-1:] and axes == (rank - 1,):  # the fast path
        return given
    if given.shape in _row_shapes(shape, axes):
        return given.reshape(_row_in_rank(shape, axes))
    if by_sample and given.shape in (shape[:2], (1, shape[1])):
        return given.reshape(given.shape + (1,) * (rank - 2))
    trailing = axes == tuple(range(rank - len(axes), rank))
    least = 2 if trailing else rank
    if not given.ndim or (given.ndim >= least and _broadcasts(given.shape, shape)):
        return given
    dimensions = "two or more dimensions" if trailing else f"all {rank} dimensions"
    others = f"a NumPy scalar, or an array of {dimensions} that broadcasts to x"
    raise _wrong_shape(
        name, given, shape, axes, f". It may also be {f'{shape[:2]}, ' * by_sample}{others}"
    )


def channel_parameter(name: str, value: object, shape: Shape) -> Array | None:
    if value is None:
        return None
    given = real_array(name, value)
    if given.shape not in _row_shapes(shape, (1,)):
        raise _wrong_shape(name, given, shape, (1,))
    return given.reshape(_row_in_rank(shape, (1,)))


def flat_parameter(name: str, value: object, shape: Shape, axes: Shape) -> Array | None:
    """A value for each element of a row, given in any shape."""
    if value is None:
        return None
    given, kept = real_array(name, value), _row_in_rank(shape, axes)
    if given.size != math.prod(kept):
        raise ValueError(
            f"{name} has shape {given.shape}, but the rows of x, of shape {shape}, "
            f"need {math.prod(kept)} values"
        )
    return given.reshape(kept)


def broadcast_parameter(name: str, value: object, shape: Shape) -> Array:
    given = real_array(name, value)
    if not _broadcasts(given.shape, shape):
        raise ValueError(f"{name} has shape {given.shape}; it must broadcast to X's, {shape}")
    return given


def channel_or_group_parameter(name: str, value: object, shape: Shape, groups: int) -> Array:
    given = real_array(name, value)
    if given.shape not in ((shape[1],), (groups,)):
        raise ValueError(
            f"{name} has shape {given.shape}, but X of shape {shape} needs one value for each "
            f"channel, ({shape[1]},), or for each group, ({groups},)"
        )
    return given.reshape(given.shape + (1,) * (len(shape) - 2))


def check_mask(dtype: DType, given: Shape, shape: Shape) -> None:
    """Floats are refused, since an additive attention mask has 0 where an element counts."""
    if dtype.kind not in "biu":
        raise TypeError(
            f"where has dtype {name_of(dtype)}; it must hold booleans or integers, which are "
            "true for the elements that count"
        )
    if len(given) != len(shape):
        raise ValueError(
            f"where has shape {given}, but it must have the {len(shape)} axes of x, of shape "
            f"{shape}. Give it an axis of length 1 wherever it does not vary, as where[..., None] "
            "and where[None] do"
        )
    if not _broadcasts(given, shape):
        raise ValueError(f"where has shape {given}; it must broadcast to x's, {shape}")
