"""The Python calls that bench.calls models. This runs in the emulated Python, on its wheel."""

import ctypes
import itertools
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import armnorm
from armnorm import onnx, paddle
from armnorm._core import native
from armnorm._types import Array

PEERS = json.loads(Path(__file__).with_name("peers.json").read_text())["calls"]
BEGIN, END = 0x7ACE01, 0x7ACE02
WARM_UP = 20
mark = ctypes.PyDLL(None).close

# Each is on one row of 768, and is set against the first.
SPELLINGS = [
    "layer_norm(x, w, b)",
    "layer_norm(x, w, b, eps=0)",
    "layer_norm(x, w, b, eps=numpy_scalar)",
    "layer_norm(x, w, b, axis=(1,))",
    "layer_norm(x, w, b, axis=numpy_integer)",
    "layer_norm(x, memory_mapped, b)",
    "layer_norm(x, w, b, out=y)",
    "layer(x)",
    "layer_norm(x, w, numpy_scalar)",
    "layer_norm(x, w, b, return_stats=True)",
    "matrix_norm_row(x, w, b)",
    "add_layer_norm(x, y, w, b)",
    "layer_norm(x, w, b, activation='relu')",
    "gated_rms_norm(x, y, w, norm_before_gate=True)",
    "group_norm(x, 2, w, b)",
    "layer_norm(x, bfloat16, bfloat16)",
    "layer_norm(x, float64, float64)",
    "layer_norm(every_other, w, b)",
    "layer_norm(last_token, w, b)",
    "lp_normalize(x, inf, scale=127, out=int8)",
    "paddle.layer_norm(x, w, b)",
    "onnx.layer_normalization(x, w, b)",
]


def normal(*shape: int, dtype: Any = np.float32) -> Array:
    return (np.random.default_rng(0).standard_normal(shape) + 0.05).astype(dtype)


def announce(label: str) -> None:
    print("region:", label, flush=True)


def beside_peers() -> None:
    """Marked as the peers' calls were."""
    for label in PEERS:
        name, *dtype, shape = label.split()
        x = normal(*map(int, shape.split("x")), dtype=dtype[0] if dtype else np.float32)
        parameters = {"layer_norm": 2, "rms_norm": 1, "lp_normalize": 0}[name]
        function, arguments = getattr(armnorm, name), [x, *[x[0].copy()] * parameters]
        for _ in range(WARM_UP):
            function(*arguments)
        announce(label)
        mark(BEGIN)
        function(*arguments)
        mark(END)


def as_written(label: str, source: str, names: dict[str, Any], before: Any = int) -> None:
    """Compiled from its text, so that it is a call as a program has it, with no wrapper."""
    exec(f"def marked(begin, end):\n mark(begin)\n {source}\n mark(end)", names)
    for _ in range(WARM_UP):
        before()
        names["marked"](-1, -1)
    before()
    announce(label)
    names["marked"](BEGIN, END)


def spellings(folder: str) -> None:
    w, b = normal(768), normal(768)
    np.save(f"{folder}/w.npy", w)
    names = vars(armnorm) | {
        "mark": mark,
        "onnx": onnx,
        "paddle": paddle,
        "inf": np.inf,
        "x": normal(1, 768),
        "y": normal(1, 768),
        "w": w,
        "b": b,
        "layer": armnorm.LayerNorm(w, b),
        "numpy_scalar": np.float32(1e-5),
        "numpy_integer": np.int64(1),
        "memory_mapped": np.load(f"{folder}/w.npy", mmap_mode="r"),
        "bfloat16": w.astype(ml_dtypes.bfloat16),
        "float64": w.astype(float),
        "every_other": normal(1, 2 * 768)[:, ::2],
        "last_token": normal(1, 9, 768)[:, -1:],
        "int8": np.empty((1, 768), np.int8),
    }
    region = partial(as_written, names=names)
    for source in SPELLINGS:
        region(source, source)
    region("the first, on a shape not seen before", SPELLINGS[0], before=native.cache.clear)
    region("the markers alone", "pass")


def integers() -> None:
    """Each call, and then the same with NumPy's conversion first."""
    for given in ("int8", "uint8", "int16", "int32", "int64"):
        x = np.random.default_rng(0).integers(
            0 if given == "uint8" else -100, 100, (32, 128), given
        )
        names = {"mark": mark, "layer_norm": armnorm.layer_norm, "x": x}
        for result, axis in itertools.product(("float32", "float64"), (1, 0)):
            label = f"{given} {result} {axis}"
            as_written(label, f"layer_norm(x, axis={axis}, dtype={result!r})", names)
            as_written(f"{label} astype", f"layer_norm(x.astype({result!r}), axis={axis})", names)


if __name__ == "__main__":
    assert armnorm.get_backend() == "neon"
    armnorm.set_num_threads(1)
    if sys.argv[1:] == ["integers"]:
        integers()
    else:
        beside_peers()
        with tempfile.TemporaryDirectory() as folder:
            spellings(folder)
