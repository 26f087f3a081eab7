"""Modelled ARM cycles of patched and stock modules, with torch's aarch64 wheel and ours."""

import os
import sys
from pathlib import Path

from bench import save
from bench.report import table
from tools.cycles import CORES, measure
from tools.system import cached, run

PACKAGES = ["torch==2.9.1", "typing_extensions"]  # its aarch64 wheel is a CPU build


def install(folder: Path) -> None:
    options = "--quiet --no-deps --no-compile --only-binary=:all: --python-version=3.11"
    where = [f"--target={folder}", "--platform=manylinux_2_28_aarch64"]
    run(sys.executable, "-m", "pip", "install", *options.split(), *where, *PACKAGES)


def main() -> None:
    packages = cached("packages/torch-aarch64", PACKAGES, install)
    os.environ["PYTHONPATH"] = str(packages)
    figures = measure(Path(__file__).with_name("torch_regions.py"))
    save("torch_cycles", figures)
    columns, rows = ["instructions", *CORES], []
    for label in (name.removeprefix("stock ") for name in figures if name.startswith("stock ")):
        stock, patched = figures[f"stock {label}"], figures[f"patched {label}"]
        rows.append([label, *(f"{patched[c]:,} ({stock[c] / patched[c]:.2f}x)" for c in columns)])
    title = "A patched call's instructions and modelled cycles (times as fast as stock)"
    table(title, ["", *columns], rows)


if __name__ == "__main__":
    main()
