"""The C library as Python sees it: the extension's functions, constants and job."""

import itertools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from armnorm import _kernels
from armnorm._kernels import ffi, lib


def constant(name: str) -> int:
    """The value of ARMNORM_<NAME> in armnorm.h."""
    return cast(int, getattr(lib, f"ARMNORM_{name.upper()}"))


LAYER_NORM: int = constant("layer_norm")
RMS_NORM: int = constant("rms_norm")
LP_NORMS = {1: constant("l1_norm"), 2: constant("l2_norm"), np.inf: constant("max_norm")}
ACTIVATIONS = {
    name: constant(name or "no_activation") for name in ("relu", "silu", "gelu", "gelu_tanh", None)
}
NO_OVERLAP = constant("no_overlap")
MAX_THREADS: int = lib.MAX_THREADS

_JOB = ffi.typeof("struct armnorm_job")
# The roles that an array can have in a job, each with the offset of its field.
ROLES: dict[str, int] = {
    name: field.offset
    for name, field in _JOB.fields
    if field.type is ffi.typeof("struct armnorm_array")
}

# csrc/python/ describes these.
if lib.armnorm_complete_module(id(_kernels)):
    raise ImportError(f"this armnorm cannot find the C interface of NumPy {np.__version__}")
cache: dict[bytes, Any] = _kernels.cache
prepare: Callable[..., tuple[object, bytes]] = _kernels.prepare
bind: Callable[..., Any] = _kernels.bind
bind_trusted: Callable[..., Any] = _kernels.bind_trusted
check_guards: Callable[[tuple[Any, ...], object, object], Any] = _kernels.check_guards
stride_pattern: Callable[[object], bytes | None] = _kernels.stride_pattern
tensor: Callable[[object], tuple[Any, ...] | None] = _kernels.tensor
run: Callable[[bytes], int] = lib.armnorm_python_run
run_on_openmp: Callable[[bytes, int, int], int] = lib.armnorm_python_run_on_openmp
usable_cpus: Callable[[], int] = lib.armnorm_usable_cpus
use_backend: Callable[[int], None] = lib.armnorm_use_backend
get_threads: Callable[[], int] = lib.armnorm_get_threads
set_threads: Callable[[int], None] = lib.armnorm_set_threads


class _TypeCodes(dict[Any, int]):
    """enum armnorm_type, by dtype."""

    def __missing__(self, dtype: np.dtype[Any]) -> int:
        code = constant(dtype.name if dtype.kind in "biu" else dtype.type.__name__)
        return self.setdefault(dtype, code if dtype.isnative else code + constant("swapped"))


TYPE_CODES = _TypeCodes()


_JOB_POINTER, _JOB_SIZE = ffi.typeof("struct armnorm_job *"), ffi.sizeof(_JOB)


def pack_job(fields: dict[str, Any]) -> bytes:
    """A struct armnorm_job that has these fields set, and zeros in the others."""
    return cast(bytes, ffi.buffer(ffi.new(_JOB_POINTER, {"size": _JOB_SIZE, **fields}))[:])


def backend_names() -> list[str]:
    names = map(lib.armnorm_backend_name, itertools.count())
    return [ffi.string(name).decode() for name in itertools.takewhile(bool, names)]


def current_backend_name() -> str:
    return str(ffi.string(lib.armnorm_current_backend_name()).decode())


def why_no_neon() -> str | None:
    reason = lib.armnorm_why_no_neon()
    return str(ffi.string(reason).decode()) if reason else None


def _check_array_fields() -> None:
    """The C side reads NumPy's objects without its headers. No other layout may pass unnoticed."""
    array, scalar = np.empty((3, 5), ">f4"), np.float64(2.5)
    key = memoryview(bind(None, 0.0, x=array).key).cast("P").tolist()
    data = ffi.cast("uintptr_t *", id(array) + object.__basicsize__)[0]
    value = ffi.cast("double *", id(scalar) + object.__basicsize__)[0]
    flags = 2 << 16 | 4 << 10 | 1 << 8 | ord(">")  # as put_view in key.c packs them
    if [data, value, *key[-4:]] != [array.ctypes.data, 2.5, flags, id(np.float32), 3, 5]:
        raise ImportError(f"this armnorm cannot read the arrays of NumPy {np.__version__}")


_check_array_fields()
