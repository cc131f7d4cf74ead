"""The everyday calls of LiteRT's (TensorFlow Lite's) Interpreter, run by Falconet.

from falconet.compat.litert import Interpreter
"""

import contextlib
import enum
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from falconet import _core
from falconet._error import Error
from falconet._model import Model
from falconet._name_lists import list_of, suggestions
from falconet._session import Session
from falconet._tensor import Array
from falconet.compat._tensor_details import Details, StoredTensor

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner"]

# The schema's TensorType for the handle of a resource variable.
_RESOURCE = 13


class OpResolverType(enum.Enum):
    """For `experimental_op_resolver_type`, which has no effect."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


@contextlib.contextmanager
def _refusing_with_value_error() -> Iterator[None]:
    """LiteRT raises ValueError for a file that it can't read, and RuntimeError for the rest."""
    try:
        yield
    except Error as error:
        if error.kind == "unsupported":
            raise
        raise ValueError(str(error)) from error


def _admits(declared: Sequence[int], shape: Sequence[int]) -> bool:
    return all(d in (-1, n) for d, n in zip(declared, shape, strict=True))


class _Signature(NamedTuple):
    """A signature's subgraph, and the indices of its tensors by their names in the signature."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class _StoredSubgraph:
    """What a .tflite file declares of one subgraph, and the signatures of the whole file."""

    def __init__(self, model: Model, number: int) -> None:
        stored = _core.tflite_details(model._core, number)
        if stored is None:
            raise ValueError("this is no .tflite model: open it with falconet.Session")
        signatures, tensors, inputs, outputs = stored
        self.signatures = {key: _Signature(*fields) for key, *fields in signatures}
        self.tensors = [StoredTensor(*fields) for fields in tensors]
        self.inputs: list[int] = list(inputs)
        self.outputs: list[int] = list(outputs)


class _Subgraph:
    """A session of one subgraph, with arrays for its inputs and outputs by tensor index."""

    def __init__(self, session: Session, file: _StoredSubgraph) -> None:
        self.file = file
        self.session = session
        self._shapes = {index: self.file.tensors[index].shape for index in self.file.inputs}
        self._arrays: dict[int, Array] = {}
        self._is_allocated = False
        self._was_invoked = False

    def details(self, index: int) -> Details:
        shape = self._arrays[index].shape if index in self._arrays else None
        return self.file.tensors[index].details(index, self._shapes.get(index, shape))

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
            has_resources = any(tensor.type == _RESOURCE for tensor in self.file.tensors)
            if not has_integers and not has_resources:
                raise
        self._is_allocated = True

    def clear_variable_tensors(self) -> None:
        """A session resets all its state or none, so this does nothing unless it must."""
        if self._was_invoked and any(tensor.is_variable for tensor in self.file.tensors):
            self.session.reset()
            self._was_invoked = False

    def _keep(self, results: dict[str, Array]) -> None:
        for index, info in zip(self.file.outputs, self.session.outputs, strict=True):
            if index not in self._shapes:
                self._arrays[index] = results[info.name]

    def array(self, index: int) -> Array:
        if not self._is_allocated:
            raise ValueError(f"tensor {index} has no memory: call allocate_tensors() first")
        if index not in self._arrays:
            raise ValueError(
                f"tensor {index} has no value: only the inputs {self.file.inputs} and, "
                f"once they are computed, the outputs {self.file.outputs} are kept"
            )
        return self._arrays[index]

    def set(self, index: int, value: ArrayLike) -> None:
        target, source = self.array(index), np.asarray(value)
        if source.dtype != target.dtype or source.shape != target.shape:
            raise ValueError(
                f"tensor {index} needs {target.dtype}{list(target.shape)}, but was given "
                f"{source.dtype}{list(source.shape)}: use astype() or resize_tensor_input()"
            )
        target[...] = source

    def invoke(self) -> None:
        if not self._is_allocated:
            raise RuntimeError("the tensors have no memory: call allocate_tensors() first")
        self._keep(self.session.run([self._arrays[index] for index in self.file.inputs]))
        self._was_invoked = True


class SignatureRunner:
    """Runs one signature, with inputs and outputs by name. See get_signature_runner."""

    def __init__(self, subgraph: _Subgraph, signature: _Signature) -> None:
        self._subgraph = subgraph
        self._signature = signature

    def __call__(self, /, **inputs: Array) -> dict[str, Array]:
        numbers, subgraph = self._signature.inputs, self._subgraph
        if unknown := [name for name in inputs if name not in numbers]:
            known = suggestions(unknown[0], list(numbers))
            raise ValueError(f"the signature has no inputs {list_of(unknown)}, but takes {known}")
        if missing := [name for name in numbers if name not in inputs]:
            raise ValueError(f"nothing was given for the signature's inputs {list_of(missing)}")
        for name, value in inputs.items():
            subgraph.resize(numbers[name], np.shape(value), strict=False)
        subgraph.allocate()
        for name, value in inputs.items():
            subgraph.set(numbers[name], value)
        subgraph.invoke()
        return {name: subgraph.array(i).copy() for name, i in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(i) for name, i in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(i) for name, i in self._signature.outputs.items()}


class Interpreter:
    """As ai_edge_litert.interpreter.Interpreter. Delegates and experimental options are ignored."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: object = None,
        num_threads: int | None = None,
        **experimental: object,
    ) -> None:
        source = model_path or model_content
        if source is None or (model_path and model_content):
            raise ValueError("give either model_path or model_content")
        if num_threads is not None and num_threads < 1:
            raise ValueError(f"num_threads must be at least 1, but is {num_threads}")
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter has no arguments {unknown}")
        with _refusing_with_value_error():
            model = Model(source, resizable=True)
            file = _StoredSubgraph(model, 0)
        self._main = _Subgraph(Session(model, threads=num_threads or 0), file)
        self._signatures = self._main.file.signatures
        self._subgraphs = {0: self._main}

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.file.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.file.outputs]

    def get_tensor_details(self) -> list[Details]:
        return [self._main.details(index) for index in range(len(self._main.file.tensors))]

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        self._main.resize(input_index, tuple(np.array(tensor_size, np.int32).tolist()), strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int) -> Array:
        return self._main.array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's present memory, without a copy."""
        return lambda: self._main.array(tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.clear_variable_tensors()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """`signature_key` may be left out where the model has just one."""
        if signature_key is None and len(self._signatures) == 1:
            [signature_key] = self._signatures
        if signature_key is None or signature_key not in self._signatures:
            raise ValueError(f"choose among {list(self._signatures)}, not {signature_key!r}")
        signature = self._signatures[signature_key]
        number = signature.subgraph
        if number not in self._subgraphs:
            session = self._main.session.signature(signature_key)
            with _refusing_with_value_error():
                self._subgraphs[number] = _Subgraph(session, _StoredSubgraph(session.model, number))
        return SignatureRunner(self._subgraphs[number], signature)
