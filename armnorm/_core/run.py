"""Runs what bind has returned. This is the only way from a call to the kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from armnorm._core import dlpack, options
from armnorm._core.arrays import convert_to_numpy
from armnorm._core.dynamo import stop_tracing
from armnorm._core.jobs import PUBLIC_NAMES, Describe, Job
from armnorm._core.native import bind
from armnorm._core.overlap import copy_endangered_inputs, outputs_among
from armnorm._core.prepare import prepare
from armnorm._core.types import Array


def run(bound: Any) -> Any:
    """Returns y, or a tuple of y and the other results."""
    if type(bound) is not tuple:
        return _run_miss(*bound)
    prepared, call, results = bound
    if prepared.writes_tensors:
        dlpack.announce_write(results if type(results) is tuple else (results,))
    run_on_threads = prepared.run
    if run_on_threads(call):
        raise MemoryError("no memory for the kernels' scratch space")
    return results


def _run_miss(
    key: bytes | None, describe: Describe, eps: Any, choices: tuple[Any, ...], given: dict[str, Any]
) -> Any:
    """The slow path: for a new layout, an argument that must be converted, or an overlap."""
    stop_tracing()
    number = options.not_negative("eps", eps)
    converted = convert_to_numpy(given, getattr(describe, "names", PUBLIC_NAMES))
    arrays = given | converted
    if outputs := outputs_among(given):
        dlpack.announce_write(outputs)

    if key is None and (converted or type(eps) is not float):
        # A list, say, is served by the call that was prepared for an array like it.
        results = run(bind(describe, number, *choices, **arrays))
    else:
        job = describe(*choices, **arrays)
        if outputs and (copies := copy_endangered_inputs(arrays)):
            results = run(bind(describe, number, *choices, **(arrays | copies)))
        else:
            prepared, _, _ = bound = prepare(job, arrays, number, may_overlap=bool(outputs))
            results = run(bound)
            if key and not _has_copies(job, arrays):
                prepared.writes_tensors = any(map(dlpack.is_torch_tensor, outputs))
                prepared.keep_alive = describe, choices, *given, *map(type, given.values())
                prepared.cache_under(key)
    if not outputs:
        return results

    # The caller gets its own outputs back, and not NumPy's views of them.
    if type(results) is not tuple:
        return outputs[0]
    originals = {id(view): given[role] for role, view in converted.items()}
    return tuple([originals.get(id(result), result) for result in results])


def _has_copies(job: Job, arguments: Mapping[str, Array | None]) -> bool:
    """Reshaping a strided parameter may copy it. The plan then fits only that copy."""
    for role, given in arguments.items():
        own = job.fields.get(role)
        if given is None or own is given or own is None or given.flags.c_contiguous:
            continue
        if not np.may_share_memory(own, given):
            return True
    return False
