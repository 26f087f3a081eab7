"""Build the programs in tests/c and run them: as they are, emulated, or under sanitizers."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tools import cmake, compilers, library
from tools.compilers import GCC_12, Compiler
from tools.emulate import qemu, sysroot
from tools.system import ROOT, Argument, output
from tools.targets import TARGETS, host

PROGRAMS = sorted(path.stem for path in ROOT.glob("tests/c/*.c"))
_MEMORY = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
_THREADS = "-O1 -g1 -fsanitize=thread"
_FIXED_ADDRESSES = ["setarch", "-R"]  # gcc 12's sanitizers fail under wide ASLR
_RUNS_ON = {"gcc-aarch64": "aarch64", "gcc-armv6": "armv7l"}
_WITH_FHM_BF16 = ("aarch64", "musl", "gcc-aarch64")  # which armnorm picks at run time


def _build(name: str, compiler: Compiler, flags: str = "") -> Path:
    """With assertions on."""
    linking = {f"CMAKE_{kind}_LINKER_FLAGS": flags for kind in ("EXE", "SHARED")}
    settings = {"ARMNORM_TESTS": "ON", "ARMNORM_FLAGS": flags, **linking}
    return cmake.build(f"tests-{name}", compiler, **settings)


def _emulator(name: str) -> list[Argument]:
    """For what the compiler of this name has built."""
    target = TARGETS["aarch64" if name == GCC_12 else _RUNS_ON.get(name, name)]
    command: list[Argument] = [qemu(target), "-cpu", target.cpu]
    if name not in TARGETS:
        return [*command, "-L", compilers.libraries_of(name)]
    return [*command, "-L", sysroot(target)] if target.debian else command


def _prepare(name: str) -> tuple[Path, Sequence[Argument], list[str]]:
    """CMake's folder, what starts a program in it, and the programs to run."""
    if name == "native":
        return _build(name, compilers.named(name)), [], PROGRAMS
    if name in TARGETS:
        return _build(name, compilers.named(name)), _emulator(name), PROGRAMS
    if name in compilers.GCC:
        return library.compile_with(name), _emulator(name), PROGRAMS
    if name == "tsan":
        return _build(name, Compiler(("gcc",)), _THREADS), _FIXED_ADDRESSES, ["threads"]
    if name == "asan" or host().name == "aarch64":
        return _build("asan", Compiler(("gcc",)), _MEMORY), _FIXED_ADDRESSES, PROGRAMS
    # From gcc 14 on, ASan's runtime crashes as it starts under QEMU. Finding leaks needs ptrace.
    emulator: list[Argument] = ["env", "ASAN_OPTIONS=detect_leaks=0", *_emulator(GCC_12)]
    unthreaded = [program for program in PROGRAMS if program != "threads"]
    return _build(name, compilers.named(GCC_12), _MEMORY), emulator, unthreaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = ["native", "aarch64", "armv7l", "musl", *_RUNS_ON, "asan", "asan-neon", "tsan"]
    parser.add_argument("setups", nargs="+", choices=choices)
    for name in parser.parse_args().setups:
        folder, runner, programs = _prepare(name)
        for program in programs:
            printed = output(*runner, folder / "tests/c" / program)
            print(f"{name} {program}: {printed}", end="", flush=True)
        if name in _WITH_FHM_BF16:
            printed = output(*runner, "-cpu", "max", folder / "tests/c/tiles")  # the last -cpu wins
            print(f"{name} tiles, on the newest core: {printed}", end="", flush=True)


if __name__ == "__main__":
    main()
