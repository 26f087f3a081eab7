"""Checks that armnorm and its peers compute the same thing, and times them.

The figures must hold on a busy machine. So the contenders take turns in short samples, one thread
is timed by its CPU time, and a gain is the median of the rounds' ratios.
"""

import ctypes
import math
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from statistics import median, quantiles
from typing import Any, NamedTuple

import dask
import numpy as np
import torch

import armnorm
from bench.gaps.arrays import Arrays, arrays_for
from bench.gaps.cases import Case
from bench.gaps.interfaces import Call, NotServed, call_for
from bench.gaps.peers import in_numpy, peers_for

_SAMPLE = 5e-4  # seconds. A short sample is seldom interrupted.
# These only show that the contenders compute the same y. The tests hold armnorm to its contract.
_TOLERANCES = {"bfloat16": 0.1, "int8": 0.1, "float16": 0.02, "float32": 1e-3, "float64": 1e-6}


class Disagreement(Exception):
    """armnorm's result is not the formula's."""


class Result(NamedTuple):
    gain: float  # the fastest peer's time over armnorm's
    quartiles: tuple[float, float]  # of that ratio, over the rounds
    peer: str  # the fastest
    seconds: dict[str, float]
    left_out: dict[str, str]  # the peers that fail or are wrong, with the reason


def keep_freed_memory() -> None:
    """Whether glibc returns a freed block to the system depends on all earlier allocations. The
    page faults that follow would decide many cases by chance. Without them, a peer's temporaries
    are as cheap as they can be."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    armnorm.set_num_threads(count)
    dask.config.set(scheduler="threads" if count > 1 else "sync", num_workers=count)


def measure(case: Case, rounds: int, within: float = math.inf) -> Result:
    """A peer drops out after two calls unless it is `within` this factor of the fastest peer."""
    # Peers warn of overflow and of empty rows. The check finds those whose result is wrong.
    with torch.inference_mode(), warnings.catch_warnings(action="ignore"):
        peers, left_out, ours = _checked_calls(case, arrays_for(case))
        seconds = {name: min(_time(call, 1), _time(call, 1)) for name, call in peers.items()}
        limit = within * min(seconds.values())
        close = {name: call for name, call in peers.items() if seconds[name] <= limit}
        samples = take_turns({"armnorm": ours, **close}, rounds)
    seconds |= {name: median(times) for name, times in samples.items()}
    peer = min(close, key=seconds.__getitem__)
    low, gain, high = quantiles(np.divide(samples[peer], samples["armnorm"]), method="inclusive")
    return Result(gain, (low, high), peer, seconds, left_out)


def take_turns(calls: dict[str, Call], rounds: int, clock: Any = None) -> dict[str, list[float]]:
    """The seconds that one call of each took, in each round."""
    repeats = {
        name: math.ceil(_SAMPLE / min(_time(call, 1, clock), _time(call, 1, clock)))
        for name, call in calls.items()
    }
    samples = defaultdict(list)
    for turn in range(rounds):
        for name in calls if turn % 2 else reversed(calls):
            samples[name].append(_time(calls[name], repeats[name], clock))
    return samples


def _time(call: Call, repeats: int, clock: Any = None) -> float:
    clock = clock or (time.thread_time if armnorm.get_num_threads() == 1 else time.perf_counter)
    start = clock()
    for _ in range(repeats):
        call()
    return float(clock() - start) / repeats


def _checked_calls(case: Case, arrays: Arrays) -> tuple[dict[str, Call], dict[str, str], Call]:
    """The peers that give the formula's result, why the others do not, and armnorm's call."""
    exact = replace(case, result_type="int8" if case.result_type == "int8" else "")
    in_float64 = arrays.converted(lambda array: array.astype(float))._replace(where=arrays.where)
    wanted = in_numpy(exact, in_float64)().astype(float)
    tolerance = max(_TOLERANCES[name] for name in (case.float_type, case.result_type) if name)
    allowed = tolerance * (np.linalg.norm(np.nan_to_num(wanted)) + 0.01 * wanted.size**0.5)

    def agrees(call: Call) -> bool:
        y: Any = call()
        y = y[0] if isinstance(y, tuple | list) else y
        y = y.double().numpy() if isinstance(y, torch.Tensor) else y.astype(float)
        if y.shape != wanted.shape:
            return False
        error = np.where(np.isnan(y) & np.isnan(wanted), 0, y - wanted)
        return bool(np.linalg.norm(error) <= allowed)

    ours, peers, left_out = call_for(case, arrays), {}, {}
    for name, call in peers_for(case, arrays).items():
        try:
            if agrees(call):
                peers[name] = call
            else:
                left_out[name] = "its result is too far off"
        except (RuntimeError, ValueError) as error:
            left_out[name] = f"it raises {str(error).splitlines()[0][:60]}"
    if not agrees(ours):  # armnorm comes last, since it may write to x.
        raise Disagreement("armnorm's result is wrong")
    if not peers:
        raise NotServed("no peer can compute it")
    return peers, left_out, ours
