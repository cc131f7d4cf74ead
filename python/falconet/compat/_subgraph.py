"""One subgraph of a TFLite file, with its tensors by index as LiteRT's Interpreter has them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from falconet import _core
from falconet._error import Error
from falconet._model import Model
from falconet._session import Session
from falconet._tensor import Array
from falconet.compat._tensor_details import Details, StoredTensor

# The schema's TensorType for the handle of a resource variable.
_RESOURCE = 13


def _admits(declared: Sequence[int], shape: Sequence[int]) -> bool:
    return all(d in (-1, n) for d, n in zip(declared, shape, strict=True))


class Signature(NamedTuple):
    """A signature's subgraph, and the indices of its tensors by their names in the signature."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class StoredSubgraph:
    """What a .tflite file declares of one subgraph, and the signatures of the whole file."""

    def __init__(self, model: Model, number: int) -> None:
        stored = _core.tflite_details(model._core, number)
        if stored is None:
            raise ValueError("this is no .tflite model: open it with falconet.Session")
        signatures, count, tensors, inputs, outputs = stored
        self.number, self._model = number, model
        self.subgraph_count: int = count
        self.signatures = {key: Signature(*fields) for key, *fields in signatures}
        self.tensors = [StoredTensor(*fields) for fields in tensors]
        self.inputs: list[int] = list(inputs)
        self.outputs: list[int] = list(outputs)

    def tensor(self, index: int) -> StoredTensor:
        if not 0 <= index < len(self.tensors):
            raise ValueError(f"there is no tensor {index}: the subgraph has {len(self.tensors)}")
        return self.tensors[index]

    def constant(self, index: int) -> Array | None:
        """A read-only array over the file's own bytes, if it stores the tensor in a plain form."""
        tensor = self.tensor(index)
        dtype = np.dtype(tensor.dtype)
        size = math.prod(tensor.shape) * dtype.itemsize
        if dtype.hasobject or size <= 0 or tensor.data_size < size:
            return None
        contents = self._model._files()[0][tensor.data_offset :][:size]
        return np.frombuffer(contents, dtype).reshape(tensor.shape)

    def intermediates(self, model: Model) -> list[int]:
        """The tensors that can be added to the outputs of `model`, which finds them by name."""
        uses = Counter(tensor.name for tensor in self.tensors)
        uses.update(["", *(info.name for info in model.outputs)])
        return [
            index
            for index, tensor in enumerate(self.tensors)
            if tensor.writers == uses[tensor.name] == 1
            and not tensor.is_variable
            and tensor.dtype is not np.object_
            and index not in self.inputs + self.outputs
        ]


class Subgraph:
    """A session of one subgraph, with arrays for its inputs and outputs by tensor index."""

    def __init__(
        self, session: Session, file: StoredSubgraph, preserved: Sequence[int] = ()
    ) -> None:
        """`preserved` are the tensors that follow the file's outputs among the session's."""
        self.file = file
        self.session = session
        self._results = [*file.outputs, *preserved]
        self._variables = self._state_names()
        self._initial = {name: session.get_state(name) for name in self._variables.values()}
        self._shapes = {index: self.file.tensors[index].shape for index in self.file.inputs}
        self._arrays: dict[int, Array] = {}
        self._is_allocated = False

    def _state_names(self) -> dict[int, str]:
        """The session's name for each variable tensor, which has its position if it is shared."""
        states, names = set(self.session.state_names), {}
        for index, tensor in enumerate(self.file.tensors):
            longer = f"{tensor.name} (tensor {index} of subgraph {self.file.number})"
            name = longer if longer in states else tensor.name
            if tensor.is_variable and name in states:
                names[index] = name
        return names

    def details(self, index: int) -> Details:
        shape = self._arrays[index].shape if index in self._arrays else None
        return self.file.tensor(index).details(index, self._shapes.get(index, shape))

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        if index not in self._shapes:
            raise ValueError(f"tensor {index} is none of the inputs {self.file.inputs}")
        if shape == self._shapes[index]:
            return
        tensor = self.file.tensors[index]
        declared = list(tensor.shape_signature or tensor.shape)
        if len(shape) != len(declared) or min(shape) < 0:
            raise ValueError(f"tensor {index}, of shape {declared}, can't become {shape}")
        if strict and not _admits(declared, shape):
            raise RuntimeError(f"a strict resize changes only the open dimensions of {declared}")
        self._shapes[index] = shape
        self._is_allocated = False

    def allocate(self) -> None:
        if self._is_allocated:
            return
        shapes = [self._shapes[index] for index in self.file.inputs]
        self.clear_variable_tensors()  # LiteRT does so whenever it allocates.
        for index, info in zip(self.file.inputs, self.session.inputs, strict=True):
            if index not in self._arrays or self._arrays[index].shape != self._shapes[index]:
                self._arrays[index] = np.zeros(self._shapes[index], info.dtype)
        try:
            self._keep(self.session.prepare(shapes))
        except Error:
            # An integer input may hold a shape and hasn't been set yet, or another signature may
            # have yet to assign a variable. Then only `invoke` can tell if the model is at fault.
            has_integers = any(info.dtype in (np.int32, np.int64) for info in self.session.inputs)
            has_resources = any(tensor.type_code == _RESOURCE for tensor in self.file.tensors)
            if not has_integers and not has_resources:
                raise
        self._is_allocated = True

    def clear_variable_tensors(self) -> None:
        """Resource variables, and the variable tensors of other subgraphs, stay as they are."""
        for name, value in self._initial.items():
            self.session.set_state(name, value)

    def _keep(self, results: dict[str, Array]) -> None:
        for index, info in zip(self._results, self.session.outputs, strict=True):
            if index not in self._shapes:
                self._arrays[index] = results[info.name]

    def array(self, index: int) -> Array:
        """The tensor's own memory, except that a variable tensor is a read-only copy."""
        if self._is_allocated and index in self._arrays:
            return self._arrays[index]
        if index in self._variables:
            copy = self.session.get_state(self._variables[index])
            copy.flags.writeable = False
            return copy
        if (constant := self.file.constant(index)) is not None:
            return constant
        if not self._is_allocated:
            raise ValueError(f"tensor {index} has no memory: call allocate_tensors() first")
        if index in self._results:
            raise ValueError(f"tensor {index} has no value: call invoke() first")
        raise ValueError(
            f"tensor {index} has no value: it is none of the inputs {self.file.inputs} or outputs "
            f"{self.file.outputs}. `experimental_preserve_all_tensors` keeps each intermediate "
            "tensor that has a name of its own"
        )

    def set(self, index: int, value: ArrayLike) -> None:
        target, source = self.array(index), np.asarray(value)
        if source.dtype != target.dtype or source.shape != target.shape:
            raise ValueError(
                f"tensor {index} needs {target.dtype}{list(target.shape)}, but was given "
                f"{source.dtype}{list(source.shape)}: use astype() or resize_tensor_input()"
            )
        if index in self._variables:
            self.session.set_state(self._variables[index], source)
        elif target.flags.writeable:
            target[...] = source
        else:
            raise ValueError(f"tensor {index} is a constant, which can't be set")

    def invoke(self) -> None:
        if not self._is_allocated:
            raise RuntimeError("the tensors have no memory: call allocate_tensors() first")
        self._keep(self.session.run([self._arrays[index] for index in self.file.inputs]))
