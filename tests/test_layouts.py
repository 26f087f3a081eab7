"""Arrays as people have them: any axes, strides and addresses, and outputs that overlap inputs."""

import itertools

import numpy as np
import pytest

import armnorm

from reference import assert_statistics, assert_within_bound
from support import (
    LAYOUTS,
    OPERATIONS,
    assert_same_bits,
    check,
    every_layout,
    every_operation,
    misaligned,
    normal,
    parameters,
    run,
    spaced,
)

pytestmark = pytest.mark.usefixtures("backend")


@every_layout
def test_every_set_of_axes(layout):
    x = layout(normal((2, 5, 3, 19), mean=0.5))
    for axes in (c for count in range(5) for c in itertools.combinations(range(4), count)):
        weight, bias = parameters([size if a in axes else 1 for a, size in enumerate(x.shape)])
        y, mean, inv_std = armnorm.layer_norm(x, weight, bias, axis=axes, return_stats=True)
        assert_within_bound(y, "layer", x, weight, bias, axes)
        assert_statistics("layer", x, axes, mean=mean, inv_std=inv_std)
        assert mean.shape == tuple(1 if a in axes else size for a, size in enumerate(x.shape))
        assert_within_bound(
            armnorm.rms_norm(x, weight.ravel(), axis=axes[::-1]), "rms", x, weight, axis=axes
        )
        y, norm = armnorm.lp_normalize(x, axis=tuple(a - 4 for a in axes), return_norm=True)
        assert_within_bound(y, "l2", x, axis=axes, eps=0)
        assert_statistics("l2", x, axes, norm=norm)


@every_layout
def test_every_layout_of_x_into_every_layout_of_out(layout):
    x, (weight, bias) = layout(normal((6, 37))), parameters(37)
    before = x.copy()
    for operation, out_layout in itertools.product(OPERATIONS, LAYOUTS.values()):
        out = out_layout(np.zeros(x.shape, np.float32))
        assert np.shares_memory(check(operation, x, spaced(weight), misaligned(bias), out=out), out)
    assert_same_bits(x, before)
    for operation in OPERATIONS:
        in_place = layout(normal((6, 37)))
        check(operation, in_place, weight, bias, out=in_place)


