"""Importing, settings and the command line."""

import ast
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import armnorm
from armnorm._cli import bench, contenders, selftest

from support import python, run_script


def test_import_needs_only_numpy_and_cffi():
    loaded = run_script("""
    import sys, numpy
    before = set(sys.modules)
    import armnorm, armnorm.onnx, armnorm.paddle
    armnorm.layer_norm([1, 2])
    assert numpy.float32(1e-40) * numpy.float32(2) > 0  # flush-to-zero was not turned on
    print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """)
    assert set(loaded.split()) - {"numpy"} == {"armnorm", "_cffi_backend"}


def test_a_missing_extra_names_its_install_command():
    messages = run_script("""
    import sys
    sys.modules.update(torch=None, dask=None, onnx=None)
    import armnorm
    for use in (lambda: armnorm.torch, lambda: armnorm.dask, armnorm.onnx.reference_ops):
        try:
            use()
        except ImportError as error:
            print(error)
    """)
    for message, name in zip(messages.splitlines(), ["torch", "dask", "onnx"], strict=True):
        assert f'pip install ".[{name}]"' in message


def test_backends_are_different_code():
    """32-bit NEON rounds a plain norm just as the scalar code does, but not an activation."""
    x, results = np.random.default_rng(0).standard_normal((9, 999), np.float32), set()
    for name in armnorm.available_backends():
        armnorm.set_backend(name)
        assert armnorm.get_backend() == name
        results.add(armnorm.layer_norm(x, x[0], x[1], activation="silu").tobytes())
    assert len(results) == len(armnorm.available_backends())


def test_nonsensical_settings_list_what_is_allowed():
    for name in ("sse", "", None, "NEON", ["scalar"]):
        with pytest.raises(ValueError, match=r"must be .*'scalar'"):
            armnorm.set_backend(name)
    for count in (0, -1, 10**30, 1.5, "2", None, True):
        with pytest.raises((ValueError, TypeError), match="an integer from 1 to 1024"):
            armnorm.set_num_threads(count)
    assert armnorm.get_num_threads() == 2


@pytest.mark.parametrize(
    ("environment", "printed", "complaint"),
    [
        (
            {"ARMNORM_NUM_THREADS": "3", "OMP_NUM_THREADS": "5", "ARMNORM_BACKEND": "scalar"},
            "3 scalar",
            "",
        ),
        ({"OMP_NUM_THREADS": "5,2", "ARMNORM_NUM_THREADS": "", "ARMNORM_BACKEND": ""}, "5 ", ""),
        ({"OMP_NUM_THREADS": "many", "ARMNORM_BACKEND": "scalar"}, " scalar", "from 1 to 1024"),
        (
            {"ARMNORM_NUM_THREADS": "0"},
            "",
            "ValueError: ARMNORM_NUM_THREADS must be an integer from 1 to",
        ),
        (
            {"ARMNORM_BACKEND": "fast"},
            "",
            "ValueError: ARMNORM_BACKEND is 'fast'; on this machine it must be",
        ),
    ],
)
def test_environment(environment, printed, complaint):
    done = python(
        "-c", "import armnorm as a; print(a.get_num_threads(), a.get_backend())", **environment
    )
    assert printed in done.stdout
    assert complaint in done.stderr
    assert (done.returncode == 0) == bool(printed)


@pytest.mark.needs("linux")
def test_threads_default_to_the_usable_cpus():
    cpu = min(os.sched_getaffinity(0))
    code = f"import os; os.sched_setaffinity(0, [{cpu}]); import armnorm"
    assert run_script(f"{code}; print(armnorm.get_num_threads())") == "1"


def test_command_line_says_why_the_backend_is_not_neon():
    done = python("-m", "armnorm", ARMNORM_BACKEND="scalar")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"armnorm {armnorm.__version__}, Python {sys.version_info[0]}" in done.stdout
    assert "scalar (not NEON, because" in done.stdout


def test_the_self_test_can_fail(monkeypatch):
    monkeypatch.setattr(armnorm, "rms_norm", lambda x, *parameters, eps: x * np.nan)
    _, failures = selftest.run()
    assert failures
    assert all("rms_norm" in failure for failure in failures)


def test_the_benchmark_reports_errors_and_losses(monkeypatch):
    for peer in ("with_torch", "with_onnxruntime"):
        monkeypatch.setattr(contenders, peer, lambda problem: None)
    result = bench.measure(contenders.make_problem("add_rms_norm", (2, 16), np.float32), seconds=0)
    assert set(result["seconds"]) == {"armnorm", "scalar", "numpy", "copy"}
    assert all(0 < error < 1e-6 for error in result["error"].values())
    result["against"]["numpy"] = {"times_as_fast": 0.5, "interval": (0.4, 0.6)}
    assert "0.50 (0.40 to 0.60)" in bench.table([result], everything=False)
    assert "scalar backend" in bench.table([result], everything=True)


def test_the_core_imports_nothing_above_it():
    files = list(Path(armnorm.__file__).parent.glob("_core/*.py"))
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.ImportFrom):
            imported |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
    assert {name.split(".")[1] for name in imported if "armnorm" in name} == {"_core", "_kernels"}
