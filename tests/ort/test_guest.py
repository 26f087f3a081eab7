"""Whatever a program does with ONNX Runtime works the same under `patch`."""

import logging
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession

from armnorm.onnxruntime import library_path, patch, served, session

from small_models import build, options
from support import ROOT, run_script

NORM = build("float[1,2] x", "y = LpNormalization(x)").SerializeToString()
ONE = {"LpNormalization": 1}


def only_importing(domain, body, **constants):
    model = build("float[1,1,2] x", body, "float[1,1,2] y", **constants)
    model.ClearField("opset_import")
    model.opset_import.add(domain=domain, version=1)
    return model


def test_saved_models_are_those_that_stock_saves():
    """It takes a new process, since ONNX Runtime remembers every domain that was registered."""
    models = {
        "ml": only_importing("ai.onnx.ml", "y = ai.onnx.ml.Binarizer(x)"),
        "plain": build("float[2] x", "y = Neg(x)"),
        "look-alike": build("float[2] x", "m = ReduceMean(x) s = Sqrt(m) y = Div(x, s)"),
        "float16": build("float16[1,2] x", "y = LpNormalization(x)", "float16[1,2] y"),
        "norm": onnx.ModelProto.FromString(NORM),
        "skip": only_importing(
            "com.microsoft", "y = com.microsoft.SkipLayerNormalization(x, x, w)", w=(2,)
        ),
    }
    for name, model in models.items():
        onnx.save(model, f"{name}.onnx")
    printed = run_script(f"""
        import armnorm, onnx, onnxruntime

        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = "saved.onnx"

        def save(name):
            session = onnxruntime.InferenceSession(name + ".onnx", options)
            print(len(armnorm.onnxruntime.served(session)), end="")
            saved = onnx.load("saved.onnx")
            return saved.graph, sorted((each.domain, each.version) for each in saved.opset_import)

        wanted = [save(name) for name in {list(models)}]
        armnorm.onnxruntime.patch()
        assert [save(name) for name in {list(models)} * 2] == wanted * 2
        armnorm.onnxruntime.unpatch()
        assert [save(name) for name in {list(models)}] == wanted
    """)
    assert printed == "000000" + "000011" * 2 + "000000"


def library(domain, name):
    path = os.path.abspath("other.so")
    flags = ["-shared", "-fPIC", f"-I{ROOT}/csrc", f'-DDOMAIN="{domain}"', f'-DNAME="{name}"']
    subprocess.run(["cc", *flags, ROOT / "tests/ort/other_library.c", "-o", path], check=True)
    return path


@pytest.mark.needs("compiler")
@pytest.mark.parametrize(
    ("domain", "name"),
    [
        ("", "Answer"),
        ("", "Abs"),
        ("com.microsoft", "Gelu"),
        ("ai.onnx.ml", "Binarizer"),
        ("local", "Answer"),
    ],
)
@pytest.mark.parametrize(
    "norm", ["LpNormalization<axis=0>", "armnorm.LpNorm<axis=0,p=2,epsilon=0.0>"]
)
def test_the_programs_own_operator_runs(domain, name, norm, caplog, capfd):
    """All but Answer override ONNX Runtime's own, so a model would also run without the library."""
    model = build("float[2] x", f"h = {domain}{'.' * bool(domain)}{name}(x) y = {norm}(h)")
    if domain == "ai.onnx.ml":
        model.opset_import.add(domain=domain, version=1)
    given = options(log_severity_level=2)
    given.register_custom_ops_library(library(domain, name))
    patch()
    for opener in session, InferenceSession:
        with caplog.at_level(logging.INFO, "armnorm"):
            opened = opener(model.SerializeToString(), given)
        (y,) = opened.run(None, {"x": np.float32([3, 4])})
        np.testing.assert_allclose(y, 0.5**0.5, 1e-6)
        assert served(opened) or "library" in caplog.messages[-1]
    assert capfd.readouterr() == ("", "")


@pytest.mark.needs("compiler")
def test_two_libraries_that_are_registered_by_hand():
    given = options()
    for path in library_path(), library("", "Answer"):
        given.register_custom_ops_library(path)
    with pytest.raises(Exception, match=r"beside another library.*armnorm\.nodes to own"):
        session(NORM, given)


def test_global_thread_pools():
    onnx.save(onnx.ModelProto.FromString(NORM), "in.onnx")
    printed = run_script("""
        import armnorm, numpy, onnxruntime

        options = onnxruntime.SessionOptions()
        if hasattr(onnxruntime, "set_global_thread_pool_sizes"):  # the oldest release lacks it
            onnxruntime.set_global_thread_pool_sizes(2, 1)
            options.use_per_session_threads = False
        armnorm.onnxruntime.patch()
        print(armnorm.onnxruntime.rewrite("in.onnx", "out.onnx"))
        for path in "in.onnx", "out.onnx":
            session = onnxruntime.InferenceSession(path, options)
            (y,) = session.run(None, {"x": numpy.float32([[0, 4]])})
            print(armnorm.onnxruntime.served(session), y.tolist())
    """)
    assert printed.splitlines() == [
        "armnorm: 1 replaced, 0 skipped",
        f"{ONE} [[0.0, 1.0]]",
        "{'LpNorm': 1} [[0.0, 1.0]]",
    ]


@pytest.mark.parametrize("nothing", [{}, [], 0, None], ids=repr)
def test_anything_false_stands_for_no_options(nothing):
    patch()
    assert served(InferenceSession(NORM, nothing)) == served(session(NORM, nothing)) == ONE


@pytest.mark.parametrize(
    "arguments", [(), (NORM, "options"), (NORM, None, None, None, 5)], ids=range(3)
)
def test_bad_arguments_get_onnx_runtimes_own_error(arguments):
    with pytest.raises(Exception) as theirs:
        InferenceSession(*arguments)
    patch()
    with pytest.raises(theirs.type) as ours:
        InferenceSession(*arguments)
    assert str(ours.value)[:40] == str(theirs.value)[:40]


def test_no_method_of_a_subclass_is_called_early():
    class Own(InferenceSession):
        def __init__(self, model):
            super().__init__(model, extra="is ignored")
            self.kept = super().get_session_options()

        def get_session_options(self):
            return self.kept

    patch()
    assert served(Own(NORM)) == ONE
