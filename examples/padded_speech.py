"""From a padded batch of int16 sound to the input of wav2vec2, in one call."""

import timeit

import numpy as np
from numpy.typing import NDArray

import armnorm

# Eight utterances of 2 to 10 seconds at 16 kHz. Noise with an offset stands in for speech.
random = np.random.default_rng(0)
lengths = np.linspace(32_000, 160_000, 8).astype(int)
valid = np.arange(lengths.max()) < lengths[:, None]
sound = (random.normal(200, 3000, valid.shape) * valid).astype(np.int16)


def with_armnorm() -> NDArray[np.float32]:
    return armnorm.standardize(sound, axis=1, where=valid, eps=1e-7, fill=0, dtype=np.float32)


def with_numpy() -> NDArray[np.float32]:
    features = np.zeros(sound.shape, np.float32)
    for row, length in enumerate(lengths):
        utterance = sound[row, :length].astype(np.float32)
        features[row, :length] = (utterance - utterance.mean()) / np.sqrt(utterance.var() + 1e-7)
    return features


armnorm.set_num_threads(1)  # as NumPy has
difference = np.abs(with_armnorm() - with_numpy()).max()
print(f"{sound.dtype} {sound.shape} to float32; the results differ by at most {difference:.1e}")
for name, function in [("armnorm", with_armnorm), ("NumPy", with_numpy)]:
    seconds = min(timeit.repeat(function, number=1, repeat=10))
    print(f"{name:8} {seconds * 1e3:6.2f} ms")
