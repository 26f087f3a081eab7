"""Reading and copying ONNX Runtime's SessionOptions."""

import threading
from typing import Any

from armnorm._onnxruntime.tiny_models import chain

_copying = threading.Lock()

# This model does not import its operators' domains, so ONNX Runtime assumes the newest version of
# each. If a library has registered one of those domains, that version is 1000, and the model does
# not load. A library that overrides these very operators would go unnoticed, so they are obscure.
_TRIAL_MODEL = chain(
    [("", "Softsign"), ("ai.onnx.ml", "Normalizer"), ("com.microsoft", "Inverse")],
    imports={"ai.onnx.preview.training": 1},  # a model must import something
)


def entry(options: Any, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return ""


def is_registered(options: Any) -> bool:
    """Whether armnorm's own operators were registered in these options, or in the options that
    they were copied from. register.c writes this entry."""
    return bool(entry(options, "armnorm.registered.0.0"))


def copy_of(options: Any) -> Any:
    """A copy of the options, or None if a model could silently run differently with the copy.

    Only a session can copy options, though the session need not be started. The copy loses the
    options' providers and libraries. A model that needs a lost library's own domain fails to load,
    which the caller will notice. The trial model finds a library in one of ONNX Runtime's domains.
    """
    from onnxruntime.capi.onnxruntime_pybind11_state import InferenceSession

    if hasattr(options, "has_providers") and options.has_providers():
        return None
    with _copying:
        # The trial must not leave a profile behind.
        is_profiled, options.enable_profiling = options.enable_profiling, False
        try:
            copy = InferenceSession(options, _TRIAL_MODEL, False, False).session_options
        except Exception:  # ONNX Runtime's errors have no base class of their own
            return None
        finally:
            options.enable_profiling = is_profiled
    copy.enable_profiling = is_profiled
    return copy


def new_options() -> Any:
    """Options for a session on one thread, or on the process's global thread pools if it has set
    those up. ONNX Runtime tells which only by refusing a session with threads of its own."""
    from onnxruntime import SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = 1
    if copy_of(options) is None:
        options.intra_op_num_threads, options.use_per_session_threads = 0, False
    return options
