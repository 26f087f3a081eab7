"""Drawing cases: a function, its options, and the type, layout and size of its input."""

import math
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Shape = tuple[int, ...]


class Function(NamedTuple):
    norm: str  # layer, rms, lp, group or instance
    options: str  # the words that draw() looks for


_GENERAL = "axis weight bias broadcast activation dtype out"
_CHANNELS = "weight bias broadcast activation statistics dtype out"
_LAZY = {
    "layer_norm": Function("layer", f"{_GENERAL} statistics"),
    "rms_norm": Function("rms", _GENERAL),
    "gated_rms_norm": Function("rms", "gate weight dtype out"),
    "lp_normalize": Function("lp", "axis max scale statistics dtype out"),
    "standardize": Function("layer", "axis missing ddof statistics dtype out"),
}
_CORE = _LAZY | {
    "add_layer_norm": Function("layer", "residual weight bias broadcast out"),
    "add_rms_norm": Function("rms", "residual weight broadcast out"),
    "group_norm": Function("group", _CHANNELS),
    "instance_norm": Function("instance", _CHANNELS),
}
_ALL = _CORE | {
    "matrix_norm_row": Function("layer", "matrix weight bias out"),
    "LayerNorm": Function("layer", "trailing weighted bias out"),
    "RMSNorm": Function("rms", "trailing weighted out"),
    "onnx.layer_normalization": Function("layer", "trailing weighted bias"),
    "onnx.rms_normalization": Function("rms", "trailing weighted"),
    "onnx.lp_normalization": Function("lp", "one-axis"),
    "onnx.group_normalization": Function("group", "weighted biased"),
    "onnx.instance_normalization": Function("instance", "weighted biased"),
    "paddle.layer_norm": Function("layer", "trailing weight bias"),
}
_MODULES = {
    "nn.LayerNorm": Function("layer", "trailing weight bias"),
    "nn.RMSNorm": Function("rms", "trailing weight"),
    "nn.GroupNorm": Function("group", "weighted biased"),
    "nn.InstanceNorm": Function("instance", "weighted biased"),
    "SpelledOutLayerNorm": Function("layer", "axis weighted biased"),
    "SpelledOutRMSNorm": Function("rms", "axis weighted"),
}
_NODES = {
    "LayerNormalization": Function("layer", "trailing weighted bias"),
    "Add+LayerNormalization": Function("layer", "residual weighted bias"),
    "RMSNormalization": Function("rms", "trailing weighted"),
    "Add+RMSNormalization": Function("rms", "residual weighted"),
    "LpNormalization": Function("lp", "one-axis"),
    "GroupNormalization": Function("group", "weighted biased"),
    "InstanceNormalization": Function("instance", "weighted biased"),
}
_SHORT = {
    "armnorm_matrix_norm_row": Function("layer", "matrix float32 weight bias"),
    "armnorm_rms_norm_row": Function("rms", "matrix float32 weight"),
}

# An entry that is repeated is drawn more often.
_FLOATS = ["float32"] * 3 + ["float16", "bfloat16"]
_INTEGERS = ["uint8", "int8", "int16"] * 2 + [
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
]
_TYPES = _FLOATS * 4 + ["float64"] * 8 + _INTEGERS
_TENSOR_LAYOUTS = ["C order"] * 7 + ["Fortran order", "channels last", "padded rows"]
_TENSOR_LAYOUTS += ["every other element", "every other row"]
_LAYOUTS = [*_TENSOR_LAYOUTS, "C order", "reversed", "byte-swapped", "unaligned"]
_LENGTHS = [1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 31, 32, 48, 64, 96, 100, 128, 256, 384, 640, 768]
_LENGTHS += [960, 1001, 1024, 1280, 2048, 4096, 20_000, 1 << 20]
_CHANNEL_COUNTS = [1, 3, 4, 16, 32, 48, 64, 80, 128, 320, 512, 2048]


class Interface(NamedTuple):
    functions: dict[str, Function]
    types: list[str]
    layouts: list[str]


