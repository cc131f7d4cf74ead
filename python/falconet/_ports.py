"""Checks and converts the arguments of a run.

The extension module takes dense arrays under their own names directly, and calls this for the rest.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._name_lists import list_of
from falconet._results import Results
from falconet._tensor import Array, TensorInfo


def as_array(given: Any) -> Array:
    """An array that shares `given`'s memory if that can be done."""
    if isinstance(given, _core.BufferView):
        raise Error("only Session.run takes a BufferView: give an array here")
    if not isinstance(given, np.ndarray) and hasattr(given, "__dlpack__"):
        return _core.from_dlpack(given)
    return np.asarray(given)


def _is_python_number(given: Any) -> bool:
    """Whether `given` is a number, or nested lists of numbers, without a dtype of its own."""
    return type(given) in (bool, int, float, complex, list, tuple)


def _has_dtype(array: Array, info: TensorInfo) -> bool:
    return array.dtype == info.dtype or array.dtype.name == info.dtype.name


def _spelling(dtype: np.dtype[Any]) -> str:
    return {"bfloat16": "ml_dtypes.bfloat16", "bool": "bool"}.get(dtype.name, f"np.{dtype.name}")


class Ports:
    """A session's inputs or outputs."""

    role: str
    all_needed: bool

    def __init__(self, infos: list[TensorInfo], own_name: Callable[[str], str]) -> None:
        """`own_name` maps a port's alias to the name in its TensorInfo, or raises Error."""
        self.infos = infos
        self._names = [info.name for info in infos]
        self._own_name = own_name

    def arrange(self, given: Any) -> list[Any]:
        """The item that a sequence or mapping holds for each port, in the ports' order."""
        if isinstance(given, Mapping):
            return self._arrange_by_name(given)
        if not isinstance(given, Sequence) or isinstance(given, str | bytes):
            raise Error(
                f"the {self.role}s must be in a dict or a list, such as [x], "
                f"but were given as {type(given).__name__}"
            )
        if len(given) != len(self._names):
            raise Error(
                f"{len(given)} {self.role}s were given, but the model has {len(self._names)}: "
                f"{list_of(self._names)}"
            )
        return list(given)

    def _arrange_by_name(self, given: Mapping[Any, Any]) -> list[Any]:
        named = {}
        for key, item in given.items():
            name = key if key in self._names else self._own_name(str(key))
            if name not in self._names:
                raise Error(f"{self.role} {key!r} is state, which the session feeds: leave it out")
            if name in named:
                raise Error(f"{self.role} {name!r} is given twice, under two names")
            named[name] = item
        missing = [name for name in self._names if name not in named]
        if missing and self.all_needed:
            raise Error(f"nothing was given for the {self.role}s {list_of(missing)}")
        return [named.get(name) for name in self._names]


class Inputs(Ports):
    role = "input"
    all_needed = True

    def densify(self, given: Any, index: int) -> Array:
        """A row-major array of the input's dtype, in this machine's byte order."""
        info = self.infos[index]
        try:
            array = as_array(given)
            if _is_python_number(given) and self._suits_numbers(array, info):
                return np.asarray(given, info.dtype, order="C")
        except (Error, OverflowError, ValueError) as error:
            raise Error(f"input {info.name!r}: {error}") from None
        if not _has_dtype(array, info):
            raise Error(self._wrong_dtype(given, array, index))
        return np.asarray(array, info.dtype, order="C")

    @staticmethod
    def _suits_numbers(array: Array, info: TensorInfo) -> bool:
        """Whether the numbers convert to the input's dtype without losing a part of each.

        A float would lose its fraction in an integer, and a complex number its imaginary part.
        """
        kinds = {"b": "b", "i": "biu", "u": "biu", "c": "biufc"}.get(info.dtype.kind, "biuf")
        return array.dtype.kind in kinds or array.size == 0

    def _wrong_dtype(self, given: Any, array: Array, index: int) -> str:
        info = self.infos[index]
        start = f"input {info.name!r} needs"
        if array.dtype.kind in "OSU":
            return f"{start} an array of {info.dtype}, but {type(given).__name__} holds no numbers"
        if info.quantisation is not None:
            return (
                f"{start} quantised {info.dtype}, but was given {array.dtype}: convert real "
                f"numbers with `falconet.quantise(x, session.inputs[{index}])`"
            )
        return (
            f"{start} {info.dtype}, but was given {array.dtype}: "
            f"convert it with `x.astype({_spelling(info.dtype)})`"
        )


class Outputs(Ports):
    role = "output"
    all_needed = False

    def new_results(self) -> Results:
        """An empty dict for a run that has deferred some outputs."""
        return Results()

    def densify(self, given: Any, index: int) -> Array:
        """A row-major array to write the output to: `given`'s own memory, or a temporary."""
        info = self.infos[index]
        start = f"`out` for {info.name!r}"
        if not hasattr(given, "__dlpack__"):
            raise Error(f"{start} must be an array, but is {type(given).__name__}")
        array = as_array(given)
        if not array.flags.writeable:
            raise Error(f"{start} is read-only")
        if not _has_dtype(array, info):
            raise Error(f"{start} must be {info.dtype}, but is {array.dtype}")
        if array.flags.c_contiguous and array.dtype.isnative:
            return array
        return np.empty(array.shape, info.dtype)

    def write_back(self, given: Any, dense: Array) -> Array:
        """Returns `given` as an array, after copying `dense` into it if that is a temporary."""
        array = as_array(given)
        if dense.flags.owndata:
            array[...] = dense
        return array
