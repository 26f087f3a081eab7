"""Results and sums whose type is not x's: quantised bytes, and a float32 stream."""

import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import armnorm

from reference import assert_statistics, assert_within_bound
from support import (
    OPERATIONS,
    assert_same_bits,
    float_type,
    hard_rows,
    normal,
    parameters,
    run,
)

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_bytes_are_the_float32_result_rounded(kind, dtype):
    limits = np.iinfo(kind)
    for operation, length, order in itertools.product(OPERATIONS, [5, 12, 77], "CF"):
        x = np.asarray(hard_rows(length, dtype), order=order)
        x[1, 0] = np.nan
        weight, bias = (90 * p for p in parameters(length))
        wide = run(operation, x, weight, bias, out=np.empty_like(x, np.float32))
        right = np.clip(np.rint(np.nan_to_num(wide)), limits.min, limits.max).astype(kind)
        assert_same_bits(run(operation, x, weight, bias, out=np.full_like(x, 7, kind)), right)


def test_ties_saturation_and_nan():
    bias = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -128.6, 255.5, 3e9, -np.inf, np.nan] * 3)
    for kind, right in [
        ("i1", [0, 2, 2, 0, -2, 127, -128, 127, 127, -128, 0]),
        ("u1", [0, 2, 2, 0, 0, 128, 0, 255, 255, 0, 0]),
    ]:
        for out in (np.empty(33, kind), np.empty(66, kind)[::-2]):
            assert armnorm.layer_norm(np.zeros(33, "f4"), None, bias, out=out).tolist() == right * 3


def test_per_row_quantisation_in_one_call():
    for x in ([-2, -8], np.float32([-2, -8]), np.float16([-2, -8])):
        table = np.empty(2, np.int8)
        y, norm = armnorm.lp_normalize(x, np.inf, scale=127, out=table, return_norm=True)
        assert (y is table, y.tolist(), norm.tolist()) == (True, [-32, -127], [8])
    x = normal((50, 384))
    y = armnorm.lp_normalize(x, np.inf, scale=127, out=np.empty(x.shape, np.int8))
    assert (np.abs(y).max(1) == 127).all()


@pytest.mark.parametrize(("p", "kind"), [(1, "l1"), (2, "l2"), (np.inf, "max")])
def test_scale(p, kind, dtype):
    for length, order, scale in itertools.product([6, 70], "CF", [127, -0.1, 0, 1e30, 1e-60, 1e60]):
        x = np.asarray(hard_rows(length, dtype), order=order)
        y, norm = armnorm.lp_normalize(x, p, scale=scale, return_norm=True)
        assert_within_bound(y, kind, x, scale, eps=0)
        assert_statistics(kind, x, eps=0, norm=norm)
    assert not armnorm.lp_normalize(np.zeros(40, dtype), p, scale=1e300).any()


def test_any_real_number_is_an_eps_or_a_scale():
    x = normal((2, 6), float)
    for number in (10**30, Fraction(1, 3), Decimal("0.25"), np.uint8(2), np.longdouble(0.5)):
        assert_within_bound(armnorm.layer_norm(x, eps=number), "layer", x, eps=float(number))
        assert_within_bound(armnorm.lp_normalize(x, scale=number), "l2", x, float(number), eps=0)
        assert_same_bits(
            armnorm.matrix_norm_row(x, epsilon=number)[0],
            armnorm.layer_norm(x, eps=np.float32(float(number))),
        )
    for name in ("eps", "scale"):
        for number in (10**400, np.inf, np.nan):
            with pytest.raises(ValueError, match=f"{name} must be finite"):
                armnorm.lp_normalize(x, **{name: number})
    for scale in (None, "2", [1.0, 2.0], 1j):
        with pytest.raises(TypeError, match="scale must be a real number"):
            armnorm.lp_normalize(x, scale=scale)


def test_a_float32_stream_holds_what_float16_cannot():
    x, residual = np.float16([20000, 1, 2, 3]), np.float16([50000, 1, 2, 3])
    assert np.isnan(armnorm.add_rms_norm(x, residual)[0]).all()
    y, total = armnorm.add_rms_norm(x, residual, sum_out=np.empty(4, np.float32))
    assert total[0] == np.float32(x[0]) + np.float32(residual[0])
    assert (y.dtype, y[0]) == (np.float16, 2)


