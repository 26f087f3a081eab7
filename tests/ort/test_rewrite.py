"""Which graphs become which operators. The judge is ONNX Runtime with its optimiser off."""

import inspect
import sys
from collections import Counter

import numpy as np
import onnx
import pytest

from armnorm.onnxruntime import rewrite, session

from small_models import (
    LEVELS,
    assert_same_results,
    build,
    feeds_for,
    operators,
    rewritten,
    stock,
    unoptimized,
    values,
)

X, X16, IMAGE = "float[N,6,8] x", "float16[N,6,8] x", "float[N,6,T,3] x"
XR, ROW = f"{X}, float[N,6,8] r", {"w": (8,), "b": (8,)}
HALF = {"outputs": "float16[] y"}
ROW16 = {name: values(name, 8, "f2") for name in "wb"}
PLANES = {"w": (6, 1, 1), "b": (6, 1, 1)}
AFFINE = " zw = Mul(z, w) y = Add(zw, b)"
TO_16, TO_32 = "Cast<to=10>", "Cast<to=1>"


def rms(x="x", axes="[-1]", square="Pow({0}, two)", divide="s = Sqrt(ve) z = Div({0}, s)"):
    """z, from q, v, ve and s."""
    statistic = f" q = {square} v = ReduceMean<axes={axes}>(q) ve = Add(v, eps) "
    return (statistic + divide).format(x)


def centred(x="x", axes="[-1]"):
    return f" m = ReduceMean<axes={axes}>({x}) d = Sub({x}, m)"


def layer(x="x", axes="[-1]", **spelling):
    return centred(x, axes) + rms("d", axes, **spelling)


def result(body):
    return body.replace(" z = ", " y = ")


def torch_group_norm(**parameters):
    body = """g = Reshape(x, grouped) n = InstanceNormalization(g, gw, gb)
        shape = Shape(x) z = Reshape(n, shape)"""
    neutral = {"gw": np.ones(2, "f4"), "gb": np.zeros(2, "f4")}
    return build(IMAGE, body + AFFINE, grouped=[0, 2, -1], **neutral | parameters, **PLANES)


def skip_norm(op, inputs, outputs, **constants):
    names = ", ".join(name for name in outputs.split(", ") if name != '""')
    return build(XR, f"{outputs} = com.microsoft.{op}({inputs})", names, **constants)


def flax(share="Mul({}, eighth)", expanded="kept", **constants):
    """As tf2onnx writes it: the statistics lose their axis, and get it back only at the end."""
    body = f"""whole = Shape(x) narrow = Cast<to=6>(whole) n = Slice(narrow, start, end)
        c = Concat<axis=0>(n, rest) kept = Cast<to=7>(c)
        t = ReduceSum<keepdims=0>(x, last) m = {share.format("t")} q = Mul(x, x)
        u = ReduceSum<keepdims=0>(q, last) e = {share.format("u")} mm = Mul(m, m) g = Sub(e, mm)
        v = Max(zero, g) vr = Reshape(v, kept) vx = Expand(vr, {expanded}) ve = Add(vx, eps)
        s = Sqrt(ve) i = Reciprocal(s) f = Mul(i, w) mr = Reshape(m, kept)
        mx = Expand(mr, {expanded}) d = Sub(x, mx) z = Mul(d, f) y = Add(z, b)"""
    sizes = {"start": [0], "end": [1], "rest": np.int32([6, 1]), "last": [2]}
    return build(X, body, opset=15, eighth=np.float32(1 / 8), **sizes | ROW | constants)


AROUND = "t = Transpose<perm=[0,2,1]>(x) {} y = Transpose<perm=[0,2,1]>(n)"
RESHAPED = "t = Reshape(x, target) n = {}(t, w, b) s = Shape(x) y = Reshape(n, s)"
LAYER, RMS, LP = "armnorm.LayerNorm", "armnorm.RMSNorm", "armnorm.LpNorm"
GROUP, INSTANCE = "armnorm.GroupNorm", "armnorm.InstanceNorm"

