"""Every example in the README, the docs and the docstrings runs."""

import doctest
import importlib
import re

import pytest

import armnorm

from support import ROOT, assert_documented, python, run_examples

PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/pytorch.md"})]


@pytest.mark.parametrize(
    "needs",
    [None, *(pytest.param(n, marks=pytest.mark.needs(n)) for n in ("onnx", "dask", "numba"))],
)
def test_pages(needs):
    """tests/models runs the page on PyTorch."""
    assert sum(run_examples(page, needs) for page in PAGES) > 0


def test_links_and_make_targets_exist():
    targets = re.search(r"\.PHONY: ((?:.*\\\n)*.*)", (ROOT / "Makefile").read_text())[1].split()
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        for link in re.findall(r"\]\(([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
        for target in re.findall(r"(?m)(?:^|`)make ([a-z][a-z0-9-]+)", text):
            assert target in targets or target.startswith("wheel-"), f"{page.name}: {target}"


@pytest.mark.parametrize(
    "name",
    [
        "armnorm",
        "armnorm.paddle",
        pytest.param("armnorm.onnx", marks=pytest.mark.needs("onnx")),
        pytest.param("armnorm.dask", marks=pytest.mark.needs("dask")),
    ],
)
def test_help_gives_a_short_signature_the_arguments_the_result_and_an_example(name):
    module, runner = importlib.import_module(name), doctest.DocTestRunner()
    for public in module.__all__:
        assert_documented(getattr(module, public))
        text = getattr(module, public).__doc__
        example = doctest.DocTestParser().get_doctest(text, dict(vars(module)), public, None, 0)
        failed, attempted = runner.run(example)
        assert attempted and not failed, public  # noqa: PT018
    assert doctest.testmod(armnorm).failed == 0


def test_quickstart():
    done = python(ROOT / "examples/quickstart.py")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"->  mean +-?0\.0000, std (?:1\.0000|0\.999)", done.stdout)) == 4
