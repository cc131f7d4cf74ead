"""ONNX's names and numbers for element types."""

import importlib
from typing import Any

import numpy as np

from falconet.compat._ort_errors import InvalidArgument

__all__ = ["TypeHelper"]

# NumPy's name for each TensorProto.DataType that Falconet has.
_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    16: "bfloat16",
}
_NUMBERS = {name: number for number, name in _NAMES.items()}
_SPELLINGS = {"float32": "float", "float64": "double"}


def _text_of(name: str) -> str:
    return f"tensor({_SPELLINGS.get(name, name)})"


def type_text(dtype: np.dtype[Any]) -> str:
    """Such as "tensor(float)"."""
    return _text_of(dtype.name)


def type_number(dtype: np.dtype[Any]) -> int:
    return _NUMBERS[dtype.name]


def as_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a NumPy type, or a number of TensorProto.DataType."""
    is_number = isinstance(element_type, int)
    name = _NAMES.get(element_type) if is_number else np.dtype(element_type).name
    if name not in _NUMBERS:
        raise InvalidArgument(f"Falconet has no tensors of the element type {element_type}")
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


class TypeHelper:
    """The conversions of `onnxruntime.transformers.io_binding_helper` that optimum imports."""

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        for number, name in _NAMES.items():
            if _text_of(name) == ort_type:
                return number
        raise ValueError(f"Falconet has no tensors of {ort_type}")

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return as_dtype(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = _NAMES[TypeHelper.ort_type_to_onnx_type(ort_type)]
        return getattr(importlib.import_module("torch"), name)
