"""ONNX's own node tests for the five operators, with nothing but the library registered."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from armnorm.onnxruntime import library_path, served

import onnx_cases
from small_models import build, options, stock


def newest_opset():
    for opset in range(onnx.defs.onnx_opset_version(), 20, -1):
        try:
            stock(build("float[1] x", "y = Neg(x)", opset=opset))
            return opset
        except (errors.Fail, errors.InvalidArgument):
            continue
    raise AssertionError("this onnxruntime knows no opset from 21 on")


def test_onnxs_50_node_tests():
    cases, newest = onnx_cases.load(), newest_opset()
    assert len(cases) == 50
    registered = options()
    registered.register_custom_ops_library(library_path())
    for name, serialized, data_sets, tolerances in cases:
        model = onnx.ModelProto.FromString(serialized)
        model.ir_version = min(model.ir_version, 10)
        (opset,), (node,) = model.opset_import, model.graph.node
        opset.version = min(opset.version, newest)
        if node.op_type == "RMSNormalization" and newest < 23:
            node.op_type = "SimplifiedLayerNormalization"  # its name before ONNX had it
            if not any(attribute.name == "axis" for attribute in node.attribute):
                node.attribute.append(onnx.helper.make_attribute("axis", -1))
        if model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
            with pytest.raises(errors.RuntimeException, match="float16"):
                ort.InferenceSession(model.SerializeToString(), registered)
            continue
        session = ort.InferenceSession(model.SerializeToString(), registered)
        assert served(session) == {node.op_type: 1}, name
        for data in data_sets:
            inputs, outputs = ([np.array(*array) for array in arrays] for arrays in data)
            names = [value.name for value in session.get_inputs()]
            found = session.run(None, dict(zip(names, inputs, strict=True)))
            for a, b in zip(found, outputs, strict=True):
                assert (a.shape, a.dtype) == (b.shape, b.dtype), name
                np.testing.assert_allclose(a, b, err_msg=name, **tolerances)
