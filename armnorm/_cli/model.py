"""python -m armnorm bench MODEL: one ONNX model as stock, with armnorm, and rewritten.

Two sessions of one model can differ in speed by a few percent for as long as they live, since their
weights lie in different places. That is as much as armnorm gains. So each round opens new sessions,
and counts as one observation however many runs it makes.
"""

import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypedDict

import numpy as np

from armnorm._cli import model_inputs, profiles
from armnorm._cli.ratios import FEWEST_ROUNDS, Ratio, ratio
from armnorm._cli.tables import show_progress
from armnorm._cli.timing import take_turns
from armnorm._onnxruntime.library import session_class
from armnorm._onnxruntime.sessions import notes_of
from armnorm.onnxruntime import rewrite, served, session

_ROUND_SECONDS = 0.5
_MOST_PROFILED_RUNS = 6  # of one session. A profile takes a kilobyte for each node that it times

_Opener = Callable[[], Any]
_Feeds = dict[str, Any]


class Norms(Ratio):
    """The norms alone, in stock's run and in one other way's."""

    stock_seconds: float
    stock_share: float
    seconds: float
    share: float


class Way(TypedDict):
    """One way to run the model. What is measured against stock is None if either is missing, or if
    this way serves nothing."""

    served: dict[str, int]
    start_seconds: float
    seconds: float | None
    times_as_fast: float | None
    interval: tuple[float, float] | None
    difference: float | None  # the largest in any output; also None if shapes or NaNs differ
    norms: Norms | None


class Comparison(TypedDict):
    ways: dict[str, Way]
    inputs: dict[str, tuple[int, ...]]
    largest_output: float
    rounds: int
    notes: list[str]


class _Trial(NamedTuple):
    """What a way's first session showed."""

    served: dict[str, int]
    start_seconds: float
    outputs: list[Any]


class _Timing(NamedTuple):
    """One way in one round."""

    start_seconds: float
    seconds: float
    profile: profiles.Profile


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


def _open(kind: Callable[..., Any], model: Path, threads: int, folder: Path, name: str) -> Any:
    options = profiles.options(folder / name)
    options.intra_op_num_threads = threads
    # Without this, one session's idle threads would spin on the cores while another is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return kind(model, options)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise ValueError(f"ONNX Runtime cannot load the model: {error}") from error


def _timed_start(opener: _Opener) -> tuple[Any, float]:
    start = time.perf_counter()
    return opener(), time.perf_counter() - start


def _outputs(opened: Any, feeds: _Feeds) -> list[Any]:
    try:
        return _numbers(opened.run(None, feeds))
    except Exception as error:
        raise ValueError(
            f"the model fails on these inputs (see --inputs, --size): {error}"
        ) from error


def _try_each(openers: dict[str, _Opener], feeds: _Feeds, notes: list[str]) -> dict[str, _Trial]:
    """Open and run each way once. Stock is left out if it cannot load the model."""
    trials: dict[str, _Trial] = {}
    for name, opener in openers.items():
        try:
            opened, start_seconds = _timed_start(opener)
        except ValueError as error:
            notes.append(f"{name}: {error}")
            continue
        outputs = _outputs(opened, feeds)
        if not trials and _difference(_outputs(opened, feeds), outputs) != 0:
            notes.append("The model draws random numbers, so its results differ from run to run.")
        if name == "armnorm":
            notes += (f"{name}: {note}" for note in notes_of(opened))
        trials[name] = _Trial(served(opened), start_seconds, outputs)
    return trials


def _round(
    openers: dict[str, _Opener], feeds: _Feeds, seconds: float, generator: random.Random
) -> dict[str, _Timing]:
    """New sessions take turns, first under the profiler and then without it."""
    order = generator.sample(list(openers), len(openers))
    started = {name: _timed_start(openers[name]) for name in order}
    calls = {name: partial(opened.run, None, feeds) for name, (opened, _) in started.items()}
    (first,) = take_turns(calls, 1, generator)
    turns = int(seconds / sum(first.values())) + 1
    profiled = min(turns, _MOST_PROFILED_RUNS)
    take_turns(calls, profiled, generator)
    found = {name: profiles.finish(opened, profiled) for name, (opened, _) in started.items()}
    times = take_turns(calls, turns, generator)
    return {
        name: _Timing(start_seconds, median(each[name] for each in times), found[name])
        for name, (_, start_seconds) in started.items()
    }


