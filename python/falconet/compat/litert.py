"""The everyday calls of LiteRT's (TensorFlow Lite's) Interpreter, run by Falconet.

from falconet.compat.litert import Interpreter
"""

import contextlib
import enum
import logging
import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from falconet._error import Error
from falconet._model import Model
from falconet._name_lists import list_of, suggestions
from falconet._session import Session
from falconet._session_options import SessionOptions
from falconet._tensor import Array
from falconet.compat._delegate import Delegate, load_delegate
from falconet.compat._subgraph import Signature, StoredSubgraph, Subgraph
from falconet.compat._tensor_details import Details

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]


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


class SignatureRunner:
    """Runs one signature, with inputs and outputs by name. See get_signature_runner."""

    def __init__(self, subgraph: Subgraph, signature: Signature) -> None:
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


def _session_options(threads: int | None, delegates: Iterable[object] | None) -> SessionOptions:
    """The first delegate takes the whole model, as it would in LiteRT."""
    options = SessionOptions(threads=threads or 0)
    for delegate in delegates or ():
        if isinstance(delegate, Delegate):
            return options | delegate._options
        logging.getLogger("falconet").warning("a delegate of another runtime is ignored")
    return options


class Interpreter:
    """As ai_edge_litert.interpreter.Interpreter.

    Of the experimental options, only the delegates and the preserving of tensors have an effect.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Iterable[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: object,
    ) -> None:
        source = model_path or model_content
        if source is None or (model_path and model_content):
            raise ValueError("give either model_path or model_content")
        if num_threads is not None and num_threads < 1:
            raise ValueError(f"num_threads must be at least 1, but is {num_threads}")
        if unknown := [name for name in experimental if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter has no arguments {unknown}")
        self._options = _session_options(num_threads, experimental_delegates)
        self._preserves = experimental_preserve_all_tensors
        with _refusing_with_value_error():
            self._model = Model(source, resizable=True)
            self._files = {0: StoredSubgraph(self._model, 0)}
        self._main = self._open(self._model, self._files[0])
        self._signatures = self._main.file.signatures
        self._subgraphs = {0: self._main}

    def _open(self, model: Model, file: StoredSubgraph) -> Subgraph:
        preserved = file.intermediates(model) if self._preserves else []
        if preserved:
            model = model.with_outputs(file.tensors[index].name for index in preserved)
        return Subgraph(Session(model, **self._options), file, preserved)

    def _file(self, number: int) -> StoredSubgraph:
        if not 0 <= number < self.num_subgraphs():
            raise ValueError(f"there is no subgraph {number}: the model has {self.num_subgraphs()}")
        if number not in self._files:
            with _refusing_with_value_error():
                self._files[number] = StoredSubgraph(self._model, number)
        return self._files[number]

    def num_subgraphs(self) -> int:
        return self._files[0].subgraph_count

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.file.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.file.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        tensors = self._file(subgraph_index).tensors
        if subgraph := self._subgraphs.get(subgraph_index):
            return [subgraph.details(index) for index in range(len(tensors))]
        return [tensor.details(index, None) for index, tensor in enumerate(tensors)]

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        self._main.resize(input_index, tuple(np.array(tensor_size, np.int32).tolist()), strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        if subgraph := self._subgraphs.get(subgraph_index):
            return subgraph.array(tensor_index).copy()
        constant = self._file(subgraph_index).constant(tensor_index)
        if constant is None:
            raise ValueError(
                f"tensor {tensor_index} of subgraph {subgraph_index} has no value: only constants "
                "do, unless the subgraph is a signature's that has been run"
            )
        return constant.copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's present memory, without a copy."""
        return lambda: self._main.array(tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        for subgraph in self._subgraphs.values():
            subgraph.clear_variable_tensors()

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
            if self._preserves and not session.state_names:
                # Only a default signature can have more outputs, and there is no state to share.
                model = Model(self._model._files()[0], signature=signature_key, resizable=True)
                self._subgraphs[number] = self._open(model, self._file(number))
            else:
                self._subgraphs[number] = Subgraph(session, self._file(number))
        return SignatureRunner(self._subgraphs[number], signature)
