"""Layer norm and its relatives for Python on ARM.

>>> import armnorm
>>> armnorm.layer_norm([[1.0, 3.0]], eps=0)
array([[-1.,  1.]])
"""

import importlib as _importlib
import typing as _typing

from armnorm._unbuilt import hand_over_if_unbuilt as _hand_over_if_unbuilt

if not _hand_over_if_unbuilt():
    from armnorm._functions import (
        add_layer_norm,
        add_rms_norm,
        gated_rms_norm,
        get_include,
        group_norm,
        instance_norm,
        layer_norm,
        lp_normalize,
        matrix_norm_row,
        rms_norm,
        standardize,
    )
    from armnorm._layers import LayerNorm, RMSNorm
    from armnorm._settings import (
        available_backends,
        get_backend,
        get_num_threads,
        set_backend,
        set_num_threads,
    )

__version__ = "0.3.0"
__all__ = [
    "LayerNorm",
    "RMSNorm",
    "add_layer_norm",
    "add_rms_norm",
    "available_backends",
    "gated_rms_norm",
    "get_backend",
    "get_include",
    "get_num_threads",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "lp_normalize",
    "matrix_norm_row",
    "rms_norm",
    "set_backend",
    "set_num_threads",
    "standardize",
]

if _typing.TYPE_CHECKING:
    from armnorm import dask as dask
    from armnorm import onnx as onnx
    from armnorm import onnxruntime as onnxruntime
    from armnorm import paddle as paddle
    from armnorm import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Import an adapter on first use, so that `import armnorm` needs none of their extras."""
        if name in ("dask", "onnx", "onnxruntime", "paddle", "torch"):
            return _importlib.import_module(f"armnorm.{name}")
        raise AttributeError(f"module 'armnorm' has no attribute {name!r}")
