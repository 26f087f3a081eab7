"""Inputs, and every operation behind one signature."""

import inspect
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import armnorm

from reference import FORMATS, assert_within_bound

ROOT = Path(__file__).parent.parent
ACTIVATIONS = sorted((ROOT / "tests/activations").glob("*.npz"))


def float_type(name):
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def flushes_subnormals(dtype):
    """The contract's one exception: subnormal parameters and results on 32-bit ARM's NEON."""
    on_armv7 = sys.maxsize < 2**32 and armnorm.get_backend() == "neon"
    return on_armv7 and dtype.name in ("float32", "bfloat16")


def normal(shape, dtype=np.float32, mean=0.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) + mean).astype(dtype)


def parameters(shape, dtype=np.float32):
    return normal(shape, dtype, 1, seed=1), normal(shape, dtype, seed=2)


def hard_rows(length, dtype):
    """Ordinary rows mixed with one of each kind that takes another path through the kernels."""
    bits, lowest, largest = FORMATS[dtype.name]
    noise = normal((8, length), np.float64, seed=length)
    unit = noise[0] / np.abs(noise[0]).max()
    first = np.arange(length) == 0
    rows = [
        noise[1],
        noise[2] + 0.9,
        noise[3] + 3,
        noise[4] + 30,
        noise[5] + 2.0 ** (bits - 2),
        np.full(length, 1234.567),
        np.zeros(length),
        1024 + first * 2.0 ** (10 - bits),  # one element is one step higher
        1024 + np.arange(length) % 2 * 2.0 ** (10 - bits),  # the mean is halfway between two values
        np.where(first, 1e4, noise[6]),
        unit * largest,
        np.where(first, -largest, largest),
        np.full(length, largest),
        unit * largest**0.5,
        unit * 2.0 ** (lowest // 2),
        noise[7],
    ]
    step = 2.0 ** (lowest - bits)
    rows += [
        unit * 2.0**lowest,
        first * step,
        (2**bits + first) * step,
        (unit + 9) * 2.0**lowest,
    ]
    return np.array(rows).astype(dtype)


@np.errstate(all="ignore")
def residual_for(x):
    """It differs along a row and depends on that row alone. It cannot make the sum overflow, and
    it leaves flat rows flat."""
    if x.dtype.type.__name__ not in FORMATS:
        return np.ones(x.shape) if x.dtype.kind not in "biu" else x[..., ::-1].astype(float)
    wide = np.asarray(x).astype(float)
    return np.copysign(wide[..., ::-1] / 4, -wide).astype(x.dtype)


@np.errstate(all="ignore")
def summed(x):
    residual = residual_for(x)
    return (x.astype(float) + residual.astype(float)).astype(residual.dtype.type)


def _add(function):
    def run(x, *given, **options):
        before = x.copy()
        y, total = function(x, residual_for(x), *given, **options)
        assert np.array_equal(total.astype(float), summed(before).astype(float), equal_nan=True)
        return y

    return run


def _groups(x, *given, out=None, **options):
    """Each row is one of a sample's several groups, and if the layout allows, many channels."""
    (rows, length), arrays = x.shape, [x] if out is None else [x, out]
    groups = next((count for count in (2, 3, 5) if rows % count == 0), rows)
    if all(array.flags.c_contiguous for array in arrays):
        shape, given = (
            (rows // groups, groups * length),
            [p if p is None else np.tile(p, groups) for p in given],
        )
    else:
        shape, given = (
            (rows // groups, groups, length),
            [p if p is None else p[None, None] for p in given],
        )
    if out is not None and out.shape == x.shape:
        out = out.reshape(shape)
    return armnorm.group_norm(x.reshape(shape), groups, *given, out=out, **options).reshape(x.shape)


def _instance(x, *, out=None, **options):
    out = None if out is None else out[None]
    return armnorm.instance_norm(x[None], out=out, **options)[0]


# By name: the formula, how many parameters it takes, and a function of 2-D x over its last axis.
OPERATIONS = {
    "layer_norm": ("layer", 2, armnorm.layer_norm),
    "rms_norm": ("rms", 2, armnorm.rms_norm),
    "l2": ("l2", 0, armnorm.lp_normalize),
    "l1": ("l1", 0, lambda x, **options: armnorm.lp_normalize(x, 1, **options)),
    "max": ("max", 0, lambda x, **options: armnorm.lp_normalize(x, np.inf, **options)),
    "add_layer_norm": ("layer", 2, _add(armnorm.add_layer_norm)),
    "add_rms_norm": ("rms", 1, _add(armnorm.add_rms_norm)),
    "group_norm": ("layer", 2, _groups),
    "one group": (
        "layer",
        2,
        lambda x, *given, **options: armnorm.group_norm(x, 1, *given, **options),
    ),
    "instance_norm": ("layer", 0, _instance),
}
every_operation = pytest.mark.parametrize("operation", OPERATIONS)


def operations_of(*kinds):
    return [name for name, (kind, _, _) in OPERATIONS.items() if kind in kinds]


def run(operation, x, weight=None, bias=None, **options):
    _, count, function = OPERATIONS[operation]
    return function(x, *(weight, bias)[:count], **options)


def check(operation, x, weight=None, bias=None, *, eps=1e-5, factor=32, **options):
    """Run an operation, hold it to the contract, and return its result."""
    kind, count, _ = OPERATIONS[operation]
    given = summed(x) if operation.startswith("add_") else x.copy()
    y = run(operation, x, weight, bias, eps=eps, **options)
    assert_within_bound(y, kind, given, *(weight, bias)[:count], eps=eps, factor=factor)
    return y


def assert_same_bits(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    assert a.tobytes() == b.tobytes()


def misaligned(array, offset=1):
    memory = np.empty(array.nbytes + offset, np.uint8)
    moved = memory[offset:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def spaced(x):
    view = np.zeros([2 * size for size in x.shape], x.dtype)[(slice(None, None, 2),) * x.ndim]
    view[...] = x
    return view


def padded(x):
    view = np.zeros([size + 2 for size in x.shape], x.dtype)[(slice(1, -1),) * x.ndim]
    view[...] = x
    return view


LAYOUTS = {
    "C": np.copy,
    "Fortran": np.asfortranarray,
    "spaced": spaced,
    "padded": padded,
    "padded Fortran": lambda x: padded(x.T).T,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "first axis reversed": lambda x: x[::-1].copy()[::-1],
    "channels last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "misaligned": misaligned,
    "swapped Fortran": lambda x: x.astype(x.dtype.newbyteorder(), order="F"),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))


def python(*arguments, **environment):
    """Run a new Python, emulated if this one is."""
    inherited = {
        k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS") or "BLAS" in k
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=600
    )


def run_script(code, **environment):
    done = python("-c", textwrap.dedent(code), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def run_examples(page, needs=None):
    """Run a page's Python blocks in one namespace: the plain ones, and those marked with `needs`.
    Returns how many of the kind asked for there were."""
    blocks = re.findall(r"(?s)(?:<!-- needs (\w+) -->\n)?```python\n(.*?)```", page.read_text())
    namespace = {}
    for wanted, code in blocks:
        if wanted in ("", needs):
            exec(compile(code, str(page), "exec"), namespace)
    return sum(wanted == (needs or "") for wanted, _ in blocks)


def assert_documented(function):
    """help() must give a short signature, each argument, the result and an example."""
    name, text, signature = function.__name__, inspect.getdoc(function), inspect.signature(function)
    assert len(f"{name}{signature}") <= 400
    arguments = text.partition("Args:")[2].partition("\n\n")[0]
    named = re.findall(r"\w+", " ".join(re.findall(r"(?m)^ {4}(\S[^:]*):", arguments)))
    assert sorted(named) == sorted(signature.parameters), name
    assert "Returns:" in text or signature.return_annotation in (None, "None"), name
    assert ">>>" in text, name
