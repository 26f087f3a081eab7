"""Patching never changes what a model computes, whatever is done with it afterwards."""

import copy
import ctypes
import doctest
import inspect
import itertools
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.utils import parametrize, prune
from torch.overrides import TorchFunctionMode

import armnorm
from armnorm._core import native
from armnorm._torch import threads
from armnorm._torch.forward import original_class
from armnorm._torch.guards import ABSENT
from armnorm.torch import patch, unpatch

from support import ROOT, assert_documented, run_examples, run_script
from torch_norms import KNOWN, OnePlusLayerNorm, assert_alike, assert_close, custom, pair, rms

AXIS = -1


def test_patching_twice_and_unpatching_leave_no_trace():
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    attributes = set(vars(model[1]))
    assert patch(model).patched == patch(model).patched == ["1"]
    assert isinstance(model[1], nn.LayerNorm)
    assert repr(type(model[1])) == repr(nn.LayerNorm)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    unpatch(model)
    assert (type(model[1]), set(vars(model[1]))) == (nn.LayerNorm, attributes)
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        patch(model.state_dict())


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("name", ["LayerNorm", "GroupNorm", "Llama"])
@torch.no_grad()
def test_scripting_takes_the_patch_off(name, is_nested):
    (module, stock, _), x = pair(KNOWN[name]), torch.randn(4, 6, 8)
    module(x)
    scripted = torch.jit.script(nn.Sequential(module) if is_nested else module)
    assert torch.equal(scripted(x), stock(x))
    assert type(module) is type(stock)


def test_the_report_counts_calls():
    model = nn.ModuleDict({name: nn.LayerNorm(8) for name in ("used", "idle")})
    report, x = patch(model), torch.randn(4, 8)
    with torch.inference_mode():
        torch.compile(model["used"], backend="eager")(x)
    assert "served no call so far; the model has not run, or torch.compile runs it" in str(report)
    model["used"](x)
    with torch.inference_mode():
        for _ in range(3):
            model["used"](x)
    (reason,) = report.calls["used"].fell_back
    assert "inference_mode" in reason
    assert str(report).splitlines()[2:] == [
        "  served 3 of 4 calls",
        f"  1 fell back in used: {reason}",
        "  no call has reached idle",
    ]
    assert patch(model).calls == report.calls


def set_data(name, change):
    return lambda m: setattr(getattr(m, name), "data", change(getattr(m, name).data))


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result * 2 if function in (functional.layer_norm, torch.rsqrt) else result


CHANGES = {
    "the weight's values": lambda m: m.weight.mul_(2),
    "a strided weight": lambda m: setattr(m, "weight", nn.Parameter(torch.arange(16.0)[::2])),
    "an expanded weight": set_data("weight", lambda w: w[:1].expand(8)),
    "a shortened weight": set_data("weight", lambda w: w[:4]),
    "a weight of one value": set_data("weight", lambda w: w[:1]),
    "a weight for each row": set_data("weight", lambda w: w.view(8, 1)),
    "a weight that enlarges x": set_data("weight", lambda w: w.expand(3, 1, 8)),
    "a weight of another type": set_data("weight", lambda w: w.view(torch.bfloat16)[:8].fill_(3)),
    "a negated weight": lambda m: vars(m).update(weight=torch._neg_view(m.weight.data)),
    "a weight in vars": lambda m: vars(m).update(weight=torch.arange(8.0)),
    "a number in vars": lambda m: vars(m).update(weight=2.0),
    "a weight of a subclass": lambda m: vars(m).update(weight=m.weight.as_subclass(Doubling)),
    "a weight as a buffer": lambda m: m.register_buffer("weight", m._parameters.pop("weight") + 1),
    "no weight": lambda m: setattr(m, "weight", None),
    "a deleted weight": lambda m: delattr(m, "weight"),
    "no bias": lambda m: setattr(m, "bias", None),
    "a new bias": lambda m: setattr(m, "bias", nn.Parameter(torch.arange(8.0))),
    "eps": lambda m: vars(m).update(eps=0.5, variance_epsilon=0.5),
    "a negative eps": lambda m: vars(m).update(eps=-1e-3, variance_epsilon=-1e-3),
    "a tensor as eps": lambda m: vars(m).update(eps=torch.tensor(0.5)),
    "the shape": lambda m: setattr(m, "normalized_shape", (8, 8)),
    "the class": lambda m: setattr(m, "__class__", OnePlusLayerNorm),
    "a method": lambda m: setattr(m, "_norm", lambda x: x * 3),
    "a bound method": lambda m: setattr(m, "_norm", types.MethodType(lambda _, x: x * 3, m)),
    "pruning": lambda m: prune.l1_unstructured(m, "weight", 0.5),
    "a parametrisation": lambda m: parametrize.register_parametrization(m, "weight", nn.Tanh()),
    "a hook": lambda m: m.register_forward_hook(lambda _, __, y: y + 1),
}


