"""A contiguous row's bits depend on that row and the parameters alone."""

import ctypes
import importlib.util

import numpy as np
import pytest

import armnorm

from support import (
    OPERATIONS,
    assert_same_bits,
    every_operation,
    float_type,
    hard_rows,
    misaligned,
    normal,
    parameters,
    run,
)

pytestmark = pytest.mark.usefixtures("backend")


@every_operation
def test_batch_position_neighbours_and_address(operation, dtype):
    for length in (3, 8, 14, 53, 1100):
        x, given = hard_rows(length, dtype), parameters(length, dtype)
        alone = np.concatenate([run(operation, row[None], *given) for row in x])
        picks = np.random.default_rng(length).integers(len(x), size=150 if length < 100 else 30)
        batch = x[picks]
        batch[7] = np.nan
        others = np.arange(len(batch)) != 7
        assert_same_bits(run(operation, batch, *given)[others], alone[picks][others])
        for rows in (2, 3, 4, 5, 9):
            assert_same_bits(run(operation, x[:rows], *given), alone[:rows])
        assert_same_bits(run(operation, x[[0, -1] * 4], *given), alone[[0, -1] * 4])
        moved = [
            misaligned(array, offset) for array, offset in zip((x, *given), (1, 2, 7), strict=True)
        ]
        assert_same_bits(run(operation, *moved, out=misaligned(x, 3)), alone)


@pytest.mark.parametrize("operation", ["layer_norm", "l2"])
def test_runs_of_like_rows(operation, dtype):
    """After a batch of one kind the kernels expect more of it. Each run ends in a surprise."""
    length = 520  # four rows to a batch
    x, given = hard_rows(length, dtype), parameters(length, dtype)
    x = np.vstack([x, -x[6], normal((5, length), dtype, np.linspace(0.9, 1.5, 5)[:, None])])
    alone = np.concatenate([run(operation, row[None], *given) for row in x])
    for before in (2, 6):  # mean/std = 3, and zeros
        picks = np.concatenate([[before] * 8 + [row] * 4 for row in range(len(x))])
        assert_same_bits(run(operation, x[picks], *given), alone[picks])


@pytest.mark.parametrize("function", [armnorm.layer_norm, armnorm.rms_norm])
def test_own_parameters_give_the_bits_of_shared_ones(function, dtype):
    for length in [*range(1, 18), 40, 101]:
        x = hard_rows(length, dtype)
        weight, bias = parameters(x.shape, dtype)
        alone = [function(*row) for row in zip(x, weight, bias, strict=True)]
        assert_same_bits(function(x, weight, bias), np.array(alone))


@pytest.mark.parametrize("length", [1, 2])
def test_enough_short_rows_to_pass_for_columns(length, dtype):
    x, given = normal((300, length), dtype) / 100, parameters(length, dtype)
    alone = np.array([armnorm.rms_norm(row, *given) for row in x])
    assert_same_bits(armnorm.rms_norm(x, *given), alone)


