"""The examples in the manual and in the docstrings."""

import doctest

import onnx
import pytest

import armnorm.onnxruntime

from small_models import build
from support import ROOT, assert_documented, run_examples


@pytest.fixture(autouse=True)
def _model(_own_folder):
    body = "f = Cast<to=1>(ids) h = Add(x, f) y = LayerNormalization(h, w)"
    onnx.save(build("float[N,T,8] x, int64[N,T,1] ids", body, w=(8,)), "model.onnx")


def test_the_pages():
    pages = ROOT / "README.md", ROOT / "docs/onnxruntime.md", ROOT / "docs/rewrite.md"
    assert sum(run_examples(page, "onnxruntime") for page in pages) >= 3


@pytest.mark.parametrize("name", armnorm.onnxruntime.__all__)
def test_every_public_name_has_help_with_an_example_that_runs(name):
    names = dict(vars(armnorm.onnxruntime))
    assert_documented(names[name])
    example = doctest.DocTestParser().get_doctest(names[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 1)
