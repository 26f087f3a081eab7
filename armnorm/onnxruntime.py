"""Run an ONNX model's norms in armnorm's kernels, inside ONNX Runtime.

`rewrite` needs the `onnxruntime` extra. The rest needs onnxruntime alone.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from armnorm._extras import extra
from armnorm._onnxruntime.library import library_path, session_class
from armnorm._onnxruntime.patching import patch, unpatch
from armnorm._onnxruntime.report import Report
from armnorm._onnxruntime.sessions import open_session, served

__all__ = ["library_path", "patch", "rewrite", "served", "session", "unpatch"]


def session(
    model: Any = None,
    sess_options: Any = None,
    providers: Sequence[Any] | None = None,
    provider_options: Sequence[Any] | None = None,
    **kwargs: Any,
) -> Any:
    """An onnxruntime.InferenceSession, from the same arguments, whose norms armnorm computes. The
    model may also be a ModelProto.

    >>> session("model.onnx").get_providers()
    ['CPUExecutionProvider']
    """
    model = kwargs.pop("path_or_bytes", model)  # InferenceSession's name for it
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    kind = session_class()
    result = kind.__new__(kind)
    open_session(kind.__init__, result, model, sess_options, providers, provider_options, **kwargs)
    return result


def rewrite(model: Any, output: str | os.PathLike[str]) -> Report:
    """Write the model, a path, bytes or a ModelProto, with armnorm's operators in it. The report
    has `.replaced` and `.rewritten_before` (names), and `.skipped` (name: reason).

    >>> rewrite("model.onnx", "rewritten.onnx")
    armnorm: 1 replaced, 0 skipped
    """
    with extra("onnxruntime", "onnxruntime"):
        import onnxruntime  # noqa: F401
    with extra("onnxruntime", "onnx-ir", "Rewriting a model"):
        from armnorm._onnxruntime.rewrite import to_file

    return to_file(model, Path(output))
