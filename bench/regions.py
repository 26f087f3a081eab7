"""The regions that bench.cycles models. This runs in the emulated Python, on its wheel."""

import ctypes
import importlib.util
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import armnorm
from armnorm._types import Array

PEERS = json.loads(Path(__file__).with_name("peers.json").read_text())
BEGIN, END = 0x7ACE01, 0x7ACE02


def normal(shape: str, mean: float = 0.05, dtype: Any = np.float32) -> Array:
    rows, columns = map(int, shape.split("x"))
    return (np.random.default_rng(0).standard_normal((rows, columns)) + mean).astype(dtype)


def announce(label: str) -> None:
    print("region:", label, flush=True)


def kernels(marked_calls: str) -> None:
    extension = importlib.util.find_spec("armnorm._kernels")
    assert extension is not None
    shipped, marked = ctypes.CDLL(extension.origin), ctypes.CDLL(marked_calls)
    cases = {
        f"{name} {shape}": normal(shape)
        for name in ("layer_norm", "rms_norm")
        for shape in PEERS[name]
    }
    cases["layer_norm 8x768, mean/std = 3"] = normal("8x768", 3)
    cases["layer_norm 8x768, mean/std = 1000"] = normal("8x768", 1000)
    cases["layer_norm 8x768, constant rows"] = np.full((8, 768), 1234.567, np.float32)
    cases["layer_norm 8x768, zero rows"] = np.zeros((8, 768), np.float32)

    for label, x in cases.items():
        scale, bias, y = normal(f"1x{x.shape[1]}"), normal(f"1x{x.shape[1]}"), np.empty_like(x)
        if label.startswith("layer_norm"):
            call = partial(marked.marked_layer_norm, shipped.armnorm_matrix_norm_row)
            arrays = [x, scale, bias, y, *np.empty((2, len(x)), np.float32)]
        else:
            call, arrays = (
                partial(marked.marked_rms_norm, shipped.armnorm_rms_norm_row),
                [x, scale, y],
            )
        announce(label)
        call(*(array.ctypes for array in arrays), *map(ctypes.c_size_t, x.shape))


def calls() -> None:
    mark = ctypes.PyDLL(None).close
    for label in PEERS["calls"]:
        name, *dtype, shape = label.split()
        x = normal(shape, dtype=dtype[0] if dtype else np.float32)
        parameters = {"layer_norm": 2, "rms_norm": 1, "lp_normalize": 0}[name]
        function, arguments = getattr(armnorm, name), [x, *[x[0].copy()] * parameters]
        for _ in range(20):
            function(*arguments)
        announce(f"call {label}")
        mark(BEGIN)
        function(*arguments)
        mark(END)


if __name__ == "__main__":
    assert armnorm.get_backend() == "neon"
    armnorm.set_num_threads(1)
    kernels(sys.argv[1])
    if "--calls" in sys.argv:
        calls()
