"""ONNX Runtime's aarch64 wheel with and without armnorm, in modelled cycles on one thread."""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from armnorm.onnxruntime import rewrite
from bench import ort_nodes
from bench.report import table
from tools import cycles, emulate, onnxruntime_tests
from tools.onnx_models import FOLDER, MODELS
from tools.targets import TARGETS

CORES = {"cortex-a72": 0xD08, "neoverse-n1": 0xD0C}  # with their part numbers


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
    length = 4  # the model has no noise, so a short chain will do
    paths, rows = ort_nodes.write_models(folder, length), []
    for core in CORES:
        found = _measure(paths, core, windows)
        idle = found[f"{ort_nodes.EMPTY}: stock"]
        for name in (path.stem for path in paths[1:]):
            stock, ours = (
                (found[f"{name}: {way}"] - idle) // length for way in ("stock", "armnorm")
            )
            rows.append([name, core, f"{stock:,}", f"{ours:,}", f"{stock / ours:.2f}"])
    table("Modelled cycles for a node", ["", "core", "stock", "armnorm", "times as fast"], rows)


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
