"""A module is patched for what it computes, on each input."""

import random

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

from armnorm._torch.recognize import Recognizer
from armnorm.torch import patch, unpatch

from torch_norms import (
    IMPOSTORS,
    KNOWN,
    TOLERANCES,
    assert_alike,
    assert_close,
    custom,
    pair,
    randomized,
    rms,
    stock_forward,
)

every_norm = pytest.mark.parametrize("make", KNOWN.values(), ids=list(KNOWN))


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def traced(monkeypatch):
    """The shape of each input that a forward is traced on."""
    shapes, real = [], Recognizer._trace
    monkeypatch.setattr(
        Recognizer, "_trace", lambda s, x, *rest: (shapes.append(x.shape), real(s, x, *rest))[1]
    )
    return shapes


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@every_norm
def test_known_norms_in_every_layout(make, dtype, kernel_calls):
    module, stock, _ = pair(make, dtype)
    x = (torch.randn(3, 6, 5, 8) + 1).to(dtype)
    spaced = torch.zeros(3, 6, 5, 16, dtype=dtype)[..., ::2].copy_(x)
    swapped = x.transpose(0, 1).contiguous().transpose(0, 1)
    for given in (
        x,
        x[1:],
        x[:1],
        spaced,
        swapped,
        x[:1].expand(2, -1, -1, -1),
        x.to(memory_format=torch.channels_last),
        torch.cat([x, x], 1).to(memory_format=torch.channels_last)[:, :6],
    ):
        kernel_calls.clear()
        found, wanted = module(given), stock(given)
        assert len(kernel_calls) == 1
        assert_close(found, wanted, dtype)
        assert found.stride() == wanted.stride()


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@every_norm
def test_eps_is_the_modules_own(make, dtype):
    module, stock, calls = pair(make, dtype)
    # float16 squares of less would underflow in the stock forward.
    assert_alike(
        module, stock, (torch.randn(3, 6, 5, 8) * (0.03 if dtype == torch.half else 1e-3)).to(dtype)
    )
    assert calls.served == 1


@every_norm
def test_what_one_input_shows_holds_for_others_of_its_kind(make):
    module, stock, calls = pair(make)
    chance = random.Random(0)
    for _ in range(60):
        shape = [chance.choice([n, n, n, n, n, 1, 6, 8]) for n in (chance.randint(2, 4), 6, 5, 8)]
        shape = shape[chance.choice([0, 0, 0, 0, 0, 1, 2]) :]
        order = chance.choice([range(len(shape)), chance.sample(range(len(shape)), len(shape))])
        room = [length + chance.choice([0, 0, 0, 1]) for length in shape]
        x = torch.empty_permuted(room, list(order)).normal_()[tuple(map(slice, shape))]
        x *= 1e-3  # rows of two nearly equal values would magnify the rounding
        assert_alike(module, stock, x)
    assert calls.served > 15


@pytest.mark.parametrize(("make", "cause"), IMPOSTORS.values(), ids=list(IMPOSTORS))
def test_impostors_are_skipped_with_a_reason(make, cause):
    module = randomized(make())
    before = set(vars(module)), [parameter.clone() for parameter in module.parameters()]
    report = patch(nn.Sequential(module))
    assert not report.patched
    assert cause in report.skipped["0"]
    assert report.skipped["0"] in str(report)
    assert set(vars(module)) == before[0]
    assert all(map(torch.equal, module.parameters(), before[1]))


@pytest.mark.parametrize(
    "is_rare",
    [
        lambda x: x.shape[0] == 7,
        lambda x: x.size(-2) > 6,
        lambda x: x.shape[:2] == (7, 7),
        lambda x: x.size() == (7, 7, 8),
        lambda x: 7 in x.shape,
        lambda x: x.transpose(0, 2).shape[2] == 7,
    ],
)
def test_a_forward_that_depends_on_a_length(is_rare):
    module, stock, calls = pair(custom(lambda s, x: x + 1 if is_rare(x) else rms(s, x)))
    for length in (3, 7, 4, 7):
        assert_alike(module, stock, torch.randn(length, length, 8))
    assert (calls.served, calls.fell_back.total()) == (2, 2)


def test_a_forward_that_is_another_norm_for_another_input():
    def forward(self, x):
        if x.dtype == torch.bfloat16:
            return functional.layer_norm(x, (8,), eps=1.0)
        if x.dim() == 3:
            return rms(self, x, 1)
        return rms(self, x) * (self.weight if x.is_contiguous() else 2 + self.weight)

    module, stock, calls = pair(custom(forward))
    x = torch.randn(8, 8)
    for given in (x, x.T, x.bfloat16(), x.view(2, 4, 8)):
        assert_alike(module, stock, given)
    assert calls.served == 4


def test_statistics_that_broadcast_along_the_wrong_axis():
    module, stock, calls = pair(custom(lambda s, x: x * x.pow(2).mean(-1).rsqrt()))
    for shape in [(1, 8), (8, 8), (8, 1, 8), (3, 8)]:
        assert_alike(module, stock, torch.randn(shape))
    assert calls.served == 1


