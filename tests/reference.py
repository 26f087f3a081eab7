"""The exact results in NumPy, and the contract's bound. It shares no code with armnorm.

It computes in double for the narrower types and in long double for float64. Where long double is
only a double (32-bit ARM, macOS) its own error is about 2 of the bound's 32 units. It makes few
NumPy calls on ordinary input, because under QEMU they are most of the suite's time.
"""

import math
from typing import NamedTuple

import numpy as np

# Bits after the point, the smallest normal exponent, and the largest value.
FORMATS = {
    "float16": (10, -14, 65504.0),
    "bfloat16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "float32": (23, -126, float(np.finfo(np.float32).max)),
    "float64": (52, -1022, float(np.finfo(np.float64).max)),
}
LP_KINDS = ("l1", "l2", "max")
LONG_DOUBLE_IS_DOUBLE = np.finfo(np.longdouble).nmant == 52


class Exact(NamedTuple):
    z: np.ndarray
    rms: np.ndarray  # of z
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


def as_computed(x, y):
    """Booleans and integers of up to 16 bits are computed in float32, unless y is float64."""
    is_small = x.dtype.kind in "biu" and x.itemsize <= 2
    return x.astype(np.float32) if is_small and y.itemsize < 8 else x


def widened(array, like):
    wide = np.asarray(array).astype(np.float64, order="C")
    return wide.astype(np.longdouble) if type_name(like) == "float64" else wide


def total(values, axes):
    """A pairwise sum, which NumPy's is only along a contiguous axis."""
    if axes == (values.ndim - 1,):
        return np.add.reduce(values, -1, keepdims=True)
    others = tuple(axis for axis in range(values.ndim) if axis not in axes)
    kept = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
    rows = values.transpose(others + axes).copy().reshape(math.prod(kept), -1)
    return np.add.reduce(rows, -1).reshape(kept)


@np.errstate(all="ignore")
def exact(kind, x, axis=-1, eps=1e-5, counted=None, ddof=0):
    """kind is "layer", "rms", "l1", "l2" or "max". `counted` is a mask of x's shape."""
    axes = tuple(sorted(a % x.ndim for a in (axis if isinstance(axis, tuple) else (axis,))))
    count, lp, d = math.prod(x.shape[a] for a in axes), kind in LP_KINDS, widened(x, x)
    freedom = count
    if counted is not None:
        d, count = np.where(counted, d, 0), total(counted.astype(d.dtype), axes)
        freedom = np.where(count > ddof, count - ddof, np.nan)
    least = d.dtype.type(eps) if lp else np.sqrt(d.dtype.type(eps))  # the divisor of a flat row
    power = common = 0
    if LONG_DOUBLE_IS_DOUBLE and type_name(x) == "float64":  # no room for squares: rescale
        power = np.frexp(np.abs(d).max(axes, keepdims=True))[1]
        common = np.maximum(power, np.frexp(least)[1]) if eps else power
        d = np.ldexp(d, -power)

    mean = d.dtype.type(0)
    rounds = 2 + LONG_DOUBLE_IS_DOUBLE  # each removes what the one before rounded off
    for _ in range(rounds if kind == "layer" else 0):
        shift = total(d, axes) / count
        d, mean = d - (shift if counted is None else np.where(counted, shift, 0)), mean + shift
    squares = total(d * d, axes)
    squares = squares + squares * 0  # a row that holds Inf is a row of NaN
    std = np.sqrt(squares / freedom)
    spread = np.sqrt(squares) if lp else std
    if kind in ("l1", "max"):
        spread = total(np.abs(d), axes) if kind == "l1" else np.abs(d).max(axes, keepdims=True)
        spread = spread + 0 * std
    combine = np.maximum if lp else np.hypot
    divisor = combine(np.ldexp(spread, power - common), np.ldexp(least, -common))
    divisor[std == 0] = 1
    return Exact(
        z=d / divisor if common is power else np.ldexp(d / divisor, power - common),
        rms=np.ldexp(np.sqrt(squares / count) / divisor, power - common),
        mean=np.ldexp(mean, power),
        std=np.ldexp(std, power),
        variance=np.ldexp(squares / freedom, 2 * power),
        inv_std=np.where(std == 0, 1 / least, np.ldexp(1 / divisor, -common)),
        norm=np.ldexp(spread, power),
    )


