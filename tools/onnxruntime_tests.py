"""Run tests/ort and the C example, here and on aarch64, on the newest and oldest onnxruntime."""

import argparse
import io
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import onnx

from tools import compilers, emulate, library
from tools.system import ROOT, Argument, cached, debian_root, output, program_in, run
from tools.targets import TARGETS, Target, host

_QUIET = {"ORT_DISABLE_TELEMETRY": "1"}
_STORED = ROOT / "tests/stored/rewritten"
# The squares overflow, so only armnorm's kernel gives the norm of x here.
_UNCHANGED = """<ir_version: 10, opset_import: ["": 17]> g (float[1,4,6] x) => (float[1,4,6] y)
    <float huge = {2e37}, float[6] w = {1, 1, 1, 1, 1, 1}>
    { h = Mul(x, huge) y = LayerNormalization(h, w) }"""
_ON_EVERY_RELEASE = "test_conformance.py test_stored.py test_float16.py"
# Emulated, loading a model takes most of the time, and the rewrite is the same Python everywhere.
_IN_CI = {
    ("native", "newest"): ".",
    ("native", "oldest"): ". -k not(piper)",
    ("aarch64", "newest"): "test_operators.py test_standard_nodes.py " + _ON_EVERY_RELEASE,
    ("aarch64", "oldest"): _ON_EVERY_RELEASE,
}
# The newest release adds in float16 on a core that can, which changes the chains that it widens.
_CORES = {"newest": "neoverse-n1", "oldest": TARGETS["aarch64"].cpu}


def packages(target: Target, age: str = "newest") -> Path:
    """A folder with the `onnxruntime` extra at its floors or as new as can be."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = project["project"]["optional-dependencies"]["onnxruntime"]
    wanted = [name.replace(">=", "==") if age == "oldest" else name for name in wanted]
    platforms = [f"--platform=manylinux_2_{minor}_{target.machine}" for minor in range(17, 37)]
    emulated = [*platforms, "--python-version=3.11"] if target.name == "aarch64" else []

    def install(folder: Path) -> None:
        options = ["--quiet", "--only-binary=:all:", "--no-deps", f"--target={folder}", *emulated]
        run(sys.executable, "-m", "pip", "install", *options, *wanted)

    return cached(f"onnxruntime/{target.name}-{age}", wanted, install)


def python_path(site: Path) -> str:
    """That folder, and what onnx-ir needs beyond the tests' own packages, all of it pure Python."""
    wanted = ["sympy", "typing_extensions"]

    def install(folder: Path) -> None:
        run(sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}", *wanted)

    return f"{site}:{cached('onnxruntime/common', wanted, install)}"


def _run_c_example(where: str, target: Target, site: Path) -> None:
    """pip's onnxruntime has the library but no header, so that is Debian's."""
    headers = debian_root("onnxruntime", "trixie", None, ["libonnxruntime-dev"]) / "usr/include"
    (runtime,) = site.glob("onnxruntime/capi/libonnxruntime.so.*")
    operators = library.build("native" if where == "native" else "gcc-aarch64") / "libarmnorm.so"
    with tempfile.TemporaryDirectory() as name:
        program = Path(name) / "run_model"
        (Path(name) / "libonnxruntime.so.1").symlink_to(runtime)
        flags = ["-Wall", "-Wextra", "-Werror", f"-isystem{headers}/onnxruntime"]
        linking = [
            f"-L{name}",
            "-l:libonnxruntime.so.1",
            f"-Wl,-rpath,{name}",
            "-Wl,--allow-shlib-undefined",
        ]
        compiler = compilers.named("native" if where == "native" else "gcc-aarch64").command
        run(*compiler, *flags, ROOT / "examples/ort/run_model.c", *linking, "-o", program)
        command: list[Argument] = [program]
        if where != "native":
            root = emulate.sysroot(target)
            command = [emulate.qemu(target), "-cpu", target.cpu, *program_in(root, program)]
        unchanged, stored = Path(name) / "unchanged.onnx", np.load(_STORED.with_suffix(".npz"))
        onnx.save(onnx.parser.parse_model(_UNCHANGED), unchanged)
        x = stored["x"][0]  # the example's own input
        for model, wanted in (
            (unchanged, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)),
            (_STORED.with_suffix(".onnx"), stored["y"][0]),
        ):
            printed = output(*command, model, operators, env=_QUIET)
            np.testing.assert_allclose(np.loadtxt(io.StringIO(printed)), wanted, 1e-5, 1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every test everywhere, not just CI's")
    parser.add_argument("--only", choices=["native", "aarch64"])
    given = parser.parse_args()
    for (where, age), selection in _IN_CI.items():
        if given.only not in (None, where):
            continue
        target = host() if where == "native" else TARGETS[where]
        site = packages(target, age)
        print(where, *sorted(path.stem for path in site.glob("onnx*.dist-info")), flush=True)
        _run_c_example(where, target, site)
        python = sys.executable if where == "native" else emulate.python(target)
        options = [".", "-m", ""] if given.all else selection.split()
        options += [f"--expect-wheel={emulate.wheel(target)}"]
        environment = {"PYTHONPATH": python_path(site), "PYTHONSAFEPATH": "1", **_QUIET}
        environment["QEMU_CPU"] = _CORES[age]
        run(python, "-m", "pytest", "-q", *options, env=environment, cwd=ROOT / "tests/ort")


if __name__ == "__main__":
    main()