@pytest.mark.parametrize("name", ["LayerNorm", "LayerNorm without bias", "Llama", "Gemma"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
@torch.no_grad()
def test_later_changes_to_the_module_are_followed(change, name):
    (module, stock, calls), x = pair(KNOWN[name]), torch.randn(8, 8)
    module(x)
    assert calls.served == 1
    change(module), change(stock)
    for _ in range(2):  # the second call finds what the first has remembered
        assert_alike(module, stock, x)


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "value"),
    [
        ("Gemma", original_class, "_norm", lambda _, x: x * 3),
        ("Gemma", original_class, "forward", lambda _, x: x * 3),
        ("ConvNeXt, channels first", lambda _: nn.LayerNorm, "forward", lambda _, x: x * 3),
        ("LayerNorm", lambda _: functional, "layer_norm", lambda x, *_: x * 3),
        ("Llama", lambda _: torch, "rsqrt", torch.sqrt),
    ],
)
@torch.no_grad()
def test_replaced_code_is_followed(name, owner, attribute, value, monkeypatch):
    (module, stock, calls), x = pair(KNOWN[name]), torch.randn(3, 6, 5, 8)
    before = module(x)
    monkeypatch.setattr(owner(module), attribute, value)
    assert torch.equal(module(x), stock(x))
    monkeypatch.undo()
    assert torch.equal(module(x), before)
    assert calls.served == 2


@pytest.mark.parametrize("part", ["forward", "helper", "default", "keyword", "keywords"])
@torch.no_grad()
def test_a_function_that_is_changed_in_place_is_followed(part):
    def helper(x, eps=1e-6, *, axis=-1):
        return x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + eps)

    def forward(self, x):
        return self.weight * helper(x)

    (module, stock, calls), x = pair(custom(forward)), torch.randn(8, 8)
    before = module(x)
    if part == "forward":
        forward.__code__ = (lambda self, x: (1 + self.weight) * helper(x)).__code__
    elif part == "helper":
        helper.__code__ = (lambda x, eps, *, axis: x * 3).__code__
    elif part == "default":
        helper.__defaults__ = (0.5,)
    elif part == "keyword":
        helper.__kwdefaults__["axis"] = 0
    else:
        helper.__kwdefaults__ = {"axis": 0}
    assert not torch.allclose(stock(x), before)
    assert_alike(module, stock, x)
    assert calls.served == (1 if part == "helper" else 2)


@torch.no_grad()
def test_each_class_has_its_own_limit_of_recompilations():
    x = torch.randn(4, 8)
    for name, eps in itertools.product(["Llama", "Gemma", "T5"], [1, 2, 3]):
        module, stock, _ = pair(lambda: type(KNOWN[name]())(8, eps))  # noqa: B023
        assert torch.equal(torch.compile(module, backend="eager", fullgraph=True)(x), stock(x))


@torch.no_grad()
def test_globals_cells_and_class_attributes_are_followed(monkeypatch):
    def forward(self, x):
        return rms(self, x, AXIS) * (self.weight + offset + self.extra)

    offset = 0
    (module, stock, calls), x = pair(custom(forward, extra=0)), torch.randn(8, 8)
    assert_alike(module, stock, x)
    monkeypatch.setattr(sys.modules[__name__], "AXIS", 0)
    assert_alike(module, stock, x)
    offset = 1
    assert_alike(module, stock, x)
    module.extra = stock.extra = 2
    assert_alike(module, stock, x)
    assert calls.served == 4


