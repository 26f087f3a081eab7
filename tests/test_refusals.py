"""Bad input gets an error that names the cause, before anything is written."""

import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import armnorm

from support import OPERATIONS, every_operation, normal, run

AxisError = getattr(np, "exceptions", np).AxisError
X = normal((2, 6))
BAD_ARRAYS = {
    "complex64": X.astype(np.complex64),
    "longdouble": X.astype(np.longdouble),
    "object": X.astype(object),
    "str": X.astype(str),
    "bytes": X.astype(bytes),
    "datetime64": np.zeros(X.shape, "M8[s]"),
    "timedelta64": np.zeros(X.shape, "m8[s]"),
    "void": np.zeros(X.shape, "V2"),
    "masked": np.ma.masked_less(X, 0),
}


def refused(error, match, function, *arguments, **options):
    out = options.setdefault("out", np.full(X.shape, 7, np.float32))
    before = np.array(out)
    with pytest.raises(error, match=match):
        function(*arguments, **options)
    assert np.array_equal(out, before)


@every_operation
def test_types(operation):
    run(operation, X.astype(float), X[0].astype(float))  # on ARMv7 its dtype equals longdouble
    for name, bad in BAD_ARRAYS.items():
        refused(TypeError, f"^x .*{name}", run, operation, bad)
        if OPERATIONS[operation][1]:
            refused(TypeError, f"^weight .*{name}", run, operation, X, bad[0])
        refused(TypeError, f"^out .*{name}", run, operation, X, out=bad.copy())
    refused(TypeError, "out has dtype int32", run, operation, X, out=np.zeros(X.shape, np.int32))


@every_operation
def test_eps(operation):
    for eps in (-1e-9, -1, np.nan, np.inf, np.float32(-1)):
        refused(ValueError, "eps must be finite and not negative", run, operation, X, eps=eps)
    for eps in ("1e-5", None, 1j, [1e-5], True):
        refused(TypeError, "eps must be a real number", run, operation, X, eps=eps)
    for eps in (0, np.float16(1), np.array(1e-3)):
        assert np.array_equal(run(operation, X, eps=eps), run(operation, X, eps=float(eps)))


@every_operation
def test_outputs(operation):
    for shape in [(2, 5), (6, 2), (12,), (1, 2, 6)]:
        refused(
            ValueError, r"out has shape .* x's shape", run, operation, X, out=np.zeros(shape, "f4")
        )
    frozen = np.zeros_like(X)
    frozen.flags.writeable = False
    refused(ValueError, "out is read-only", run, operation, X, out=frozen)
    for strides in [(0, 4), (4, 4), (24, 2), (22, 4)]:
        out = as_strided(np.zeros(12, np.float32), X.shape, strides)
        refused(ValueError, "out overlaps itself", run, operation, X, out=out)
    interleaved = as_strided(
        np.zeros(14, np.float32), X.shape, (12, 8)
    )  # tangled, but no collision
    assert np.array_equal(run(operation, X, out=interleaved), run(operation, X))


@pytest.mark.parametrize("function", [armnorm.layer_norm, armnorm.rms_norm, armnorm.lp_normalize])
def test_axes(function):
    for axis in (2, -3, (0, 2)):
        refused(
            AxisError,
            "out of bounds for a 2-d array; it must be from -2 to 1",
            function,
            X,
            axis=axis,
        )
    refused(AxisError, "twice", function, X, axis=(1, -1))
    for axis in (-1.0, None, "1", True, np.array([0, 1])):
        refused(TypeError, "axis must be an integer", function, X, axis=axis)
    for x in (3.0, np.float32(3), np.array(3.0)):
        refused(AxisError, "x is 0-d", function, x)
    refused(ValueError, "x must be a rectangular array", function, [[1, 2], [3]])
    refused(TypeError, "x is a masked array", function, list(BAD_ARRAYS["masked"]))
    refused(TypeError, "out is a list", function, X, out=X.tolist())


def test_minus_zero_is_an_eps_of_zero():
    assert armnorm.layer_norm(np.ones(3), eps=-0.0, return_stats=True)[2] == np.inf


def test_parameter_shapes():
    for shape in [(1,), (7,), (6, 1), (3, 6), (2, 3), (1, 1, 6)]:
        refused(
            ValueError,
            r"^bias has shape .*\(2, 6\).*\(6,\)",
            armnorm.layer_norm,
            X,
            None,
            np.ones(shape, "f4"),
        )
    refused(ValueError, r"weight has shape \(6,\).*axis 0", armnorm.rms_norm, X, X[0], axis=0)
    refused(ValueError, r"scale has shape \(2, 2\).*need 6", armnorm.matrix_norm_row, X, X[:, :2])


