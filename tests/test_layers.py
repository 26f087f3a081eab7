import copy
import pickle

import numpy as np
import pytest

import armnorm

from support import ROOT, assert_same_bits, normal, parameters


def test_layers_give_the_functions_results(backend, dtype):
    for row, parameter_type in [((40,), dtype), ((3, 5), "f4"), ((40,), "f8"), ((7,), "i4")]:
        x, (weight, bias) = normal((2, 4, *row), dtype), parameters(row, parameter_type)
        options = {"axis": tuple(range(-len(row), 0)), "eps": 0.1}
        for layer, right in [
            (
                armnorm.LayerNorm(weight, bias, eps=0.1),
                armnorm.layer_norm(x, weight, bias, **options),
            ),
            (armnorm.LayerNorm(weight, eps=0.1), armnorm.layer_norm(x, weight, **options)),
            (armnorm.RMSNorm(weight, eps=0.1), armnorm.rms_norm(x, weight, **options)),
        ]:
            assert_same_bits(layer(x), right)
            assert_same_bits(layer(x[:, ::2]), right[:, ::2])
            assert_same_bits(layer(x[0, 0]), right[0, 0])
            assert layer(x[:0]).shape == (0, 4, *row)
            memory = np.concatenate([x, x])
            for out in (np.empty_like(x), memory[1:3], memory[:2]):
                memory[:2] = x
                assert layer(memory[:2], out) is out
                assert_same_bits(out, right)


def test_parameters_are_copied():
    x, (weight, bias) = normal((2, 8)), parameters(8)
    layer, right = armnorm.LayerNorm(weight, bias), armnorm.layer_norm(x, weight, bias)
    weight[:] = bias[:] = 0
    assert_same_bits(layer(x), right)


def test_copies_and_pickles_of_a_used_layer():
    x = normal((2, 8))
    for layer in (armnorm.LayerNorm(*parameters(8), eps=0.5), armnorm.RMSNorm(normal(8), eps=0.5)):
        right, layer.name = layer(x), "mine"
        for other in (copy.copy(layer), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            assert_same_bits(other(x), right)
            assert other.name == "mine"
        assert b"armnorm._" not in pickle.dumps(layer)


def test_layers_stored_by_the_first_release():
    layer, rms = pickle.loads((ROOT / "tests/stored/layers.pickle").read_bytes())
    np.testing.assert_allclose(layer([1.0, 3.0]), [9.5, 21])
    np.testing.assert_allclose(rms([1.0, -1.0]), [0.5, -1])


def test_refusals():
    layer = armnorm.RMSNorm(normal(8))
    for x in (normal((8, 2)), normal(16)):
        with pytest.raises(ValueError, match=r"must end in weight's shape, \(8,\)"):
            layer(x)
    with pytest.raises(ValueError, match="out is read-only"):
        layer(normal(8), np.broadcast_to(normal(8), 8))
    with pytest.raises(ValueError, match="out has shape"):
        layer(normal(8), normal(7))
    layer(normal(8, float))
    for name in ("complex128", "longdouble"):
        with pytest.raises(TypeError, match=name):
            layer(normal(8, name))
    with pytest.raises(ValueError, match=r"bias has shape \(7,\)"):
        armnorm.LayerNorm(normal(8), normal(7))
    with pytest.raises(ValueError, match=r"weight has shape \(\)"):
        armnorm.LayerNorm(np.float32(8))
    with pytest.raises(ValueError, match="eps"):
        armnorm.RMSNorm(normal(8), eps=-1)
