"""Each way in which users install armnorm, into a new environment."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.emulate import wheel
from tools.system import DIST, need, output, run
from tools.targets import host

from support import ROOT


def python_of(version):
    return output(ROOT / "tools/find_python", version).strip()


@pytest.fixture(autouse=True)
def _as_a_user(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    monkeypatch.chdir(tmp_path)


def install(folder, *arguments, python=sys.executable, **environment):
    """Returns the Python of a new environment, in which the self-test has passed."""
    run(python, "-m", "venv", "--without-pip", folder / "venv")
    fresh = folder / "venv/bin/python"
    pip = [sys.executable, "-P", "-m", "pip", "--python", fresh]
    run(*pip, "install", "--quiet", "--no-compile", *arguments, env=environment)
    assert re.search(r"self-test: (\d+) of \1 ", output(fresh, "-m", "armnorm"))
    return fresh


def test_the_wheel_needs_no_compiler(tmp_path):
    """On a new Python. `make test-oldest` installs the wheel on the oldest."""
    install(tmp_path, wheel(host()), python=python_of("3.13"), CC="false")


def test_the_sdist_with_clang_and_a_new_python_gives_a_wheel_for_the_oldest(tmp_path):
    need("clang", "clang", "--version")
    pip = [sys.executable, "-P", "-m", "pip", "--python", python_of("3.12")]
    run(*pip, "wheel", "--quiet", "--no-deps", *DIST.glob("armnorm-*.tar.gz"), env={"CC": "clang"})
    python = install(tmp_path, *tmp_path.glob("*.whl"), python=python_of("3.10"))
    # None is immortal from 3.12 on. Before, a reference that was never taken ends by freeing it.
    run(python, "-c", "import armnorm\nfor _ in range(100_000): armnorm.rms_norm([1.0])")


def test_an_older_python_is_told_so():
    run(python_of("3.9"), "-m", "venv", "old")
    done = subprocess.run(
        ["old/bin/pip", "install", *DIST.glob("armnorm-*.tar.gz")], capture_output=True, text=True
    )
    assert re.search(r"requires a different Python: 3\.9.* not in '>=3\.10'", done.stderr)


def test_a_git_url(tmp_path):
    install(tmp_path, f"git+{ROOT.as_uri()}")


@pytest.mark.parametrize("editable", [False, True])
def test_the_readme_as_typed_in_a_clone(tmp_path, monkeypatch, editable):
    clone = tmp_path / "clone"
    for name in output("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    monkeypatch.chdir(clone)
    readme = Path("README.md").read_text()
    arguments = re.search(r"(?m)^pip install ([^#\n]+)", readme)[1].split()
    python = install(tmp_path, *["-e"] * editable, *arguments)
    run(python, "-", input=re.search(r"(?s)```python\n(.*?)```", readme)[1])

    where = "import armnorm; print(armnorm.__file__, armnorm.get_include())"
    for folder in (clone, tmp_path):
        package, include = map(Path, output(python, "-c", where, cwd=folder).split())
        for path in (package, include):
            assert path.is_relative_to(clone if editable else tmp_path / "venv")
        assert (include / "armnorm.h").read_text() == Path("csrc/include/armnorm.h").read_text()
