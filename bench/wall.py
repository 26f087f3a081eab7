"""Wall time on this machine. It builds on `python -m armnorm bench`."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean

import numpy as np

import armnorm
from armnorm._cli import bench, contenders, machine
from armnorm._cli.timing import race, settings
from bench import pairs, save
from bench.pairs import normal
from bench.report import table

Call = Callable[[], object]


def ratio(ours: Call, other: Call) -> float:
    """How many times as fast ours is."""
    seconds = race({"ours": ours, "other": other}, seconds=0.6, rounds=30)
    return seconds["other"] / seconds["ours"]


def times(figure: float) -> str:
    return f"{figure:.2f}x"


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
        rows.append(["x".join(map(str, result["shape"])), *cells, times(gains[-1])])
    rows.append(["geometric mean", *[""] * len(names), times(geometric_mean(gains))])
    table(
        "float32 layer norm, one thread: microseconds (error)",
        ["shape", *names, "times as fast as the faster peer"],
        rows,
    )


def _fused_rows() -> Iterator[list[str]]:
    import torch
    from torch.nn import functional

    torch.set_num_threads(1)
    x, gate, w = normal(128, 512), normal(128, 512), normal(512)
    picture, channels = normal(1, 128, 64, 64), normal(128)
    tx, tgate, tw, tpicture, tchannels = map(torch.from_numpy, (x, gate, w, picture, channels))
    norms = [
        (partial(armnorm.layer_norm, x, w, w), partial(functional.layer_norm, tx, [512], tw, tw)),
        (
            partial(armnorm.group_norm, picture, 32, channels, channels),
            partial(functional.group_norm, tpicture, 32, tchannels, tchannels),
        ),
    ]
    activations = {
        "relu": functional.relu,
        "silu": functional.silu,
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
        "gelu": functional.gelu,
    }
    for name, after in activations.items():
        ratios = (
            ratio(partial(ours, activation=name), partial(lambda f, g: g(f()), theirs, after))
            for ours, theirs in norms
        )
        yield [name, *map(times, ratios)]
    gated = ratio(
        partial(armnorm.gated_rms_norm, x, gate, w, norm_before_gate=True),
        lambda: functional.rms_norm(tx, [512], tw, 1e-5) * functional.silu(tgate),
    )
    yield ["RMS norm and a gate", times(gated), ""]


def fused() -> None:
    header = ["", "layer norm, 128x512", "group norm, 1x128x64x64 in 32 groups"]
    table("One call, times as fast as torch's separate ones, one thread", header, _fused_rows())


def overhead() -> None:
    x, w = normal(1, 768), normal(768)
    calls: dict[str, Call] = {
        "layer_norm": partial(armnorm.layer_norm, x, w, w),
        "LayerNorm": partial(armnorm.LayerNorm(w, w), x),
        "rms_norm": partial(armnorm.rms_norm, x, w),
        "layer_norm, strided": partial(armnorm.layer_norm, normal(1, 2 * 768)[:, ::2], w, w),
        "layer_norm, with statistics": partial(armnorm.layer_norm, x, w, w, return_stats=True),
    }
    microseconds = [f"{seconds * 1e6:.2f}" for seconds in race(calls, 0.3, 15).values()]
    table("One row of 768: microseconds", list(calls), [microseconds])


def arguments() -> None:
    header, *rows = pairs.rows(pairs.run(seconds=0.4))
    table("Other arguments, one thread", header, rows)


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
        yield [name, "contiguous", times(ratio(*calls))]
    fortran = normal(200_000, 100).T
    add = partial(armnorm.add_layer_norm, fortran, other := fortran.copy("F"))
    apart = ratio(add, lambda: armnorm.layer_norm(fortran + other))
    yield ["add_layer_norm in Fortran order, 100x200000", "layer_norm(x + r)", times(apart)]
    pixels = normal(4, 512, 128, 128).transpose(0, 3, 1, 2)
    g = pixels.copy("K")
    apart = ratio(
        partial(armnorm.group_norm, pixels, 32, g, g),
        lambda: armnorm.group_norm(pixels, 32) * g + g,
    )
    yield [
        "channels-last group_norm(x, 32, g, g), both 4x128x512x128",
        "group_norm(x, 32) * g + g",
        times(apart),
    ]
    wide = normal(2, 7, 7, 4096).transpose(0, 3, 1, 2)
    two, four = (partial(armnorm.group_norm, wide, n, normal(4096), normal(4096)) for n in (2, 4))
    yield ["channels-last groups of 2,048 channels", "groups of 1,024", times(ratio(two, four))]
    for name, x, out in [
        ("in place", (own := big.copy()), own),
        ("byte-swapped, in place", (swapped := big.astype(">f4")), swapped),
        ("from int32 into float32", (big * 99).astype(np.int32), big.copy()),
    ]:
        norm = partial(armnorm.layer_norm, x, axis=0)
        new = partial(lambda norm, out: np.copyto(out, norm()), norm, out)
        yield [
            f"axis 0 of 8192x384, {name}",
            "a new result and a copy",
            times(ratio(partial(norm, out=out), new)),
        ]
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
            times(ratio(partial(armnorm.layer_norm, x), copy_first)),
        ]


def layouts() -> None:
    table("Layouts, one thread", ["case", "against", "times as fast"], _layout_rows())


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
        seconds = race({**calls, "copy": partial(np.copyto, y, x)}, rounds=15)
        for name in calls:
            yield [
                f"{name}, {x.dtype}, {x.nbytes >> 20} MB in rows of {shape[1]}",
                "numpy.copyto",
                times(seconds["copy"] / seconds[name]),
            ]


def memory() -> None:
    table(
        "Far beyond the cache, one thread, out given",
        ["case", "against", "times as fast"],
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

        copy_gain = ratio(copy_on_two, partial(np.copyto, y, x))
    yield ["numpy.copyto, 2048x1024", times(copy_gain)]

    def gain(call: Call) -> float:
        return ratio(on_threads(2, call), on_threads(1, call))

    yield [
        "layer norm, 2048x1024",
        times(gain(partial(armnorm.layer_norm, x, w, w, out=y))),
    ]
    yield [
        "group norm, one row of 2M",
        times(gain(partial(armnorm.group_norm, picture, 1, out=y.reshape(picture.shape)))),
    ]
    for rows in (1, 32, 256):  # the first two run the same code either way, and show the noise
        yield [
            f"layer norm, {rows}x1024",
            times(gain(partial(armnorm.layer_norm, x[:rows], w, w))),
        ]

    torch.set_num_threads(2)
    left, right = torch.from_numpy(x[:1024, :128].copy()), torch.from_numpy(x[:128].copy())
    yield [
        "in turn with a two-thread torch matmul",
        times(gain(lambda: armnorm.layer_norm((left @ right).numpy(), w, w, out=y[:1024]))),
    ]


def threads() -> None:
    table("Two threads against one", ["case", "times as fast"], _thread_rows())


def main() -> None:
    parts = {
        part.__name__: part
        for part in (peers, fused, overhead, arguments, layouts, memory, threads)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    print(machine.describe())
    for name in chosen:
        with settings(threads=1):
            parts[name]()


if __name__ == "__main__":
    main()
