"""Modules that are norms, modules that only pass for norms, and ways to compare them.

The pickles in tests/stored/ name some of these classes.
"""

import copy
import random
from types import SimpleNamespace

import torch
from diffusers.models.normalization import FP32LayerNorm, RMSNorm
from torch import mean as average
from torch import nn
from torch.nn import functional
from transformers.models.cohere.modeling_cohere import CohereLayerNorm
from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.gemma3n.modeling_gemma3n import Gemma3nRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.olmo.modeling_olmo import OlmoLayerNorm
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm
from transformers.models.vitdet.modeling_vitdet import VitDetLayerNorm

from armnorm._torch.forward import original_class
from armnorm.torch import patch

TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}
CONFIG = SimpleNamespace(scale=1)
TABLE = torch.ones(2).numpy()


class OnePlusLayerNorm(nn.LayerNorm):
    def forward(self, x):
        return functional.layer_norm(x, self.normalized_shape, self.weight + 1, self.bias, self.eps)


class ShiftedRMSNorm(nn.RMSNorm):
    def __init__(self):
        super().__init__(8)
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        return functional.rms_norm(x - self.mean, self.normalized_shape, self.weight, self.eps)


class FirstColumnsRMSNorm(nn.Module):
    """A plain RMS norm up to a width of 64."""

    def __init__(self):
        super().__init__()
        self.eps = 1e-6

    def forward(self, x):
        return x * torch.rsqrt(x[..., :64].pow(2).mean(-1, keepdim=True) + self.eps)


class GammaBetaNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta, self.gamma = (nn.Parameter(torch.ones(6)) for _ in range(2))

    def forward(self, x):
        shape = (1, -1) + (1,) * (x.dim() - 2)
        y = x - x.mean(dim=(1, 3), keepdim=True)
        y *= x.var((1, -1), unbiased=False, keepdim=True).add_(1e-3).sqrt_().reciprocal()
        return self.beta.view(shape) + y * self.gamma.reshape(shape)


class Rescale(nn.Module):
    """Neither its name nor an attribute gives it away."""

    def forward(self, x):
        return x * (average(x * x, -1, True) + 1e-6) ** -0.5


def renamed(self, name):
    return nn.Module.__getattr__(self, self.RENAMES.get(name, name))


class Normalize(nn.Module):
    RENAMES = dict(old="new")  # noqa: C408, RUF012
    __getattr__ = renamed

    def forward(self, features):
        return {"embedding": functional.normalize(features["embedding"], dim=-1)}


def custom(forward, **more):
    """A module that passes for an RMS norm by its name, base class and attributes."""
    return lambda: type("RMSNorm", (LlamaRMSNorm,), {"forward": forward, **more})(8)


def rms(self, x, axis=-1):
    return x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + self.variance_epsilon)


def with_attributes(module, **attributes):
    vars(module).update(attributes)
    return module


def with_buffers(module):
    for name in list(module._parameters):
        module.register_buffer(name, torch.randn_like(module._parameters.pop(name)))
    return module


def forgiving(self, x):
    try:  # noqa: SIM105
        x = x.clamp(-1e4, 1e4)
    except Exception:
        pass
    return rms(self, x)


def of_base(self, x):
    return super(self.__class__, self).forward(x)


def counting(self, x):
    self.calls = 1
    return rms(self, x)