def check_groups(x, groups, y, weight=None, bias=None):
    split = (len(x), groups, x.shape[1] // groups, -1)
    by_channel = [p if p is None else p.reshape(*split[1:3], 1) for p in (weight, bias)]
    assert_within_bound(y.reshape(split), "layer", x.reshape(split), *by_channel, axis=(2, 3))


@every_layout
def test_group_and_instance_norm(layout):
    for shape, groups in [((3, 6), 2), ((2, 6, 9), 3), ((2, 12, 13, 11), 4), ((1, 40, 2, 3, 5), 1)]:
        x, (weight, bias) = layout(normal(shape, mean=2)), parameters(shape[1])
        for w, b in [(weight, bias), (None, bias), (weight, None)]:
            check_groups(x, groups, armnorm.group_norm(x, groups, w, b), w, b)
        check_groups(x, shape[1], armnorm.instance_norm(x, weight, bias), weight, bias)


@pytest.mark.parametrize("layout", ["C", "channels last"])
def test_group_norm_in_each_type_and_at_each_size(layout, dtype):
    # Narrow and folded; more lanes than a strip; a group wider than a strip; rows in segments.
    for shape, groups in [
        ((2, 6, 151), 2),
        ((1, 1200, 3), 40),
        ((2, 1100, 2), 1),
        ((1, 3, 44000), 1),
    ]:
        for mean in (0, 100):
            x, (weight, bias) = (
                LAYOUTS[layout](normal(shape, dtype, mean)),
                parameters(shape[1], dtype),
            )
            check_groups(x, groups, armnorm.group_norm(x, groups, weight, bias), weight, bias)


@pytest.mark.parametrize("shape", [(2, 40, 1500), (1, 3001, 3), (1, 3000, 50)])
def test_large_columns(shape):
    x, (weight, bias) = normal(shape, mean=np.arange(shape[2]) % 3), parameters((shape[1], 1))
    for w, b in [(weight, bias), (None, None)]:
        y, mean, inv_std = armnorm.layer_norm(x, w, b, axis=1, return_stats=True)
        assert_within_bound(y, "layer", x, w, b, 1)
        assert_statistics("layer", x, 1, mean=mean, inv_std=inv_std)


def test_several_tiles():
    x, (weight, bias) = normal((3, 50, 1000)), parameters(1000)
    for given in (spaced(x), x.astype(">f4")):
        found = armnorm.layer_norm(given, weight, bias, return_stats=True)
        for a, b in zip(found, armnorm.layer_norm(x, weight, bias, return_stats=True), strict=True):
            assert_same_bits(a, b)
    picture, (weight, bias) = normal((1, 8, 20000)), parameters(8)
    assert_same_bits(
        armnorm.group_norm(spaced(picture), 8, weight, bias),
        armnorm.group_norm(picture, 8, weight, bias),
    )


@pytest.mark.parametrize("shape", [(3, 50, 1000), (2, 140_000), (700, 401)])
def test_gathered_rows_have_the_bits_of_adjacent_ones(shape, dtype):
    x, (weight, bias) = normal(shape, dtype), parameters(shape[-1], dtype)
    right = armnorm.layer_norm(x, weight, bias)
    for layout in ("spaced", "reversed", "Fortran"):
        given = LAYOUTS[layout](x)
        assert_same_bits(armnorm.layer_norm(given, weight, bias, out=np.empty_like(x)), right)
        if layout != "Fortran":  # whose own result would lie in columns
            assert_same_bits(armnorm.layer_norm(given, weight, bias), right)


def test_weight_shapes_that_mean_the_same():
    x, weight = normal((2, 3, 4, 5)), normal(3)
    right = armnorm.layer_norm(x, weight, axis=1)
    for shape in [(3, 1, 1), (1, 3, 1, 1)]:
        assert_same_bits(armnorm.layer_norm(x, weight.reshape(shape), axis=1), right)
    rows = x.reshape(40, 3)
    assert_same_bits(
        armnorm.matrix_norm_row(rows, weight.reshape(3, 1, 1, 1))[0],
        armnorm.matrix_norm_row(rows, weight)[0],
    )


def test_lists_broadcast_views_and_memory_maps(tmp_path):
    x = normal((4, 20), np.float64)
    right = armnorm.layer_norm(x, x[0], x[1])
    assert_same_bits(armnorm.layer_norm(x.tolist(), x[0].tolist(), tuple(x[1])), right)
    assert_same_bits(armnorm.layer_norm(np.broadcast_to(x[2], (3, 20)), x[0], x[1]), right[[2] * 3])
    assert not armnorm.layer_norm(np.broadcast_to(x[:, :1], (4, 20))).any()

    np.save(tmp_path / "x.npy", x)
    y = armnorm.layer_norm(np.load(tmp_path / "x.npy", mmap_mode="r"), x[0], x[1])
    assert type(y) is np.ndarray
    assert_same_bits(y, right)
    table = np.load(tmp_path / "x.npy", mmap_mode="r+")
    assert armnorm.layer_norm(table, x[0], x[1], out=table) is table
    assert_same_bits(np.load(tmp_path / "x.npy"), right)


@every_operation
def test_overlap_gives_the_result_of_no_overlap(operation):
    def views(memory):
        x = memory[30:130].reshape(10, 10)
        yield x, x
        yield x, x.T
        yield x, x[::-1]
        for start in (29, 31, 20, 40, 129):
            yield x, memory[start : start + 100].reshape(10, 10)
        yield x, memory.view(np.float16)[60:160].reshape(10, 10)
        yield x, memory.view(np.float64)[15:115].reshape(10, 10)
        yield x, x.view(">f4")

    memory = normal(240)
    for x, out in views(memory):
        memory[:] = normal(240)
        weight, bias = x[3], memory[125:135]  # the parameters lie in the output too
        apart = np.empty(x.shape, out.dtype)
        run(operation, x.copy(), weight.copy(), bias.copy(), out=apart)
        run(operation, x, weight, bias, out=out)
        assert_same_bits(out, apart)


@pytest.mark.parametrize("layout", [np.copy, spaced])
def test_residual_streams_in_place(layout):
    right = armnorm.add_layer_norm(normal((9, 40)), normal((9, 40), seed=5))
    for choose in [
        lambda x, r: (x, r),
        lambda x, r: (r, x),
        lambda x, r: (None, r),
        lambda x, r: (r[::-1], x[::-1]),
    ]:
        x, residual = layout(normal((9, 40))), layout(normal((9, 40), seed=5))
        out, sum_out = choose(x, residual)
        y, total = armnorm.add_layer_norm(x, residual, out=out, sum_out=sum_out)
        assert total is sum_out
        assert_same_bits(y, right[0])
        assert_same_bits(total, right[1])


@pytest.mark.parametrize("add", [armnorm.add_layer_norm, armnorm.add_rms_norm])
def test_new_sums_have_the_memory_order_that_both_inputs_have(add):
    c = normal((3, 4, 5))
    fortran, swapped = np.asfortranarray(c), c.swapaxes(0, 1).copy().swapaxes(0, 1)
    for x, residual, like in [
        (fortran, fortran, fortran),
        (fortran, np.asfortranarray(c.repeat(2, 0), np.float16)[::-2], fortran),
        (swapped, swapped, swapped),
        (fortran, c, c),
        (c, fortran, c),
        (fortran, swapped, c),
        (fortran, np.broadcast_to(c[0, 0], c.shape), c),
    ] * 2:
        y, total = add(x, residual)
        assert y.strides == total.strides == like.strides
        assert np.array_equal(total, x + residual)


def test_partly_overlapping_and_interleaved_sums():
    memory = normal((10, 40))
    right = armnorm.add_rms_norm(memory[:9].copy(), memory[:9].copy())
    assert_same_bits(armnorm.add_rms_norm(memory[:9], memory[:9], sum_out=memory[1:])[0], right[0])
    both = np.zeros((9, 80), np.float32)
    armnorm.add_rms_norm(right[1] / 2, right[1] / 2, out=both[:, :40], sum_out=both[:, 40:])
    assert_same_bits(both, np.hstack(right))


def test_any_two_views_of_one_buffer():
    """The quick test for overlap must never call two views apart that share a byte."""
    rng, memory = np.random.default_rng(0), normal(200)

    def view():
        steps = rng.choice([4, 8, 10, 12, 16, -12]), rng.choice([1, -1])
        start = 4 * rng.integers(60, 80) + rng.choice([0, 0, 2])
        return np.ndarray((5, 3), "f4", memory, start, [4 * int(step) for step in steps])

    for _ in range(300):
        x, out = view(), view()
        x[...] = normal(x.shape)
        right = armnorm.rms_norm(x.copy())
        assert_same_bits(armnorm.rms_norm(x, out=out), right)
