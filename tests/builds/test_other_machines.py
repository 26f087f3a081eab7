"""Compilers and systems that people have, and the machine that runs these tests has not."""

import re
import runpy
import subprocess
import sys

import pytest
import setuptools

from tools import compilers, emulate
from tools.system import CSRC, need, output, run
from tools.targets import TARGETS

from support import ROOT

FLAGS = [*(CSRC / "flags.txt").read_text().split(), f"-I{CSRC}", f"-I{CSRC}/include"]


def backend_on_32_bit_arm(clang, folder, cpu):
    gcc = compilers.named("gcc-armv6").command
    if not (folder / "a").exists():
        sources = [CSRC / "arch/neon/neon_armv7.c", CSRC / "arch/backends.c"]
        sources.append(ROOT / "tests/builds/why_no_neon.c")
        headers = f"--sysroot={compilers.libraries_of('gcc-armv6')}"
        for source in sources:
            run(*clang, "--target=arm-linux-gnueabihf", headers, *FLAGS, "-c", source, cwd=folder)
        run(*gcc, "-static", *folder.glob("*.o"), "-lm", "-o", folder / "a")
    return output(emulate.qemu(TARGETS["armv7l"]), "-cpu", cpu, folder / "a")


def test_clang_19_builds_neon_for_32_bit_arm(tmp_path):
    clang = compilers.clang_19().command
    assert backend_on_32_bit_arm(clang, tmp_path, "cortex-a7") == "neon: \n"
    without = backend_on_32_bit_arm(clang, tmp_path, "cortex-a9,neon=off,vfp-d32=off")
    assert without == "scalar: this ARM core does not have it\n"


def test_a_clang_that_cannot_build_neon_gives_scalar_and_says_why(tmp_path):
    need("clang", "clang", "--version")
    old = int(output("clang", "-dumpversion").split(".")[0]) < 19
    clang = ["clang"] if old else [*compilers.clang_19().command, "-mfpu=vfpv3xd"]
    assert "scalar: its compiler could not" in backend_on_32_bit_arm(clang, tmp_path, "cortex-a7")


@pytest.mark.parametrize(
    ("architectures", "tuned"),
    [("-arch arm64 -arch x86_64", True), ("-arch arm64", True), ("-arch x86_64", False)],
)
def test_flags_for_the_compiler_of_a_macos_python(monkeypatch, architectures, tuned):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(setuptools, "setup", lambda **_: None)
    clang = [*map(str, compilers.clang_19().command), "--target=arm64-apple-macos11"]
    flags = runpy.run_path("setup.py")["flags_for"]([*clang, *architectures.split(), "-O2"])
    wanted = ["flags.txt", *["flags-clang-aarch64.txt"] * tuned]
    assert flags == [flag for name in wanted for flag in (CSRC / name).read_text().split()]


@pytest.mark.parametrize("name", ["aarch64", "armv7l"])
def test_an_emulated_python_starts_host_programs_on_their_own_libraries(monkeypatch, name):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    code = "import os; os.system('uname -s; echo ${LD_LIBRARY_PATH-unset}')"
    assert output(emulate.python(TARGETS[name]), "-c", code) == "Linux\nunset\n"


def test_a_32_bit_system_on_a_64_bit_kernel():
    code = f"""
import os, sys
os.uname = lambda real=os.uname(): os.uname_result((*real[:4], "aarch64"))
sys.path.append({str(ROOT)!r})
from armnorm._cli import machine
from tools.targets import host
print(host().name, machine.describe())"""
    printed = output(emulate.python(TARGETS["armv7l"]), "-P", "-c", code)
    assert re.match(r"(?s)armv7l .*aarch64, running a 32-bit Python.*backend: +neon\n", printed)


def test_the_suite_refuses_an_armnorm_that_is_not_the_wheel():
    wheel = emulate.wheel(TARGETS["aarch64"])  # whose machine code is no source build's
    command = [sys.executable, "-m", "pytest", "tests/test_limits.py", f"--expect-wheel={wheel}"]
    with pytest.raises(SystemExit, match=r"is not what .*\.whl holds"):
        output(*command, "--collect-only", cwd=ROOT, stderr=subprocess.STDOUT)
