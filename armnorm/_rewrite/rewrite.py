"""From a model to the same model with armnorm's operators in it."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from armnorm._onnxruntime.library import OWN, register, session_class
from armnorm._onnxruntime.options import new_options
from armnorm._rewrite import external_data, files, shapes, view
from armnorm._rewrite.protos import graphs
from armnorm._rewrite.replace import replace_norms
from armnorm._rewrite.report import Report


def _save_and_load(model: onnx.ModelProto, path: Path) -> None:
    """Write the model, and check that it loads: an error now is better than one at deployment."""
    path.write_bytes(model.SerializeToString())
    options = new_options()
    register(options, {OWN})
    options.add_session_config_entry("armnorm.nodes", "own")  # in case `patch` is in force
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        session_class()(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its errors have no base class of their own
        cause = " ".join(str(error).replace(f"Load model from {path} failed:", "").split())
        raise ValueError(f"ONNX Runtime cannot load the model: {cause}") from error


def _import_own_domain(model: onnx.ModelProto) -> None:
    """Import the oldest version that has the model's operators, or none if it has none. The input
    may import version 1000, which ONNX Runtime gives to any model that it saves beside armnorm."""
    nodes = (n for root in (model.graph, *model.functions) for g in graphs(root) for n in g.node)
    versions = [2 if n.op_type.endswith("Act") else 1 for n in nodes if n.domain == OWN]
    if versions and all(each.domain != OWN for each in model.opset_import):
        model.opset_import.add(domain=OWN)
    for owner in (model, *model.functions):
        for each in [each for each in owner.opset_import if each.domain == OWN]:
            if versions:
                each.version = max(versions)
            else:
                owner.opset_import.remove(each)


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
        _import_own_domain(result)
        _save_and_load(result, finished)
        files.replace_output(source, output, finished, data and folder / data.name)
    return report
