"""The time of a model's norms alone, from ONNX Runtime's profiler."""

import json
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from armnorm._onnxruntime.library import session_class
from armnorm._onnxruntime.tiny_models import chain


class Nodes(NamedTuple):
    """The nodes of one run that have the same operator and shapes."""

    number: int
    seconds: float  # that one of them typically takes


# The keys are operators and shapes. Names would not do, since ONNX Runtime makes them up anew for
# each graph.
Profile = dict[tuple[str, str], Nodes]

_NESTING = ("If", "Loop", "Scan")  # their time is that of the nodes inside, which are listed too
_LEAST_SECONDS = 1e-7  # about what ONNX Runtime takes to call a node


def options(prefix: Path) -> Any:
    """Options for a session that writes its profile to a file whose path starts with the prefix."""
    from onnxruntime import SessionOptions

    result = SessionOptions()
    result.enable_profiling, result.profile_file_prefix = True, str(prefix)
    return result


def _typical(seconds: list[float]) -> float:
    """The mean of the middle half. It leaves out interruptions, and is finer than a median of whole
    microseconds."""
    quarter = len(seconds) // 4
    return fmean(sorted(seconds)[quarter : len(seconds) - quarter])


def of_events(events: list[Any], runs: int) -> Profile:
    """The profile of the last so many runs."""
    # A run's own event is written after those of its nodes.
    ends = [-1, *(index for index, event in enumerate(events) if event["name"] == "model_run")]
    runs = min(runs, len(ends) - 1)  # the profiler stops at a million events
    seconds = defaultdict(list)
    for event in events[ends[-1 - runs] + 1 : ends[-1] + 1]:
        facts = event.get("args", {})
        if event["name"].endswith("_kernel_time") and facts["op_name"] not in _NESTING:
            shapes = f"{facts.get('input_type_shape')} {facts.get('output_type_shape')}"
            # The profiler rounds down to whole microseconds.
            seconds[facts["op_name"], shapes].append((event["dur"] + 0.5) * 1e-6)
    return {key: Nodes(round(len(each) / runs), _typical(each)) for key, each in seconds.items()}


def finish(session: Any, runs: int) -> Profile:
    """Switch the session's profiler off, and return the profile of its last so many runs."""
    path = Path(session.end_profiling())
    events = json.loads(path.read_bytes())
    path.unlink()
    return of_events(events, runs)


def cost_of_profiling(folder: Path) -> float:
    """The seconds that the profiler reports for a node that does next to nothing."""
    runs, model = 50, chain([("", "Neg")] * 8, imports={"": 13})
    session = session_class()(model, options(folder / "idle"), ["CPUExecutionProvider"])
    for _ in range(runs):
        session.run(None, {"x": np.ones(1, np.float32)})
    (nodes,) = finish(session, runs).values()
    return nodes.seconds


def less(profile: Profile, cost: float) -> Profile:
    """The profile without the profiler's own cost, which is as much as a small norm's time. Left
    in, it would favour whichever graph has fewer nodes."""
    return {
        key: Nodes(number, max(seconds - cost, 0) + _LEAST_SECONDS)
        for key, (number, seconds) in profile.items()
    }


def seconds_of_all(profile: Profile) -> float:
    return sum(number * seconds for number, seconds in profile.values())


def seconds_of_norms(profile: Profile, other: Profile, served: Container[str]) -> float:
    """The time of the served operators, and of the nodes that the other graph does without.

    So a norm that one graph spells out counts with all its nodes. An Add that one graph has fused
    into its norm counts in both.
    """
    total = 0.0
    for key, (number, seconds) in profile.items():
        shared = other[key].number if key in other and key[0] not in served else 0
        total += max(number - shared, 0) * seconds
    return total
