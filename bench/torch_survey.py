"""Patch each norm class of transformers and diffusers, and compare it with its own forward."""

import copy
import importlib
import inspect
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

import armnorm
from bench.report import table

WIDTH = 96
SHAPES = [(3, WIDTH), (2, 5, WIDTH), (2, WIDTH, 7), (2, WIDTH, 5, 7), (2, 5, 7, WIDTH)]
SHAPES += [(batch, WIDTH, 3, 4, 5) for batch in (1, 2)]
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}
LIBRARIES = {"transformers": "models/*/modeling_*.py", "diffusers": "models/**/*.py"}


def classes(library: str) -> Iterator[Any]:
    (root,) = map(Path, importlib.import_module(library).__path__)
    for path in sorted(root.glob(LIBRARIES[library])):
        for name in re.findall(r"(?m)^class (\w*[Nn]orm\w*)\(", path.read_text()):
            parts = path.relative_to(root.parent).with_suffix("").parts
            with suppress(ImportError):  # of an optional dependency
                yield getattr(importlib.import_module(".".join(parts)), name)


def built(kind: Any) -> Iterator[Any]:
    """The module, if sizes and eps are all that it needs; in both data formats, if it has two."""
    taken = inspect.signature(kind).parameters
    guesses = {"eps": 1e-5, "num_groups": 4}
    needed = {
        name: guesses.get(name, WIDTH)
        for name, p in taken.items()
        if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    }
    for more in [{}, *[{"data_format": "channels_first"}] * ("data_format" in taken)]:
        for arguments in (needed, {**needed, next(iter(taken), ""): WIDTH}):
            with suppress(Exception):
                yield kind(**arguments, **more).eval()
                break


def disagrees(kind: Any, module: Any) -> bool:
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    for dtype, tolerance in TOLERANCES.items():
        patched = copy.deepcopy(module).to(dtype)
        calls = armnorm.torch.patch(patched).calls[""]
        for shape in SHAPES:
            x = (torch.randn(shape) + 1).to(dtype)
            for given in (x, x.mT.contiguous().mT):
                served = calls.served
                with suppress(Exception):  # a shape that it does not take
                    found = patched(given)
                if calls.served > served:
                    wanted = kind.forward(patched, given)
                    if (found.dtype, found.stride()) != (wanted.dtype, wanted.stride()):
                        return True
                    if (found - wanted).abs().max() > tolerance * wanted.abs().max():
                        return True
        if dtype == torch.float32 and not calls.served:
            return True
    return False


@torch.no_grad()  # type: ignore[untyped-decorator]
def main() -> None:
    warnings.simplefilter("ignore")
    wrong = []
    for library in LIBRARIES:
        outcomes = defaultdict(list)
        for kind in classes(library):
            for module in built(kind) if issubclass(kind, torch.nn.Module) else ():
                report = armnorm.torch.patch(module)
                if "" in report.patched and disagrees(kind, module):
                    wrong.append(kind.__name__)
                if "" in report.patched or "" in report.skipped:  # and not a container of norms
                    outcomes[report.skipped.get("", "patched")].append(kind.__name__)
        rows = [[len(set(names)), names[0], outcome] for outcome, names in outcomes.items()]
        table(library, ["classes", "such as", "outcome"], sorted(rows, reverse=True))
    if wrong:
        sys.exit(f"These were patched, and were never served or gave other results: {wrong}")


if __name__ == "__main__":
    main()
