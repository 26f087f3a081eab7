"""Build and run the C tests in tests/c: as they are, under sanitizers, or against libarmnorm."""

import argparse
import platform
from dataclasses import dataclass, field

from tools import library
from tools.compile import SOURCES, WARNINGS, Compiler, cross_command, native_command
from tools.emulate import qemu, sysroot
from tools.system import BUILD, ROOT, Argument, need, output
from tools.targets import TARGETS

_MEMORY = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_FIXED_ADDRESSES: list[Argument] = ["setarch", "-R"]  # gcc 12's sanitizers fail under wide ASLR


@dataclass
class Setup:
    compiler: Compiler
    runner: list[Argument] = field(default_factory=list)
    programs: tuple[str, ...] = ("sweep", "threads")


def _emulator(name: str) -> list[Argument]:
    target = TARGETS[name]
    libraries: list[Argument] = ["-L", sysroot(target)] if target.debian else []
    return [qemu(target), "-cpu", target.cpu, *libraries]


def _setup(name: str) -> Setup:
    if name in TARGETS:
        return Setup(
            Compiler(name, cross_command(TARGETS[name]), ("-g0", *WARNINGS)), _emulator(name)
        )
    if name == "native":
        return Setup(Compiler(name, native_command(), WARNINGS))
    if name == "tsan":
        return Setup(
            Compiler(name, ("gcc",), ("-O1", "-fsanitize=thread")), _FIXED_ADDRESSES, ("threads",)
        )
    if name == "asan" or platform.machine() == "aarch64":
        return Setup(Compiler("asan", ("gcc",), _MEMORY), _FIXED_ADDRESSES)
    need("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc", "--version")
    emulator: list[Argument] = [
        qemu(TARGETS["aarch64"]),
        "-cpu",
        "cortex-a53",
        "-L",
        "/usr/aarch64-linux-gnu",
    ]
    runner: list[Argument] = ["env", "ASAN_OPTIONS=detect_leaks=0", *emulator]  # QEMU has no ptrace
    return Setup(Compiler(name, ("aarch64-linux-gnu-gcc",), _MEMORY), runner, ("sweep",))


def _run_tests(name: str) -> None:
    setup = _setup(name)
    objects = setup.compiler.objects(SOURCES)
    for program in setup.programs:
        main = setup.compiler.objects([ROOT / "tests/c" / f"{program}.c"])
        executable = setup.compiler.link(BUILD / "c-tests" / name / program, *main, *objects)
        print(f"{name} {program}: {output(*setup.runner, executable)}", end="", flush=True)


def _run_example() -> None:
    """The C example on both libraries, as C and as C++, under QEMU."""
    target, source = TARGETS["aarch64"], ROOT / "examples/from_c.c"
    folder = library.build(target)
    compiler = Compiler("example", cross_command(target), (*WARNINGS, f"-I{folder}"))
    builds: dict[str, list[Argument]] = {
        "static": [source, folder / "libarmnorm.a"],
        "shared": [source, f"-L{folder}", "-larmnorm", f"-Wl,-rpath,{folder}"],
        "c++": ["-x", "c++", source, "-x", "none", folder / "libarmnorm.a"],
    }
    for kind, inputs in builds.items():
        printed = output(
            *_emulator("aarch64"), compiler.link(BUILD / "c-tests/example" / kind, *inputs)
        )
        if f" *     {printed}" not in source.read_text():
            raise SystemExit(
                f"{source.name}, {kind}, printed something else than it says: {printed}"
            )
        print(f"example {kind}: {printed}", end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = ["native", "aarch64", "armv7l", "musl", "asan", "asan-neon", "tsan", "example"]
    parser.add_argument("setups", nargs="+", choices=choices)
    parser.add_argument("--compile-only", action="store_true", help="just look for warnings")
    given = parser.parse_args()
    for name in given.setups:
        if given.compile_only:
            _setup(name).compiler.objects(SOURCES)
        elif name == "example":
            _run_example()
        else:
            _run_tests(name)


if __name__ == "__main__":
    main()
