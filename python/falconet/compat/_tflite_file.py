"""What LiteRT reports of a .tflite file that Falconet has no use for, such as tensor numbers.

Only a file that falconet.Model has accepted is read here.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from falconet._tensor import Array

# By TensorType. LiteRT reports int4 as int8, and the types that hold no numbers as objects.
_DTYPES = {
    0: np.float32,
    1: np.float16,
    2: np.int32,
    3: np.uint8,
    4: np.int64,
    6: np.bool_,
    7: np.int16,
    8: np.complex64,
    9: np.int8,
    10: np.float64,
    11: np.complex128,
    12: np.uint64,
    15: np.uint32,
    16: np.uint16,
    17: np.int8,
}


class _Table:
    """A FlatBuffers table, whose fields go by their numbers in the schema."""

    def __init__(self, data: memoryview, position: int) -> None:
        self._data = data
        self._position = position

    def _read(self, dtype: str, position: int) -> int:
        return int(np.frombuffer(self._data, dtype, 1, position)[0])

    def _find(self, field: int) -> int:
        """Where the field lies, or 0 if it is left out."""
        layout = self._position - self._read("<i4", self._position)
        entry = 4 + 2 * field
        offset = self._read("<u2", layout + entry) if entry < self._read("<u2", layout) else 0
        return offset and self._position + offset

    def _follow(self, position: int) -> int:
        return position + self._read("<u4", position)

    def number(self, field: int, dtype: str) -> int:
        position = self._find(field)
        return position and self._read(dtype, position)

    def array(self, field: int, dtype: str) -> Array:
        """A view of the file's own bytes."""
        if not (position := self._find(field)):
            return np.empty(0, dtype)
        start = self._follow(position)
        return np.frombuffer(self._data, dtype, self._read("<u4", start), start + 4)

    def text(self, field: int) -> str:
        return self.array(field, "u1").tobytes().decode(errors="backslashreplace")

    def table(self, field: int) -> "_Table | None":
        position = self._find(field)
        return _Table(self._data, self._follow(position)) if position else None

    def tables(self, field: int) -> "list[_Table]":
        count = len(self.array(field, "<u4"))
        first = self._follow(self._find(field)) + 4
        return [_Table(self._data, self._follow(first + 4 * i)) for i in range(count)]


def _root(content: memoryview) -> _Table:
    return _Table(content, int.from_bytes(content[:4], "little"))


@dataclass(frozen=True)
class Signature:
    """A subgraph's number, and those of its tensors under their names in the signature."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


def read_signatures(content: memoryview) -> dict[str, Signature]:
    def tensors(maps: list[_Table]) -> dict[str, int]:
        return dict(sorted((entry.text(0), entry.number(1, "<u4")) for entry in maps))

    return {
        entry.text(2): Signature(
            entry.number(4, "<u4"), tensors(entry.tables(0)), tensors(entry.tables(1))
        )
        for entry in _root(content).tables(7)
    }


class SubgraphFile:
    """One subgraph's tensors."""

    def __init__(self, content: memoryview, number: int) -> None:
        subgraph = _root(content).tables(2)[number]
        self._tensors = subgraph.tables(0)
        self.tensor_count = len(self._tensors)
        self.has_variable_tensors = any(tensor.number(5, "u1") for tensor in self._tensors)
        self.inputs: list[int] = subgraph.array(1, "<i4").tolist()
        self.outputs: list[int] = subgraph.array(2, "<i4").tolist()

    def details(self, index: int, resized: tuple[int, ...] | None = None) -> dict[str, Any]:
        """As Interpreter.get_input_details gives them."""
        tensor = self._tensors[index]
        shape = tensor.array(0, "<i4") if resized is None else np.array(resized, np.int32)
        signature = tensor.array(7, "<i4")
        table = tensor.table(4)
        scales = table.array(2, "<f4").copy() if table else np.empty(0, np.float32)
        zero_points = table.array(3, "<i8")[: len(scales)] if table else np.empty(0)
        is_per_tensor = len(scales) == len(zero_points) == 1
        return {
            "name": tensor.text(3),
            "index": index,
            "shape": shape.copy(),
            "shape_signature": (signature if signature.size else shape).copy(),
            "dtype": _DTYPES.get(tensor.number(1, "i1"), np.object_),
            "quantization": (float(scales[0]), int(zero_points[0])) if is_per_tensor else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points.astype(np.int32),
                "quantized_dimension": table.number(6, "<i4") if table and scales.size else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }
