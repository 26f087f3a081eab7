"""The single nodes that bench.ort and bench.ort_cycles measure.

A small node takes less time than a call of a session from Python. So each model is a chain of one
kind of node, and the cost of an empty run is taken off.
"""

from pathlib import Path

import numpy as np
import onnx

CHAIN = 24
EMPTY = "empty run"
_LAYER, _RMS = "{y} = LayerNormalization({x}, w, b)", "{y} = RMSNormalization({x}, w)"
_INSTANCE = "{y} = InstanceNormalization({x}, c, c)"
_SKIP_RMS = '{y}, "", "", sum_{y} = com.microsoft.SkipSimplifiedLayerNormalization({x}, r, w)'
_NODES = [
    ("layer norm", (1, 640), _LAYER),
    ("RMS norm", (1, 960), _RMS),
    ("instance norm", (48, 20), _INSTANCE),
    ("L2 norm", (1, 384), "{y} = LpNormalization({x})"),
    ("skip RMS norm and its sum", (1, 960), _SKIP_RMS),
    ("layer norm", (16, 384), _LAYER),
    ("RMS norm", (16, 384), _RMS),
    ("instance norm", (16, 384), _INSTANCE),
    ("group norm", (16, 384), "{y} = GroupNormalization<num_groups=4>({x}, c, c)"),
    ("skip layer norm", (16, 384), "{y} = com.microsoft.SkipLayerNormalization({x}, r, w, b)"),
    (
        "skip layer norm with a bias",
        (16, 384),
        "{y} = com.microsoft.SkipLayerNormalization({x}, r, w, b, b)",
    ),
]


def _write(path: Path, shape: tuple[int, int], node: str, length: int) -> None:
    rows, columns = shape
    body = " ".join(node.format(x=f"x{i}", y=f"x{i + 1}") for i in range(length))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        g (float[N,T,{columns}] x0) => (float[N,T,{columns}] x{length}) {{ {body} }}""")
    shapes = {"x0": (1, *shape), "r": (1, *shape), "w": (columns,), "b": (columns,), "c": (rows,)}
    generator = np.random.default_rng(0)
    arrays = {name: generator.normal(0.05, 1, each).astype("f4") for name, each in shapes.items()}
    for name in sorted(set(model.graph.node[0].input) - {"x0"}):
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[name], name))
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), x0=arrays["x0"])


def write_models(folder: Path, length: int = CHAIN) -> list[Path]:
    """Write each model, with its inputs beside it in an .npz file. The first is the empty run,
    which passes one number through."""
    paths = [folder / f"{EMPTY}.onnx"]
    _write(paths[0], (1, 1), "{y} = Identity({x})", 1)
    for name, (rows, columns), node in _NODES:
        paths.append(folder / f"{name}, {rows}x{columns}.onnx")
        _write(paths[-1], (rows, columns), node, length)
    return paths
