"""`patch` with real packages that make their own sessions. They are too heavy for CI, so:

    pip install ".[onnxruntime]" pytest hypothesis fastembed chromadb piper-tts
    pytest tests/ort/apps.py

The models come from Hugging Face, and each package is pointed at those files.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from armnorm.onnxruntime import patch, rewrite, served

TEXTS = ["the quick brown fox", "jumps over the lazy dog near the river bank"]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


@pytest.fixture
def minilm(_own_folder, monkeypatch):
    monkeypatch.setenv("ANONYMIZED_TELEMETRY", "False")
    folder = Path("onnx").absolute()
    folder.mkdir()
    tokenizer = "special_tokens_map.json", "tokenizer_config.json", "tokenizer.json", "vocab.txt"
    for name in "onnx/model.onnx", "config.json", *tokenizer:
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder)
    return folder


def assert_patch_serves(embed):
    """`embed` gives a new session, and the embeddings that came from it."""
    theirs, wanted = embed()
    patch()
    ours, found = embed()
    assert (served(theirs), served(ours)) == ({}, {"LayerNormalization": 13})
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_fastembed(minilm):
    from fastembed import TextEmbedding

    def embed():
        name = "sentence-transformers/all-MiniLM-L6-v2"
        model = TextEmbedding(name, cache_dir=".", specific_model_path=str(minilm))
        return model.model.model, list(model.embed(TEXTS))

    assert_patch_serves(embed)


def test_chromadb(minilm, monkeypatch):
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    def embed():
        function = ONNXMiniLM_L6_V2()
        return function.model, function(TEXTS)

    monkeypatch.setattr(ONNXMiniLM_L6_V2, "DOWNLOAD_PATH", minilm.parent)
    assert_patch_serves(embed)


def test_piper_with_a_rewritten_voice():
    from piper import PiperVoice, SynthesisConfig

    def speak(path):
        voice = PiperVoice.load(path, config)
        (chunk,) = voice.synthesize(TEXTS[0], SynthesisConfig(noise_scale=0, noise_w_scale=0))
        return sum(served(voice.session).values()), chunk.audio_float_array

    model, config = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    _, wanted = speak(model)
    rewrite(model, "voice.onnx")
    patch()
    for path, nodes in (model, 0), ("voice.onnx", 36):
        count, found = speak(path)
        assert count == nodes
        np.testing.assert_allclose(found, wanted, atol=1e-3)
