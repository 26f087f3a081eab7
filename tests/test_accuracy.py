"""The contract's bound, for each operation, type and backend."""

import itertools

import numpy as np
import pytest

import armnorm

from reference import FORMATS, assert_statistics, assert_within_bound
from support import (
    ACTIVATIONS,
    OPERATIONS,
    assert_same_bits,
    check,
    every_operation,
    float_type,
    flushes_subnormals,
    hard_rows,
    normal,
    operations_of,
    parameters,
    run,
)

pytestmark = pytest.mark.usefixtures("backend")

BLOCK_EDGES = [edge + d for edge in (256, 512, 1024, 2048) for d in (-1, 0, 1, 15, 17)]
LONG_ROW = 1 << 17


@pytest.mark.parametrize("operation", ["layer_norm", "rms_norm", "l1", "l2", "max"])
def test_every_short_length_and_block_edge(operation, dtype):
    for length in [*range(1, 131), *BLOCK_EDGES]:
        x = normal((7, length), dtype, np.array([[0], [0], [3], [0], [0], [0], [50]]), seed=length)
        check(operation, x, *parameters(length, dtype))


@pytest.mark.parametrize("length", [3, 8, 13, 64, 100, 600])
def test_every_batch_size_and_choice_of_parameters(length):
    weight, bias = parameters(length)
    for rows, w, b in itertools.product([*range(1, 10), 65, 133], [None, weight], [None, bias]):
        x = normal((rows, length), seed=rows)
        y, mean, variance = armnorm.matrix_norm_row(x, w, b)
        assert_within_bound(y, "layer", x, w, b, eps=float(np.float32(1e-5)))
        assert_statistics("layer", x, mean=mean, variance=variance)
        assert mean.shape == variance.shape == (rows,)
        check("rms_norm", x, w)


@every_operation
def test_hard_rows_as_rows_and_as_columns(operation, dtype):
    for length, eps in itertools.product([2, 11, 77, 1100], [0.0, 1e-5]):
        x = hard_rows(length, dtype)
        for layout in (x, np.asfortranarray(x)):
            assert check(operation, layout, *parameters(length, dtype), eps=eps).dtype == dtype


@pytest.mark.parametrize("outlier", [1100, 3000, -1e4, 6e4])
def test_off_centre_rows_whose_sample_misleads(outlier, dtype):
    """The first centre comes from a few elements at even distances. Here all are outliers."""
    x = normal((12, 4096), dtype, 1000)
    x[:, (np.arange(4096) + 8) % 512 < 16] = outlier
    y, mean, inv_std = armnorm.layer_norm(x, return_stats=True)
    assert_within_bound(y, "layer", x, None, None, eps=1e-5)
    assert_statistics("layer", x, mean=mean, inv_std=inv_std, eps=1e-5)
    assert_same_bits(y, np.array([armnorm.layer_norm(row) for row in x]))


@pytest.mark.parametrize("order", "CF")
def test_short_rows_with_any_mean_or_an_outlier_first(order):
    """These are centred on their first element, or as columns on an unchecked mean."""
    for length in range(1, 22):
        x = normal((120, length), mean=np.logspace(-1, 7, 120)[:, None], seed=length)
        x[::3, 0] *= 1000
        check("layer_norm", np.asarray(x, order=order), eps=0.0)


@pytest.mark.parametrize("order", "CF")
def test_values_too_small_to_square_are_not_taken_for_zeros(order):
    for length, eps in itertools.product([2, 8, 30, 600], [0.0, 1e-5]):
        x = np.zeros((140, length), np.float32, order=order)
        x[70, :2], x[-2, -1], x[-1] = (1e-30, -1e-30), 1e-30, 1e-30
        for operation in ("layer_norm", "rms_norm", "l1", "l2", "max"):
            check(operation, x, eps=eps)


def test_hard_rows_with_one_parameter_or_none(dtype):
    x = hard_rows(45, dtype)
    weight, bias = parameters(45, dtype)
    for layout, w, b in itertools.product([x, np.asfortranarray(x)], [None, weight], [None, bias]):
        check("layer_norm", layout, w, b)
        check("group_norm", layout, w, b)


@pytest.mark.parametrize("eps", [0.0, 1e-5, 5e-324, 1e-60, 100.0, 1e39, 1.7e308])
def test_statistics_and_every_size_of_eps(dtype, eps):
    for length, order in itertools.product([9, 600], "CF"):
        x = np.asarray(hard_rows(length, dtype), order=order)
        y, mean, inv_std = armnorm.layer_norm(x, eps=eps, return_stats=True)
        assert mean.shape == inv_std.shape == (len(x), 1)
        assert_statistics("layer", x, eps=eps, mean=mean, inv_std=inv_std)
        variance = armnorm.matrix_norm_row(x)[2]
        assert_statistics("layer", x, flushed=flushes_subnormals(dtype), variance=variance)
        results = [("layer", y), ("rms", armnorm.rms_norm(x, eps=eps))]
        for p in (1, 2):
            y, norm = armnorm.lp_normalize(x, p, eps=eps, return_norm=True)
            assert_statistics(f"l{p}", x, norm=norm)
            results.append((f"l{p}", y))
        for kind, y in results:
            if eps < 1e30 or not flushes_subnormals(np.dtype("float32")):
                assert_within_bound(y, kind, x, eps=eps)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_every_magnitude(name):
    dtype, (bits, lowest, _) = np.dtype(name), FORMATS[name]
    powers = np.arange(lowest - bits, -lowest - 3, 1 if name == "float32" else 7)[:, None]
    for mean in (0, 20):
        x = np.ldexp(normal((len(powers), 40), np.float64, mean), powers).astype(dtype)
        for operation in ("layer_norm", "rms_norm", "l1", "l2", "max"):
            check(operation, x, eps=0.0)


