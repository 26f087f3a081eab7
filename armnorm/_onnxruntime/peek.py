"""What a session needs to know of a model before ONNX Runtime opens it.

This steps over protobuf's fields by their lengths, so it reads no weights and needs no onnx. The
fields' numbers are those of onnx.proto.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from armnorm._onnxruntime.library import MICROSOFT, ONNX, OWN

_Content = bytes | mmap.mmap

_GRAPH, _IMPORT, _FUNCTION = 7, 8, 25  # of a model
_GRAPH_NODE, _WEIGHT, _INPUT = 1, 5, 11  # of a graph
_FUNCTION_NODE = 7
_OP_TYPE, _ATTRIBUTE, _DOMAIN = 4, 5, 7  # of a node
_INTEGER, _TENSOR, _BODY = 3, 5, 6  # of an attribute
_TENSOR_TYPE, _VALUE_TYPE, _IMPORTED_DOMAIN = (2,), (2, 1, 1), (1,)
_FLOAT16 = b"\x0a"

_SKIP_NORMS = {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
_KINDS = "Layer", "SimplifiedLayer", "RMS", "Lp", "Group", "Instance"
_NORMS = {f"{kind}Normalization" for kind in _KINDS}
_SUMS = {"ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool"}


@dataclass
class Facts:
    imports: set[str] = field(default_factory=set)
    op_types: set[str] = field(default_factory=set)
    is_rewritten: bool = False
    has_float16: bool = False  # in an input, a weight, a constant or a cast

    @property
    def seems_to_spell_out_norms(self) -> bool:
        ops = self.op_types
        has_root = bool((ops & _SUMS and ops & {"Sqrt", "Pow"}) or ops & {"ReduceL1", "ReduceL2"})
        return has_root and bool(ops & {"Div", "Reciprocal", "Pow"})

    @property
    def domains_to_override(self) -> set[str]:
        """The built-in domains in which the model has norms, or may have once ONNX Runtime has
        fused it. Registering a domain that the model does not import would break the model."""
        has_norms = bool(self.op_types & _NORMS) or self.seems_to_spell_out_norms
        wanted = {ONNX: has_norms, MICROSOFT: bool(self.op_types & _SKIP_NORMS)}
        return {domain for domain in self.imports if wanted.get(domain)}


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


def _fields(content: _Content, message: slice) -> Iterator[tuple[int, slice]]:
    """The number of each field of a message, and where its value lies."""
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
        yield number, slice(start, end)


def _first(content: _Content, message: slice, path: tuple[int, ...]) -> bytes:
    """The first value at the end of this path of field numbers, or b"" if there is none."""
    for wanted in path:
        found = (value for number, value in _fields(content, message) if number == wanted)
        message = next(found, slice(0, 0))
    return content[message]


def _read_graph(content: _Content, graph: slice, facts: Facts) -> None:
    for number, value in _fields(content, graph):
        if number == _GRAPH_NODE:
            _read_node(content, value, facts)
        elif number in (_WEIGHT, _INPUT):
            path = _TENSOR_TYPE if number == _WEIGHT else _VALUE_TYPE
            facts.has_float16 |= _first(content, value, path) == _FLOAT16


def _read_node(content: _Content, node: slice, facts: Facts) -> None:
    op_type = ""
    for number, value in _fields(content, node):
        if number == _OP_TYPE:
            facts.op_types.add(op_type := content[value].decode())
        elif number == _DOMAIN:
            facts.is_rewritten |= content[value].decode() == OWN
        elif number == _ATTRIBUTE:
            for kind, part in _fields(content, value):
                if kind == _INTEGER and op_type == "Cast":
                    facts.has_float16 |= content[part] == _FLOAT16
                elif kind == _TENSOR:
                    facts.has_float16 |= _first(content, part, _TENSOR_TYPE) == _FLOAT16
                elif kind == _BODY:
                    _read_graph(content, part, facts)
                elif kind > _BODY:  # a list, which in a forest of trees has millions of fields
                    break


def _read_model(content: _Content) -> Facts:
    if content[4:8] == b"ORTM":  # ONNX Runtime's own format, which holds its names as plain text
        found = {name for name in (*_NORMS, *_SKIP_NORMS, OWN) if content.find(name.encode()) >= 0}
        return Facts({ONNX, MICROSOFT}, found - {OWN}, is_rewritten=OWN in found)
    facts = Facts()
    for number, value in _fields(content, slice(0, len(content))):
        if number == _GRAPH:
            _read_graph(content, value, facts)
        elif number == _IMPORT:
            domain = _first(content, value, _IMPORTED_DOMAIN).decode()
            facts.imports.add(ONNX if domain == "ai.onnx" else domain)
        elif number == _FUNCTION:
            for kind, part in _fields(content, value):
                if kind == _FUNCTION_NODE:
                    _read_node(content, part, facts)
    return facts


def peek(model: str | bytes) -> Facts:
    """Read a model from a path or from bytes. A damaged model gives empty facts, so that ONNX
    Runtime gets to report the error."""
    with suppress(OSError, ValueError, LookupError, RecursionError):
        if isinstance(model, bytes):
            return _read_model(model)
        if os.path.isfile(model):
            with (
                open(model, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                return _read_model(content)
    return Facts()
