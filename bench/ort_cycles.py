"""ONNX Runtime's aarch64 wheel with and without armnorm, in modelled cycles on one thread."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx

from armnorm.onnxruntime import rewrite
from bench.report import table
from tools import cycles, emulate, onnxruntime_tests
from tools.onnx_models import FOLDER, MODELS
from tools.targets import TARGETS

CORES = {"cortex-a72": 0xD08, "neoverse-n1": 0xD0C}  # with their part numbers
SHAPES = {"r": (1, 16, 384), "w": (384,), "b": (384,), "per_channel": (16,)}
EMPTY = "empty run"
NODES = {
    EMPTY: ("float", "y = Identity(x)"),
    "layer norm": ("float", "y = LayerNormalization(x, w, b)"),
    "layer norm, float16": ("float16", "y = LayerNormalization(x, w, b)"),
    "RMS norm": ("float", "y = RMSNormalization(x, w)"),
    "instance norm": ("float", "y = InstanceNormalization(x, per_channel, per_channel)"),
    "group norm": ("float", "y = GroupNormalization<num_groups=4>(x, per_channel, per_channel)"),
    "L2 norm": ("float", "y = LpNormalization(x)"),
    "skip layer norm": ("float", "y = com.microsoft.SkipLayerNormalization(x, r, w, b)"),
    "the same with a bias": ("float", "y = com.microsoft.SkipLayerNormalization(x, r, w, b, b)"),
    "skip RMS norm and its sum, float16": (
        "float16",
        'y, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(x, r, w)',
    ),
}


def _write_node(path: Path, element: str, body: str) -> None:
    """The empty run passes one number through, so that it copies nothing."""
    shape, generator = (1, 1, 1) if path.stem == EMPTY else SHAPES["r"], np.random.default_rng(0)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        g ({element}{list(shape)} x) => ({element}{list(shape)} y) {{ {body} }}""")
    dtype = "f4" if element == "float" else "f2"
    x, *constants = (generator.normal(0.05, 1, s).astype(dtype) for s in (shape, *SHAPES.values()))
    for name, array in zip(SHAPES, constants, strict=True):
        if name in model.graph.node[0].input:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), x=x)


def _pretend_to_be(core: str) -> None:
    """The tracing QEMU shows the host's /proc/cpuinfo, on which onnxruntime crashes, unless the
    emulated system has its own."""
    path = emulate.sysroot(TARGETS["aarch64"]) / "proc/cpuinfo"
    path.parent.mkdir(exist_ok=True)
    facts = {"implementer": 0x41, "variant": 0, "part": CORES[core]}
    lines = "".join(f"CPU {name}\t: {value:#x}\n" for name, value in facts.items())
    lines += "CPU architecture: 8\nCPU revision\t: 0\n"
    path.write_text("".join(f"processor\t: {i}\n{lines}\n" for i in range(os.cpu_count() or 1)))


def _measure(paths: list[Path], core: str, windows: int) -> dict[str, int]:
    """ONNX Runtime chooses its kernels by the core, so each core has its own trace."""
    _pretend_to_be(core)
    script = Path(__file__).with_name("ort_regions.py")
    found = cycles.measure(script, *paths, cpu=core, cores=[core], windows=windows)
    return {label: figures[core] for label, figures in found.items()}


def nodes(folder: Path, windows: int) -> None:
    paths = [folder / f"{name}.onnx" for name in NODES]
    for path in paths:
        _write_node(path, *NODES[path.stem])
    rows = []
    for core in CORES:
        found = _measure(paths, core, windows)
        for name in list(NODES)[1:]:
            stock, ours = (
                found[f"{name}: {way}"] - found[f"{EMPTY}: stock"] for way in ("stock", "armnorm")
            )
            rows.append([name, core, f"{stock:,}", f"{ours:,}", f"{stock / ours:.1f}"])
    title = "Modelled cycles of one node at 16x384, less an empty run"
    table(title, ["", "core", "stock", "armnorm", "times as fast"], rows)


def models(folder: Path, names: list[str], windows: int) -> None:
    rows = []
    for name in names:
        path = folder / f"{name}.onnx"
        for suffix in (".onnx", ".npz"):
            path.with_suffix(suffix).symlink_to(FOLDER / f"{name}{suffix}")
        rewrite(path, path.with_suffix(".rewritten.onnx"))
        for core in CORES:
            found = _measure([path], core, windows)
            stock = found[f"{name}: stock"]
            gains = [stock / found.get(f"{name}: {way}", stock) for way in ("armnorm", "rewritten")]
            rows.append([name, core, f"{stock / 1e6:.1f}", *(f"{gain:.3f}" for gain in gains)])
    header = ["", "core", "stock", "armnorm, times as fast", "rewritten, times as fast"]
    table("Millions of modelled cycles for a run", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["nodes", "models"])
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, default=["minilm", "minilm-int8", "piper"]
    )
    parser.add_argument("--windows", type=int, default=3000, help="to sample of a long trace")
    given = parser.parse_args()
    os.environ["PYTHONPATH"] = str(onnxruntime_tests.packages(TARGETS["aarch64"]))
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "nodes":
            nodes(Path(folder), given.windows)
        else:
            models(Path(folder), given.models, given.windows)


if __name__ == "__main__":
    main()
