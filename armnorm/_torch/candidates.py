"""Which modules patch() takes, and why it leaves the others alone.

There is no input yet, so a module is traced on a few likely ones. That only decides whether it is
patched. What it computes for a real input is found when that input comes, in recognize.py.
"""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from armnorm._torch.forward import original_class, patched_class
from armnorm._torch.guards import Guards, Unrecognized
from armnorm._torch.recognize import WrongInput, blank_like, recognizer_for
from armnorm._torch.threads import on_this_thread

_EPS_NAMES = ("eps", "variance_epsilon", "epsilon")
# A trace can find a norm only in a forward that uses one of these.
_REDUCTIONS = {"mean", "var", "layer_norm", "rms_norm", "group_norm", "instance_norm"}


def is_named_like_a_norm(module: Any) -> bool:
    """Whether a user would expect this module to be patched, so that the report must say why not.
    A module that only wraps another norm is not counted."""
    if any("norm" in kind.__name__.lower() for kind in type(module).__mro__):
        is_stock = isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.GroupNorm)
        return is_stock or not any(map(is_named_like_a_norm, module.children()))
    return not list(module.children()) and any(name in vars(module) for name in _EPS_NAMES)


def may_compute_a_norm(module: Any) -> bool:
    """Whether a module is worth tracing. This reads its code, and runs none of it."""
    if isinstance(module, torch.jit.ScriptModule):
        return False
    guards = Guards(module, type(module), original_class(module))
    return not guards.refusal and not _REDUCTIONS.isdisjoint(guards.names)


def check(module: Any) -> None:
    """Raises Unrecognized unless the module can be patched, and computes a norm of some input."""
    original = original_class(module)
    if original is type(module):
        _check_kind(module)
    try:
        kind = patched_class(module)
    except Exception as error:  # from its metaclass, or its __init_subclass__
        raise Unrecognized(f"its class allows no subclass: {error}") from error
    guards = Guards(module, kind, original)
    reason = guards.refusal or _why_no_norm(module, guards)
    if reason and "normalize" in guards.names:
        raise Unrecognized(
            "it scales rows to unit length, and the patch takes only layer, RMS, group and "
            "instance norm; armnorm.lp_normalize does that work"
        )
    if reason:
        raise Unrecognized(reason)


def _check_kind(module: Any) -> None:
    """Raises Unrecognized for the kinds of module that no trace is needed to refuse."""
    if "forward" in vars(module):
        raise Unrecognized("its forward is replaced on the instance; patch before that is done")
    forward = inspect.getattr_static(type(module), "forward")
    if not inspect.isfunction(forward) or len(inspect.signature(forward).parameters) != 2:
        raise Unrecognized(
            "its forward takes more than the one input; "
            "only a module that holds the norm alone can be patched"
        )
    if getattr(module, "track_running_stats", False):
        raise Unrecognized("it uses running statistics; fold them into the layer before it instead")
    if nn.utils.parametrize.is_parametrized(module):
        raise Unrecognized("its weight is parametrised; call remove_parametrizations first")


@on_this_thread()
def _why_no_norm(module: Any, guards: Guards) -> str | None:
    """None if the module computes a norm of one of the likely inputs."""
    weight, bias = (_parameter(module, name) for name in (guards.weight, guards.bias))
    reasons, errors = [], []
    for shape in _likely_shapes(guards, bias if weight is None else weight):
        try:
            with warnings.catch_warnings(), torch.autocast("cpu", enabled=False):
                warnings.simplefilter("ignore")
                x = torch.empty(shape, dtype=torch.float32, device="cpu")
                recognizer_for(guards).match(x, weight, bias)
            return None
        except WrongInput as error:
            errors.append(error.__cause__)
        except Unrecognized as reason:
            reasons.append(str(reason))
    return reasons[0] if reasons else f"its forward fails on every tensor tried: {errors[0]}"


def _parameter(module: Any, name: str) -> Any:
    """A blank of the parameter in float32 on the CPU, since the module may yet be moved there."""
    tensor = getattr(module, name) if name else None
    if nn.parameter.is_lazy(tensor):
        raise Unrecognized(f"its {name} is lazy; run the model once before patching it")
    if type(tensor) not in (Tensor, nn.Parameter, type(None)):
        raise Unrecognized(f"its {name} is a {type(tensor).__name__}; it must be a plain tensor")
    if tensor is not None and (tensor.layout != torch.strided or tensor.is_nested):
        raise Unrecognized(f"its {name} is sparse or nested; it must be a plain tensor")
    return blank_like(tensor, torch.float32)


def _likely_shapes(guards: Guards, parameter: Any) -> Iterator[tuple[int, ...]]:
    """Small shapes with the features last, as in a transformer, or second, as in a picture. The
    number of features comes from a parameter's shape, or else from an attribute of the module."""
    values = [value for value in guards.attributes.values() if value != 1]  # A 1 is likely an axis.
    sizes = [value if isinstance(value, tuple) else (value,) for value in values]
    rows = [row for row in sizes if row and all(type(n) is int and n > 0 for n in row)]
    if parameter is not None:
        rows = [parameter.shape, tuple(length for length in parameter.shape if length != 1)]
    for row in dict.fromkeys([*rows, (8,)]):
        for axes in range(3):
            yield 1, *(2,) * axes, *row
            yield 1, *row, *(2,) * (axes + 1)
