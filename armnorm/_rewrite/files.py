"""Reading a model, and making sure that writing its output destroys nothing."""

import mmap
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from armnorm._rewrite import external_data
from armnorm._rewrite.protos import tensors

_SHARED_STORE_MARK = ".huggingface-shared-blobs"


class Source(NamedTuple):
    proto: onnx.ModelProto  # a copy of the caller's, without its external data
    folder: Path  # of its external data
    files: set[Path]  # the model's own, and those of its external data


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
    homes = _folders_for_data(folder, files)
    for path in data_files:
        if homes.isdisjoint(Path(os.path.realpath(path)).parents):
            raise ValueError(f"the model's external data file {path} links outside its folder")
        if not path.is_file():
            raise FileNotFoundError(f"the model's external data file {path} is missing")
    return Source(proto, folder, files | data_files)


def _folders_for_data(folder: Path, model_files: set[Path]) -> set[Path]:
    """The folders in which a model's external data may lie, once links are followed.

    Hugging Face's cache links a model and its data to files in the repository's folder of blobs.
    Newer caches link those again, to a store of blobs that all their repositories share.
    """
    homes = {folder.resolve(), *(path.resolve().parent for path in model_files)}
    stores = (above / "blobs" for above in folder.resolve().parents)
    return homes | {store for store in stores if os.path.isfile(store / _SHARED_STORE_MARK)}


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
    if data is not None and data.exists() and not _belongs_only_to(data, output):
        raise FileExistsError(f"{data} belongs to another model: choose another output")


def replace_output(source: Source, output: Path, new_model: Path, new_data: Path | None) -> None:
    """Move the finished files into place. They take an earlier output's mode and owner. That
    output's data file is deleted if the new model has none."""
    data = Path(f"{output}.data")
    is_left_over = (
        new_data is None
        and data.is_file()
        and not any(map(data.samefile, source.files))
        and _belongs_only_to(data, output)
    )
    if new_data:
        _replace(new_data, data, like=data if data.exists() else output)
    _replace(new_model, output, like=output)
    if is_left_over:
        data.unlink()


def _replace(new: Path, path: Path, like: Path) -> None:
    if like.exists():
        for owner in ((-1, like.stat().st_gid), (like.stat().st_uid, -1)):
            with suppress(OSError):  # most users may not give a file away
                os.chown(new, *owner)
        shutil.copymode(like, new)
    os.replace(new, path)


def _belongs_only_to(data: Path, model: Path) -> bool:
    """Whether the model keeps its weights in this file, and no model beside it does."""
    beside = (path for path in model.parent.glob("*.onnx*") if not path.name.endswith("data"))
    others = (path for path in beside if path.name != model.name)
    return _keeps_weights_in(model, data) and not any(_keeps_weights_in(o, data) for o in others)


def _keeps_weights_in(model: Path, data: Path) -> bool:
    try:
        if not model.is_file():
            return False
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            # Searching for the name first saves parsing the large models that lack it.
            if content.find(os.fsencode(data.name)) < 0:
                return False
            paths = external_data.files_of(onnx.ModelProto.FromString(content[:]), model.parent)
        return any(path.exists() and data.samefile(path) for path in paths)
    except (OSError, ValueError, DecodeError):
        return False
