"""ONNX Runtime's OrtValue and IOBinding, for the CPU's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from falconet._ports import as_array
from falconet._tensor import Array
from falconet.compat import _ort_errors
from falconet.compat._ort_errors import InvalidArgument
from falconet.compat._ort_types import as_dtype, type_number, type_text

if TYPE_CHECKING:
    from falconet.compat.onnxruntime import InferenceSession


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise _ort_errors.NotImplemented(
            f"Falconet's stand-in has no memory on the device {device_type!r}: use 'cpu'",
            "unsupported",
        )


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """An array over the caller's memory."""
    dtype, extents = as_dtype(element_type), tuple(shape)
    if min(extents, default=0) < 0:
        raise InvalidArgument(f"the shape {list(extents)} has a negative dimension")
    size = math.prod(extents) * dtype.itemsize
    if size == 0:
        return np.empty(extents, dtype)
    if not address:
        raise InvalidArgument(f"{dtype}{list(extents)} needs memory, but the pointer is null")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(extents)


class OrtValue:
    """A dense tensor, which shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        return cls(np.asarray(data, order="C").view(as_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(np.zeros(tuple(shape), as_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(as_array(data))

    def numpy(self) -> Array:
        return self._array

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_text(self._array.dtype)

    def element_type(self) -> int:
        return type_number(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source, target = np.asarray(data), self._array
        if source.dtype != target.dtype or source.size != target.size:
            raise InvalidArgument(
                f"the value is {target.dtype}{list(target.shape)}, and can't be updated from "
                f"{source.dtype}{list(source.shape)}"
            )
        target[...] = source.reshape(target.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class IOBinding:
    """The memory of a session's inputs and outputs, which `run_with_iobinding` uses in place."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Array] = {}
        # In the order of binding. None stands for an output that each run allocates.
        self._outputs: dict[str, Array | None] = {}
        self._results: dict[str, Array] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._session._check_names("input", [name])
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise ValueError(
                "an output that has a `buffer_ptr` needs its `element_type` and `shape`"
            )
        else:
            self._bind_output(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue.numpy())

    def _bind_output(self, name: str, array: Array | None) -> None:
        self._session._check_names("output", [name])
        self._outputs[name] = array
        self._results.pop(name, None)

    def _bound_results(self) -> list[Array]:
        arrays = {name: x for name, x in self._outputs.items() if x is not None} | self._results
        if waiting := [name for name in self._outputs if name not in arrays]:
            raise _ort_errors.Fail(f"output {waiting[0]!r} has no value: run the session first")
        return [arrays[name] for name in self._outputs]

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(array) for array in self._bound_results()]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [array.copy() for array in self._bound_results()]

    def synchronize_inputs(self) -> None:
        """The CPU's memory needs none."""

    def synchronize_outputs(self) -> None:
        """The CPU's memory needs none."""

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()