# A model, and all the operators that are to be left of it.
NORMS = {
    "layer node": (build(X, "y = LayerNormalization(x, w, b)", **ROW), LAYER),
    "from axis 1": (build(X, "y = LayerNormalization<axis=1>(x, w)", w=(6, 8)), LAYER),
    "unknown rank": (build("float[] x", "y = LayerNormalization<axis=1>(x, w)", w=(6, 8)), LAYER),
    "statistics": (build(X, "y, m, i = LayerNormalization(x, w, b)", "y, m, i", **ROW), LAYER),
    "simplified": (build(X, "y = SimplifiedLayerNormalization<axis=-1>(x, w)", w=(8,)), RMS),
    "lp node": (build(X, "y = LpNormalization<axis=1,p=1>(x)"), LP),
    "instance node": (build(IMAGE, "y = InstanceNormalization(x, w, b)", w=(6,), b=(6,)), INSTANCE),
    "group node": (
        build(
            f"{IMAGE}, float[N,6,T,3] r",
            "a = Add(x, r) y = GroupNormalization<num_groups=3>(a, w, b)",
            opset=21,
            w=(6,),
            b=(6,),
        ),
        GROUP,
    ),
    "skip": (skip_norm("SkipLayerNormalization", "x, r, w, b", "y", **ROW), LAYER),
    "skip with a bias": (
        skip_norm("SkipLayerNormalization", "x, r, w, b, c", 'y, "", "", s', c=(8,), **ROW),
        f"Add {LAYER}",
    ),
    "skip rms": (
        skip_norm("SkipSimplifiedLayerNormalization", "x, r, w", 'y, "", "", s', w=(8,)),
        RMS,
    ),
    "layer": (build(X, layer() + AFFINE, opset=11, **ROW), LAYER),
    "bare": (build(X, result(layer()), opset=11), LAYER),
    "scale alone": (build(X, layer() + " y = Mul(w, z)", w=(8,)), LAYER),
    "bias alone": (build(X, layer() + " y = Add(b, z)", b=(8,)), LAYER),
    "squared by Mul": (build(X, layer(square="Mul(d, d)") + AFFINE, **ROW), LAYER),
    "centred twice": (
        build(X, result(layer(divide="s = Sqrt(ve) e = Sub(x, m) z = Div(e, s)"))),
        LAYER,
    ),
    "axes as an input": (
        build(
            X,
            """m = ReduceMean(x, a) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, a)
            ve = Add(v, eps) s = Sqrt(ve) y = Div(d, s)""",
            opset=18,
            a=[1, 2],
        ),
        LAYER,
    ),
    "two spellings of an axis": (build(X, result(centred(axes="[2]") + rms("d"))), LAYER),
    "axes put back": (
        build(
            X,
            """e = ReduceMean<axes=[2],keepdims=0>(x) m = Unsqueeze(e, last) d = Sub(x, m)
            q = Mul(d, d) u = ReduceMean<axes=[2],keepdims=0>(q) v = Reshape(u, kept)
            ve = Add(v, eps) s = Sqrt(ve) y = Div(d, s)""",
            last=[2],
            kept=[-1, 6, 1],
        ),
        LAYER,
    ),
    "all axes": (build(X, result(layer().replace("<axes=[-1]>", ""))), LAYER),
    "channels first": (build(IMAGE, layer(axes="[1]") + AFFINE, **PLANES), LAYER),
    "computed parameters": (
        build(f"{IMAGE}, float[N,6,1,1] w, float[N,6,1,1] b", layer(axes="[2,3]") + AFFINE),
        LAYER,
    ),
    "adaptive": (
        build(
            f"{X}, float[N,1,8] w, float[N,1,8] b",
            "z = LayerNormalization(x, ones)" + AFFINE,
            ones=np.ones(8, "f4"),
        ),
        LAYER,
    ),
    "a scale larger than x": (build(X, layer() + " y = Mul(z, w)", w=(3, 1, 1, 8)), LAYER),
    "mean of squares": (
        build(
            X,
            centred()
            + """ q = Mul(x, x) e = ReduceMean<axes=[-1]>(q) mm = Mul(m, m) u = Sub(e, mm)
            v = Max(zero, u) ve = Add(eps, v) s = Sqrt(ve) i = Reciprocal(s) f = Mul(i, w)
            z = Mul(d, f) y = Add(z, b)""",
            **ROW,
        ),
        LAYER,
    ),
    "keras": (
        build(
            X,
            layer(divide="s = Sqrt(ve) i = Reciprocal(s) f = Mul(i, w)")
            + " xf = Mul(x, f) mf = Mul(m, f) o = Sub(b, mf) y = Add(xf, o)",
            **ROW,
        ),
        LAYER,
    ),
    "flax": (flax(), LAYER),
    "sums over a count": (flax("Div({}, count)", count=np.float32(8)), LAYER),
    "statistics that are expanded": (flax(expanded="whole"), LAYER),
    "a count from the shape": (
        build(
            "float[N,T] x",
            """q = Mul(x, x) t = ReduceSum(q, last) shape = Shape(x) size = Gather(shape, last)
            n = Cast<to=1>(size) v = Div(t, n) s = Sqrt(v) y = Div(x, s)""",
            last=[1],
        ),
        RMS,
    ),
    "first axes dropped": (build(X, result(layer(axes="[0,1],keepdims=0"))), LAYER),
    "a mean that lines up with the columns": (
        build("float[6,6] x", centred(axes="[-1],keepdims=0") + rms("d") + AFFINE, w=(6,), b=(6,)),
        f"ReduceMean Sub {RMS}",
    ),
    "mean less x": (
        build(X, layer().replace("Sub(x, m)", "Sub(m, x)") + AFFINE, **ROW),
        f"ReduceMean Sub {RMS}",
    ),
    "one axis, and the weight first": (
        build("float[8] x", layer() + " zw = Mul(w, z) y = Add(b, zw)", **ROW),
        LAYER,
    ),
    "rms of one axis, and the weight first": (
        build("float[8] x", rms() + " y = Mul(w, z)", w=(8,)),
        RMS,
    ),
    "computed numbers": (
        build(
            X,
            "p = Cast<to=1>(whole) tiny = Mul(half, half) e = CastLike(tiny, v)"
            + layer(square="Pow(d, p)").replace("eps", "e")
            + " same = Identity(z) y = Mul(same, w)",
            whole=2,
            w=(8,),
        ),
        LAYER,
    ),
    "a scale that is cast like the result": (
        build(X, layer() + " like = CastLike(w, z) y = Mul(z, like)", w=(8,)),
        LAYER,
    ),
    "axes put back by the statistic's own shape": (
        build(
            X,
            """q = Mul(x, x) u = ReduceMean<axes=[2],keepdims=0>(q) lost = Shape(u)
            kept = Concat<axis=0>(lost, one) v = Reshape(u, kept) s = Sqrt(v) y = Div(x, s)""",
            one=[1],
        ),
        RMS,
    ),
    "everything written twice": (
        build(
            X,
            "n = ReduceMean<axes=[-1]>(x) e = Sub(x, n)" + result(layer(square="Mul(d, e)")),
        ),
        LAYER,
    ),
    "dequantised for each reader": (
        build(
            "int8[N,6,8] i",
            "a = DequantizeLinear(i, half) x = DequantizeLinear(i, half)"
            + result(rms(square="Pow(a, two)")),
        ),
        f"DequantizeLinear {RMS}",
    ),
    "after an operator of ONNX Runtime's": (
        build(X, "h = com.microsoft.FusedMatMul(x, k)" + result(layer("h")), k=(8, 8)),
        f"FusedMatMul {LAYER}",
    ),
    "half fused": (
        build(
            X, centred() + " z = SimplifiedLayerNormalization<axis=-1>(d, w) y = Add(z, b)", **ROW
        ),
        LAYER,
    ),
    "rms": (build(X, rms() + " y = Mul(w, z)", w=(8,)), RMS),
    "rms by a power": (build(X, result(rms(divide="i = Pow(ve, less_half) z = Mul(i, x)"))), RMS),
    "llama in float16": (
        build(
            X16,
            f"f = {TO_32}(x)"
            + rms("f", divide="s = Sqrt(ve) i = Div(unit, s) z = Mul(f, i)")
            + f" h = {TO_16}(z) y = Mul(w, h)",
            w=ROW16["w"],
            **HALF,
        ),
        f"Cast Cast Mul {RMS}",
    ),
    "casts around": (
        build(
            X16,
            f"f = {TO_32}(x)" + layer("f") + f" h = {TO_16}(z) hw = Mul(h, w) y = Add(hw, b)",
            **HALF,
            **ROW16,
        ),
        f"Add Cast Cast Mul {LAYER}",
    ),
    "casts around the parameters too": (
        build(
            X16,
            f"f = {TO_32}(x)" + layer("f") + f" zw = Mul(z, w) n = Add(zw, b) y = {TO_16}(n)",
            **HALF,
            **ROW,
        ),
        f"Cast Cast {LAYER}",
    ),
    "casts that do nothing": (
        build(
            XR,
            f"a = Add(x, r) f = {TO_32}(a)" + rms("f") + f" h = {TO_32}(z) y = Mul(w, h)",
            w=(8,),
        ),
        RMS,
    ),
    "cast before": (build(X16, f"f = {TO_32}(x)" + result(layer("f"))), f"Cast {LAYER}"),
    "cast after": (build(X, layer() + f" y = {TO_16}(z)", **HALF), f"Cast {LAYER}"),
    "torch's normalize": (
        build(
            X,
            """n = ReduceL2<axes=[1]>(x) c = Clip(n, two, "") s = Shape(x) e = Expand(c, s)
            y = Div(x, e)""",
        ),
        LP,
    ),
    "tensorflow's normalize": (
        build(
            X,
            """q = Mul(x, x) t = ReduceSum<axes=[2]>(q) c = Max(t, floor) s = Sqrt(c)
            i = Reciprocal(s) y = Mul(x, i)""",
            opset=11,
            floor=np.float32(9),
        ),
        LP,
    ),
    "l1": (build(X, "a = Abs(x) t = ReduceSum<axes=[2]>(a) y = Div(x, t)", opset=11), LP),
    "transposes": (
        build(X, AROUND.format("n = LayerNormalization(t, w, b)"), w=(6,), b=(6,)),
        LAYER,
    ),
    "transposes and a pattern": (
        build(X, AROUND.format(layer("t") + " n = Mul(z, w)"), opset=11, w=(6,)),
        LAYER,
    ),
    "transposes and a computed scale": (
        build(f"{X}, float[6] w", AROUND.format("n = LayerNormalization(t, w)")),
        f"Transpose Unsqueeze {LAYER}",
    ),
    "channels last": (
        build(X, AROUND.format("n = InstanceNormalization(t, w, b)"), **ROW),
        INSTANCE,
    ),
    "transposes that do not cancel": (
        build(
            X,
            "t = Transpose<perm=[1,2,0]>(x) n = LpNormalization(t) y = Transpose<perm=[1,2,0]>(n)",
        ),
        f"Transpose Transpose {LP}",
    ),
    "transposes inside": (
        build(
            X,
            layer(
                divide="""vt = Transpose<perm=[1,2,0]>(ve) dt = Transpose<perm=[1,2,0]>(d)
                s = Sqrt(vt) y = Div(dt, s)"""
            ),
        ),
        f"Transpose {LAYER}",
    ),
    "torch's group norm": (torch_group_norm(), GROUP),
    "parameters for each group": (torch_group_norm(gw=(2,), gb=(2,)), f"Add Mul {GROUP}"),
    "groups that cut channels": (
        build(X, RESHAPED.format("InstanceNormalization"), target=[0, 4, -1], w=(4,), b=(4,)),
        f"Reshape Reshape Shape {INSTANCE}",
    ),
    "flattened": (build(X, RESHAPED.format("LayerNormalization"), target=[-1, 8], **ROW), LAYER),
    "add": (build(XR, "a = Add(x, r)" + layer("a") + AFFINE, opset=11, **ROW), LAYER),
    "add before axis 1": (
        build(XR, "a = Add(x, r) y = LayerNormalization<axis=1>(a, w, b)", **ROW),
        LAYER,
    ),
    "add that broadcasts": (build(X, "a = Add(p, x) y = LpNormalization(a)", p=(6, 1)), LP),
    "add that is read again": (
        build(XR, "a = Add(x, r) e = Exp(a)" + rms("a") + " y = Mul(z, w)", "y, e, a", w=(8,)),
        f"Exp {RMS}",
    ),
    "add that the scale comes from": (
        build(XR, "a = Add(x, r) w = ReduceMax<axes=[1]>(a)" + rms("a") + " y = Mul(z, w)"),
        f"Add ReduceMax {RMS}",
    ),
    "a result that is read twice": (build(X, layer() + AFFINE, "y, z", **ROW), f"Add Mul {LAYER}"),
    "if": (
        build(
            f"{X}, bool c",
            f"""y = If(c) <then_branch = a () => (float[] z) {{ {layer()} }},
            else_branch = b () => (float[] z) {{ {rms()} }}>""",
        ),
        f"If {LAYER} {RMS}",
    ),
    "loop": (
        build(
            XR,
            """y = Loop(count, "", x) <body = a (int64 i, bool c, float[N,6,8] h) => (bool k, n)
            { k = Identity(c) a = Add(h, r) n = LayerNormalization(a, w, b) }>""",
            count=3,
            **ROW,
        ),
        f"Identity Loop {LAYER}",
    ),
    "a function's default": (
        build(
            X,
            "h = local.Mean(x) y = local.Divide(x, h)",
            functions="""<domain: "local", opset_import: ["": 17]>
            Mean <a: ints = [1]> (x) => (y) { q = Mul(x, x) y = ReduceMean<axes: ints = @a>(q) }
            <domain: "local", opset_import: ["": 17]>
            Divide (x, v) => (y) { s = Sqrt(v) y = Div(x, s) }""",
        ),
        RMS,
    ),
    "functions": (
        build(
            X,
            "h = local.Norm<e=0.5>(x, w) y = local.Norm<e=0.01>(h, b)",
            functions="""<domain: "local", opset_import: ["": 17]>
            Norm <e> (x, w) => (y) { y = LayerNormalization<epsilon: float = @e>(x, w) }""",
            **ROW,
        ),
        f"{LAYER} {LAYER}",
    ),
}


