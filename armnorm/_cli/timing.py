"""Timing calls against one another."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median

import armnorm

Calls = Mapping[str, Callable[[], object]]


def _time(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def time_rounds(calls: Calls, seconds: float, rounds: int) -> list[dict[str, float]]:
    """Seconds for one call of each, in each round. They take turns, so noise meets all alike."""
    for call in calls.values():
        call()
    repeats = {name: int(seconds / rounds / _time(call, 1)) + 1 for name, call in calls.items()}
    return [{name: _time(calls[name], repeats[name]) for name in calls} for _ in range(rounds)]


def race(calls: Calls, seconds: float = 0.03, rounds: int = 20) -> dict[str, float]:
    """Seconds for one call of each. The median round counts: the best would favour whichever met a
    shared machine's one quiet moment."""
    times = time_rounds(calls, seconds, rounds)
    return {name: median(each[name] for each in times) for name in calls}


@contextmanager
def settings(backend: str | None = None, threads: int | None = None) -> Iterator[None]:
    before = armnorm.get_backend(), armnorm.get_num_threads()
    armnorm.set_backend(backend or before[0])
    armnorm.set_num_threads(threads or before[1])
    try:
        yield
    finally:
        armnorm.set_backend(before[0])
        armnorm.set_num_threads(before[1])
