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


class _Disabled:
    """Is true. The tracer tests it before entering a function, and then breaks the graph. Without
    stop_tracing it would go on to compile that function by itself."""

    def __bool__(self) -> bool:
        stop_tracing()
        return True


def untraced(function: _Function) -> _Function:
    """Gives a public function the mark of torch.compiler.disable, without its wrapper."""
    vars(function)["_torchdynamo_disable"] = _Disabled()
    return function
