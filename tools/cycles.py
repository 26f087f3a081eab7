"""Modelled cycles for marked regions of an emulated AArch64 program.

QEMU records the instructions that each region really executes (trace_plugin.c), and llvm-mca runs
them in order through its pipeline model of each core. The program prints `region: LABEL` before
each one, and brackets it with close(0x7ACE01) and close(0x7ACE02).
docs/performance.md says where the model misleads.
"""

import os
import re
import shlex
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tools import emulate
from tools.system import Argument, debian_root, output, program_in, run
from tools.targets import TARGETS

CORES = ["cortex-a53", "cortex-a55", "cortex-a72", "neoverse-n1", "neoverse-v2"]
ARMV8_0, NEWEST = "cortex-a72", "max"  # for QEMU: they decide which instructions armnorm chooses
CACHES = ["32 KB 4-way: A53, A55", "32 KB 2-way: A72", "64 KB 4-way: N1, V2"]
Figures = dict[str, int]  # "instructions", and each core's cycles

# llvm-mca does not follow control flow: calls become plain jumps, and system calls go.
_REWRITES = [
    (r"^bl\s", "b "),
    (r"^blr\s", "br "),
    (r"^ret\b.*", "br x30"),
    (r"^(svc|bti|paciasp|autiasp|hint)\b.*", "nop"),
    (r"^(cas|swp|ld(add|clr|set|eor))\w*\s.*", "ldaxr x16, [sp]"),  # atomics that some models lack
]
_WINDOW = 1000  # instructions: well beyond any core's reorder buffer


def _program(path: str) -> list[Argument]:
    """The plugin is written for QEMU 7.2, and the peers were measured with LLVM 22's models."""
    return program_in(debian_root("model", "bookworm", None, ["qemu-user", "llvm-22"]), path)


def _qemu() -> list[Argument]:
    return _program("usr/bin/qemu-aarch64")


def _llvm(tool: str, text: str, *options: str) -> str:
    return output(*_program(f"usr/lib/llvm-22/bin/{tool}"), "-mattr=+all", *options, input=text)


def _trace(
    command: list[Argument], cpu: str, folder: Path, given: str | None, options: str = ""
) -> list[str]:
    """Leave one trace for each region in the folder, and return the regions' labels."""
    plugin = folder / "plugin.so"
    run("cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("trace_plugin.c"), "-o", plugin)
    environment = {
        "QEMU": shlex.join(map(str, _qemu())),
        "QEMU_PLUGIN": f"{plugin},out={folder}{options}",
        "QEMU_CPU": cpu,
        "PYTHONHASHSEED": "0",
    }
    return re.findall(r"(?m)^region: (.*)", output(*command, env=environment, input=given))


def _sample(words: NDArray[np.uint32], windows: int | None) -> list[int]:
    """So many windows of a long trace, end to end. Windows of one loop have the same least and
    greatest word, so picking evenly in that order gives each loop its share."""
    if windows is not None and len(words) > windows * _WINDOW:
        cut = words[: len(words) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
        picks = (2 * np.arange(windows) + 1) * len(cut) // (2 * windows)
        words = cut[np.lexsort((cut.max(1), cut.min(1)))[picks]]
    return list(map(int, words.ravel()))


def _disassemble(words: list[int]) -> list[str]:
    distinct = sorted(set(words))
    encoded = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in distinct)
    listing = _llvm("llvm-mc", encoded, "--disassemble", "-triple=aarch64")
    lines = [line for line in map(str.strip, listing.splitlines()) if line[:1].isalpha()]
    for pattern, replacement in _REWRITES:
        lines = [re.sub(pattern, replacement, line) for line in lines]
    text = dict(zip(distinct, lines, strict=True))
    return [text[word] for word in words]


def _model(cores: list[str], windows: int | None, trace: Path) -> Figures:
    words = np.fromfile(trace, np.uint32)
    assembly = _disassemble(_sample(words, windows))
    figures = {"instructions": len(words)}
    for core in cores:
        options = f"-mtriple=aarch64 -mcpu={core} -iterations=1 -all-views=false -summary-view"
        report = _llvm("llvm-mca", "\n".join(assembly), *options.split())
        cycles = int(re.findall(r"Total Cycles:\s+(\d+)", report)[0])
        figures[core] = cycles * len(words) // len(assembly)
    return figures


def _measure(
    command: list[Argument],
    cpu: str,
    cores: list[str],
    given: str | None = None,
    windows: int | None = None,
) -> dict[str, Figures]:
    with tempfile.TemporaryDirectory() as name:
        labels = _trace(command, cpu, Path(name), given)
        traces = sorted(Path(name).glob("*.bin"), key=lambda path: int(path.stem))
        if not traces or len(set(labels)) != len(traces):
            sys.exit(f"{len(traces)} regions were recorded, under {len(set(labels))} labels")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return dict(zip(labels, pool.map(partial(_model, cores, windows), traces), strict=True))


def measure(
    *arguments: Argument, cpu: str = ARMV8_0, cores: list[str] = CORES, windows: int | None = None
) -> dict[str, Figures]:
    """Run the emulated Python with these arguments. Returns the figures of each region. With
    `windows`, only that many ranges of a long region are modelled, and scaled up."""
    return _measure([emulate.python(TARGETS["aarch64"]), *arguments], cpu, cores, windows=windows)


def measure_program(
    program: Path, libraries: Path, given: str, cores: list[str], cpu: str = ARMV8_0
) -> dict[str, Figures]:
    """The same for a C program, with its C library's folder and its standard input."""
    return _measure([*_qemu(), "-L", libraries, program], cpu, cores, given)


def count_fills(program: Path, libraries: Path, given: str) -> dict[str, Figures]:
    """The lines that each region of a C program brings into each of the L1 caches."""
    with tempfile.TemporaryDirectory() as name:
        command = [*_qemu(), "-L", libraries, program]
        labels = _trace(command, ARMV8_0, Path(name), given, ",fills=on")
        counts = (np.fromfile(f"{name}/{i}.bin", np.uint32).tolist() for i in range(len(labels)))
        return {label: dict(zip(CACHES, next(counts), strict=True)) for label in labels}