def test_one_trace_serves_every_layer_and_sequence_length(traced):
    make = custom(lambda s, x: functional.layer_norm(x, x.shape[-1:], s.weight))
    kind = type(make())
    model = nn.Sequential(*(kind(8) for _ in range(5)))
    report = patch(model)
    for length in range(2, 12):
        model(torch.randn(1, length, 8))
    assert traced == [(1, 8), (1, 2, 8)]
    assert [calls.served for calls in report.calls.values()] == [10] * 5


def test_patching_runs_a_large_module_once_on_one_row(traced):
    assert patch(nn.LayerNorm((64, 56, 57))).patched
    assert traced == [(1, 64, 56, 57)]


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: nn.InstanceNorm1d(6, affine=True), [(2, 6, 9), (6, 9), (2, 6, 1), (2, 5, 9)]),
        (lambda: nn.InstanceNorm3d(6), [(2, 6, 3, 4, 5), (6, 3, 4, 5), (6, 3, 4), (2, 6, 1, 1, 1)]),
        (lambda: nn.GroupNorm(1, 2048), [(2, 2048, 3), (1, 2048), (2048,), (2, 2047)]),
        (lambda: nn.GroupNorm(6, 6), [(2, 6, 3), (1, 6, 1, 2), (1, 6), (2, 6)]),
    ],
)
def test_two_shapes_that_are_served_and_two_that_are_not(make, shapes):
    module, stock, calls = pair(make)
    for shape in shapes:
        assert_alike(module, stock, torch.randn(shape))
    assert (calls.served, calls.fell_back.total()) == (2, 2)


@pytest.mark.parametrize("name", ["LayerNorm", "Llama", "Gemma", "T5", "diffusers' RMSNorm"])
@pytest.mark.parametrize("weights", TOLERANCES, ids=str)
def test_an_input_of_another_type_than_the_weights(name, weights):
    module, stock, _ = pair(KNOWN[name], weights)
    for dtype in TOLERANCES:
        x = torch.randn(4, 8).to(dtype)
        try:
            wanted = stock(x)
        except RuntimeError:
            assert_alike(module, stock, x)
        else:
            assert_close(module(x), wanted)


def test_gemma_is_told_from_llama_at_their_initial_weights():
    x = torch.randn(2, 8)
    for name in ("Gemma", "Llama"):
        module = KNOWN[name]()
        calls = patch(module).calls[""]
        nn.init.normal_(module.weight)
        assert_close(module(x), stock_forward(module, x))
        assert calls.served == 1


@pytest.mark.parametrize(("batch_first", "served"), [(False, 1), (True, 0)])
def test_the_encoder_layer_on_and_off_its_fast_path(batch_first, served):
    layer = randomized(nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first))
    x = torch.randn(3, 4, 8)
    wanted, report = layer(x), patch(layer)
    assert_close(layer(x), wanted)
    assert {name: calls.served for name, calls in report.calls.items()} == {
        "norm1": served,
        "norm2": served,
    }
    assert ("fast path" in str(report), "compile" in str(report)) == (not served, False)


@pytest.mark.parametrize("options", [{"nhead": 1}, {"bias": False}, {"activation": torch.tanh}])
def test_the_fast_path_is_not_blamed_where_the_layer_has_none(options):
    layer = nn.TransformerEncoderLayer(8, **{"nhead": 2} | options, batch_first=True).eval()
    report = patch(layer)
    assert "fast path" not in str(report)
    layer(torch.randn(3, 4, 8))
    assert [calls.served for calls in report.calls.values()] == [1, 1]


def test_modules_that_are_no_norms_are_neither_listed_nor_changed(traced):
    class Pooling(nn.Module):
        def forward(self, x):
            return x.mean(1)

    class Unfinished(nn.Module):
        def forward(self, x):
            return later(x.mean(1))

    others = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LazyLinear(8), Unfinished(), nn.Module())
    assert (patch(others).skipped, traced) == ({}, [])
    report = patch(pooling := Pooling())
    assert (report.patched, report.skipped, type(pooling)) == ([], {}, Pooling)
    later = torch.sin


def test_every_norm_of_convnext_is_served():
    config = transformers.ConvNextConfig(hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 2, 1])
    model, x = transformers.ConvNextModel(config).eval(), torch.randn(2, 3, 64, 64)
    wanted, report = model(x).pooler_output, patch(model)
    torch.testing.assert_close(model(x).pooler_output, wanted, rtol=1e-4, atol=1e-4)
    assert [calls.served for calls in report.calls.values()] == [1] * 10
    assert not report.skipped


def test_an_overridden_forward_is_left_alone():
    model = nn.ModuleDict({"hooked": nn.LayerNorm(8), "plain": nn.LayerNorm(8)})
    model["scripted"] = torch.jit.script(nn.LayerNorm(8))
    own = model["hooked"].forward = lambda x: x
    report = patch(model)
    assert (report.patched, list(report.skipped)) == (["plain"], ["hooked"])
    unpatch(model)
    assert model["hooked"].forward is own
