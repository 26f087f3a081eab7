"""How each result's type follows from the arguments. _functions.py has the functions themselves.

Most functions have the same overloads, in this order: y keeps x's float type; y has `dtype`; y is
`out`; y is some other new array; the statistics come too; a bool leaves that open.
A TypedDict lists the keywords that have no bearing on the result's type.
"""

from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Required, Unpack

from armnorm._types import Activation, Array, Axis, Float, Input, NanPolicy, Output, Parameter

# fmt: off

_Element = TypeVar("_Element", bound=np.generic)
_Out = TypeVar("_Out", bound=Output)
_DType: TypeAlias = type[_Element] | np.dtype[_Element]
_Maybe: TypeAlias = Parameter | None
_No: TypeAlias = Literal[False]
_Yes: TypeAlias = Literal[True]

@overload
def matrix_norm_row(x: NDArray[Float], scale: _Maybe = ..., bias: _Maybe = ...,
    epsilon: float = ..., *, out: None = ...) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def matrix_norm_row(x: Input, scale: _Maybe = ..., bias: _Maybe = ...,
    epsilon: float = ..., *, out: Output | None = ...) -> tuple[Array, Array, Array]: ...

class _GroupNorm(TypedDict, total=False):
    eps: float
    activation: Activation

class _Norm(_GroupNorm, total=False):
    axis: Axis

class _Gated(TypedDict, total=False):
    norm_before_gate: Required[bool]
    gate_activation: Literal["silu", "sigmoid"]
    eps: float

class _Lp(TypedDict, total=False):
    axis: Axis
    eps: float
    scale: float

class _Standardize(TypedDict, total=False):
    axis: Required[Axis | None]
    where: Input | None
    nan_policy: NanPolicy
    ddof: float
    eps: float
    fill: float

@overload
def layer_norm(x: NDArray[Float], weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: None = ...,
    out: None = ..., return_stats: _No = ..., **options: Unpack[_Norm]) -> NDArray[Float]: ...
@overload
def layer_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: _DType[_Element],
    out: None = ..., return_stats: _No = ..., **options: Unpack[_Norm]) -> NDArray[_Element]: ...
@overload
def layer_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: _Out, return_stats: _No = ..., **options: Unpack[_Norm]) -> _Out: ...
@overload
def layer_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: None = ..., return_stats: _No = ..., **options: Unpack[_Norm]) -> Array: ...
@overload
def layer_norm(x: NDArray[Float], weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: None = ...,
    out: None = ..., return_stats: _Yes,
    **options: Unpack[_Norm]) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def layer_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: Output | None = ..., return_stats: _Yes,
    **options: Unpack[_Norm]) -> tuple[Array, Array, Array]: ...
@overload
def layer_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: Output | None = ..., return_stats: bool, **options: Unpack[_Norm]) -> Any: ...

@overload
def rms_norm(x: NDArray[Float], weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: None = ...,
    out: None = ..., **options: Unpack[_Norm]) -> NDArray[Float]: ...
@overload
def rms_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: _DType[_Element],
    out: None = ..., **options: Unpack[_Norm]) -> NDArray[_Element]: ...
@overload
def rms_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: _Out, **options: Unpack[_Norm]) -> _Out: ...
@overload
def rms_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: None = ..., **options: Unpack[_Norm]) -> Array: ...

@overload
def gated_rms_norm(x: NDArray[Float], gate: Input, weight: _Maybe = ..., *, dtype: None = ...,
    out: None = ..., **options: Unpack[_Gated]) -> NDArray[Float]: ...
@overload
def gated_rms_norm(x: Input, gate: Input, weight: _Maybe = ..., *, dtype: _DType[_Element],
    out: None = ..., **options: Unpack[_Gated]) -> NDArray[_Element]: ...
@overload
def gated_rms_norm(x: Input, gate: Input, weight: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: _Out, **options: Unpack[_Gated]) -> _Out: ...
@overload
def gated_rms_norm(x: Input, gate: Input, weight: _Maybe = ..., *, dtype: DTypeLike | None = ...,
    out: None = ..., **options: Unpack[_Gated]) -> Array: ...

@overload
def lp_normalize(x: NDArray[Float], p: float = ..., *, dtype: None = ..., out: None = ...,
    return_norm: _No = ..., **options: Unpack[_Lp]) -> NDArray[Float]: ...
@overload
def lp_normalize(x: Input, p: float = ..., *, dtype: _DType[_Element], out: None = ...,
    return_norm: _No = ..., **options: Unpack[_Lp]) -> NDArray[_Element]: ...
@overload
def lp_normalize(x: Input, p: float = ..., *, dtype: DTypeLike | None = ..., out: _Out,
    return_norm: _No = ..., **options: Unpack[_Lp]) -> _Out: ...
@overload
def lp_normalize(x: Input, p: float = ..., *, dtype: DTypeLike | None = ..., out: None = ...,
    return_norm: _No = ..., **options: Unpack[_Lp]) -> Array: ...
