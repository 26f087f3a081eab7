"""Reading a model, and making sure that writing its output destroys nothing."""

import mmap
import os
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from armnorm._onnxruntime import external_data
from armnorm._onnxruntime.protos import tensors


class Source(NamedTuple):
    proto: onnx.ModelProto  # a copy of the caller's, without its external data
    folder: Path  # of its external data
    files: set[Path]


def read(model: Any) -> Source:
    proto, folder, files = onnx.ModelProto(), Path(), set()
    if isinstance(model, onnx.ModelProto):
        name, content = "the ModelProto", b""
        proto.CopyFrom(model)
    elif isinstance(model, bytes | bytearray | memoryview):
        name, content = "the byte string", bytes(model)
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        name, content, folder, files = str(path), path.read_bytes(), path.parent, {path}
    else:
        raise TypeError(f"model is a {type(model).__name__}; give a path, bytes or a ModelProto")
    try:
        proto.MergeFromString(content)
    except DecodeError:
        proto.Clear()
    if not (proto.HasField("graph") and proto.opset_import):
        raise ValueError(f"{name} is not an ONNX model, or is truncated")

    if unknown := {t.data_type for t in tensors(proto)} - onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{name} holds a tensor of the unknown type {unknown.pop()}")
    data_files = external_data.files_of(proto, folder)
    for path in data_files:
        if not path.is_file():
            raise FileNotFoundError(f"the model's external data file {path} is missing")
    return Source(proto, folder, files | data_files)


def check_output(source: Source, output: Path, data: Path | None) -> None:
    if output.suffix.lower() == ".ort":
        raise ValueError(f"ONNX Runtime would read {output} as its own format: name it .onnx")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"the output's folder {output.parent} does not exist")
    for path in filter(None, (output, data)):
        if path.is_dir():
            raise IsADirectoryError(f"the output {path} is a folder")
        if path.exists() and any(map(path.samefile, source.files)):
            raise ValueError(f"writing {path} would change the input: choose another output")
        if path.is_symlink():
            raise ValueError(f"the output {path} is a symbolic link, not a regular file")
        if path.exists() and not path.is_file():
            raise ValueError(f"the output {path} is not a regular file")
    if data is not None and data.exists():
        others = (path for path in output.parent.glob("*.onnx") if path.name != output.name)
        if not _keeps_weights_in(output, data) or any(_keeps_weights_in(o, data) for o in others):
            raise FileExistsError(f"{data} belongs to another model: choose another output")


def _keeps_weights_in(model: Path, data: Path) -> bool:
    """Searching for the name first saves parsing the large models that lack it."""
    try:
        if not model.is_file():
            return False
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            is_named = content.find(os.fsencode(data.name)) >= 0
        return is_named and any(map(data.samefile, read(model).files))
    except (OSError, ValueError):
        return False
