"""What ONNX Runtime reports of an .onnx file that Falconet has no use for, such as its metadata.

Only a file that falconet.Model has accepted is read here.
"""

from collections import defaultdict
from typing import Any

# The bytes that a value takes, for Protocol Buffers' wire types of fixed size.
_FIXED_SIZES = {1: 8, 5: 4}
_VARINT = 0


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """A number, and the position after it."""
    number = shift = 0
    while data[position] & 0x80:
        number |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return number | data[position] << shift, position + 1


class Message:
    """A Protocol Buffers message, whose fields go by their numbers in onnx.proto."""

    def __init__(self, data: memoryview) -> None:
        self._fields: defaultdict[int, list[Any]] = defaultdict(list)
        position = 0
        while position < len(data):
            key, position = _varint(data, position)
            field, wire_type = divmod(key, 8)
            if wire_type in _FIXED_SIZES:
                position += _FIXED_SIZES[wire_type]
                continue
            number, position = _varint(data, position)
            if wire_type == _VARINT:
                self._fields[field].append(number)
            else:
                self._fields[field].append(data[position : position + number])
                position += number

    def _last(self, field: int, default: object) -> Any:
        return (self._fields[field] or [default])[-1]

    def number(self, field: int, default: int) -> int:
        return int(self._last(field, default))

    def text(self, field: int) -> str:
        return str(self._last(field, b""), errors="backslashreplace")

    def message(self, field: int) -> "Message":
        return Message(self._last(field, memoryview(b"")))

    def messages(self, field: int) -> "list[Message]":
        return [Message(data) for data in self._fields[field]]


def dimension_names(value_infos: list[Message]) -> dict[str, dict[int, str]]:
    """For each tensor, the names that it gives its open dimensions, by axis."""
    names = {}
    for info in value_infos:
        dimensions = info.message(2).message(1).message(2).messages(1)
        names[info.text(1)] = {axis: d.text(2) for axis, d in enumerate(dimensions) if d.text(2)}
    return names


def metadata(model: Message) -> dict[str, Any]:
    """The fields of ONNX Runtime's ModelMetadata."""
    graph = model.message(7)
    return {
        "producer_name": model.text(2),
        "domain": model.text(4),
        "version": model.number(5, default=2**63 - 1),
        "description": model.text(6),
        "graph_name": graph.text(2),
        "graph_description": graph.text(10),
        "custom_metadata_map": {entry.text(1): entry.text(2) for entry in model.messages(14)},
    }
