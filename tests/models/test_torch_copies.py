"""A patched module is copied, stored and freed like any other."""

import copy
import functools
import gc
import inspect
import io
import pickle
import weakref

import pytest
import torch
from torch import nn

from armnorm.torch import patch, unpatch

from support import ROOT
from torch_norms import KNOWN, assert_close, pair, stock_forward


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def shallow(module):
    other = copy.copy(module)
    other._parameters = copy.deepcopy(module._parameters)
    return other


COPIES = [
    copy.deepcopy,
    saved_and_loaded,
    lambda value: pickle.loads(pickle.dumps(value, 0)),
    lambda value: pickle.loads(pickle.dumps(value, 5)),
]


@pytest.mark.parametrize("duplicate", [*COPIES, shallow])
def test_copies_are_patched_and_use_their_own_attributes(duplicate, kernel_calls):
    (module, stock, calls), x = pair(KNOWN["Llama"]), torch.randn(4, 8)
    module(x)
    other = duplicate(duplicate(module))
    module.weight.zero_()
    other.variance_epsilon = stock.variance_epsilon = 0.5
    assert_close(other(x), stock(x))
    assert (len(kernel_calls), calls.served) == (2, 1)
    unpatch(other)
    assert type(other) is type(stock)
    assert set(vars(other)) == set(vars(stock))


@pytest.mark.parametrize("copy_dict", [dict, copy.deepcopy])
@pytest.mark.parametrize("source", ["patched", "patched.pt", "patched_revive.pt"])
def test_a_copy_through_the_dict_uses_its_own_weights(source, copy_dict):
    """As meta-learning code clones a model."""
    module = pair(lambda: nn.LayerNorm(4))[0] if source == "patched" else stored(source)[0]
    x = torch.randn(3, 4)
    before = module(x)
    clone = module.__new__(type(module))
    clone.__dict__ = copy_dict(module.__dict__)
    clone._parameters = {n: nn.Parameter(p * 2 + 1) for n, p in module._parameters.items()}
    clone.eps = 0.5
    assert_close(clone(x), nn.functional.layer_norm(x, (4,), clone.weight, clone.bias, 0.5))
    assert torch.equal(module(x), before)
    with torch.enable_grad():
        clone(x).sum().backward()
    assert (module.weight.grad, clone.bias.grad.tolist()) == (None, [3] * 4)


def test_a_parametrisation_that_comes_and_goes():
    (module, stock, calls), x = pair(KNOWN["LayerNorm"]), torch.randn(4, 8)
    for each in (module, stock):
        nn.utils.parametrize.register_parametrization(each, "weight", nn.Tanh())
    assert_close(copy.deepcopy(module)(x), stock(x))
    unpatch(module)
    assert_close(module(x), stock(x))
    nn.utils.parametrize.remove_parametrizations(module, "weight")
    assert_close(module(x), stock(x))
    assert (type(saved_and_loaded(module)), calls.served) == (nn.LayerNorm, 0)


def test_a_replica_for_data_parallel_uses_its_own_weights():
    (module, stock, _), x = pair(KNOWN["LayerNorm"]), torch.randn(4, 8)
    module(x)
    replica = module._replicate_for_data_parallel()
    replica.weight, replica.bias = stock.weight.mul_(2).data, stock.bias.add_(1).data
    assert_close(replica(x), stock(x))


@pytest.mark.parametrize("duplicate", COPIES)
def test_copies_of_a_module_whose_patched_forward_is_wrapped(duplicate, kernel_calls):
    (module, stock, _), x = pair(KNOWN["Llama"]), torch.randn(4, 8)
    module.forward = functools.partial(module.forward)
    other = duplicate(module)
    module.weight.zero_()
    assert_close(other(x), stock(x))
    assert (type(other.forward), len(kernel_calls)) == (functools.partial, 1)


@pytest.mark.parametrize("duplicate", [*COPIES, lambda module: module])
def test_a_forward_outlives_its_module(duplicate):
    (module, stock, _), x = pair(KNOWN["Llama"]), torch.randn(4, 8)
    module.variance_epsilon = stock.variance_epsilon = 0.5
    forwards = duplicate(module).forward, duplicate(module.forward)
    del module
    for forward in forwards:
        assert_close(forward(x), stock(x))


@pytest.mark.parametrize("duplicate", [*COPIES, shallow, lambda module: module])
def test_a_module_is_freed_without_the_cycle_collector(duplicate):
    gc.disable()
    try:
        module = nn.LayerNorm(8)
        report = patch(module)
        module = duplicate(module)
        module(torch.randn(4, 8))
        module(torch.randn(4, 8, dtype=torch.bfloat16)[:0])
        held = weakref.ref(module), weakref.ref(module.weight)
        del module
        assert [each() for each in held] == [None, None]
        assert report.patched
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [*COPIES, lambda module: module])
@pytest.mark.parametrize("name", ["LayerNorm", "Llama"])
def test_forward_keeps_its_signature(name, duplicate):
    module, stock, _ = pair(KNOWN[name])
    forward = duplicate(module).forward
    for each in (forward, functools.wraps(forward)(lambda *given: None)):
        assert inspect.signature(each) == inspect.signature(stock.forward)


def stored(name):
    return torch.load(ROOT / "tests/stored" / name, weights_only=False)


@pytest.mark.parametrize("duplicate", [saved_and_loaded, lambda model: model])
@pytest.mark.parametrize("name", ["patched.pt", "patched_revive.pt"])
def test_a_stored_model(name, duplicate, kernel_calls):
    model, x = duplicate(stored(name)), torch.randn(2, 4)
    found = model(x)
    assert len(kernel_calls) == 3
    assert found.tolist() != x.tolist()
    assert_close(found, functools.reduce(lambda y, m: stock_forward(m, y), model, x))


def test_each_kind_of_recipe_that_the_first_release_stored(kernel_calls):
    modules, x = stored("patched_recipes.pt"), torch.randn(3, 6, 5, 8)
    mistaken, lone = modules.pop("the first columns"), modules.pop("a forward alone")
    for module in modules.values():
        assert_close(module(x), stock_forward(module, x))
        assert list(inspect.signature(module.forward).parameters) != ["args", "kwargs"]
    assert_close(lone(x), nn.LayerNorm(8)(x))
    assert len(kernel_calls) == len(modules) + 1 == 15

    wide = torch.randn(4, 512) * torch.arange(512)
    assert torch.equal(mistaken(wide), stock_forward(mistaken, wide))
    assert "indexing" in patch(mistaken).skipped[""]

    module = modules["LayerNorm"]
    other = shallow(module)
    other.weight.zero_()
    assert_close(other(x), other.bias.expand_as(x))
    unpatch(module)
    assert type(module) is nn.LayerNorm
    assert "forward" not in vars(module)
