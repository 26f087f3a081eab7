"""A prepared call is never used for arrays that it does not fit, and the cache stays harmless."""

import gc
import inspect
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import armnorm
from armnorm._core import jobs, native, prepare

from reference import assert_within_bound
from support import assert_same_bits, normal, parameters, run_script

ARRAYS = ("x", "weight", "bias", "out", "residual", "sum_out", "where")
CALLS = {
    "layer_norm": lambda x, weight, bias, out, **_: armnorm.layer_norm(x, weight, bias, out=out),
    "axis 0": lambda x, out, **_: armnorm.layer_norm(x, axis=0, out=out, return_stats=True),
    "rms_norm": lambda x, weight, bias, out, **_: armnorm.rms_norm(x, weight, bias, out=out),
    "lp_normalize": lambda x, out, **_: armnorm.lp_normalize(x, out=out, return_norm=True),
    "add_layer_norm": lambda x, residual, weight, bias, out, sum_out, **_: armnorm.add_layer_norm(
        x, residual, weight, bias, out=out, sum_out=sum_out
    ),
    "a mask": lambda x, where, out, **_: armnorm.standardize(x, axis=1, where=where, out=out),
    "group_norm": lambda x, weight, bias, out, **_: armnorm.group_norm(x, 2, weight, bias, out=out),
    "silu": lambda x, weight, out, **_: armnorm.layer_norm(x, weight, out=out, activation="silu"),
    "a gate": lambda x, residual, out, **_: armnorm.gated_rms_norm(
        x, residual, norm_before_gate=True, out=out
    ),
    "a layer": lambda x, weight, out, **_: armnorm.RMSNorm(weight)(x, out),
    "paddle": lambda x, weight, bias, **_: armnorm.paddle.layer_norm(x, weight, bias),
    "onnx": lambda x, weight, bias, **_: armnorm.onnx.layer_normalization(x, weight, bias),
}


def frozen(array, _):
    array.flags.writeable = False
    return array


# Each changes one thing about one array, and as little else as it can.
CHANGES = {
    "type, of the same size": lambda a, _: a.view(np.int32) >> 20,
    "type": lambda a, _: a.astype(np.float64),
    "type, with the same strides": lambda a, _: a.astype(np.float16).repeat(2, -1)[..., ::2],
    "refused type": lambda a, _: a.view("V4"),
    "byte order": lambda a, _: a.astype(a.dtype.newbyteorder()),
    "shape": lambda a, _: a[..., :18],
    "first axis": lambda a, _: a[:1],
    "rank": lambda a, _: a[None],
    "stride": lambda a, _: a.repeat(2, -1)[..., ::2],
    "direction": lambda a, _: a[::-1],
    "order": lambda a, _: np.asfortranarray(a),
    "writability": frozen,
    "class": lambda a, _: np.ma.masked_array(a),
    "absence": lambda a, _: None,
    "overlap, in place": lambda a, memory: memory["x"].ravel()[: a.size].reshape(a.shape),
    "overlap, shifted": lambda a, memory: memory["all"][3 : 3 + a.size].reshape(a.shape),
    "overlap with out": lambda a, memory: memory["out"].ravel()[: a.size].reshape(a.shape),
}


VALUES = {"all": normal(400, mean=1)} | {
    name: normal(20 if name in ("weight", "bias") else (16, 20), seed=seed)
    for seed, name in enumerate(ARRAYS[1:], 1)
}
VALUES["where"] = (VALUES["where"] > 0).astype(np.int32)


def arguments(change=None, which=None):
    memory = {name: values.copy() for name, values in VALUES.items()}
    memory["x"] = memory["all"][:320].reshape(16, 20)
    if change:
        memory[which] = CHANGES[change](memory[which], memory)
    return {name: memory[name] for name in ARRAYS}


def outcome(call, given):
    """All that a caller can see: the results or the error, and every argument afterwards."""
    try:
        results = CALLS[call](**given)
        seen = list(results) if isinstance(results, tuple) else [results]
    except (TypeError, ValueError) as error:
        seen = [np.array(repr(error))]
    seen += [np.asarray(array) for array in given.values() if array is not None]
    return [(a.dtype, a.shape, a.strides, a.tobytes()) for a in seen]


