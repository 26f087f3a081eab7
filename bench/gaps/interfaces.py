"""armnorm's call for a case, through each of its interfaces."""

import re
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from cffi import FFI

import armnorm
from armnorm import _kernels
from bench.gaps import hosts
from bench.gaps.arrays import Arrays, as_given, in_groups, to_tensor
from bench.gaps.cases import Case
from bench.gaps.formulas import EPS, fill_for

Call = Callable[[], Any]


class NotServed(Exception):
    """Says why a case has nothing to compare, as when armnorm leaves it to its host."""


def call_for(case: Case, arrays: Arrays) -> Call:
    """The call returns y, or a sequence that starts with y."""
    match case.interface:
        case "numpy":
            return direct(case, arrays)
        case "tensors":
            return direct(case, arrays.converted(to_tensor))
        case "patch":
            module, x = hosts.module_for(case, arrays), to_tensor(arrays.x)
            report = armnorm.torch.patch(module)
            module(x)
            if not any(calls.served for calls in report.calls.values()):
                raise NotServed(str(report).splitlines()[-1].partition(": ")[2])
            return partial(module, x)
        case "onnxruntime":
            session = hosts.session_for(case, arrays, armnorm.onnxruntime.session)
            if not armnorm.onnxruntime.served(session):
                raise NotServed("the session serves no node")
            return partial(session.run, None, hosts.feeds_for(arrays))
        case "dask":
            lazy = direct(case, hosts.in_chunks(case, arrays), armnorm.dask)
            return lambda: (lazy()[0] if case.statistics else lazy()).compute()
    return _in_c(case, arrays)


def direct(case: Case, arrays: Arrays, home: Any = armnorm) -> "partial[Any]":
    """One of the Python functions or layers. x is the call's first argument."""
    function = attrgetter(case.function)(home)
    parameters = [as_given(case, p) for p in (arrays.weight, arrays.bias) if p is not None]
    others = [array for array in (arrays.residual, arrays.gate) if array is not None]
    options: dict[str, Any] = {
        "activation": case.activation or None,
        "norm_before_gate": case.gate == "after" if case.gate else None,
        "gate_activation": case.gate_activation or None,
        "p": case.p or None,
        "scale": case.scale or None,
        "return_norm" if case.norm == "lp" else "return_stats": case.statistics or None,
        "out": arrays.out,
        "dtype": case.result_type if case.result_type and arrays.out is None else None,
    }
    if case.function in ("LayerNorm", "RMSNorm"):
        function, parameters = function(*parameters), []
    elif case.function == "standardize":
        options |= {"axis": case.axes, "eps": EPS, "ddof": case.ddof, "fill": fill_for(case)}
        options |= {"where": arrays.where, "nan_policy": "omit" if case.missing == "NaN" else None}
    elif case.function == "paddle.layer_norm":
        options["begin_norm_axis"] = case.axes[0]
    elif case.function == "onnx.group_normalization":
        options["num_groups"] = case.groups
    elif case.norm == "group":
        others = [case.groups]
    elif not case.groups and case.axes != (len(case.shape) - 1,):
        is_one = len(case.axes) == 1 or case.function.startswith("onnx")
        options["axis"] = case.axes[0] if is_one else case.axes
    given = {name: value for name, value in options.items() if value is not None}
    return partial(function, arrays.x, *others, *parameters, **given)


@cache
def _c_library() -> tuple[Any, Any]:
    """The extension exports the functions of armnorm.h. cffi's call of one is part of the time."""
    header = (Path(armnorm.get_include()) / "armnorm.h").read_text()
    header = re.sub(r"(?s)#ifdef __cplusplus.*?#endif", "", header)
    ffi = FFI()
    ffi.cdef(re.sub(r"(?m)^#.*|ARMNORM_API|__attribute__\(\(.*?\)\)\)", "", header))
    return ffi, ffi.dlopen(_kernels.__file__)


def _in_c(case: Case, arrays: Arrays) -> Call:
    ffi, library = _c_library()

    def constant(name: str) -> int:
        return int(getattr(library, f"ARMNORM_{name.upper()}"))

    def pointer(array: Any) -> Any:
        return ffi.NULL if array is None else ffi.cast("void *", array.ctypes.data)

    x, weight, bias, y = map(pointer, (arrays.x, arrays.weight, arrays.bias, arrays.out))
    if case.function.startswith("armnorm_"):
        pointers = (x, weight, y) if case.norm == "rms" else (x, weight, bias, y, *[ffi.NULL] * 2)
        short = partial(getattr(library, case.function), *pointers, EPS, *case.shape)
        return lambda: short() or arrays.out

    named = {"y" if name == "out" else name: array for name, array in arrays._asdict().items()}
    if case.scale:
        named["weight"] = np.full([1] * len(case.shape), case.scale, np.float32)
    if case.residual:
        total = "float32" if case.residual != case.dtype else case.float_type
        named["total"] = np.zeros_like(arrays.x, total)
    views = {name: in_groups(case, array) for name, array in named.items() if array is not None}
    shape = views["x"].shape
    if case.statistics:
        per_row = [1 if axis in case.axes else n for axis, n in enumerate(shape)]
        views["spread"] = np.zeros(per_row, np.float32)
    lp_norm = {1: "l1", 2: "l2"}.get(int(min(case.p, 3)), "max")
    fields = {
        "size": ffi.sizeof("struct armnorm_job"),
        "operation": constant({"rms": "rms", "lp": lp_norm}.get(case.norm, "layer") + "_norm"),
        "rank": len(shape),
        "shape": ffi.new("size_t[]", shape),
        "axes": sum(1 << axis for axis in case.axes),
        "eps": EPS,
        "activation": constant(case.activation or "no_activation"),
        "norm_before_gate": case.gate == "after",
    }
    if case.gate_activation:
        fields["gate_activation"] = constant(f"gate_{case.gate_activation}")
    if case.function == "standardize":
        fields |= {"operation": constant("standardize"), "omit_nan": case.missing == "NaN"}
        fields |= {"ddof": case.ddof, "fill": fill_for(case)}
    for name, view in views.items():
        strides = ffi.new("ptrdiff_t[]", np.broadcast_to(view, shape).strides)
        swapped = 0 if view.dtype.isnative else constant("swapped")
        fields[name] = pointer(view), constant(view.dtype.name) + swapped, strides
    job = ffi.new("struct armnorm_job *", fields)

    def run(keep_alive: object = (fields, views)) -> Any:
        if status := library.armnorm_run(job):
            raise ValueError(ffi.string(library.armnorm_status_message(status)))
        return arrays.out

    return run
