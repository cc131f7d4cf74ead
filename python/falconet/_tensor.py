"""Descriptions of tensors, and conversion to and from their quantised integers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from falconet import _core
from falconet._spelling import either_spelling

Array = NDArray[Any]


@dataclass(frozen=True)
class Quantisation:
    """How integers stand for real numbers: real = (integer - zero point) * scale.

    There is one scale and zero point for the tensor, or one for each index along `axis`.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


@dataclass(frozen=True, init=False)
class TensorInfo:
    """What a model declares of an input or output.

    In `shape`, -1 marks an open dimension. `shape` is None where even the rank is open.
    """

    name: str
    shape: tuple[int, ...] | None
    dtype: np.dtype[Any]
    quantisation: Quantisation | None = None

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...] | None,
        dtype: np.dtype[Any],
        quantisation: Quantisation | None = None,
        dimension_names: tuple[str, ...] = (),
        *,
        quantization: Quantisation | None = None,
    ) -> None:
        # `dimension_names` is no dataclass field, so that `==` and `dataclasses.astuple` see only
        # the four fields that released programs expect.
        vars(self).update(
            name=name,
            shape=shape,
            dtype=dtype,
            quantisation=either_spelling(quantisation=quantisation, quantization=quantization),
            _dimension_names=tuple(dimension_names),
        )

    @property
    def dimension_names(self) -> tuple[str, ...]:
        """The model's name for each dimension, or "" for one that is fixed or has no name."""
        return getattr(self, "_dimension_names", ()) or ("",) * len(self.shape or ())

    @property
    def quantization(self) -> Quantisation | None:
        """The same as `quantisation`."""
        return self.quantisation


def quantise(x: ArrayLike, info: TensorInfo) -> Array:
    """Real numbers as the tensor that `info` describes holds them.

    Ties round to even, results saturate, and NaN counts as 0. For a tensor that isn't quantised,
    this only converts to its dtype, so one program serves float and quantised models.
    """
    if info.quantisation is None:
        return np.asarray(x, info.dtype)
    reals = np.asarray(x, np.float32, order="C")
    return _core.quantise(reals, np.dtype(info.dtype), info.quantisation)


def dequantise(x: ArrayLike, info: TensorInfo) -> Array:
    """The float32 numbers that a tensor's integers stand for, or `x` if it isn't quantised."""
    integers = np.asarray(x)
    if info.quantisation is None:
        return integers
    dense = np.asarray(integers, integers.dtype.newbyteorder("="), order="C")
    return _core.dequantise(dense, info.quantisation)