# Each takes (3, 6, 5, 8).
KNOWN = {
    "LayerNorm": lambda: nn.LayerNorm(8),
    "LayerNorm over two axes": lambda: nn.LayerNorm((5, 8), eps=0.1),
    "LayerNorm without bias": lambda: nn.LayerNorm(8, bias=False),
    "LayerNorm without parameters": lambda: nn.LayerNorm(8, elementwise_affine=False),
    "RMSNorm": lambda: nn.RMSNorm(8),
    "RMSNorm without weight": lambda: nn.RMSNorm(8, 1e-3, elementwise_affine=False),
    "GroupNorm": lambda: nn.GroupNorm(2, 6),
    "GroupNorm with one group": lambda: nn.GroupNorm(1, 6),
    "GroupNorm by channel": lambda: nn.GroupNorm(6, 6),
    "GroupNorm without parameters": lambda: nn.GroupNorm(3, 6, affine=False),
    "InstanceNorm2d": lambda: nn.InstanceNorm2d(6),
    "InstanceNorm2d with parameters": lambda: nn.InstanceNorm2d(6, affine=True),
    "Llama": lambda: LlamaRMSNorm(8),
    "Gemma": lambda: GemmaRMSNorm(8),
    "Gemma3n": lambda: Gemma3nRMSNorm(8),
    "Olmo": lambda: OlmoLayerNorm(8),
    "Olmo2": lambda: Olmo2RMSNorm(8),
    "T5": lambda: T5LayerNorm(8),
    "Cohere, with a weight for each head": lambda: CohereLayerNorm((5, 8)),
    "ConvNeXt, channels first": lambda: ConvNextLayerNorm(6, data_format="channels_first"),
    "ViTDet, channels first": lambda: VitDetLayerNorm(6),
    "diffusers' RMSNorm": lambda: RMSNorm(8, 1e-6, bias=True),
    "diffusers' RMSNorm without parameters": lambda: RMSNorm(8, 1e-6, elementwise_affine=False),
    "diffusers' FP32LayerNorm": lambda: FP32LayerNorm(8),
    "a subclass with 1 + weight": lambda: OnePlusLayerNorm(8),
    "a weight that is a buffer": lambda: with_buffers(LlamaRMSNorm(8)),
    "a weight and a bias that are buffers": lambda: with_buffers(nn.LayerNorm(8)),
    "no name or attribute of a norm": Rescale,
    "other names, axes and spellings": GammaBetaNorm,
    "a weight that is passed by": custom(lambda s, x: rms(s, x).to(s.weight.dtype)),
    "a test of the weight's class": custom(
        lambda s, x: rms(s, x, -1 if isinstance(s.weight, nn.Parameter) else 1)
    ),
    "a fixed axis": custom(lambda s, x: s.weight * rms(s, x, 1)),
    "a float32 result": custom(lambda s, x: s.weight * rms(s, x.float())),
    "the width read from x": custom(lambda s, x: functional.rms_norm(x, x.shape[-1:], s.weight)),
    "a transposed result": custom(
        lambda s, x: rms(s, x.transpose(0, -1).contiguous(), 0).transpose(0, -1)
    ),
}
# With what the reason must say.
IMPOSTORS = {
    "the first columns": (FirstColumnsRMSNorm, "indexing"),
    "a second argument": (custom(lambda s, x, gate=None: rms(s, x)), "more than the one input"),
    "batch norm": (lambda: nn.BatchNorm2d(6), "running statistics"),
    "running instance norm": (lambda: nn.InstanceNorm1d(6, track_running_stats=True), "running"),
    "eps outside the root": (
        custom(lambda s, x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + s.variance_epsilon)),
        "at its add",
    ),
    "no root": (custom(lambda s, x: x / (x * x).mean(-1, keepdim=True)), "departs"),
    "a mean over other axes": (
        custom(lambda s, x: rms(s, x - x.mean(0, keepdim=True))),
        "at its mean",
    ),
    "a mean that only the variance has": (
        custom(lambda s, x: x * x.var(-1, correction=0, keepdim=True).rsqrt()),
        "at its mul",
    ),
    "the unbiased variance": (
        custom(lambda s, x: (x - x.mean(-1, True)) / x.var(-1, keepdim=True).sqrt()),
        "n - 1",
    ),
    "a tensor as eps": (
        lambda: with_attributes(LlamaRMSNorm(8), variance_epsilon=torch.tensor(1e-6)),
        "an eps must be a Python number",
    ),
    "rows of one element": (lambda: nn.LayerNorm(1, elementwise_affine=False), "only one element"),
    "the weight first": (custom(lambda s, x: rms(s, s.weight * x)), "at its pow"),
    "the weight twice": (custom(lambda s, x: rms(s, x) * s.weight * s.weight), "at its mul"),
    "a factor": (custom(lambda s, x: rms(s, x) * 1.0001), "at its mul"),
    "an alpha": (custom(lambda s, x: rms(s, x) * s.weight.add(1, alpha=2)), "at its add"),
    "a rounding": (custom(lambda s, x: rms(s, x).half().float()), "rounds to torch.float16"),
    "a transposition": (custom(lambda s, x: rms(s, x).transpose(0, -1)), "rearranged"),
    "two results": (custom(lambda s, x: (rms(s, x), x)), "something other"),
    "a changed input": (custom(lambda s, x: x.mul_(x.pow(2).mean(-1, True).rsqrt())), "in place"),
    "a changed weight": (custom(lambda s, x: rms(s, x) * s.weight.add_(1)), "in place"),
    "a rare clamp": (custom(lambda s, x: rms(s, x.clamp(-1e4, 1e4))), "clamp"),
    "a rare value": (custom(lambda s, x: x if x.mean() > 1e6 else rms(s, x)), "uses gt"),
    "a rare event": (custom(lambda s, x: x if random.random() < 1e-9 else rms(s, x)), "random"),
    "a global object": (custom(lambda s, x: rms(s, x) * CONFIG.scale), "CONFIG"),
    "the class's object": (custom(lambda s, x: rms(s, x) * s.of.scale, of=CONFIG), "on self.of,"),
    "an object over the class's value": (
        lambda: with_attributes(custom(lambda s, x: rms(s, x, s.axes), axes=-1)(), axes=[0]),
        "self.axes",
    ),
    "torch's state": (
        custom(lambda s, x: x if torch.is_inference_mode_enabled() else rms(s, x)),
        "is_inference_mode_enabled",
    ),
    "a step that may fail": (custom(forgiving), "catches exceptions"),
    "a mark on the weight": (
        custom(lambda self, x: rms(self, x) * getattr(self.weight, "factor", 1)),
        "getattr",
    ),
    "a global array": (custom(lambda s, x: rms(s, x) * TABLE[0]), "TABLE"),
    "an attribute hook": (
        custom(lambda s, x: rms(s, x), __getattr__=renamed, RENAMES={}),
        "its own __getattr__",
    ),
    "sentence-transformers' Normalize": (Normalize, "lp_normalize"),
    "a side effect": (custom(counting), "assigns to calls"),
    "a buffer that is zero for now": (ShiftedRMSNorm, "at its sub"),
    "a call of its own class's base": (
        lambda: type("Norm", (nn.LayerNorm,), {"forward": of_base})(8),
        "recursion",
    ),
    "a class that allows no subclass": (
        custom(lambda s, x: rms(s, x), __init_subclass__=lambda _: 1 / 0),
        "no subclass",
    ),
    "a parametrised weight": (
        lambda: nn.utils.parametrizations.weight_norm(nn.LayerNorm(8)),
        "remove_parametrizations",
    ),
}


def randomized(module, dtype=torch.float32):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module.to(dtype).eval()


def pair(make, dtype=torch.float32):
    """A patched module, its unpatched twin, and the count of its calls."""
    module = randomized(make(), dtype)
    stock = copy.deepcopy(module)
    report = patch(module)
    assert report.patched == [""], report
    return module, stock, report.calls[""]


def stock_forward(module, x):
    return original_class(module).forward(module, x)


def assert_close(found, wanted, dtype=None):
    tolerance = TOLERANCES.get(dtype or wanted.dtype, 1e-12)
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)


def assert_alike(module, stock, x):
    """The same result, or the same error."""
    try:
        wanted = stock(x)
    except Exception as error:
        wanted = error
    try:
        found = module(x)
    except Exception as error:
        found = error
    if isinstance(wanted, Exception):
        assert repr(found) == repr(wanted)
    else:
        assert_close(found, wanted, x.dtype)
        for length, ours, theirs in zip(wanted.shape, found.stride(), wanted.stride(), strict=True):
            assert ours == theirs or length == 1