INTERFACES = {
    "numpy": Interface(_ALL, _TYPES, _LAYOUTS),
    "tensors": Interface(_CORE, _TYPES, _TENSOR_LAYOUTS),
    "patch": Interface(_MODULES, _FLOATS, _TENSOR_LAYOUTS),
    "onnxruntime": Interface(_NODES, ["float32"] * 3 + ["float16", "float64"], ["C order"]),
    "dask": Interface(_LAZY, ["float32", "float64", "float16", "int16"], ["C order"]),
    "c": Interface(_CORE | _SHORT, _TYPES, _LAYOUTS),
}
_INTERFACE_WEIGHTS = [10, 2, 3, 3, 1, 1]


@dataclass
class Case:
    """One call. Each field from `groups` on is false unless the call has that option."""

    interface: str
    function: str
    dtype: str
    layout: str = "C order"
    shape: Shape = ()
    axes: Shape = ()  # those of a row, once any channels are split into groups
    groups: int = 0
    values: str = ""  # what x holds, if not values from a normal distribution
    parameters: int = 0  # none, a weight, or a weight and a bias
    parameter_kind: str = ""  # what they vary with, if not with a row's elements or the channels
    parameter_type: str = ""  # if not the result's usual type
    p: float = 0
    scale: float = 0
    activation: str = ""
    gate: str = ""  # "before" or "after" the norm
    gate_activation: str = ""  # if not silu
    residual: str = ""  # its type
    missing: str = ""  # how elements are left out: as "padding", by a "mask", or as "NaN"
    ddof: int = 0
    statistics: bool = False
    out: str = ""  # "given" or "in place"
    result_type: str = ""  # if not the usual one
    chunks: str = ""  # whether Dask's chunks hold "whole rows" or "split rows"

    @property
    def norm(self) -> str:
        return INTERFACES[self.interface].functions[self.function].norm

    @property
    def float_type(self) -> str:
        """The type that the result has unless another is asked for."""
        return self.dtype if "float" in self.dtype else "float64"

    @property
    def is_trailing(self) -> bool:
        return self.axes == tuple(range(self.axes[0], len(self.shape)))

    def __str__(self) -> str:
        words = [self.interface, self.function, self.dtype, "x".join(map(str, self.shape))]
        words += [self.layout] * (self.layout != "C order")
        words += [f"axis={self.axes}"] * (not self.groups and self.axes != (len(self.shape) - 1,))
        names = list(vars(self))
        options = {name: vars(self)[name] for name in names[names.index("groups") :]}
        return " ".join(words + [f"{name}={value}" for name, value in options.items() if value])


def draw(seed: int, number: int) -> Case:
    """Each case has a generator of its own, so that it can be drawn without the others."""
    random = Random(f"{seed} {number}")
    (name,) = random.choices(list(INTERFACES), _INTERFACE_WEIGHTS)
    interface = INTERFACES[name]
    function = random.choice(list(interface.functions))
    norm, words = interface.functions[function]
    options = words.split()
    dtype, layout = random.choice(interface.types), random.choice(interface.layouts)
    if "float32" in options:
        dtype, layout = "float32", "C order"
    if dtype == "bfloat16" and layout == "byte-swapped":  # NumPy has no such type.
        layout = "C order"
    case = Case(name, function, dtype, layout)

    # One case in 30 has 4 to 16 million elements, which is beyond most caches.
    elements = int(
        2 ** (random.uniform(22, 24) if random.random() < 1 / 30 else random.uniform(5, 21))
    )
    if norm in ("group", "instance"):
        _draw_picture(case, random, elements)
    else:
        _draw_rows(case, random, elements, options)
    _draw_options(case, random, options)
    return case


