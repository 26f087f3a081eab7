"""Run an ONNX model's norms in armnorm's kernels, inside ONNX Runtime.

`patch` serves every session of the process, and `session` opens a single one. Both need only the
package onnxruntime. `rewrite` reaches norms that a model spells out in small nodes, and needs
armnorm's `onnxruntime` extra.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from armnorm._core.extras import extra
from armnorm._onnxruntime.library import library_path
from armnorm._onnxruntime.patching import blank_session, patch, unpatch
from armnorm._onnxruntime.sessions import served
from armnorm._rewrite.report import Report

__all__ = ["library_path", "patch", "rewrite", "served", "session", "unpatch"]


def session(
    model: Any = None,
    sess_options: Any = None,
    providers: Sequence[Any] | None = None,
    provider_options: Sequence[Any] | None = None,
    **kwargs: Any,
) -> Any:
    """Open an ONNX model in a session whose norms armnorm computes.

    Norms that armnorm cannot serve are left to ONNX Runtime. `served` tells which nodes armnorm
    took.

    Args:
        model: A path, bytes or an onnx.ModelProto.
        sess_options, providers, provider_options, kwargs: The same as onnxruntime.InferenceSession
            takes.

    Returns:
        An ordinary onnxruntime.InferenceSession.

    >>> session("model.onnx").get_providers()
    ['CPUExecutionProvider']
    """
    model = kwargs.pop("path_or_bytes", model)  # InferenceSession's name for it
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    result = blank_session()
    result.__init__(model, sess_options, providers, provider_options, **kwargs)
    return result


def rewrite(model: Any, output: str | os.PathLike[str]) -> Report:
    """Write a copy of an ONNX model in which armnorm's operators replace the norms.

    Open the new file with `session`, or after `patch`.

    Args:
        model: A path, bytes or an onnx.ModelProto. It is left unchanged.
        output: The path of the file to write.

    Returns:
        A report. Its `replaced` lists the names of the new nodes, and `rewritten_before` lists the
        armnorm nodes that the model already had. Its `skipped` maps the name of each norm that
        stays to the reason.

    Raises:
        ValueError: The model is damaged, or ONNX Runtime cannot load it.

    >>> rewrite("model.onnx", "rewritten.onnx")
    armnorm: 1 replaced, 0 skipped
    """
    with extra("onnxruntime", "onnxruntime"):
        import onnxruntime  # noqa: F401
    with extra("onnxruntime", "onnx-ir", "Rewriting a model"):
        from armnorm._rewrite.rewrite import to_file

    return to_file(model, Path(output))
