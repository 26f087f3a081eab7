"""Timing calls against one another."""

import random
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


def take_turns(calls: Calls, turns: int, generator: random.Random) -> list[dict[str, float]]:
    """Make each call once in each turn, in an order that is drawn anew. Returns their seconds."""
    orders = (generator.sample(list(calls), len(calls)) for _ in range(turns))
    return [{name: _time(calls[name], 1) for name in order} for order in orders]


def time_rounds(
    calls: Calls, seconds: float, rounds: int, backends: Mapping[str, str] | None = None
) -> list[dict[str, float]]:
    """Seconds for one call of each, in each round. `backends` may name a backend for some calls.

    The calls take turns, so that noise meets all alike. Their order is drawn anew for each round,
    since a call can be faster or slower for the one before it.
    """

    def measure(name: str, repeats: int) -> float:
        if backends and name in backends:
            with settings(backend=backends[name]):
                return _time(calls[name], repeats)
        return _time(calls[name], repeats)

    for name in calls:
        measure(name, 1)
    repeats = {name: int(seconds / rounds / measure(name, 1)) + 1 for name in calls}
    shuffled = random.Random(0).sample
    orders = (shuffled(list(calls), len(calls)) for _ in range(rounds))
    return [{name: measure(name, repeats[name]) for name in order} for order in orders]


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
