"""From a model to the same model with our operators in it."""

import os
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from armnorm._onnxruntime import external_data, files, shapes, view
from armnorm._onnxruntime.library import session_class, with_operators
from armnorm._onnxruntime.replace import replace_norms
from armnorm._onnxruntime.report import Report


def _save_and_load(model: onnx.ModelProto, path: Path) -> None:
    """An error now is better than one on the board. Nothing of the session is kept."""
    path.write_bytes(model.SerializeToString())
    options = with_operators(None, "own")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        session_class()(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its errors have no base class of their own
        cause = " ".join(str(error).replace(f"Load model from {path} failed:", "").split())
        raise ValueError(f"ONNX Runtime cannot load the model: {cause}") from error


def _rewritten(original: onnx.ModelProto, folder: Path) -> tuple[onnx.ModelProto, Report]:
    proto = view.with_norms_inlined(original)
    model = view.of(proto, folder)
    shapes.infer(model)
    report = replace_norms(model)
    if not report.replaced:
        return original, report
    view.write_back(model, proto)
    return proto, report


def to_file(model: Any, output: Path) -> Report:
    source = files.read(model)
    data = Path(f"{output}.data") if external_data.is_needed(source.proto) else None
    files.check_output(source, output, data)
    # The folder is beside the output, so that each finished file takes its place in one step.
    with tempfile.TemporaryDirectory(prefix=".armnorm-", dir=output.parent) as name:
        folder = Path(name)
        finished = folder / "rewritten.onnx"
        if data:
            external_data.gather(source.proto, source.folder, folder / data.name)
        try:
            result, report = _rewritten(source.proto, folder)
        except Exception:
            _save_and_load(source.proto, finished)  # if the model is malformed, this says how
            raise
        _save_and_load(result, finished)
        if data:
            os.replace(folder / data.name, data)
        os.replace(finished, output)
    return report
