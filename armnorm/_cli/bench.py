"""python -m armnorm bench: the operations beside their peers, on one thread."""

from collections.abc import Iterator
from importlib.util import find_spec
from statistics import median
from typing import Any, TypedDict

import numpy as np

from armnorm._cli import contenders
from armnorm._cli.contenders import Problem
from armnorm._cli.ratios import CONFIDENCE, Ratio, ratio, written
from armnorm._cli.tables import aligned, show_progress
from armnorm._cli.timing import settings, time_rounds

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
# One token, a batch, a batch beyond a board's cache, and one case for each other kernel.
_SUMMARY = [
    ("layer_norm", (1, 768), np.float32),
    ("layer_norm", (32, 768), np.float32),
    ("layer_norm", (512, 1024), np.float32),
    ("layer_norm", (32, 768), np.float16),
    ("rms_norm", (32, 768), np.float32),
    ("group_norm", (2, 32, 784), np.float32),
]
_YARDSTICKS = {"scalar": "scalar backend", "copy": "a copy"}  # timed too, though they are no peers


class Result(TypedDict):
    operation: str
    dtype: str
    shape: tuple[int, ...]
    gb_per_s: float  # armnorm's bytes read and written
    seconds: dict[str, float]
    against: dict[str, Ratio]
    error: dict[str, float | None]  # the largest, over the largest exact value; None if not finite


def _every_case() -> Iterator[tuple[str, tuple[int, ...], Any]]:
    types: list[Any] = [np.float32, np.float16, np.float64]
    if find_spec("ml_dtypes"):
        import ml_dtypes

        types.insert(2, ml_dtypes.bfloat16)
    for operation, shape in _SHAPES.items():
        for dtype in types:
            many = operation == "layer_norm" and dtype is np.float32
            for each in LAYER_NORM_SHAPES if many else [shape]:
                yield operation, each, dtype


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
        timed = calls | {"scalar": ours, "copy": x.copy}
        rounds = time_rounds(timed, seconds, 20, backends={"scalar": "scalar"})
        errors = _errors(problem, calls)
        with settings(backend="scalar"):
            errors |= _errors(problem, {"scalar": ours})
    by_name = {name: [each[name] for each in rounds] for name in timed}
    times = {name: median(each) for name, each in by_name.items()}
    own = by_name.pop("armnorm")
    moved = x.nbytes * (4 if problem.operation.startswith("add_") else 2)
    return Result(
        operation=problem.operation,
        dtype=x.dtype.name,
        shape=x.shape,
        gb_per_s=moved / times["armnorm"] / 1e9,
        seconds=times,
        against={name: ratio(theirs, own) for name, theirs in by_name.items()},
        error=errors,
    )


def run(everything: bool) -> list[Result]:
    cases, results = list(_every_case()) if everything else _SUMMARY, []
    for count, case in enumerate(cases, 1):
        show_progress(f"[{count}/{len(cases)}] {case[0]}")
        results.append(measure(contenders.make_problem(*case), 0.03 if everything else 0.1))
    show_progress("")
    return results


def _written_error(result: Result, name: str) -> str:
    if name not in result["error"]:
        return "-"
    error = result["error"][name]
    return "not finite" if error is None else f"{error:.0e}"


def table(results: list[Result], everything: bool) -> str:
    """A row for each case beside its fastest peer, or with `everything` beside each in turn."""
    rows = [["case", "us", "GB/s", "error", "against", "its error", "times as fast"]]
    for result in results:
        seconds, shape = result["seconds"], "x".join(map(str, result["shape"]))
        own = [
            f"{result['operation']} {result['dtype']} {shape}",
            f"{seconds['armnorm'] * 1e6:.1f}",
            f"{result['gb_per_s']:.1f}",
            _written_error(result, "armnorm"),
        ]
        peers = sorted(result["against"].keys() - _YARDSTICKS, key=seconds.__getitem__)
        for name in [*peers, *_YARDSTICKS] if everything else peers[:1]:
            other = _YARDSTICKS.get(name, name), _written_error(result, name)
            rows.append([*own, *other, written(result["against"][name])])
            own = [""] * len(own)
    legend = f"One thread, {CONFIDENCE:.0%} intervals. Errors are relative to the largest result."
    more = "" if everything else " --all shows more."
    return f"{aligned(rows, figures={1, 2, 3, 5})}\n{legend}{more}"
