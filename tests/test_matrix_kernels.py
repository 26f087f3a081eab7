"""matrix_norm_row.c and its twin are the code that runs: a trap in one stops its callers."""

import pytest

from support import run_script

# Each call runs in a child process of its own, whose copy of one kernel starts with a trap.
SCRIPT = """
import ctypes, importlib.util, mmap, os, platform, resource, signal
import numpy as np
import armnorm

library = ctypes.CDLL(importlib.util.find_spec("armnorm._kernels").origin)
x, w = np.float32(np.arange(400).reshape(4, 100) % 7 - 3), np.ones(100, np.float32)
y = np.empty_like(x)

def from_c(name, *arrays):
    addresses = [ctypes.c_void_p(None if a is None else a.ctypes.data) for a in arrays]
    getattr(library, name)(*addresses, ctypes.c_float(1e-5), *map(ctypes.c_size_t, x.shape))

def traps(kernel, call):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGILL), status
        return status != 0
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.close(2)
    address = ctypes.cast(getattr(library, kernel), ctypes.c_void_p).value & ~1  # Thumb's bit
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    assert not ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 7)
    undefined = {"x86_64": "0f0b0f0b", "aarch64": "00000000"}.get(platform.machine(), "fedeffe7")
    ctypes.memmove(address, bytes.fromhex(undefined), 4)
    call()
    os._exit(0)

for backend in ["neon", "scalar"] if platform.machine() == "aarch64" else ["scalar"]:
    armnorm.set_backend(backend)
    layer, rms = f"armnorm_matrix_norm_row_{backend}", f"armnorm_rms_norm_row_{backend}"
    assert traps(layer, lambda: armnorm.matrix_norm_row(x, w, w))
    assert traps(layer, lambda: armnorm.layer_norm(x[0]))
    assert traps(layer, lambda: armnorm.layer_norm(x.reshape(2, 2, 100), w, return_stats=True))
    assert traps(layer, lambda: from_c("armnorm_matrix_norm_row", x, w, None, y, None, None))
    assert traps(rms, lambda: armnorm.rms_norm(x, w))
    assert traps(rms, lambda: from_c("armnorm_rms_norm_row", x, None, y))
    assert not traps(layer, lambda: armnorm.rms_norm(x, w))
    assert not traps(layer, lambda: armnorm.layer_norm(np.float16(x)))
print("reached")
"""


@pytest.mark.needs("linux")
def test_calls_reach_the_matrix_kernels():
    assert run_script(SCRIPT, OPENBLAS_NUM_THREADS="1") == "reached"
