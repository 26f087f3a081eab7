"""Patching never changes what a model computes."""

import copy
import doctest
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.utils import prune
from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.gemma3n.modeling_gemma3n import Gemma3nRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm

import armnorm
from armnorm.torch import patch, unpatch

from support import ROOT, run_examples

TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}


class OnePlusLayerNorm(nn.LayerNorm):
    def forward(self, x):
        return functional.layer_norm(x, self.normalized_shape, self.weight + 1, self.bias, self.eps)


class ShiftedRMSNorm(nn.RMSNorm):
    def __init__(self):
        super().__init__(8)
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        return functional.rms_norm(x - self.mean, self.normalized_shape, self.weight, self.eps)


def custom(forward):
    """A module that passes for an RMS norm by its name, base class and attributes."""
    return lambda: type("RMSNorm", (LlamaRMSNorm,), {"forward": forward})(8)


def rms(self, x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)


KNOWN = {
    "LayerNorm": lambda: nn.LayerNorm(8),
    "LayerNorm over two axes": lambda: nn.LayerNorm((5, 8), eps=0.1),
    "LayerNorm without bias": lambda: nn.LayerNorm(8, bias=False),
    "LayerNorm without parameters": lambda: nn.LayerNorm(8, elementwise_affine=False),
    "RMSNorm": lambda: nn.RMSNorm(8),
    "RMSNorm without weight": lambda: nn.RMSNorm(8, 1e-3, elementwise_affine=False),
    "GroupNorm": lambda: nn.GroupNorm(2, 6),
    "GroupNorm without parameters": lambda: nn.GroupNorm(3, 6, affine=False),
    "Llama": lambda: LlamaRMSNorm(8),
    "Gemma": lambda: GemmaRMSNorm(8),
    "Gemma3n": lambda: Gemma3nRMSNorm(8),
    "Olmo2": lambda: Olmo2RMSNorm(8),
    "T5": lambda: T5LayerNorm(8),
    "a subclass with 1 + weight": lambda: OnePlusLayerNorm(8),
}
IMPOSTORS = {
    "channels first": lambda: ConvNextLayerNorm(6, data_format="channels_first"),
    "a second argument": custom(lambda s, x, gate=None: s.weight * rms(s, x)),
    "batch norm": lambda: nn.BatchNorm2d(6),
    "eps outside the root": custom(
        lambda s, x: s.weight * x / (x.pow(2).mean(-1, keepdim=True).sqrt() + s.variance_epsilon)
    ),
    "a fixed axis": custom(
        lambda s, x: s.weight * x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + s.variance_epsilon)
    ),
    "a rare clamp": custom(lambda s, x: s.weight * rms(s, x.clamp(-1e4, 1e4))),
    "a rare shape": custom(
        lambda s, x: (
            x
            if x.shape[0] == 77
            else s.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + s.variance_epsilon)
        )
    ),
    "a rare value": custom(
        lambda s, x: (
            x
            if x.mean() > 1e6
            else s.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + s.variance_epsilon)
        )
    ),
    "a float32 result": custom(
        lambda s, x: (
            s.weight
            * x.float()
            * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + s.variance_epsilon)
        )
    ),
    "a buffer that is zero for now": ShiftedRMSNorm,
    "a parametrised weight": lambda: nn.utils.parametrizations.weight_norm(nn.LayerNorm(8)),
}


def randomized(module, dtype=torch.float32):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module.to(dtype).eval()


def pair(make, dtype=torch.float32):
    """A patched module, and its unpatched twin."""
    module = randomized(make(), dtype)
    stock = copy.deepcopy(module)
    assert patch(module).patched == [""]
    return module, stock


