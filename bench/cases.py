"""The jobs that bench.cycles models, and how marked_jobs.c is told of them."""

import json
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

PEERS = json.loads(Path(__file__).with_name("peers.json").read_text())

# As armnorm.h numbers them.
LAYER, RMS, L2, L1, MAX, STANDARDIZE = range(6)
F32, F16, BF16, F64, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, BOOL = range(13)
RELU, SILU, GELU, GELU_TANH = range(1, 5)


@dataclass(frozen=True)
class Case:
    operation: int
    shape: tuple[int, ...] = (4, 768)
    axes: tuple[int, ...] = (1,)  # a row's
    x: int = F32
    y: int | None = None  # x's type, unless given
    total: int | None = None  # and the residual's type
    parameters: int | None = None  # none, a weight, or a weight and a bias; as usual, unless given
    parameter_axes: tuple[int, ...] = (1,)
    mean: float = 0.05
    std: float = 1.0
    as_matrix: bool = False
    activation: int = 0
    norm_before_gate: bool | None = None  # no gate, unless given
    where: int | None = None  # the mask's type
    where_axes: tuple[int, ...] = ()  # along which it varies; all, unless given
    omit_nan: bool = False

    def doubled(self) -> "Case":
        return replace(self, shape=(2 * self.shape[0], *self.shape[1:]))

    @property
    def vectors(self) -> float:
        return prod(self.shape) / 4

    def _array(
        self, kind: int | None, axes: tuple[int, ...] = (), mean: float = 0.05, std: float = 1.0
    ) -> list[float]:
        """In C order over these axes, or over all."""
        if kind is None:
            return [-1]
        every = range(len(self.shape))
        sizes = [self.shape[a] if a in (axes or every) else 1 for a in every]
        return [kind, mean, std, *(prod(sizes[a + 1 :]) * (sizes[a] > 1) for a in every)]

    def numbers(self) -> list[float]:
        usual = {LAYER: 2, RMS: 1}.get(self.operation, 0)
        parameters = usual if self.parameters is None else self.parameters
        statistic = F32 if self.as_matrix and self.operation == LAYER else None
        return [
            int(self.as_matrix),
            self.operation,
            self.activation,
            int(bool(self.norm_before_gate)),
            int(self.omit_nan),
            1e-5 if usual else 0,
            sum(1 << axis for axis in self.axes),
            len(self.shape),
            *self.shape,
            *self._array(self.x, mean=self.mean, std=self.std),
            *self._array(self.x if self.y is None else self.y),
            *self._array(self.total) * 2,
            *self._array(F32 if parameters > 0 else None, self.parameter_axes),
            *self._array(F32 if parameters > 1 else None, self.parameter_axes),
            *self._array(statistic, (0,)) * 2,
            *self._array(None if self.norm_before_gate is None else self.x),
            *self._array(self.where, self.where_axes, mean=1),
        ]


def as_input(cases: dict[str, Case]) -> str:
    return "".join(
        f"{label}\n{' '.join(map(str, case.numbers()))}\n" for label, case in cases.items()
    )


BESIDE_PEERS = {
    f"{name} {shape}": Case(operation, tuple(map(int, shape.split("x"))), as_matrix=True)
    for name, operation in (("layer_norm", LAYER), ("rms_norm", RMS))
    for shape in PEERS[name]
}

# A picture has 64 channels of 16x12. One weight serves the whole of an axis of length 1.
_SCALED = Case(MAX, (4, 1, 768), (1, 2), parameters=1)
_SCALED_384 = replace(_SCALED, shape=(4, 1, 384))
_STANDARDIZE = Case(STANDARDIZE)

FURTHER = {
    "layer norm": Case(LAYER),
    "layer norm, float16": Case(LAYER, x=F16),
    "layer norm, bfloat16": Case(LAYER, x=BF16),
    "layer norm, zero rows": Case(LAYER, mean=0, std=0),
    "layer norm, constant rows": Case(LAYER, mean=1234.567, std=0),
    "layer norm, mean/std = 3": Case(LAYER, mean=3),
    "layer norm, mean/std = 13": Case(LAYER, mean=13),
    "layer norm, rows of 3": Case(LAYER, (64, 3)),
    "layer norm, rows of 24": Case(LAYER, (64, 24)),
    "layer norm, each row's own parameters": Case(LAYER, parameter_axes=(0, 1)),
    "layer norm, channels-first": Case(LAYER, (1, 64, 192)),
    "layer norm, with a residual": Case(LAYER, total=F32),
    "RMS norm": Case(RMS),
    "RMS norm, float16": Case(RMS, x=F16),
    "RMS norm, bfloat16": Case(RMS, x=BF16),
    "RMS norm, with a bias": Case(RMS, parameters=2),
    "RMS norm, with a residual": Case(RMS, total=F32),
    "RMS norm, with a residual, float16": Case(RMS, x=F16, total=F16),
    "RMS norm, with a residual, bfloat16": Case(RMS, x=BF16, total=BF16),
    "RMS norm, bfloat16 with a float32 residual": Case(RMS, x=BF16, total=F32),
    "L2": Case(L2),
    "L2, float32 into float16": Case(L2, y=F16),
    "L2, float16 into float32": Case(L2, x=F16, y=F32),
    "L2, zero rows": Case(L2, mean=0, std=0),
    "max norm": Case(MAX),
    "max norm, scaled": _SCALED,
    "max norm, scaled into int8": replace(_SCALED, y=INT8),
    "max norm, scaled, rows of 384": _SCALED_384,
    "max norm, scaled into int8, rows of 384": replace(_SCALED_384, y=INT8),
    "layer norm, int16 into float32": Case(LAYER, x=INT16, y=F32, std=100),
    "standardize": _STANDARDIZE,
    "standardize, with a mask": replace(_STANDARDIZE, where=BOOL),
    "standardize, omitting NaN": replace(_STANDARDIZE, omit_nan=True),
    "instance norm, channels-last, 48 channels": Case(
        LAYER, (1, 192, 48), (1,), parameter_axes=(2,)
    ),
    "instance norm": Case(LAYER, (1, 64, 192), (2,)),
    "instance norm, channels-last": Case(LAYER, (1, 192, 64), (1,), parameter_axes=(2,)),
    "group norm": Case(LAYER, (1, 32, 2, 192), (2, 3), parameter_axes=(1, 2)),
    "group norm, channels-last": Case(LAYER, (1, 192, 32, 2), (1, 3), parameter_axes=(2, 3)),
}

# Each with the case of FURTHER that it adds to.
FUSED = {
    "relu": ("layer norm", Case(LAYER, activation=RELU)),
    "silu": ("layer norm", Case(LAYER, activation=SILU)),
    "gelu_tanh": ("layer norm", Case(LAYER, activation=GELU_TANH)),
    "gelu": ("layer norm", Case(LAYER, activation=GELU)),
    "silu, float16": ("layer norm, float16", Case(LAYER, x=F16, activation=SILU)),
    "silu, group norm": ("group norm", replace(FURTHER["group norm"], activation=SILU)),
    "a gate after the norm": ("RMS norm", Case(RMS, norm_before_gate=True)),
    "a gate after the norm, bfloat16": (
        "RMS norm, bfloat16",
        Case(RMS, x=BF16, norm_before_gate=True),
    ),
    "a gate before the norm": ("RMS norm", Case(RMS, norm_before_gate=False)),
}
