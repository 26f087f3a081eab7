"""Parameters that broadcast, and statistics of groups."""

import itertools
import tracemalloc

import numpy as np
import pytest

import armnorm

from reference import assert_statistics, assert_within_bound
from support import assert_same_bits, hard_rows, normal, parameters

pytestmark = pytest.mark.usefixtures("backend")


def shapes_that_broadcast(shape):
    return list(itertools.product(*[(1, size) for size in shape]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [-1, 1, (1, 2), (0, 2), (0, 1, 2)], ids=str)
def test_every_way_to_broadcast(axis, order):
    x = np.asarray(normal((3, 17, 20), mean=0.5), order=order)
    shapes = shapes_that_broadcast(x.shape)
    for weight_shape, bias_shape in [
        *zip(shapes, shapes, strict=True),
        *itertools.pairwise(shapes),
    ]:
        w, b = normal(weight_shape, seed=1), normal(bias_shape, np.float16, seed=2)
        assert_within_bound(armnorm.layer_norm(x, w, b, axis=axis), "layer", x, w, b, axis)
        assert_within_bound(armnorm.rms_norm(x, b, w, axis=axis), "rms", x, b, w, axis)


def test_adaptive_layer_norm_has_the_bits_of_each_sample_alone(dtype):
    for length in (3, 12, 40, 300):
        x, residual = hard_rows(length, dtype)[:16].reshape(2, 8, -1), normal((2, 8, length), dtype)
        for shape in [(2, 1, length), (2, 8, length), (2, 8, 1)]:
            w, b = parameters(shape, dtype)
            for norm in (armnorm.layer_norm, armnorm.rms_norm):
                y = norm(x, w, b)
                assert_within_bound(y, norm.__name__[:-5], x, w, b)
                for i, j in [(0, 0), (1, 2), (1, 7)]:
                    row = (slice(i, i + 1), slice(j, j + 1))
                    own = [np.broadcast_to(p, (2, 8, shape[2]))[row] for p in (w, b)]
                    assert_same_bits(norm(x[row], *own), y[row])
            y, total = armnorm.add_layer_norm(x / 2, residual, w, b)
            assert_same_bits(y, armnorm.layer_norm(total, w, b))


def test_a_parameter_that_repeats_along_a_row_has_the_bits_of_one_written_out():
    for shape in [(3, 64, 48), (2, 700, 3), (1, 3000, 48)]:
        x, w = normal(shape), normal((1, 1, shape[2]), np.float16)
        right = armnorm.layer_norm(x, np.broadcast_to(w[0], shape[1:]).astype("f4"), axis=(1, 2))
        for out in (None, np.empty_like(x, order="F")):
            assert_same_bits(armnorm.layer_norm(x, w, axis=(1, 2), out=out), right)


@pytest.mark.parametrize("shape", [(2, 17, 513), (1, 9, 1025), (1, 70, 2050)])
def test_long_runs_of_parameters_are_read_where_they_lie(shape, dtype):
    x, (weight, bias) = normal(shape, dtype), parameters((shape[0], 1, shape[2]))
    for given in [(weight, bias), (weight[:1], None), (None, bias)]:
        whole = [each if each is None else np.broadcast_to(each, shape).copy() for each in given]
        y = armnorm.layer_norm(x, *given, axis=(1, 2))
        assert_same_bits(y, armnorm.layer_norm(x, *whole, axis=(1, 2)))


def test_one_rows_huge_weight_does_not_change_anothers_bits():
    x, weight = normal((2, 3, 40)), normal((2, 3, 40), float)
    before = armnorm.layer_norm(x, weight)
    weight[1, 1, 0], x[1, 1] = 1e60, x[1, 1] * 1e-30
    y = armnorm.layer_norm(x, weight)
    assert_within_bound(y, "layer", x, weight)
    y[1, 1] = before[1, 1]
    assert_same_bits(y, before)


def test_scalars(dtype):
    x = normal((5, 40), dtype)
    for weight, bias in [
        (np.float64(2), np.float64(-1.5)),
        (np.float64(-3), np.float64(0.25)),
        (np.float32(0.3), np.array(7)),
        (np.float32(5), np.array(1)),
        (np.True_, np.float16(2)),
        (np.int8(-3), np.uint64(10**3)),
        (np.int8(4), np.uint64(3)),
        (dtype.type(2.5), dtype.type(-1)),
    ]:
        for given in (x, x[:, :5], x.T):
            assert_within_bound(
                armnorm.layer_norm(given, weight, bias), "layer", given, weight, bias
            )
            assert_within_bound(armnorm.rms_norm(given, weight, bias), "rms", given, weight, bias)


def test_a_rows_own_shape_and_the_channels():
    x, w = normal((4, 4, 4)), normal((4, 4), seed=1)
    y = armnorm.layer_norm(x, w, axis=(0, 1))  # a row's shape, and not x's last two axes
    assert_within_bound(y, "layer", x, w[:, :, None], axis=(0, 1))
    assert_within_bound(
        armnorm.layer_norm(x, w[0], axis=0), "layer", x, w[0, :, None, None], axis=0
    )
    assert_within_bound(armnorm.instance_norm(x, w), "layer", x, w[:, :, None])  # (N, C)
    assert_within_bound(armnorm.instance_norm(x, w[:, :1]), "layer", x, w[:, :1])  # (C, 1)
    assert_same_bits(armnorm.instance_norm(x, w[:1]), armnorm.instance_norm(x, w[0]))  # (1, C)
    pictures = normal((4, 4, 4, 4))
    right = armnorm.instance_norm(pictures, w[0])
    for shape in [(4, 1, 1), (1, 4, 1, 1), (1, 4)]:
        assert_same_bits(armnorm.instance_norm(pictures, w[0].reshape(shape)), right)
    y = armnorm.layer_norm(pictures, w[0].reshape(4, 1, 1), axis=1)
    assert_within_bound(y, "layer", pictures, w[0].reshape(4, 1, 1), axis=1)


@pytest.mark.parametrize(
    ("call", "x_shape", "weight_shape"),
    [
        (lambda x, w: armnorm.group_norm(x, 2, w), (7, 8, 8, 8), (8, 8)),
        (lambda x, w: armnorm.group_norm(x, 2, None, w), (2, 4, 4, 4), (4, 1)),
        (lambda x, w: armnorm.instance_norm(x, w), (2, 4, 5, 6), (4, 5, 6)),
        (lambda x, w: armnorm.layer_norm(x, w, axis=(0, 1)), (3, 4, 4), (4, 4)),
        (lambda x, w: armnorm.layer_norm(x, w, axis=(0, 1)), (4, 4, 4), (4, 1)),
        (lambda x, w: armnorm.rms_norm(x, w, axis=1), (2, 4, 4, 4), (4, 1)),
        (lambda x, w: armnorm.rms_norm(x, w, axis=(0, 2)), (1, 3, 4, 5), (4, 1)),
    ],
)
def test_equal_lengths_never_choose_a_reading(call, x_shape, weight_shape):
    x, w = normal(x_shape), normal(weight_shape)
    with pytest.raises(ValueError, match=f"all {x.ndim} dimensions"):
        call(x, w)
    w = w[(None,) * (x.ndim - w.ndim)]
    assert_same_bits(call(x, w), call(x, np.broadcast_to(w, x_shape).copy()))


@pytest.mark.parametrize("channels_last", [False, True])
def test_groups_with_parameters_by_sample_and_their_statistics(dtype, channels_last):
    for shape, groups in [((3, 6), 2), ((2, 6, 5), 6), ((3, 8, 9, 7), 2), ((2, 8, 9, 7), 1)]:
        x = normal(shape, dtype, mean=2)
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if channels_last else x
        for given in (shape[:2], (1, 1, *shape[2:]), shape):
            w, b = parameters(given, dtype)
            y, mean, inv_std = armnorm.group_norm(x, groups, w, b, return_stats=True)
            assert mean.shape == inv_std.shape == (len(x), groups)
            w, b = (p.reshape(given + (1,) * (x.ndim - p.ndim)) for p in (w, b))
            rows = [np.broadcast_to(a, shape).reshape(len(x), groups, -1) for a in (y, x, w, b)]
            assert_within_bound(rows[0], "layer", *rows[1:])
            assert_statistics("layer", rows[1], mean=mean, inv_std=inv_std)
        found = armnorm.instance_norm(x, return_stats=True)
        for a, b in zip(found, armnorm.group_norm(x, shape[1], return_stats=True), strict=True):
            assert_same_bits(a, b)


def test_statistics_of_empty_groups():
    for _ in range(2):
        y, mean, inv_std = armnorm.group_norm(np.empty((2, 6, 0), "f2"), 3, return_stats=True)
        assert (y.shape, mean.shape, mean.dtype) == ((2, 6, 0), (2, 3), np.float32)
        assert np.isnan([mean, inv_std]).all()
        assert armnorm.instance_norm(np.empty((2, 0, 5)), return_stats=True)[1].shape == (2, 0)
        assert armnorm.instance_norm(np.empty((0, 4, 5)), return_stats=True)[1].shape == (0, 4)


def test_as_many_axes_as_numpy_allows():
    rank = 64 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 32
    small, (w, b) = normal((2, 4, 3)), parameters(4, float)
    x = small.reshape(2, 4, *[1] * (rank - 3), 3)
    for call in [
        lambda x: armnorm.group_norm(x, 2, w, b),
        lambda x: armnorm.instance_norm(x, w, b),
        lambda x: armnorm.onnx.group_normalization(x, w[:2], b[:2], num_groups=2),
        lambda x: armnorm.layer_norm(x, w, b, axis=1, return_stats=True)[0],
        lambda x: armnorm.add_rms_norm(x, x, w[:3])[0],
    ]:
        assert_same_bits(call(x).reshape(small.shape), call(small))


@pytest.mark.parametrize("shapes", [[(), ()], [(70,), (70,)], [(3, 1, 1), (70,)], [(700, 1), ()]])
def test_a_long_rows_parameters_are_never_written_out(shapes):
    x = normal((3, 700, 70))
    scale, bias = (normal((*shape, 1), np.float16)[..., 0] for shape in shapes)
    tracemalloc.start()
    y = armnorm.onnx.layer_normalization(x, scale, bias, axis=0)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes
    assert_within_bound(y, "layer", x, scale, bias, (0, 1, 2), float(np.float32(1e-5)))
