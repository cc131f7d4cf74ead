"""Custom operators: an application's own definitions of operators that Falconet lacks."""

import operator
import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from falconet import _core
from falconet._builder import Builder
from falconet._error import Error
from falconet._ports import as_array
from falconet._recorder import Operand
from falconet._tensor import Array


class CustomLayer(NamedTuple):
    """One use of a custom operator in a model.

    `attributes` are the ONNX node's, or the TFLite operator's options if they are a FlexBuffers
    map. `custom_options` are those options as the file holds them.
    """

    name: str
    attributes: dict[str, Any]
    custom_options: bytes
    output_count: int


class TensorSpec(NamedTuple):
    """An input or result of a callback, as it is known before the run.

    Only the inputs that `shape_inputs` lists have `contents`.
    """

    shape: Sequence[int]
    dtype: DTypeLike
    contents: Array | None = None


# In the lists of inputs, an optional one that is left out is None.
Composition = Callable[[Builder, list[Any], CustomLayer], Operand | Sequence[Operand]]
ShapeFunction = Callable[[list[Any], CustomLayer], TensorSpec | Sequence[TensorSpec]]
Compute = Callable[[list[Any], CustomLayer], Any]


def register_composition(name: str, composition: Composition) -> None:
    """Defines an operator by other layers, so that it runs on every backend and has a gradient.

    Args:
        name: As models spell it: "domain.Type" in ONNX, and the custom code in TFLite. It holds
            for every model that the process opens from now on.
        composition: Takes a Builder, a list of the input symbols, and the CustomLayer. It adds
            layers, and returns a symbol or a list of them. It is called whenever a session plans,
            and must add the same layers for the same input types and shapes.
    """
    _check_callable(composition=composition)

    def compose(core: _core.Builder, symbols: list[Any], fields: Any) -> list[_core.Symbol]:
        builder = Builder()
        layer = CustomLayer(*fields)
        results = composition(builder, builder._adopt(core, symbols), layer)
        return [builder._symbols[builder._refer(x)] for x in _results(results, layer)]

    _guard_forks()
    _core.register_composition(name, compose)


def register_callback(
    name: str,
    compute: Compute,
    shapes: ShapeFunction | None = None,
    *,
    shape_inputs: Iterable[int] = (),
) -> None:
    """Defines an operator by Python code, which is called in every run and has no gradient.

    Args:
        name: As for `register_composition`.
        compute: Takes a list of the input arrays and the CustomLayer, and returns an array or a
            list of them. They must have exactly the shapes and dtypes that `shapes` gave.
        shapes: Takes a list of the inputs' TensorSpecs and the CustomLayer, and returns a
            TensorSpec or a list of them. It may be asked about shapes that are never run. Without
            it, every result has the shape and dtype of the first input.
        shape_inputs: The positions of the inputs whose `contents` the shape function needs.
    """
    _check_callable(compute=compute, **({} if shapes is None else {"shapes": shapes}))

    def compute_dense(arrays: list[Any], fields: Any) -> list[Array]:
        layer = CustomLayer(*fields)
        results = [as_array(x) for x in _results(compute(arrays, layer), layer)]
        return [np.asarray(x, x.dtype.newbyteorder("="), order="C") for x in results]

    def plain_shapes(specs: list[Any], fields: Any) -> list[Any]:
        assert shapes is not None
        layer = CustomLayer(*fields)
        results = _results(shapes([spec and TensorSpec(*spec) for spec in specs], layer), layer)
        if not all(isinstance(result, TensorSpec) for result in results):
            raise Error("it must return a falconet.TensorSpec, or a list of them")
        return [(list(map(operator.index, it.shape)), np.dtype(it.dtype)) for it in results]

    _guard_forks()
    given = None if shapes is None else plain_shapes
    _core.register_callback(name, compute_dense, given, list(shape_inputs))


def unregister_operator(name: str) -> None:
    """Does nothing if there is no such operator. Models that are open keep it."""
    _core.unregister_operator(name)


def load_operators(library: str | os.PathLike[str]) -> None:
    """Registers the operators of a shared library that was written in C or C++.

    This runs the library's code, so it must be trusted.
    """
    _core.load_operators(os.fsencode(library))


def describe_exception(error: BaseException) -> tuple[str, bytes]:
    """The kind and message of the Error that stands for an exception in an operator's code."""
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    package = os.path.dirname(__file__)
    if own := [frame for frame in frames if os.path.dirname(frame.filename) != package]:
        # The operator's own function, rather than a library that it has called.
        frame = [it for it in own if it.filename == own[0].filename][-1]
        message += f" ({frame.filename}, line {frame.lineno})"
    kind = error.kind if isinstance(error, Error) else "invalid_argument"
    return kind, message.encode(errors="backslashreplace")


def _check_callable(**functions: object) -> None:
    for role, function in functions.items():
        if not callable(function):
            raise TypeError(f"`{role}` must be a function, not {type(function).__name__}")


def _results(returned: Any, layer: CustomLayer) -> list[Any]:
    """What an operator's function returned, as a list with an item for each output."""
    is_many = isinstance(returned, list | tuple) and not isinstance(returned, TensorSpec)
    results = list(returned) if is_many else [returned]
    if any(result is None for result in results):
        raise Error("it returned None for a result")
    if len(results) != layer.output_count:
        raise Error(f"it gave {len(results)} results, but the layer has {layer.output_count}")
    return results


@cache
def _guard_forks() -> None:
    """`fork` holds the GIL while it waits for other threads' runs, which may now need the GIL."""
    os.register_at_fork(
        before=_core.before_fork,
        after_in_parent=lambda: _core.after_fork(False),
        after_in_child=lambda: _core.after_fork(True),
    )
