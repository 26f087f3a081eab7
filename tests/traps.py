"""The start of a script whose `traps(kernel, call)` tells whether a call reaches a kernel."""

# Each call runs in a child process of its own, whose copy of the kernel starts with a trap.
TRAPS = """
import ctypes, importlib.util, mmap, os, resource, signal, sysconfig
import numpy as np
import armnorm

machine = sysconfig.get_config_var("MULTIARCH").split("-")[0]
library = ctypes.CDLL(importlib.util.find_spec("armnorm._kernels").origin)
x, w = np.float32(np.arange(800).reshape(4, 200) % 7 - 3), np.ones(200, np.float32)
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
    undefined = {"x86_64": "0f0b0f0b", "aarch64": "00000000"}.get(machine, "fedeffe7")
    ctypes.memmove(address, bytes.fromhex(undefined), 4)
    call()
    os._exit(0)
"""