@pytest.mark.parametrize("operation", ["layer_norm", "rms_norm", "l1", "l2", "max"])
@pytest.mark.parametrize(
    "name", ["float16", pytest.param("bfloat16", marks=pytest.mark.needs("ml_dtypes"))]
)
def test_16_bit_types_change_nothing_but_the_last_rounding(operation, name):
    dtype = float_type(name)
    for length in (3, 15, 23, 600, 1100):  # the last is too long to be kept as float32
        x, given = normal((6, length), dtype, np.arange(6)[:, None] // 4 * 9), parameters(length)
        wide = run(operation, x.astype(np.float32), *given)
        assert_same_bits(run(operation, x, *given, out=np.empty_like(wide)), wide)
        assert_same_bits(run(operation, x, *given), wide.astype(dtype))


def test_contiguous_rows_of_windows_and_broadcasts():
    windows = np.lib.stride_tricks.sliding_window_view(normal(200), 64)
    right = armnorm.layer_norm(windows.copy())
    assert_same_bits(armnorm.layer_norm(windows), right)
    assert_same_bits(armnorm.layer_norm(windows.T, axis=0).T, right)
    twice = np.broadcast_to(windows.copy().T, (2, *windows.T.shape))
    assert_same_bits(armnorm.layer_norm(twice, axis=1)[1].T, right)


def test_a_neighbour_does_not_change_the_sign_of_a_zero():
    x = np.zeros((2, 64), np.float32)
    x[0, [0, 1, 2, 8]] = 1, -1e-45, -0.0, -1  # its mean is -0, and the flat row takes step 2
    assert_same_bits(armnorm.layer_norm(x)[:1], armnorm.layer_norm(x[:1]))


def test_statistics_do_not_depend_on_the_batch(dtype):
    for length in (8, 53):
        x = hard_rows(length, dtype)
        alone = zip(*(armnorm.matrix_norm_row(row[None]) for row in x), strict=True)
        for together, parts in zip(armnorm.matrix_norm_row(x), alone, strict=True):
            assert_same_bits(together, np.concatenate(parts))


@pytest.mark.parametrize("shape", [(1700, 400), (2, 340_001), (1, 680_000)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_thread_count(shape, order):
    """A job gets a thread for each 2**17 elements, so these get all five."""
    x = np.asarray(normal(shape, mean=np.arange(shape[0])[:, None] % 3 * 9), order=order)
    given = parameters(shape[1])
    for operation in OPERATIONS:
        armnorm.set_num_threads(1)
        right = run(operation, x, *given)
        for threads in (2, 5):
            armnorm.set_num_threads(threads)
            assert_same_bits(run(operation, x, *given), right)


@pytest.mark.parametrize(
    ("type_name", "length"), [("float32", 1040), ("float32", 1028), ("float16", 104)]
)
def test_arrays_beyond_the_cache(type_name, length):
    """These take other batches and prefetch, and on x86-64 are written around the cache."""
    rows, given = hard_rows(length, np.dtype(type_name))[:7], parameters(length)
    rows = np.vstack([rows, normal((54, length), rows.dtype)])
    copies = (16 << 20) // rows.nbytes + 1
    right = np.tile(armnorm.layer_norm(rows, *given), (copies, 1))
    assert_same_bits(armnorm.layer_norm(np.tile(rows, (copies, 1)), *given), right)


def test_thread_count_in_statistics_and_pictures():
    x, given = normal((1, 8, 50_000), mean=5), parameters(8)
    channels_last = x.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    results = []
    for threads in (1, 3):
        armnorm.set_num_threads(threads)
        results.append([
            armnorm.group_norm(x, 1, *given),
            armnorm.group_norm(channels_last, 2, *given),
            *armnorm.layer_norm(x, *given, axis=1, return_stats=True),
            *armnorm.matrix_norm_row(x.reshape(-1, 100)),
        ])  # fmt: skip
    for a, b in zip(*results, strict=True):
        assert_same_bits(a, b)


@pytest.mark.parametrize(
    "type_name", ["float16", pytest.param("bfloat16", marks=pytest.mark.needs("ml_dtypes"))]
)
@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 3), 1), ((1, 12), 1), ((1, 100), 1), ((40, 40), 0)]
)
def test_a_16_bit_result_is_the_float32_one_rounded_whatever_the_parameters(type_name, shape, axis):
    """A weight that float32 cannot hold has the row computed in double. These biases are just over
    a tie of the 16-bit type, and float32 rounds them onto it."""
    half = float_type(type_name)
    tie = 1 + 2.0 ** -(11 if type_name == "float16" else 8)
    x, weight, bias = normal(shape), np.full(shape[axis], 1e-60), np.full(shape[axis], tie + 2**-40)
    wide = armnorm.layer_norm(x, weight, bias, axis=axis)
    narrow = armnorm.layer_norm(x, weight, bias, axis=axis, out=np.empty(shape, half))
    assert (wide == tie).all()
    assert_same_bits(narrow, wide.astype(half))


def test_the_c_entry_points_are_the_code_that_python_runs():
    library = ctypes.CDLL(importlib.util.find_spec("armnorm._kernels").origin)
    epsilon = float(np.float32(1e-5))

    def call(function, *arrays, shape):
        addresses = [ctypes.c_void_p(None if a is None else a.ctypes.data) for a in arrays]
        function(*addresses, ctypes.c_float(epsilon), *map(ctypes.c_size_t, shape))

    for length in (8, 100, 140_000):
        x, (scale, bias) = hard_rows(length, np.dtype("float32"))[:6], parameters(length)
        found = [np.empty_like(x), np.empty(6, np.float32), np.empty(6, np.float32)]
        call(library.armnorm_matrix_norm_row, x, scale, bias, *found, shape=x.shape)
        for a, b in zip(found, armnorm.matrix_norm_row(x, scale, bias), strict=True):
            assert_same_bits(a, b)
        call(library.armnorm_rms_norm_row, x, None, found[0], shape=x.shape)
        assert_same_bits(found[0], armnorm.rms_norm(x, eps=epsilon))
    call(library.armnorm_matrix_norm_row, None, None, None, None, *found[1:], shape=(6, 0))
    assert np.isnan(found[1:]).all()
