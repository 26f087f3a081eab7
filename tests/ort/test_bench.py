"""python -m armnorm bench MODEL"""

import json
import re
import sys

import numpy as np
import onnx
import pytest

import armnorm
from armnorm.__main__ import main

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
    assert found["notes"] == []

    np.savez("in.npz", x=values("x", (1, 3, 8)), ids=np.zeros((1, 3, 1), "i8"))
    printed = bench("model.onnx", "--inputs", "in.npz", "--threads", 1)
    assert re.search(r"(?m)^armnorm +1 LayerNormalization( +[-+.e\d]+){4}$", printed)
    assert "times as fast" in printed
    assert "x [1, 3, 8]" in printed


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