def judge_of(name, model):
    if name == "add before axis 1":  # older releases want a scale as large as a row
        whole = {n: np.tile(values(n, 8), (6, 1)) for n in "wb"}
        model = build(XR, "a = Add(x, r) y = LayerNormalization<axis=1>(a, w, b)", **whole)
    return unoptimized(model)


@pytest.mark.parametrize("level", ["ORT_ENABLE_ALL", "ORT_DISABLE_ALL"])
@pytest.mark.parametrize("name", NORMS)
def test_norms_are_replaced(name, level):
    model, left = NORMS[name]
    session = rewritten(model, graph_optimization_level=getattr(LEVELS, level))
    # ONNX Runtime adds casts of its own around float16 nodes.
    assert operators("out.onnx" if "Cast Cast" in left else "ran.onnx") == sorted(left.split())
    judge = judge_of(name, model)
    for choice in ({}, {"c": np.array(False)})[: 1 + (name == "if")]:
        feeds = feeds_for(model) | choice
        assert_same_results(session.run(None, feeds), judge.run(None, feeds))


LOOK_ALIKES = {
    "epsilon outside the root": (
        build(
            X,
            """q = Pow(x, two) v = ReduceMean<axes=[-1]>(q) s = Sqrt(v) e = Add(s, half)
            y = Div(x, e)""",
        ),
        "epsilon is outside the root",
    ),
    "two axes": (build(X, result(centred(axes="[1]") + rms("d"))), "over different axes"),
    "mean is an output": (build(X, result(layer()), "y, m"), "reads its inner value m"),
    "variance is read": (build(X, result(layer()) + " o = Neg(v)", "y, o"), "inner value v"),
    "read in a body": (
        build(
            f"{X}, bool c",
            result(rms())
            + """ o = If(c) <then_branch = a () => (float[] p) { p = Neg(s) },
            else_branch = b () => (float[] p) { p = Abs(x) }>""",
            "y, o",
        ),
        "inner value s",
    ),
    "fourth power": (
        build(X, layer(square="Pow(d, four)") + AFFINE, **ROW),
        "not a standard deviation",
    ),
    "fourth power, cast": (
        build(X, "p = Cast<to=1>(whole)" + layer(square="Pow(d, p)") + AFFINE, whole=4, **ROW),
        "not a standard deviation",
    ),
    "fourth powers under a power": (
        build(X, result(rms(square="Pow(x, four)", divide="i = Pow(ve, less_half) z = Mul(x, i)"))),
        "not a standard deviation",
    ),
    "sums over another count": (flax("Div({}, count)", count=np.float32(7)), "not a standard"),
    "statistics put back elsewhere": (
        build(
            "float[8,8] x",
            """q = Mul(x, x) u = ReduceMean<axes=[1],keepdims=0>(q) e = Add(u, eps) s = Sqrt(e)
            r = Reshape(s, row) y = Div(x, r)""",
            row=[1, 8],
        ),
        "not a standard deviation",
    ),
    "expanded beyond x": (flax(expanded="more", more=[3, 1, 1, 1]), "expanded beyond"),
    "quantised steps": (
        build(
            X,
            result(
                rms(
                    divide="""s = Sqrt(ve) i = QuantizeLinear(s, half)
                    t = DequantizeLinear(i, half) z = Div(x, t)"""
                )
            ),
        ),
        "quantised one by one",
    ),
    "rms of fourth powers": (
        build(X, rms(square="Pow(x, four)") + AFFINE, **ROW),
        "not a standard",
    ),
    "not centred on top": (
        build(X, result(layer(divide="s = Sqrt(ve) z = Div(x, s)"))),
        "one value by the spread of another",
    ),
    "axes dropped": (
        build("float[8,8] x", result(rms().replace("axes=[-1]", "axes=[-1],keepdims=0"))),
        "not a standard deviation",
    ),
    "axes put back elsewhere": (
        build(
            "float[8,8] x",
            """q = Mul(x, x) u = ReduceMean<axes=[1],keepdims=0>(q) v = Unsqueeze(u, first)
            s = Sqrt(v) y = Div(x, s)""",
            first=[0],
        ),
        "not a standard deviation",
    ),
    "epsilon for each row": (build(X, result(rms()), eps=np.ones((6, 1), "f4")), "not a standard"),
    "epsilon with more axes": (build(X, result(rms()), eps=np.ones((1,) * 4, "f4")), "more axes"),
    "epsilon can be overridden": (build(f"{X}, float eps", result(rms())), "not a standard"),
    "negative epsilon": (build(X, result(rms()), eps=np.float32(-0.5)), "its epsilon is -0.5"),
    "float64": (
        build("double[N,8] x", "y = LayerNormalization(x, w)", "y", dtype="f8", w=(8,)),
        "DOUBLE",
    ),
    "float16 throughout": (build(X16, layer() + AFFINE, dtype="f2", **HALF, **ROW), "float16"),
    "embeddings": (
        build(
            "int32[N,T] i",
            'y, m = com.microsoft.EmbedLayerNormalization(i, "", t, t, "", w, b)',
            "y, m",
            t=(9, 8),
            **ROW,
        ),
        "fused it with the embeddings",
    ),
    "batch norm": (
        build(X, "y = BatchNormalization(x, w, w, w, v)", w=(6,), v=np.ones(6, "f4")),
        "armnorm has no BatchNormalization",
    ),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_the_rest_is_left_with_a_reason(name):
    model, reason = LOOK_ALIKES[name]
    report = rewrite(model, "out.onnx")
    assert report.replaced == []
    assert [reason in given for given in report.skipped.values()] == [True], report
    assert reason in repr(report)
    assert onnx.load("out.onnx") == model


@pytest.mark.parametrize(
    "body",
    [
        centred(axes="[1]") + rms("d"),
        centred() + rms("d", "[1]"),
        rms(axes="[1]"),
        layer() + " o = Neg(d)",
        layer() + " o = Neg(m)",
        layer() + " o = Neg(s)",
    ],
)
def test_look_alikes_keep_their_meaning_beside_a_norm(body):
    body += " zw = Mul(z, w) n = Add(zw, b) e = Exp(n) y = LpNormalization(e)"
    model = build(X, body, "y, o" if " o = " in body else "y", **ROW)
    feeds = feeds_for(model)
    ours = rewritten(model, graph_optimization_level=LEVELS.ORT_DISABLE_ALL)
    assert_same_results(ours.run(None, feeds), unoptimized(model).run(None, feeds))
    assert LP in operators()


def test_other_fusions_are_kept():
    """Before and after a norm, and those of the last level, which need to know shapes."""
    body = """c = Conv<pads=[1,1,1,1]>(x, k) r = Relu(c) n = InstanceNormalization(r, w, w)
        d = Conv<pads=[1,1,1,1]>(n, k) p = MaxPool<kernel_shape=[1,1]>(n) e = Conv(p, k1)
        a = Add(d, e) l = LayerNormalization(a, b) m = MatMul(l, square) mb = Add(m, b)
        h = Div(mb, root) f = Erf(h) g = Add(f, unit) i = Mul(mb, g) y = Mul(i, half)"""
    shapes = {"k": (16, 16, 3, 3), "k1": (16, 16, 1, 1), "w": (16,), "b": (8,), "square": (8, 8)}
    model = build("float[N,16,8,8] x", body, root=np.float32(2**0.5), **shapes)
    feeds = feeds_for(model)
    wanted = stock(model, optimized_model_filepath="stock.onnx").run(None, feeds)
    assert_same_results(rewritten(model).run(None, feeds), wanted, 1e-4)
    before, after = Counter(operators("stock.onnx")), Counter(operators())
    assert "BiasGelu" in before
    assert after - before == {INSTANCE: 1, LAYER: 1}


def test_fusions_are_kept_after_a_reshape_to_a_computed_shape():
    """As in a BERT of opset 11, where ONNX's own inference loses the rank."""
    body = f"""shape = Shape(x) n = Gather(shape, first) target = Concat<axis=0>(n, rest)
        t = Reshape(x, target) {layer("t")} p = MatMul(z, square) mb = Add(p, b)
        h = Div(mb, root) f = Erf(h) g = Add(f, unit) i = Mul(mb, g) y = Mul(i, half)"""
    constants = {"first": [0], "rest": [-1, 8], "square": (8, 8), "root": np.float32(2**0.5)}
    rewritten(build(X, body, opset=11, b=(8,), **constants))
    assert {"BiasGelu", LAYER} <= set(operators())


@pytest.mark.parametrize("biased", ["Add({}, b)", "Add(b, {})"])
def test_an_attention_keeps_its_norm_if_it_is_fused(biased):
    heads = "".join(
        f""" {n}0 = MatMul(h, {n}w) {n}1 = {biased.format(n + "0")} {n}2 = Reshape({n}1, split)
        {n}3 = Transpose<perm={perm}>({n}2)"""
        for n, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    body = f"""{layer()} zw = Mul(z, w) h = Add(zw, b) {heads}
        m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1) m3 = Cast<to=1>(m2)
        m4 = Sub(unit, m3) m5 = Mul(m4, low) s0 = MatMul(q3, k3) s1 = Div(s0, two) s2 = Add(s1, m5)
        p = Softmax<axis=3>(s2) c0 = MatMul(p, v3) c1 = Transpose<perm=[0,2,1,3]>(c0)
        c2 = Reshape(c1, joined) o0 = MatMul(c2, out) o1 = Add(o0, b) a = Add(o1, h)
        y = LpNormalization(a)"""
    weights = dict.fromkeys(["qw", "kw", "vw", "out"], (8, 8)) | {"low": np.float32(-1e4)}
    shapes = {"split": [0, 0, 2, 4], "joined": [0, 0, 8]}
    model = build(f"{X}, int64[N,6] mask", body, opset=11, **weights, **shapes, **ROW)
    feeds = feeds_for(model) | {"mask": np.ones((2, 6), "i8")}
    wanted = stock(model, optimized_model_filepath="stock.onnx").run(None, feeds)
    assert_same_results(rewritten(model).run(None, feeds), wanted)
    is_fused = biased == "Add({}, b)"
    assert ("Attention" in operators("stock.onnx")) == ("Attention" in operators()) == is_fused
    assert (LAYER in operators()) != is_fused


def test_a_products_bias_is_left_to_it():
    body = "m = MatMul(x, k) a = Add(m, b) y = LayerNormalization(a, w)"
    rewritten(build("float[N,8] x", body, k=(8, 8), **ROW))
    assert operators() == ["Gemm", LAYER]


def test_a_declared_shape_that_is_out_of_date_does_not_count():
    body = """h = Neg(x) q = Mul(h, h) t = ReduceSum(q, first) v = Mul(t, half) s = Sqrt(v)
        y = Div(h, s)"""
    model = build(X, body, first=[0])
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("h", 1, [2, 6, 8]))
    assert rewrite(model, "out.onnx").replaced == []


@pytest.mark.parametrize(
    "link",
    [
        "v{1} = Identity(v{0})",
        "v{1} = Cast<to=1>(v{0})",
        "v{1} = LpNormalization(v{0})",
        "v{1} = Add(v{0}, x)",
        "v{1} = Transpose<perm=[0,1,2]>(v{0})",
        "q{0} = QuantizeLinear(v{0}, half) v{1} = DequantizeLinear(q{0}, half)",
    ],
)
@pytest.mark.parametrize("place", ["before", "inside", "after"])
def test_a_chain_that_is_longer_than_pythons_stack(link, place):
    chain = " ".join(link.format(i, i + 1) for i in range(150))
    start, end = "v0 = Abs({}) ", " {} = Identity(v150) "
    body = {
        "before": start.format("x") + chain + result(rms("v150")),
        "inside": result(rms(divide="v0 = Sqrt(ve) " + chain + " z = Div(x, v150)")),
        "after": rms().replace(" z = ", " v0 = ") + " " + chain + end.format("y"),
    }[place]
    model, limit = build(X, body), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        rewrite(model, "out.onnx")
    finally:
        sys.setrecursionlimit(limit)
    feeds, ours = feeds_for(model), session("out.onnx")
    assert_same_results(ours.run(None, feeds), unoptimized(model).run(None, feeds), 1e-4)


def test_a_long_chain_of_shapes_that_reads_an_inner_value():
    chain = " ".join(f"n{i + 1} = Neg(n{i})" for i in range(1500))
    report = rewrite(build(X, result(rms()) + f" n0 = Shape(s) {chain}", "y, n1500"), "out.onnx")
    assert "reads its inner value s" in repr(report)


def test_names_are_the_nodes_own_and_unique():
    model = build(X, "h = LpNormalization(x) i = LpNormalization<p=1>(h) y = LpNormalization(i)")
    model.graph.node[0].name = "first"
    replaced = rewrite(model, "out.onnx").replaced
    assert replaced == ["first", "LpNormalization_i", "LpNormalization_y"]
    assert [node.name for node in onnx.load("out.onnx").graph.node] == replaced
