import inspect

import numpy as np
import pytest

import armnorm
from armnorm import onnx as ops

import onnx_cases
from reference import assert_statistics, assert_within_bound
from support import assert_same_bits, normal, parameters

EPSILON = float(np.float32(1e-5))


@pytest.fixture(scope="module")
def cases():
    return onnx_cases.load()


@pytest.mark.needs("onnx")
def test_onnxs_50_node_tests_run_in_our_kernels(backend, cases, monkeypatch):
    from onnx.reference import ReferenceEvaluator

    jobs, real = [], ops.run
    monkeypatch.setattr(ops, "run", lambda *a: (jobs.append(a), real(*a))[1])
    assert len(cases) == 50
    for name, model, data_sets, tolerances in cases:
        evaluator = ReferenceEvaluator(model, new_ops=ops.reference_ops())
        for data in data_sets:
            inputs, outputs = ([np.array(*array) for array in arrays] for arrays in data)
            jobs.clear()
            found = evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))
            assert jobs, name
            for a, b in zip(found, outputs, strict=True):
                assert (a.shape, a.dtype) == (b.shape, b.dtype), name
                np.testing.assert_allclose(a, b, err_msg=name, **tolerances)


@pytest.mark.needs("onnx")
def test_the_evaluator_gives_an_answer_that_only_armnorm_has():
    from onnx import parser
    from onnx.reference import ReferenceEvaluator

    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[2] X, float[2] S) => (float[2] Y) { Y = LayerNormalization(X, S) }""")
    feeds = {"X": np.float32([2e19, -2e19]), "S": np.float32([1, 1])}
    (ours,) = ReferenceEvaluator(model, new_ops=ops.reference_ops()).run(None, feeds)
    with np.errstate(all="ignore"):
        (theirs,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_allclose(ours, [1, -1], 1e-6)
    assert not np.allclose(theirs, [1, -1])


@pytest.mark.needs("onnx")
@pytest.mark.parametrize("kind", ["Layer", "RMS", "Lp", "Group", "Instance"])
def test_names_and_defaults_are_the_schemas(kind):
    from onnx import defs, helper

    schema = defs.get_schema(f"{kind}Normalization")
    ours = inspect.signature(getattr(ops, f"{kind.lower()}_normalization")).parameters
    assert set(ours) == {i.name for i in schema.inputs} | set(schema.attributes)
    assert list(ours)[: len(schema.inputs)] == [i.name for i in schema.inputs]
    for name, attribute in schema.attributes.items():
        if attribute.required:
            assert ours[name].default is inspect.Parameter.empty
        else:
            assert np.float32(ours[name].default) == helper.get_attribute_value(
                attribute.default_value
            )


@pytest.mark.parametrize(
    ("shape", "axis", "scale_shape", "bias_shape"),
    [
        ((2, 3, 4, 5), 1, (3, 1, 1), (5,)),
        ((2, 3, 4), -1, (2, 1, 4), (4,)),
        ((2, 3, 4), -2, (), (2, 1, 1)),
        ((2, 3, 4), 0, (4,), (2, 3, 4)),
        ((2, 70, 500), 2, (70, 1), (2, 1, 500)),
    ],
)
def test_scale_and_bias_broadcast(backend, dtype, shape, axis, scale_shape, bias_shape):
    x, scale, bias = (
        normal(shape, dtype),
        normal((*scale_shape, 1), dtype)[..., 0],
        normal(bias_shape, dtype),
    )
    axes = tuple(range(axis % len(shape), len(shape)))
    y, mean, inv_std = ops.layer_normalization(x, scale, bias, axis=axis)
    assert_within_bound(y, "layer", x, scale, bias, axes, EPSILON)
    assert mean.shape == inv_std.shape == shape[: axes[0]] + (1,) * len(axes)
    assert (y.dtype, mean.dtype, inv_std.dtype) == (dtype, np.float32, np.float32)
    if dtype != np.float64:
        assert_statistics("layer", x, axes, EPSILON, mean=mean, inv_std=inv_std)
    y = ops.rms_normalization(np.asfortranarray(x), scale, axis=axis)
    assert_within_bound(y, "rms", x, scale, None, axes, EPSILON)


def test_rms_result_has_scales_type(dtype):
    for scale_type in ("f2", "f4", "f8"):
        x, scale = normal((3, 8), dtype), normal(8, scale_type)
        y = ops.rms_normalization(x, scale)
        assert y.dtype == scale_type
        assert_within_bound(y, "rms", x, scale, eps=EPSILON)


def test_group_parameters_by_channel_or_by_group():
    x, (scale, bias) = normal((2, 6, 5)), parameters(3)
    by_channel = scale.repeat(2), bias.repeat(2)
    right = armnorm.group_norm(x, 3, *by_channel, eps=EPSILON)
    assert_same_bits(ops.group_normalization(x, scale, bias, num_groups=3), right)
    assert_same_bits(ops.group_normalization(x, *by_channel, num_groups=3), right)


def test_empty_input():
    y, mean, _ = ops.layer_normalization(np.empty((0, 4), "f4"), np.ones(4, "f4"))
    assert (y.shape, mean.shape) == ((0, 4), (0, 1))


def test_refusals():
    x, ones = normal((2, 6)), np.ones(6, np.float32)
    for function, options in [
        (ops.layer_normalization, {}),
        (ops.rms_normalization, {}),
        (ops.group_normalization, {"bias": ones, "num_groups": 2}),
    ]:
        with pytest.raises(NotImplementedError, match="stash_type is 16"):
            function(x, ones, stash_type=16, **options)
        for shape in [(4,), (3, 2, 6)]:
            with pytest.raises(ValueError, match=r"cale has shape .*\(2, 6\)"):
                function(x, np.ones(shape), **options)
    for scale in (np.float32(1), np.ones((2, 6)), np.ones((1, 1, 3))):
        with pytest.raises(ValueError, match="scale has shape"):
            ops.instance_normalization(normal((2, 6, 3)), scale, ones)
    with pytest.raises(ValueError, match="axis 2 is out of bounds"):
        ops.layer_normalization(x, ones, axis=2)
    with pytest.raises(TypeError, match="axis must be an integer"):
        ops.lp_normalization(x, axis=(0, 1))
