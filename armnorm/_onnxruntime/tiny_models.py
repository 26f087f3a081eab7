"""Writing a tiny model without the onnx package. The fields' numbers are those of onnx.proto."""

from collections.abc import Mapping, Sequence

_IR_VERSION, _FLOAT32 = 8, 1


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _integer(number: int, value: int) -> bytes:
    return _varint(number << 3) + _varint(value)


def _message(number: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _text(number: int, text: str) -> bytes:
    return _message(number, text.encode())


def chain(operators: Sequence[tuple[str, str]], imports: Mapping[str, int]) -> bytes:
    """A model that passes its float32 input x through these operators, each of which is a domain
    and a name. `imports` maps domains to their versions."""
    values = ["x", *(f"y{index}" for index in range(len(operators)))]
    nodes = [
        _message(1, _text(1, source), _text(2, result), _text(4, name), _text(7, domain))
        for source, result, (domain, name) in zip(values, values[1:], operators, strict=False)
    ]
    kind = _message(2, _message(1, _integer(1, _FLOAT32)))
    ends = _message(11, _text(1, values[0]), kind), _message(12, _text(1, values[-1]), kind)
    opsets = (_message(8, _text(1, name), _integer(2, each)) for name, each in imports.items())
    return b"".join([_integer(1, _IR_VERSION), _message(7, *nodes, *ends), *opsets])
