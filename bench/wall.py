"""Wall time on this machine against armnorm's targets. It builds on `python -m armnorm bench`."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

import armnorm
from armnorm._cli import bench, contenders, machine
from armnorm._cli.timing import race, settings
from armnorm._types import Array
from bench import save
from bench.report import at_least, at_most, table

Call = Callable[[], object]


def normal(*shape: int, dtype: Any = np.float32) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype, copy=False)


def ratio(ours: Call, other: Call) -> float:
    times = race({"ours": ours, "other": other}, seconds=0.6, rounds=60)
    return times["ours"] / times["other"]


def on_threads(count: int, call: Call) -> Call:
    def run() -> None:
        armnorm.set_num_threads(count)
        call()

    return run


def peers() -> None:
    problems = (
        contenders.make_problem("layer_norm", s, np.float32) for s in bench.LAYER_NORM_SHAPES
    )
    results = [bench.measure(problem, seconds=0.5) for problem in problems]
    save("wall", {"machine": machine.facts(), "results": results})
    names, rows, gains = ["armnorm", "torch", "onnxruntime", "numpy"], [], []
    for result in results:
        seconds, error = result["seconds"], result["error"]
        gains.append(min(seconds["torch"], seconds["onnxruntime"]) / seconds["armnorm"])
        cells = [f"{seconds[name] * 1e6:.1f} ({error[name]:.0e})" for name in names]
        rows.append(["x".join(map(str, result["shape"])), *cells, *at_least(gains[-1], 1.1)])
    rows.append(["geometric mean", *[""] * len(names), *at_least(geometric_mean(gains), 1.75)])
    table(
        "float32 layer norm, one thread: microseconds (error)",
        ["shape", *names, "gain", "target"],
        rows,
    )


def overhead() -> None:
    x, w = normal(1, 768), normal(768)
    calls: dict[str, Call] = {
        "layer_norm": partial(armnorm.layer_norm, x, w, w),
        "LayerNorm": partial(armnorm.LayerNorm(w, w), x),
        "rms_norm": partial(armnorm.rms_norm, x, w),
        "RMSNorm": partial(armnorm.RMSNorm(w), x),
        "layer_norm, strided": partial(armnorm.layer_norm, normal(1, 2 * 768)[:, ::2], w, w),
        "layer_norm, general way": partial(armnorm.layer_norm, x, w, w, axis=(1,)),
    }
    table(
        "One row of 768: microseconds",
        list(calls),
        [[f"{t * 1e6:.2f}" for t in race(calls, 0.3, 15).values()]],
    )


def _layout_rows() -> Iterator[list[str]]:
    picture, w, big = normal(8, 96, 56, 56), normal(96), normal(8192, 384)
    last = picture.transpose(0, 2, 3, 1).copy()
    direct: dict[str, tuple[Call, Call]] = {
        "channels-first layer norm, 8x96x56x56": (
            partial(armnorm.layer_norm, picture, w, w, axis=1),
            partial(armnorm.layer_norm, last, w, w),
        ),
        "channels-last group norm, the same, 32 groups": (
            partial(armnorm.group_norm, last.transpose(0, 3, 1, 2), 32, w, w),
            partial(armnorm.group_norm, picture, 32, w, w),
        ),
        "lp_normalize(axis=0), 8192x384": (
            partial(armnorm.lp_normalize, big, axis=0),
            partial(armnorm.lp_normalize, big),
        ),
    }
    for name, calls in direct.items():
        yield [name, "contiguous", *at_most(ratio(*calls), 3)]
    strided = {
        "every other row": big[::2],
        "every other column": big[:, ::2],
        "every other column, 32 rows": big[:32, ::2],
        "each row reversed": big[:, ::-1],
        "Fortran order": np.asfortranarray(big),
        "other byte order": big.astype(big.dtype.newbyteorder()),
    }
    for name, x in strided.items():
        copy_first = partial(lambda x: armnorm.layer_norm(np.ascontiguousarray(x, np.float32)), x)
        yield [
            name,
            "copying first",
            *at_most(ratio(partial(armnorm.layer_norm, x), copy_first), 1),
        ]


def layouts() -> None:
    table("Layouts, one thread", ["case", "against", "time", "target"], _layout_rows())


def _memory_rows() -> Iterator[list[str]]:
    cases = [((65536, 1024), np.float32), ((65536, 1001), np.float32), ((400_000, 384), np.float16)]
    for shape, dtype in cases:
        x, w = normal(*shape, dtype=dtype), normal(shape[1], dtype=dtype)
        y = x.copy()
        calls: dict[str, Call] = {
            "layer_norm": partial(armnorm.layer_norm, x, w, w, out=y),
            "rms_norm": partial(armnorm.rms_norm, x, w, out=y),
            "lp_normalize": partial(armnorm.lp_normalize, x, out=y),
        }
        times = race({**calls, "copy": partial(np.copyto, y, x)}, rounds=15)
        for name in calls:
            yield [
                f"{name}, {x.dtype}, {x.nbytes >> 20} MB in rows of {shape[1]}",
                "numpy.copyto",
                *at_most(times[name] / times["copy"], 1.25),
            ]
        tenth = partial(armnorm.lp_normalize, x[: len(x) // 10], out=y[: len(x) // 10])
        yield [
            f"lp_normalize, {x.dtype}, ten times the rows of {shape[1]}",
            "a tenth of them",
            f"{ratio(calls['lp_normalize'], tenth):.1f}x",
            "about 10x",
        ]


def memory() -> None:
    table(
        "Far beyond the cache, one thread, out given",
        ["case", "against", "time", "target"],
        _memory_rows(),
    )


def _thread_rows() -> Iterator[list[str]]:
    import torch

    x, w = normal(2048, 1024), normal(1024)
    y, picture = x.copy(), x.reshape(1, 32, 256, 256)
    with ThreadPoolExecutor(1) as other:

        def copy_on_two() -> None:
            half = other.submit(np.copyto, y[:1024], x[:1024])
            np.copyto(y[1024:], x[1024:])
            half.result()

        copy_gain = ratio(partial(np.copyto, y, x), copy_on_two)
    yield ["numpy.copyto, 2048x1024", f"{copy_gain:.2f}x", ""]

    def gain(call: Call) -> float:
        return ratio(on_threads(1, call), on_threads(2, call))

    yield [
        "layer norm, 2048x1024",
        *at_least(gain(partial(armnorm.layer_norm, x, w, w, out=y)), min(1.6, copy_gain)),
    ]
    yield [
        "group norm, one row of 2M",
        *at_least(gain(partial(armnorm.group_norm, picture, 1, out=y.reshape(picture.shape))), 1),
    ]
    for rows in (1, 32, 256):  # 0.95 allows for noise: the first two run the same code either way
        yield [
            f"layer norm, {rows}x1024",
            *at_least(gain(partial(armnorm.layer_norm, x[:rows], w, w)), 0.95),
        ]

    torch.set_num_threads(2)
    left, right = torch.from_numpy(x[:1024, :128].copy()), torch.from_numpy(x[:128].copy())
    yield [
        "in turn with a two-thread torch matmul",
        *at_least(
            gain(lambda: armnorm.layer_norm((left @ right).numpy(), w, w, out=y[:1024])), 0.95
        ),
    ]


def threads() -> None:
    table("Two threads against one", ["case", "gain", "target"], _thread_rows())


def main() -> None:
    parts = {part.__name__: part for part in (peers, overhead, layouts, memory, threads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    print(machine.describe())
    for name in chosen:
        with settings(threads=1):
            parts[name]()


if __name__ == "__main__":
    main()
