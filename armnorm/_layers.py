"""Norms that hold their parameters."""

from typing import Any, ClassVar

import numpy as np

from armnorm import _checks, _jobs, _native
from armnorm._functions import Output
from armnorm._jobs import Job
from armnorm._route import run
from armnorm._types import Array, Input, widened


def _describe(
    operation: int, x: Any, weight: Array, bias: Array | None, out: Array | None, *_: None
) -> Job:
    x = _checks.input_array(x)
    if x.shape[-weight.ndim :] != weight.shape:
        raise ValueError(f"x has shape {x.shape}; it must end in weight's shape, {weight.shape}")
    axes = tuple(range(x.ndim - weight.ndim, x.ndim))
    return _jobs.over_axes(operation, axes, x, weight, bias, _jobs.result(x, out))


class _Norm:
    _operation: ClassVar[int]

    def __init__(self, weight: Input, bias: Input | None, eps: float) -> None:
        weight = _checks.real_array("weight", _checks.parameter_array("weight", weight))
        _checks.rank("weight", weight, range(1, weight.ndim + 1), "an array with a row's shape")
        if bias is not None:
            bias = _checks.real_array("bias", _checks.parameter_array("bias", bias))
            if bias.shape not in (weight.shape, (weight.size,)):
                raise ValueError(
                    f"bias has shape {bias.shape}; it must have weight's, {weight.shape}"
                )
        self._shape, self._eps = weight.shape, _checks.eps(eps)
        self._parameters = [
            p if p is None else widened(p).reshape(self._shape) for p in (weight, bias)
        ]

    def __call__(self, x: Input, out: Output = None) -> Array:
        """Normalise x's trailing axes, which must have the weight's shape."""
        weight, bias = self._parameters
        y: Array = run(_describe, self._operation, self._eps, x, weight, bias, out)
        return y

    # The stored form. Every later release must read it: tests/stored/ holds a sample. It has bytes
    # and not arrays, because NumPy 1 cannot unpickle those of NumPy 2.
    def __getstate__(self) -> dict[str, Any]:
        return {
            "shape": self._shape,
            "parameters": [
                p if p is None else (p.dtype.str, p.tobytes()) for p in self._parameters
            ],
            "eps": self._eps,
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        weight, bias = (
            p and np.frombuffer(p[1], p[0]).reshape(state["shape"]) for p in state["parameters"]
        )
        _Norm.__init__(self, weight, bias, state["eps"])
        vars(self).update(state["attributes"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self._shape}, eps={self._eps})"


_OWN = set(vars(_Norm(np.ones(1), None, 0.0)))  # all other attributes are a user's or a subclass's


class LayerNorm(_Norm):
    """Layer norm over the trailing `weight.ndim` axes. The parameters are copied.

    >>> norm = LayerNorm([1.0, 2.0], [0.0, 10.0], eps=0)
    >>> norm([[1.0, 3.0]])
    array([[-1., 12.]])
    """

    __module__ = "armnorm"  # pickles name the public path
    _operation = _native.LAYER_NORM

    def __init__(self, weight: Input, bias: Input | None = None, *, eps: float = 1e-5) -> None:
        super().__init__(weight, bias, eps)


class RMSNorm(_Norm):
    """RMS norm over the trailing `weight.ndim` axes. The weight is copied.

    >>> RMSNorm([1.0, 3.0], eps=0)([2.0, -2.0])
    array([ 1., -3.])
    """

    __module__ = "armnorm"
    _operation = _native.RMS_NORM

    def __init__(self, weight: Input, *, eps: float = 1e-5) -> None:
        super().__init__(weight, None, eps)
