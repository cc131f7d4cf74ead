"""A network and its weights."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from falconet import _core
from falconet._error import Error
from falconet._tensor import Quantisation, TensorInfo

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview


def _infos(described: list[Any]) -> list[TensorInfo]:
    return [
        TensorInfo(
            name,
            None if shape is None else tuple(shape),
            dtype,
            Quantisation(tuple(scales), tuple(zero_points), axis) if scales else None,
        )
        for name, shape, dtype, scales, zero_points, axis in described
    ]


class Model:
    """A network and its weights. It never changes, and any number of sessions may share it."""

    def __init__(self, source: ModelSource, *, signature: str | None = None) -> None:
        """Reads a .tflite or .onnx file, from its path or its bytes.

        `signature` chooses among those of a TFLite file; the default is its first subgraph.
        """
        if isinstance(source, bytes | bytearray | memoryview):
            self._core = _core.Model.from_bytes(bytes(source), signature or "")
            self._remake: Callable[[], Model] = partial(Model, bytes(source), signature=signature)
        elif isinstance(source, str | os.PathLike):
            self._core = _core.Model.from_path(os.fsencode(source), signature or "")
            self._remake = partial(Model, Path(source).absolute(), signature=signature)
        else:
            raise Error(
                f"a model is a path or bytes, not {type(source).__name__}; "
                "for an onnx.ModelProto, pass its SerializeToString()"
            )

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs, in the model's order."""
        return _infos(self._core.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the model's order."""
        return _infos(self._core.outputs())

    @property
    def signatures(self) -> list[str]:
        """The signatures that a TFLite file offers."""
        return self._core.signatures()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, ()
