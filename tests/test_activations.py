"""Activations and gates in every function, type and layout, against the NumPy reference."""

import itertools
import math

import numpy as np
import pytest

import armnorm

from reference import ACTIVATION_FORMULAS, error_units, widened
from support import LAYOUTS, assert_same_bits, every_layout, hard_rows, normal, parameters

pytestmark = pytest.mark.usefixtures("backend")

BOUND = 48
NAMES = ["relu", "silu", "gelu", "gelu_tanh"]
every_activation = pytest.mark.parametrize("activation", NAMES)
both_orders = pytest.mark.parametrize("norm_first", [True, False])


def check_over_axes(kind, x, weight, bias, activation, axis=-1, out=None):
    before, function = x.copy(), getattr(armnorm, f"{kind}_norm")
    y = function(x, weight, bias, axis=axis, out=out, activation=activation)
    assert error_units(y, kind, before, weight, bias, axis, activation=activation) <= BOUND
    return y


def check_groups(x, groups, activation, out=None):
    """No groups means instance norm."""
    weight, bias = parameters((x.shape[1],) + (1,) * (x.ndim - 2))
    if groups:
        y = armnorm.group_norm(x, groups, weight, bias, out=out, activation=activation)
    else:
        y = armnorm.instance_norm(x, weight, bias, out=out, activation=activation)
    shape = len(x), groups or x.shape[1], -1
    y, *given = (np.broadcast_to(a, x.shape).reshape(shape) for a in (y, x, weight, bias))
    assert error_units(y, "layer", *given, activation=activation) <= BOUND


def gate_error(y, x, gate, weight, norm_first, function="silu"):
    factor = ACTIVATION_FORMULAS[function](widened(gate, x))
    if norm_first:
        return error_units(y, "rms", x, factor * widened(weight, x))
    compute_type = np.float64 if x.dtype == np.float64 else np.float32
    return error_units(y, "rms", (widened(x, x) * factor).astype(compute_type), weight)


def check_gated(x, gate, norm_first, out=None, function="silu"):
    before, weight = (x.copy(), gate.copy()), parameters(x.shape[-1])[0]
    y = armnorm.gated_rms_norm(
        x, gate, weight, norm_before_gate=norm_first, gate_activation=function, out=out
    )
    assert gate_error(y, *before, weight, norm_first, function) <= BOUND
    return y


def test_the_reference_tells_the_activations_apart():
    x = np.linspace(-3, 3, 40, dtype=np.float32)
    for given, wanted in itertools.permutations([None, *NAMES], 2):
        y = armnorm.layer_norm(x, activation=given)
        assert error_units(y, "layer", x, activation=wanted) > BOUND
    y = armnorm.gated_rms_norm(x, x[::-1], norm_before_gate=True)
    assert gate_error(y, x, x[::-1], 1, norm_first=False) > BOUND
    assert gate_error(y, x, x[::-1], 1, True, "sigmoid") > BOUND


@every_activation
def test_each_type_and_length(activation, dtype):
    for length, kind in itertools.product((1, 3, 16, 37, 200), ("layer", "rms")):
        x, (weight, bias) = normal((5, length), dtype), parameters(length, dtype)
        assert check_over_axes(kind, x, weight * 4, bias, activation).dtype == dtype
    for kind in ("layer", "rms"):
        check_over_axes(kind, hard_rows(21, dtype), None, None, activation)
    check_groups(normal((2, 6, 5, 7), dtype), 3, activation)
    check_groups(normal((2, 3, 19), dtype), None, activation)


@both_orders
@pytest.mark.parametrize("function", ["silu", "sigmoid"])
def test_a_gate_of_each_type_and_length(function, norm_first, dtype):
    for length, gate_type in itertools.product((1, 3, 16, 37, 200), (dtype, "f4", ">f8", "i1")):
        x, gate = normal((5, length), dtype), (normal((5, length), seed=4) * 4).astype(gate_type)
        assert check_gated(x, gate, norm_first, function=function).dtype == dtype


@every_layout
def test_each_layout_of_x_and_out(layout):
    x, names = normal((2, 6, 21)), itertools.cycle([*NAMES, "silu"])
    for given, out in [(layout(x), None), (x, layout(x * 0)), (layout(x), layout(x * 0))]:
        for axis, shape in [(-1, (21,)), (1, (6, 1)), ((0, 2), (2, 1, 21))]:
            check_over_axes("layer", given, *parameters(shape), next(names), axis, out)
        check_over_axes("rms", given, *parameters(x.shape), next(names), out=out)
        check_groups(given, 2, next(names), out)
        check_groups(given, None, next(names), out)
    own = layout(x)
    assert check_over_axes("layer", own, None, None, "gelu", out=own) is own


@both_orders
@every_layout
def test_each_layout_of_x_gate_and_out(layout, norm_first):
    x, gate = normal((2, 18, 21)), normal((2, 18, 21), seed=4) * 3
    for first, second in itertools.product((np.copy, layout), repeat=2):
        for out in (None, layout(x * 0)):
            check_gated(first(x), second(gate), norm_first, out)
    check_gated(layout(x), np.broadcast_to(gate[0, 0], x.shape), norm_first)
    check_gated(layout(x), layout(gate), norm_first, layout(x * 0), "sigmoid")