def test_rows_of_subnormals():
    """32-bit NEON takes them for zeros."""
    tiny = np.float32([3e-40, 4e-40])
    np.testing.assert_allclose(armnorm.lp_normalize(tiny), [0.6, 0.8], 1e-5)
    np.testing.assert_allclose(armnorm.layer_norm(np.float32([2e-38, 3e-38]), eps=0), [-1, 1], 1e-6)
    np.testing.assert_allclose(armnorm.rms_norm(tiny, eps=1e-6), tiny * np.float64(1000), 1e-6)

    ones = np.ones(2, np.float32)
    gated = armnorm.gated_rms_norm(tiny, 30 * ones, norm_before_gate=False, eps=0)
    np.testing.assert_allclose(gated, np.sqrt(2) * np.array([0.6, 0.8]), 1e-5)
    y, total = armnorm.add_rms_norm(np.float32([1, 4e-40]), np.float32([-1, 0]), eps=0)
    np.testing.assert_allclose([y, total], [[0, np.sqrt(2)], [0, tiny[1]]], 1e-6)
    padded = np.float32([[5, 3e-40, 4e-40]] * 200)
    for x in (padded, np.asfortranarray(padded)):
        y = armnorm.standardize(x, axis=1, where=[[False, True, True]], fill=0)
        np.testing.assert_allclose(y, [[0, -1, 1]] * 200, 1e-6)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_long_rows(name):
    dtype = np.dtype(name)
    x = hard_rows(LONG_ROW + 37, dtype)[[0, 2, 4, 7, 10]]
    for operation in ("layer_norm", "l2"):
        check(operation, x, *parameters(x.shape[1], dtype))
    _, mean, inv_std = armnorm.layer_norm(x, return_stats=True)
    assert_statistics("layer", x, mean=mean, inv_std=inv_std)


@pytest.mark.parametrize("name", ["float32", "float64"])
@pytest.mark.parametrize("length", [4096, 100_000])
def test_rows_built_to_lose_low_bits(name, length):
    """After large terms, each small square is just under half a step of the running sum."""
    x = np.full((3, length), 0.99 * 2.0 ** (-(FORMATS[name][0] + 1) / 2))
    x[0, :32] = 1
    x[1, 0], x[1, 1:] = 1, x[1, 1:] / 32
    x[2] = 0.1  # equal terms round the same way every time
    x[2, ::2] *= -1
    for order, operation in itertools.product("CF", ["layer_norm", "rms_norm", "l1"]):
        check(operation, np.asarray(x, name, order=order), eps=0.0)


@pytest.mark.parametrize("path", ACTIVATIONS, ids=lambda path: path.stem)
def test_real_activations_within_4(path, dtype):
    with np.load(path) as data:
        x, weight, bias = data["x"].astype(dtype), data["weight"], data.get("bias")
        for layout in (x, np.asfortranarray(x)):
            check(str(data["op"]), layout, weight, bias, eps=float(data["eps"]), factor=4)


@every_operation
def test_flat_rows_give_exactly_the_bias(operation, dtype):
    kind, count, _ = OPERATIONS[operation]
    values = [0, -0.1, 1234.567, FORMATS[dtype.name][2], 1e-7] if kind == "layer" else [0, 0]
    for length, eps, order in itertools.product([1, 7, 300], [0.0, 1e-5], "CF"):
        x = np.array([[value] * length for value in values], np.float64, order=order).astype(dtype)
        weight, bias = parameters(length, dtype)
        y = run(operation, x, weight, bias, eps=eps)
        assert np.all(y == (bias if count == 2 else 0))


@every_operation
def test_nan_and_inf_spoil_their_own_row_only(operation, dtype):
    for length, order, bad in itertools.product([1, 6, 70], "CF", [np.nan, np.inf, -np.inf]):
        x = np.asarray(normal((6, length), dtype), order=order)
        clean = run(operation, x)
        x[1, 0] = x[4, -1] = bad
        y = run(operation, x)
        assert np.isnan(y[[1, 4]].astype(float)).all()
        assert_same_bits(y[[0, 2, 3, 5]], clean[[0, 2, 3, 5]])


