"""ONNX's and ONNX Runtime's own nodes, in unchanged models."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from armnorm.onnxruntime import served, session

from reference import assert_statistics, assert_within_bound
from small_models import assert_same_results, build, feeds_for, options, rewritten, stock, values
from support import assert_same_bits, run_script
from traps import TRAPS

EPS = float(np.float32(1e-5))
TYPES = {"float32": 1, "float64": 11, "bfloat16": 16}


def model_of(node, outputs, opset, arrays):
    """Shapes are left unknown. NumPy's bfloat16 cannot pass ONNX Runtime's edges, so casts stand
    there, from and to float64."""
    named = [name for name in outputs.split(", ") if name != '""']
    before = " ".join(f"{n} = Cast<to={TYPES[a.dtype.name]}>({n}_)" for n, a in arrays.items())
    after = " ".join(f"{name}_ = Cast<to=11>({name})" for name in named)
    inputs = ", ".join(f"double[] {name}_" for name in arrays)
    ends = ", ".join(f"double[] {name}_" for name in named)
    return build(inputs, f"{before} {outputs} = {node} {after}", ends, opset=opset)


def run(node, outputs="y", opset=17, opener=None, **arrays):
    feeds = {f"{name}_": array.astype(float) for name, array in arrays.items()}
    model = model_of(node, outputs, opset, arrays)
    if opener:
        return opener(model).run(None, feeds)
    ours = session(model, options())
    assert served(ours) == {onnx.parser.parse_node(f"y = {node}").op_type: 1}
    return ours.run(None, feeds)


@pytest.fixture(params=["float32", "float64", ml_dtypes.bfloat16])
def element(request):
    return np.dtype(request.param)


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    ("axis", "scale", "bias"),
    [(-1, (19,), (19,)), (1, (6, 19), (19,)), (2, (2, 1, 19), (1, 6, 1)), (0, (), (1,))],
)
def test_layer_norm(element, opset, axis, scale, bias):
    x, w, b = (values(*each, element) for each in (("x", (2, 6, 19)), ("w", scale), ("b", bias)))
    node, axes = f"LayerNormalization<axis={axis}>(x, w, b)", tuple(range(axis % 3, 3))
    y, mean, inv_std = run(node, "y, m, i", opset, x=x, w=w, b=b)
    assert_within_bound(y.astype(element), "layer", x, w, b, axes, EPS)
    assert mean.shape == inv_std.shape == x.mean(axes, keepdims=True).shape
    if element != "float64":
        assert_statistics("layer", x, axes, EPS, mean=np.float32(mean), inv_std=np.float32(inv_std))
    np.testing.assert_allclose(mean, x.astype(float).mean(axes, keepdims=True), 1e-5, 1e-6)
    assert_same_bits(run(node, 'y, "", i', opset, x=x, w=w, b=b)[1], inv_std)


def test_rms_norm_and_its_statistic(element):
    x, w = values("x", (3, 5, 21), element), values("w", (5, 21), element)
    y, inv_std = run("SimplifiedLayerNormalization<axis=-2,epsilon=0.5>(x, w)", "y, i", x=x, w=w)
    assert_within_bound(y.astype(element), "rms", x, w, None, (1, 2), 0.5)
    mean_square = (x.astype(float) ** 2).mean((1, 2), keepdims=True)
    np.testing.assert_allclose(inv_std, (mean_square + 0.5) ** -0.5, 1e-6)


@pytest.mark.parametrize(("wide", "narrow"), [("f4", "f8"), ("f8", "f4")])
def test_the_result_has_the_scales_type(wide, narrow):
    x, w = values("x", (3, 21), wide), values("w", 21, narrow)
    (y,) = run("SimplifiedLayerNormalization(x, w)", x=x, w=w)
    assert_within_bound(y.astype(narrow), "rms", x, w, eps=EPS)


def test_a_rows_parameters_in_one_dimension():
    x, w = values("x", (2, 3, 5)), values("w", 15)
    (y,) = run("LayerNormalization<axis=1>(x, w, w)", x=x, w=w)
    assert_within_bound(np.float32(y), "layer", x, w.reshape(3, 5), w.reshape(3, 5), (1, 2), EPS)


@pytest.mark.parametrize("element", ["float32", "float64"])
@pytest.mark.parametrize(
    ("node", "kind", "axis"),
    [("", "l2", 2), ("<p=1>", "l1", 2), ("<axis=0>", "l2", 0), ("<axis=1,p=1>", "l1", 1)],
)
def test_lp_norm(element, node, kind, axis):
    x = values("x", (3, 5, 21), element)
    x[0, 0] = 0
    (y,) = run(f"LpNormalization{node}(x)", x=x)
    assert_within_bound(y.astype(element), kind, x, axis=axis, eps=0)


@pytest.mark.parametrize("element", ["float32", "float64"])
@pytest.mark.parametrize(
    ("node", "opset", "groups"),
    [("InstanceNormalization", 17, 6), ("GroupNormalization<num_groups=2>", 21, 2)],
)
def test_instance_and_group_norm(element, node, opset, groups):
    x, w, b = (values(*each, element) for each in (("x", (2, 6, 5, 3)), ("w", 6), ("b", 6)))
    (y,) = run(f"{node}(x, w, b)", opset=opset, x=x, w=w, b=b)
    y, x = (a.astype(element).reshape(2, groups, -1, 15) for a in (y, x))
    assert_within_bound(y, "layer", x, *(a.reshape(groups, -1, 1) for a in (w, b)), (2, 3), EPS)


@pytest.mark.parametrize("skip", [(2, 5, 21), (1, 5, 21), (5, 21)])
@pytest.mark.parametrize(
    ("kind", "node"),
    [
        ("layer", "SkipLayerNormalization(x, r, w)"),
        ("layer", "SkipLayerNormalization(x, r, w, b, c)"),
        ("layer", 'SkipLayerNormalization(x, r, w, "", c)'),
        ("rms", "SkipSimplifiedLayerNormalization(x, r, w)"),
        ("rms", "SkipSimplifiedLayerNormalization(x, r, w, c)"),
    ],
)
def test_skip_nodes(skip, kind, node):
    element = np.float32
    shapes = {"x": (2, 5, 21), "r": skip, "w": 21, "b": 21, "c": 21}
    arrays = {name: values(name, shape, element) for name, shape in shapes.items()}
    x, r, w, b, c = (np.float32(array) for array in arrays.values())
    total, node = x + r + c * ("c)" in node), f"com.microsoft.{node}"
    y, mean, inv_std, found = run(node, "y, m, i, s", **arrays)
    assert_same_bits(found.astype(element), total.astype(element))
    assert_within_bound(y.astype(element), kind, total, w, b if "b," in node else None, eps=1e-12)
    assert_statistics(kind, total, eps=1e-12, inv_std=np.float32(inv_std))
    np.testing.assert_allclose(mean, total.mean(-1, keepdims=True) * (kind == "layer"), 1e-5, 1e-6)
    assert_same_bits(run(node, **arrays)[0], y)
    assert_same_results([y], run(node, opener=stock, **arrays), 1e-2)


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (4, 1, 1), (1, 4, 1, 1), (2, 2), (1,), ()])
def test_group_norm_flattens_its_parameters(shape):
    """So does the function by which ONNX defines it, which is what stock runs."""
    body = "y = GroupNormalization<num_groups=2>(x, w, b)"
    model = build("float[1,4,4] x", body, opset=21, w=shape, b=shape)
    ours, feeds = session(model, options()), feeds_for(model)
    assert served(ours) == {"GroupNormalization": 1}
    for each in ours, rewritten(model):
        assert_same_results(each.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (4, 1, 1), (1, 1, 1, 4), (2, 2), (2, 1, 4)])
def test_layer_norm_reads_its_scale_as_this_release_does(shape):
    """Before 1.24, ONNX Runtime takes any four values as a row's. Later releases broadcast them."""
    model = build("float[2,4,4] x", "y = LayerNormalization(x, w)", w=shape)
    feeds = feeds_for(model)
    (found,) = session(model, options()).run(None, feeds)
    try:
        (wanted,) = stock(model).run(None, feeds)
    except Exception:  # armnorm takes both forms on every release
        w = values("w", shape)
        assert_within_bound(found, "layer", feeds["x"], w.ravel() if w.size == 4 else w, eps=EPS)
    else:
        assert_same_results([found, *rewritten(model).run(None, feeds)], [wanted] * 2)


@pytest.mark.parametrize("rank", [33, 70])
@pytest.mark.parametrize(
    "node",
    [
        "SimplifiedLayerNormalization<axis=1>(h, w)",
        "LpNormalization<axis=1>(h)",
        "GroupNormalization<num_groups=2>(h, c, c)",
    ],
)
def test_more_axes_than_numpy_has(rank, node):
    shape = np.array([2, 4, *[1] * (rank - 3), 3])
    w = values("w", (4, 3))
    body = f"h = Reshape(x, shape) w = Reshape(v, row) n = {node} y = Reshape(n, flat)"
    model = build("float[24] x", body, opset=21, shape=shape, row=shape[1:], flat=[-1], v=w, c=(4,))
    feeds = feeds_for(model)
    for each in session(model, options()), rewritten(model):
        assert served(each)
        assert_same_results(each.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("shape", [(0, 4), (2, 0, 4)])
def test_no_rows(shape):
    y, mean = run("LayerNormalization(x, w)", "y, m", x=values("x", shape), w=values("w", 4))
    assert (y.shape, mean.shape) == (shape, (*shape[:-1], 1))


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("LayerNormalization(x, five)", r"scale has shape \(5\), .* X's \(2, 1, 6\)"),
        ("LayerNormalization(x, six, large)", r"bias has shape \(3, 6\)"),
        ("LayerNormalization<axis=3>(x, six)", "axis 3 is out of range"),
        ("InstanceNormalization(x, five, five)", "scale has 5 values, but X has 1 channels"),
        ("com.microsoft.SkipLayerNormalization(x, large, six)", r"residual has shape \(3, 6\)"),
        ("com.microsoft.SkipLayerNormalization(x, x, six, six, five)", r"sum's bias has shape"),
    ],
)
def test_a_wrong_shape_is_an_error_that_names_the_cause(node, cause):
    shapes = {"x": (2, 1, 6), "five": 5, "six": 6, "large": (3, 6)}
    with pytest.raises(Exception, match=cause):
        run(node, **{name: values(name, shape) for name, shape in shapes.items()})


@pytest.mark.needs("linux")
def test_a_float32_layer_norm_reaches_matrix_norm_row(tmp_path):
    model = build("float[4,200] x", "y = LayerNormalization(x, w, b)", w=(200,), b=(200,))
    onnx.save(model, path := tmp_path / "model.onnx")
    script = f"""
backend = "neon" if machine == "aarch64" else "scalar"
armnorm.set_backend(backend)
run = lambda: armnorm.onnxruntime.session({str(path)!r}).run(None, {{"x": x}})
print([traps(f"armnorm_{{name}}_norm_row_{{backend}}", run) for name in ("matrix", "rms")])
"""
    assert run_script(TRAPS + script, OPENBLAS_NUM_THREADS="1") == "[True, False]"
