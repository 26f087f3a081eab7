"""The one way from a call to the kernels, for functions, layers and adapters alike.

A layout is all that the checks look at: the options, and each array's class, type, shape,
writability and pattern of strides. The first call with a layout is checked and planned; later ones
find the plan. Overlap, the backend and the threads are left to each run, in C.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, TypeAlias

import numpy as np

from armnorm import _checks, _dlpack, _native
from armnorm._jobs import Job
from armnorm._native import TYPE_CODES, bind, layout, new_results, result_specs
from armnorm._overlap import copy_if_overlapping
from armnorm._types import Array

Describe: TypeAlias = Callable[..., Job]  # of the options and the six arrays that `run` takes
NAMES = ("x", "weight", "bias", "out", "residual", "sum_out")
_INPUT, _PARAMETER, _OUTPUT = _checks.array, _checks.parameter_array, _checks.output_array
_CONVERTERS = (_INPUT, _PARAMETER, _PARAMETER, _OUTPUT, _INPUT, _OUTPUT)
MAX_PLANS = 16384  # of under 2 KB each: enough for 8 batch sizes by 512 lengths, in four layers


@dataclass(slots=True)  # unpacking a NamedTuple would be a twentieth of a call
class Plan:
    native: bytes  # struct cached_plan, in csrc/python/plan.c
    results: tuple[Any, ...]  # what new_results allocates
    writes_tensors: bool
    keep_alive: object  # what the key names by its address


# A dict's operations are atomic, so threads and fork need no lock. The torch patch's plans are here
# too, under keys of their own.
plans: dict[bytes | None, Any] = {}


def run(
    describe: Describe,
    options: object,
    eps: Any,
    x: Any,
    weight: Any,
    bias: Any,
    out: Any,
    other: Any = None,
    sum_out: Any = None,
) -> Any:
    """y, or a tuple of y and the other results. `other` is the residual or the gate."""
    if type(eps) is not float or not 0.0 < eps < inf:
        eps = _checks.eps(eps)
    plan = plans.get(key := layout(describe, options, x, weight, bias, out, other, sum_out))
    if plan is not None:
        results = new_results(plan.results, out, sum_out)
        if not _native.run(bind(plan.native, x, weight, bias, other, results), eps):
            if plan.writes_tensors:
                _dlpack.mark_written(out, sum_out)
            return results
    return _run_checked(key, describe, options, eps, (x, weight, bias, out, other, sum_out))


def _run_checked(
    key: bytes | None, describe: Describe, options: object, eps: float, given: Sequence[Any]
) -> Any:
    """The slow path: for a new layout, an argument that must be converted, or an overlap."""
    arrays = _as_arrays(getattr(describe, "names", NAMES), given)
    _, _, _, out, _, sum_out = given
    has_outputs = out is not None or sum_out is not None
    if key is None and layout(describe, options, *arrays):
        results = run(describe, options, eps, *arrays)  # a list, say, has a plan as an array
    else:
        job = describe(options, *arrays)
        native = native_plan(job, arrays, may_overlap=has_outputs)
        if key and not (_is_copy(job.arrays[1], arrays[1]) or _is_copy(job.arrays[2], arrays[2])):
            writes_tensors = has_outputs and any(map(_dlpack.is_torch_tensor, (out, sum_out)))
            keep_alive = describe, *map(type, given)
            cache_plan(key, Plan(native, result_specs(job.results), writes_tensors, keep_alive))
        status = _run_job(job, native, eps)
        if status == _native.OVERLAP:  # nothing has been written
            job = describe(options, *_without_overlap(*arrays))
            status = _run_job(job, native_plan(job, [], may_overlap=False), eps)
        if status:
            raise MemoryError("no memory for the kernels' scratch space")
        results = job.results if len(job.results) > 1 else job.results[0]
    if not has_outputs:
        return results

    # The caller gets its own outputs back, and not the views of them.
    _dlpack.mark_written(out, sum_out)
    if type(results) is not tuple:
        return out
    return results[0] if out is None else out, *(results[1:] if sum_out is None else [sum_out])


def _as_arrays(names: Sequence[str], given: Sequence[Any]) -> list[Any]:
    arrays = list(given)
    for index, value in enumerate(given):
        if value is not None and type(value) is not np.ndarray:
            arrays[index] = _CONVERTERS[index](names[index], value)
    return arrays


def _is_copy(parameter: Any, given: Any) -> bool:
    """Reshaping a strided parameter may copy it, and the plan then fits only that copy."""
    if parameter is given or parameter is None or given.flags.c_contiguous:
        return False
    return not np.may_share_memory(parameter, given)


def _without_overlap(*arrays: Any) -> list[Any]:
    """Copies each input that writing the outputs would change before it is read."""
    x, weight, bias, out, other, sum_out = arrays
    _checks.separate(out, sum_out)
    outputs = [output for output in (out, sum_out) if output is not None]
    x, other = (copy_if_overlapping(array, outputs, in_place=True) for array in (x, other))
    weight, bias = (copy_if_overlapping(array, outputs, in_place=False) for array in (weight, bias))
    return [x, weight, bias, out, other, sum_out]


def _run_job(job: Job, native: bytes, eps: float) -> int:
    x, weight, bias, y, other, *rest = *job.arrays, None
    outputs = (y, *[output for output in rest if output is not None]) if rest else y
    return _native.run(bind(native, x, weight, bias, other, outputs), eps)


def native_plan(job: Job, given: list[Array | None], may_overlap: bool) -> bytes:
    """The job's first arrays are reshaped views of the `given` ones. Where those are not
    contiguous, the plan will follow the strides that each call brings."""
    types = [None if array is None else TYPE_CODES[array.dtype] for array in job.arrays]
    axes = sum([1 << axis for axis in job.axes])
    flags = 0 if may_overlap else _native.NO_OVERLAP
    options = job.weight_offset, job.activation, job.norm_before_gate
    return _native.plan(job.operation, axes, flags, *options, types, job.arrays, given)


def cache_plan(key: bytes, plan: object) -> None:
    """A full cache drops every other plan. Dropping all, or the oldest, would leave none to be
    found when more layouts than it holds come in rotation."""
    if len(plans) >= MAX_PLANS:
        for old in list(plans)[::2]:
            plans.pop(old, None)
    plans[key] = plan


def naming(*names: str) -> Callable[[Describe], Describe]:
    """For a describe whose callers know its arrays by other names."""

    def attach(describe: Describe) -> Describe:
        vars(describe)["names"] = names + NAMES[len(names) :]
        return describe

    return attach