def test_nan_and_inf_in_a_parameter_spoil_their_own_elements_only(dtype):
    widest_nan = np.uint32(0x7FFFFFFF).view(np.float32)  # rounding its payload up would give -0
    for length, order in itertools.product([7, 50], "CF"):
        x, (weight, bias) = np.asarray(hard_rows(length, dtype), order=order), parameters(length)
        clean = armnorm.layer_norm(x, weight, bias)
        weight[1], bias[2], weight[-1] = widest_nan, np.inf, np.nan
        y = armnorm.layer_norm(x, weight, bias)
        assert np.isnan(y[:, [1, -1]].astype(float)).all()
        assert np.all(y[:, 2] == np.inf)
        assert_same_bits(np.delete(y, [1, 2, -1], 1), np.delete(clean, [1, 2, -1], 1))


@pytest.mark.parametrize(
    "name", ["float16", pytest.param("bfloat16", marks=pytest.mark.needs("ml_dtypes"))]
)
def test_16_bit_conversions_are_exact_and_round_once(name):
    dtype = float_type(name)
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        values = np.unique(every.astype(np.float64)[np.isfinite(every.astype(np.float32))])
    if flushes_subnormals(dtype):
        values = values[np.abs(values) >= 2.0**-126]
    zeros = np.zeros(len(values), np.float32)
    assert np.array_equal(armnorm.layer_norm(zeros, None, values.astype(dtype)), values)  # y = bias

    below, above = values[:-1], values[1:]
    ties = (below + above) / 2
    even = np.where(below.astype(dtype).view(np.uint16) % 2 == 0, below, above)
    for wide in (np.float32, np.float64):
        if wide is np.float32 and flushes_subnormals(dtype):
            continue
        middle, out = ties.astype(wide), np.empty(len(ties), dtype)
        for bias, wanted in [
            (middle, even),
            (np.nextafter(middle, wide(-np.inf)), below),
            (np.nextafter(middle, wide(np.inf)), above),
        ]:
            armnorm.layer_norm(np.zeros_like(middle), None, bias, out=out)
            assert np.array_equal(out.astype(np.float64), wanted)


@pytest.mark.parametrize(
    "out_name",
    [
        "float16",
        "float32",
        "float64",
        pytest.param("bfloat16", marks=pytest.mark.needs("ml_dtypes")),
    ],
)
def test_out_of_another_type(dtype, out_name):
    for operation, order in itertools.product(OPERATIONS, "CF"):
        x = np.asarray(hard_rows(45, dtype), order=order)
        out = np.empty_like(x, float_type(out_name))
        check(operation, x, *parameters(45), out=out)


def test_parameters_of_another_type_keep_their_precision(dtype):
    x = normal((3, 40), dtype)
    for weight_type, bias_type in [
        ("f4", "f4"),
        ("f8", "f2"),
        ("i4", "f8"),
        ("?", ">f4"),
        ("f2", "f2"),
    ]:
        weight, bias = normal(40, weight_type, 3), normal(40, bias_type)
        assert check("layer_norm", x, weight, bias).dtype == dtype
        check("layer_norm", x, weight, bias, out=np.empty(x.shape, np.float32))


def test_float64_parameters_beyond_float32s_range():
    x = np.float32([[1e-20, -1e-20, 0, 3e-20], [5, 5, 5, 5]])
    weight, bias = np.array([1e45, -1e50, 1e300, 1e-60]), np.ones(4)
    y = check("layer_norm", x, weight, bias)
    assert y[1].tolist() == [1] * 4
    assert_same_bits(armnorm.LayerNorm(weight, bias)(x), y)


@pytest.mark.parametrize("operation", operations_of("layer", "rms", "l2"))
def test_integers_and_booleans_become_float64(operation):
    for kind in ("?", "u1", "i2", ">i4", "i8"):
        assert check(operation, np.arange(60).reshape(3, 20).astype(kind)).dtype == np.float64


@pytest.mark.parametrize("name", ["layer", "rms"])
def test_total_is_the_rounded_sum_and_y_its_plain_norm(name, dtype):
    add, plain = getattr(armnorm, f"add_{name}_norm"), getattr(armnorm, f"{name}_norm")
    for shape, residual_type, order in itertools.product(
        [(5, 9), (2, 37, 100)], [dtype, "f4", "f8"], "CF"
    ):
        x = np.asarray(normal(shape, dtype), order=order)
        residual, weight = normal(shape, residual_type, 2, seed=3), normal(shape[-1])
        y, total = add(x, np.asarray(residual, order=order), weight)
        assert (y.dtype, total.dtype) == (dtype, (x + residual).dtype)
        assert y.strides == x.strides
        assert total.flags[order + "_CONTIGUOUS"]
        both = x.astype(np.float64) + residual.astype(np.float64)
        if residual.dtype == dtype:
            assert_same_bits(total, both.astype(dtype))
        step = 2.0 ** -FORMATS[total.dtype.name][0]
        assert np.all(
            np.abs(total.astype(np.float64) - both)
            <= 0.5001 * step * np.maximum(np.abs(both), 1e-4)
        )
        assert_within_bound(y, name, total, weight)
        if order == "C":
            assert_same_bits(y, plain(total, weight, out=np.empty_like(y)))
