"""Sentence embeddings with all-MiniLM-L6-v2 in plain NumPy, straight from its safetensors file.

pip install . tokenizers huggingface_hub
python examples/numpy_minilm.py "How do I cool a Raspberry Pi?" "My board gets hot."
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import armnorm

Array = NDArray[Any]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, EPS, MAX_TOKENS = 6, 12, 1e-12, 256
SENTENCES = ["How do I cool a Raspberry Pi?", "My little computer gets hot.", "Bake for an hour."]


def map_weights(path: str | Path) -> dict[str, Array]:
    """The float32 tensors, as read-only views of the file, at whatever address they fall."""
    file = np.memmap(path, np.uint8, "r").view(np.ndarray)
    start = 8 + int(file[:8].view("<u8")[0])
    return {
        name: file[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(file[8:start].tobytes()).items()
        if entry.get("dtype") == "F32"
    }


def gelu(x: Array) -> Any:
    """With erf by Abramowitz and Stegun's formula 7.1.26, which is good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x) / 2**0.5)
    series = 0.254829592 + t * (
        -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    )
    return np.maximum(x, 0) - np.abs(x) / 2 * t * series * np.exp(-x * x / 2)


def embed(weights: dict[str, Array], tokens: list[int]) -> Array:
    """One sentence's embedding, of length 1."""

    def linear(x: Array, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def add_and_norm(x: Array, residual: Array, name: str) -> Array:
        weight, bias = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return armnorm.add_layer_norm(x, residual, weight, bias, eps=EPS, sum_out=x)[0]

    words, kinds, places = (
        weights[f"embeddings.{name}_embeddings.weight"]
        for name in ("word", "token_type", "position")
    )
    x = add_and_norm(words[tokens] + kinds[0], places[: len(tokens)], "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        query, key, value = (
            linear(x, f"{layer}.attention.self.{name}").reshape(len(x), HEADS, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        attention = armnorm.lp_normalize(np.exp(scores - scores.max(-1, keepdims=True)), p=1)
        mixed = (attention @ value).swapaxes(0, 1).reshape(x.shape)
        x = add_and_norm(
            linear(mixed, f"{layer}.attention.output.dense"), x, f"{layer}.attention.output"
        )
        hidden = gelu(linear(x, f"{layer}.intermediate.dense"))
        x = add_and_norm(linear(hidden, f"{layer}.output.dense"), x, f"{layer}.output")
    return armnorm.lp_normalize(x.mean(0))


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "sentences", nargs="*", default=SENTENCES, help="each is compared with the first"
    )
    sentences = parser.parse_args().sentences
    weights = map_weights(hf_hub_download(MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    embeddings = np.stack([embed(weights, tokenizer.encode(text).ids) for text in sentences])
    for similarity, text in zip(embeddings @ embeddings[0], sentences, strict=True):
        print(f"{similarity:6.3f}  {text}")


if __name__ == "__main__":
    main()
