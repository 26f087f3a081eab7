"""Inputs that other libraries get wrong, with their right values.

The others of this kind are where their subject is: broadcasting in test_onnx, fork in
test_concurrency, the gigabyte cases in test_slow, flush-to-zero in c/threads.c and models/, and old
cores and page sizes in `make test-wheels`.
"""

import numpy as np
import pytest

import armnorm

from reference import FORMATS, assert_within_bound
from support import (
    ACTIVATIONS,
    OPERATIONS,
    assert_same_bits,
    check,
    every_operation,
    normal,
    operations_of,
    parameters,
    run,
)

pytestmark = pytest.mark.usefixtures("backend")

WIDE = ("float32", "float64")
FAR_REACHING = (*WIDE, "bfloat16")
ANY = (*FAR_REACHING, "float16")
KNOWN = {  # the formula, the types that can hold the row, the row, eps, and the right result
    "mean far from zero": (
        "layer",
        WIDE,
        [70001, 70002, 70004, 70005],
        1e-5,
        [-1.264909, -0.632454, 0.632454, 1.264909],
    ),
    "constant row": ("layer", ANY, [1234.567] * 300, 1e-5, [0] * 300),
    "squares overflow": ("layer", FAR_REACHING, [2e19, -2e19], 1e-5, [1, -1]),
    "rms squares overflow": ("rms", FAR_REACHING, [3e30, 4e30], 1e-5, [0.848528, 1.131371]),
    "difference overflows": (
        "layer",
        FAR_REACHING,
        [3e38, 3e38, 3e38, -3e38],
        1e-5,
        [0.577350] * 3 + [-1.732051],
    ),
    "squares underflow": ("layer", FAR_REACHING, [1e-30, 3e-30], 0, [-1, 1]),
    "large vector": ("l2", FAR_REACHING, [3e25, 4e25], 0, [0.6, 0.8]),
    "small vector": ("l2", FAR_REACHING, [3e-25, 4e-25], 0, [0.6, 0.8]),
    "l1 with signs": ("l1", ANY, [1, -3], 0, [0.25, -0.75]),
    "float16 squares": ("rms", ANY, [300, -400], 1e-5, [0.848528, -1.131371]),
}


def test_known_values(dtype):
    tolerance = max(1e-6, 2.0 ** -FORMATS[dtype.name][0])
    for name, (kind, types, row, eps, right) in KNOWN.items():
        for operation in operations_of(kind) if dtype.name in types else []:
            for order in "CF":
                x = np.array([row] * 5, np.float64, order=order).astype(dtype)
                y = check(operation, x, eps=eps)
                if operation.startswith("add_"):  # the row is the sum: half of it from each side
                    residual = np.zeros_like(x)
                    residual[:, ::2], x[:, ::2] = x[:, ::2], 0
                    y, _ = getattr(armnorm, operation)(x, residual, eps=eps)
                np.testing.assert_allclose(y.astype(float), [right] * 5, tolerance, err_msg=name)


@pytest.mark.parametrize("name", WIDE)
def test_nearly_constant_row(name):
    x = np.full((2, 768), 1234567, name)
    x[0, 5] = x[1, -1] = np.nextafter(x[0, 0], x.dtype.type(np.inf))
    for operation in operations_of("layer"):
        for eps in (1e-5, 0):
            check(operation, x, eps=eps)


def test_zero_vector_is_written(dtype):
    for p in (1, 2):
        out = np.full((3, 9), 7, dtype)
        armnorm.lp_normalize(np.zeros_like(out), p, out=out)
        assert np.all(out == 0)


def test_t5_as_float16():
    with np.load(next(path for path in ACTIVATIONS if "t5" in path.name)) as data:
        x, weight = data["x"].astype(np.float16), data["weight"].astype(np.float16)
    for operation in operations_of("rms", "l2"):
        assert np.isfinite(check(operation, x, weight, eps=1e-6)).all()


def test_long_sums_as_a_row_and_as_columns(dtype):
    """test_slow has the 2**25 ones. Tenths go wrong much sooner."""
    x = np.full((1 << 18, 2), 0.1, dtype)
    tolerance = max(2.0**-21, 2.0 ** -FORMATS[dtype.name][0])
    np.testing.assert_allclose(
        armnorm.lp_normalize(x, axis=0)[::999].astype(float), 2.0**-9, tolerance
    )
    np.testing.assert_allclose(
        armnorm.lp_normalize(x.ravel())[::999].astype(float), 2.0**-9.5, tolerance
    )


def test_bright_channels_last_picture(dtype):
    picture = np.random.default_rng(0).integers(240, 256, (1, 512, 512, 3)).astype(dtype)
    x = picture.transpose(0, 3, 1, 2)
    # Pixels are small integers, so double is exact enough here for every type, and quick.
    for y, axes in [(armnorm.group_norm(x, 1), (1, 2, 3)), (armnorm.instance_norm(x), (2, 3))]:
        assert y.strides[1:] == x.strides[1:]
        pixels = np.ascontiguousarray(x, np.float64)
        right = (pixels - pixels.mean(axes, keepdims=True)) / np.sqrt(
            pixels.var(axes, keepdims=True) + 1e-5
        )
        assert np.abs(y.astype(float) - right).max() <= max(
            1e-12, 4 * 2.0 ** -FORMATS[dtype.name][0]
        )


def test_outlier_first(dtype):
    x = normal((1, 65536), dtype)
    x[0, 0] = 1e4
    for operation in ("layer_norm", "instance_norm", "add_layer_norm"):
        check(operation, x)


@every_operation
def test_one_or_no_element(operation, dtype):
    check(operation, normal((5, 1), dtype), *parameters(1, dtype))
    for shape in [(0, 8), (3, 0), (0, 0)]:
        y = run(operation, np.empty(shape, dtype), *parameters(shape[1], dtype))
        assert (y.shape, y.dtype) == (shape, dtype)


def test_an_empty_rows_statistics_are_nan():
    x = np.empty((3, 0), np.float32)
    _, *flat = armnorm.matrix_norm_row(x)
    _, *kept = armnorm.layer_norm(x, return_stats=True)
    for statistic in [*flat, *kept, armnorm.lp_normalize(x, return_norm=True)[1]]:
        assert statistic.size == 3
        assert np.isnan(statistic).all()
    assert_within_bound(armnorm.LayerNorm(np.empty(0))(x), "layer", x)


def test_other_byte_order(dtype):
    def swapped(array):
        return array.view(f"u{array.itemsize}").byteswap().view(array.dtype.newbyteorder())

    x, (weight, bias) = normal((5, 33), dtype), parameters(33, dtype)
    for operation in OPERATIONS:
        right = run(operation, x, weight, bias)
        assert_same_bits(run(operation, swapped(x), swapped(weight), swapped(bias)), right)
        out = swapped(np.zeros_like(x))
        run(operation, x, weight, bias, out=out)
        assert_same_bits(out, swapped(right))


@every_operation
def test_negative_eps_and_read_only_memory_map(operation, tmp_path):
    x = normal((2, 6))
    with pytest.raises(ValueError, match=r"eps .* not -10"):
        run(operation, x, eps=-10)
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(ValueError, match="out is read-only"):
        run(operation, x, out=np.load(tmp_path / "x.npy", mmap_mode="r"))


@pytest.mark.parametrize("operation", [name for name, entry in OPERATIONS.items() if entry[1]])
def test_short_weight(operation, dtype):
    with pytest.raises(ValueError, match=r"weight has shape \(4,\).*\(1, 6\)"):
        run(operation, normal((1, 6), dtype), normal(4, dtype))
