"""Wall time of ONNX Runtime with and without armnorm: a node, a model's runs, or its start-up."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime

from armnorm._cli.model import compare
from armnorm._cli.model_report import written_gain
from armnorm._cli.ratios import ratio, written
from armnorm._cli.timing import time_rounds
from armnorm.onnxruntime import session
from bench import ort_nodes
from bench.report import table
from tools.onnx_models import FOLDER, MODELS
from tools.system import output

OPENERS = {
    "stock": "import onnxruntime; session = onnxruntime.InferenceSession(sys.argv[1])",
    "armnorm": "import armnorm; session = armnorm.onnxruntime.session(sys.argv[1])",
}
# ru_maxrss would include the parent's memory.
REPORT = "print(time.process_time(), open('/proc/self/status').read())"


def nodes() -> None:
    def call(opener: Callable[..., Any], path: Path) -> Callable[[], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return partial(opener(path, options).run, None, dict(np.load(path.with_suffix(".npz"))))

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        empty, *paths = ort_nodes.write_models(Path(folder))
        for path in paths:
            calls = {"stock": call(onnxruntime.InferenceSession, path), "ours": call(session, path)}
            rounds = time_rounds(calls | {"empty": call(session, empty)}, seconds=0.1, rounds=200)
            idle = median(each["empty"] for each in rounds)
            stock, ours = ([(each[n] - idle) / ort_nodes.CHAIN for each in rounds] for n in calls)
            times = (f"{median(each) * 1e9:,.0f}" for each in (stock, ours))
            rows.append([path.stem, *times, written(ratio(stock, ours))])
    table("Nanoseconds for a node, on one thread", ["", "stock", "armnorm", "times as fast"], rows)


def runs(names: list[str], seconds: float) -> None:
    rows = []
    for name in names:
        for threads in (1, 2):
            path = FOLDER / f"{name}.onnx"
            ways = compare(path, path.with_suffix(".npz"), {}, threads, seconds)["ways"]
            gains = [written_gain(ways[way]) for way in ("armnorm", "rewritten")]
            rows.append([name, threads, f"{(ways['stock']['seconds'] or 0) * 1e3:.2f}", *gains])
    header = ["", "threads", "stock", "armnorm, times as fast", "rewritten, times as fast"]
    table("Milliseconds for a run", header, rows)


def _write_large_model(path: Path, layers: int = 16, width: int = 4096) -> None:
    """Residual layers of one matrix and one norm, with 1 GB of weights inside the file."""
    layer = "m{0} = MatMul(x{0}, k{0}) s{0} = Add(m{0}, x{0}) x{1} = LayerNormalization(s{0}, w)"
    body = " ".join(layer.format(i, i + 1) for i in range(layers))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
        g (float[1,T,{width}] x0) => (float[1,T,{width}] x{layers}) {{ {body} }}""")
    shapes = {"w": (width,)} | {f"k{i}": (width, width) for i in range(layers)}
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = generator.random(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def _cost(opener: str, path: Path) -> tuple[float, float]:
    """The processor seconds and the peak megabytes of a whole process that opens the model."""
    printed = output(sys.executable, "-c", f"import sys, time; {opener}; {REPORT}", path)
    return float(printed.split()[0]), int(re.findall(r"VmHWM:\s*(\d+)", printed)[0]) / 1024


def start_up(rounds: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder) / "1 GB of random layers.onnx"
        _write_large_model(large)
        for path in (FOLDER / "minilm.onnx", FOLDER / "kokoro.onnx", large):
            costs = [[_cost(opener, path) for opener in OPENERS.values()] for _ in range(rounds)]
            seconds = [f"{median(each[way][0] for each in costs):.2f}" for way in (0, 1)]
            peaks = [f"{median(each[way][1] for each in costs):.0f}" for way in (0, 1)]
            gain = median(stock[0] / ours[0] for stock, ours in costs)
            rows.append([path.stem, *seconds, f"{gain:.2f}", *peaks])
    header = ["", "stock, s", "armnorm, s", "times as fast", "stock, MB", "armnorm, MB"]
    table("A process that opens a model: processor time and peak memory", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["nodes", "runs", "start-up"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="to run")
    parser.add_argument("--seconds", type=float, default=20, help="for each row of runs")
    parser.add_argument("--rounds", type=int, default=9, help="of start-up")
    given = parser.parse_args()
    if given.what == "nodes":
        nodes()
    elif given.what == "runs":
        runs(given.models, given.seconds)
    else:
        start_up(given.rounds)


if __name__ == "__main__":
    main()
