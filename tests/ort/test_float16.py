"""ONNX Runtime runs chains of float16 nodes in float32, and armnorm must not cut such a chain.

Which chains it widens differs by release and by core, so CI also runs this file on an emulated
Neoverse N1. Every model here makes 80000, which float16 cannot hold.
"""

import logging

import numpy as np
import pytest
from onnxruntime import InferenceSession

from armnorm._onnxruntime import sessions
from armnorm._onnxruntime.peek import peek
from armnorm.onnxruntime import library_path, patch, rewrite, served, session

from small_models import build, options, stock

CPU = "CPUExecutionProvider"
X = np.float16([[[40000, 0, -20000, 100]]])
T5 = """f = Cast<to=1>(s) q = Pow(f, square) v = ReduceMean<axes=[-1]>(q) e = Add(v, tiny)
    r = Sqrt(e) z = Div(f, r) h = Cast<to=10>(z) y = Mul(w, h)"""
SUMS = {
    "one sum": "s = Add(x, x)",
    "two sums": "a = Add(x, x) s = Add(a, x)",
    "a cast": "c = Cast<to=10>(wide) s = Add(c, c)",
}
NORMS = {
    "layer": "y = LayerNormalization(s, w)",
    "rms": "y = SimplifiedLayerNormalization(s, w)",
    "lp": "y = LpNormalization(s)",
    "group": "y = GroupNormalization<num_groups=1>(s, one, one)",
    "instance": "y = InstanceNormalization(s, one, one)",
    "skip": "y = com.microsoft.SkipLayerNormalization(s, s, w)",
    "t5": T5,
}


def model_of(before, norm):
    """Its weights are float32 and are cast, so that only the way in tells of float16."""
    is_cast = "wide" in before
    inputs = "float[1,1,4] wide" if is_cast else "float16[1,1,4] x"
    casts = "w = Cast<to=10>(w32) one = Cast<to=10>(one32)"
    weights = {"w32": [1] * 4, "one32": [1], "square": 2, "tiny": 1e-6}
    weights = {name: np.float32(values) for name, values in weights.items()}
    opset = 21 if "Group" in norm else 17
    model = build(inputs, f"{casts} {before} {norm}", "float16[1,1,4] y", opset=opset, **weights)
    return model.SerializeToString(), {"wide": np.float32(X)} if is_cast else {"x": X}


def by_hand(model, nodes):
    given = options()
    given.add_session_config_entry("armnorm.nodes", nodes)
    given.register_custom_ops_library(library_path())
    return InferenceSession(model, given)


def assert_as_finite(opened, feeds, wanted):
    (found,) = opened.run(None, feeds)
    if np.isfinite(wanted).all():
        np.testing.assert_allclose(found, wanted, 2e-3, 2e-3)


@pytest.mark.parametrize("before", SUMS)
@pytest.mark.parametrize("norm", NORMS)
def test_no_route_loses_a_finite_result(before, norm):
    model, feeds = model_of(SUMS[before], NORMS[norm])
    (wanted,) = stock(model).run(None, feeds)
    rewrite(model, "out.onnx")
    for nodes in ("own", "standard", "all")[: 3 if norm == "skip" else 2]:
        for each in (model, "out.onnx"):
            try:
                opened = by_hand(each, nodes)
            except Exception as error:
                refusal = str(error)
            else:
                assert_as_finite(opened, feeds, wanted)
                continue
            assert nodes != "own"
            assert "float16" in refusal
            assert "armnorm.nodes to own" in refusal

    patch()
    for each in (model, "out.onnx"):
        for opened in session(each, options()), InferenceSession(each, options()):
            assert_as_finite(opened, feeds, wanted)
            opened.set_providers([CPU])
            assert_as_finite(opened, feeds, wanted)


def test_the_example_that_stock_gets_right_on_a_core_without_float16_arithmetic():
    """So the test above compares something, whichever core it runs on."""
    results = []
    for norm in NORMS["lp"], NORMS["layer"]:
        model, feeds = model_of(SUMS["one sum"], norm)
        results += session(model, options()).run(None, feeds)
    wanted = [0.8945, 0, -0.4473, 0.0022], [1.6048, -0.2306, -1.1483, -0.2260]
    assert any(np.allclose(a, b, atol=2e-3) for a, b in zip(results, wanted, strict=True))


def test_options_that_served_another_model_keep_the_fusion_of_a_sum():
    given = options()
    other = session(build("float[1,4] x", "y = LpNormalization(x)"), given)
    assert served(other)
    model, feeds = model_of(SUMS["one sum"], NORMS["layer"])
    (wanted,) = stock(model).run(None, feeds)
    for each in given, other.get_session_options():
        for opener in session, InferenceSession:
            np.testing.assert_array_equal(opener(model, each).run(None, feeds)[0], wanted)


@pytest.mark.parametrize("is_seen_before", [True, False])
def test_the_log_names_float16(is_seen_before, caplog, monkeypatch):
    """ONNX Runtime's own format hides its types until the kernels are created."""

    def blind(model):
        facts = peek(model)
        facts.has_float16 = False
        return facts

    if not is_seen_before:
        monkeypatch.setattr(sessions, "peek", blind)
    model, feeds = model_of(SUMS["one sum"], NORMS["lp"])
    with caplog.at_level(logging.INFO, "armnorm"):
        opened = session(model, options())
    assert served(opened) == {}
    assert "float16" in caplog.text
    np.testing.assert_array_equal(opened.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("norm", ["layer", "lp", "group", "instance", "skip"])
def test_rewrite_says_why_it_leaves_a_float16_norm(norm):
    report = rewrite(model_of(SUMS["one sum"], NORMS[norm])[0], "out.onnx")
    assert report.replaced == []
    assert ["float16" in reason for reason in report.skipped.values()] == [True]


@pytest.mark.parametrize("before", SUMS)
def test_a_float16_node_that_an_earlier_release_wrote_joins_the_chain(before):
    """Those releases took T5's casts into the node."""
    model, feeds = model_of(SUMS[before], T5)
    earlier, _ = model_of(SUMS[before], "y = armnorm.RMSNorm<axis=-1,epsilon=0.000001>(s, w)")
    opened = session(earlier, options())
    assert served(opened) == {"RMSNorm": 1}
    assert_as_finite(opened, feeds, stock(model).run(None, feeds)[0])
