"""A network and its weights."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._limits import Limits
from falconet._tensor import Quantisation, TensorInfo

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview


def tensor_infos(described: list[Any]) -> list[TensorInfo]:
    """Makes TensorInfos from the tuples that the extension module gives."""
    return [
        TensorInfo(
            name,
            None if shape is None else tuple(shape),
            dtype,
            Quantisation(tuple(scales), tuple(zero_points), axis) if scales else None,
            dimension_names,
        )
        for name, shape, dtype, scales, zero_points, axis, dimension_names in described
    ]


def name_list(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list. A single string isn't split into its letters."""
    return [names] if isinstance(names, str) else list(names)


def metadata_entries(metadata: Mapping[str, str] | None) -> dict[str, str]:
    """The metadata to write, checked."""
    entries = dict(metadata or {})
    for key, value in entries.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"`metadata` maps str to str, but has {key!r}: {value!r}")
    return entries


class ModelOptions(NamedTuple):
    """The keywords of Model, as the library takes them."""

    signature: str
    limits: Limits
    resizable: bool
    fed_inputs: list[str]
    allow_unsupported: bool
    weight_cache: bytes


class Model:
    """A network and its weights. It never changes, and any number of sessions may share it.

    A pickled model carries its weights, external data included, and needs none of its files.
    """

    # Those of a model that was made rather than opened.
    _options = ModelOptions("", Limits(), False, [], False, b"")

    def __init__(
        self,
        source: ModelSource,
        *,
        signature: str | None = None,
        limits: Limits | None = None,
        resizable: bool = False,
        fed_inputs: str | Iterable[str] = (),
        allow_unsupported: bool = False,
        weight_cache: str | os.PathLike[str] | None = None,
    ) -> None:
        """Reads a .tflite, .onnx or .armnn file, from its path or its bytes.

        Args:
            source: The path or the bytes.
            signature: Which of a TFLite file's signatures is the default, whose inputs and outputs
                are the model's. Without it, that is the first subgraph.
            limits: Bounds on what the model may ask for, now and in all its sessions.
            resizable: Lets a TFLite model's inputs take other extents than its file declares.
            fed_inputs: Those of `optional_inputs` that every run will give. They follow the other
                inputs, in this order.
            allow_unsupported: Opens a model that Falconet can't run, to read its ports and its
                metadata. A Session of it raises the error that opening it would have.
            weight_cache: A folder in which to keep packed weights, so that later starts map them
                rather than pack them, and processes share them.
        """
        if not isinstance(limits, Limits | None):
            raise Error("`limits` must be a falconet.Limits, such as Limits(memory=2**30)")
        options = ModelOptions(
            signature or "",
            limits or Limits(),
            bool(resizable),
            name_list(fed_inputs),
            bool(allow_unsupported),
            os.fsencode(Path(os.fsdecode(weight_cache)).absolute()) if weight_cache else b"",
        )
        if not all(isinstance(name, str) for name in (options.signature, *options.fed_inputs)):
            raise TypeError(f"names must be strings, but got {signature=} and {fed_inputs=}")
        if isinstance(source, bytes | bytearray | memoryview):
            self._core = _core.Model.from_bytes(np.frombuffer(source, np.uint8), options)
        elif isinstance(source, str | os.PathLike):
            self._core = _core.Model.from_path(os.fsencode(source), options)
        else:
            raise Error(
                f"a model is a path or bytes, not {type(source).__name__}; "
                "for an onnx.ModelProto, pass its SerializeToString()"
            )
        self._options = options

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs, in the model's order."""
        return tensor_infos(self._core.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the model's order."""
        return tensor_infos(self._core.outputs())

    @property
    def optional_inputs(self) -> list[TensorInfo]:
        """The ONNX inputs that have a default value in the file. A run may give them by name."""
        return tensor_infos(self._core.optional_inputs())

    @property
    def signatures(self) -> list[str]:
        """The signatures that a TFLite file offers."""
        return self._core.signatures()

    @property
    def signature(self) -> str | None:
        """The default among `signatures`, or None if the model's graph has no signature."""
        return self._core.signature() or None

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

    def save(self, path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None) -> None:
        """Writes the model, atomically, in the format that the path's extension names.

        A model is written as .tflite only if it came from such a file, and any model as .onnx. The
        files that it was read from are never replaced.

        Args:
            metadata: Text to set under keys such as "labels", "mean" and "std". An empty value
                removes its entry.
        """
        self._core.save(os.fsencode(path), metadata_entries(metadata))

    def _wrap_signature(self, core: _core.Model) -> "Model":
        """Wraps a model that the library has made from this one, such as another signature."""
        model = Model.__new__(Model)
        model._core, model._options = core, self._options._replace(signature=core.signature())
        return model

    def _files(self) -> tuple[memoryview, dict[str, memoryview]]:
        """The model's own file, and its external data."""
        files = {os.fsdecode(name): array.data for name, array in self._core.files().items()}
        return files.pop(""), files

    @cached_property
    def _variants(self) -> "WeakValueDictionary[tuple[str, ...], Model]":
        return WeakValueDictionary()

    def _with_fed_inputs(self, names: tuple[str, ...]) -> "Model":
        """This model, opened again with more `fed_inputs`. Sessions that ask alike share it."""
        return self._variants.get(names) or self._variants.setdefault(names, self._reopen(names))

    def _reopen(self, fed_inputs: tuple[str, ...]) -> "Model":
        options = self._options._replace(fed_inputs=[*self._options.fed_inputs, *fed_inputs])
        return _from_files(*self._files(), *options)

    def __reduce__(self) -> tuple[Any, ...]:
        content, external = self._files()
        copies = {name: bytes(data) for name, data in external.items()}
        return _from_files, (bytes(content), copies, *self._options)


class _WithOutputs(Model):
    """The result of `with_outputs`. It is pickled as the original model and the added names."""

    def __init__(self, model: Model, names: list[str]) -> None:
        self._core = model._core.with_outputs(names)
        self._arguments = (model, names)

    def _wrap_signature(self, core: _core.Model) -> Model:
        return self._arguments[0]._wrap_signature(core)

    def _reopen(self, fed_inputs: tuple[str, ...]) -> Model:
        model, names = self._arguments
        return _WithOutputs(model._with_fed_inputs(fed_inputs), names)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithOutputs, self._arguments


class _Joined(Model):
    """The result of `join`. It is pickled as its two models and their links."""

    def __init__(self, first: Model, second: Model, links: dict[str, str]) -> None:
        self._core = first._core.join(second._core, links)
        self._arguments = (first, second, links)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Joined, self._arguments


def join(first: Model, second: Model, links: Mapping[str, str] | None = None) -> Model:
    """One model that runs `first` and then `second`, and is planned as a whole.

    Each key of `links` names an input of `second`, and its value the output of `first` that feeds
    it. Without any, the two must have equally many, which are linked in order. The result takes
    the inputs of `first` and the unlinked ones of `second`, and gives the outputs of `second` and
    the unlinked ones of `first`.
    """
    if not isinstance(first, Model) or not isinstance(second, Model):
        raise TypeError("join takes two Models: open each file with falconet.Model")
    return _Joined(first, second, dict(links or {}))


def _from_files(
    content: bytes | memoryview, external: Mapping[str, bytes | memoryview], *values: Any
) -> Model:
    """Opens a model from the bytes of its files.

    The library finds external data only by path, so that is written to a temporary folder.

    `values` are those of ModelOptions. Pickles of earlier releases hold only the first few.
    """
    options = dict(zip(ModelOptions._fields, values, strict=False))
    if not external:
        return Model(content, **options)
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
            return Model(file.name, **options)
