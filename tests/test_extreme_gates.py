"""Gates and weights at which a part of the formula overflows or underflows, though y does not.

The right values come from `decimal`, whose exponents have room for every product."""

import itertools
from decimal import Decimal
from functools import cache

import numpy as np
import pytest

import armnorm

from reference import FORMATS, error_units, units
from support import LAYOUTS, assert_same_bits, flushes_subnormals, normal

pytestmark = pytest.mark.usefixtures("backend")

BOUND = 48
both_functions = pytest.mark.parametrize("function", ["silu", "sigmoid"])


@cache
def activated(function, gate):
    gate = Decimal(gate)
    power = (-min(abs(gate), Decimal(10_000))).exp()
    return (gate if function == "silu" else 1) * (1 if gate > 0 else power) / (1 + power)


def gates_of(dtype):
    """From closed to wide open, through each place where the kernel changes its way."""
    bits, lowest, largest = FORMATS[dtype.name]
    far = [-79.9, -80, -80.1, -88, -104, -139.9, -140.1, -170, -190, -199, -201, -699, -701, -745]
    gates = [-largest, -1e4, -2021, -1450, -1361, -1359, *far, -30, -1, 0, 1, 79, 81, 3e3, 6e4]
    tiny = [] if flushes_subnormals(dtype) else [2.0**lowest, -3 * 2.0 ** (lowest - bits)]
    return np.array([*gates, largest / 8, *tiny]).astype(dtype)


