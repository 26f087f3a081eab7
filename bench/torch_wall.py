"""The time that whole models spend in their norms, stock and patched.

A norm inside a model follows a matrix product that has emptied the CPU's caches. So it costs
several times what it does in a loop, which is how bench.gaps times single modules.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from transformers import AutoConfig, AutoModel

import armnorm
from bench.report import table


def models() -> dict[str, tuple[str, dict[str, int], dict[str, Any]]]:
    """Each model's type, sizes and inputs. Random weights take the same time as trained ones."""
    picture, words = {"pixel_values": torch.randn(1, 3, 224, 224)}, torch.arange(16)[None]
    speech = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": words[:, :4]}
    minilm = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    llama = {**minilm, "hidden_size": 576, "num_attention_heads": 9}
    return {
        "MiniLM, 16 tokens": ("bert", minilm, {"input_ids": words}),
        "Llama, 1 token": ("llama", llama, {"input_ids": words[:, :1]}),
        "Swin-T": ("swin", {}, picture),
        "ConvNeXt-T": ("convnext", {}, picture),
        "Whisper-tiny": ("whisper", {}, speech),
    }


def measure(model: Any, inputs: dict[str, Any], seconds: float) -> tuple[float, float, float]:
    """The seconds of one run: in the stock norms, in the patched norms, and in the stock model.

    Stock and patched runs take turns. The time in norms is the sum of each call's median."""
    report = armnorm.torch.patch(model)
    norms = [model.get_submodule(name) for name in report.patched]
    spent: list[float] = []

    def timed(forward: Callable[..., Any]) -> Callable[..., Any]:
        def call(x: Any) -> Any:
            start = time.perf_counter()
            y = forward(x)
            spent.append(time.perf_counter() - start)
            return y

        return call

    def run(forwards: list[Callable[..., Any]]) -> list[float]:
        for norm, forward in zip(norms, forwards, strict=True):
            norm.forward = forward
        spent.clear()
        start = time.thread_time()
        with torch.inference_mode():
            model(**inputs)
        return [*spent, time.thread_time() - start]

    stock = [timed(super(type(norm), norm).forward) for norm in norms]
    patched = [timed(norm.forward) for norm in norms]
    run(stock), run(patched)
    rounds: list[list[float]] = []
    end = time.thread_time() + seconds
    while len(rounds) < 10 or time.thread_time() < end:
        rounds += run(stock), run(patched)
    assert not report.skipped, report
    assert all(calls.served and not calls.fell_back for calls in report.calls.values()), report
    *before, whole = map(median, zip(*rounds[::2], strict=True))
    *after, _ = map(median, zip(*rounds[1::2], strict=True))
    return sum(before), sum(after), whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of a model's name")
    parser.add_argument("--seconds", type=float, default=4, help="to spend on each model")
    given = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for name, (kind, config, inputs) in models().items():
        if given.only in name:
            model = AutoModel.from_config(AutoConfig.for_model(kind, **config)).eval()
            stock, patched, whole = measure(model, inputs, given.seconds)
            shares = f"{stock / whole:.1%}", f"{(stock - patched) / whole:.1%}"
            times = f"{stock * 1e6:,.0f}", f"{patched * 1e6:,.0f}", f"{stock / patched:.2f}"
            rows.append([name, *times, *shares])
    header = ["model", "stock", "patched", "times as fast", "share of the run", "saved of the run"]
    table("Microseconds in norms, in float32 on one thread", header, rows)


if __name__ == "__main__":
    main()
