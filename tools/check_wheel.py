"""What must hold of a wheel before anyone installs it. The build itself checks nothing."""

import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from macholib import mach_o
from macholib.MachO import MachO
from macholib.SymbolTable import SymbolTable

from tools.system import CSRC, output
from tools.targets import Target

MAX_BYTES = 500_000
HEADER = CSRC / "include/armnorm.h"
DECLARED = re.findall(r"(?m)^ARMNORM_API [^(]*?(\w+)\(", HEADER.read_text())
EXPORTS = {*DECLARED, "RegisterCustomOps", "PyInit__kernels"}
LARGEST_PAGE = 64 << 10  # ARM kernels use pages of 4, 16 or 64K


def interface(exported: Iterable[str]) -> set[str]:
    """Without the matrix kernels, whose names are there for profilers and tests."""
    return {name for name in exported if not name.endswith(("_row_neon", "_row_scalar"))}


def _exports(found: set[str]) -> Iterator[str]:
    if interface(found) != EXPORTS:
        yield f"it exports {sorted(found)}, not {sorted(EXPORTS)}"


def _elf(binary: bytes, target: Target) -> Iterator[str]:
    elf = ELFFile(io.BytesIO(binary))
    if elf["e_machine"] != f"EM_{target.machine.upper()}":
        yield f"its code is for {elf['e_machine']}"
    alignment = min(segment["p_align"] for segment in elf.iter_segments("PT_LOAD"))
    if target.machine != "x86_64" and alignment < LARGEST_PAGE:
        yield f"a segment is aligned to only {alignment} bytes"
    for tag in elf.get_section_by_name(".dynamic").iter_tags():
        if tag["d_tag"] in ("DT_RUNPATH", "DT_RPATH"):
            yield f"it has a {tag['d_tag']}"
        if tag["d_tag"] == "DT_NEEDED" and "musl" in target.triple and tag.needed != "libc.so":
            yield f"it needs {tag.needed}"
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    yield from _exports({s.name for s in symbols if s.name and s["st_shndx"] != "SHN_UNDEF"})


def _mach_o(binary: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(binary)
        image = MachO(file.name)
        (header,) = image.headers
        yield from _exports(
            {name.decode()[1:] for _, name in SymbolTable(image).extdefsyms} - _LINKERS_OWN
        )
    commands = {load.cmd: command for load, command, _ in header.commands}
    if mach_o.CPU_TYPE_NAMES[header.header.cputype] != "ARM64":
        yield "its code is not for arm64"
    if commands[mach_o.LC_BUILD_VERSION].minos >> 16 > 11:
        yield "it needs a macOS after 11"
    if mach_o.LC_RPATH in commands:
        yield "it has an LC_RPATH"
    if mach_o.LC_CODE_SIGNATURE not in commands:
        yield "it is not signed, which arm64 requires"


_LINKERS_OWN = {"_mh_dylib_header", "__dso_handle"}


def check(wheel: Path, target: Target) -> list[str]:
    """A line for each fault."""
    problems = []
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        binary = archive.read("armnorm/_kernels.abi3.so")
        metadata = archive.read(next(name for name in names if name.endswith("/WHEEL"))).decode()
    tag = f"cp310-abi3-{target.tag}"
    if not wheel.name.endswith(f"-{tag}.whl") or re.findall("Tag: (.*)", metadata) != [tag]:
        problems.append(f"its name or its WHEEL file is not tagged {tag}")
    if wheel.stat().st_size > MAX_BYTES:
        problems.append(f"it has {wheel.stat().st_size} bytes, over {MAX_BYTES}")
    for name in ("armnorm/py.typed", "armnorm/_functions.pyi", "armnorm/include/armnorm.h"):
        if name not in names:
            problems.append(f"it lacks {name}")
    if re.search(rb"__assert_(fail|rtn)", binary):
        problems.append("it has its assertions on")
    problems += _mach_o(binary) if target.is_macos else _elf(binary, target)

    output(sys.executable, "-m", "abi3audit", "--strict", wheel)
    if target.tag.startswith("manylinux"):  # it cannot check zig's musl, which is named libc.so
        shown = " ".join(output(sys.executable, "-m", "auditwheel", "show", wheel).split())
        glibc = re.search(r'following platform tag: "manylinux_2_(\d+)_', shown)
        if not glibc or int(glibc[1]) > 17:
            problems.append(f"auditwheel says: {shown}")
    return problems