def assert_close(found, wanted):
    tolerance = TOLERANCES.get(wanted.dtype, 1e-12)
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("make", KNOWN.values(), ids=list(KNOWN))
def test_known_norms_in_every_layout(make, dtype, kernel_calls):
    module, stock = pair(make, dtype)
    x = (torch.randn(3, 6, 5, 8) + 1).to(dtype)
    spaced = torch.zeros(3, 6, 5, 16, dtype=dtype)[..., ::2].copy_(x)
    swapped = x.transpose(0, 1).contiguous().transpose(0, 1)
    for given in (
        x,
        x[1:],
        spaced,
        swapped,
        x[:1].expand(2, -1, -1, -1),
        x.to(memory_format=torch.channels_last),
        torch.cat([x, x], 1).to(memory_format=torch.channels_last)[:, :6],
    ):
        kernel_calls.clear()
        with torch.no_grad():
            found, wanted = module(given), stock(given)
        assert len(kernel_calls) == 1
        assert_close(found, wanted)
        assert found.stride() == wanted.stride()


@pytest.mark.parametrize("make", IMPOSTORS.values(), ids=list(IMPOSTORS))
def test_impostors_are_skipped_with_a_reason(make):
    module = randomized(make())
    report = patch(nn.Sequential(module))
    assert not report.patched
    assert report.skipped["0"] in str(report)
    assert "forward" not in vars(module)


def test_gemma_is_told_from_llama_at_their_initial_weights():
    x = torch.randn(2, 8)
    for make in (GemmaRMSNorm, LlamaRMSNorm):
        module = make(8)
        patch(module)
        nn.init.normal_(module.weight)
        with torch.no_grad():
            assert_close(module(x), make.forward(module, x))


def test_an_overridden_forward_and_the_fused_encoder_layer_are_left_alone():
    model = nn.ModuleDict(
        {
            "hooked": nn.LayerNorm(8),
            "layer": nn.TransformerEncoderLayer(8, 2),
            "plain": nn.LayerNorm(8),
        }
    )
    model["scripted"] = torch.jit.script(nn.Linear(8, 8))
    own = model["hooked"].forward = lambda x: x
    report = patch(model)
    assert report.patched == ["plain"]
    assert set(report.skipped) == {"hooked", "layer.norm1", "layer.norm2"}
    unpatch(model)
    assert model["hooked"].forward is own


def test_patching_twice_and_unpatching_leave_no_trace():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    attributes = set(vars(model[1]))
    assert patch(model).patched == patch(model).patched == ["1"]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    with pytest.raises(Exception):  # noqa: B017
        torch.jit.script(copy.deepcopy(model))
    unpatch(model)
    assert set(vars(model[1])) == attributes
    torch.jit.script(model)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        patch(model.state_dict())


@torch.no_grad()
def test_later_changes_to_the_module_are_followed():
    x = torch.randn(4, 8)
    for change in [
        lambda m: m.weight.mul_(2),
        lambda m: setattr(m, "weight", nn.Parameter(torch.arange(16.0)[::2])),
        lambda m: setattr(m, "bias", None),
        lambda m: setattr(m, "eps", 0.5),
        lambda m: setattr(m.bias, "data", torch.arange(8.0)),
        lambda m: setattr(m, "__class__", OnePlusLayerNorm),
        lambda m: prune.l1_unstructured(m, "weight", 0.5),
        lambda m: m.register_forward_hook(lambda _, __, y: y + 1),
    ]:
        module, stock = pair(KNOWN["LayerNorm"])
        module(x)  # the next call is then one like the last
        change(module), change(stock)
        assert_close(module(x), stock(x))
    module, stock = pair(KNOWN["GroupNorm"])
    module.num_groups = stock.num_groups = 3
    assert_close(module(x[:, :6]), stock(x[:, :6]))


@torch.no_grad()
def test_copies_use_their_own_weights(kernel_calls):
    module, stock = pair(KNOWN["Llama"])
    file = io.BytesIO()
    torch.save(module, file)
    copies = [copy.deepcopy(module), torch.load(io.BytesIO(file.getvalue()), weights_only=False)]
    module.weight.zero_()
    x = torch.randn(4, 8)
    kernel_calls.clear()
    for other in copies:
        assert_close(other(x), stock(x))
    assert len(kernel_calls) == 2


