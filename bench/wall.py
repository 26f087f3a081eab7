"""The wall times that the manual quotes. They are fixed cases, measured as bench.gaps measures."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import armnorm
from armnorm._cli import machine
from bench import save
from bench.gaps.cases import Case
from bench.gaps.interfaces import Call
from bench.gaps.measure import keep_freed_memory, measure, take_turns, use_threads
from bench.report import table

ROUNDS = 31
LIBRARIES = ["NumPy", "torch", "ONNX Runtime"]


def case(function: str, dtype: str, *shape: int, **options: Any) -> Case:
    """A call on NumPy arrays. A row is the last axis unless the options say otherwise."""
    return replace(Case("numpy", function, dtype, shape=shape, axes=(len(shape) - 1,)), **options)


def layer_norm() -> None:
    shapes = [(1, 768), (32, 768), (128, 384), (512, 1024), (4096, 64)]
    results = {
        "x".join(map(str, shape)): measure(
            case("layer_norm", "float32", *shape, parameters=2), ROUNDS
        )
        for shape in shapes
    }
    seconds = {shape: result.seconds for shape, result in results.items()}
    save("wall", {"machine": machine.facts(), "seconds": seconds})
    names = ["armnorm", *LIBRARIES]
    rows = [
        [shape, *(f"{result.seconds[name] * 1e6:.1f}" for name in names), f"{result.gain:.2f}"]
        for shape, result in results.items()
    ]
    mean = geometric_mean(result.gain for result in results.values())
    rows.append(["geometric mean", *[""] * len(names), f"{mean:.2f}"])
    table("float32 layer norm, microseconds", ["shape", *names, "times as fast"], rows)


def activations() -> None:
    picture = case("group_norm", "float32", 1, 128, 64, 64, axes=(2, 3, 4), groups=32, parameters=2)
    norms = {
        "layer norm, 128x512": case("layer_norm", "float32", 128, 512, parameters=2),
        "group norm, 1x128x64x64 in 32 groups": picture,
        "layer norm, float64, 96x1280": case("layer_norm", "float64", 96, 1280, parameters=2),
    }
    names, rows = ["relu", "silu", "gelu_tanh", "gelu"], []
    for label, norm in norms.items():
        times = [measure(replace(norm, activation=name), ROUNDS).seconds for name in names]
        rows.append([label, *(f"{each['torch'] / each['armnorm']:.2f}" for each in times)])
    table("One call, times as fast as torch's two", ["", *names], rows)


def data() -> None:
    batch = case("standardize", "float32", 8, 500, 80, axes=(1,))
    to_float32 = partial(case, result_type="float32")
    cases = {
        "int16 sound, 160,000 samples": to_float32("layer_norm", "int16", 1, 160_000),
        "uint8 picture, 480x640x3": to_float32("layer_norm", "uint8", 480, 640, 3, axes=(0, 1, 2)),
        "int8 embeddings, 5000x384, L2": to_float32("lp_normalize", "int8", 5000, 384, p=2),
        "padded batch of features, 8x500x80": replace(batch, missing="padding"),
        "float64 table with NaN, 10000x32": case(
            "standardize", "float64", 10_000, 32, axes=(0,), missing="NaN"
        ),
    }
    rows = []
    for label, each in cases.items():
        result = measure(each, ROUNDS)
        ours = result.seconds["armnorm"]
        gains = f"{result.seconds['NumPy'] / ours:.1f}", f"{result.gain:.1f} ({result.peer})"
        rows.append([label, f"{ours * 1e6:.0f}", *gains])
    header = ["", "microseconds", "times as fast as NumPy", "as the fastest alternative"]
    table("Integers to float32, padding and gaps", header, rows)


def _gain(ours: Call, other: Call) -> str:
    samples = take_turns({"ours": ours, "other": other}, ROUNDS, time.perf_counter)
    return f"{median(np.divide(samples['other'], samples['ours'])):.2f}"


def memory() -> None:
    """What memory allows: a norm beside a plain copy, and two threads beside one."""
    x = np.tile(np.random.default_rng(0).standard_normal((64, 1024), np.float32), (1024, 1))
    y, weight = np.zeros_like(x), np.ones(1024, np.float32)

    def norm(rows: int, threads: int) -> None:
        armnorm.set_num_threads(threads)
        armnorm.layer_norm(x[:rows], weight, weight, out=y[:rows])

    def copy(start: int, stop: int) -> None:
        np.copyto(y[start:stop], x[start:stop])

    def copy_on_two_threads() -> None:
        half = other_thread.submit(copy, 0, 1024)
        copy(1024, 2048)
        half.result()

    pairs: dict[str, tuple[Call, Call]] = {
        "layer norm of 256 MB, as a copy": (partial(norm, len(x), 1), partial(copy, 0, len(x))),
        "layer norm of 8 MB on two threads, as on one": (
            partial(norm, 2048, 2),
            partial(norm, 2048, 1),
        ),
        "a copy of 8 MB on two threads, as on one": (copy_on_two_threads, partial(copy, 0, 2048)),
    }
    with ThreadPoolExecutor(1) as other_thread:
        rows = [[label, _gain(*calls)] for label, calls in pairs.items()]
    table("Memory and threads", ["", "times as fast"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (layer_norm, activations, data, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    keep_freed_memory()
    use_threads(1)
    print(machine.describe())
    for name in chosen:
        use_threads(1)
        parts[name]()


if __name__ == "__main__":
    main()
