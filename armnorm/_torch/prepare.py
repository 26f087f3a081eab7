"""Turns the formula that a trace has found into a prepared call (see armnorm/_core).

A call's key holds the recognizer and the layouts of x, the weight and the bias. So whatever is
decided here is decided once for each layout, and a changed weight is seen on the very next call.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from armnorm._core import dlpack, native
from armnorm._core.jobs import Job, over_axes, split_groups
from armnorm._core.prepare import Bound, prepare, remember
from armnorm._torch.algebra import Normalized, Parameter
from armnorm._torch.guards import Unrecognized
from armnorm._torch.recognize import Recognizer
from armnorm._torch.threads import run_for
from armnorm._types import Array

_TYPES = (torch.float32, torch.float16, torch.bfloat16)

# What torch.compile's own code allocates with. It takes half the time of torch.empty_like.
_empty = torch._C._dynamo.guards._empty_strided_cpu

# Why the calls with a key are left to the module. The key holds the recognizer's address, so the
# entry also keeps the recognizer alive.
_refusals: dict[bytes, tuple[str, Recognizer]] = {}


def prepare_call(key: bytes | None, recognizer: Recognizer, tensors: dict[str, Any]) -> Bound | str:
    """The call, bound to x, the weight and the bias; or why the module's own forward must run."""
    if recognizer.guards.refusal:
        return recognizer.guards.refusal
    if key and (refusal := _refusals.get(key)):
        return refusal[0]
    if any(type(tensor) not in (Tensor, nn.Parameter, type(None)) for tensor in tensors.values()):
        return "a parameter is not a plain tensor"
    if key is None:
        return "a tensor is on another device, sparse, nested, without memory or a negated view"
    try:
        prepared, _, _ = bound = _prepare(recognizer, **tensors)
    except Unrecognized as reason:
        remember(_refusals, key, (str(reason), recognizer))
        return str(reason)
    prepared.cache_under(key)
    return bound


def _prepare(recognizer: Recognizer, x: Any, weight: Any, bias: Any) -> Bound:
    _check_types(*(tensor.dtype for tensor in (x, weight, bias) if tensor is not None))
    if not x.numel():
        raise Unrecognized("the input is empty")
    formula, dtype, order = recognizer.match(x, weight, bias)
    _check_types(dtype)
    y = torch.empty_permuted(x.shape, order[::-1], dtype=dtype, device="cpu")
    arrays = {"x": _view(x), "weight": _view(weight), "bias": _view(bias)}
    job = _job(formula, **arrays, y=_view(y))
    allocate_y = partial(_empty, tuple(x.shape), y.stride(), dtype)
    prepared, call, _ = prepare(job, arrays, 0.0, allocate_y=allocate_y)
    length = math.prod(job.fields["x"].shape[axis] for axis in job.axes)
    prepared.run = run_for(x.numel() // length, length)
    prepared.keep_alive = recognizer
    return prepared, call, y


def _check_types(*dtypes: Any) -> None:
    if others := set(dtypes).difference(_TYPES):
        raise Unrecognized(f"it uses {others.pop()}; the patch takes float32 and 16-bit floats")


def _view(tensor: Any) -> Any:
    return None if tensor is None else dlpack.view("a tensor", to_dlpack(tensor))


def _job(formula: Normalized, x: Array, weight: Array, bias: Array, y: Array) -> Job:
    assert formula.rstd
    axes = sorted(formula.rstd.axes)
    arrays: dict[str, Any] = {
        "x": x,
        "weight": _along(formula.weight, weight, x.ndim),
        "bias": _along(formula.bias, bias, x.ndim),
        "y": y,
    }
    if formula.rstd.groups:
        channels, groups = formula.rstd.groups
        arrays = {
            role: split_groups(array, channels, x.shape[channels], groups)
            for role, array in arrays.items()
            if array is not None
        }
        axes = [axis + (axis >= channels) for axis in axes]
    offset = formula.weight.offset if formula.weight else 0.0
    job = over_axes(native.LAYER_NORM if formula.mean else native.RMS_NORM, tuple(axes), **arrays)
    return job.with_fields(weight_offset=offset, eps=formula.rstd.eps)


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
