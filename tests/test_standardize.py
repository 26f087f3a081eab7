"""standardize: the contract over the elements that count, whatever the others hold.

tests/models/test_standardize_peers.py compares it with SciPy, scikit-learn and transformers.
"""

import itertools

import numpy as np
import pytest

import armnorm

from reference import FORMATS, assert_standardized
from support import LAYOUTS, assert_same_bits, hard_rows, normal

AxisError = getattr(np, "exceptions", np).AxisError
INTEGERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
every_backend = pytest.mark.usefixtures("backend")


def gaps(shape, share=0.3):
    """A mask that leaves out about this share of the elements."""
    return np.random.default_rng(1).random(shape) >= share


def standardize(x, axis, **options):
    return armnorm.standardize(x, axis=axis, return_stats=True, **options)


def check(x, axis, where=None, nan_policy="propagate", *, dtype=None, out=None, **options):
    before, counted = x.copy(), True if where is None else where != 0
    if nan_policy == "omit":
        counted = counted & (x == x)
    results = standardize(
        x, axis, where=where, nan_policy=nan_policy, dtype=dtype, out=out, **options
    )
    axes = tuple(range(x.ndim)) if axis is None else axis
    assert_standardized(results, before, axes, counted, **options)
    return results


def assert_all_same_bits(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert_same_bits(ours, theirs)


def with_gaps(rows, value):
    """Each row spread over one that is half as long again, and the mask of its own elements."""
    length = rows.shape[1] * 3 // 2 + 1
    order = np.random.default_rng(2).random((len(rows), length)).argsort()
    where = order < rows.shape[1]
    x = np.full(where.shape, value, rows.dtype)
    x[where] = rows.ravel()
    return x, where


def test_known_values():
    x = np.array([[1, 5, 99], [2, 2, 2], [7, np.nan, 1], [3, np.inf, 4], [8, 9, 9]])
    where = np.array([[1, 1, 0], [1, 1, 1], [1, 1, 1], [1, 1, 0], [0, 0, 0]])
    y, mean, std = standardize(x, 1, where=where, nan_policy="omit", fill=9)
    nan = np.nan
    np.testing.assert_equal(y, [[-1, 1, 9], [0, 0, 0], [1, 9, -1], [nan, nan, 9], [9, 9, 9]])
    np.testing.assert_equal(std, [[2], [0], [3], [nan], [nan]])
    np.testing.assert_equal(mean[[0, 1, 2, 4]], [[3], [2], [4], [nan]])

    np.testing.assert_equal(armnorm.standardize(x, axis=1, where=where)[2], [nan] * 3)
    np.testing.assert_equal(standardize([1, 3, 5], 0, ddof=1), ([-1, 0, 1], [3], [2]))
    np.testing.assert_equal(standardize([1, 7], 0, eps=7), ([-0.75, 0.75], [4], [3]))
    np.testing.assert_equal(standardize([1, 7], 0, ddof=2), ([nan, nan], [4], [nan]))


@every_backend
@pytest.mark.parametrize("length", [2, 7, 45, 700])
def test_hard_rows_in_rows_and_in_columns(dtype, length):
    """Large means, overflow, tiny values and constant rows."""
    rows = hard_rows(length, dtype)
    x, where = with_gaps(rows, np.nan)
    for order in "CF":
        check(np.asarray(rows, order=order), 1, ddof=1)
        check(np.asarray(x, order=order), 1, np.asarray(where, order=order), fill=0)
        check(np.asarray(x, order=order), 1, nan_policy="omit", ddof=1, eps=1e-7)


@every_backend
@pytest.mark.parametrize("length", [5, 100])
def test_what_does_not_count_changes_no_bit(dtype, length):
    rows, largest = hard_rows(length, dtype), FORMATS[dtype.name][2]
    for order, nan_policy in itertools.product("CF", ["propagate", "omit"]):
        results = []
        for value in (0, np.nan, -np.inf, largest, 1e-40, 1234.567):
            x, where = (np.asarray(each, order=order) for each in with_gaps(rows, value))
            results.append(standardize(x, 1, where=where, nan_policy=nan_policy, fill=-1))
            assert_all_same_bits(results[-1], results[0])


@every_backend
def test_a_padded_row_does_not_depend_on_its_neighbours(dtype):
    x, lengths = normal((9, 300), dtype, mean=3), np.array([300, 1, 0, 299, 64, 17, 128, 2, 255])
    where = np.arange(300) < lengths[:, None]
    whole = check(x, 1, where, fill=0)
    for row in range(len(x)):
        alone = standardize(x[[row]], 1, where=where[[row]], fill=0)
        assert_all_same_bits(alone, [each[[row]] for each in whole])


@every_backend
def test_rows_with_few_elements_or_with_nan_and_inf(dtype):
    x = normal((20, 37), dtype)
    x[5, 0], x[6, 1], x[7, :2], x[8], x[9, 1:] = np.nan, np.inf, [np.inf, -np.inf], np.nan, np.nan
    x[3] = 2
    where = np.arange(37)[::-1] >= 37 - np.arange(20)[:, None]  # row i has its first i elements
    for order, ddof, nan_policy in zip(
        "CFCF", [0, 1, 3, 2.5], ["omit", "propagate"] * 2, strict=True
    ):
        y, _, std = standardize(
            np.asarray(x, order=order), 1, where=where, nan_policy=nan_policy, ddof=ddof, fill=7
        )
        counted = where & ((x == x) | (nan_policy == "propagate"))
        spoilt = (counted.sum(1) <= ddof) | (counted & ~np.isfinite(x)).any(1)
        assert np.array_equal(np.isnan(std[:, 0]), spoilt)
        assert np.array_equal(np.isnan(y), counted & spoilt[:, None])
        assert (y[~counted] == 7).all()


@every_backend
@pytest.mark.parametrize("kind", INTEGERS)
def test_integers_as_values_and_as_masks(kind):
    bits = np.random.default_rng(0).integers(0, 2**64, (19, 70), np.uint64)
    x = bits % np.uint64(2) == 0 if kind == "?" else bits.astype(kind)
    where = gaps(x.shape)
    for axis, wanted in [(0, np.float32), (1, np.float32), (1, None)]:
        right = check(x, axis, where, dtype=wanted)
        assert right[0].dtype == (wanted or np.float64)
        # Any one bit of a mask's element makes it count.
        one_bit = np.uint64(1) << bits % np.uint64(8 * x.itemsize)
        mask = (where * one_bit).astype(f"u{x.itemsize}").view(kind)
        for given in (mask, mask.view(mask.dtype.newbyteorder())):
            assert_all_same_bits(standardize(x, axis, where=given, dtype=wanted), right)


@every_backend
@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(name):
    x, where, layout = normal((3, 18, 21), mean=5), gaps((3, 18, 21)), LAYOUTS[name]
    x[1, 2, 3] = np.nan
    check(layout(x), 2, layout(where), "omit")
    check(layout(x), (0, 1), where, "omit", out=layout(x))
    check(x, 1, layout(where.astype(np.int16)), fill=0)
    in_place = layout(x)
    assert check(in_place, None, where, "omit", out=in_place)[0] is in_place


@every_backend
def test_masks_that_broadcast_along_any_axes():
    x = normal((3, 18, 21), mean=5)
    for shape in itertools.product(*((1, size) for size in x.shape)):
        where = gaps(shape)
        for axis in (1, 2, (0, 2)):
            y = check(x, axis, where, fill=0)[0]
        whole = np.broadcast_to(where, x.shape)
        assert_same_bits(armnorm.standardize(x, axis=axis, where=whole, fill=0), y)


@every_backend
@pytest.mark.parametrize(("shape", "axis"), [((540, 500), 1), ((540, 500), 0), ((270_000,), 0)])
def test_threads_change_no_bit(shape, axis):
    x, where = normal(shape, mean=100), gaps(shape)
    x[gaps(shape, 0.99)] = np.nan
    right = check(x, axis, where, "omit")
    for threads in (1, 3):
        armnorm.set_num_threads(threads)
        assert_all_same_bits(standardize(x, axis, where=where, nan_policy="omit"), right)
    assert_all_same_bits(standardize(x, axis, where=where, nan_policy="omit", out=x), right)


@every_backend
def test_without_gaps_it_is_layer_norm(dtype):
    x = hard_rows(50, dtype)
    for axis in (0, 1):
        found = armnorm.standardize(x, axis=axis, eps=1e-5)
        assert_same_bits(found, armnorm.layer_norm(x, axis=axis))


@every_backend
def test_fill_is_rounded_to_the_type_of_the_result():
    x, where = np.float32([1, 3] * 20), np.arange(40) < 38
    for kind, fill, right in [
        ("f8", 0.1, 0.1),
        ("f4", -0.0, -0.0),
        ("f4", -(10**400), -np.inf),
        ("f2", 1e6, np.inf),
        ("i1", np.nan, 0),
        ("i1", -500, -128),
        ("u1", 2.5, 2),
    ]:
        y = armnorm.standardize(x, axis=0, where=where, fill=fill, dtype=kind)
        assert_same_bits(y[-3:], np.array([1, right, right], kind))


def test_a_mask_that_the_result_overwrites():
    x = np.int8([[1, 0, 5, 0] * 9] * 3)
    for _ in range(2):  # the second round meets the call that the first has prepared
        armnorm.standardize(x, axis=1, where=x.copy(), fill=7, out=x.copy())
        own = x.copy()
        armnorm.standardize(own, axis=1, where=own, fill=7, out=own)
        assert own.tolist() == [[-1, 7, 1, 7] * 9] * 3


def test_empty_arrays():
    for shape in [(0, 4), (4, 0)]:
        y, mean, std = standardize(np.empty(shape), 1, where=np.ones(shape, bool))
        assert (y.shape, mean.shape) == (shape, (shape[0], 1))
        assert np.isnan([mean, std]).all()


@pytest.mark.parametrize(
    ("error", "match", "options"),
    [
        (ValueError, r"where has shape \(4,\), but it must have the 2 axes", {"where": [1] * 4}),
        (ValueError, r"where has shape \(\), but it must have the 2 axes", {"where": True}),
        (ValueError, "but it must have the 2 axes", {"where": np.ones((1, 4, 4), bool)}),
        (ValueError, r"where has shape \(2, 4\); it must broadcast", {"where": [[1] * 4] * 2}),
        (TypeError, "where has dtype float64; it must hold booleans", {"where": np.ones((4, 4))}),
        (TypeError, "where is a masked array", {"where": np.ma.ones((4, 4), bool)}),
        (ValueError, "nan_policy must be one of 'propagate' or 'omit'", {"nan_policy": "raise"}),
        (ValueError, "nan_policy must be", {"nan_policy": None}),
        (ValueError, "ddof must be finite and not negative", {"ddof": -1}),
        (ValueError, "ddof must be finite", {"ddof": np.nan}),
        (TypeError, "ddof must be a real number", {"ddof": True}),
        (TypeError, "fill must be a real number", {"fill": None}),
        (TypeError, "fill must be a real number", {"fill": np.zeros(4)}),
        (ValueError, "eps must be finite and not negative", {"eps": -1.0}),
        (AxisError, "axis 2 is out of bounds", {"axis": 2}),
        (TypeError, "dtype is float64, but out", {"dtype": float}),
    ],
)
def test_bad_arguments(error, match, options):
    x, out = normal((4, 4)), np.zeros((4, 4), np.float32)
    with pytest.raises(error, match=match):
        armnorm.standardize(x, out=out, **{"axis": 0} | options)
    assert not out.any()


def test_axis_has_no_default():
    with pytest.raises(TypeError, match="axis"):
        armnorm.standardize(normal((4, 4)))


def test_the_advice_for_a_masked_array_works():
    a = np.ma.masked_greater([1.0, 99.0, 5.0], 9)
    with pytest.raises(TypeError, match="x is a masked array") as caught:
        armnorm.layer_norm(a)
    advice = str(caught.value).partition("call ")[2].replace("...", "0")
    np.testing.assert_equal(eval(advice), [-1, np.nan, 1])