@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_not_changed_by_the_one_before(call):
    taken = [name for name in ARRAYS if name in inspect.signature(CALLS[call]).parameters]
    native.cache.clear()
    plain = outcome(call, arguments())
    for variation in itertools.product(CHANGES, taken):
        native.cache.clear()
        changed = outcome(call, arguments(*variation))
        assert outcome(call, arguments()) == plain, variation
        assert outcome(call, arguments(*variation)) == changed, variation
        native.cache.clear()
        outcome(call, arguments())
        assert outcome(call, arguments(*variation)) == changed, variation
        assert outcome(call, arguments()) == plain, variation


@pytest.mark.needs("scalar")
@pytest.mark.parametrize("call", CALLS)
def test_a_plan_follows_the_backend(call):
    def result():
        """On short rows two backends can round alike, and so hide which one ran."""
        return outcome(call, {name: np.tile(array, 25) for name, array in arguments().items()})

    by_backend = {}
    for name in armnorm.available_backends():
        armnorm.set_backend(name)
        native.cache.clear()
        by_backend[name] = result()
    assert len({repr(found) for found in by_backend.values()}) == len(by_backend)
    for name, right in by_backend.items():
        armnorm.set_backend(name)
        assert result() == right


@pytest.mark.needs("linux")
def test_a_plan_follows_the_thread_count():
    run_script("""
    import os, numpy as np, armnorm
    x, before = np.arange(400_000.0).reshape(-1, 500), len(os.listdir("/proc/self/task"))
    results = []
    for threads in (1, 2, 3):
        armnorm.set_num_threads(threads)
        results.append(armnorm.layer_norm(x).tobytes())
        assert len(os.listdir("/proc/self/task")) == before + threads - 1
    assert len(set(results)) == 1
    """)


def test_options_that_are_equal_but_not_the_same():
    x = normal((4, 4))
    for _ in range(2):
        for axis in (1, [1], (1,), np.int8(1), np.int64(-1), np.array(1), (np.int32(1),)):
            assert_within_bound(armnorm.layer_norm(x, axis=axis), "layer", x, axis=1)
        for axis in (0, [0], np.int8(0), np.array(0), (np.int32(0),)):
            assert_within_bound(armnorm.layer_norm(x, axis=axis), "layer", x, axis=0)
        for axis in (True, 1.0, np.True_, np.float32(1), (True,), [[1]]):
            with pytest.raises(TypeError, match="axis must be an integer"):
                armnorm.layer_norm(x, axis=axis)
        for p, kind in [(1, "l1"), (np.float32(2), "l2"), (np.float32(1), "l1"), (2.0, "l2")]:
            assert_within_bound(armnorm.lp_normalize(x, p), kind, x, eps=0)
        with pytest.raises(ValueError, match="p must be"):
            armnorm.lp_normalize(x, True)
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="axis must be an integer"):
        armnorm.layer_norm(x, axis=endless)


def test_a_parameter_that_had_to_be_copied_is_copied_each_time():
    x = normal((3, 12))
    for seed in range(3):
        scale = normal((4, 3), seed=seed).T  # read flat, it is in no order that strides can give
        assert_within_bound(armnorm.matrix_norm_row(x, scale)[0], "layer", x, scale.ravel())


def test_every_spelling_is_planned_once_and_run_by_one_call(tmp_path, monkeypatch):
    x, (w, b) = normal((2, 8)), parameters(8)
    np.save(tmp_path / "w.npy", w)
    mapped, layer = np.load(tmp_path / "w.npy", mmap_mode="r"), armnorm.LayerNorm(w, b)
    calls = [
        lambda: armnorm.layer_norm(x, mapped, np.float32(2), axis=np.int64(1), eps=Fraction(1, 3)),
        lambda: armnorm.layer_norm(x.tolist(), w.astype(">f8"), axis=[1], return_stats=True),
        lambda: armnorm.rms_norm(x.T, axis=(0,), eps=0, out=x.T),
        lambda: armnorm.lp_normalize(x, np.inf, scale=127, out=np.empty(x.shape, "i1")),
        lambda: armnorm.rms_norm(x[:, :3], out=x[:, 4:7]),  # whose bounds cross
        lambda: armnorm.add_rms_norm(x, x, sum_out=np.empty(x.shape)),
        lambda: armnorm.group_norm(x, 2, w, return_stats=True),
        lambda: armnorm.instance_norm(x, x),
        lambda: armnorm.matrix_norm_row(x, w[None]),
        lambda: armnorm.layer_norm(x, w, activation="gelu_tanh", return_stats=True),
        lambda: armnorm.instance_norm(x, activation=np.str_("relu")),
        lambda: armnorm.gated_rms_norm(x, x[::-1], w, norm_before_gate=False),
        lambda: armnorm.standardize(x, axis=None, where=x > 0, nan_policy="omit", ddof=1),
        lambda: layer(x),
        lambda: armnorm.paddle.layer_norm(x, w),
        lambda: armnorm.onnx.layer_normalization(x, x, b),
        lambda: armnorm.onnx.rms_normalization(x, w),
        lambda: armnorm.onnx.lp_normalization(x),
        lambda: armnorm.onnx.group_normalization(x, w[:2], b, num_groups=2),
        lambda: armnorm.onnx.instance_normalization(x, w, b),
    ]
    native.cache.clear()
    for call in calls:
        call()
    runs = []
    for _, prepared in native.cache.values():
        monkeypatch.setattr(prepared, "run", lambda call: (runs.append(call), native.run(call))[1])
    monkeypatch.setattr(native, "prepare", None)
    monkeypatch.setattr(jobs, "Job", None)
    for call in calls:
        call()
    assert len(runs) == len(calls)


