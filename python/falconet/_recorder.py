"""Passes the Builder's calls to the library, and records them so that its models can be pickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from falconet import _core
from falconet._error import Error
from falconet._model import Model, tensor_infos
from falconet._ports import as_array
from falconet._spelling import either_spelling
from falconet._tensor import Array, Quantisation, TensorInfo

# A recorded call: the name of a method of the extension module's Builder, and its arguments.
Call = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Symbol:
    """A tensor in a model that is being built. It belongs to the Builder that gave it."""

    _builder: object = field(repr=False)
    _index: int


# An array may be given in place of a Symbol, and becomes weights that aren't quantised.
Operand = Symbol | Array | np.generic


class Layer(TypedDict, total=False):
    """The keyword arguments that every layer takes."""

    name: str
    quantisation: Quantisation | None
    quantization: Quantisation | None


class _Reference(int):
    """A symbol in a recorded Call, as an index into the Builder's symbols. 0 means left out."""


def quantisation_fields(
    quantisation: Quantisation | None, quantization: Quantisation | None
) -> tuple[Any, ...] | None:
    """A quantisation that was given under either spelling, as the extension module takes it."""
    given = either_spelling(quantisation=quantisation, quantization=quantization)
    if given is None:
        return None
    return np.ravel(given.scales).tolist(), np.ravel(given.zero_points).tolist(), given.axis


def dtype_number(dtype: DTypeLike) -> int:
    return _core.dtype_number(np.dtype(dtype))


class Recorder:
    """The Builder's base class, which has its inputs, weights, outputs and recorded calls."""

    def __init__(self) -> None:
        self._core = _core.Builder()
        self._symbols = [_core.Symbol()]
        self._calls: list[Call] = []

    def input(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[int | str],
        quantisation: Quantisation | None = None,
        *,
        quantization: Quantisation | None = None,
    ) -> Symbol:
        """Adds an input of the model.

        An open dimension in `shape` is -1, or its name. Dimensions of one name must have one extent
        in each run.
        """
        if None in shape:
            raise Error(f"input {name!r}: write -1, not None, for an open dimension")
        fields = quantisation_fields(quantisation, quantization)
        extents = tuple(-1 if isinstance(extent, str) else extent for extent in shape)
        names = tuple(extent if isinstance(extent, str) else "" for extent in shape)
        return self._call("declare_input", name, dtype_number(dtype), extents, fields, names)[0]

    def weights(
        self,
        values: ArrayLike,
        quantisation: Quantisation | None = None,
        *,
        quantization: Quantisation | None = None,
    ) -> Symbol:
        """Adds a constant. The Builder copies `values`."""
        array = as_array(values)
        copy = np.array(array, array.dtype.newbyteorder("="), order="C")
        return self._call("weights", copy, quantisation_fields(quantisation, quantization))[0]

    def output(self, name: str, x: Operand) -> None:
        """Adds an output of the model."""
        self._call("output", name, self._refer(x))

    def build(self) -> Model:
        """Makes a Model of all that has been added so far."""
        return _BuiltModel(self._core.build(), list(self._calls))

    def info(self, x: Symbol) -> TensorInfo:
        """The name, type and shape of a symbol.

        In a composition every extent is known. The session's plan then serves only the extents
        that were read, and is made again for others, so prefer `element_info` and `extent` there.
        """
        return tensor_infos(self._core.info(self._symbols[self._refer(x)]))[0]

    def element_info(self, x: Symbol) -> TensorInfo:
        """The same as `info`, without the shape."""
        return tensor_infos(self._core.element_info(self._symbols[self._refer(x)]))[0]

    def extent(self, x: Symbol, axis: int) -> int:
        """One extent of a symbol's shape, or -1 if it is open."""
        return self._core.extent(self._symbols[self._refer(x)], axis)

    def _adopt(self, core: _core.Builder, inputs: list[_core.Symbol | None]) -> list[Symbol | None]:
        """Takes over the library's Builder for a composition, and wraps the inputs that it has."""
        self._core = core
        self._symbols += [x or self._symbols[0] for x in inputs]
        return [None if x is None else Symbol(self, i) for i, x in enumerate(inputs, 1)]

    def _refer(self, x: Operand | None) -> _Reference:
        if x is None:
            return _Reference(0)
        if not isinstance(x, Symbol):
            return self._refer(self.weights(x))
        if x._builder is not self:
            raise Error("a symbol belongs to another Builder")
        return _Reference(x._index)

    def _refer_like(self, x: Operand | float, other: Operand | float) -> _Reference:
        """Refers to x. As in NumPy, a Python number takes the dtype of `other`, if it can."""
        if isinstance(x, np.generic) or not isinstance(x, int | float):
            return self._refer(x)
        if not isinstance(other, Symbol):
            return self._refer(np.asarray(x))
        info = self.element_info(other)
        dtype = np.dtype(np.float32) if info.quantisation else info.dtype
        fits = isinstance(x, bool) or dtype.kind not in ("b" if isinstance(x, int) else "biu")
        return self._refer(np.asarray(x, dtype if fits else None))

    def _resolve(self, argument: Any) -> Any:
        if isinstance(argument, _Reference):
            return self._symbols[argument]
        if isinstance(argument, list | tuple):
            return tuple(self._resolve(item) for item in argument)
        return argument

    def _call(self, method: str, *arguments: Any) -> list[Symbol]:
        try:
            made = getattr(self._core, method)(*self._resolve(arguments))
        except TypeError:
            raise TypeError(f"an argument of Builder.{method} has the wrong type") from None
        self._calls.append((method, arguments))
        first = len(self._symbols)
        self._symbols += [made] if isinstance(made, _core.Symbol) else made or []
        return [Symbol(self, index) for index in range(first, len(self._symbols))]

    def _layers(self, method: str, layer: Layer, *arguments: Any) -> list[Symbol]:
        if unknown := layer.keys() - Layer.__annotations__.keys():
            raise TypeError(f"Builder.{method} has no arguments {sorted(unknown)}")
        quantisation = quantisation_fields(layer.get("quantisation"), layer.get("quantization"))
        return self._call(method, *arguments, (layer.get("name", ""), quantisation))

    def _layer(self, method: str, layer: Layer, *arguments: Any) -> Symbol:
        return self._layers(method, layer, *arguments)[0]


class _BuiltModel(Model):
    """A model from a Builder. It has no file, so it is pickled as the calls that made it."""

    def __init__(self, core: _core.Model, calls: list[Call]) -> None:
        self._core = core
        self._calls = calls

    def __reduce__(self) -> tuple[Any, ...]:
        return _replay, (self._calls,)


def _replay(calls: list[Call]) -> Model:
    recorder = Recorder()
    for method, arguments in calls:
        recorder._call(method, *arguments)
    return recorder.build()
