"""A TFLite tensor, described as LiteRT's `Interpreter.get_tensor_details` describes it."""

from typing import Any, NamedTuple

import numpy as np

# By the schema's TensorType. LiteRT reports int4 as int8, and non-numeric types as objects.
_DTYPES: dict[int, type[np.generic]] = {
    0: np.float32,
    1: np.float16,
    2: np.int32,
    3: np.uint8,
    4: np.int64,
    6: np.bool_,
    7: np.int16,
    8: np.complex64,
    9: np.int8,
    10: np.float64,
    11: np.complex128,
    12: np.uint64,
    15: np.uint32,
    16: np.uint16,
    17: np.int8,
}

Details = dict[str, Any]


class StoredTensor(NamedTuple):
    """A tensor as the file declares it. The fields are those of C++'s TfliteDetails::Tensor."""

    name: str
    type_code: int
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    quantised_dimension: int
    is_variable: bool
    writers: int
    data_offset: int
    data_size: int

    @property
    def dtype(self) -> type[np.generic]:
        return _DTYPES.get(self.type_code, np.object_)

    def details(self, index: int, resized: tuple[int, ...] | None) -> Details:
        """LiteRT's dict for the tensor. `resized` is its present shape, where that is known."""
        shape = self.shape if resized is None else resized
        scales, zero_points = self.scales, self.zero_points[: len(self.scales)]
        is_per_tensor = len(scales) == len(zero_points) == 1
        return {
            "name": self.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(self.shape_signature or shape, np.int32),
            "dtype": self.dtype,
            "quantization": (scales[0], zero_points[0]) if is_per_tensor else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int64).astype(np.int32),
                "quantized_dimension": self.quantised_dimension if scales else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }
