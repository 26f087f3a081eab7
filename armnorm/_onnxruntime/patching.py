"""Getting between an InferenceSession and the loading of its model.

The constructor, set_providers and ONNX Runtime's fallback to other providers all load the model
through one method. That method is wrapped in the class itself, so it does not matter how, or how
long ago, a package imported the class. The wrapper stays after `unpatch`, and then passes new
sessions straight to ONNX Runtime.
"""

import threading
from functools import wraps
from typing import Any

from armnorm._onnxruntime.library import session_class
from armnorm._onnxruntime.sessions import open_model

_lock = threading.Lock()
_is_wrapped = _is_patched = False


def _wrapped_class() -> Any:
    global _is_wrapped
    kind = session_class()
    with _lock:
        if not _is_wrapped:
            create = kind._create_inference_session

            @wraps(create)
            def wrapper(self: Any, *arguments: Any, **kwargs: Any) -> None:
                if _is_patched or "_armnorm" in vars(self):
                    open_model(create, self, *arguments, **kwargs)
                else:
                    create(self, *arguments, **kwargs)

            kind._create_inference_session, _is_wrapped = wrapper, True
    return kind


def blank_session() -> Any:
    """An InferenceSession that will be served once its __init__ is called."""
    kind = _wrapped_class()
    session = kind.__new__(kind)
    session._armnorm = None
    return session


def patch() -> None:
    """Serve the norms of every InferenceSession that is made from now on, by any package.

    Calling this twice does no harm. Each session logs which of its nodes armnorm serves, at INFO on
    the logger "armnorm".

    >>> patch()
    """
    global _is_patched
    _wrapped_class()
    _is_patched = True


def unpatch() -> None:
    """Undo `patch`, so that new sessions are ONNX Runtime's own again.

    Sessions that armnorm already serves stay served.

    >>> unpatch()
    """
    global _is_patched
    _is_patched = False
