"""The exact results in NumPy, and the contract's bound. It shares no code with armnorm.

It computes in double for the narrower types and in long double for float64. Where long double is
only a double (32-bit ARM, macOS) its own error is about 2 of the bound's 32 units.
"""

from typing import NamedTuple

import numpy as np

# Bits after the point, the smallest normal exponent, and the largest value.
FORMATS = {
    "float16": (10, -14, 65504.0),
    "bfloat16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "float32": (23, -126, float(np.finfo(np.float32).max)),
    "float64": (52, -1022, float(np.finfo(np.float64).max)),
}


class Exact(NamedTuple):
    z: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    variance: np.ndarray
    inv_std: np.ndarray
    norm: np.ndarray


def type_name(array):
    name = array.dtype.type.__name__
    return name if name in FORMATS else "float64"


def units(x):
    """e and t of the contract."""
    return (2.0**-52, 2.0**-1022) if type_name(x) == "float64" else (2.0**-23, 2.0**-126)


def widened(array, like):
    return (
        np.asarray(array)
        .astype(np.float64)
        .astype(np.longdouble if type_name(like) == "float64" else np.float64)
    )


def total(values, axes):
    """A pairwise sum, which NumPy's is only along a contiguous axis."""
    last = np.moveaxis(values, axes, range(-len(axes), 0))
    rows = np.ascontiguousarray(last).reshape((*last.shape[: values.ndim - len(axes)], -1))
    return np.expand_dims(rows.sum(-1), axes)


def as_axes(axis, ndim):
    return tuple(sorted(a % ndim for a in (axis if isinstance(axis, tuple) else (axis,))))


@np.errstate(all="ignore")
def exact(kind, x, axis=-1, eps=1e-5):
    """kind is "layer", "rms", "l1" or "l2". Rows are scaled, so that nothing overflows."""
    axes, d = as_axes(axis, x.ndim), widened(x, x)
    count = np.prod([x.shape[a] for a in axes], dtype=int)
    peak = np.abs(d).max(axes, keepdims=True)
    power = np.frexp(peak)[1]
    d = np.where(np.isfinite(peak), np.ldexp(d, -power), np.nan)
    mean = np.zeros_like(peak)
    for _ in range(3 if kind == "layer" else 0):  # each round removes what the last one rounded off
        shift = total(d, axes) / count
        d, mean = d - shift, mean + shift
    if kind == "layer":
        d = np.where(d.max(axes, keepdims=True) == d.min(axes, keepdims=True), 0, d)

    squares = total(d * d, axes)
    std = np.sqrt(squares / count)
    spread = {"l1": total(np.abs(d), axes), "l2": np.sqrt(squares)}.get(kind, std)
    least = d.dtype.type(eps) if kind in ("l1", "l2") else np.sqrt(d.dtype.type(eps))
    common = np.maximum(power, np.frexp(least)[1]) if eps else power
    combine = np.maximum if kind in ("l1", "l2") else np.hypot
    divisor = combine(np.ldexp(spread, power - common), np.ldexp(least, -common))
    return Exact(
        z=np.where(d == 0, 0, np.ldexp(d / divisor, power - common)),
        mean=np.ldexp(mean, power),
        std=np.ldexp(std, power),
        variance=np.ldexp(squares / count, 2 * power),
        inv_std=np.where(std == 0, 1 / least, np.ldexp(1 / divisor, -common)),
        norm=np.ldexp(spread, power),
    )


def excess(found, wanted, may_overflow=False):
    """The error beyond half a unit in the last place of found's type. It is 0 for a NaN that is
    wanted, and for the Inf that stands for a value beyond the type's range."""
    bits, lowest, largest = FORMATS[type_name(found)]
    found = found.astype(np.float64).astype(wanted.dtype)
    exponent = np.maximum(np.frexp(wanted)[1] - 1, lowest)
    half_ulp = np.ldexp(wanted.dtype.type(1), np.where(wanted == 0, lowest, exponent) - bits) / 2
    beyond = np.sign(found) * wanted >= largest  # an Inf counts as the largest value, or as right
    error = np.abs(np.clip(found, -largest, largest) - wanted) - half_ulp
    excused = (np.isinf(found) & (beyond | may_overflow)) | (np.isnan(found) & np.isnan(wanted))
    return np.where(excused, 0, np.where(np.isnan(error), np.inf, np.maximum(error, 0)))


@np.errstate(all="ignore")
def error_units(y, kind, x, weight=None, bias=None, axis=-1, eps=1e-5):
    """The worst error as a multiple of e in the contract's bound. The parameters broadcast to x."""
    assert y.shape == x.shape
    if not x.size:
        return 0.0
    e, t = units(x)
    z, axes = exact(kind, x, axis, eps).z, as_axes(axis, x.ndim)
    w, b = widened(1 if weight is None else weight, x), widened(0 if bias is None else bias, x)
    peak = np.abs(z).max(axes, keepdims=True)
    rms = peak * np.sqrt(np.mean((z / np.where(peak > 0, peak, 1)) ** 2, axes, keepdims=True))
    overflows = np.abs(z * w) > FORMATS["float64" if e < 1e-10 else "float32"][2]
    error = excess(y, z * w + b, overflows)
    ratio = error / (np.abs(w) * (np.abs(z) + rms + t) + np.abs(b) + t) / e
    return float(np.where(error == 0, 0, np.where(np.isnan(ratio), np.inf, ratio)).max())


def assert_within_bound(y, kind, x, weight=None, bias=None, axis=-1, eps=1e-5, factor=32):
    error = error_units(y, kind, x, weight, bias, axis, eps)
    assert error <= factor, f"{kind} of {x.dtype} {x.shape}, axis {axis}, eps {eps}"


@np.errstate(all="ignore")
def assert_statistics(kind, x, axis=-1, eps=1e-5, **found):
    """Checks those of mean, variance, inv_std and norm that are given."""
    e, t = units(x)
    right = exact(kind, x, axis, eps)
    for name, values in found.items():
        wanted = getattr(right, name)
        assert values.dtype == (np.float64 if type_name(x) == "float64" else np.float32)
        allowed = (
            32 * e * np.abs(wanted) + 32 * e * right.std if name == "mean" else 64 * e * wanted
        )
        error = excess(values.reshape(wanted.shape), wanted)
        # No subnormal can be relatively accurate: there, one step is allowed.
        assert np.all((error == 0) | (error <= allowed + e * t)), f"{name} of {x.dtype} {x.shape}"
