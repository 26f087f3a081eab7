"""Build wheels into dist/, each from the sdist, and check them."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.check_wheel import check
from tools.compilers import zig
from tools.emulate import sysroot
from tools.system import DIST, cached, output
from tools.targets import TARGETS, Target

# No exception passes through armnorm, and these tables would be 4% of a wheel.
NO_UNWIND_TABLES = "-fno-asynchronous-unwind-tables -fno-unwind-tables"


def python_headers(target: Target) -> Path:
    """Python 3.11's. For the stable ABI of 3.10 only the sizes of C's types matter, so the 64-bit
    targets all take aarch64's."""
    include = sysroot(TARGETS["armv7l" if target.machine == "arm" else "aarch64"]) / "usr/include"

    def gather(folder: Path) -> None:
        shutil.copytree(include / "python3.11", folder, dirs_exist_ok=True)
        shutil.copy(next(include.glob("*/python3.11/pyconfig.h")), folder)  # not Debian's stub

    return cached(f"headers/{target.name}", str(include), gather)


def build(target: Target) -> Path:
    (sdist,) = DIST.glob("armnorm-*.tar.gz")
    compiler = shlex.join(map(str, zig(target).command))
    linking = "-undefined dynamic_lookup" if target.is_macos else "-s -Wl,--gc-sections"
    environment = {
        "CC": compiler,
        "CFLAGS": f"-I{shlex.quote(str(python_headers(target)))} {NO_UNWIND_TABLES}",
        "LDSHARED": f"{compiler} -shared {linking}",  # Python's own would add this host's RUNPATH
        # setuptools parses macOS's as sysconfig spells it.
        "_PYTHON_HOST_PLATFORM": re.sub(r"^macosx_(\d+)_(\d+)_", r"macosx-\1.\2-", target.tag),
    }
    for old in DIST.glob(f"armnorm-*-{target.tag}.whl"):
        old.unlink()
    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(sdist, folder)
        (source,) = Path(folder).iterdir()
        output(
            sys.executable,
            "-m",
            "build",
            "-n",
            "-w",
            "-o",
            DIST,
            source,
            env=environment,
            stderr=subprocess.STDOUT,
        )
    (wheel,) = DIST.glob(f"armnorm-*-{target.tag}.whl")
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=TARGETS)
    for name in parser.parse_args().targets:
        wheel = build(TARGETS[name])
        if problems := check(wheel, TARGETS[name]):
            sys.exit("\n  ".join([f"{wheel.name} is faulty:", *problems]))
        print(f"dist/{wheel.name}: {wheel.stat().st_size // 1000} KB, checked")


if __name__ == "__main__":
    main()
