"""Weights that lie in files beside their model."""

import math
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple

import onnx
import onnx_ir as ir

from armnorm._rewrite.protos import tensors

_MOST_INSIDE = (1 << 31) - (1 << 26)  # bytes. A protobuf message holds 2 GB, nodes included
_SMALL = 1024  # bytes. ONNX Runtime wants shapes and axes inside the model
_ALIGNMENT = 64
_CHUNK = 1 << 24


class _Range(NamedTuple):
    path: Path
    offset: int
    length: int


def _is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _range_of(tensor: onnx.TensorProto, folder: Path) -> _Range:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePath(entries.get("location", ""))
    if location.is_absolute() or ".." in location.parts:
        raise ValueError(f"the model's external data file {location} is outside its folder")
    length = math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).itemsize)
    return _Range(folder / location, int(entries.get("offset", 0)), length)


def files_of(model: onnx.ModelProto, folder: Path) -> set[Path]:
    return {_range_of(tensor, folder).path for tensor in tensors(model) if _is_external(tensor)}


def is_needed(model: onnx.ModelProto) -> bool:
    every = list(tensors(model))
    return any(map(_is_external, every)) or sum(len(t.raw_data) for t in every) > _MOST_INSIDE


def _copy(source: _Range, target: BinaryIO) -> None:
    if source.offset < 0 or source.offset + source.length > source.path.stat().st_size:
        raise ValueError(f"the model's external data file {source.path} is truncated")
    with source.path.open("rb") as file:
        file.seek(source.offset)
        for done in range(0, source.length, _CHUNK):
            target.write(file.read(min(_CHUNK, source.length - done)))


def gather(model: onnx.ModelProto, folder: Path, path: Path) -> None:
    """Copy the weights, byte for byte, into the one file `path`, and point the model at that.
    Tensors that share their bytes, as tied embeddings do, still share them."""
    offsets: dict[_Range, int] = {}
    with path.open("wb") as file:
        for tensor in tensors(model):
            if _is_external(tensor):
                source = _range_of(tensor, folder)
                if source not in offsets:
                    offsets[source] = file.seek(-file.tell() % _ALIGNMENT, 1)
                    _copy(source, file)
                offset, length = offsets[source], source.length
            elif len(tensor.raw_data) >= _SMALL:
                offset = file.seek(-file.tell() % _ALIGNMENT, 1)
                length = file.write(tensor.raw_data)
            else:
                continue
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": path.name, "offset": offset, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))
        file.truncate()  # an empty tensor at the end lies within the file too
