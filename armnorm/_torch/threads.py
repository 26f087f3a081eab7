"""Running a plan on torch's own threads.

After each operation torch's OpenMP threads spin for a while, on the very cores that armnorm's pool
would wake up on. So a patched module gives them the work.
"""

import ctypes
from collections.abc import Callable
from typing import TypeAlias

import torch

from armnorm import _native

Run: TypeAlias = Callable[[bytes, float], int]

_SHARED_FROM = 1 << 16  # elements: two of the runtime's tiles
# GNU's, LLVM's and Intel's OpenMP all have this function. A torch without OpenMP does not spin.
_FUNCTION = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
_PARALLEL = ctypes.cast(_FUNCTION, ctypes.c_void_p).value or 0


def run_for(elements: int) -> Run:
    return _run_on_team if _PARALLEL and elements >= _SHARED_FROM else _native.run


def _run_on_team(call: bytes, eps: float) -> int:
    if (size := torch.get_num_threads()) == 1:
        return _native.run(call, eps)
    return _native.run_on_openmp(call, eps, _PARALLEL, size)
