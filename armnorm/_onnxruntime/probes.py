"""What the installed ONNX Runtime does, as found by trying a model of two nodes on it."""

from functools import cache
from typing import Any

import numpy as np

from armnorm._onnxruntime.library import new_options, nodes_created, session_class, with_operators

_FLOAT32, _FLOAT16 = 1, 10


def _field(number: int, *parts: bytes) -> bytes:
    """A string or a message of under 128 bytes, as protobuf writes it."""
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content)]) + content


def _integer(number: int, value: int) -> bytes:
    return bytes([number << 3, value])


def add_and_norm(element_type: int = _FLOAT32) -> bytes:
    """The model y = LayerNormalization(Add(x, x), w), where x is 1x1x2."""

    def node(op_type: bytes, a: bytes, b: bytes, output: bytes) -> bytes:
        return _field(1, _field(1, a), _field(1, b), _field(2, output), _field(4, op_type))

    def value(number: int, name: bytes, *sizes: int) -> bytes:
        shape = _field(2, *(_field(1, _integer(1, size)) for size in sizes))
        return _field(
            number, _field(1, name), _field(2, _field(1, _integer(1, element_type), shape))
        )

    nodes = node(b"Add", b"x", b"x", b"s"), node(b"LayerNormalization", b"s", b"w", b"y")
    ends = value(11, b"x", 1, 1, 2), value(11, b"w", 2), value(12, b"y", 1, 1, 2)
    return _integer(1, 8) + _field(7, *nodes, *ends) + _field(8, _integer(2, 17))


def _is_right(element_type: int, options: Any) -> bool:
    """Whether the model gives the right result for a sum of 80000."""
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = session_class()(add_and_norm(element_type), options, ["CPUExecutionProvider"])
    dtype = np.float16 if element_type == _FLOAT16 else np.float32
    (y,) = session.run(None, {"x": np.array([[[40000, 0]]], dtype), "w": np.ones(2, dtype)})
    return np.allclose(y, [1, -1], 1e-3)


@cache
def why_not_overridden() -> str | None:
    """Overriding a built-in kernel is no documented part of ONNX Runtime, so a release may end it.
    Options cannot be cleaned, so this must be known before a caller's are touched."""
    try:
        before = nodes_created()
        if not _is_right(_FLOAT32, with_operators(None)):
            return "a trial model gave a wrong result"
        return None if nodes_created() - before else "it ignores armnorm's kernels"
    except Exception as error:  # its errors have no base class of their own
        return str(error)


@cache
def fuses_float16_sums() -> bool:
    """True on cores with float16 arithmetic. There an Add rounds its sum to float16, unless it is
    fused with the norm that follows."""
    return _is_right(_FLOAT16, new_options())
