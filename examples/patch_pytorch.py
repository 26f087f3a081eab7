"""Patch a Hugging Face model, and measure what that changes.

pip install ".[torch]" transformers
python examples/patch_pytorch.py --model smollm2
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

import armnorm

MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
    "t5": ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
    "whisper": ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
}
PROMPTS = {"t5": "translate English to German: The small computer in the garage never sleeps."}
PROMPT = "A Raspberry Pi is a small computer that people often use to"


def load(key: str, dtype: Any = torch.float32) -> tuple[Any, Any]:
    """The model, and inputs for it."""
    name, loader = MODELS[key]
    model = getattr(transformers, loader).from_pretrained(name, dtype=dtype).eval()
    if key == "whisper":
        sweep = np.sin(np.linspace(30, 150, 32000) ** 2)
        features = transformers.AutoFeatureExtractor.from_pretrained(name)
        return model, features(sweep, sampling_rate=16000, return_tensors="pt").to(dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return model, tokenizer(PROMPTS.get(key, PROMPT), return_tensors="pt")


def infer(model: Any, inputs: Any, tokens: int) -> Any:
    """Greedy tokens, or an encoder's embeddings."""
    with torch.inference_mode():
        if not model.can_generate():
            return model(**inputs).last_hidden_state
        return model.generate(
            **inputs, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False
        )


def time_in(norms: list[Any], job: Callable[[], object]) -> tuple[float, float]:
    """Seconds in these modules' forward, and in the whole job."""
    spent = [0.0]

    def timed(forward: Callable[..., Any]) -> Callable[..., Any]:
        def call(x: Any) -> Any:
            start = time.perf_counter()
            y = forward(x)
            spent[0] += time.perf_counter() - start
            return y

        return call

    for norm in norms:
        norm.forward = timed(norm.forward)
    start = time.perf_counter()
    job()
    whole = time.perf_counter() - start
    for norm in norms:
        del norm.forward
    return spent[0], whole


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", choices=MODELS, default="smollm2")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=9)
    given = parser.parse_args()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    armnorm.set_num_threads(1)

    model, inputs = load(given.model)
    before = infer(model, inputs, given.tokens)
    report = armnorm.torch.patch(model)  # this line is all that a program needs
    print("same output:", torch.allclose(infer(model, inputs, given.tokens), before, atol=1e-4))
    print(report)  # by now it also says how many calls armnorm served

    norms = [model.get_submodule(name) for name in report.patched]
    times = []
    for _ in range(given.rounds):  # in turn, so that noise meets both alike
        for switch in (armnorm.torch.unpatch, armnorm.torch.patch):
            switch(model)
            infer(model, inputs, 1)  # a warm-up
            times.append(time_in(norms, lambda: infer(model, inputs, given.tokens)))
    stock, patched = np.median(times[::2], 0) * 1e3, np.median(times[1::2], 0) * 1e3
    for label, old, new in zip(("in norms", "end to end"), stock, patched, strict=True):
        print(f"{label}: {old:.2f} ms stock, {new:.2f} ms patched ({new / old - 1:+.1%})")


if __name__ == "__main__":
    main()