@pytest.mark.parametrize("number", [1e-6, 3, -1, True, 10**20, Fraction(1, 2)])
def test_a_python_number_is_no_parameter(number):
    """Other libraries take eps, the size or the axis in these places."""
    w, column = X[0], X[:, :1]
    for call in [
        lambda p: armnorm.layer_norm(X, p),
        lambda p: armnorm.layer_norm(X.tolist(), p, w),
        lambda p: armnorm.rms_norm(X, w, p),
        lambda p: armnorm.add_layer_norm(X, X, w, p),
        lambda p: armnorm.add_rms_norm(X, X, p),
        lambda p: armnorm.group_norm(X, 2, p),
        lambda p: armnorm.instance_norm(X, w, p),
        lambda p: armnorm.matrix_norm_row(column, w[:1], p),
        lambda p: armnorm.paddle.layer_norm(column, p),
        lambda p: armnorm.onnx.layer_normalization(X, w, p),
        lambda p: armnorm.onnx.rms_normalization(X, p),
        lambda p: armnorm.LayerNorm(w[:1], p if type(p) is not np.float64 else [p]),
    ]:
        call(np.float64(2))  # a float too, whose plan must not serve Python's
        with pytest.raises(TypeError, match=r"is the Python number .*eps=.*axis=.*np\.float32\("):
            call(number)
    with pytest.raises(TypeError, match="weight is the Python number"):
        armnorm.RMSNorm(number)


def test_a_tuple_of_integers_is_no_parameter():
    pictures = normal((2, 4, 4, 3))
    for given in (pictures.shape[1:], (-3, -2, -1)):
        with pytest.raises(TypeError, match=r"reads as a shape or as axes.*axis="):
            armnorm.layer_norm(pictures, given)


def test_matrix_norm_row():
    for x in (X[0], X[None]):
        refused(ValueError, "must be 2-D", armnorm.matrix_norm_row, x)
    refused(
        ValueError, "epsilon must be finite as a float32", armnorm.matrix_norm_row, X, epsilon=1e39
    )
    refused(ValueError, "epsilon .* not -1", armnorm.matrix_norm_row, X, epsilon=-1)


def test_p():
    for p in (0, 3, 1.5, -np.inf, np.nan, 10**400, "2", None, True, np.True_, 2 + 0j, [1]):
        refused(ValueError, "p must be 1 or 2", armnorm.lp_normalize, X, p)


def test_groups():
    for groups in (0, -2, 4, 12):
        refused(ValueError, f"num_groups is {groups}.*6 channels", armnorm.group_norm, X, groups)
    refused(TypeError, "num_groups must be an integer", armnorm.group_norm, X, 2.0)
    refused(ValueError, r"\(N, C, \.\.\.\)", armnorm.instance_norm, X[0])
    refused(ValueError, r"weight has shape \(2,\)", armnorm.group_norm, X, 2, X[0, :2])


@pytest.mark.parametrize("function", [armnorm.add_layer_norm, armnorm.add_rms_norm])
def test_sums(function):
    total = np.zeros_like(X)
    refused(ValueError, r"residual has shape \(6,\)", function, X, X[0], sum_out=total)
    refused(
        TypeError,
        "residual has dtype complex64",
        function,
        X,
        BAD_ARRAYS["complex64"],
        sum_out=total,
    )
    refused(ValueError, "weight", function, X, X, X[0, :5], sum_out=total)
    refused(ValueError, "out has shape", function, X, X, out=np.zeros(3), sum_out=total)
    assert not total.any()
    refused(TypeError, "sum_out has dtype int8", function, X, X, sum_out=np.zeros(X.shape, "i1"))
    refused(
        ValueError, "sum_out is read-only", function, X, X, sum_out=np.broadcast_to(total, X.shape)
    )
    memory = np.zeros((3, 6), np.float32)
    for other in (memory[:2], memory[1:]):
        refused(
            ValueError, "out and sum_out overlap", function, X, X, out=memory[:2], sum_out=other
        )


@pytest.mark.needs("ml_dtypes")
def test_other_ml_dtypes():
    import ml_dtypes

    for kind in (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn):
        refused(TypeError, "float8", armnorm.layer_norm, X.astype(kind))


def test_a_bad_argument_is_named_before_a_huge_result_is_tried():
    side = 2**20 if sys.maxsize > 2**32 else 2**14
    windows = as_strided(np.zeros(2 * side, np.float32), (side, side), (4, 4))
    with pytest.raises(ValueError, match="eps"):
        armnorm.layer_norm(windows, eps=-1.0)
