"""From what a module was found to compute to a plan on the one route (see _route.py).

The key of a plan holds the recognizer and the layouts of x, the weight and the bias. So whatever is
decided here is decided once for each layout, and a changed weight is seen on the very next call.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from armnorm import _dlpack, _route
from armnorm._jobs import Job, split_groups
from armnorm._native import LAYER_NORM, RMS_NORM
from armnorm._torch.algebra import Normalized, Parameter
from armnorm._torch.guards import Unrecognized
from armnorm._torch.recognize import Recognizer
from armnorm._torch.threads import Run, run_for
from armnorm._types import Array, Shape

_TYPES = (torch.float32, torch.float16, torch.bfloat16)

# What runs it, the C plan and eps; y's shape, strides and type; and what the key names by address.
Plan: TypeAlias = tuple[Run, bytes, float, Shape, Shape, Any, Recognizer]


class Refusal(NamedTuple):
    reason: str
    keep_alive: Recognizer


def plan_for(key: bytes | None, recognizer: Recognizer, *tensors: Any) -> Plan | str:
    """The plan for x, the weight and the bias; or why the module's own forward must run."""
    if any(type(tensor) not in (Tensor, nn.Parameter, type(None)) for tensor in tensors):
        return "a parameter is not a plain tensor"
    if key is None:
        return "a tensor is on another device, sparse, nested, without memory or a negated view"
    plan = _route.plans.get(key)
    if plan is None:
        try:
            plan = _plan(recognizer, *tensors)
        except Unrecognized as reason:
            plan = Refusal(str(reason), recognizer)
        _route.cache_plan(key, plan)
    return plan.reason if isinstance(plan, Refusal) else plan


def _plan(recognizer: Recognizer, x: Any, weight: Any, bias: Any) -> Plan:
    _check_types(*(tensor.dtype for tensor in (x, weight, bias) if tensor is not None))
    if not x.numel():
        raise Unrecognized("the input is empty")
    formula, dtype, order = recognizer.match(x, weight, bias)
    _check_types(dtype)
    y = torch.empty_permuted(x.shape, order[::-1], dtype=dtype, device="cpu")
    arrays = [_view(tensor) for tensor in (x, weight, bias, y)]
    native = _route.native_plan(_job(formula, *arrays), arrays[:3], may_overlap=False)
    assert formula.rstd
    _, groups = formula.rstd.groups or (None, 1)
    length = math.prod(x.shape[axis] for axis in formula.rstd.axes) // groups
    run = run_for(x.numel() // length, length)
    return run, native, formula.rstd.eps, tuple(x.shape), y.stride(), dtype, recognizer


def _check_types(*dtypes: Any) -> None:
    if others := set(dtypes).difference(_TYPES):
        raise Unrecognized(f"it works in {others.pop()}, and the patch in float32 or 16-bit floats")


def _view(tensor: Any) -> Any:
    return None if tensor is None else _dlpack.view("a tensor", to_dlpack(tensor))


def _job(formula: Normalized, x: Array, weight: Array, bias: Array, y: Array) -> Job:
    assert formula.rstd
    axes = sorted(formula.rstd.axes)
    arrays = [x, _along(formula.weight, weight, x.ndim), _along(formula.bias, bias, x.ndim), y]
    if formula.rstd.groups:
        channels, groups = formula.rstd.groups
        arrays = [
            None if a is None else split_groups(a, channels, x.shape[channels], groups)
            for a in arrays
        ]
        axes = [axis + (axis >= channels) for axis in axes]
    offset = formula.weight.offset if formula.weight else 0.0
    return Job(LAYER_NORM if formula.mean else RMS_NORM, tuple(axes), tuple(arrays), (y,), offset)


def _along(parameter: Parameter | None, values: Array, rank: int) -> Array | None:
    """A view that broadcasts to x as the parameter does in the module's own forward."""
    if parameter is None:
        return None
    own = dict(sorted(parameter.along))
    if list(own.values()) != sorted(own.values()) and not values.flags.c_contiguous:
        raise Unrecognized(f"its {parameter.name} is both strided and transposed")
    order = [*own.values(), *(axis for axis in range(values.ndim) if axis not in own.values())]
    shape = [values.shape[own[axis]] if axis in own else 1 for axis in range(rank)]
    return values.transpose(order).reshape(shape)
