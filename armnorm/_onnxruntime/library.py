"""The extension module doubles as ONNX Runtime's library of operators.

csrc/onnxruntime/register.c reads and writes the options' entries that are named here.
"""

import importlib.util
import threading
from collections import Counter
from typing import Any

from armnorm._extras import extra

NODES = "armnorm.nodes"
_registering = threading.Lock()  # threads may share options


def library_path() -> str:
    """The operators' library, for SessionOptions.register_custom_ops_library.

    >>> library_path().endswith(".so")
    True
    """
    spec = importlib.util.find_spec("armnorm._kernels")
    assert spec is not None
    return str(spec.origin)


def session_class() -> Any:
    """From where it is defined, since a program may bind onnxruntime.InferenceSession to ours."""
    with extra("onnxruntime", "onnxruntime"):
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    return InferenceSession


def new_options() -> Any:
    with extra("onnxruntime", "onnxruntime"):
        from onnxruntime import SessionOptions

    return SessionOptions()


def entry(options: Any, key: str, default: str = "") -> str:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return default


def is_registered(options: Any) -> bool:
    """Whether these options have had the library registered, or are a copy of such."""
    return bool(entry(options, "armnorm.registered.0.0"))


def with_operators(options: Any, nodes: str | None = None) -> Any:
    """These SessionOptions, or new ones for None, with the library registered."""
    options = new_options() if options is None else options
    with _registering:
        if nodes not in (None, entry(options, NODES, "standard")):
            options.add_session_config_entry(NODES, nodes)
        options.register_custom_ops_library(library_path())
    return options


def nodes_created() -> Counter[str]:
    """How many nodes of each operator the library has been given so far, on this thread."""
    options = new_options()
    options.add_session_config_entry("armnorm.report", "1")
    counts = entry(with_operators(options), "armnorm.created")
    return Counter({name: int(n) for name, n in (each.split("=") for each in counts.split())})