@overload
def lp_normalize(x: NDArray[Float], p: float = ..., *, dtype: None = ..., out: None = ...,
    return_norm: _Yes, **options: Unpack[_Lp]) -> tuple[NDArray[Float], Array]: ...
@overload
def lp_normalize(x: Input, p: float = ..., *, dtype: DTypeLike | None = ...,
    out: Output | None = ..., return_norm: _Yes, **options: Unpack[_Lp]) -> tuple[Array, Array]: ...
@overload
def lp_normalize(x: Input, p: float = ..., *, dtype: DTypeLike | None = ...,
    out: Output | None = ..., return_norm: bool, **options: Unpack[_Lp]) -> Any: ...

@overload
def standardize(x: NDArray[Float], *, dtype: None = ..., out: None = ..., return_stats: _No = ...,
    **options: Unpack[_Standardize]) -> NDArray[Float]: ...
@overload
def standardize(x: Input, *, dtype: _DType[_Element], out: None = ..., return_stats: _No = ...,
    **options: Unpack[_Standardize]) -> NDArray[_Element]: ...
@overload
def standardize(x: Input, *, dtype: DTypeLike | None = ..., out: _Out, return_stats: _No = ...,
    **options: Unpack[_Standardize]) -> _Out: ...
@overload
def standardize(x: Input, *, dtype: DTypeLike | None = ..., out: None = ...,
    return_stats: _No = ..., **options: Unpack[_Standardize]) -> Array: ...
@overload
def standardize(x: NDArray[Float], *, dtype: None = ..., out: None = ..., return_stats: _Yes,
    **options: Unpack[_Standardize]) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def standardize(x: Input, *, dtype: DTypeLike | None = ..., out: Output | None = ...,
    return_stats: _Yes, **options: Unpack[_Standardize]) -> tuple[Array, Array, Array]: ...
@overload
def standardize(x: Input, *, dtype: DTypeLike | None = ..., out: Output | None = ...,
    return_stats: bool, **options: Unpack[_Standardize]) -> Any: ...

@overload
def add_layer_norm(x: NDArray[Float], residual: Input, weight: _Maybe = ..., bias: _Maybe = ..., *,
    eps: float = ..., out: None = ...,
    sum_out: Output | None = ...) -> tuple[NDArray[Float], Array]: ...
@overload
def add_layer_norm(x: Input, residual: Input, weight: _Maybe = ..., bias: _Maybe = ..., *,
    eps: float = ..., out: Output | None = ...,
    sum_out: Output | None = ...) -> tuple[Array, Array]: ...

@overload
def add_rms_norm(x: NDArray[Float], residual: Input, weight: _Maybe = ..., *, eps: float = ...,
    out: None = ..., sum_out: Output | None = ...) -> tuple[NDArray[Float], Array]: ...
@overload
def add_rms_norm(x: Input, residual: Input, weight: _Maybe = ..., *, eps: float = ...,
    out: Output | None = ..., sum_out: Output | None = ...) -> tuple[Array, Array]: ...

@overload
def group_norm(x: NDArray[Float], num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: None = ..., out: None = ..., return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> NDArray[Float]: ...
@overload
def group_norm(x: Input, num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: _DType[_Element], out: None = ..., return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> NDArray[_Element]: ...
@overload
def group_norm(x: Input, num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: _Out, return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> _Out: ...
@overload
def group_norm(x: Input, num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: None = ..., return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> Array: ...
@overload
def group_norm(x: NDArray[Float], num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: None = ..., out: None = ..., return_stats: _Yes,
    **options: Unpack[_GroupNorm]) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def group_norm(x: Input, num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: Output | None = ..., return_stats: _Yes,
    **options: Unpack[_GroupNorm]) -> tuple[Array, Array, Array]: ...
@overload
def group_norm(x: Input, num_groups: int, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: Output | None = ..., return_stats: bool,
    **options: Unpack[_GroupNorm]) -> Any: ...

@overload
def instance_norm(x: NDArray[Float], weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: None = ...,
    out: None = ..., return_stats: _No = ..., **options: Unpack[_GroupNorm]) -> NDArray[Float]: ...
@overload
def instance_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: _DType[_Element],
    out: None = ..., return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> NDArray[_Element]: ...
@overload
def instance_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: _Out, return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> _Out: ...
@overload
def instance_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: None = ..., return_stats: _No = ...,
    **options: Unpack[_GroupNorm]) -> Array: ...
@overload
def instance_norm(x: NDArray[Float], weight: _Maybe = ..., bias: _Maybe = ..., *, dtype: None = ...,
    out: None = ..., return_stats: _Yes,
    **options: Unpack[_GroupNorm]) -> tuple[NDArray[Float], Array, Array]: ...
@overload
def instance_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: Output | None = ..., return_stats: _Yes,
    **options: Unpack[_GroupNorm]) -> tuple[Array, Array, Array]: ...
@overload
def instance_norm(x: Input, weight: _Maybe = ..., bias: _Maybe = ..., *,
    dtype: DTypeLike | None = ..., out: Output | None = ..., return_stats: bool,
    **options: Unpack[_GroupNorm]) -> Any: ...

def get_include() -> str: ...