@pytest.mark.parametrize("name", ["variance_epsilon", "AXIS"])
@torch.no_grad()
def test_a_deleted_attribute_or_global_raises_as_it_would_unpatched(name, monkeypatch):
    (module, stock, calls), x = pair(custom(lambda s, x: rms(s, x, AXIS))), torch.randn(8, 8)
    module(x)
    for owner in [sys.modules[__name__]] if name == "AXIS" else [module, stock]:
        monkeypatch.delattr(owner, name)
    assert_alike(module, stock, x)
    assert (calls.served, calls.fell_back.total()) == (1, 1)


@torch.no_grad()
def test_the_number_of_groups_is_followed():
    (module, stock, calls), x = pair(KNOWN["GroupNorm"]), torch.randn(4, 6, 5)
    for groups in (2, 3, 4):
        module.num_groups = stock.num_groups = groups
        assert_alike(module, stock, x)
    assert calls.served == 2


@pytest.mark.parametrize("device", ["cpu", "meta"])
@torch.no_grad()
def test_a_default_device_is_no_obstacle(device):
    module, x = nn.LayerNorm(9 + len(device)), torch.randn(4, 9 + len(device))
    wanted = module(x)
    torch.set_default_device(device)
    try:
        calls = patch(module).calls[""]
        with torch.device(device):
            found = module(x)
        assert torch.empty(1).device.type == device
    finally:
        torch.set_default_device(None)
    assert_close(found, wanted)
    assert calls.served == 1


def test_the_result_is_an_ordinary_tensor_of_the_current_mode():
    (module, _, calls), x = pair(KNOWN["LayerNorm"]), torch.randn(4, 8)
    with torch.inference_mode():
        assert module(x).is_inference()
    y = module.requires_grad_(False)(nn.Parameter(x, False))
    assert (type(y), y.is_inference(), calls.served) == (torch.Tensor, False, 2)
    assert y.resize_(100).requires_grad_().sum().requires_grad


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("name", ["LayerNorm", "Llama"])
@torch.no_grad()
def test_the_last_token_of_a_growing_sequence_is_planned_once(name, batch, monkeypatch):
    module, stock, calls = pair(KNOWN[name])
    for length in range(2, 9):
        assert_alike(module, stock, torch.randn(batch, length, 8)[:, -1:])
        monkeypatch.setattr(native, "prepare", None)
    assert calls.served == 7


@torch.no_grad()
def test_shapes_in_rotation_are_planned_once(monkeypatch):
    module, _, calls = pair(KNOWN["LayerNorm"])
    for _ in range(2):
        for batch, length in itertools.product(range(1, 9), range(1, 513)):
            module(torch.empty(batch, length, 8))
        monkeypatch.setattr(native, "prepare", None)
    assert calls.served == 2 * 8 * 512


@pytest.mark.parametrize("first", ["torch", "armnorm"])
@pytest.mark.parametrize("confined", [False, True])
def test_openmp_pins_the_main_thread_and_not_the_pool(first, confined):
    cpus = sorted(os.sched_getaffinity(0))
    assert len(cpus) > 1
    cpus = cpus[-1:] if confined else cpus
    setting = {"OMP_PROC_BIND": "true"} if first == "torch" else {"OMP_PLACES": "threads"}
    run_script(f"""
    import os
    os.sched_setaffinity(0, {cpus})
    import {first}, torch, armnorm, numpy as np
    assert len(os.sched_getaffinity(0)) == 1
    assert armnorm.get_num_threads() == {len(cpus)}
    armnorm.set_num_threads(2)
    others = set(os.listdir("/proc/self/task"))
    armnorm.layer_norm(np.ones((600, 500), np.float32))
    (worker,) = set(os.listdir("/proc/self/task")) - others
    assert sorted(os.sched_getaffinity(int(worker))) == {cpus}
    assert len(os.sched_getaffinity(0)) == 1
    """, **setting)  # fmt: skip


