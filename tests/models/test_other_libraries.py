"""The core functions on torch's tensors, and beside SciPy's matrices."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
import torch.testing._internal.distributed.fake_pg
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.distributed.tensor import DeviceMesh, DTensor

import armnorm
from armnorm._core import native

from support import ROOT, assert_same_bits, run_examples, run_script


def as_numpy(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    return tensor.detach().double().numpy().astype(getattr(ml_dtypes, name, name))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@torch.no_grad()
def test_tensors_as_inputs_and_outputs(dtype, monkeypatch):
    module = torch.nn.LayerNorm(24, dtype=dtype)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    w, b = module.weight, module.bias
    for x in (torch.randn(5, 24), torch.randn(6, 48)[1:, ::2], torch.randn(24).expand(3, 24)):
        x = x.to(dtype).requires_grad_()
        right = armnorm.layer_norm(*map(as_numpy, (x, w, b)))
        for planned in (False, True):
            with monkeypatch.context() as patched:
                if planned:
                    patched.setattr(native, "prepare", None)
                assert_same_bits(armnorm.layer_norm(x, w, b), right)
                assert_same_bits(armnorm.LayerNorm(w, b)(x), right)
                out = torch.zeros(x.shape, dtype=dtype)
                assert armnorm.layer_norm(x, w, b, out=out) is out
                assert_same_bits(as_numpy(out), right)


def test_a_plan_is_not_used_for_a_tensor_that_only_looks_the_same():
    x = torch.randn(4, 8)
    right = armnorm.rms_norm(x, out=x.clone())
    armnorm.rms_norm(x)
    assert_same_bits(armnorm.rms_norm(torch._neg_view(x)), -right.numpy())
    assert_same_bits(armnorm.rms_norm(x.view(torch.int32)), armnorm.rms_norm(x.numpy().view("i4")))
    with pytest.raises(TypeError, match="out is a negated view"):
        armnorm.rms_norm(x, out=torch._neg_view(x.clone()))
    with pytest.raises(ValueError, match="out overlaps itself"):
        armnorm.rms_norm(x, out=torch.zeros(8).expand(4, 8))
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match=r"^x is a torch\.Tensor"):
        armnorm.rms_norm(freed)
    assert armnorm.rms_norm(x[:0]).shape == armnorm.rms_norm(torch.empty(0, 8)).shape == (0, 8)


def slices_without_memory(tmp_path):
    for size in (0, 16):
        whole = torch.randn(64, 8)
        part = whole[32:]
        armnorm.rms_norm(part)  # while it has memory
        whole.untyped_storage().resize_(size)
        yield part
    yield FakeTensorMode().from_tensor(torch.randn(64, 8))[32:]
    yield torch._to_functional_tensor(torch.randn(64, 8))[32:]
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("fake", store=store, rank=0, world_size=1)
    try:
        yield DTensor.from_local(torch.randn(64, 8), DeviceMesh("cpu", [0]))[32:]
    finally:
        torch.distributed.destroy_process_group()


def test_a_slice_of_a_tensor_without_memory(tmp_path):
    for part in slices_without_memory(tmp_path):
        x = torch.randn(part.shape)
        armnorm.add_rms_norm(x, x, x)  # a plan that must not serve it
        for name in ("x", "residual", "weight", "out", "sum_out"):
            with pytest.raises(TypeError, match=f"^{name} is a torch"):
                armnorm.add_rms_norm(**{"x": x, "residual": x, "weight": x, name: part})


def test_the_patch_sees_a_storage_freed_and_allocated_again():
    """As sharded models treat their weights."""
    whole = torch.randn(16)
    part = whole[8:]
    for size in (64, 0, 64, 0):
        whole.untyped_storage().resize_(size)
        assert bool(native.bind_trusted(None, 0.0, x=part).key) == bool(size)


@pytest.mark.parametrize("name", ["x", "residual", "weight", "bias", "out", "sum_out"])
def test_a_tensor_that_needs_gradients_is_refused_while_they_are_recorded(name):
    def arguments(tensor):
        return {"x": torch.randn(4, 8), "residual": torch.randn(4, 8), name: tensor}

    leaf = torch.randn(4, 8, requires_grad=True)
    message = rf"^{name} requires gradients.*torch\.no_grad\(\).*{name}\.detach\(\)"
    for _ in range(2):  # the second round meets the calls that the first has prepared
        for tensor in (leaf * 1, leaf, torch.nn.Parameter(leaf.detach())):
            before = tensor.detach().clone()
            with pytest.raises(RuntimeError, match=message):
                armnorm.add_layer_norm(**arguments(tensor))
            assert torch.equal(tensor, before)
            armnorm.add_layer_norm(**arguments(tensor.detach()))
            with torch.no_grad():
                armnorm.add_layer_norm(**arguments(tensor))


def test_gradients_are_refused_on_every_way_in():
    w = torch.randn(2, 8, requires_grad=True)
    h, x = w * 1, torch.randn(2, 8)
    for call in [
        lambda: armnorm.layer_norm(h, out=h),
        lambda: armnorm.layer_norm(list(h)),
        lambda: armnorm.rms_norm(h[:0]),
        lambda: armnorm.gated_rms_norm(x, h, norm_before_gate=True),
        lambda: armnorm.lp_normalize(x, scale=h[0, 0]),
        lambda: armnorm.LayerNorm(h[0]),
        lambda: armnorm.onnx.layer_normalization(x, h),
        lambda: armnorm.paddle.layer_norm(x, h[0]),
        lambda: armnorm.RMSNorm(x[0])(h),
    ]:
        with pytest.raises(RuntimeError, match="requires gradients"):
            call()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # from torch's own rules for tangents
def test_a_tensor_with_a_tangent_is_refused():
    x = torch.randn(2, 8)
    armnorm.layer_norm(x.clone(), out=x.clone())
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), torch.ones(2, 8))
        for _ in range(2):
            armnorm.layer_norm(x, out=x.clone())
            with pytest.raises(RuntimeError, match="forward-mode gradient"):
                armnorm.layer_norm(dual, out=dual)
        assert torch.equal(dual, x)


def test_torch_compile_breaks_the_graph_and_runs():
    """Each group has a new process, as armnorm tells torch.compile only once to skip its code."""
    run_script("""
    import functools, os, warnings, numpy as np, armnorm, torch, torch._dynamo
    x, w, tensor = torch.randn(4, 8), torch.randn(8), torch.from_numpy
    layer, swapped = armnorm.RMSNorm(w), x.numpy()[::-1].astype(">f4")
    torch.compile(lambda x: x + 1, backend="eager")(x)  # loads the compiler once for all groups
    class Wrapper:
        @functools.wraps(armnorm.layer_norm)  # which copies the function's attributes
        def tripled(self, x):
            return armnorm.layer_norm(x) * 3
    functions = [
        lambda x: tensor(armnorm.layer_norm(x)),
        lambda x, wrapper=Wrapper(): tensor(wrapper.tripled(x)),
        lambda x: tensor(armnorm.layer_norm((x * 2).numpy(), return_stats=True)[0]) + 1,
        lambda x: tensor(armnorm.rms_norm(x.bfloat16(), w, dtype=np.float32)),
        lambda x: tensor(armnorm.group_norm(swapped, 2, x[0])),
        lambda x: armnorm.add_rms_norm(x, x, out=x * 2)[0] + 1,
        lambda x: tensor(armnorm.onnx.lp_normalization(x)),
        lambda x: tensor(armnorm.paddle.layer_norm(x)[0]),
    ]
    layers = [lambda x: tensor(layer.__call__(x)), lambda x: tensor(layer(x * 2))]
    constructor = [lambda x: tensor(armnorm.LayerNorm(w, w)(x))]
    for group in (functions, layers, constructor, [armnorm.layer_norm]):
        if os.fork() == 0:
            if armnorm.layer_norm not in group:
                warnings.filterwarnings("error", ".*armnorm")
            for function in group:
                compiled = torch.compile(function, backend="eager")
                for given in (x, x, torch.randn(3, 8)):
                    assert np.array_equal(compiled(given), function(given))
            os._exit(0)
        assert os.wait()[1] == 0
    """)


@pytest.mark.parametrize("name", ["out", "sum_out"])
def test_autograd_notices_a_write_to_a_saved_tensor(name):
    x = torch.randn(4, 8)
    for given in (x, x, x.tolist(), None):  # planned, from the plan, converted, and overlapping
        saved, weight = torch.randn(5, 8), torch.ones(8, requires_grad=True)
        loss = (saved * weight).sum()
        armnorm.add_rms_norm(saved[:4] if given is None else given, x, **{name: saved[1:]})
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert x._version == 0
    with torch.inference_mode():
        unversioned = torch.empty(4, 8)
    assert any(each is unversioned for each in armnorm.add_rms_norm(x, x, **{name: unversioned}))


def test_activations_and_gates_mean_what_torchs_do():
    functional, (x, gate) = torch.nn.functional, torch.randn(4, 80).split(40, -1)
    for name, activate in [
        ("relu", functional.relu),
        ("silu", functional.silu),
        ("gelu", functional.gelu),
        ("gelu_tanh", torch.nn.GELU("tanh")),
    ]:
        right = activate(functional.layer_norm(x, (40,)))
        assert np.allclose(armnorm.layer_norm(x, activation=name), right.numpy(), atol=1e-5)
    for norm_first, right in [
        (True, functional.rms_norm(x, (40,), eps=1e-5) * functional.silu(gate)),
        (False, functional.rms_norm(x * functional.silu(gate), (40,), eps=1e-5)),
    ]:
        y = armnorm.gated_rms_norm(x, gate, norm_before_gate=norm_first)
        assert np.allclose(y, right.numpy(), atol=1e-5)


def test_quantising_into_a_tensor_and_overlap():
    table, scale = torch.zeros(1, 2, dtype=torch.int8), torch.tensor(127, dtype=torch.bfloat16)
    armnorm.lp_normalize(torch.tensor([[-2.0, -8.0]]), np.inf, scale=scale, out=table)
    assert table.tolist() == [[-32, -127]]
    memory = torch.randn(5, 8)
    for _ in range(2):
        right = armnorm.layer_norm(memory[:4])
        assert_same_bits(armnorm.layer_norm(memory[:4], out=memory[1:]).numpy(), right)


def test_refusals_say_what_it_is_and_what_to_do():
    x = torch.randn(4, 8)
    for bad, message in [
        (x.to("meta"), r"on the device meta.*\.cpu\(\)"),
        (x.to_sparse(), r"sparse .*to_dense\(\)"),
        (x.to_mkldnn(), r"opaque tensor.*to_dense\(\)"),
        (torch.nested.nested_tensor([x[0], x[1, :3]]), "nested tensor"),
        (x.to(torch.float8_e5m2), "dtype torch.float8_e5m2; convert"),
        (x.to(torch.complex64), "dtype complex64"),
        (x.to(torch.complex64).conj(), "dtype complex64"),
        (torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "cannot be read"),
        (scipy.sparse.csr_matrix(x.numpy()), r"scipy\.sparse matrix.*toarray\(\)"),
        (scipy.sparse.coo_array(x.numpy()), r"scipy\.sparse matrix.*toarray\(\)"),
    ]:
        with pytest.raises(TypeError, match=f"^x .*{message}"):
            armnorm.layer_norm(bad)


def test_the_manuals_example():
    assert run_examples(ROOT / "docs/api.md", "torch") == 1
