"""The regions that bench.ort_cycles models: a run of each model that is named, in each way. This
runs in the emulated Python."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from armnorm.onnxruntime import served, session

BEGIN, END = 0x7ACE01, 0x7ACE02

if __name__ == "__main__":
    mark = ctypes.PyDLL(None).close
    for path in map(Path, sys.argv[1:]):
        inputs = dict(np.load(path.with_suffix(".npz")))
        for way, opener, file in (
            ("stock", onnxruntime.InferenceSession, path),
            ("armnorm", session, path),
            ("rewritten", session, path.with_suffix(".rewritten.onnx")),
        ):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            if not file.exists():
                continue
            opened = opener(file, options)
            if way != "stock" and not served(opened):
                continue  # it would be stock's run again
            # A shape's second run plans its memory, and Python needs more to specialise its code.
            for _ in range(2 if path.stat().st_size > 1e6 else 20):
                opened.run(None, inputs)
            print(f"region: {path.stem}: {way}", flush=True)
            mark(BEGIN)
            opened.run(None, inputs)
            mark(END)
