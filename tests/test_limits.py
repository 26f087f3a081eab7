"""Memory on Python's side. tests/c/scratch.c bounds the C side's, and test_slow.py the sum."""

import tracemalloc

import numpy as np
import pytest

import armnorm

from support import run_script

CASES = {
    "in place": lambda x, y: armnorm.lp_normalize(x, out=x),
    "into another type": lambda x, y: armnorm.lp_normalize(x, out=y),
    "strided": lambda x, y: armnorm.layer_norm(x[:, ::2], out=y[:, ::2]),
    "interleaved with its output": lambda x, y: armnorm.rms_norm(x[:, :100], out=x[:, 100:200]),
    "swapped": lambda x, y: armnorm.rms_norm(x.view(">f2"), out=y),
    "integers": lambda x, y: armnorm.rms_norm(x.view("i2"), out=y),
    "columns": lambda x, y: armnorm.lp_normalize(x, axis=0, out=x),
    "swapped columns in place": lambda x, y: armnorm.lp_normalize(x.view(">f2"), axis=0, out=x),
    "a mask": lambda x, y: armnorm.standardize(x, axis=1, where=x.view("i2"), out=y),
    "a broadcast mask": lambda x, y: armnorm.standardize(x, axis=0, where=x[:, :1] > 0, out=x),
    "NaN left out": lambda x, y: armnorm.standardize(x, axis=None, nan_policy="omit", out=x),
    "add": lambda x, y: armnorm.add_rms_norm(x[:, ::-1], x[:, ::-1], out=y, sum_out=x[:, ::-1]),
}


@pytest.mark.parametrize("case", CASES)
def test_no_array_is_copied(case):
    x, y = np.ones((1000, 384), np.float16), np.empty((1000, 384), np.float32)
    tracemalloc.start()
    CASES[case](x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.needs("linux")
def test_a_result_that_cannot_be_allocated():
    run_script("""
    import resource, sys, numpy as np, armnorm
    resource.setrlimit(resource.RLIMIT_AS, (2**31 - 1, 2**31 - 1))
    rows = 2**38 if sys.maxsize > 2**32 else 2**27
    views = [np.broadcast_to(np.int8(1), (size, 8)) for size in (rows, sys.maxsize // 8)]
    if sys.maxsize > 2**32:
        views.append(np.broadcast_to(np.ones(8, np.float32), (rows, 8)))
    for x in views:
        for call in (
            armnorm.layer_norm, armnorm.matrix_norm_row, armnorm.instance_norm,
            armnorm.lp_normalize, armnorm.RMSNorm(np.ones(8)), armnorm.paddle.layer_norm,
            lambda x: armnorm.add_rms_norm(x, x),
            lambda x: armnorm.onnx.layer_normalization(x, np.int8(1)),
        ):
            try:
                call(x)
            except MemoryError:
                continue
            sys.exit("no MemoryError")
    """)