@pytest.mark.parametrize(
    "name",
    [
        "float16",
        "float32",
        "float64",
        pytest.param("bfloat16", marks=pytest.mark.needs("ml_dtypes")),
    ],
)
def test_a_stream_of_any_type_in_place(dtype, name):
    stream_type = float_type(name)
    for length, kind in itertools.product([7, 16, 100, 1100], ["layer", "rms"]):
        x, stream = normal((9, length), dtype), normal((9, length), stream_type, 1, seed=3)
        wide = float if 8 in (x.itemsize, stream.itemsize) else np.float32
        right, weight = x.astype(wide) + stream.astype(wide), normal(length)
        y, total = getattr(armnorm, f"add_{kind}_norm")(x, stream, weight, sum_out=stream)
        assert total is stream
        if wide is np.float32 or name != "bfloat16":  # ml_dtypes rounds a double twice
            assert_same_bits(total, right.astype(stream_type))
        np.testing.assert_allclose(total.astype(float), right, 2.0**-8)
        plain = getattr(armnorm, f"{kind}_norm")(total, weight, out=np.empty_like(x))
        assert_same_bits(y, plain)


@pytest.mark.needs("ml_dtypes")
def test_the_total_holds_both_types():
    bfloat16 = float_type("bfloat16")
    y, total = armnorm.add_rms_norm(np.float16([20000, 1]), np.float32([50000, 1]))
    assert (y.dtype, total.dtype, total.tolist()) == (np.float16, np.float32, [70000, 2])
    assert np.allclose(y, [1.414, 0], atol=1e-3)
    y, _ = armnorm.add_layer_norm(np.zeros(3, bfloat16), np.float32([300, 300.4, 300.8]))
    assert y.dtype == bfloat16
    assert np.allclose(y.astype(float), [-1.22, 0, 1.22], atol=0.01)

    for first, second, both in [
        ("f2", bfloat16, "f4"),
        (bfloat16, "f2", "f4"),
        (bfloat16, "i1", bfloat16),
        ("f2", ">f2", "f2"),
        ("f2", "u2", "f4"),
        ("f4", "f2", "f4"),
        ("f4", "i4", "f8"),
        ("i1", "f2", "f8"),
    ]:
        assert armnorm.add_rms_norm(np.ones(2, first), np.ones(2, second))[1].dtype == both


WITH_DTYPE = {
    "layer_norm": armnorm.layer_norm,
    "rms_norm": armnorm.rms_norm,
    "gated_rms_norm": lambda x, **o: armnorm.gated_rms_norm(x, x, norm_before_gate=True, **o),
    "lp_normalize": lambda x, **o: armnorm.lp_normalize(x, scale=100, **o),
    "group_norm": lambda x, **o: armnorm.group_norm(x, 2, **o),
    "instance_norm": armnorm.instance_norm,
    "standardize": lambda x, **o: armnorm.standardize(x, axis=-1, **o),
}
every_function_with_dtype = pytest.mark.parametrize("function", WITH_DTYPE.values(), ids=WITH_DTYPE)


@every_function_with_dtype
def test_dtype_gives_what_an_out_of_that_type_would(function, dtype):
    spellings = [dtype, dtype.type, "f4", float, np.dtype(">f4"), np.int8, "uint8", np.float16]
    for x in (normal((2, 4, 9), dtype), (normal((9, 4, 2)) * 99).astype(np.int16).T):
        for wanted in spellings * 2:
            y = function(x, dtype=wanted)
            assert_same_bits(y, function(x, dtype=wanted, out=np.empty_like(x, wanted)))
            assert_same_bits(y, function(x, out=np.empty_like(x, wanted)))
            assert y.flags.f_contiguous == x.flags.f_contiguous


@every_function_with_dtype
def test_a_dtype_that_a_result_cannot_have(function):
    x, out = normal((2, 4, 9)), np.zeros((2, 4, 9), np.float32)
    function(x, dtype=np.float32, out=out.copy())
    for wanted in (np.int32, bool, complex, np.longdouble, "U3", object):
        with pytest.raises(TypeError, match=r"^dtype is .*; it must be float16, .* or uint8"):
            function(x, dtype=wanted)
    for wanted in ("real", 3, x):
        with pytest.raises(TypeError, match=r"(?s)^dtype is .*which NumPy does not know"):
            function(x, dtype=wanted)
    with pytest.raises(TypeError, match=r"^dtype is float64, but out has dtype float32"):
        function(x, dtype=np.float64, out=out)
    assert not out.any()


def test_the_statistics_of_small_integers_have_the_type_that_they_were_computed_in():
    for kind, wanted, statistics in [
        ("i2", None, "f8"),
        ("i2", "f4", "f4"),
        ("?", "f2", "f4"),
        ("i4", "f4", "f8"),
    ]:
        _, mean, _ = armnorm.layer_norm(np.arange(2).astype(kind), dtype=wanted, return_stats=True)
        assert (mean.dtype, mean[0]) == (statistics, 0.5)