def _rounds(openers: dict[str, _Opener], feeds: _Feeds, seconds: float) -> dict[str, list[_Timing]]:
    timings: dict[str, list[_Timing]] = {name: [] for name in openers}
    fewest = FEWEST_ROUNDS if len(openers) > 1 else 1
    end = time.perf_counter() + (seconds if len(openers) > 1 else 0)
    count, generator = 0, random.Random(0)
    while count < fewest or time.perf_counter() < end:
        count += 1
        show_progress(f"round {count}")
        found = _round(openers, feeds, min(seconds / FEWEST_ROUNDS, _ROUND_SECONDS), generator)
        for name, timing in found.items():
            timings[name].append(timing)
    show_progress("")
    return timings


def _norms(stock: list[_Timing], ours: list[_Timing], nodes: set[str], cost: float) -> Norms | None:
    """None if no norm ran, as when the inputs take another branch. `cost` is the profiler's."""
    theirs, own = ([profiles.less(each.profile, cost) for each in way] for way in (stock, ours))
    before = [profiles.seconds_of_norms(a, b, nodes) for a, b in zip(theirs, own, strict=True)]
    after = [profiles.seconds_of_norms(a, b, nodes) for a, b in zip(own, theirs, strict=True)]
    if not all(before + after):
        return None
    return Norms(
        **ratio(before, after),
        stock_seconds=median(before),
        stock_share=median(before) / median(map(profiles.seconds_of_all, theirs)),
        seconds=median(after),
        share=median(after) / median(map(profiles.seconds_of_all, own)),
    )


def _ways(
    trials: dict[str, _Trial], timings: dict[str, list[_Timing]], cost: float
) -> dict[str, Way]:
    ways = {}
    for name, trial in trials.items():
        way = ways[name] = Way(
            served=trial.served,
            start_seconds=trial.start_seconds,
            seconds=None,
            times_as_fast=None,
            interval=None,
            difference=None,
            norms=None,
        )
        if ours := timings.get(name):
            way["start_seconds"] = median(each.start_seconds for each in ours)
            way["seconds"] = median(each.seconds for each in ours)
        if ours and trial.served and (stock := timings.get("stock")):
            gain = ratio([each.seconds for each in stock], [each.seconds for each in ours])
            way["times_as_fast"], way["interval"] = gain["times_as_fast"], gain["interval"]
            way["difference"] = _difference(trial.outputs, trials["stock"].outputs)
            way["norms"] = _norms(stock, ours, set(trial.served), cost)
    return ways


def _openers(model: Path, threads: int, folder: Path, notes: list[str]) -> dict[str, _Opener]:
    ways = {"stock": (session_class(), model), "armnorm": (session, model)}
    try:
        path = folder / "rewritten.onnx"
        if not rewrite(model, path).replaced:
            raise ValueError("There is nothing to replace.")
        ways["rewritten"] = session, path
    except (ImportError, OSError, ValueError) as error:
        notes.append(f"rewritten: {error}")
    return {name: partial(_open, *way, threads, folder, name) for name, way in ways.items()}


def compare(
    model: Path, inputs: Path | None, sizes: dict[str, int], threads: int, seconds: float
) -> Comparison:
    notes: list[str] = []
    with tempfile.TemporaryDirectory(prefix="armnorm-") as name:
        folder = Path(name)
        openers = _openers(model, threads, folder, notes)
        opened = openers["armnorm"]()  # this raises if the model cannot be loaded at all
        feeds = (
            model_inputs.stored(inputs) if inputs else model_inputs.made_up(opened, sizes, notes)
        )
        del opened
        trials = _try_each(openers, feeds, notes)
        # A way that serves nothing is stock again, and timing it could only show noise.
        first = next(iter(trials))
        timed = {way: openers[way] for way in trials if way == first or trials[way].served}
        timings = _rounds(timed, feeds, seconds)
        ways = _ways(trials, timings, profiles.cost_of_profiling(folder))
    peaks = [np.abs(a[np.isfinite(a)]).max(initial=0) for a in trials[first].outputs]
    return Comparison(
        ways=ways,
        inputs={name: array.shape for name, array in feeds.items()},
        largest_output=float(max(peaks, default=0)),
        rounds=len(timings[first]),
        notes=notes,
    )
