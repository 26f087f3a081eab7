import signal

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


@pytest.fixture
def _time_limit():
    """A cluster that cannot start its workers, as on a crowded machine, waits for ever."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the cluster did not answer"))
    signal.alarm(180)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.usefixtures("_time_limit")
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
    assert 64 << 20 < np.prod(y.chunksize) * 4 <= 128 << 20
    for call in (armnorm.layer_norm, armnorm.RMSNorm(np.ones(10**4)), armnorm.paddle.layer_norm):
        with pytest.raises(TypeError, match=r"armnorm\.dask"):
            call(huge)


def test_unknown_sizes_and_refusals(da):
    x = normal((10, 6))
    lazy = da.from_array(x, chunks=3)
    chosen = lazy[lazy[:, 0] > 0]
    with pytest.warns(da.PerformanceWarning, match="2 times .*compute_chunk_sizes") as caught:
        y = armnorm.dask.rms_norm(chosen, x[0])
    assert caught[0].filename == __file__
    assert_same_bits(y.compute(), armnorm.rms_norm(x[x[:, 0] > 0], x[0]))
    assert_same_bits(armnorm.dask.rms_norm(y).compute(), armnorm.rms_norm(y.compute()))  # no growth
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        armnorm.dask.rms_norm(chosen, axis=0)
    with pytest.raises(TypeError, match="bias is the Python number"):
        armnorm.dask.rms_norm(lazy, x[0], 1e-6)
    with pytest.raises(ValueError, match="all 3 dimensions"):
        armnorm.dask.rms_norm(da.ones((4, 4, 4)), da.ones((4, 1)), axis=(0, 1))
    with pytest.raises(ValueError, match="weight has shape"):
        armnorm.dask.layer_norm(lazy, np.ones(3))
    with pytest.raises(TypeError, match="complex"):
        armnorm.dask.layer_norm(lazy.astype(complex))
    with pytest.raises(TypeError, match="masked"):
        armnorm.dask.layer_norm(da.ma.masked_less(lazy, 0))
    with pytest.raises(ValueError, match="bias has shape"):
        armnorm.dask.rms_norm(lazy, None, da.ones((3, 6)))
    with pytest.raises(TypeError, match="dtype is int32"):
        armnorm.dask.rms_norm(lazy, dtype=np.int32)
    with pytest.raises(ValueError, match="scale must be finite"):
        armnorm.dask.lp_normalize(lazy, scale=np.nan)


@pytest.mark.parametrize(
    ("shape", "chunks", "given", "wanted"),
    [
        ((10**6, 384), (20000, 384), "u1", None),
        ((10**6, 384), (200000, 10), "u1", None),
        ((10**6, 384), (10000, 384), "f2", "f8"),
        ((10**6, 384), (200000, 10), "f4", "i1"),
        ((300, 400, 384), (100, 200, 384), "u1", None),
    ],
)
def test_chunks_are_sized_by_the_wider_of_x_and_the_result(da, shape, chunks, given, wanted):
    import dask

    x = da.ones(shape, chunks=chunks, dtype=given)
    with dask.config.set({"array.chunk-size": "8MiB"}):
        y = armnorm.dask.layer_norm(x, dtype=wanted)
    assert 4 << 20 < np.prod(y.chunksize) * max(x.itemsize, y.itemsize) <= 8 << 20


def test_chunks_that_do_not_grow_are_the_callers_choice(da):
    x = da.ones((10**6, 384), chunks=(10**6 // 2, 384), dtype="f4")
    assert armnorm.dask.rms_norm(x).chunks == x.chunks


@pytest.mark.parametrize(
    "chunks", [((2, 2), (0, 0)), ((0, 0), (0, 0)), ((0, 0), (2, 2)), ((0, 0),)]
)
def test_empty_arrays_in_several_chunks(da, chunks):
    x = da.zeros(tuple(map(sum, chunks)), chunks=chunks)
    found = da.compute(*armnorm.dask.layer_norm(x, return_stats=True))
    found += da.compute(*armnorm.dask.lp_normalize(x, return_norm=True))
    x = x.compute()
    wanted = armnorm.layer_norm(x, return_stats=True) + armnorm.lp_normalize(x, return_norm=True)
    for ours, theirs in zip(found, wanted, strict=True):
        assert_same_bits(ours, theirs)


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("shape", [(), (8,), (1, 8), (5, 1), (5, 8), (6, 1, 8), (6, 5, 8)], ids=str)
def test_parameters_that_broadcast(da, shape, lazily):
    x, (weight, bias) = normal((6, 5, 8)), map(np.array, parameters(shape))
    given = [da.from_array(each, chunks=4) if lazily else each for each in (weight, bias)]
    for name in ("layer_norm", "rms_norm"):
        found = getattr(armnorm.dask, name)(da.from_array(x, chunks=(4, 2, 3)), *given)
        assert_same_bits(found.compute(), getattr(armnorm, name)(x, weight, bias))


def test_a_parameter_that_differs_by_row_stays_lazy_and_others_are_copied(da):
    def never(block):
        raise AssertionError("computed")

    x = da.from_array(normal((6, 8)), chunks=3)
    assert armnorm.dask.rms_norm(x, x.map_blocks(never, meta=x._meta)).shape == x.shape
    for weight in (np.ones(8), np.ones((6, 1))):
        y = armnorm.dask.rms_norm(x, weight)
        weight[...] = 0
        assert_same_bits(y.compute(), armnorm.rms_norm(x.compute()))


def test_a_table_quantised_by_row(da):
    x = normal((10, 6))
    options = {"p": np.inf, "scale": 127, "return_norm": True}
    found = armnorm.dask.lp_normalize(da.from_array(x, chunks=4), dtype=np.int8, **options)
    assert [each.dtype for each in found] == [np.int8, np.float32]
    wanted = armnorm.lp_normalize(x, out=np.empty(x.shape, np.int8), **options)
    for ours, theirs in zip(da.compute(*found), wanted, strict=True):
        assert_same_bits(ours, theirs)


def test_activations_and_gates(da, dtype):
    x, gate, (weight, bias) = normal((9, 20), dtype), normal((9, 20), seed=5), parameters(20)
    lazy = da.from_array(x, chunks=(4, 8))
    for name in ("layer_norm", "rms_norm"):
        found = getattr(armnorm.dask, name)(lazy, weight, bias, activation="gelu").compute()
        assert_same_bits(found, getattr(armnorm, name)(x, weight, bias, activation="gelu"))
        with pytest.raises(ValueError, match="activation must be one of"):
            getattr(armnorm.dask, name)(lazy, activation="tanh")
    for norm_first in (True, False):
        right = armnorm.gated_rms_norm(x, gate, weight, norm_before_gate=norm_first)
        for given in (gate, da.from_array(gate, chunks=(5, 3))):
            y = armnorm.dask.gated_rms_norm(lazy, given, weight, norm_before_gate=norm_first)
            assert_same_bits(y.compute(), right)
        options = {"norm_before_gate": norm_first, "gate_activation": "sigmoid"}
        y = armnorm.dask.gated_rms_norm(lazy, gate, weight, **options)
        assert_same_bits(y.compute(), armnorm.gated_rms_norm(x, gate, weight, **options))
    with pytest.raises(ValueError, match="gate_activation must be one of"):
        armnorm.dask.gated_rms_norm(lazy, gate, norm_before_gate=True, gate_activation="tanh")
    with pytest.raises(ValueError, match=r"gate has shape \(20,\)"):
        armnorm.dask.gated_rms_norm(lazy, gate[0], norm_before_gate=True)


def test_a_gate_whose_number_of_rows_is_unknown(da):
    x, gate = (da.from_array(normal((9, 20), seed=seed), chunks=(4, 20)) for seed in (0, 1))
    chosen = x[:, 0] > 0
    x, gate = x[chosen], gate[chosen]
    y = armnorm.dask.gated_rms_norm(x, gate, norm_before_gate=False)
    right = armnorm.gated_rms_norm(x.compute(), gate.compute(), norm_before_gate=False)
    assert_same_bits(y.compute(), right)


@pytest.mark.parametrize("shape", [(9, 20), (9, 1), (1, 20)], ids=str)
def test_standardize(da, shape):
    x, where = normal((9, 20)), normal(shape, seed=1) > -0.5
    x[2, 3] = np.nan
    lazy = da.from_array(x, chunks=(4, 8))
    options = {"nan_policy": "omit", "ddof": 1, "eps": 0.1, "fill": -7, "dtype": np.float64}
    for axis in (0, 1, None):
        for given in (where, where.tolist(), da.from_array(where.astype("i8"), chunks=3), None):
            y = armnorm.dask.standardize(lazy, axis=axis, where=given, **options)
            mask = None if given is None else where
            right = armnorm.standardize(x, axis=axis, where=mask, **options)
            assert y.dtype == np.float64
            np.testing.assert_allclose(y.compute(), right, atol=1e-13)


def test_a_mask_stays_lazy_and_is_checked_at_once(da):
    def never(block):
        raise AssertionError("computed")

    x = da.from_array(normal((9, 20)), chunks=(4, 20))
    where = (x > 0).map_blocks(never, meta=np.empty((0, 0), bool))
    assert armnorm.dask.standardize(x, axis=0, where=where).shape == x.shape
    for error, match, options in [
        (ValueError, "must have the 2 axes of x", {"where": where[0]}),
        (ValueError, "must broadcast to x", {"where": where[:3]}),
        (TypeError, "where has dtype float32", {"where": x}),
        (TypeError, "where is a masked array", {"where": da.ma.masked_less(x, 0) > 1}),
        (ValueError, "nan_policy must be", {"nan_policy": "raise"}),
        (ValueError, "ddof must be", {"ddof": -1}),
    ]:
        with pytest.raises(error, match=match):
            armnorm.dask.standardize(x, axis=0, **options)

    chosen = x[x[:, 0] > 0]  # whose number of rows is unknown
    y = armnorm.dask.standardize(chosen, axis=1, where=chosen > -1).compute()
    x = chosen.compute()
    assert_same_bits(y, armnorm.standardize(x, axis=1, where=x > -1))
