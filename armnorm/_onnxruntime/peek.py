"""What a session needs to know of a model before ONNX Runtime opens it.

This steps over protobuf's fields by their lengths, so it reads no weights and needs no onnx. The
fields' numbers are those of onnx.proto.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_Content = bytes | mmap.mmap

_IMPORTED_DOMAINS = (8, 1)
_WEIGHT_TYPES = (7, 5, 2)
_INPUT_TYPES = (7, 11, 2, 1, 1)
_NODES, _FUNCTION_NODES = (7, 1), (25, 7)
_OP_TYPE, _SUBGRAPH_NODES = (4,), (5, 6, 1)
_FLOAT16 = 10
_SKIP_NODES = {b"SkipLayerNormalization", b"SkipSimplifiedLayerNormalization"}


class Facts(NamedTuple):
    imports_armnorm: bool = False
    imports_microsoft: bool = False
    has_skip_nodes: bool = False
    has_float16: bool = False


def _varint(content: _Content, position: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = content[position]
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
    raise ValueError("a number has over ten bytes")


def _find(content: _Content, message: slice, path: tuple[int, ...]) -> Iterator[slice]:
    """Where the values lie that this path of field numbers leads to."""
    end = message.start
    while end < message.stop:
        key, start = _varint(content, end)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            _, end = _varint(content, start)
        elif wire_type == 2:
            length, start = _varint(content, start)
            end = start + length
        else:
            end = start + {1: 8, 5: 4}[wire_type]
        if number == path[0]:
            value = slice(start, end)
            yield from _find(content, value, path[1:]) if path[1:] else [value]


def _op_types(content: _Content, message: slice, path: tuple[int, ...]) -> Iterator[bytes]:
    for node in _find(content, message, path):
        yield from (content[name] for name in _find(content, node, _OP_TYPE))
        yield from _op_types(content, node, _SUBGRAPH_NODES)


def _facts(content: _Content) -> Facts:
    # The .ort format is optimised already, so it may hold anything but will get no more fusions.
    if content[4:8] == b"ORTM":
        return Facts(imports_armnorm=True, imports_microsoft=True, has_skip_nodes=True)
    model = slice(0, len(content))
    domains = {content[name] for name in _find(content, model, _IMPORTED_DOMAINS)}
    imports_microsoft = b"com.microsoft" in domains
    op_types = (op for path in (_NODES, _FUNCTION_NODES) for op in _op_types(content, model, path))
    types = (each for path in (_INPUT_TYPES, _WEIGHT_TYPES) for each in _find(content, model, path))
    return Facts(
        imports_armnorm=b"armnorm" in domains,
        imports_microsoft=imports_microsoft,
        has_skip_nodes=imports_microsoft and not _SKIP_NODES.isdisjoint(op_types),
        has_float16=any(content[each.start] == _FLOAT16 for each in types),
    )


def peek(model: object) -> Facts:
    """A path or bytes. What is no model has no facts, and ONNX Runtime will say what is wrong."""
    with suppress(OSError, ValueError, LookupError, RecursionError):
        if isinstance(model, bytes):
            return _facts(model)
        if isinstance(model, str | os.PathLike) and os.path.isfile(model):
            with (
                open(model, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                return _facts(content)
    return Facts()
