"""matrix_norm_row.c and its twin are the code that runs: a trap in one stops its callers."""

import pytest

from support import run_script
from traps import TRAPS

CALLS = """
for backend in ["neon", "scalar"] if machine == "aarch64" else ["scalar"]:
    armnorm.set_backend(backend)
    layer, rms = f"armnorm_matrix_norm_row_{backend}", f"armnorm_rms_norm_row_{backend}"
    assert traps(layer, lambda: armnorm.matrix_norm_row(x, w, w))
    assert traps(layer, lambda: armnorm.layer_norm(x[0]))
    assert traps(layer, lambda: armnorm.layer_norm(x.reshape(2, 2, 200), w, return_stats=True))
    assert traps(layer, lambda: from_c("armnorm_matrix_norm_row", x, w, None, y, None, None))
    assert traps(rms, lambda: armnorm.rms_norm(x, w))
    assert traps(rms, lambda: from_c("armnorm_rms_norm_row", x, None, y))
    assert not traps(layer, lambda: armnorm.rms_norm(x, w))
    assert not traps(layer, lambda: armnorm.layer_norm(np.float16(x)))
print("reached")
"""


@pytest.mark.needs("linux")
def test_calls_reach_the_matrix_kernels():
    assert run_script(TRAPS + CALLS, OPENBLAS_NUM_THREADS="1") == "reached"
