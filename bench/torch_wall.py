"""Time in norms, stock and patched: in whole models, and for single modules called in a loop."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import armnorm
from armnorm._torch.forward import original_class
from bench import save
from bench.report import table


def models() -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """With random weights, which take the same time as trained ones."""

    def model(name: str, **config: Any) -> Any:
        made = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **config))
        return made.eval()

    picture, words = {"pixel_values": torch.randn(1, 3, 224, 224)}, torch.arange(16)[None]
    minilm = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    yield "MiniLM, 16 tokens", model("bert", **minilm), {"input_ids": words}
    yield "Swin, 32 wide", model("swin", embed_dim=32, num_heads=[1, 2, 4, 8]), picture
    yield "Swin-T", model("swin"), picture
    yield "SegFormer-B0", model("segformer"), picture
    yield "ConvNeXt-T", model("convnext"), picture
    speech = {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": words[:, :4]}
    small = {"d_model": 64, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    yield "Whisper, 64 wide", model("whisper", **small), speech
    yield "Whisper-tiny", model("whisper"), speech
    llama = {"hidden_size": 576, "num_hidden_layers": 6, "num_attention_heads": 9}
    yield (
        "Llama, 1 token",
        model("llama", intermediate_size=1536, **llama),
        {"input_ids": words[:, :1]},
    )


def modules() -> Iterator[tuple[str, Any, Any]]:
    def channels_last(*shape: int) -> Any:
        return torch.randn(shape).to(memory_format=torch.channels_last)

    shape: tuple[int, ...]
    for shape in [(1, 8), (1, 768), (128, 768), (3136, 32)]:
        yield "LayerNorm", nn.LayerNorm(shape[-1]), torch.randn(shape)
    yield "LayerNorm on h[:, 0]", nn.LayerNorm(768), torch.randn(4, 16, 768)[:, 0]
    yield "LayerNorm, transposed", nn.LayerNorm(96), torch.randn(1, 96, 3136).mT
    for shape in [(1, 768), (128, 768)]:
        yield (
            "LayerNorm, no parameters",
            nn.LayerNorm(768, elementwise_affine=False),
            torch.randn(shape),
        )
    yield "RMSNorm", nn.RMSNorm(768), torch.randn(1, 768)
    yield "Llama", LlamaRMSNorm(2048), torch.randn(1, 2048)
    yield "Gemma", GemmaRMSNorm(2048), torch.randn(1, 2048)
    for shape in [(1, 512, 7, 7), (1, 128, 64, 64)]:
        yield "GroupNorm", nn.GroupNorm(32, shape[1]), torch.randn(shape)
        yield "GroupNorm, channels last", nn.GroupNorm(32, shape[1]), channels_last(*shape)
    yield "GroupNorm, one group", nn.GroupNorm(1, 2048), channels_last(1, 2048, 7, 7)
    yield "InstanceNorm2d", nn.InstanceNorm2d(64, affine=True), torch.randn(1, 64, 56, 56)
    convnext = ConvNextLayerNorm(96, data_format="channels_first")
    yield "ConvNeXt, channels first", convnext, torch.randn(1, 96, 56, 56)


def alternating(
    norms: list[Any], job: Callable[[], object], rounds: int, repeats: int
) -> list[float]:
    """The seconds that one job spends in the norms' forward, stock and patched, as the sum of each
    call's median."""
    spent: list[float] = []

    def timed(forward: Callable[..., Any]) -> Callable[..., Any]:
        def call(x: Any) -> Any:
            start = time.perf_counter()
            for _ in range(repeats):
                y = forward(x)
            spent.append((time.perf_counter() - start) / repeats)
            return y

        return call

    stock = [timed(original_class(norm).forward.__get__(norm)) for norm in norms]
    patched = [timed(norm.forward) for norm in norms]
    times = []
    for forwards in [stock, patched] * (rounds + 1):
        for norm, forward in zip(norms, forwards, strict=True):
            norm.forward = forward
        spent.clear()
        job()
        times.append(list(spent))
    return [sum(map(statistics.median, zip(*times[first::2], strict=True))) for first in (2, 3)]


def measure(model: Any, inputs: Any, rounds: int, repeats: int = 1) -> list[float]:
    report = armnorm.torch.patch(model)
    norms = [model.get_submodule(name) for name in report.patched]
    job = (lambda: model(**inputs)) if isinstance(inputs, dict) else (lambda: model(inputs))
    with torch.inference_mode():
        times = alternating(norms, job, rounds, repeats)
    assert not report.skipped, report
    assert all(calls.served and not calls.fell_back for calls in report.calls.values()), report
    return times


def cells(stock: float, patched: float) -> str:
    return f"{stock * 1e6:,.1f} to {patched * 1e6:,.1f} ({stock / patched:.2f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["models", "modules"])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    armnorm.set_num_threads(given.threads)

    results: dict[str, Any] = {}
    if given.only != "modules":
        for name, model, inputs in models():
            results[name] = measure(
                model, inputs, given.rounds * (4 if "input_ids" in inputs else 1)
            )
        rows = [[name, cells(*times)] for name, times in results.items()]
        table("Microseconds in norms, stock to patched (times as fast)", ["Model", "float32"], rows)
    if given.only != "models":
        rows = []
        for name, module, x in modules():
            rows.append([name, "x".join(map(str, x.shape))])
            for dtype in (torch.float32, torch.bfloat16):
                armnorm.torch.unpatch(module)
                vars(module).pop("forward", None)
                typed = torch.empty_strided(x.shape, x.stride(), dtype=dtype).copy_(x)
                repeats = 3 + 200_000 // (4000 + x.numel())
                times = measure(module.to(dtype), typed, 3 * given.rounds, repeats)
                results[f"{name} {rows[-1][1]} {dtype}"] = times
                rows[-1].append(cells(*times))
        title = "Microseconds a call, stock to patched (times as fast)"
        table(title, ["Module", "x", "float32", "bfloat16"], rows)
    save("torch", results)


if __name__ == "__main__":
    main()
