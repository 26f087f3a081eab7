"""Norms that hold their parameters."""

from __future__ import annotations  # help() then shows each type by its short name

from typing import Any, ClassVar, overload

import numpy as np
from numpy.typing import NDArray

from armnorm._core import arrays, jobs, native, options
from armnorm._core.dynamo import untraced
from armnorm._core.native import bind
from armnorm._core.results import y_for
from armnorm._core.run import run
from armnorm._core.types import widened
from armnorm._types import Array, Float, Input, Output, Parameter


def _describe(
    operation: int, *, x: Any, weight: Array, bias: Array | None, y: Array | None
) -> jobs.Job:
    x = arrays.input_array(x)
    if x.shape[-weight.ndim :] != weight.shape:
        raise ValueError(f"x has shape {x.shape}; it must end in weight's shape, {weight.shape}")
    axes = tuple(range(x.ndim - weight.ndim, x.ndim))
    return jobs.over_axes(operation, axes, x=x, weight=weight, bias=bias, y=y_for(x, y))


class _Norm:
    _operation: ClassVar[int]

    @untraced
    def __init__(self, weight: Parameter, bias: Parameter | None, eps: float) -> None:
        weight = arrays.real_array("weight", arrays.parameter_array("weight", weight))
        arrays.check_rank(
            "weight", weight, range(1, weight.ndim + 1), "an array with a row's shape"
        )
        if bias is not None:
            bias = arrays.real_array("bias", arrays.parameter_array("bias", bias))
            if bias.shape not in (weight.shape, (weight.size,)):
                raise ValueError(
                    f"bias has shape {bias.shape}; it must have weight's, {weight.shape}"
                )
        self._shape, self._eps = weight.shape, options.not_negative("eps", eps)
        self._parameters = [
            p if p is None else widened(p).reshape(self._shape) for p in (weight, bias)
        ]

    @overload
    def __call__(self, x: NDArray[Float], out: None = ...) -> NDArray[Float]: ...
    @overload
    def __call__(self, x: Input, out: Output | None = ...) -> Array: ...
    @untraced
    def __call__(self, x: Input, out: Output | None = None) -> Array:
        """Normalises x's last axes, which must have the weight's shape. Returns y, or `out`."""
        weight, bias = self._parameters
        y: Array = run(
            bind(_describe, self._eps, self._operation, x=x, weight=weight, bias=bias, y=out)
        )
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
    """Layer norm over the last `weight.ndim` axes. `norm(x, out=None)` returns y.

    Args:
        weight, bias: Arrays with the shape of a row. The layer keeps copies of them.
        eps: A number that is added to the biased variance.

    >>> norm = LayerNorm([1.0, 2.0], [0.0, 10.0], eps=0)
    >>> norm([[1.0, 3.0]])
    array([[-1., 12.]])
    """

    __module__ = "armnorm"  # pickles name the public path
    _operation = native.LAYER_NORM

    def __init__(
        self, weight: Parameter, bias: Parameter | None = None, *, eps: float = 1e-5
    ) -> None:
        super().__init__(weight, bias, eps)


class RMSNorm(_Norm):
    """RMS norm over the last `weight.ndim` axes. `norm(x, out=None)` returns y.

    Args:
        weight: An array with the shape of a row. The layer keeps a copy of it.
        eps: A number that is added to the mean of the squares.

    >>> RMSNorm([1.0, 3.0], eps=0)([2.0, -2.0])
    array([ 1., -3.])
    """

    __module__ = "armnorm"
    _operation = native.RMS_NORM

    def __init__(self, weight: Parameter, *, eps: float = 1e-5) -> None:
        super().__init__(weight, None, eps)