def magnitudes_of(dtype):
    bits, lowest, largest = FORMATS[dtype.name]
    tiny = [] if flushes_subnormals(dtype) else [2.0**lowest, 7 * 2.0 ** (lowest - bits)]
    return np.array([largest, -(largest**0.5), 1, -1e-3, 2.0 ** (lowest // 2), 0, *tiny]).astype(
        dtype
    )


def assert_gated_after(y, x, gate, weight, eps, function="silu"):
    """One row is within the contract's bound, with the gate as part of the weight."""
    bits, lowest, largest = FORMATS[y.dtype.name]
    e, t = (+Decimal(unit) for unit in units(x))  # + drops the digits beyond the 28th
    x = [Decimal(float(value)) for value in x]
    mean_square = sum(value**2 for value in x) / len(x)
    rstd = 1 / (mean_square + Decimal(eps)).sqrt()
    rms = mean_square.sqrt() * rstd
    half_ulp, least = Decimal(2) ** -(bits + 1), Decimal(2) ** lowest
    flushes = flushes_subnormals(y.dtype)
    for found, value, g, w in zip(y.astype(float), x, gate, weight, strict=True):
        factor = Decimal(float(w)) * activated(function, float(g))
        right = value * rstd * factor
        allowed = BOUND * e * (abs(factor) * (abs(value * rstd) + rms + t) + t)
        allowed += max(abs(right), least) * half_ulp
        if flushes:
            allowed += (
                t
                * (1 + abs(activated(function, float(g))) * (1 + abs(Decimal(float(w)))))
                * (g <= 80)
                + t
            )
        if np.isinf(found):
            assert right * int(np.sign(found)) + allowed >= largest, (value, g, w)
        else:
            assert abs(Decimal(found) - right) <= allowed, (value, g, w)


def test_gates_whose_silu_underflows():
    x, gate = np.float32([1, 2, 3, 4]), np.full(4, -88, "f4")
    y = armnorm.gated_rms_norm(x, gate, norm_before_gate=False, eps=0)
    assert y.tolist() == pytest.approx([-0.3651484, -0.7302967, -1.0954451, -1.4605935], rel=1e-6)
    y = armnorm.gated_rms_norm(x, gate, np.full(4, 1e37, "f4"), norm_before_gate=True, eps=0)
    assert y.tolist() == pytest.approx([-1.945529, -3.891057, -5.836586, -7.782115], rel=2e-6)


@both_functions
def test_every_gate_with_every_weight_after_the_norm(function, dtype):
    pairs = itertools.product(gates_of(dtype), magnitudes_of(dtype))
    gate, weight = np.array(list(pairs), dtype).T.copy()
    x = normal(len(gate), dtype)
    # In the second, eps makes z so small that even ordinary weights take it below the normals.
    small = (x.astype(float) * 2.0 ** (FORMATS[dtype.name][1] + 12)).astype(dtype)
    for row, eps in [(x, 0), (small, 2.0**24)][: 1 if flushes_subnormals(dtype) else 2]:
        y = armnorm.gated_rms_norm(
            row, gate, weight, norm_before_gate=True, gate_activation=function, eps=eps
        )
        assert_gated_after(y, row, gate, weight, eps, function)


@pytest.mark.parametrize("length", [3, 8, 21])
@pytest.mark.parametrize("layout", ["C", "Fortran", "spaced"])
@pytest.mark.parametrize("name", ["float32", "float64"])
def test_short_rows_and_columns_in_place(name, layout, length):
    dtype = np.dtype(name)
    gate, weight = (
        np.resize(gates_of(dtype), (13, length)),
        np.resize(magnitudes_of(dtype)[::-1], length),
    )
    weight[0] = FORMATS[name][2]
    x = normal(gate.shape, dtype)
    given = [LAYOUTS[layout](x.copy()), LAYOUTS[layout](gate.copy())]
    y = armnorm.gated_rms_norm(*given, weight, norm_before_gate=True, eps=0)
    for row in range(len(x)):
        assert_gated_after(y[row], x[row], gate[row], weight, 0)
    for which in range(2):
        given = [LAYOUTS[layout](x.copy()), LAYOUTS[layout](gate.copy())]
        armnorm.gated_rms_norm(*given, weight, norm_before_gate=True, eps=0, out=given[which])
        assert_same_bits(given[which].copy(), y.copy())


@both_functions
def test_every_gate_before_the_norm(function, dtype):
    """Each row has one gate and one magnitude of x. Those whose products are normal are checked."""
    compute_type = np.float64 if dtype == np.float64 else np.float32
    limits, rows = np.finfo(compute_type), []
    for g, size in itertools.product(gates_of(dtype), magnitudes_of(dtype)):
        x = (np.array([0.5, 0.7, 1]) * float(size)).astype(dtype).astype(float)
        products = [float(Decimal(value) * activated(function, float(g))) for value in x]
        if float(limits.tiny) <= abs(products[0]) and abs(products[-1]) <= float(limits.max):
            rows.append([x, [float(g)] * 3, products])
    x, gate, products = np.tile(rows, 13).swapaxes(0, 1)
    assert (gate[:, 0] < -87).sum() >= 2
    y = armnorm.gated_rms_norm(
        x.astype(dtype), gate.astype(dtype), norm_before_gate=False, gate_activation=function, eps=0
    )
    assert error_units(y, "rms", products.astype(compute_type), eps=0) <= BOUND


def test_an_extreme_gate_changes_no_bit_of_its_neighbours(dtype):
    x, gate = normal((3, 100), dtype), (normal((3, 100), seed=1) * 9).astype(dtype)
    right = armnorm.gated_rms_norm(x, gate, x[0], norm_before_gate=True)
    for extreme in (-100, 1e4, -np.inf, np.inf, np.nan):
        gate[:, ::7] = extreme
        y = armnorm.gated_rms_norm(x, gate, x[0], norm_before_gate=True)
        assert_same_bits(np.delete(y, np.s_[::7], 1), np.delete(right, np.s_[::7], 1))


def test_infinite_gates(dtype):
    gate = np.tile([-np.inf, np.inf, np.nan, 0], 10).astype(dtype)
    y = armnorm.gated_rms_norm(-np.ones_like(gate), gate, norm_before_gate=True)
    np.testing.assert_array_equal(y.astype(float), np.tile([0, -np.inf, np.nan, 0], 10))
    y = armnorm.gated_rms_norm(
        -np.ones_like(gate), gate, norm_before_gate=True, gate_activation="sigmoid", eps=0
    )
    np.testing.assert_allclose(y.astype(float), np.tile([0, -1, np.nan, -0.5], 10), rtol=1e-6)
