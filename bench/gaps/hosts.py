"""A case as a torch module, as an ONNX model, and as Dask's arrays."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import nn

from bench.gaps.arrays import Arrays, as_given, to_tensor
from bench.gaps.cases import Case
from bench.gaps.formulas import EPS


class SpelledOut(nn.Module):  # type: ignore[misc]
    """A norm that computes in float32 with torch's plain operations, as Llama's does."""

    def __init__(self, axes: tuple[int, ...], is_centred: bool) -> None:
        super().__init__()
        self.axes, self.is_centred, self.eps = axes, is_centred, EPS

    def forward(self, x: Any) -> Any:
        z = x.float()
        if self.is_centred:
            z = z - z.mean(self.axes, keepdim=True)
        z = z * torch.rsqrt(z.pow(2).mean(self.axes, keepdim=True) + self.eps)
        y = self.weight * z.to(x.dtype)
        return y if self.bias is None else y + self.bias


def module_for(case: Case, arrays: Arrays) -> Any:
    row, channels = [case.shape[axis] for axis in case.axes if not case.groups], case.shape[1]
    instance_norm = nn.InstanceNorm1d if len(case.shape) == 3 else nn.InstanceNorm2d
    makers: dict[str, Callable[[], Any]] = {
        "nn.LayerNorm": lambda: nn.LayerNorm(row, EPS),
        "nn.RMSNorm": lambda: nn.RMSNorm(row, EPS),
        "nn.GroupNorm": lambda: nn.GroupNorm(case.groups, channels, EPS),
        "nn.InstanceNorm": lambda: instance_norm(channels, EPS, affine=True),
    }
    is_stock = case.function in makers
    module = makers[case.function]() if is_stock else SpelledOut(case.axes, case.norm == "layer")
    for name, array in (("weight", arrays.weight), ("bias", arrays.bias)):
        tensor = None if array is None else to_tensor(as_given(case, array) if is_stock else array)
        module.register_parameter(name, None if tensor is None else nn.Parameter(tensor))
    return module.eval()


def fits_a_node(case: Case) -> bool:
    """Whether one of ONNX's nodes computes the case, after an Add if there is a residual."""
    others = case.activation, case.gate, case.parameter_kind, case.parameter_type, case.result_type
    if (
        any(others)
        or case.scale
        or case.missing
        or case.ddof
        or case.residual not in ("", case.dtype)
    ):
        return False
    if case.dtype not in ("float16", "float32", "float64") or case.layout == "byte-swapped":
        return False
    if case.norm == "lp":
        return len(case.axes) == 1 and case.p <= 2
    if case.groups:
        return case.parameters == 2
    return case.is_trailing and 0 < case.parameters <= (2 if case.norm == "layer" else 1)


def session_for(case: Case, arrays: Arrays, open_session: Callable[..., Any]) -> Any:
    name, attributes = {
        "layer": ("LayerNormalization", {"axis": case.axes[0], "epsilon": EPS}),
        "rms": ("RMSNormalization", {"axis": case.axes[0], "epsilon": EPS}),
        "lp": ("LpNormalization", {"axis": case.axes[0], "p": case.p}),
        "group": ("GroupNormalization", {"num_groups": case.groups, "epsilon": EPS}),
        "instance": ("InstanceNormalization", {"epsilon": EPS}),
    }[case.norm]
    parameters = {"weight": arrays.weight, "bias": arrays.bias}
    constants = [
        numpy_helper.from_array(as_given(case, array), key)
        for key, array in parameters.items()
        if array is not None
    ]
    inputs = list(feeds_for(arrays))
    operands = ["total" if case.residual else "x", *(constant.name for constant in constants)]
    nodes = [helper.make_node("Add", inputs, ["total"])] if case.residual else []
    nodes.append(helper.make_node(name, operands, ["y"], **attributes))
    element = helper.np_dtype_to_tensor_dtype(arrays.x.dtype)
    *given, y = (helper.make_tensor_value_info(key, element, case.shape) for key in [*inputs, "y"])
    model = helper.make_model(
        helper.make_graph(nodes, "norm", given, [y], constants),
        opset_imports=[helper.make_opsetid("", 23 if case.norm == "rms" else 21)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    # Idle sessions would spin on the cores that the next contender needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return open_session(model.SerializeToString(), options, ["CPUExecutionProvider"])


def feeds_for(arrays: Arrays) -> dict[str, Any]:
    return {"x": arrays.x} | ({} if arrays.residual is None else {"residual": arrays.residual})


def in_chunks(case: Case, arrays: Arrays) -> Arrays:
    """The large arrays in four chunks or fewer, cut along or across the rows."""
    is_cut = [(axis in case.axes) == (case.chunks == "split rows") for axis in range(arrays.x.ndim)]
    longest = max(range(arrays.x.ndim), key=lambda axis: is_cut[axis] * case.shape[axis])
    chunks = [-(-n // 4) if axis == longest else n for axis, n in enumerate(case.shape)]
    large = arrays.x, arrays.gate, arrays.where
    x, gate, where = (a if a is None else da.from_array(a, chunks) for a in large)
    return arrays._replace(x=x, gate=gate, where=where)
