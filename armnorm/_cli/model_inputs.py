"""The inputs on which a model is timed."""

from pathlib import Path
from typing import Any

import numpy as np

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


def made_up(opened: Any, sizes: dict[str, int], notes: list[str]) -> dict[str, Any]:
    """Random floats, and ones for other types, for the session `opened`. A dimension that is not in
    `sizes` is 1. This adds to `notes` what the user should know of such inputs."""
    dimensions = [size for value in opened.get_inputs() for size in value.shape]
    named = {size for size in dimensions if isinstance(size, str)}
    if unknown := sorted(sizes.keys() - named):
        raise ValueError(f"the model has no dimension {unknown[0]}; it has {sorted(named)}")
    if missing := ", ".join(sorted(named - sizes.keys())):
        notes.append(f"These dimensions were taken to be 1: {missing}. Set them with --size.")
    if None in dimensions:
        notes.append("Dimensions without a name were taken to be 1. Set them with --inputs.")
    notes.append(
        "The inputs are made up, so a difference between the results says little about real "
        "inputs. Give real ones with --inputs."
    )
    inputs = {}
    for value in opened.get_inputs():
        name = value.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(name, name))
        except TypeError:
            raise ValueError(f"the input {value.name}, a {value.type}, cannot be made up") from None
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in value.shape]
        array = np.random.default_rng(0).random(shape) if dtype.kind == "f" else np.ones(shape)
        inputs[value.name] = array.astype(dtype)
    return inputs


def stored(path: Path) -> dict[str, Any]:
    if isinstance(arrays := np.load(path), np.ndarray):
        raise ValueError(f"{path} holds one array, and not arrays by name: use numpy.savez")
    with arrays:
        return dict(arrays)
