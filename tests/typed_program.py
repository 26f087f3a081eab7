"""What type checkers must say of a user's program. `make lint` checks it, and nothing runs it.

Each `type: ignore` marks an error that must be found: both checkers report one that is not needed.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import armnorm

F32 = NDArray[np.float32]
Array = NDArray[Any]


def results(x: F32, half: NDArray[np.float16], sound: NDArray[np.int16], w: F32) -> None:
    assert_type(armnorm.layer_norm(x, w, w, axis=(0, 1), activation="gelu"), F32)
    assert_type(armnorm.layer_norm(half, w), NDArray[np.float16])
    assert_type(armnorm.layer_norm(x, return_stats=True), tuple[F32, Array, Array])
    assert_type(armnorm.layer_norm(sound, dtype=np.float32), F32)
    assert_type(armnorm.layer_norm(half, out=x), F32)
    assert_type(armnorm.rms_norm(x, np.float32(2), eps=1e-6), F32)
    assert_type(armnorm.gated_rms_norm(x, half, w, norm_before_gate=True), F32)
    assert_type(armnorm.lp_normalize(x), F32)
    assert_type(armnorm.lp_normalize(x, np.inf, scale=127, dtype=np.int8), NDArray[np.int8])
    assert_type(armnorm.matrix_norm_row(x, w, w)[0], F32)
    assert_type(armnorm.add_layer_norm(x, x, w, w)[0], F32)
    assert_type(armnorm.add_rms_norm(x, x, w)[0], F32)
    assert_type(armnorm.group_norm(x, 2, w, w), F32)
    assert_type(armnorm.instance_norm(x, w, w), F32)
    assert_type(armnorm.standardize(x, axis=None, where=x > 0, nan_policy="omit"), F32)
    assert_type(armnorm.standardize(sound, axis=1, fill=0, dtype=np.float32), F32)
    assert_type(armnorm.LayerNorm(w, w)(x), F32)
    assert_type(armnorm.RMSNorm([1.0, 2.0])(x), F32)
    assert_type(armnorm.paddle.layer_norm(x, w, w)[0], F32)
    assert_type(armnorm.onnx.layer_normalization(x, w, w)[0], F32)
    assert_type(armnorm.onnx.rms_normalization(half, w), F32)
    assert_type(armnorm.onnx.lp_normalization(x), F32)
    assert_type(armnorm.onnx.group_normalization(x, w, w, num_groups=2), F32)
    assert_type(armnorm.onnx.instance_normalization(x, w, w), F32)
    assert_type(armnorm.rms_norm(sound), Array)
    assert_type(armnorm.rms_norm([[1.0, 2.0]], [1, 2]), Array)


def arrays_as_numpy_makes_them() -> None:
    x = np.zeros((2, 3), np.float32)
    assert_type(armnorm.layer_norm(x), F32)
    assert_type(armnorm.rms_norm(x.astype(np.float64)), NDArray[np.float64])


def errors(x: F32, w: F32) -> None:
    armnorm.rms_norm(x, w, 1e-6)  # type: ignore
    armnorm.layer_norm(x, 768)  # type: ignore
    armnorm.layer_norm(x, activation="tanh")  # type: ignore
    armnorm.layer_norm(x, epsilon=1e-6)  # type: ignore
    armnorm.gated_rms_norm(x, x)  # type: ignore
    armnorm.standardize(x)  # type: ignore
    armnorm.RMSNorm(w, 1e-6)  # type: ignore
    armnorm.dask.rms_norm(x, w, 1e-6)  # type: ignore
    armnorm.no_such_norm(x)  # type: ignore