@both_orders
@pytest.mark.parametrize("layout", ["C", "Fortran", "spaced"])
def test_out_may_overlap_the_gate(layout, norm_first, dtype):
    places = [
        np.s_[:20, :24],
        np.s_[1:21, :24],
        np.s_[:20, 1:25],
        np.s_[19::-1, :24],
        np.s_[21:, :24],
    ]
    for at_x, at_gate in itertools.product([places[0], places[1], places[-1]], places):
        memory = LAYOUTS[layout](normal((41, 25), dtype))
        out = memory[places[0]]
        assert check_gated(memory[at_x], memory[at_gate], norm_first, out) is out


CALLS = {
    **{n: lambda x, n=n, **more: armnorm.layer_norm(x, activation=n, **more) for n in NAMES},
    "gate after": lambda x, **more: armnorm.gated_rms_norm(x, x, norm_before_gate=True, **more),
    "gate before": lambda x, **more: armnorm.gated_rms_norm(x, x, norm_before_gate=False, **more),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))


@every_call
def test_the_result_is_rounded_once(call, dtype):
    x = normal((9, 50), dtype if dtype.itemsize < 8 else np.float32)
    wide = call(x, out=np.empty(x.shape, np.float32))
    assert_same_bits(call(x), wide.astype(x.dtype))
    for kind, least in ((np.int8, -128), (np.uint8, 0)):
        found = call(x, out=np.empty(x.shape, kind))
        assert np.array_equal(found, np.clip(np.rint(wide), least, None))


@every_call
def test_integers_and_a_float64_out_are_computed_in_float64(call):
    x = np.arange(-20, 20).reshape(2, 20) % 7
    right = call(x.astype(np.float64))
    assert_same_bits(call(x), right)
    assert_same_bits(call(x.astype(np.float32), out=np.empty(x.shape)), right)


@every_call
@pytest.mark.parametrize("order", "CF")
def test_the_bits_do_not_depend_on_threads_or_neighbours(call, order):
    x = np.asarray(np.tile(normal((7, 515)), (110, 1)), order=order)  # enough for three threads
    armnorm.set_num_threads(1)
    right = call(x)
    assert np.allclose(right[-7:], call(x[:7].copy()), rtol=1e-5, atol=1e-5)
    for threads in (2, 3):
        armnorm.set_num_threads(threads)
        assert_same_bits(call(x), right)
    if order == "C":
        assert_same_bits(call(x[-1]), right[-1])


@every_call
def test_nan_stays_nan_and_empty_stays_empty(call, dtype):
    for length in (5, 40):
        x = normal((3, length), dtype)
        x[1, 2] = math.nan
        assert np.isnan(call(x).astype(float)).sum(axis=1).tolist() == [0, length, 0]
    for shape in [(0, 8), (3, 0)]:
        assert call(np.empty(shape, dtype)).shape == shape


@every_activation
def test_the_statistics_are_those_of_the_plain_norm(activation):
    x = normal((2, 4, 30))
    for function, *groups in [
        [armnorm.layer_norm],
        [armnorm.group_norm, 2],
        [armnorm.instance_norm],
    ]:
        y, *found = function(x, *groups, return_stats=True, activation=activation)
        assert_same_bits(y, function(x, *groups, activation=activation))
        for ours, plain in zip(found, function(x, *groups, return_stats=True)[1:], strict=True):
            assert_same_bits(ours, plain)


def test_refusals():
    x, out = normal((2, 4)), np.zeros((2, 4))
    for name in (
        "swish",
        "GELU",
        "",
        "relu\0",
        "\ud800",
        "relu" * 999,
        1,
        False,
        ["relu"],
        np.tanh,
    ):
        for function in (armnorm.layer_norm, armnorm.rms_norm, armnorm.instance_norm):
            function(x, activation="relu", out=out.copy())  # a plan that must not serve it
            with pytest.raises(ValueError, match="one of 'relu', 'silu', 'gelu', 'gelu_tanh' or"):
                function(x, activation=name, out=out)
    for gate, error in [
        (x[0], ValueError),
        (2.0, ValueError),
        (None, TypeError),
        (x * 1j, TypeError),
    ]:
        with pytest.raises(error, match=r"^gate has"):
            armnorm.gated_rms_norm(x, gate, norm_before_gate=True, out=out)
    with pytest.raises(TypeError, match=r"^gate is a masked array"):
        armnorm.gated_rms_norm(x, np.ma.masked_array(x), norm_before_gate=True, out=out)
    for order in (None, "false", 2):
        with pytest.raises(TypeError, match="norm_before_gate must be True or False"):
            armnorm.gated_rms_norm(x, x, norm_before_gate=order, out=out)
    for name in ("swish", "relu", "Sigmoid", None, 1, ["silu"]):
        with pytest.raises(ValueError, match="gate_activation must be one of 'silu' or 'sigmoid'"):
            armnorm.gated_rms_norm(x, x, norm_before_gate=True, gate_activation=name, out=out)
    with pytest.raises(TypeError, match="norm_before_gate"):
        armnorm.gated_rms_norm(x, x)
    assert not out.any()
