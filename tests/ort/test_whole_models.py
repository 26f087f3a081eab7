"""The real models that tools/onnx_models.py provides."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from armnorm.onnxruntime import rewrite, served, session

from reference import assert_within_bound
from small_models import assert_same_results, operators, options, ours, stock
from support import ROOT

MODELS = ROOT / "build/onnx-models"


def inputs_of(name):
    return dict(np.load(MODELS / f"{name}.npz"))


def run_unchanged(path, feeds, nodes):
    """Our results and stock's, after checking that the graph is stock's but for the Skip fusion."""
    unfused = {"disabled_optimizers": ["SkipLayerNormFusion"]}
    ort.InferenceSession(path, options(optimized_model_filepath="stock.onnx"), **unfused)
    unchanged = ours(path)
    assert served(unchanged) == nodes
    assert operators() == operators("stock.onnx")
    return unchanged.run(None, feeds), stock(path).run(None, feeds)


def run_rewritten(model, feeds, nodes):
    rewrite(model, "out.onnx")
    rewritten = ours("out.onnx")
    assert served(rewritten) == nodes
    assert "ReduceMean" not in operators()
    return rewritten.run(None, feeds), stock(model).run(None, feeds)


def exposed(path, names):
    model = onnx.load(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


@pytest.mark.parametrize(
    ("name", "nodes"),
    [("minilm", {"LayerNormalization": 13}), ("llama", {"SimplifiedLayerNormalization": 5})],
)
def test_an_unchanged_model(name, nodes):
    assert_same_results(*run_unchanged(MODELS / f"{name}.onnx", inputs_of(name), nodes))


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("minilm", {"LayerNorm": 13}),
        ("llama", {"RMSNorm": 5}),
        ("llama-float16", {"RMSNorm": 5}),
        ("piper", {"LayerNorm": 12, "LayerNormAct": 24}),
    ],
)
def test_a_rewritten_model(name, nodes):
    assert_same_results(*run_rewritten(MODELS / f"{name}.onnx", inputs_of(name), nodes))


def test_a_model_that_onnx_runtime_has_optimised():
    feeds, level = inputs_of("minilm"), ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    saving = options(optimized_model_filepath="saved.onnx", graph_optimization_level=level)
    saving.add_free_dimension_override_by_name("batch_size", 1)  # the fusion needs known shapes
    saving.add_free_dimension_override_by_name("sequence_length", 16)
    wanted = ort.InferenceSession(MODELS / "minilm.onnx", saving).run(None, feeds)
    norms = Counter(op for op in operators("saved.onnx") if op.endswith("LayerNormalization"))
    optimised = session("saved.onnx", options())
    assert served(optimised) == norms
    assert norms["SkipLayerNormalization"] >= 12
    assert_same_results(optimised.run(None, feeds), wanted)


def test_int8_minilm():
    """Quantising at run time amplifies last bits, so the embedding is judged by its direction, and
    each node by what it was given."""
    path, feeds = MODELS / "minilm-int8.onnx", inputs_of("minilm-int8")
    unchanged = run_unchanged(path, feeds, {"LayerNormalization": 13})
    norms = [n for n in onnx.load("ran.onnx").graph.node if n.op_type == "LayerNormalization"]
    names = sorted({name for node in norms for name in (*node.input, *node.output)})
    model = exposed("ran.onnx", set(names) - {"last_hidden_state"})
    found = dict(zip(names, session(model, options()).run(names, feeds), strict=True))
    for node in norms:
        x, scale, bias = (found[name] for name in node.input)
        assert_within_bound(found[node.output[0]], "layer", x, scale, bias, eps=1e-12)

    for results in unchanged, run_rewritten(path, feeds, {"LayerNorm": 13}):
        a, b = (y[0].mean(1).ravel() for y in results)
        assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 0.995


@pytest.mark.slow
def test_kokoro():
    """Its waveform follows the phase of a running sum of the pitch, which last bits move: two of
    ONNX Runtime's own levels disagree on it. So it is compared before that sum, and after it
    with stock's sum given to both."""
    path, feeds = MODELS / "kokoro.onnx", inputs_of("kokoro")
    graph = onnx.load(path).graph
    (pitch,) = (n.output[0] for n in graph.node if n.name.endswith("F0_proj/Conv"))
    source = next(n.input[0] for n in graph.node if n.name.endswith("noise_convs.0/Conv"))
    found, wanted = run_rewritten(exposed(path, [pitch, source]), feeds, {"LayerNorm": 96})
    assert_same_results(found[1:2], wanted[1:2], 1e-3)

    model = onnx.load(path)
    model.graph.input.append(onnx.helper.make_tensor_value_info("source", 1, [1, 22, None]))
    for node in model.graph.node:
        node.input[:] = ["source" if name == source else name for name in node.input]
    rewrite(model, "out.onnx")
    for each in model, "out.onnx":
        (waveform,) = session(each, options()).run(None, feeds | {"source": wanted[2]})
        assert np.linalg.norm(waveform - wanted[0]) < 1e-3 * np.linalg.norm(wanted[0])
