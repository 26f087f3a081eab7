"""What a patched module runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _get_tracing_state,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter
from torch.utils._device import DeviceContext

from armnorm._core.native import bind_trusted, check_guards
from armnorm._core.run import run
from armnorm._torch.guards import Guards
from armnorm._torch.prepare import prepare_call
from armnorm._torch.recognize import Recognizer, recognizer_for
from armnorm._torch.report import Calls

PATCH = "_armnorm_patch"  # the name of a module's Patch in its __dict__


@dataclass(slots=True)
class Patch:
    """A patched module's state. Shallow copies may share one, so new guards get a new Patch."""

    calls: Calls = field(default_factory=Calls)
    guards: tuple[Any, ...] = (
        None,
    ) * 6  # No module passes these, so the first call finds its own.
    recognizer: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy of the module's __dict__ gets a new Patch."""
        return Patch, ()


def forward_for(original: Any) -> Callable[..., Any]:
    """The forward of the patched modules whose own class is `original`."""

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and (patch := (state := self.__dict__).get(PATCH)) is not None:
            if kwargs or len(args) != 1:
                y = "the input is not its one positional argument"
            elif type(y := _normalize(self, state, original, patch, args[0])) is not str:
                patch.calls.served += 1
                return y
            patch.calls.fell_back[y] += 1
        return original.forward(self, *args, **kwargs)

    # torch.compile counts recompilations by code object, and remembers shapes by the code's name.
    # So each class gets code of its own, as it had before it was patched.
    forward.__code__ = forward.__code__.replace(co_name=f"{original.__name__}_forward")
    return wraps(original.forward)(forward)


def _normalize(module: Any, state: dict[str, Any], original: Any, patch: Patch, x: Any) -> Any:
    """The result; or, as a str, why the module's own forward must run. `state` is its __dict__.

    A matrix product has usually just emptied the CPU's caches, so each further function and object
    that this touches costs time."""
    if type(x) is not Tensor and type(x) is not Parameter:
        return "the input is not a plain tensor"

    # Whatever watches or rewrites torch's operations must see the original ones.
    if _is_torch_function_mode_enabled():
        return _normalize_under_mode(module, state, original, patch, x)
    if _len_torch_dispatch_stack() or _get_tracing_state() or _are_functorch_transforms_active():
        return "a dispatch mode, a tracer or torch.func is watching the operations"
    if _is_any_autocast_enabled():
        return "autocast is on; convert the model with .to(dtype) instead"
    if forward_ad._current_level >= 0:
        return "forward-mode gradients are being recorded"

    # The module must still be the one that was traced.
    if (parameters := check_guards(patch.guards, module, state)) is None:
        patch = _guard_again(module, original, patch)
        if (parameters := check_guards(patch.guards, module, state)) is None:
            return "what its forward depends on keeps changing"
    weight, bias = parameters
    if is_grad_enabled() and _need_gradients(x, weight, bias):
        return "gradients are being recorded; call it under torch.inference_mode()"

    # The job has an eps of its own, which takes the place of this one.
    bound = bind_trusted(patch.recognizer, 0.0, x=x, weight=weight, bias=bias)
    if type(bound) is not tuple:
        bound = prepare_call(bound.key, patch.recognizer, bound.arrays)
        if type(bound) is str:
            return bound
    try:
        return run(bound)
    except MemoryError:
        return "there was no memory for scratch space"


def _normalize_under_mode(*arguments: Any) -> Any:
    """A default device is a function mode too, but it changes no operation of a norm."""
    mode = torch._C._pop_torch_function_stack()
    try:
        if type(mode) is DeviceContext:
            return _normalize(*arguments)
        return "a function mode is watching the operations"
    finally:
        torch._C._push_on_torch_function_stack(mode)


def _guard_again(module: Any, original: Any, patch: Patch) -> Patch:
    guards = Guards(module, type(module), original)
    # Refused guards may hold this module's own objects, which no cache must keep.
    recognizer = Recognizer(guards) if guards.refusal else recognizer_for(guards)
    patch = Patch(patch.calls, recognizer.packed_guards, recognizer)
    if PATCH in vars(module):  # Another thread may have unpatched it.
        vars(module)[PATCH] = patch
    return patch


def _need_gradients(*tensors: Any) -> bool:
    return any(getattr(tensor, "requires_grad", False) for tensor in tensors)
