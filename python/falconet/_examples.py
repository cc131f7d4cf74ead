"""Turns the forms in which users give example data into samples that can be loaded by index."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from falconet._error import Error
from falconet._model import Model
from falconet._ports import as_array
from falconet._session_options import session_inputs
from falconet._tensor import Array


class Examples:
    """A model's inputs, with or without labels. `quantise_model` describes the forms."""

    def __init__(self, model: Model, data: Any, labels: Any, files: ExitStack) -> None:
        """`files` closes any temporary file, and must last as long as this is used."""
        self._ports = session_inputs(model, ())
        self._inputs_at: Callable[[int], list[Array]]
        if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
            raise Error(
                "the data must be arrays or samples, not a path: load it, or use the command "
                "`falconet quantise`"
            )
        if isinstance(data, Mapping):
            self._take_rows(self._ports.arrange(data))
        elif hasattr(data, "shape"):
            self._take_rows(self._ports.arrange([data]))
        elif data is None or isinstance(data, Sequence):
            samples = data or ()
            self.size = len(samples)
            self._inputs_at = lambda index: self._arrays_of(samples[index])
        else:
            self._spool(data() if callable(data) else data, files)
        if labels is not None and len(labels) != self.size:
            raise Error(f"there are {self.size} samples, but {len(labels)} labels")
        self._labels = labels

    def load(self, index: int) -> tuple[list[Array], list[int]]:
        """The inputs of one run, and the label of each item in its batch."""
        labels = np.ravel([] if self._labels is None else self._labels[index])
        if labels.size > 0 and labels.dtype.kind not in "iu":
            raise Error(f"labels must be the numbers of classes, but are {labels.dtype}")
        return self._inputs_at(index), labels.tolist()

    def _dense(self, given: Any, index: int) -> Array:
        """Adds the batch axis if the array lacks it."""
        array = self._ports.densify(given, index)
        shape = self._ports.infos[index].shape
        return array[np.newaxis] if shape is not None and array.ndim == len(shape) - 1 else array

    def _arrays_of(self, sample: Any) -> list[Array]:
        items = self._ports.arrange(sample if isinstance(sample, Mapping | Sequence) else [sample])
        return [self._dense(item, index) for index, item in enumerate(items)]

    def _take_rows(self, given: list[Any]) -> None:
        arrays = [as_array(item) for item in given]
        sizes = {len(array) if array.ndim > 0 else None for array in arrays}
        size = sizes.pop() if len(sizes) == 1 else None
        if size is None:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise Error(f"each input needs one row for each sample, but the shapes are {shapes}")

        def row(array: Array, index: int, port: int) -> Array:
            has_rank = self._ports.infos[port].shape is not None
            return self._dense(array[index, ...] if has_rank else array[index : index + 1], port)

        self.size = size
        self._inputs_at = lambda index: [row(x, index, port) for port, x in enumerate(arrays)]

    def _spool(self, samples: Iterable[Any], files: ExitStack) -> None:
        """An iterator gives each sample once, so they are kept on disk for the later passes."""
        import tempfile  # noqa: PLC0415 - it would lengthen every start-up

        file = files.enter_context(tempfile.TemporaryFile())
        offsets = []
        for sample in samples:
            offsets.append(file.tell())
            pickle.dump(self._arrays_of(sample), file)

        def read(index: int) -> list[Array]:
            file.seek(offsets[index])
            arrays: list[Array] = pickle.load(file)
            return arrays

        self.size, self._inputs_at = len(offsets), read
