"""Which activations `rewrite` takes into a norm. The judge is ONNX Runtime, not optimising."""

import numpy as np
import onnx
import pytest

from armnorm.onnxruntime import rewrite

from small_models import (
    LEVELS,
    assert_same_results,
    build,
    feeds_for,
    operators,
    rewritten,
    unoptimized,
)

NUMBERS = {
    "root": 2**0.5,
    "rough_root": 1.41421,
    "inverse_root": 0.5**0.5,
    "slope": (2 / np.pi) ** 0.5,
    "cubic": 0.044715,
    "three": 3,
    "six": 6,
    "quick": 1.702,
}
ERF = "u = Div(n, root) e = Erf(u) g = Add(e, unit) "
TANH = "i = Mul(cubic, c) j = Add(n, i) u = Mul(slope, j) e = Tanh(u) g = Add(unit, e) "
HALF_LAST = "h = Mul(n, g) y = Mul(h, half)"
HALF_OF_X = "h = Mul(n, half) y = Mul(h, g)"
HALF_OF_GATE = "h = Mul(half, g) y = Mul(n, h)"
SILU = "g = Sigmoid(n) y = Mul(n, g)"

SPELLINGS = {
    "relu": ["y = Relu(n)", "y = Max(zero, n)", "y = Clip(n, zero)"],
    "silu": [
        SILU,
        "u = Mul(unit, n) g = Sigmoid(u) h = Mul(g, n) y = Identity(h)",
        "y = com.microsoft.QuickGelu<alpha=1.0>(n)",
    ],
    "gelu": [
        "y = Gelu(n)",
        "y = com.microsoft.Gelu(n)",
        ERF + HALF_LAST,
        ERF + HALF_OF_X,
        ERF + HALF_OF_GATE,
        ERF.replace("root", "rough_root") + HALF_LAST,
        "m = Neg(n) u = Mul(m, inverse_root) e = Erf(u) g = Sub(unit, e) " + HALF_OF_X,
        "u = Mul(n, inverse_root) e = Erf(u) h = Mul(e, half) g = Add(h, half) y = Mul(n, g)",
    ],
    "gelu_tanh": [
        'y = Gelu<approximate="tanh">(n)',
        "y = com.microsoft.FastGelu(n)",
        "c = Pow(n, three) " + TANH + HALF_OF_X,
        "q = Mul(n, n) c = Mul(n, q) " + TANH + HALF_OF_GATE,
        """s = Mul(n, slope) i = Mul(n, cubic) q = Mul(i, n) j = Add(q, unit) u = Mul(s, j)
        e = Tanh(u) g = Add(e, unit) """
        + HALF_OF_X,
    ],
}


def model_of(body, norm="n = LayerNormalization(x, w, b)", outputs="y", **constants):
    numbers = {name: np.float32(n) for name, n in NUMBERS.items() if name in body}
    inputs = "float[N,8,8] x, float[N,8,8] r"
    constants = numbers | {"w": (8,), "b": (8,)} | constants
    return build(inputs, f"{norm} {body}", outputs, opset=21, **constants)


def check(model):
    """The activations in the rewritten model, which must give the original's results."""
    feeds = feeds_for(model)
    session = rewritten(model, graph_optimization_level=LEVELS.ORT_DISABLE_ALL)
    assert_same_results(session.run(None, feeds), unoptimized(model).run(None, feeds))
    result = onnx.load("out.onnx")
    attributes = (attribute for node in result.graph.node for attribute in node.attribute)
    found = [attribute.s.decode() for attribute in attributes if attribute.name == "activation"]
    assert {o.domain: o.version for o in result.opset_import}["armnorm"] == (2 if found else 1)
    return found


@pytest.mark.parametrize(("name", "body"), [(n, b) for n in SPELLINGS for b in SPELLINGS[n]])
def test_spellings(name, body):
    assert check(model_of(body)) == [name]
    assert operators("out.onnx") == ["armnorm.LayerNormAct"]


def test_swish():
    """Its opset, 24, is too new for older releases, and the node does not outlive the rewrite."""
    model, judge = model_of("y = Swish(n)"), unoptimized(model_of(SILU))
    feeds = feeds_for(model)
    assert_same_results(rewritten(model).run(None, feeds), judge.run(None, feeds))