SLICES = {
    "the last token": lambda h: h[:, -1:],
    "without its axis": lambda h: h[:, -1],
    "of the first sample": lambda h: h[:1, -1:],
    "two tokens, backwards": lambda h: h[::-1, -2:],
    "channels first": lambda h: h.transpose(0, 2, 1).copy()[:, :, -1],
    "of Fortran order": lambda h: np.asfortranarray(h)[:, -2:],
}


@pytest.mark.parametrize("cut", SLICES.values(), ids=list(SLICES))
def test_slices_of_a_growing_sequence_share_a_plan(cut):
    def results(x, w, residual, out):
        yield armnorm.layer_norm(x, w, w)
        yield from armnorm.layer_norm(x, axis=0, return_stats=True)
        yield from armnorm.add_rms_norm(x, residual, w, out=out)
        yield armnorm.group_norm(x.swapaxes(1, -1), 2, w.swapaxes(1, -1), out=out.swapaxes(1, -1))
        yield armnorm.gated_rms_norm(x, residual, norm_before_gate=True)
        yield armnorm.gated_rms_norm(x.copy(), residual, norm_before_gate=False)
        yield from armnorm.paddle.layer_norm(x, w[0])
        yield armnorm.standardize(x, axis=-1, where=residual.view(np.int32), fill=0)
        yield armnorm.rms_norm(x, out=x)

    native.cache.clear()
    counts = []
    for length in range(3, 8):
        arrays = [cut(normal((3, length, 24), seed=seed)) for seed in range(4)]
        dense = [array.copy() for array in arrays]
        for found, right in zip(results(*arrays), results(*dense), strict=True):
            assert np.allclose(found, right, rtol=1e-4, atol=1e-4)
        counts.append(len(native.cache))
    assert len(set(counts)) == 1


def test_shapes_in_rotation_find_their_plans(monkeypatch):
    x, planned, real = normal((8, 512, 2)), [], native.prepare
    monkeypatch.setattr(native, "prepare", lambda *a: (planned.append(None), real(*a))[1])

    def misses(lengths):
        for _ in range(2):
            planned.clear()
            for batch, length in itertools.product(range(1, 9), range(1, lengths + 1)):
                armnorm.rms_norm(x[:batch, :length])
        return len(planned)

    native.cache.clear()
    assert misses(512) == 0
    native.cache.clear()
    monkeypatch.setattr(prepare, "CACHE_SIZE", 64)
    assert misses(10) < 60  # of 80, which is more than the cache holds


def test_the_cache_holds_no_array():
    arrays = arguments()
    for call in CALLS.values():
        results = call(**arrays)
    watched = [weakref.ref(array) for array in (*arrays.values(), *results, arrays["x"].base)]
    gc.disable()
    try:
        del arrays, results
        assert not any(reference() is not None for reference in watched)
    finally:
        gc.enable()


def test_threads_fill_and_evict_the_cache_at_once(monkeypatch):
    """Without the GIL, an entry can go while another thread binds or runs it."""
    monkeypatch.setattr(prepare, "CACHE_SIZE", 8)
    x = normal((12, 24))
    right = armnorm.layer_norm(x)

    def work(thread):
        largest = 0
        for turn in range(100):
            rows = (thread + turn) % 12 + 1
            for part in (x[:rows], x[:rows].__dlpack__(), x[:rows]):
                assert_same_bits(armnorm.layer_norm(part), right[:rows])
            largest = max(largest, len(native.cache))
        return largest

    native.cache.clear()
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, range(4))) <= 2 * 8