def excess(found, wanted, may_overflow=lambda: False):
    """The error beyond half a unit in the last place of found's type. It is 0 or less for a NaN
    that is wanted, and for the Inf that stands for a value beyond the type's range."""
    bits, lowest, largest = FORMATS[type_name(found)]
    found = found.astype(np.float64)
    binade = (np.abs(found).view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
    half_ulp = np.maximum(binade, 2.0**lowest).astype(wanted.dtype) * 2.0 ** -(bits + 1)
    error = np.abs(found - wanted) - half_ulp
    if np.isfinite(found).all() and np.isfinite(error).all():
        return error
    # An Inf counts as the largest value, or as right if what is wanted is at least that.
    short = np.where(may_overflow(), 0, largest - np.sign(found) * wanted)
    error = np.where(np.isinf(found), short, error)
    return np.where(np.isnan(found) & np.isnan(wanted), 0, np.where(np.isnan(error), np.inf, error))


def _normal_cdf(u):
    return np.frompyfunc(math.erfc, 1, 1)(-u.astype(float) / math.sqrt(2)).astype(float) / 2


ACTIVATION_FORMULAS = {
    None: lambda u: u,
    "relu": lambda u: np.maximum(u, 0),
    "silu": lambda u: u / (1 + np.exp(-u)),
    "sigmoid": lambda u: 1 / (1 + np.exp(-u)),
    "gelu": lambda u: u * _normal_cdf(u),
    "gelu_tanh": lambda u: u * (1 + np.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))) / 2,
}


@np.errstate(all="ignore")
def error_units(y, kind, x, weight=None, bias=None, axis=-1, eps=1e-5, activation=None):
    """The worst error as a multiple of e in the contract's bound. The parameters broadcast to x."""
    assert y.shape == x.shape
    if not x.size:
        return 0.0
    x = as_computed(x, y)
    (e, t), right = units(x), exact(kind, x, axis, eps)
    w, b = widened(1 if weight is None else weight, x), widened(0 if bias is None else bias, x)
    scaled, largest = right.z * w, FORMATS["float64" if e < 1e-10 else "float32"][2]
    error = excess(y, ACTIVATION_FORMULAS[activation](scaled + b), lambda: np.abs(scaled) > largest)
    ratios = error / (np.abs(w) * (np.abs(right.z) + (right.rms + t)) + (np.abs(b) + t))
    worst = float(ratios.max(where=error > 0, initial=0)) / e
    return math.inf if math.isnan(worst) else worst


def assert_within_bound(y, kind, x, weight=None, bias=None, axis=-1, eps=1e-5, factor=32):
    error = error_units(y, kind, x, weight, bias, axis, eps)
    assert error <= factor, f"{kind} of {x.dtype} {x.shape}, axis {axis}, eps {eps}"


@np.errstate(all="ignore")
def assert_statistics(kind, x, axis=-1, eps=1e-5, flushed=False, **found):
    """Checks those of mean, variance, inv_std and norm that are given. If `flushed`, a subnormal
    one may be zero."""
    (e, t), right = units(x), exact(kind, x, axis, eps)
    for name, values in found.items():
        wanted = getattr(right, name)
        assert values.dtype == (np.float64 if type_name(x) == "float64" else np.float32)
        size = np.abs(wanted) / 2 + right.std / 2 if name == "mean" else wanted
        error = excess(values.reshape(wanted.shape), wanted)
        # No subnormal can be relatively accurate: there, one step is allowed.
        within = (error <= 0) | ((error <= 64 * e * size + e * t) & np.isfinite(error))
        within |= flushed & (np.abs(wanted) < t) & (values.reshape(wanted.shape) == 0)
        assert within.all(), f"{name} of {x.dtype} {x.shape}"


@np.errstate(all="ignore")
def assert_standardized(results, x, axis, counted, ddof=0, eps=0.0, fill=np.nan):
    """Holds (y, mean, std) to the contract over the elements that count, and the others to fill."""
    (y, mean, std), counted = results, np.broadcast_to(counted, x.shape)
    x = as_computed(x, y)
    (e, t), right = units(x), exact("layer", x, axis, eps, counted, ddof)
    allowed = 32 * e * (np.abs(right.z) + right.rms + 2 * t)
    error = excess(y, np.where(counted, right.z, fill))
    assert ((error <= 0) | (counted & (error <= allowed))).all(), f"y of {x.dtype} {x.shape}"

    assert mean.shape == std.shape == right.mean.shape
    assert mean.dtype == std.dtype == (np.float64 if e < 1e-10 else np.float32)
    spread = exact("layer", x, axis, eps, counted).std if ddof else right.std
    for found, wanted, size in [
        (mean, right.mean, np.abs(right.mean) / 2 + spread / 2),
        (std, right.std, right.std),
    ]:
        error = excess(found, wanted)
        assert ((error <= 0) | (error <= 64 * e * size + e * t)).all(), f"{x.dtype} {x.shape}"
