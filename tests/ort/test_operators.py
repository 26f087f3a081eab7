"""The operators of the domain `armnorm`, written out by hand."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

import armnorm.onnxruntime

from reference import assert_statistics, assert_within_bound
from small_models import build, options, values
from support import assert_same_bits

EPS = float(np.float32(1e-3))
TYPES = {"float32": "float", "float16": "float16", "float64": "double", "int32": "int32"}


def start(node, arrays, outputs="y", constant=(), threads=1):
    """Shapes are left unknown, so that only the operator can judge them."""
    feeds = {name: array for name, array in arrays.items() if name not in constant}
    inputs = ", ".join(f"{TYPES[array.dtype.name]}[] {name}" for name, array in feeds.items())
    named = ", ".join(name for name in outputs.split(", ") if name != '""')
    model = build(inputs, f"{outputs} = armnorm.{node}", named, **{n: arrays[n] for n in constant})
    settings = options(intra_op_num_threads=threads)
    settings.register_custom_ops_library(armnorm.onnxruntime.library_path())
    session = ort.InferenceSession(model.SerializeToString(), settings)
    return lambda: session.run(None, feeds)


def run(node, outputs="y", constant=(), threads=1, **arrays):
    return start(node, arrays, outputs, constant, threads)()


@pytest.fixture(params=["float32", "float16"])
def element(request):
    return request.param


@pytest.mark.parametrize(
    ("kind", "node"),
    [("layer", "LayerNorm<"), ("rms", "RMSNorm<"), ("l1", "LpNorm<p=1,"), ("l2", "LpNorm<p=2,")],
)
@pytest.mark.parametrize(
    ("attribute", "axes", "scale", "bias"),
    [
        ("axes=[-1]", (3,), (19,), (19,)),
        ("axes=[1]", (1,), (6, 1, 1), (1, 6, 1, 1)),
        ("axes=[3,-4]", (0, 3), (), (5, 1)),
        ("axis=2", (2, 3), (2, 6, 1, 1), (2, 6, 5, 19)),
    ],
)
def test_any_axes_and_parameters(element, kind, node, attribute, axes, scale, bias):
    x, w, b = values("x", (2, 6, 5, 19), element), values("w", scale), values("b", bias, element)
    (y,) = run(f"{node}{attribute},epsilon=0.001>(x,w,b)", constant="w", x=x, w=w, b=b)
    assert y.dtype == element
    assert_within_bound(y, kind, x, w, b, axes, EPS)


@pytest.mark.parametrize("residual", [(3, 4, 21), (4, 1), (2, 3, 4, 21)])
def test_the_residual_its_sum_and_the_statistics(element, residual):
    x, r, b = values("x", (3, 4, 21), element), values("r", residual, element), values("b", 21)
    node = 'LayerNorm<axes=[-1],epsilon=0.001>(x,"",b,r)'
    y, total, inv_std, mean = run(node, "y, s, i, m", x=x, b=b, r=r)
    assert_same_bits(total, x + r)
    total = np.float32(x) + r  # the norm is of the sum before it is rounded
    assert_within_bound(y, "layer", total, None, b, eps=EPS)
    assert mean.shape == inv_std.shape == (*y.shape[:-1], 1)
    assert_statistics("layer", total, eps=EPS, mean=mean, inv_std=inv_std)
    assert_same_bits(run(node, x=x, b=b, r=r)[0], y)
    _, inv_std = run("RMSNorm<axes=[1],epsilon=0.001>(x)", 'y, "", i', x=x)
    assert_statistics("rms", x, 1, EPS, inv_std=inv_std)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(("node", "groups"), [("GroupNorm<num_groups=2,", 2), ("InstanceNorm<", 6)])
def test_groups_of_channels_first_or_last(element, axis, node, groups):
    x, r = (values(name, (2, 6, 5, 3), element) for name in "xr")
    w, b = values("w", groups), values("b", (2, 6, 1, 1))
    laid_out = {n: np.moveaxis(a, 1, axis).copy() for n, a in {"x": x, "r": r, "b": b}.items()}
    y, total = run(f"{node}axis={axis},epsilon=0.001>(x,w,b,r)", "y, s", w=w, **laid_out)
    assert_same_bits(total, laid_out["x"] + laid_out["r"])
    y, total = (a.reshape(2, groups, -1, 15) for a in (np.moveaxis(y, axis, 1), np.float32(x) + r))
    w, b = w[:, None, None], b.reshape(2, groups, -1, 1)
    assert_within_bound(y, "layer", total, w, b, (2, 3), EPS)


def test_group_parameters_for_each_channel():
    x, w = values("x", (3, 6)), values("w", 6)
    (y,) = run("GroupNorm<num_groups=2,axis=1,epsilon=0.001>(x,w)", x=x, w=w)
    assert_within_bound(y.reshape(3, 2, 3), "layer", x.reshape(3, 2, 3), w.reshape(2, 3), eps=EPS)


ACTIVATIONS = {
    "relu": lambda v: max(v, 0.0),
    "silu": lambda v: v / (1 + math.exp(-v)),
    "gelu": lambda v: v / 2 * math.erfc(-v / math.sqrt(2)),
    "gelu_tanh": lambda v: v / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "node",
    [
        "LayerNorm<axes=[1]",
        "RMSNorm<axis=-1",
        "GroupNorm<num_groups=2,axis=1",
        "InstanceNorm<axis=1",
    ],
)
def test_an_activation_changes_y_alone(element, node, activation):
    shapes = {"x": (2, 6, 19), "w": (6, 1), "b": (6, 1), "r": (2, 6, 19)}
    arrays = {name: values(name, shape, element) for name, shape in shapes.items()}
    wide = {name: np.float32(array) for name, array in arrays.items()}
    node += ",epsilon=0.001>(x,w,b,r)"
    y, total = run(node.replace("<", f'Act<activation="{activation}",'), "y, s", **arrays)
    assert_same_bits(total, arrays["x"] + arrays["r"])
    wanted = np.vectorize(ACTIVATIONS[activation])(run(node, **wide)[0].astype(float))
    np.testing.assert_allclose(y, wanted, 4 * np.finfo(element).eps, 1e-5)


def test_parameters_that_enlarge_x_repeat_its_rows():
    x, w = values("x", (3, 1)), values("w", (2, 1, 4))
    (y,) = run("LpNorm<axes=[1],p=2,epsilon=0.0>(x,w)", x=x, w=w)
    np.testing.assert_allclose(y, np.sign(x) * w, 1e-6)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_empty_tensors(shape):
    x, w = values("x", shape), values("w", shape[1])
    y, mean = run("LayerNorm<axes=[-1],epsilon=0.0>(x,w)", 'y, "", "", m', x=x, w=w)
    assert (y.shape, mean.shape) == (shape, (shape[0], 1))
    assert np.isnan(mean).all()


def test_rows_whose_squares_overflow_or_cancel():
    x = np.float32([[2e19, -2e19], [1e6, 1e6 + 1]])
    (y,) = run("LayerNorm<axes=[-1],epsilon=0.0>(x)", x=x)
    np.testing.assert_allclose(y, [[1, -1], [-1, 1]], 1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_threads_and_sessions_at_once_give_the_same_bits(axis):
    arrays = {"x": values("x", (520, 520)), "r": values("r", (520, 520))}
    node = f'LayerNorm<axes=[{axis}],epsilon=0.001>(x,"","",r)'
    (wanted,) = run(node, **arrays)
    assert_within_bound(wanted, "layer", arrays["x"] + arrays["r"], axis=axis, eps=EPS)
    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(lambda n: start(node, arrays, threads=n), (2, 3)))
        for (y,) in pool.map(lambda call: call(), sessions * 3):
            assert_same_bits(y, wanted)


ROWS, CHANNELS = "<axes=[-1],epsilon=0.1>", "axis=1,epsilon=0.1>"


@pytest.mark.parametrize(
    ("node", "outputs", "cause"),
    [
        ("LayerNorm<axes=[-1]>(x)", "y", "epsilon must be a float"),
        ("LayerNorm<axes=[-1],epsilon=1>(x)", "y", "epsilon must be a float"),
        ("LayerNorm<axes=[-1],epsilon=-0.1>(x)", "y", "not negative"),
        ("LayerNorm<epsilon=0.1>(x)", "y", "either the attribute axes"),
        ("LayerNorm<axes=1,epsilon=0.1>(x)", "y", "either the attribute axes"),
        ("LayerNorm<axes=[1.0],epsilon=0.1>(x)", "y", "either the attribute axes"),
        ("LayerNorm<axes=[1],axis=1,epsilon=0.1>(x)", "y", "either the attribute axes"),
        ("LayerNorm<axes=[2],epsilon=0.1>(x)", "y", "axis 2 is out of range, as X has 2 axes"),
        ("RMSNorm<axis=-9223372036854775807,epsilon=0.1>(x)", "y", "is out of range"),
        ("RMSNorm<axes=[1,-1],epsilon=0.1>(x)", "y", "names an axis twice"),
        (f"LayerNormAct{ROWS}(x)", "y", "activation must be relu, silu, gelu or gelu_tanh"),
        (f'InstanceNormAct<activation="",{CHANNELS}(x)', "y", "activation must be relu"),
        (f'InstanceNormAct<activation="mish",{CHANNELS}(x)', "y", "activation must be relu"),
        (f'InstanceNormAct<activation="{"relu" * 9}",{CHANNELS}(x)', "y", "activation must be"),
        ("LpNorm<p=3,axes=[1],epsilon=0.1>(x)", "y", "p must be the integer 1 or 2"),
        (f"GroupNorm<num_groups=0,{CHANNELS}(x)", "y", "num_groups must be a positive integer"),
        (f"GroupNorm<num_groups=4,{CHANNELS}(x)", "y", "4, which does not divide 6 channels"),
        (f"GroupNorm<num_groups=2,{CHANNELS}(x,five)", "y", "scale has 5 values, but X has 6"),
        (f"InstanceNorm{ROWS}(x)", "y", "axis must be an integer"),
        ("InstanceNorm<axis=0,epsilon=0.1>(x)", "y", "must not be the batch's"),
        (f"LayerNorm{ROWS}(x,five)", "y", r"scale has shape \(5\), .* X's \(2, 6\)"),
        (f"LayerNorm{ROWS}(x,x,five)", "y", r"bias has shape \(5\)"),
        (f'LayerNorm{ROWS}(x,"","",five)', "y", r"residual has shape \(5\)"),
        (f"LayerNorm{ROWS}(x,whole)", "y", "scale must have a float type"),
        (f"LayerNorm{ROWS}(scalar)", "y", "X has 0 axes"),
        (f"LayerNorm{ROWS}(x)", "y, s", "sum needs the input residual"),
        (f'LayerNorm{ROWS}(x,large,"",x)', "y, s", "scale or bias is larger than X"),
        (f"LayerNorm{ROWS}(whole)", "y", r"tensor\(int32\)"),
        (f"LayerNorm{ROWS}(wide)", "y", r"tensor\(double\)"),
        (f'LayerNorm{ROWS}(x,"","",narrow)', "y", "no kernel def matches node inputs"),
        (f"LayerNorm{ROWS}(x,x,x,x,x)", "y", "input size 5"),
        (f'LayerNorm{ROWS}("",x)', "y", "input 0 is marked single"),
    ],
)
def test_a_wrong_node_is_an_error_that_names_the_cause(node, outputs, cause):
    arrays = {"x": values("x", (2, 6)), "five": values("f", 5), "large": values("l", (3, 1, 1))}
    arrays |= {"scalar": values("s", ()), "whole": np.ones(6, "i4")}
    arrays |= {"wide": np.ones(6), "narrow": np.ones(6, "f2")}
    with pytest.raises(Exception, match=f"(?s)ONNXRuntimeError.*{cause}"):
        run(node, outputs, **arrays)


def test_too_many_axes_of_an_empty_tensor():
    model = build("int64[65] shape", f"x = ConstantOfShape(shape) y = armnorm.LayerNorm{ROWS}(x)")
    with pytest.raises(Exception, match="over 64 axes whose length is not 1"):
        armnorm.onnxruntime.session(model, options()).run(None, {"shape": np.zeros(65, "i8")})


@pytest.mark.parametrize("threads", [1, 4])
def test_shapes_that_change_from_run_to_run(threads):
    """A node keeps its plan while no input's shape changes. Here one changes at a time, and some
    runs fail in between."""
    model = build(
        "float[] x, float[] w, float[] r", f'y, s = armnorm.LayerNorm{ROWS}(x,w,"",r)', "y, s"
    )
    session = armnorm.onnxruntime.session(model, options())
    shapes = [
        [(6, 6), (6,), (6,)],
        [(6, 6), (6, 1), (6,)],
        [(6, 6), (6, 1), (6, 1)],
        [(1, 6, 6), (6, 1), (6, 1)],
        [(1, 6, 900), (6, 1), (6, 1)],
        [(1, 6, 900), (5,), (6, 1)],
        [(0, 6, 900), (6, 1), (6, 1)],
    ]

    def check(turn):
        x, w, r = (
            values(f"{n}{turn}", s) for n, s in zip("xwr", shapes[turn // 2 % 7], strict=True)
        )
        if w.size == 5:
            with pytest.raises(Exception, match=r"scale has shape \(5\)"):
                session.run(None, {"x": x, "w": w, "r": r})
            return
        y, total = session.run(None, {"x": x, "w": w, "r": r})
        assert_same_bits(total, x + r)
        assert_within_bound(y, "layer", total, w, eps=float(np.float32(0.1)))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(check, range(14 * threads)))
