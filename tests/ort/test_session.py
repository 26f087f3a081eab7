"""`session`, `patch` and `served`: how a session comes to run its norms in armnorm."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession

from armnorm._onnxruntime import sessions
from armnorm._onnxruntime.peek import Facts, peek
from armnorm.onnxruntime import library_path, patch, served, session, unpatch

from small_models import assert_same_results, build, feeds_for, operators, options, stock, values
from support import ROOT, run_script

CPU, AZURE = "CPUExecutionProvider", "AzureExecutionProvider"
# ONNX Runtime fuses the GELU into a node of com.microsoft, which the model does not import.
BODY = """m = MatMul(x, k) h = Add(m, b) e = Div(h, root) f = Erf(e) g = Add(f, unit) i = Mul(h, g)
    j = Mul(i, half) s = Add(j, x) y = LayerNormalization(s, w)"""
MODEL = build("float[N,T,40] x", BODY, k=(40, 40), b=(40,), w=(40,), root=np.float32(2**0.5))
SKIP_MODEL = build("float[N,T,40] x", "y = com.microsoft.SkipLayerNormalization(x, x, w)", w=(40,))
FEEDS = feeds_for(MODEL)
BYTES, SKIP_BYTES = MODEL.SerializeToString(), SKIP_MODEL.SerializeToString()
ONE, ONE_SKIP = {"LayerNormalization": 1}, {"SkipLayerNormalization": 1}
DISABLED = "optimization.disable_specified_optimizers"


def by_patch(*arguments, **kwargs):
    patch()
    try:
        return InferenceSession(*arguments, **kwargs)
    finally:
        unpatch()


def by_hand(model, given=None, *arguments, **kwargs):
    given = given or options()
    given.register_custom_ops_library(library_path())
    return InferenceSession(model, given, *arguments, **kwargs)


@pytest.fixture(params=[session, by_patch])
def start(request):
    return request.param


def saving():
    return options(optimized_model_filepath="ran.onnx")


def assert_serves(ours, nodes=ONE, wanted=None):
    wanted = wanted or stock(SKIP_MODEL if nodes == ONE_SKIP else MODEL)
    assert served(ours) == nodes
    assert_same_results(ours.run(None, FEEDS), wanted.run(None, FEEDS))


def described(session):
    ends = [(v.name, v.shape, v.type) for v in (*session.get_inputs(), *session.get_outputs())]
    meta = session.get_modelmeta()
    return ends, meta.custom_metadata_map, meta.graph_name, meta.producer_name, meta.version


@pytest.mark.parametrize("given", ["in.onnx", Path("in.onnx"), BYTES, MODEL], ids=type)
def test_it_is_an_inference_session_like_any(given):
    onnx.save(MODEL, "in.onnx")
    ours = session(given)
    assert type(ours) is InferenceSession
    assert described(ours) == described(stock(MODEL))
    assert os.listdir() == ["in.onnx"]
    assert_serves(ours)
    ours.set_providers([CPU])
    assert_serves(ours)


@pytest.mark.parametrize("start", [session, by_patch, by_hand])
def test_the_other_fusions_stay_and_the_saved_model_is_a_plain_one(start):
    assert_serves(start(BYTES, saving()))
    assert operators() == ["Add", "BiasGelu", "LayerNormalization", "MatMul"]
    assert_serves(stock("ran.onnx"), {})


@pytest.mark.parametrize("start", [session, by_patch, by_hand])
def test_the_kernels_are_ours(start):
    model = build("float[2] x", "y = LayerNormalization(x, w)", w=np.ones(2, "f4"))
    (y,) = start(model.SerializeToString()).run(None, {"x": np.float32([3e38, -3e38])})
    np.testing.assert_allclose(y, [1, -1], 1e-6)


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [(CPU, {})]},
        {"providers": [CPU, AZURE], "provider_options": [{}, {}]},
        {"providers": ort.get_available_providers()},
        {"providers": ["CUDAExecutionProvider", CPU]},
    ],
)
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_any_providers(start, arguments):
    assert_serves(start(path_or_bytes=BYTES, **arguments))


def test_a_gpu_keeps_its_fusion(start, monkeypatch):
    monkeypatch.setattr(sessions, "_GPUS", {AZURE})
    given = saving()
    assert_serves(start(BYTES, given, [AZURE, CPU]), {})
    assert "SkipLayerNormalization" in operators()
    assert_serves(start(BYTES, given, [CPU]))
    assert served(start(ROOT / "tests/stored/rewritten.onnx", None, [AZURE, CPU]))


def test_disabled_optimizers_stay_disabled(start):
    unfused = ["Add", "Add", "Gelu", "LayerNormalization", "MatMul"]
    assert_serves(start(BYTES, saving(), disabled_optimizers=iter(["BiasGeluFusion"])))
    assert operators() == unfused
    given = saving()
    given.add_session_config_entry(DISABLED, "BiasGeluFusion")
    assert_serves(start(BYTES, given))
    assert operators() == unfused


@pytest.mark.parametrize(("model", "nodes"), [(BYTES, ONE), (SKIP_BYTES, ONE_SKIP)], ids=range(2))
def test_options_count(start, model, nodes, capfd):
    def make(**settings):
        given = options(log_severity_level=2, **settings)
        given.add_free_dimension_override_by_name("N", 2)
        given.add_initializer("w", weight)
        given.add_session_config_entry("optimization.enable_gelu_approximation", "1")
        return given

    weight = ort.OrtValue.ortvalue_from_numpy(values("other", 40))
    ours, theirs = start(model, make(enable_profiling=True)), InferenceSession(model, make())
    assert described(ours) == described(theirs)
    assert_serves(ours, nodes, theirs)
    assert os.listdir() == [ours.end_profiling()]
    assert capfd.readouterr() == ("", "")


def test_weights_that_are_given_in_memory(start):
    model = onnx.ModelProto.FromString(SKIP_BYTES)
    (tensor,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, "nowhere")
    tensor.ClearField("raw_data")
    given, weight = options(), ort.OrtValue.ortvalue_from_numpy(values("w", 40))
    given.add_external_initializers(["w"], [weight])
    assert_serves(start(model.SerializeToString(), given), ONE_SKIP)


def test_skip_nodes_are_served_and_the_options_still_open_other_models(start, capfd):
    assert_serves(start(SKIP_BYTES), ONE_SKIP)
    given = options()
    for _ in range(2):
        skipping = start(SKIP_BYTES, given)
        assert_serves(skipping, ONE_SKIP)
        assert_serves(start(BYTES, given))
        assert_serves(InferenceSession(BYTES, given), {})
    assert capfd.readouterr() == ("", "")
    skipping.set_providers([CPU])
    assert_serves(skipping, ONE_SKIP)
    assert_serves(start(BYTES, skipping.get_session_options()))


def test_the_options_keep_the_operators_of_a_rewritten_file(start):
    given, path = options(), ROOT / "tests/stored/rewritten.onnx"
    assert served(start(path, given)) == served(InferenceSession(path, given)) != {}
    assert_serves(start(BYTES, given))


@pytest.mark.parametrize(
    ("nodes", "model", "wanted"), [("own", BYTES, {}), ("all", SKIP_BYTES, ONE_SKIP)], ids=range(2)
)
def test_an_entry_chooses_the_nodes(nodes, model, wanted):
    given = options()
    given.add_session_config_entry("armnorm.nodes", nodes)
    assert_serves(by_hand(model, given), wanted)
    assert_serves(by_patch(model, given), wanted)


def test_an_unknown_choice_of_nodes():
    given = options()
    given.add_session_config_entry("armnorm.nodes", "some")
    with pytest.raises(Exception, match=r"armnorm\.nodes must be own, standard or all"):
        by_hand(BYTES, given)


def test_a_sessions_copy_of_its_options_can_be_used_again_and_again(start, capfd):
    given = None
    for _ in range(6):
        ours = start(BYTES, given)
        assert_serves(ours)
        given = ours.get_session_options()
        del ours
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("given", [lambda: None, options])
def test_the_ort_format(start, given):
    for name, nodes in ("BASIC", ONE), ("EXTENDED", ONE_SKIP):
        level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{name}")
        stock(MODEL, optimized_model_filepath="in.ort", graph_optimization_level=level)
        assert_serves(start("in.ort", given()), nodes, stock(MODEL))
        assert_serves(start(Path("in.ort").read_bytes(), given()), nodes, stock(MODEL))


def test_threads_that_share_options_each_get_their_own_model():
    def open_one(count):
        body = " ".join(f"v{i + 1} = LayerNormalization(v{i}, w)" for i in range(count))
        skip = f" y = com.microsoft.SkipLayerNormalization(v{count}, v0, w)" * (count % 2)
        model = build("float[N,T,40] v0", body + skip, "y" if skip else f"v{count}", w=(40,))
        patch()
        ours = (session if count % 3 else InferenceSession)(model.SerializeToString(), given)
        return served(ours)

    given = options()
    with ThreadPoolExecutor(4) as pool:
        for count, nodes in enumerate(pool.map(open_one, range(1, 25)), 1):
            assert nodes == {"LayerNormalization": count} | (ONE_SKIP if count % 2 else {})


def test_patching_is_safe_to_repeat_and_reaches_subclasses():
    class Own(InferenceSession):
        def __init__(self, model):
            super().__init__(model, providers=[CPU])

    unpatch()
    patch()
    patch()
    ours = Own(BYTES)
    unpatch()
    unpatch()
    assert_serves(ours)
    assert_serves(Own(BYTES), {})


def test_session_can_stand_in_for_the_class(monkeypatch):
    monkeypatch.setattr(ort, "InferenceSession", session)
    patch()
    assert served(ort.InferenceSession(BYTES, options())) == ONE
    assert served(ort.InferenceSession(SKIP_BYTES, options())) == ONE_SKIP


def test_each_session_logs_one_line(start, caplog):
    onnx.save(MODEL, "in.onnx")
    with caplog.at_level(logging.INFO, "armnorm"):
        start("in.onnx")
        start(build("float[1] x", "y = Neg(x)").SerializeToString())
    assert caplog.record_tuples == [
        ("armnorm", logging.INFO, "armnorm serves 1 LayerNormalization in in.onnx"),
        ("armnorm", logging.INFO, "armnorm serves no nodes in a model in memory"),
    ]


def test_the_log_points_to_rewrite_if_norms_are_spelled_out(start, caplog):
    """This is Llama's norm from torch's default exporter, which ONNX Runtime does not fuse."""
    body = """q = Pow(x, two) v = ReduceMean<axes=[-1]>(q) e = Add(v, eps) s = Sqrt(e)
        i = Reciprocal(s) z = Mul(x, i) y = Mul(w, z)"""
    with caplog.at_level(logging.INFO, "armnorm"):
        start(build("float[N,8] x", body, w=(8,)).SerializeToString())
    (line,) = caplog.messages
    assert line.startswith("armnorm serves no nodes")
    assert "python -m armnorm rewrite" in line


def test_a_runtime_that_forbids_the_override_runs_the_model_as_stock(start, monkeypatch):
    def register(self, path):
        raise RuntimeError("may not be overridden")

    monkeypatch.setattr(ort.SessionOptions, "register_custom_ops_library", register)
    with pytest.warns(RuntimeWarning, match="may not be overridden") as caught:
        assert_serves(start(BYTES, saving()), {})
    assert "SkipLayerNormalization" in operators()
    assert start is session or [warning.filename for warning in caught] == [__file__]


def test_a_node_that_only_stock_takes_runs_as_stock(start):
    model = build("float[N,T,40] x", "y = LayerNormalization<epsilon=-0.001>(x, w)", w=(40,))
    with pytest.warns(RuntimeWarning, match="epsilon must be a float, finite and not negative"):
        assert_serves(start(model.SerializeToString(), options()), {}, stock(model))


@pytest.mark.parametrize("given", ["missing.onnx", ".", BYTES[:-99], b"", 7], ids=range(5))
def test_a_bad_model_gets_onnx_runtimes_own_error(start, given):
    with pytest.raises(Exception) as theirs:
        stock(given)
    with pytest.raises(theirs.type):
        start(given, options())


def test_it_needs_onnxruntime_alone_and_writes_nothing():
    onnx.save(SKIP_MODEL, "in.onnx")
    printed = run_script(f"""
        import sys, tempfile
        sys.modules["onnx"] = sys.modules["onnx_ir"] = sys.modules["google"] = None
        tempfile.tempdir = "/nowhere"
        import armnorm
        print(armnorm.onnxruntime.served(armnorm.onnxruntime.session({os.path.abspath("in.onnx")!r})))
    """)
    assert printed.strip() == str(ONE_SKIP)


def test_peeking_into_subgraphs_functions_and_damaged_files():
    skip = "com.microsoft.SkipSimplifiedLayerNormalization(x, x, x)"
    branches = (
        f"then_branch = a () => (t) {{ t = {skip} }}, else_branch = b () => (e) {{ e = Neg(x) }}"
    )
    function = (
        f'<domain: "local", opset_import: ["com.microsoft": 1]> F (x) => (y) {{ y = {skip} }}'
    )
    nested = build("bool c, float[4] x", f"y = If<{branches}>(c)").SerializeToString()
    called = build("float[4] x", "y = local.F(x)", functions=function).SerializeToString()
    for model in nested, called:
        assert peek(model).domains_to_override == {"com.microsoft"}
        assert not peek(model).has_float16
    for i in range(len(nested)):
        assert not peek(nested[:i] + b"\xff" + nested[i + 1 :]).is_rewritten
    assert peek(b"no model") == Facts()


@pytest.mark.parametrize(
    "model",
    [
        build("float16[4] x", "y = Neg(x)"),
        build("float[4] x", "y = Neg(w)", dtype="f2", w=(4,)),
        build("float[4] x", "y = Cast<to=10>(x)"),
        build("float[4] x", "y = Constant<value=float16[1] {1}>()"),
    ],
    ids=["input", "weight", "cast", "constant"],
)
def test_peeking_for_float16(model):
    assert peek(model.SerializeToString()).has_float16
