"""The facts that a bug report or a benchmark needs."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import armnorm
from armnorm._core import native

# What Linux reports for Arm's own cores, in place of a name.
_ARM_PARTS = {
    "0xc07": "Cortex-A7",
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse N1",
    "0xd40": "Neoverse V1",
    "0xd49": "Neoverse N2",
    "0xd4f": "Neoverse V2",
}


def _cpu() -> str:
    info = ""
    with suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
    parts = dict.fromkeys(re.findall(r"(?m)^CPU part\s*: (\w+)", info))
    names = [_ARM_PARTS.get(part, f"part {part}") for part in parts]
    names = names or re.findall(r"(?m)^model name\s*: (.+)", info)[:1]
    kind = platform.machine()  # noqa: TID251
    if "64" in kind and sys.maxsize < 2**32:
        kind += ", running a 32-bit Python"
    return f"{kind} ({' + '.join(names)})" if names else kind


def facts() -> dict[str, str | int]:
    return {
        "armnorm": armnorm.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "cpu": _cpu(),
        "backend": armnorm.get_backend(),
        "threads": armnorm.get_num_threads(),
    }


def _why_not_neon() -> str:
    if armnorm.get_backend() == "neon":
        return ""
    reason = native.why_no_neon() or f"ARMNORM_BACKEND={os.environ.get('ARMNORM_BACKEND')}"
    return f" (not NEON, because {reason})"


def describe() -> str:
    return (
        "armnorm {armnorm}, Python {python}, NumPy {numpy}\n"
        "CPU:       {cpu}\n"
        "backend:   {backend}{why}\n"
        "threads:   {threads}"
    ).format(**facts(), why=_why_not_neon())
