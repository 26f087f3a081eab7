"""The types in the public signatures."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from armnorm._core.types import Array as Array
from armnorm._core.types import Axis as Axis
from armnorm._core.types import Shape as Shape


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


Input: TypeAlias = ArrayLike | SupportsDLPack
# A weight or a bias. A Python number is none, since other libraries take eps in its place.
Parameter: TypeAlias = SupportsArray | SupportsDLPack | Sequence[Any] | memoryview
Output: TypeAlias = Array | SupportsDLPack
Activation: TypeAlias = Literal["relu", "silu", "gelu", "gelu_tanh"] | None
NanPolicy: TypeAlias = Literal["propagate", "omit"]
Float = TypeVar("Float", bound="np.floating[Any]")  # an element type that a result keeps
