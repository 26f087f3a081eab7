"""Keeps torch.compile out of armnorm's own code, so that a call of armnorm is a graph break.

torch.compile would trace into the argument checks, and would take their NumPy arrays for tensors.
torch.compiler.disable cannot be applied in advance: it needs torch, and it adds to every call.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_still_traced = ["_core", "_functions", "_layers", "dask", "onnx", "paddle"]


def stop_tracing() -> None:
    """Has torch.compile skip armnorm's frames from now on. It does nothing until torch.compile has
    been loaded."""
    if _still_traced and (rules := sys.modules.get("torch._dynamo.trace_rules")):
        for name in _still_traced.copy():
            rules.add(f"armnorm.{name}")
        _still_traced.clear()


# The mark of torch.compiler.assume_constant_result. The tracer runs such a function for real.
vars(stop_tracing)["_dynamo_marked_constant"] = True


def untraced(function: _Function) -> _Function:
    """Gives the tracer a stand-in for a public function. The function itself stays as it is.
    This does not suit a method, since the tracer can lose a stand-in's `self`."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        stop_tracing()
        return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)

    vars(function)["_torchdynamo_inline"] = stand_in
    return function
