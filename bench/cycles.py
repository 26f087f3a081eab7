"""Modelled ARM cycles of the NEON kernels, as the wheels' clang and Debian's gccs build them."""

import argparse
import json
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import geometric_mean

from bench import calls, save
from bench.cases import BESIDE_PEERS, BF16, F16, FURTHER, FUSED, LAYER, PEERS, Case, as_input
from bench.report import table
from tools import compilers, library
from tools.cycles import ARMV8_0, CACHES, CORES, NEWEST, Figures, count_fills, measure_program
from tools.emulate import sysroot
from tools.system import BUILD, CSRC, Argument, run
from tools.targets import TARGETS

HERE = Path(__file__).parent
BASELINE = HERE / "baseline.json"
BUILDS = {"clang": "aarch64", "gcc": "gcc-aarch64", "gcc 12": compilers.GCC_12}
NORMS = ("layer_norm", "rms_norm")
COLUMNS = ["instructions", *CORES]
FOUR_CORES, V2 = CORES[1:], CORES[-1]
SIXTEEN_BITS = {label: case for label, case in FURTHER.items() if case.x in (F16, BF16)}
WATCHED_FUSED = ("relu", "silu", "gelu_tanh", "gelu", "a gate after the norm")
SHORT_ROW = 16  # columns: up to here a row does not enter matrix_norm_row.c
TOLERANCE = 1.03


@cache
def program(compiler: str) -> tuple[Path, Path]:
    """marked_jobs.c on that compiler's library, and the folder of the C library that it needs."""
    name, path = BUILDS[compiler], BUILD / f"bench/marked_jobs-{BUILDS[compiler]}"
    path.parent.mkdir(parents=True, exist_ok=True)
    inputs: list[Argument] = [HERE / "marked_jobs.c", library.build(name) / "libarmnorm.a", "-lm"]
    run(
        *compilers.named(name).command, "-O2", f"-I{CSRC}", f"-I{CSRC}/include", *inputs, "-o", path
    )
    return path, sysroot(TARGETS[name]) if name in TARGETS else compilers.libraries_of(
        BUILDS["gcc"]
    )


def model(
    compiler: str, cases: dict[str, Case], cores: list[str], cpu: str = ARMV8_0
) -> dict[str, Figures]:
    return measure_program(*program(compiler), as_input(cases), cores, cpu)


def further(
    compiler: str, cases: dict[str, Case], cores: list[str], cpu: str = ARMV8_0
) -> dict[str, dict[str, float]]:
    """The cost of each four further elements: the difference that twice as many rows make."""
    small = model(compiler, cases, cores, cpu)
    large = model(compiler, {label: case.doubled() for label, case in cases.items()}, cores, cpu)
    return {
        label: {c: (large[label][c] - small[label][c]) / case.vectors for c in small[label]}
        for label, case in cases.items()
    }


# ---- The tables ----


def report_beside_peers() -> None:
    summary = []
    for compiler in BUILDS:
        ours = model(compiler, BESIDE_PEERS, CORES)
        peers = {f"{norm} {shape}": PEERS[norm][shape] for norm in NORMS for shape in PEERS[norm]}
        gains = {label: {c: peers[label][c] / ours[label][c] for c in COLUMNS} for label in ours}
        if compiler == "clang":
            save("cycles", gains)
        table(
            f"Instructions and modelled cycles with {compiler} (times as fast as the best peer)",
            ["", *COLUMNS],
            [[x, *(f"{ours[x][c]} ({gains[x][c]:.2f}x)" for c in COLUMNS)] for x in ours],
        )
        for norm in NORMS:
            shapes = [gains[f"{norm} {shape}"] for shape in PEERS[norm]]
            cells = [shape[core] for shape in shapes for core in CORES]
            fewer = geometric_mean(shape["instructions"] for shape in shapes)
            out_of_order = geometric_mean(shape[core] for shape in shapes for core in CORES[2:])
            by_kernel = [
                geometric_mean(
                    gains[f"{norm} {shape}"][core]
                    for shape in PEERS[norm]
                    for core in CORES
                    if (BESIDE_PEERS[f"{norm} {shape}"].shape[1] <= SHORT_ROW) == short
                )
                for short in (False, True)
            ]
            figures = geometric_mean(cells), *by_kernel, min(cells), out_of_order, fewer
            summary.append([f"{norm}, {compiler}", *(f"{figure:.2f}x" for figure in figures)])
    header = [
        "",
        "35 cells",
        "longer rows",
        "short rows",
        "worst cell",
        "out-of-order cores",
        "instructions",
    ]
    table("Times as fast as the best peer in modelled cycles, as geometric means", header, summary)


