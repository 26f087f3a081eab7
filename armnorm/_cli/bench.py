"""python -m armnorm bench: every operation and type beside its peers, on one thread."""

import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any, TypedDict

import numpy as np

from armnorm._cli import contenders
from armnorm._cli.contenders import Problem
from armnorm._cli.timing import race, settings

LAYER_NORM_SHAPES = [(1, 768), (32, 768), (128, 384), (512, 1024), (4096, 64)]
_SHAPES: dict[str, tuple[int, ...]] = {
    "layer_norm": (32, 768),
    "rms_norm": (32, 768),
    "lp_normalize": (32, 768),
    "add_layer_norm": (32, 768),
    "add_rms_norm": (32, 768),
    "group_norm": (2, 32, 784),
    "instance_norm": (2, 32, 784),
}


class Result(TypedDict):
    operation: str
    dtype: str
    shape: tuple[int, ...]
    gb_per_s: float  # armnorm's bytes read and written
    seconds: dict[str, float]
    error: dict[str, float | None]  # the largest, over the largest exact value; None if not finite


def _problems() -> Iterator[Problem]:
    types: list[Any] = [np.float32, np.float16, np.float64]
    if find_spec("ml_dtypes"):
        import ml_dtypes

        types.insert(2, ml_dtypes.bfloat16)
    for operation, shape in _SHAPES.items():
        for dtype in types:
            many = operation == "layer_norm" and dtype is np.float32
            for each in LAYER_NORM_SHAPES if many else [shape]:
                yield contenders.make_problem(operation, each, dtype)


def _errors(problem: Problem, calls: dict[str, contenders.Call]) -> dict[str, float | None]:
    # The sum of add_* is rounded to x's type by definition. Wider types need only double.
    if problem.operation.startswith("add_"):
        total = problem.x + problem.residual
        problem = problem._replace(operation=problem.operation.removeprefix("add_"), x=total)
    exact = contenders.with_numpy(
        problem.astype(np.longdouble if problem.x.itemsize == 8 else float)
    )()
    found = {name: contenders.as_array(call()).astype(exact.dtype) for name, call in calls.items()}
    errors = {
        name: float(np.abs(y - exact).max() / np.abs(exact).max()) for name, y in found.items()
    }
    return {name: error if np.isfinite(error) else None for name, error in errors.items()}


def measure(problem: Problem, seconds: float = 0.03) -> Result:
    ours, x = contenders.with_armnorm(problem), problem.x
    calls = {"armnorm": ours, **contenders.peers(problem)}
    with settings(threads=1), np.errstate(all="ignore"):
        times, errors = race({**calls, "copy": x.copy}, seconds), _errors(problem, calls)
        with settings(backend="scalar"):
            times |= race({"scalar": ours}, seconds)
            errors |= _errors(problem, {"scalar": ours})
    moved = x.nbytes * (4 if problem.operation.startswith("add_") else 2)
    return Result(
        operation=problem.operation,
        dtype=x.dtype.name,
        shape=x.shape,
        gb_per_s=moved / times["armnorm"] / 1e9,
        seconds=times,
        error=errors,
    )


def run() -> list[Result]:
    problems, results = list(_problems()), []
    for count, problem in enumerate(problems, 1):
        label = f"[{count}/{len(problems)}] {problem.operation} {problem.x.dtype}"
        print(
            label.ljust(40), end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True
        )
        results.append(measure(problem))
    print(" " * 40, end="\r", file=sys.stderr)
    return results


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Rows as a table, with the leading text columns to the left and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def table(results: list[Result]) -> str:
    names = ("scalar", "numpy", "torch", "onnxruntime", "copy")
    others = [name for name in names if any(name in result["seconds"] for result in results)]
    rows, losses = [["operation", "type", "shape", "us", "GB/s", "error", *others]], []
    for result in results:
        seconds = result["seconds"]
        errors = {
            name: "not finite" if e is None else f"{e:.0e}" for name, e in result["error"].items()
        }
        case = [result["operation"], result["dtype"], "x".join(map(str, result["shape"]))]
        row = [
            *case,
            f"{seconds['armnorm'] * 1e6:.1f}",
            f"{result['gb_per_s']:.1f}",
            errors["armnorm"],
        ]
        for name in others:
            ratio = seconds.get(name, np.nan) / seconds["armnorm"]
            error = f" ({errors[name]})" if name in errors else ""
            row.append(f"{ratio:.2f}{error}" if name in seconds else "-")
            if ratio < 1 and name not in ("scalar", "copy"):
                losses.append(f"  {' '.join(case)}: {ratio:.2f} times as fast as {name}")
        rows.append(row)
    legend = (
        "One thread. Under each other name: how many times as fast armnorm is, and in brackets\n"
        "that one's error. An error is the largest difference from the exact result, over its peak."
    )
    verdict = "\n".join(["armnorm loses:", *losses]) if losses else "No other library was faster."
    return "\n\n".join([aligned(rows, 3), legend, verdict])
