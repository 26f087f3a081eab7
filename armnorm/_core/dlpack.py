"""Other libraries' arrays as NumPy views, through DLPack.

np.from_dlpack will not do. It refuses bfloat16, and a module's parameters even under
torch.no_grad(). On NumPy 1 its result is never writable.
"""

import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from armnorm._core import native
from armnorm._core.types import FOREIGN_BFLOAT16, Array, DType

# By DLPack's kind and bits.
_TYPES: dict[tuple[int, int], DType] = {
    **{(0, 8 * size): np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{(1, 8 * size): np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
    **{(2, 8 * size): np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{(5, 8 * size): np.dtype(f"c{size}") for size in (8, 16)},  # to be refused by name
    (4, 16): FOREIGN_BFLOAT16,
    (6, 8): np.dtype(bool),
}
_TYPE_STRINGS = {code: dtype.str for code, dtype in _TYPES.items()}
_CPU, _METAL = 1, 8
_IN_CPU_MEMORY = (_CPU, 3, 11)  # the last two are CUDA's and ROCm's pinned memory
_DEVICES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA", 14: "oneAPI"}


def is_exporter(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") or type(value).__name__ == "PyCapsule"


def is_torch_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def announce_write(outputs: Iterable[Any]) -> None:
    """Tells autograd that these will be written. It would otherwise compute gradients from the new
    values of a tensor that it has saved."""
    for output in outputs:
        if is_torch_tensor(output) and not output.is_inference():
            autograd = sys.modules["torch"].autograd
            dual = autograd.forward_ad
            if dual._current_level >= 0 and dual.unpack_dual(output).tangent is not None:
                raise RuntimeError(
                    "an output has a forward-mode gradient, which armnorm cannot update; "
                    "pass a tensor without one, as detach() gives"
                )
            autograd.graph.increment_version(output)


def view(name: str, value: Any, writing: bool = False) -> Array:
    """The exporter's own memory. Only an input that DLPack cannot describe may be copied."""
    exported = value
    if is_torch_tensor(value):
        exported = _plain_tensor(name, value, writing)
    elif hasattr(value, "__dlpack__"):
        on_metal = _check_device(name, value, also=_METAL) == _METAL
        try:
            exported = _export(value, on_metal)
        except Exception as error:  # each library refuses in its own way
            if hasattr(value, "__array__") and not writing:
                return np.asarray(value)
            raise _unreadable(name, value, error) from error
    found = native.tensor(exported)
    if found is None:
        raise TypeError(
            f"{name} is a {_kind(value)} whose values are not laid out in the CPU's memory"
        )

    address, writable, (kind, bits, lanes), shape, strides = found
    if writing and not writable:
        raise ValueError(
            f"{name} is a {_kind(value)} that is read-only, or does not say through DLPack 1.0 "
            "that it may be written; pass a NumPy array"
        )
    dtype = _TYPES.get((kind, bits)) if lanes == 1 else None
    if dtype is None:
        named = getattr(value, "dtype", f"DLPack's kind {kind} of {bits} bits")
        raise TypeError(f"{name} has dtype {named}; convert it to float32 or a 16-bit float first")
    if not address:
        return np.empty(shape, dtype)  # it has no elements
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": _TYPE_STRINGS[kind, bits],
        "shape": shape,
        "strides": strides,
    }
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=(value, exported)))
    return array.view(dtype) if dtype is FOREIGN_BFLOAT16 else array  # no string names that type


def _kind(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _unreadable(name: str, value: object, error: Exception) -> TypeError:
    return TypeError(f"{name} is a {_kind(value)} that cannot be read: {error}")


def _check_device(name: str, value: Any, also: int = _CPU) -> int:
    try:
        device = int(value.__dlpack_device__()[0]) if hasattr(value, "__dlpack_device__") else _CPU
    except Exception:  # DLPack has no number for torch's "meta", for one
        device = int(getattr(getattr(value, "device", None), "type", "cpu") == "cpu")
    if device not in (*_IN_CPU_MEMORY, also):
        where = getattr(value, "device", None) or _DEVICES.get(device, f"number {device}")
        raise TypeError(
            f"{name} is on the device {where}, and armnorm runs on the CPU; "
            f"move it there first, as with {name}.cpu()"
        )
    return device


def _plain_tensor(name: str, value: Any, writing: bool) -> Any:
    """The tensor without its graph and its lazy negation, which DLPack would refuse or lose."""
    if "strided" not in str(value.layout) or value.is_nested:
        kind = "nested tensor" if value.is_nested else f"sparse or opaque tensor ({value.layout})"
        raise TypeError(f"{name} is a {kind}; pass a dense one, as with {name}.to_dense()")
    if writing and value.is_neg():
        raise TypeError(f"{name} is a negated view; pass a tensor that holds its own values")
    _check_device(name, value)
    if value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise RuntimeError(
            f"{name} requires gradients, and armnorm computes none; call armnorm under "
            f"torch.no_grad(), or pass {name}.detach()"
        )
    try:
        plain = value.detach().resolve_conj().resolve_neg()
        if not native.tensor(plain):
            plain.__dlpack__()  # which says why
    except Exception as error:
        raise _unreadable(name, value, error) from error
    return plain


def _export(value: Any, on_metal: bool) -> object:
    """MLX calls its memory Metal's, but the CPU shares it. Newer releases give the CPU's address on
    request, and older ones, which take no arguments, always do."""
    try:
        return value.__dlpack__(max_version=(1, 0), **{"dl_device": (_CPU, 0)} if on_metal else {})
    except TypeError:
        return value.__dlpack__()