def tenths(figures: Iterable[float]) -> list[str]:
    return [f"{figure:.1f}" for figure in figures]


def report_further() -> None:
    clang, gcc = further("clang", FURTHER, FOUR_CORES), further("gcc", FURTHER, [])
    rows = []
    for label in FURTHER:
        cycles = [clang[label][core] for core in FOUR_CORES]
        counts = clang[label]["instructions"], gcc[label]["instructions"]
        rows.append([label, f"{geometric_mean(cycles):.2f}", *tenths(cycles), *tenths(counts)])
    table(
        "Modelled cycles for each four further elements, with clang",
        ["", "geometric mean", *FOUR_CORES, "instructions", "gcc's instructions"],
        rows,
    )
    extended = further("clang", SIXTEEN_BITS, [V2], NEWEST)
    table(
        f"The same on {V2}, without and with the instructions that it has beyond ARMv8.0",
        ["", "without", "with"],
        [[x, f"{clang[x][V2]:.2f}", f"{extended[x][V2]:.2f}"] for x in extended],
    )


def report_fused() -> None:
    cases = {label: case for label, (_, case) in FUSED.items()}
    costs = further(
        "clang", cases | {plain: FURTHER[plain] for plain, _ in FUSED.values()}, FOUR_CORES
    )
    rows = []
    for label, (plain, _) in FUSED.items():
        added = [costs[label][core] - costs[plain][core] for core in FOUR_CORES]
        rows.append([label, *tenths([geometric_mean(added), *added])])
    table(
        "Modelled cycles that an activation or a gate adds for each four elements",
        ["", "geometric mean", *FOUR_CORES],
        rows,
    )


def report_fills() -> None:
    widths = (384, 768, 1024, 1536, 2048, 4096)
    cases = {str(n): Case(LAYER, (64, n), as_matrix=True) for n in widths}
    fills = count_fills(*program("clang"), as_input(cases))
    table(
        "L1 fills of matrix_norm_row on 64 rows, for each cache line of x (2 is the least)",
        ["columns", *cases],
        [[c, *(f"{fills[n][c] / (cases[n].vectors / 4):.2f}" for n in cases)] for c in CACHES],
    )


# ---- The regression check ----


def watched() -> dict[str, Figures]:
    """Every case at its smaller size. Modelling is slow, so where gcc's instructions show its
    faults well enough, they are only counted."""
    shapes = {label: case for label, case in BESIDE_PEERS.items() if case.vectors < 4096}
    runs = {
        "clang": model("clang", shapes, CORES) | model("clang", FURTHER, FOUR_CORES),
        "clang, fused": model("clang", {label: FUSED[label][1] for label in WATCHED_FUSED}, [V2]),
        "clang, FHM and BF16": model("clang", SIXTEEN_BITS, [V2], NEWEST),
        "gcc": model("gcc", shapes, CORES) | model("gcc", FURTHER, []),
    }
    return {f"{run}: {label}": figures for run in runs for label, figures in runs[run].items()}


def record() -> None:
    lines = (f" {json.dumps(label)}: {json.dumps(found)}" for label, found in watched().items())
    BASELINE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def check() -> None:
    ours, baseline = watched(), json.loads(BASELINE.read_text())
    if ours.keys() != baseline.keys():
        sys.exit("The cases are not those of bench/baseline.json: run this with --record")
    worse = [
        f"{label}, {column}: {ours[label][column]}, up from {figure}"
        for label, figures in baseline.items()
        for column, figure in figures.items()
        if ours[label][column] > TOLERANCE * figure
    ]
    if worse:
        sys.exit(
            "\n".join(["The kernels are more than 3% worse than bench/baseline.json:", *worse])
        )
    print(f"modelled cycles: all {len(ours)} kernel cases are within 3% of the baseline")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check", action="store_true", help="fail if a case is 3%% over its baseline"
    )
    mode.add_argument("--record", action="store_true", help="make today's figures the baseline")
    parts = {
        "peers": report_beside_peers,
        "cases": report_further,
        "fused": report_fused,
        "fills": report_fills,
        "calls": calls.report,
        "integers": calls.report_integers,
    }
    mode.add_argument("--only", choices=parts, action="append", help="print this table alone")
    given = parser.parse_args()
    if given.check:
        check()
    elif given.record:
        record()
    else:
        for name in given.only or parts:
            parts[name]()


if __name__ == "__main__":
    main()
