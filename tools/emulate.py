"""Run a target's Python under QEMU, with the target's wheel from dist/ installed in it."""

import argparse
import compileall
import hashlib
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

from tools.system import DIST, ROOT, cached, debian_root, run
from tools.targets import TARGETS, Target

# PyPI has current wheels for aarch64. The others take Debian's, whose NumPy is our oldest, 1.24.
_FROM_PYPI = "aarch64"
_DEBIAN_PACKAGES = [
    "python3-numpy",
    "python3-cffi",
    "python3-pytest-xdist",
    "python3-hypothesis",
    "python3-pip",
]


def qemu(target: Target) -> Path:
    """QEMU 10, which is static. Version 7 aborts in the fork tests."""
    return debian_root("qemu", "trixie", None, ["qemu-user"]) / f"usr/bin/qemu-{target.machine}"


def sysroot(target: Target) -> Path:
    if target.debian is None:
        sys.exit(f"There is no Python to emulate for {target.name}")
    packages = ["python3", "libpython3-dev", "libstdc++6"]
    packages += [] if target.name == _FROM_PYPI else _DEBIAN_PACKAGES
    return debian_root(target.name, "bookworm", target.debian, packages)


def wheel(target: Target) -> Path:
    found = list(DIST.glob(f"armnorm-*-{target.tag}.whl"))
    if len(found) != 1:
        sys.exit(f"dist/ should hold one {target.tag} wheel: run make wheel-{target.name}")
    return found[0]


def _dependencies(target: Target) -> Path:
    if target.name != _FROM_PYPI:
        return sysroot(target) / "usr/lib/python3/dist-packages"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = ["pip", *project["project"]["dependencies"], *project["dependency-groups"]["test"]]
    platforms = [f"--platform=manylinux_2_{minor}_{target.machine}" for minor in range(17, 37)]
    options = ["--quiet", "--only-binary=:all:", "--python-version=3.11", *platforms]
    if sys.version_info[:2] != (3, 11):
        options.append("--no-compile")  # this Python's bytecode would be of no use there

    def install(folder: Path) -> None:
        run(sys.executable, "-m", "pip", "install", f"--target={folder}", *options, *wanted)

    return cached(f"packages/{target.name}", wanted, install)


def _finish_installing(root: Path) -> None:
    """Do what the packages' own scripts would. The root's loader then finds its libraries unaided:
    LD_LIBRARY_PATH would reach the host's programs that Python starts, and break them."""
    (root / "etc/ld.so.cache").touch()  # or QEMU shows the host's
    for library in [*root.glob("usr/lib/*/blas/*.3"), *root.glob("usr/lib/*/lapack/*.3")]:
        if not (link := library.parent.parent / library.name).exists():
            link.symlink_to(library.relative_to(link.parent))
    if sys.version_info[:2] == (3, 11):  # an emulated Python is slow to make bytecode
        for library in root.glob("usr/lib/python3*"):
            compileall.compile_dir(library, rx=re.compile("/tests?/"), quiet=2)


def python(target: Target) -> Path:
    """A script that starts the emulated Python. It stands in a virtual environment as
    sys.executable, so that subprocesses are emulated too."""
    root, dependencies, built, emulator = (
        sysroot(target),
        _dependencies(target),
        wheel(target),
        qemu(target),
    )

    def create(folder: Path) -> None:
        script, packages = folder / "bin/python", folder / "lib/python3.11/site-packages"
        _finish_installing(root)
        script.parent.mkdir()
        packages.mkdir(parents=True)
        (folder / "pyvenv.cfg").write_text(f"home = {root}/usr/bin\n")
        (packages / "dependencies.pth").write_text(f"{dependencies}\n")
        command = shlex.join(map(str, ["-L", root, "-0", script, root / "usr/bin/python3.11"]))
        script.write_text(
            f'#!/bin/sh\nexport QEMU_CPU="${{QEMU_CPU:-{target.cpu}}}" OPENBLAS_NUM_THREADS=1\n'
            f"unset OPENBLAS_CORETYPE\n"
            f'exec ${{QEMU:-{shlex.quote(str(emulator))}}} {command} "$@"\n'
        )
        script.chmod(0o755)
        # pip tells a 32-bit ARM Python's ABI from the ELF header of sys.executable.
        executable = f"import runpy, sys; sys.executable = {str(root / 'usr/bin/python3.11')!r}"
        pip = f"{executable}; runpy.run_module('pip', run_name='__main__')"
        run(
            script,
            "-c",
            pip,
            "install",
            "--quiet",
            "--no-index",
            "--no-deps",
            "--ignore-installed",
            built,
        )

    digest = hashlib.sha256(built.read_bytes()).hexdigest()
    return cached(f"emulated/{target.name}", (digest, root), create) / "bin/python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="QEMU_CPU chooses the core.")
    parser.add_argument("target", choices=[name for name, t in TARGETS.items() if t.debian])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for Python")
    given = parser.parse_args()
    script = python(TARGETS[given.target])
    os.environ["PYTHONSAFEPATH"] = "1"  # or a tree built in place would stand before the wheel
    os.execv(script, [str(script), *given.arguments])


if __name__ == "__main__":
    main()
