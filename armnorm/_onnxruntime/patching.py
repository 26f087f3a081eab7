"""Serving every session of the process. __init__ is replaced in InferenceSession itself, so it does
not matter how, or how long ago, a package imported the class."""

import threading
from functools import wraps
from typing import Any

from armnorm._onnxruntime.library import session_class
from armnorm._onnxruntime.sessions import open_session, this_thread

_lock = threading.Lock()
_installed: Any = None


def patch() -> None:
    """Have every InferenceSession that anyone makes from now on run its norms in armnorm.

    >>> patch()
    """
    global _installed
    with _lock:
        if _installed:
            return
        initialize = session_class().__init__

        @wraps(initialize)
        def __init__(self: Any, *arguments: Any, **kwargs: Any) -> None:
            if _installed is __init__ and not this_thread.is_opening:
                open_session(initialize, self, *arguments, **kwargs)
            else:
                initialize(self, *arguments, **kwargs)

        session_class().__init__ = _installed = __init__


def unpatch() -> None:
    """Undo `patch`. Sessions that exist stay as they are.

    >>> unpatch()
    """
    global _installed
    with _lock:
        # If other code has wrapped the method since, ours stays under it and only passes calls on.
        if _installed and session_class().__init__ is _installed:
            session_class().__init__ = _installed.__wrapped__
        _installed = None
