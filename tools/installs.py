"""Install armnorm in each way that users do, outside the checkout, and run its self-test."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tools.emulate import wheel
from tools.system import DIST, ROOT, Argument, need, output, run
from tools.targets import host


def _pythons() -> dict[int, Path]:
    """By minor version, the Pythons from 3.11 on that are on the PATH or in pyenv."""
    folders = [Path(folder) for folder in os.get_exec_path() if "shims" not in folder]
    if shutil.which("pyenv"):
        folders += Path(output("pyenv", "root").strip()).glob("versions/*/bin")
    found = {sys.version_info.minor: Path(sys.executable)}
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        if (match := re.fullmatch(r"python3\.(\d+)", path.name)) and int(match[1]) >= 11:
            found.setdefault(int(match[1]), path)
    return found


def _try(label: str, python: Path, source: Argument, compiler: str = "false") -> None:
    with tempfile.TemporaryDirectory() as folder:
        run(python, "-m", "venv", "--without-pip", folder)
        fresh = Path(folder) / "bin/python"
        pip: list[Argument] = [sys.executable, "-m", "pip", "--python", fresh]
        run(*pip, "install", "--quiet", "--no-compile", source, cwd=folder, env={"CC": compiler})
        print(f"{label}: {output(fresh, '-m', 'armnorm', cwd=folder).splitlines()[-1]}", flush=True)


def main() -> None:
    for minor, python in sorted(_pythons().items()):
        _try(f"wheel on Python 3.{minor}, with no compiler", python, wheel(host()))
    need("clang", "clang", "--version")
    (sdist,) = DIST.glob("armnorm-*.tar.gz")
    for compiler in ("gcc", "clang"):
        _try(f"sdist with {compiler}", Path(sys.executable), sdist, compiler)
    _try("git URL", Path(sys.executable), f"git+{ROOT.as_uri()}", "clang")


if __name__ == "__main__":
    main()
