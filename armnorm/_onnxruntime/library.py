"""Registering armnorm's operators. The extension module itself is the library that ONNX Runtime
loads, and csrc/onnxruntime/register.c is the other half of this file."""

import threading
from collections import Counter
from collections.abc import Collection
from typing import Any

from armnorm import _kernels
from armnorm._core.extras import extra

# In the order of `enum domain` in csrc/onnxruntime/node.h.
OWN, ONNX, MICROSOFT = _DOMAINS = "armnorm", "", "com.microsoft"
_registering = threading.Lock()  # threads may share options


def library_path() -> str:
    """Find the library that holds armnorm's operators for ONNX Runtime.

    Pass the path to `SessionOptions.register_custom_ops_library` to register the library by hand.
    `session` and `patch` register it for you.

    Returns:
        The library's path.

    >>> library_path().endswith(".so")
    True
    """
    return str(_kernels.__file__)


def session_class() -> Any:
    """InferenceSession, from the module that defines it. A program may have bound the name
    onnxruntime.InferenceSession to armnorm's `session`."""
    with extra("onnxruntime", "onnxruntime"):
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    return InferenceSession


def register(options: Any, domains: Collection[str]) -> None:
    """Register armnorm's kernels for the operators of these domains."""
    _kernels.lib.armnorm_choose_domains(sum(1 << _DOMAINS.index(name) for name in domains))
    try:
        with _registering:
            options.register_custom_ops_library(library_path())
    finally:
        _kernels.lib.armnorm_choose_domains(0)


def nodes_created() -> Counter[str]:
    """How many nodes of each operator the library has created so far, on this thread."""
    text = _kernels.ffi.new("char[1024]")
    _kernels.lib.armnorm_count_nodes(text, len(text))
    pairs = (each.split("=") for each in _kernels.ffi.string(text).decode().split())
    return Counter({name: int(count) for name, count in pairs})