@torch.no_grad()
def test_checking_the_guards_keeps_no_reference():
    module, x = KNOWN["a weight and a bias that are buffers"](), torch.randn(4, 8)
    calls = patch(module).calls[""]
    module(x)
    watched = module.weight, module.normalized_shape, module._buffers, functional.layer_norm, ABSENT
    before = list(map(sys.getrefcount, watched))
    for _ in range(10):
        module(x)
    assert (list(map(sys.getrefcount, watched)), calls.served) == (before, 11)


def test_threads_share_a_module():
    module, stock, calls = pair(custom(lambda s, x: s.weight * rms(s, x)))
    module.requires_grad_(False)
    inputs = [torch.randn(1 + i % 3, 1 + i % 7, 8) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(module, inputs), strict=True):
            assert_close(y, stock(x))
    assert calls.served == 200


@pytest.mark.parametrize(("torchs", "ours", "teams"), [(3, 2, [3]), (1, 2, []), (3, 1, [])])
@torch.no_grad()
def test_large_inputs_run_on_torchs_threads(torchs, ours, teams, monkeypatch):
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2)
    real, sizes = signature(threads._PARALLEL), []
    noting = signature(lambda *given: (sizes.append(given[2]), real(*given))[1])
    monkeypatch.setattr(threads, "_PARALLEL", ctypes.cast(noting, ctypes.c_void_p).value)
    (module, _, _), x = pair(lambda: nn.LayerNorm(384)), torch.randn(700, 384)
    before = torch.get_num_threads()
    torch.set_num_threads(torchs), armnorm.set_num_threads(ours)
    try:
        y = module(x)
    finally:
        torch.set_num_threads(before)
    assert np.array_equal(y, armnorm.layer_norm(x, module.weight, module.bias))
    assert sizes == teams


