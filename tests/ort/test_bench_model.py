"""python -m armnorm bench MODEL"""

import json
import re
import sys

import numpy as np
import onnx
import pytest

import armnorm
from armnorm.__main__ import main
from armnorm._cli import model, profiles

from small_models import build, values
from support import ROOT, python

# ONNX Runtime does not fuse the second norm, so only the rewrite reaches it.
BODY = """f = Cast<to=1>(ids) h = Add(x, f) n = LayerNormalization(h, w)
    l = ReduceL2<axes=[1]>(n) y = Div(n, l)"""


@pytest.fixture
def bench(_own_folder, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["armnorm", "bench", "--seconds=0", *map(str, arguments)])
        main()
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    onnx.save(build("float[N,T,8] x, int64[N,T,1] ids", BODY, w=(8,)), "model.onnx")
    return run


def test_the_three_ways_side_by_side(bench):
    found = bench("model.onnx", "--size", "T=7", "N=2", "--json")
    assert found["inputs"] == {"x": [2, 7, 8], "ids": [2, 7, 1]}
    counts = {name: sum(way["served"].values()) for name, way in found["ways"].items()}
    assert counts == {"stock": 0, "armnorm": 1, "rewritten": 2}
    assert all(0 < found["ways"][name]["difference"] < 1e-4 for name in ("armnorm", "rewritten"))
    for way in (found["ways"][name] for name in ("armnorm", "rewritten")):
        for ratio in way, way["norms"]:
            assert ratio["interval"][0] <= ratio["times_as_fast"] <= ratio["interval"][1]
        assert 0 < way["norms"]["share"] < 1
        assert 0 < way["norms"]["stock_share"] < 1
    assert ["made up" in note for note in found["notes"]] == [True]
    assert "were taken to be 1: N." in bench("model.onnx", "--size", "T=7")

    np.savez("in.npz", x=values("x", (1, 3, 8)), ids=np.zeros((1, 3, 1), "i8"))
    printed = bench("model.onnx", "--inputs", "in.npz", "--threads", 1)
    ratio = r"([.\d]+|no measurable difference) \([.\d]+ to [.\d]+\)"
    assert re.search(rf"(?m)^armnorm +1 LayerNormalization( +[-+.e\d]+){{3}} +{ratio}$", printed)
    assert re.search(rf"(?m)^armnorm( +[.\d]+ +[.\d]+%){{2}} +{ratio}$", printed)
    assert "made up" not in printed
    assert "x [1, 3, 8]" in printed


def test_with_nothing_served_there_is_nothing_to_compare(bench):
    onnx.save(build("float[?] x", "y = Neg(x)"), "model.onnx")
    printed = bench("model.onnx")
    assert re.search("(?m)^armnorm .* nothing to compare$", printed)
    assert "Dimensions without a name were taken to be 1" in printed
    assert "armnorm rewrite" not in printed


def test_norms_that_are_spelled_out_point_to_rewrite(bench):
    onnx.save(build("float[2,8] x", "l = ReduceL2<axes=[1]>(x) y = Div(x, l)"), "model.onnx")
    found = bench("model.onnx", "--json")
    assert found["ways"]["armnorm"]["times_as_fast"] is None
    assert found["ways"]["rewritten"]["norms"]["stock_share"] == 1  # both nodes are the norm's
    assert "python -m armnorm rewrite" in bench("model.onnx")


def profile(**seconds):
    """Of a made-up first run, which is slow, and four like it in which one node is interrupted."""
    events = []
    for extra in [99, 0, 0, 0, 0]:
        for op_type, each in seconds.items():
            node = {"name": "n_kernel_time", "args": {"op_name": op_type}}
            events += [node | {"dur": dur - 0.5 + extra} for dur in each]
        events.append({"name": "model_run"})
    events[-2]["dur"] += 4000
    return profiles.of_events(events, runs=4)


def test_the_norms_of_a_profile_are_the_nodes_that_change():
    stock = profile(If=[99], MatMul=[50], Add=[2, 2], SkipLayerNormalization=[9])
    ours = profile(MatMul=[70], Add=[2, 2, 2], LayerNormalization=[3])
    pairs = (stock, ours), (ours, stock), (ours, ours), (profiles.less(ours, 1e-6), stock)
    found = [profiles.seconds_of_norms(*pair, {"LayerNormalization"}) for pair in pairs]
    assert found == pytest.approx([9e-6, 2e-6 + 3e-6, 3e-6, 1.1e-6 + 2.1e-6])
    assert profiles.seconds_of_all(stock) == pytest.approx(63e-6)
    assert profiles.of_events([{"name": "n_kernel_time"}], runs=4) == {}  # it was cut short


def test_one_lucky_session_is_no_gain(bench, monkeypatch):
    """In these made-up timings each session has a speed of its own, whichever way it belongs to."""
    generator, speeds = np.random.default_rng(0), {}

    def take_turns(calls, turns, _):
        for call in [*calls.values()] * turns:
            call()
        own = {n: speeds.setdefault(call, generator.normal(1, 0.02)) for n, call in calls.items()}
        return [own] * turns

    monkeypatch.setattr(model, "take_turns", take_turns)
    assert re.search(r"(?m)^armnorm +1 Layer.* no measurable difference", bench("model.onnx"))
    assert len(set(speeds.values())) == 3 * 8


def test_a_board_that_cannot_rewrite(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "armnorm._rewrite.rewrite", None)
    found = bench("model.onnx", "--json")
    assert list(found["ways"]) == ["stock", "armnorm"]
    assert "needs onnx-ir" in found["notes"][0]


def test_a_rewritten_file_and_a_random_model(bench):
    assert list(bench(ROOT / "tests/stored/rewritten.onnx", "--json")["ways"]) == ["armnorm"]
    onnx.save(build("float[9] x", "y = RandomNormalLike(x)"), "model.onnx")
    assert "draws random numbers" in bench("model.onnx")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "cannot load the model"),
        ("model.onnx --size S=3", r"no dimension S; it has \['N', 'T'\]"),
        ("model.onnx --inputs one.npy", "holds one array"),
        ("model.onnx --inputs few.npz", "fails on these inputs.*ids"),
        ("model.onnx --threads -1", "not negative"),
        ("model.onnx --all", "takes no MODEL"),
        ("--threads 1", "need a MODEL"),
    ],
)
def test_bad_arguments(bench, arguments, cause):
    np.save("one.npy", np.ones(3))
    np.savez("few.npz", x=values("x", (1, 3, 8)))
    with pytest.raises(SystemExit, match=cause):
        bench(*arguments.split())


def test_the_version():
    assert python("-m", "armnorm", "--version").stdout == f"armnorm {armnorm.__version__}\n"
