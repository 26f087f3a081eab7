"""Each case as people would write it without armnorm.

`xp` is NumPy or torch, whose functions have the same names. NumPy's also take Dask's arrays.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import bottleneck
import numpy as np
import torch
from scipy.special import erf
from torch.nn import functional

from bench.gaps.arrays import Arrays, as_given, in_groups
from bench.gaps.cases import Case

EPS = 1e-5
_LEAST_NORM = 1e-7  # keeps a row of zeros finite, also in float16
Norm = Callable[[Any], Any]

_ACTIVATIONS: dict[Any, dict[str, Callable[[Any], Any]]] = {
    np: {
        "relu": lambda u: np.maximum(u, 0),
        "sigmoid": lambda u: 1 / (1 + np.exp(-u)),
        "silu": lambda u: u / (1 + np.exp(-u)),
        "gelu": lambda u: u * 0.5 * (1 + erf(u * math.sqrt(0.5))),
        "gelu_tanh": lambda u: u * 0.5 * (1 + np.tanh(u * (0.79788456 + 0.03567741 * u * u))),
    },
    torch: {
        "relu": torch.relu_,
        "sigmoid": torch.sigmoid,
        "silu": functional.silu,
        "gelu": functional.gelu,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    },
}


def whole(case: Case, xp: Any, arrays: Arrays, norm: Norm) -> Callable[[], Any]:
    """The given norm, with the case's other steps before and after it. A result is new even where
    armnorm's goes to `out`, and the statistics are not returned."""
    activations = _ACTIVATIONS[xp]
    of_gate = activations[case.gate_activation or "silu"]
    steps: list[Norm] = []
    if "float" not in case.dtype:
        steps.append(_cast(xp, "float64" if case.result_type in ("", "float64") else "float32"))
    if case.residual:
        steps.append(lambda x: x + arrays.residual)
    if case.gate == "before":
        steps.append(lambda x: x * of_gate(arrays.gate))
    steps.append(norm)
    if case.gate == "after":
        steps.append(lambda y: y * of_gate(arrays.gate))
    if case.activation:
        steps.append(activations[case.activation])
    if case.result_type == "int8":
        steps.append(lambda y: y.round().clip(-128, 127))
    if case.result_type:
        steps.append(_cast(xp, case.result_type))

    def run() -> Any:
        value = arrays.x
        for step in steps:
            value = step(value)
        return value

    return partial(norm, arrays.x) if len(steps) == 1 else run


def _cast(xp: Any, dtype: str) -> Norm:
    if xp is np:
        return lambda array: array if array.dtype == dtype else array.astype(dtype)
    return partial(torch.Tensor.to, dtype=getattr(torch, dtype))


def affine(arrays: Arrays, z: Any) -> Any:
    z = z if arrays.weight is None else z * arrays.weight
    return z if arrays.bias is None else z + arrays.bias


def spelled_out(case: Case, xp: Any, arrays: Arrays) -> Norm:
    rows = {"axis": case.axes, "keepdims": True}

    def lp(x: Any) -> Any:
        if case.p == 2:
            norm = xp.sqrt((x * x).sum(**rows))
        else:
            norm = abs(x).sum(**rows) if case.p == 1 else xp.amax(abs(x), **rows)
        norm = norm.clip(_LEAST_NORM, None)
        return x / (norm / case.scale if case.scale else norm)

    def others(x: Any) -> Any:
        z = in_groups(case, x)
        z = z if case.norm == "rms" else z - z.mean(**rows)
        z = z / xp.sqrt((z * z).mean(**rows) + EPS)
        return affine(arrays, z.reshape(x.shape) if case.groups else z)

    def standardize(x: Any) -> Any:
        counts = x == x if case.missing == "NaN" else arrays.where
        if counts is None:
            z, count = x - x.mean(**rows), math.prod(x.shape[axis] for axis in case.axes)
            return z / xp.sqrt((z * z).sum(**rows) / (count - case.ddof) + EPS)
        repeats = math.prod(x.shape[axis] // counts.shape[axis] for axis in case.axes)
        count = _cast(xp, "float64" if x.itemsize == 8 else "float32")(counts.sum(**rows) * repeats)
        z = xp.where(counts, x - xp.where(counts, x, 0).sum(**rows) / count, 0)
        z = z / xp.sqrt((z * z).sum(**rows) / (count - case.ddof) + EPS)
        return xp.where(counts, z, fill_for(case))

    return lp if case.norm == "lp" else standardize if case.missing or case.ddof else others


def fill_for(case: Case) -> float:
    return math.nan if case.missing == "NaN" else 0.0


def in_bottleneck(case: Case, arrays: Arrays) -> Norm:
    """bottleneck's statistics and NumPy's arithmetic. A row must be one axis, or all of them."""
    axis = case.axes[0] if len(case.axes) == 1 else None

    def standardize(x: Any) -> Any:
        x = x if arrays.where is None else np.where(arrays.where, x, np.nan)
        mean = np.expand_dims(bottleneck.nanmean(x, axis), case.axes)
        variance = np.expand_dims(bottleneck.nanvar(x, axis, case.ddof), case.axes)
        z = (x - mean.astype(x.dtype)) / np.sqrt(variance + EPS).astype(x.dtype)
        return z if arrays.where is None else np.where(arrays.where, z, 0)

    return standardize


def in_torch(case: Case, tensors: Arrays) -> Norm:
    """torch's own function. The parameters go into it if it can take them."""
    takes = not (
        case.parameter_kind or case.parameter_type or case.residual not in ("", case.dtype)
    )
    takes &= "float" in case.dtype and not (case.norm == "rms" and case.parameters == 2)
    weight, bias = (as_given(case, p) if takes else None for p in (tensors.weight, tensors.bias))
    row = [case.shape[axis] for axis in case.axes if not case.groups]
    last = tuple(range(-len(row), 0))
    norms: dict[str, Norm] = {
        "layer": lambda x: functional.layer_norm(x, row, weight, bias, EPS),
        "rms": lambda x: functional.rms_norm(x, row, weight, EPS),
        "lp": lambda x: functional.normalize(x, case.p, case.axes, _LEAST_NORM),
        "group": lambda x: functional.group_norm(x, case.groups, weight, bias, EPS),
    }
    norm = norms["group" if case.groups else case.norm]

    def with_rows_last(x: Any) -> Any:
        return norm(x.movedim(case.axes, last)).movedim(last, case.axes)

    core = norm if case.groups or case.norm == "lp" or case.is_trailing else with_rows_last
    if case.scale:
        return lambda x: core(x) * case.scale
    return core if takes else lambda x: affine(tensors, core(x))
