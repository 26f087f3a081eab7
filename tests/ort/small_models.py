"""Small models from a few lines of ONNX's text format, and running them with and without us."""

import re
import zlib

import numpy as np
import onnx
import onnxruntime as ort

import armnorm.onnxruntime

LEVELS = ort.GraphOptimizationLevel
SIZES = {"N": 2, "T": 5}  # of the dimensions that have names
NUMBERS = {"eps": 1e-3, "zero": 0, "unit": 1, "two": 2, "four": 4, "half": 0.5, "less_half": -0.5}


def values(name, shape, dtype=np.float32):
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    return np.asarray(generator.normal(0.5, 1, shape), dtype)


def build(inputs, body, outputs="float[] y", *, opset=17, dtype="f4", functions="", **constants):
    """A constant is an array, or the shape of a random one. Those in NUMBERS need no mention."""
    domains = {"": opset, "com.microsoft": 1, "armnorm": 1 + ("NormAct" in body), "local": 1}
    imports = ",".join(f'"{d}": {v}' for d, v in domains.items() if d in body + functions)
    text = f"<ir_version: 10, opset_import: [{imports}]> g ({inputs}) => ({outputs}) {{ {body} }}"
    model = onnx.parser.parse_model(text + functions)
    words = set(re.findall(r"\w+", body))
    used = {name: np.array(number, dtype) for name, number in NUMBERS.items() if name in words}
    for name, given in (used | constants).items():
        array = values(name, given, dtype) if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def feeds_for(model):
    feeds = {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [SIZES.get(size.dim_param, size.dim_value) for size in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        feeds[value.name] = values(
            value.name, shape if kind.HasField("shape") else (2, 6, 8), dtype
        )
    return feeds


def options(**settings):
    result = ort.SessionOptions()
    for name, value in ({"intra_op_num_threads": 1, "log_severity_level": 4} | settings).items():
        setattr(result, name, value)
    return result


def stock(model, **settings):
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(given, options(**settings))


def unoptimized(model):
    return stock(model, graph_optimization_level=LEVELS.ORT_DISABLE_ALL)


def ours(model, **settings):
    """The session, whose graph is then in ran.onnx."""
    settings = options(optimized_model_filepath="ran.onnx", **settings)
    return armnorm.onnxruntime.session(model, settings)


def rewritten(model, **settings):
    """A session of the rewritten model, which is then in out.onnx, and its graph in ran.onnx."""
    armnorm.onnxruntime.rewrite(model, "out.onnx")
    return ours("out.onnx", **settings)


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def operators(path="ran.onnx"):
    """Ours have their domain before them."""
    found = nodes(onnx.load(path, load_external_data=False).graph)
    return sorted("armnorm." * (node.domain == "armnorm") + node.op_type for node in found)


def assert_same_results(found, wanted, tolerance=None):
    for a, b in zip(found, wanted, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        limit = tolerance or (1e-2 if a.dtype == np.float16 else 2e-5)
        np.testing.assert_allclose(a, b, rtol=limit, atol=limit)
