import numpy as np
import pytest

import armnorm

from reference import assert_statistics, assert_within_bound
from support import assert_same_bits, normal, parameters

pytestmark = pytest.mark.needs("dask")


@pytest.fixture
def da():
    import dask.array

    return dask.array


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_split_rows_on_two_worker_processes(da):
    from distributed import Client

    x, (weight, bias) = normal((40, 30)), parameters(30)
    lazy = da.from_array(x, chunks=(7, 8))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, processes=True, **options) as client:
        assert len(client.nthreads()) == 2
        assert_same_bits(
            armnorm.dask.layer_norm(lazy, weight, bias).compute(),
            armnorm.layer_norm(x, weight, bias),
        )
        assert_same_bits(
            armnorm.dask.rms_norm(lazy, da.from_array(weight)).compute(),
            armnorm.rms_norm(x, weight),
        )
        assert_within_bound(
            armnorm.dask.lp_normalize(lazy, 1, axis=0).compute(), "l1", x, axis=0, eps=0
        )
        assert not np.allclose(
            lazy.map_blocks(armnorm.rms_norm, dtype=x.dtype).compute(), armnorm.rms_norm(x)
        )


def test_types_axes_and_statistics(da, dtype):
    x = normal((6, 5, 8), dtype)
    lazy = da.from_array(x, chunks=3)
    results = armnorm.dask.layer_norm(lazy, axis=(0, 2), return_stats=True)
    y, mean, inv_std = da.compute(*results)
    assert [(r.shape, r.dtype) for r in results] == [(r.shape, r.dtype) for r in (y, mean, inv_std)]
    assert_within_bound(y, "layer", x, axis=(0, 2))
    assert_statistics("layer", x, (0, 2), mean=mean, inv_std=inv_std)
    assert_statistics("l2", x, norm=armnorm.dask.lp_normalize(lazy, return_norm=True)[1].compute())
    assert armnorm.dask.rms_norm(da.arange(4)).dtype == np.float64


def test_results_are_lazy_and_chunks_stay_bounded(da):
    def never(block):
        raise AssertionError("computed")

    huge = da.ones((10**6, 10**4), chunks=(10**6, 10), dtype="f4").map_blocks(
        never, meta=np.empty((0, 0), "f4")
    )
    y = armnorm.dask.lp_normalize(huge)
    assert y.numblocks[1] == 1
    assert np.prod(y.chunksize) * 4 <= 256 << 20
    for call in (armnorm.layer_norm, armnorm.RMSNorm(np.ones(10**4)), armnorm.paddle.layer_norm):
        with pytest.raises(TypeError, match=r"armnorm\.dask"):
            call(huge)


def test_unknown_sizes_and_refusals(da):
    x = normal((10, 6))
    lazy = da.from_array(x, chunks=3)
    chosen = lazy[lazy[:, 0] > 0]
    assert_same_bits(
        armnorm.dask.rms_norm(chosen, x[0]).compute(), armnorm.rms_norm(x[x[:, 0] > 0], x[0])
    )
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        armnorm.dask.rms_norm(chosen, axis=0)
    with pytest.raises(ValueError, match="weight has shape"):
        armnorm.dask.layer_norm(lazy, np.ones(3))
    with pytest.raises(TypeError, match="complex"):
        armnorm.dask.layer_norm(lazy.astype(complex))
    with pytest.raises(TypeError, match="masked"):
        armnorm.dask.layer_norm(da.ma.masked_less(lazy, 0))