def test_no_thread_starts_that_torch_would_not_start():
    """OpenMP's threads would hang a forked child. Any thread would break torch's limit of one."""
    run_script("""
    import os, numpy as np, torch, armnorm
    from torch import nn

    def threads():
        return len(os.listdir("/proc/self/task"))

    class ChannelNorm(nn.LayerNorm):
        def forward(self, x):
            return x / (x * x).mean(-1, keepdim=True).sqrt() * self.weight[..., None]

    torch.set_grad_enabled(False)
    torch.set_num_threads(1), armnorm.set_num_threads(2)
    norms = [nn.GroupNorm(2, 6), nn.InstanceNorm2d(6), nn.LayerNorm(8), ChannelNorm((400, 400))]
    rows, row, before = nn.LayerNorm(1000), nn.LayerNorm(1000_000), threads()
    x = torch.from_numpy(np.ones((1000, 1000), np.float32))
    calls = armnorm.torch.patch(nn.Sequential(rows, row)).calls
    rows(x), row(x.view(-1))
    assert (calls["0"].served, calls["1"].served, threads()) == (1, 1, before)

    torch.set_num_threads(2)
    before = threads()
    assert len(armnorm.torch.patch(nn.Sequential(*norms)).patched) == 4
    assert (threads(), torch.get_num_threads()) == (before, 2)
    row(x.view(1, -1))
    if not (child := os.fork()):
        import signal
        signal.alarm(20)
        os._exit(int((x + rows(x)).isnan().any()))
    assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.parametrize("name", ["LayerNorm", "Llama"])
@torch.no_grad()
def test_a_few_rows_of_a_huge_memory_map(name, tmp_path):
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(20, 1 << 33))  # a sparse file
    x = torch.from_numpy(table[:, :8]).normal_()
    module, stock, calls = pair(KNOWN[name])
    with torch.profiler.profile(profile_memory=True) as profile:
        assert_alike(module, stock, x)
    assert max(event.cpu_memory_usage for event in profile.events()) < 10_000
    assert calls.served == 1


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


@torch.no_grad()
def counted_functions(module, x):
    seen = []

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with Counting(), torch.device("cpu"):
        module(x)
    return torch.tensor(float(len(seen)))


def symbolically_traced(module, x):
    class Thorough(torch.fx.Tracer):
        def is_leaf_module(self, *_):
            return False

    model = nn.Sequential(module)
    graph = Thorough().trace(model)
    assert all(node.op != "call_module" for node in graph.nodes)
    return torch.fx.GraphModule(model, graph)(x)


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
    "func.grad": lambda m, x: torch.func.grad(lambda t: m(t).sin().sum())(x),
    "functionalize": quietly(
        lambda m, x: torch.func.functionalize(lambda t: m(t[4:]))(x.repeat(2, 1))
    ),
    "func.jvp": quietly(lambda m, x: torch.func.jvp(m, (x,), (x.cos(),))[1]),
    "jit.trace": quietly(lambda m, x: torch.jit.trace(m, x + 1, check_trace=False)(x.sin())),
    "fx": quietly(symbolically_traced),
    "a function mode": counted_functions,
    "export": quietly(
        lambda m, x: torch.export.export(nn.Sequential(m), (x + 1,)).module()(x.sin())
    ),
    "compile": quietly(lambda m, x: torch.compile(m, backend="eager", fullgraph=True)(x)),
    "a subclass": quietly(lambda m, x: m(x.as_subclass(Doubling)).as_subclass(torch.Tensor)),
    "float64": quietly(lambda m, x: m.double()(x.double())),
    "another device": quietly(lambda m, x: torch.tensor(m.to("meta")(x.to("meta")).shape)),
    "no rows": quietly(lambda m, x: m(x[:0])),
    "a negated view": quietly(lambda m, x: m(torch._neg_view(x))),
    "a conjugate's imaginary part": quietly(lambda m, x: m(torch.complex(x, x).conj().imag)),
    "a keyword": quietly(
        lambda m, x: m(**dict.fromkeys(inspect.signature(m.forward).parameters, x))
    ),
}


@pytest.mark.parametrize("name", ["LayerNorm", "Llama"])
@pytest.mark.parametrize("use", FALLBACKS.values(), ids=list(FALLBACKS))
def test_the_original_runs_where_armnorm_cannot_stand_in(use, name, kernel_calls):
    (module, stock, calls), x = pair(KNOWN[name]), torch.randn(4, 8)
    with torch.no_grad():
        module(x)
    kernel_calls.clear()
    assert torch.equal(use(module, x), use(stock, x))
    assert (kernel_calls, calls.served) == ([], 1)


@pytest.mark.parametrize("name", ["LayerNorm", "Llama", "GroupNorm"])
@torch.no_grad()
def test_errors_and_unusual_tensors_are_the_originals(name):
    (module, stock, calls), x = pair(KNOWN[name]), torch.randn(4, 6, 8)
    module(x)
    for given in (x[:, :5, :7], x[0, 0, 0], x.int(), x.to_sparse(), x.to_mkldnn(), x.numpy(), None):
        try:
            wanted = stock(given)
        except Exception:
            assert_alike(module, stock, given)
        else:
            assert torch.equal(module(given).to_dense(), wanted.to_dense())
    assert calls.served == 1


@torch.no_grad()
def test_nested_tensors_are_the_originals():
    module, stock, _ = pair(KNOWN["LayerNorm"])
    for layout in (torch.strided, torch.jagged):
        x = torch.nested.nested_tensor([torch.randn(2, 8), torch.randn(3, 8)], layout=layout)
        assert all(map(torch.equal, module(x).unbind(), stock(x).unbind()))


def test_tensors_of_a_torch_without_dlpacks_table_are_read_in_c_too():
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None
        __torch_function__ = torch._C._disabled_torch_function_impl

    for x in torch.randn(3, 4, 16)[:, :, ::2]:
        older = x.as_subclass(Older)
        before = sys.getrefcount(older), older._use_count()
        assert native.bind(None, 0.0, x=older).key
        assert native.tensor(older) == native.tensor(x)
        for given, values in [(older, x), (torch._neg_view(x).as_subclass(Older), -x)]:
            assert np.array_equal(armnorm.rms_norm(given), armnorm.rms_norm(values.numpy()))
        del given
        assert (sys.getrefcount(older), older._use_count()) == before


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
    assert_documented(patch), assert_documented(unpatch)
    failed, attempted = doctest.testmod(armnorm.torch)
    assert (failed, attempted > 0) == (0, True)
    assert run_examples(ROOT / "docs/pytorch.md")
