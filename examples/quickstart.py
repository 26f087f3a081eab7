"""The README's first example, on rows that Whisper's encoder really passed to a layer norm."""

from pathlib import Path

import numpy as np

import armnorm

data = np.load(Path(__file__).parent.parent / "tests/activations/whisper_enc_h0_final_ln.npz")
x, weight, bias = data["x"], data["weight"], data["bias"]

y = armnorm.layer_norm(x, weight, bias)

z = (y - bias) / weight
print(f"\nWhisper activations, {x.dtype} {x.shape}; the first rows:")
for before, after in zip(x[:4], z, strict=False):
    print(
        f"  mean {before.mean():7.4f}, std {before.std():.4f}  ->  "
        f"mean {after.mean():7.4f}, std {after.std():.4f} before the weight and bias"
    )
