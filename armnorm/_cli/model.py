"""python -m armnorm bench MODEL: one ONNX model as stock, with armnorm, and rewritten."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypedDict

import numpy as np

from armnorm._cli.bench import aligned
from armnorm._cli.timing import time_rounds
from armnorm._onnxruntime.library import session_class
from armnorm._onnxruntime.options import new_options
from armnorm.onnxruntime import rewrite, served, session

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


class Way(TypedDict):
    """One way to run the model. Its gain and its difference are against the first way's."""

    seconds: float
    times_as_fast: float
    start_seconds: float
    served: dict[str, int]
    difference: float | None  # the largest in any output; None if shapes or finite values differ


class Comparison(TypedDict):
    ways: dict[str, Way]
    inputs: dict[str, tuple[int, ...]]
    largest_output: float
    notes: list[str]


def _made_up_inputs(opened: Any, sizes: dict[str, int]) -> dict[str, Any]:
    """Random floats, and ones for other types. A dimension that is not given is 1."""
    free = {size for value in opened.get_inputs() for size in value.shape if isinstance(size, str)}
    if unknown := sorted(sizes.keys() - free):
        raise ValueError(f"the model has no dimension {unknown[0]}; it has {sorted(free)}")
    inputs = {}
    for value in opened.get_inputs():
        name = value.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(name, name))
        except TypeError:
            raise ValueError(f"the input {value.name}, a {value.type}, cannot be made up") from None
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in value.shape]
        array = np.random.default_rng(0).random(shape) if dtype.kind == "f" else np.ones(shape)
        inputs[value.name] = array.astype(dtype)
    return inputs


def _numbers(outputs: list[Any]) -> list[Any]:
    return [
        a.astype(float) for a in outputs if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"
    ]


def _difference(found: list[Any], wanted: list[Any]) -> float | None:
    largest = 0.0
    for a, b in zip(found, wanted, strict=True):
        finite = np.isfinite(b)
        if not np.array_equal(np.isfinite(a), finite):
            return None
        largest = max(largest, float(np.abs(a[finite] - b[finite]).max(initial=0)))
    return largest


def _open(opener: Callable[..., Any], model: Path, threads: int) -> tuple[Any, float]:
    """A session, and the seconds that it took to open."""
    options = new_options()
    options.intra_op_num_threads = threads
    # Or one session's idle threads would spin on the cores while another is being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    start = time.perf_counter()
    try:
        return opener(model, options), time.perf_counter() - start
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise ValueError(f"ONNX Runtime cannot load the model: {error}") from error


def _open_all(model: Path, threads: int, notes: list[str]) -> dict[str, tuple[Any, float]]:
    _open(session, model, threads)  # the first to open would pay for reading the disk
    opened = {}
    try:
        opened["stock"] = _open(session_class(), model, threads)
    except ValueError as error:
        notes.append(f"stock: {error}")
    opened["armnorm"] = _open(session, model, threads)
    try:
        with tempfile.TemporaryDirectory(prefix="armnorm-") as folder:
            path = Path(folder) / "rewritten.onnx"
            if not rewrite(model, path).replaced:
                raise ValueError("there is nothing to replace")
            opened["rewritten"] = _open(session, path, threads)
    except (ImportError, OSError, ValueError) as error:
        notes.append(f"rewritten: {error}")
    return opened


def compare(
    model: Path, inputs: Path | None, sizes: dict[str, int], threads: int, seconds: float
) -> Comparison:
    notes: list[str] = []
    opened = _open_all(model, threads, notes)
    first = next(iter(opened))
    if inputs is None:
        feeds = _made_up_inputs(opened[first][0], sizes)
    elif isinstance(stored := np.load(inputs), np.ndarray):
        raise ValueError(f"{inputs} holds one array, and not arrays by name: use numpy.savez")
    else:
        with stored:
            feeds = dict(stored)

    calls = {name: partial(each.run, None, feeds) for name, (each, _) in opened.items()}
    start = time.perf_counter()
    try:
        outputs = {name: _numbers(call()) for name, call in calls.items()}
    except Exception as error:
        raise ValueError(
            f"the model fails on these inputs (see --inputs, --size): {error}"
        ) from error
    rounds = min(max(int(seconds / (time.perf_counter() - start)), 5), 200)
    if _difference(_numbers(calls[first]()), outputs[first]) != 0:
        notes.append("The model draws random numbers, so its results differ from run to run.")

    times = time_rounds(calls, seconds / len(calls), rounds)
    ways = {
        name: Way(
            seconds=median(each[name] for each in times),
            times_as_fast=median(each[first] / each[name] for each in times),
            start_seconds=start_seconds,
            served=served(each_session),
            difference=_difference(outputs[name], outputs[first]),
        )
        for name, (each_session, start_seconds) in opened.items()
    }
    peaks = [np.abs(a[np.isfinite(a)]).max(initial=0) for a in outputs[first]]
    shapes = {name: array.shape for name, array in feeds.items()}
    return Comparison(
        ways=ways, inputs=shapes, largest_output=float(max(peaks, default=0)), notes=notes
    )


def table(found: Comparison) -> str:
    rows = [["", "nodes served", "ms", "times as fast", "start-up, s", "largest difference"]]
    for name, way in found["ways"].items():
        rows.append(
            [
                name,
                ", ".join(f"{count} {op_type}" for op_type, count in way["served"].items()) or "-",
                f"{way['seconds'] * 1e3:.3f}",
                f"{way['times_as_fast']:.3f}",
                f"{way['start_seconds']:.2f}",
                "not comparable" if way["difference"] is None else f"{way['difference']:.2g}",
            ]
        )
    inputs = ", ".join(f"{name} {list(shape)}" for name, shape in found["inputs"].items())
    legend = (
        f"Speeds and differences are against the first row, whose outputs reach "
        f"{found['largest_output']:.3g}.\nInputs: {inputs}"
    )
    return "\n".join([aligned(rows, 2), "", legend, *found["notes"]])
