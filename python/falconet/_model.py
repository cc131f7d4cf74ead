"""A network and its weights."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._limits import Limits
from falconet._tensor import Quantisation, TensorInfo

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview


def tensor_infos(described: list[Any]) -> list[TensorInfo]:
    """From the fields that the library gives."""
    return [
        TensorInfo(
            name,
            None if shape is None else tuple(shape),
            dtype,
            Quantisation(tuple(scales), tuple(zero_points), axis) if scales else None,
        )
        for name, shape, dtype, scales, zero_points, axis in described
    ]


def name_list(names: str | Iterable[str]) -> list[str]:
    """One name isn't taken for a list of letters."""
    return [names] if isinstance(names, str) else list(names)


class Model:
    """A network and its weights. It never changes, and any number of sessions may share it.

    A pickled model carries its weights, external data included, and needs none of its files.
    """

    def __init__(
        self, source: ModelSource, *, signature: str | None = None, limits: Limits | None = None
    ) -> None:
        """Reads a .tflite or .onnx file, from its path or its bytes.

        `signature` chooses among those of a TFLite file; the default is its first subgraph.
        `limits` bounds what the model may ask for, now and in all its sessions.
        """
        if not isinstance(limits, Limits | None):
            raise Error("`limits` must be a falconet.Limits, such as Limits(memory=2**30)")
        options = signature or "", limits or Limits()
        if isinstance(source, bytes | bytearray | memoryview):
            self._core = _core.Model.from_bytes(np.frombuffer(source, np.uint8), *options)
        elif isinstance(source, str | os.PathLike):
            self._core = _core.Model.from_path(os.fsencode(source), *options)
        else:
            raise Error(
                f"a model is a path or bytes, not {type(source).__name__}; "
                "for an onnx.ModelProto, pass its SerializeToString()"
            )
        self._signature = signature
        self._limits = limits

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs, in the model's order."""
        return tensor_infos(self._core.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the model's order."""
        return tensor_infos(self._core.outputs())

    @property
    def signatures(self) -> list[str]:
        """The signatures that a TFLite file offers."""
        return self._core.signatures()

    @property
    def metadata(self) -> dict[str, str]:
        """What the file says about the model, such as its "labels", "mean" and "std"."""
        return self._core.metadata()

    def with_outputs(self, names: str | Iterable[str]) -> "Model":
        """The same network, with intermediate tensors added after its outputs.

        Each name is that of a tensor in the file's main graph, or of a layer, which stands for its
        first result.
        """
        return _WithOutputs(self, name_list(names))

    def _content(self) -> memoryview:
        """The bytes of the model's own file."""
        return self._core.files()[b""].data

    def __reduce__(self) -> tuple[Any, ...]:
        files = {os.fsdecode(name): data.tobytes() for name, data in self._core.files().items()}
        return _from_files, (files.pop(""), files, self._signature, self._limits)


class _WithOutputs(Model):
    """It is pickled as the model that it came from, and the names."""

    def __init__(self, model: Model, names: list[str]) -> None:
        self._core = model._core.with_outputs(names)
        self._arguments = (model, names)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithOutputs, self._arguments


def _from_files(
    content: bytes, external: dict[str, bytes], signature: str | None, limits: Limits | None
) -> Model:
    """Unpickles a model. External data is found only by path, so it passes through a folder."""
    if not external:
        return Model(content, signature=signature, limits=limits)
    import tempfile  # noqa: PLC0415 - it would lengthen every start-up

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        for name, data in external.items():
            path = (folder / name).resolve()
            if not path.is_relative_to(folder):
                raise Error(f"external data that is named {name!r} can't move with its model", "io")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            file.write(content)
            file.flush()
            return Model(file.name, signature=signature, limits=limits)
