"""The C compilers, by name. All but this machine's own are the same on every host."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.system import Argument, cached, debian_root, program_in, write_script
from tools.targets import TARGETS, Target

# Debian 13's gcc, by the names that it goes by here.
GCC = {
    "gcc-aarch64": ("aarch64-linux-gnu", ()),
    # What 32-bit Raspberry Pi OS's gcc assumes.
    "gcc-armv6": ("arm-linux-gnueabihf", ("-march=armv6", "-mfpu=vfp", "-marm")),
    "gcc-x86_64": ("x86_64-linux-gnu", ()),
}
# Debian 12's, and so Raspberry Pi OS's. The benchmarks and the sanitizers use it.
GCC_12 = "gcc12-aarch64"
_PACKAGES = [
    *(f"gcc-14-{triple.replace('_', '-')}" for triple, _ in GCC.values()),
    *(f"libc6-dev-{architecture}-cross" for architecture in ("arm64", "armhf", "amd64")),
    "libc6-dev",
    "clang-19",
]


@dataclass(frozen=True)
class Compiler:
    command: tuple[Argument, ...]
    system: str = ""  # as CMake spells it; empty for this machine's own compiler
    archiver: tuple[Argument, ...] = ()


def zig(target: Target) -> Compiler:
    """zig's clang, which builds the wheels."""
    program = (sys.executable, "-m", "ziglang")
    return Compiler(
        (*program, "cc", "-target", target.triple, "-g0", *target.flags),
        "Darwin" if target.is_macos else "Linux",
        (*program, "ar"),
    )


def debian_13() -> Path:
    """The folder that holds Debian 13's compilers, and the C libraries that they build for."""
    return debian_root("compilers", "trixie", None, _PACKAGES)


def _debian_12() -> Path:
    packages = ["gcc-12-aarch64-linux-gnu", "libc6-dev-arm64-cross", "libc6-dev"]
    return debian_root("gcc-12", "bookworm", None, packages)


def _gcc(name: str, root: Path, version: int, triple: str, flags: tuple[str, ...]) -> Compiler:
    """gcc's parts need their Debian's C library, so it finds each by a script in a -B folder."""

    def write_parts(folder: Path) -> None:
        (cc1,) = root.glob(f"usr/lib*/gcc*/{triple}/{version}/cc1")
        tools = {part: root / f"usr/bin/{triple}-{part}" for part in ("as", "ld")}
        for part, path in {"cc1": cc1, "collect2": cc1.with_name("collect2"), **tools}.items():
            write_script(folder / part, *program_in(root, path))

    parts = cached(f"compilers/{name}", str(root), write_parts)
    driver = program_in(root, f"usr/bin/{triple}-gcc-{version}")
    command = (*driver, f"-B{parts}/", f"--sysroot={root}", *flags)
    return Compiler(command, "Linux", tuple(program_in(root, f"usr/bin/{triple}-ar")))


def libraries_of(name: str) -> Path:
    """Where QEMU finds the C library for what one of GCC, or GCC_12, has built."""
    if name == GCC_12:
        return _debian_12() / "usr/aarch64-linux-gnu"
    return debian_13() / "usr" / GCC[name][0]


def clang_19() -> Compiler:
    root = debian_13()
    headers = root / "usr/lib/llvm-19/lib/clang/19"
    return Compiler((*program_in(root, "usr/bin/clang-19"), "-resource-dir", headers))


def named(name: str) -> Compiler:
    """A target's compiler, one of GCC, GCC_12, or for "native" $CC."""
    if name == "native":
        return Compiler(tuple(shlex.split(os.environ.get("CC", "cc"))))
    if name == GCC_12:
        return _gcc(name, _debian_12(), 12, *GCC["gcc-aarch64"])
    return _gcc(name, debian_13(), 14, *GCC[name]) if name in GCC else zig(TARGETS[name])