@torch.no_grad()
def test_a_model_stored_by_the_first_release(kernel_calls):
    model = torch.load(ROOT / "tests/stored/patched.pt", weights_only=False)
    x = torch.randn(2, 4)
    found = model(x)
    assert len(kernel_calls) == 3
    unpatch(model)
    assert_close(found, model(x))


def gradients(module, x):
    x = x.clone().requires_grad_()
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(module(x).sin().sum(), [x, module.weight])]
    )


def weight_gradient(module, x):
    return torch.autograd.grad(module(x).sin().sum(), module.weight)[0]


@torch.no_grad()
def tangent(module, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x.cos()))).tangent


@torch.no_grad()
def autocast(module, x):
    with torch.autocast("cpu", torch.bfloat16):
        return module(x)


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result * 2 if function in (functional.layer_norm, torch.rsqrt) else result


@torch.no_grad()
def counted_operations(module, x):
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with Counting():
        module(x)
    return torch.tensor(float(len(seen)))


quietly = torch.no_grad()
FALLBACKS = {
    "backward": gradients,
    "backward to the weight alone": weight_gradient,
    "forward AD": tangent,
    "autocast": autocast,
    "a dispatch mode": counted_operations,
    "vmap": quietly(lambda m, x: torch.vmap(m)(x)),
    "func.jvp": quietly(lambda m, x: torch.func.jvp(m, (x,), (x.cos(),))[1]),
    "jit.trace": quietly(lambda m, x: torch.jit.trace(m, x + 1, check_trace=False)(x.sin())),
    "fx": quietly(
        lambda m, x: torch.fx.symbolic_trace(nn.Sequential(m)).graph.python_code("m") and x
    ),
    "export": quietly(
        lambda m, x: torch.export.export(nn.Sequential(m), (x + 1,)).module()(x.sin())
    ),
    "compile": quietly(lambda m, x: torch.compile(m, backend="eager", fullgraph=True)(x)),
    "a subclass": quietly(lambda m, x: m(x.as_subclass(Doubling)).as_subclass(torch.Tensor)),
    "float64": quietly(lambda m, x: m.double()(x.double())),
    "another device": quietly(lambda m, x: torch.tensor(m.to("meta")(x.to("meta")).shape)),
    "no rows": quietly(lambda m, x: m(x[:0])),
}


@pytest.mark.parametrize("name", ["LayerNorm", "Llama"])
@pytest.mark.parametrize("use", FALLBACKS.values(), ids=list(FALLBACKS))
def test_the_original_runs_where_armnorm_cannot_stand_in(use, name, kernel_calls):
    (module, stock), x = pair(KNOWN[name]), torch.randn(4, 8)
    with torch.no_grad():
        module(x)
    kernel_calls.clear()
    assert torch.equal(use(module, x), use(stock, x))
    assert not kernel_calls


@torch.no_grad()
def test_mixed_types_keywords_and_errors_are_the_originals():
    x = torch.randn(4, 8)
    for name, dtype in [("T5", torch.float16), ("Llama", torch.float32)]:
        module, stock = pair(KNOWN[name], torch.float16)
        assert module(x).dtype == dtype
        assert torch.equal(module(hidden_states=x.half()), stock(x.half()))
    for name in ("LayerNorm", "Llama", "GroupNorm"):
        with pytest.raises(RuntimeError):
            pair(KNOWN[name])[0](x[:, :7].contiguous())


def test_flush_to_zero_gives_the_same_bits_on_two_threads():
    x, weight = (
        np.random.default_rng(0).standard_normal((2048, 512), np.float32),
        np.full(512, 1e-40, np.float32),
    )
    assert armnorm.rms_norm(x, weight).any()  # the workers start in the default mode
    assert torch.set_flush_denormal(True)
    try:
        results = [armnorm.rms_norm(x, weight) for _ in range(5)]
    finally:
        torch.set_flush_denormal(False)
    assert not np.any(results)


def test_docs():
    assert doctest.testmod(armnorm.torch) == (0, 5)
    assert run_examples(ROOT / "docs/pytorch.md")