def _draw_rows(case: Case, random: Random, elements: int, options: list[str]) -> None:
    length = random.choice([n for n in _LENGTHS if n <= 4 * elements])
    rows = max(elements // length, 1)
    batch, part = random.choice([1, 2, 8]), random.choice([2, 3, 7])
    tokens, rest = -(-rows // batch), -(-length // part)
    forms: list[tuple[Shape, Shape]] = [((rows, length), (1,))] * 3
    if "matrix" not in options:
        forms += [((batch, tokens, length), (2,))] * 2
    if {"trailing", "axis"} & {*options}:
        forms += [((rows, part, rest), (1, 2))]
    if {"one-axis", "axis"} & {*options}:
        forms += [((length, rows), (0,)), ((batch, length, tokens), (1,))] * 2
    if "axis" in options:
        forms += [((part, rows, rest), (0, 2)), ((rows, length), (0, 1))]
    case.shape, case.axes = random.choice(forms)


def _draw_picture(case: Case, random: Random, elements: int) -> None:
    channels = random.choice([n for n in _CHANNEL_COUNTS if n <= elements])
    batch = random.choice([1, 1, 2, 8, max(elements // (channels * 49), 1)])
    pixels = max(elements // (batch * channels), 2)
    side = max(math.isqrt(pixels), 2)
    case.shape = batch, channels, *random.choice([(pixels,), (side, side)])
    case.axes = tuple(range(2, len(case.shape) + 1))
    divisors = [n for n in (1, 2, 8, 32) if channels % n == 0]
    case.groups = channels if case.norm == "instance" else random.choice(divisors)


def _draw_options(case: Case, random: Random, options: list[str]) -> None:
    def sometimes(option: str, chance: float, choices: list[T], otherwise: T) -> T:
        is_drawn = option in options and random.random() < chance
        return random.choice(choices) if is_drawn else otherwise

    case.values = random.choice([""] * 10 + ["far from zero", "zeros"])
    if "weighted" in options or sometimes("weight", 0.8, [True], False):
        case.parameters = 2 if "biased" in options else sometimes("bias", 0.7, [2], 1)
        case.parameter_kind = sometimes("broadcast", 0.2, ["sample", "element", "scalar"], "")
        case.parameter_type = sometimes("broadcast", 0.15, ["float32", "float64"], "")
    if case.norm == "lp":
        case.p = random.choice([1, 2, 2] + [math.inf] * ("max" in options))
    case.activation = sometimes("activation", 0.35, ["relu", "silu", "gelu", "gelu_tanh"], "")
    case.gate = sometimes("gate", 1, ["before", "after"], "")
    case.gate_activation = sometimes("gate", 0.3, ["sigmoid"], "")
    kinds = ["padding", "mask"] + ["NaN"] * 2 * ("float" in case.dtype)
    case.missing = sometimes("missing", 0.75, kinds, "")
    case.ddof = sometimes("ddof", 0.2, [1], 0)
    stream = [case.dtype] * 3 + ["float32"] * (case.interface != "onnxruntime")
    case.residual = sometimes("residual", 1, stream, "")
    case.statistics = sometimes("statistics", 0.15, [True], False)

    case.result_type = sometimes("out", 0.2, ["float32", "float16", "float64", "int8"], "")
    if "float" not in case.dtype:
        case.result_type = sometimes("out", 0.5, ["float32"], case.result_type)
    if case.missing == "NaN" and case.result_type == "int8":  # NumPy's cast of NaN is undefined.
        case.result_type = ""
    case.scale = sometimes("scale", 1 if case.result_type == "int8" else 0.1, [127], 0)
    needs_out = case.result_type and "dtype" not in options
    case.out = sometimes("out", 1 if needs_out else 0.2, ["given"], "")
    # A call that is repeated in place must leave x as it finds it, or x would fade to subnormals.
    changes_x = case.activation or case.residual or case.gate_activation
    if "float" in case.dtype and not (changes_x or case.result_type):
        case.out = sometimes("out", 0.15, ["in place"], case.out)
    if case.interface == "dask":
        case.out, case.chunks = "", random.choice(["whole rows", "split rows"])
        case.statistics &= case.function != "standardize"  # whose lazy form has none
