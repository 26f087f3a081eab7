"""A quick check of an installation, on inputs whose norms are known without computing them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

import armnorm
from armnorm._types import Activation, Array

# The pattern has mean 0, mean square 25 and mean magnitude 4.
_PATTERN = np.array([1.0, -7.0, 7.0, -1.0])
_ACTIVATIONS: dict[Activation, Callable[[float], float]] = {
    "relu": lambda u: max(u, 0),
    "silu": lambda u: u / (1 + math.exp(-u)),
    "gelu": lambda u: u * (1 + math.erf(u / math.sqrt(2))) / 2,
    "gelu_tanh": lambda u: u * (1 + math.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))) / 2,
}


def _cases(dtype: type[np.floating]) -> Iterator[tuple[str, Array, Array]]:
    """The name of each check, what armnorm gives, and what is right."""
    for rows, length in ((5, 8), (6, 1096), (300, 1024)):  # the last wakes the threads
        x = np.tile(_PATTERN, (rows, length // 4)).astype(dtype)
        weight = (np.arange(length) % 3 + 1).astype(dtype)
        z, large = x.astype(float) / 5, x * dtype(np.finfo(dtype).max / 8)
        columns = np.asfortranarray(x + 100)
        yield "layer_norm", armnorm.layer_norm(x + 3, weight, weight, eps=0), (z + 1) * weight
        yield "layer_norm far from 0", armnorm.layer_norm(x + 1000, eps=0), z
        yield "layer_norm near overflow", armnorm.layer_norm(large, eps=0), z
        yield (
            "layer_norm of a constant",
            armnorm.layer_norm(x * 0 + 0.1, None, weight),
            z * 0 + weight,
        )
        yield "layer_norm in columns", armnorm.layer_norm(columns, eps=0), z
        yield "rms_norm", armnorm.rms_norm(x, weight, eps=0), z * weight
        yield "lp_normalize", armnorm.lp_normalize(x), z / length**0.5
        yield "lp_normalize, p=1", armnorm.lp_normalize(x, 1), z * 1.25 / length
        yield "add_rms_norm", armnorm.add_rms_norm(x - 1, x + 1, eps=0)[0], z
        yield "group_norm", armnorm.group_norm(x, 2, weight, eps=0), z * weight
        yield from _other_arguments(x, z, weight)
        yield from _activations(x, z, weight)


def _other_arguments(x: Array, z: Array, weight: Array) -> Iterator[tuple[str, Array, Array]]:
    by_row = np.arange(len(x), dtype=x.dtype)[:, None] % 3
    yield (
        "layer_norm by row",
        armnorm.layer_norm(x, by_row * weight, np.float32(1), eps=0),
        z * by_row * weight + 1,
    )
    yield "rms_norm with a bias", armnorm.rms_norm(x, np.float32(2), weight, eps=0), z * 2 + weight
    stream = np.full(x.shape, 4096, np.float32)  # float16 could not hold its sums
    yield "add_layer_norm", armnorm.add_layer_norm(x, stream, eps=0, sum_out=stream)[0], z
    quantised = armnorm.lp_normalize(x, np.inf, scale=126, out=np.empty(x.shape, np.int8))
    yield "lp_normalize into int8", quantised, z * 90
    _, mean, inv_std = armnorm.group_norm(x + 3, 2, eps=0, return_stats=True)
    yield "group_norm's statistics", mean * inv_std, np.full((len(x), 2), 0.6)
    exporter = type("Exporter", (), {"__dlpack__": staticmethod(x.__dlpack__)})()
    yield "layer_norm through DLPack", armnorm.layer_norm(exporter, eps=0), z


def _activations(x: Array, z: Array, weight: Array) -> Iterator[tuple[str, Array, Array]]:
    for name, formula in _ACTIVATIONS.items():
        right = np.resize([formula(value) for value in _PATTERN / 5], x.shape)
        yield f"layer_norm with {name}", armnorm.layer_norm(x + 3, eps=0, activation=name), right
    gate = np.ones_like(x)  # the same everywhere, so that a norm after it takes it out again
    for norm_first, scale in ((True, _ACTIVATIONS["silu"](1)), (False, 1)):
        y = armnorm.gated_rms_norm(x, gate, weight, norm_before_gate=norm_first, eps=0)
        yield f"gated_rms_norm, norm_before_gate={norm_first}", y, z * weight * scale


def run() -> tuple[int, list[str]]:
    """How many checks ran, on every backend, and a line for each that failed."""
    chosen, checks, failures = armnorm.get_backend(), 0, []
    for backend in armnorm.available_backends():
        armnorm.set_backend(backend)
        for dtype in (np.float32, np.float16, np.float64):
            for name, found, right in _cases(dtype):
                checks += 1
                error = np.abs(found - right).max() / np.abs(right).max()
                if not error <= 8 * np.finfo(dtype).eps:
                    where = f"{dtype.__name__} {found.shape} on {backend}"
                    failures.append(f"FAILED {name}, {where}: relative error {error:.1e}")
    armnorm.set_backend(chosen)
    return checks, failures
