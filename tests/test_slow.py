"""The cases that need gigabytes: make test-slow."""

import numpy as np
import pytest

import armnorm

from reference import assert_within_bound
from support import assert_same_bits, normal, run_script

pytestmark = pytest.mark.slow


def test_long_sums(backend, dtype):
    right = np.float64(2**-12.5).astype(dtype).astype(float)
    for x, axis in [
        (np.ones(1 << 25, dtype), 0),
        (np.ones((1 << 25, 1), dtype), 0),
        (np.ones((1 << 25, 2), dtype), 0),
    ]:
        armnorm.lp_normalize(x, axis=axis, out=x)
        bits = x.view(f"u{x.itemsize}")
        assert bits.min() == bits.max()
        np.testing.assert_allclose(
            float(x.flat[0]), right, 2.0**-50 if x.itemsize == 8 else 2.0**-21
        )


@pytest.mark.parametrize("threads", [1, 2])
def test_over_2_to_the_31_elements_in_place(backend, threads):
    armnorm.set_num_threads(threads)
    rows = normal((7, 1024), np.float16)
    x = np.empty(((1 << 21) + 9, 1024), np.float16)
    x[:], x[-7:] = rows[0], rows
    armnorm.layer_norm(x, out=x)
    assert_within_bound(x[-7:], "layer", rows)
    assert_same_bits(x[[0, 1 << 20, -8]], x[[-7] * 3])


def test_one_row_and_columns_of_over_2_to_the_31_elements():
    x = np.ones(((1 << 21) + 9, 1024), np.float16)
    x[-1] = -2
    armnorm.rms_norm(x, axis=(0, 1), eps=0, out=x)
    assert x[[0, -2, -1], -1].tolist() == [1, 1, -2]
    x[-1] = 2048
    armnorm.rms_norm(x, axis=0, eps=0, out=x)
    np.testing.assert_allclose(x[[0, -1], -1], np.array([1, 2048]) / 3**0.5, 1e-3)


def test_a_million_row_table_needs_no_memory_of_its_own(tmp_path):
    run_script(f"""
    import re, numpy as np, armnorm
    def peak():
        return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
    table = np.lib.format.open_memmap("{tmp_path}/t.npy", "w+", np.float16, (1_000_000, 384))
    wide = np.ones(table.shape, np.float32)
    table[:] = 3
    before = peak()
    armnorm.lp_normalize(table, out=wide)
    assert abs(wide[-1, -1] * 384**0.5 - 1) < 1e-6
    armnorm.lp_normalize(table, out=table)
    assert table[-1, -1] == np.float16(384**-0.5)
    armnorm.lp_normalize(table, axis=0, out=wide)
    assert abs(wide[-1, -1] - 1e-3) < 1e-8
    assert peak() - before < 16 << 20
    """)
    (tmp_path / "t.npy").unlink()
