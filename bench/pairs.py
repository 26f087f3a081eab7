"""Calls that are best judged beside another: a copy, or the plain form of the same work."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, TypedDict

import numpy as np

import armnorm
from armnorm._cli.contenders import Call
from armnorm._cli.timing import race, settings
from armnorm._types import Array

Pair = tuple[str, Call, str, Call]


class Comparison(TypedDict):
    case: str
    seconds: float
    against: str
    times_as_fast: float  # the other's time over this case's


def normal(*shape: int, dtype: Any = np.float32) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype, copy=False)


def _beyond_the_cache() -> Iterator[Pair]:
    """Large against any ARM board's cache, and small against its memory."""
    x, w = np.tile(normal(64, 1024), (256, 1)), normal(1024)
    y = np.empty_like(x)
    for name, parameters in (("layer_norm", (w, w)), ("rms_norm", (w,))):
        call = partial(getattr(armnorm, name), x, *parameters, out=y)
        yield (
            f"{name} beyond the cache, {x.nbytes >> 20} MB",
            call,
            "a copy",
            partial(np.copyto, y, x),
        )


def _parameters() -> Iterator[Pair]:
    x, w, plain = normal(2, 256, 1152), normal(1152), "ordinary parameters"
    for shape in ((2, 1, 1152), (2, 256, 1), ()):
        own = normal(*shape, 1)[..., 0]
        case = f"layer_norm of 2x256x1152 by {'x'.join(map(str, shape)) or 'scalars'}"
        yield (
            case,
            partial(armnorm.layer_norm, x, own, own),
            plain,
            partial(armnorm.layer_norm, x, w, w),
        )
    rms = partial(armnorm.rms_norm, x, w)
    yield "rms_norm of the same, with a bias", partial(rms, w), "none", rms

    speech, own = normal(8, 64, 1000), normal(8, 64)
    norm = partial(armnorm.instance_norm, speech, own[0], own[0])
    yield (
        "instance_norm of 8x64x1000 by 8x64",
        partial(armnorm.instance_norm, speech, own, own),
        plain,
        norm,
    )
    yield "the same, with statistics", partial(norm, return_stats=True), "none", norm


def _types() -> Iterator[Pair]:
    x, w = normal(32, 768, dtype=np.float16), normal(768)
    wide, narrow = (
        partial(armnorm.add_rms_norm, x, x.astype(kind), w, sum_out=np.empty_like(x, kind))
        for kind in (np.float32, np.float16)
    )
    yield "add_rms_norm of float16 32x768, float32 stream", wide, "a float16 stream", narrow

    table = normal(2048, 384)
    quantise, to_float = (
        partial(armnorm.lp_normalize, table, np.inf, scale=127, out=np.empty_like(table, kind))
        for kind in (np.int8, np.float32)
    )
    yield "lp_normalize of 2048x384 into int8, p=inf", quantise, "float32", to_float


def _tensors() -> Iterator[Pair]:
    if find_spec("torch"):
        import torch

        torch.set_num_threads(1)
        x, w = torch.from_numpy(normal(1, 768)), torch.from_numpy(normal(768))
        theirs = partial(torch.nn.functional.layer_norm, x, (768,), w, w)
        yield (
            "layer_norm of torch tensors, 1x768",
            partial(armnorm.layer_norm, x, w, w),
            "torch's own",
            theirs,
        )


def run(seconds: float = 0.03) -> list[Comparison]:
    found = []
    for pairs in (_beyond_the_cache, _parameters, _types, _tensors):
        for case, ours, against, other in pairs():
            with settings(threads=1):
                times = race({"ours": ours, "other": other}, seconds, rounds=11)
            gain = times["other"] / times["ours"]
            found.append(
                Comparison(case=case, seconds=times["ours"], against=against, times_as_fast=gain)
            )
    return found


def rows(found: list[Comparison]) -> list[list[str]]:
    return [["case", "against", "us", "times as fast"]] + [
        [
            each["case"],
            each["against"],
            f"{each['seconds'] * 1e6:.1f}",
            f"{each['times_as_fast']:.2f}",
        ]
        for each in found
    ]
