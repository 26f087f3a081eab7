"""Which threads do a patched module's work. There are never more than torch.get_num_threads().

After each operation torch's OpenMP threads spin for a while, on the very cores that armnorm's pool
would wake up on. So a patched module gives the work to them.

But once GNU's OpenMP has started its threads, a forked child hangs when it needs them. So armnorm
starts them only where the module's own forward would have.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import torch

from armnorm._core import native

Run: TypeAlias = Callable[[bytes], int]

_SHARED_FROM = 1 << 16  # elements. The runtime gives a smaller job to one thread.
_TORCH = ctypes.CDLL(torch._C.__file__)  # also finds the functions of the libraries that it loaded
# GNU's, LLVM's and Intel's OpenMP all have this function. It is 0 for a torch without OpenMP.
_PARALLEL = ctypes.cast(getattr(_TORCH, "GOMP_parallel", 0), ctypes.c_void_p).value or 0


def run_for(rows: int, length: int) -> Run:
    """The function that runs a job of this size. torch never gives a single row to its OpenMP
    threads, so a long one goes to armnorm's pool."""
    if rows * length < _SHARED_FROM:
        return native.run
    return partial(_run_on_threads, _PARALLEL if rows > 1 else 0)


def _run_on_threads(parallel: int, call: bytes) -> int:
    return native.run_on_openmp(call, parallel, torch.get_num_threads())


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Keeps torch's operations off the OpenMP threads. torch.set_num_threads(1) will not do, since
    it would also limit threads that start meanwhile, and it starts a thread pool of its own."""
    count = torch.get_num_threads()  # A thread's first call of this sets OpenMP's count.
    # Where torch was built without the library, int stands in as a function that does nothing.
    set_count = _TORCH.omp_set_num_threads if _PARALLEL else int
    set_mkl_count = getattr(_TORCH, "MKL_Set_Num_Threads_Local", int)  # Only x86-64 has MKL.
    set_count(1)
    mkl_count = set_mkl_count(1)
    try:
        yield
    finally:
        set_count(count)
        set_mkl_count(mkl_count)