GROUPS = """t = Reshape(x, grouped) i = InstanceNormalization(t, ones, zeros) s = Shape(x)
    z = Reshape(i, s) zw = Mul(z, w) n = Add(zw, b)"""
BY_CHANNEL = {"w": (8, 1), "b": (8, 1), "ones": np.ones(2, "f4"), "zeros": np.zeros(2, "f4")}
TRANSPOSED = "t = Transpose<perm=[0,2,1]>(x) {} = LayerNormalization(t, w, b)"
NORMS = {
    "rms": (model_of(SILU, "n = SimplifiedLayerNormalization<axis=-1>(x, w)"), "RMSNormAct"),
    "instance": (model_of(SILU, "n = InstanceNormalization(x, w, b)"), "InstanceNormAct"),
    "group": (model_of(SILU, GROUPS, grouped=[0, 2, -1], **BY_CHANNEL), "GroupNormAct"),
    "after the transposes": (
        model_of(SILU, TRANSPOSED.format("z") + " n = Transpose<perm=[0,2,1]>(z)"),
        "LayerNormAct",
    ),
    "between the transposes": (
        model_of(
            "g = Sigmoid(n) h = Mul(n, g) y = Transpose<perm=[0,2,1]>(h)", TRANSPOSED.format("n")
        ),
        "LayerNormAct",
    ),
    "with a sum": (
        model_of(SILU, "a = Add(x, r) n = LayerNormalization(a, w, b)", "y, a"),
        "LayerNormAct",
    ),
    "with statistics": (
        model_of(SILU, "n, m, i = LayerNormalization(x, w, b)", "y, m, i"),
        "LayerNormAct",
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_every_norm_takes_one(name):
    model, operator = NORMS[name]
    assert check(model) == ["silu"]
    assert operators() == [f"armnorm.{operator}"]


def test_what_follows_the_activation_stays():
    model = model_of(
        "h = Relu(n) i = Mul(h, w) j = Add(i, b) y = Relu(j)",
        "n = LayerNormalization(x, ones)",
        ones=np.ones(8, "f4"),
    )
    assert check(model) == ["relu"]
    assert operators("out.onnx") == ["Add", "Mul", "Relu", "armnorm.LayerNormAct"]
    assert rewrite("out.onnx", "again.onnx").replaced == []


LOOK_ALIKES = {
    "relu6": model_of("y = Clip(n, zero, six)"),
    "no floor": model_of("y = Clip(n)"),
    "another floor": model_of("y = Max(n, half)"),
    "quick gelu": model_of("u = Mul(n, quick) g = Sigmoid(u) y = Mul(n, g)"),
    "quick gelu's node": model_of("y = com.microsoft.QuickGelu(n)"),
    "a bias": model_of("y = com.microsoft.FastGelu(n, b)"),
    "a gate": model_of("g = Sigmoid(r) y = Mul(n, g)"),
    "the other half": model_of("m = Neg(n) g = Sigmoid(m) y = Mul(n, g)"),
    "twice gelu": model_of(ERF + "y = Mul(n, g)"),
    "another root": model_of(ERF + HALF_LAST, root=np.float32(1.41)),
    "a square for the cube": model_of("c = Pow(n, two) " + TANH + HALF_OF_X),
    "two functions": model_of(
        ERF + "t = Tanh(u) i = Sub(t, e) j = Add(g, i) h = Mul(n, j) y = Mul(h, half)"
    ),
    "a constant with more axes": model_of(ERF + HALF_LAST, half=np.full((1,) * 4, 0.5, "f4")),
    "a floor with more axes": model_of("y = Max(n, zero)", zero=np.zeros((1,) * 4, "f4")),
    "the norm is an output": model_of("y = Relu(n)", outputs="y, n"),
    "the norm is read again": model_of("o = Neg(n) " + SILU, outputs="y, o"),
    "the gate is read again": model_of(SILU + " o = Exp(g)", outputs="y, o"),
    "after an lp norm": model_of("y = Relu(n)", "n = LpNormalization(x)"),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes_stay_and_the_file_is_version_1(name):
    assert check(LOOK_ALIKES[name]) == []
