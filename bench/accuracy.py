"""armnorm's error beside PyTorch's, ONNX Runtime's and the NumPy formula's, in float32."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from armnorm._cli import contenders
from armnorm._cli.contenders import Problem
from bench.report import table
from tests.reference import error_units

KINDS = {"layer_norm": "layer", "rms_norm": "rms", "lp_normalize": "l2"}


def problem(operation: str, rows: ArrayLike, eps: float = 1e-5) -> Problem:
    x = np.atleast_2d(np.asarray(rows, np.float32))
    return Problem(operation, x, x, np.ones_like(x[0]), np.zeros_like(x[0]), eps)


def problems() -> Iterator[tuple[str, Problem]]:
    noise = np.random.default_rng(0).standard_normal((8, 65536))
    yield "normal values", problem("layer_norm", noise[:, :768])
    yield "mean/std = 1,000", problem("layer_norm", noise[:, :768] + 1e3)
    yield "mean/std = 1,000,000", problem("layer_norm", noise[:, :768] + 1e6)
    yield "constant row", problem("layer_norm", [1234.567] * 300)
    yield (
        "constant, but one element a step higher",
        problem("layer_norm", [1234567.125] + [1234567] * 767),
    )
    yield "1e4, then 65,535 normal values", problem("layer_norm", np.r_[1e4, noise[0, 1:]])
    yield "[2e19, -2e19]", problem("layer_norm", [2e19, -2e19])
    yield "[3e38, 3e38, 3e38, -3e38]", problem("layer_norm", [3e38, 3e38, 3e38, -3e38])
    yield "[1e-30, 3e-30], eps=0", problem("layer_norm", [1e-30, 3e-30], eps=0.0)
    yield "[3e30, 4e30]", problem("rms_norm", [3e30, 4e30])
    yield "[3e-25, 4e-25]", problem("lp_normalize", [3e-25, 4e-25], eps=0.0)
    for path in sorted(Path(__file__).parent.parent.glob("tests/activations/*.npz")):
        with np.load(path) as data:
            real = problem(str(data["op"]), data["x"], float(data["eps"]))
            yield path.stem, real._replace(weight=data["weight"], bias=data.get("bias", real.bias))


def error(given: Problem, call: contenders.Call) -> str:
    y = contenders.as_array(call()).astype(np.float32)
    units = error_units(y, KINDS[given.operation], given.x, given.weight, given.bias, eps=given.eps)
    return (
        "NaN or Inf"
        if not np.isfinite(y).all()
        else f"{units:.1f}"
        if units < 1000
        else f"{units:.0e}"
    )


def main() -> None:
    names, rows = ["armnorm", "torch", "onnxruntime", "numpy"], []
    with np.errstate(all="ignore"):
        for label, given in problems():
            calls = {"armnorm": contenders.with_armnorm(given), **contenders.peers(given)}
            rows.append([label, given.operation, *(error(given, calls[name]) for name in names)])
    table(
        "Worst error in units of the contract, which allows 32",
        ["input", "operation", *names],
        rows,
    )


if __name__ == "__main__":
    main()
