"""What a user could write in place of armnorm's one call.

A module, a node or a Dask array is part of a larger program, so its peer is what that program would
do without armnorm. A direct call has all the peers: NumPy, torch, ONNX Runtime, bottleneck, and
armnorm itself in two steps.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch

from bench.gaps import formulas, hosts
from bench.gaps.arrays import Arrays, to_tensor, view_as_tensor
from bench.gaps.cases import Case
from bench.gaps.interfaces import Call, direct

_NOT_IN_TORCH = ("reversed", "byte-swapped", "unaligned")  # layouts that no tensor can have
_PLAIN_FUNCTIONS = {
    "layer": "layer_norm",
    "rms": "rms_norm",
    "lp": "lp_normalize",
    "group": "group_norm",
    "instance": "instance_norm",
}


def peers_for(case: Case, arrays: Arrays) -> dict[str, Call]:
    match case.interface:
        case "patch":
            return {"torch": partial(hosts.module_for(case, arrays), to_tensor(arrays.x))}
        case "onnxruntime":
            return _onnxruntime(case, arrays)
        case "dask":
            lazy = in_numpy(case, hosts.in_chunks(case, arrays))
            return {"Dask": lambda: lazy().compute()}
    found = {"NumPy": in_numpy(case, arrays)}
    for peers in (_torch, _onnxruntime, _bottleneck, _two_steps):
        found |= peers(case, arrays)
    if case.interface == "tensors":
        found |= {name: _from_tensors(arrays, found[name]) for name in found if "torch" not in name}
    return found


def _from_tensors(arrays: Arrays, call: Call) -> Call:
    """A program that holds tensors must ask each for its array, before NumPy can have it."""
    tensors = [torch.empty(1) for array in arrays if array is not None]

    def run() -> Any:
        for tensor in tensors:
            tensor.numpy()
        return call()

    return run


def in_numpy(case: Case, arrays: Arrays) -> Call:
    return formulas.whole(case, np, arrays, formulas.spelled_out(case, np, arrays))


def _torch(case: Case, arrays: Arrays) -> dict[str, Call]:
    def call(is_spelled_out: bool) -> Call:
        tensors = arrays._replace(out=None).converted(to_tensor)
        if is_spelled_out:
            return formulas.whole(case, torch, tensors, formulas.spelled_out(case, torch, tensors))
        return formulas.whole(case, torch, tensors, formulas.in_torch(case, tensors))

    has_function = not (case.missing or case.ddof)
    if case.layout in _NOT_IN_TORCH:  # The copy is part of the time.
        return {"torch": lambda: call(not has_function)()}
    return {"torch, spelled out": call(True)} | ({"torch": call(False)} if has_function else {})


def _bottleneck(case: Case, arrays: Arrays) -> dict[str, Call]:
    if case.function != "standardize" or 1 < len(case.axes) < len(case.shape):
        return {}
    return {"bottleneck": formulas.whole(case, np, arrays, formulas.in_bottleneck(case, arrays))}


def _onnxruntime(case: Case, arrays: Arrays) -> dict[str, Call]:
    if hosts.fits_a_node(case):
        with suppress(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented):
            session = hosts.session_for(case, arrays, onnxruntime.InferenceSession)
            return {"ONNX Runtime": partial(session.run, None, hosts.feeds_for(arrays))}
    return {}


def _two_steps(case: Case, arrays: Arrays) -> dict[str, Call]:
    """armnorm's plainest call, with a copy or another library doing the rest."""
    is_unusual = bool(case.parameter_kind)
    name = "standardize" if case.missing or case.ddof else _PLAIN_FUNCTIONS[case.norm]
    plain = replace(case, interface="numpy", function=name, result_type="", statistics=False)
    plain = replace(plain, activation="", gate="", gate_activation="", residual="")
    given = arrays._replace(residual=None, gate=None, out=None)
    prepared = direct(plain, given._replace(weight=None, bias=None) if is_unusual else given)
    function, (_, *arguments), options = prepared.func, prepared.args, prepared.keywords

    def norm(x: Any) -> Any:
        return function(x, *arguments, **options)

    def then(library: Any, given: Arrays, core: formulas.Norm) -> Call:
        rest = (lambda x: formulas.affine(given, core(x))) if is_unusual else core
        return formulas.whole(case, library, given, rest)

    found = {}
    others = case.activation, case.gate, case.residual, case.result_type, "float" not in case.dtype
    if any(others) or is_unusual:
        found["armnorm and NumPy"] = then(np, arrays, norm)
        if case.layout not in _NOT_IN_TORCH:
            tensors = arrays.converted(to_tensor)
            found["armnorm and torch"] = then(torch, tensors, lambda x: view_as_tensor(norm(x)))
    if case.layout != "C order" or not (case.groups or case.is_trailing):
        rows = () if case.groups else case.axes
        order = sorted(range(len(case.shape)), key=lambda axis: axis in rows)
        back = np.argsort(order).tolist()

        def norm_of_a_copy(x: Any) -> Any:
            copy = x.transpose(order).astype(x.dtype.newbyteorder("="), order="C")
            return norm(copy.transpose(back))

        found["a copy and armnorm"] = then(np, arrays, norm_of_a_copy)
    return found
