"""Memory of the application's that is registered once, and then used by many runs."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from falconet import _core
from falconet._error import Error
from falconet._ports import as_array
from falconet._tensor import Array


def _natural(name: str, number: SupportsIndex, bits: int = 63) -> int:
    if not 0 <= operator.index(number) < 2**bits:
        raise Error(f"the {name} is {number}, but must be at least 0 and below 2**{bits}")
    return operator.index(number)


def _bytes_of(memory: Any) -> Array:
    """A flat array of bytes over the object's own memory."""
    array = as_array(memory) if hasattr(memory, "__dlpack__") else np.asarray(memoryview(memory))
    if not array.flags.c_contiguous or array.dtype.hasobject:
        raise Error(
            "the memory to register must be one block of numbers: register the whole array, and "
            "describe a part of it with a BufferView's `offset` and `strides`"
        )
    return array.reshape(-1).view(np.uint8)


class RegisteredBuffer:
    """A block of memory, which any session and thread may use through a BufferView.

    It is mapped once, and imported once by each GPU that meets it.
    """

    def __init__(self, memory: Any) -> None:
        """Registers a contiguous array, `mmap`, `bytearray` or the like, and keeps it alive.

        A GPU can use it in place only if it starts on a page boundary, as an `mmap` does.
        """
        contents = _bytes_of(memory)
        self._core = _core.RegisteredBuffer.from_memory(contents, contents.flags.writeable)

    @classmethod
    def from_descriptor(cls, descriptor: int, size: int = 0) -> "RegisteredBuffer":
        """The first `size` bytes of a dma-buf, memfd, shared memory object or file, or all of them.

        The descriptor is duplicated, so the caller may close its own. Outputs need one that was
        opened for reading and writing.
        """
        buffer = cls.__new__(cls)
        buffer._core = _core.RegisteredBuffer.from_descriptor(
            _natural("descriptor", descriptor, 31), _natural("size", size)
        )
        return buffer

    @classmethod
    def from_vulkan(cls, descriptor: int, size: int, memory_type: int) -> "RegisteredBuffer":
        """Memory that vkGetMemoryFdKHR exported as an opaque descriptor, which is duplicated.

        `size` and `memory_type` are the `allocationSize` and `memoryTypeIndex` that it was
        allocated with. Only a session whose first backend is that Vulkan device can use it.
        """
        buffer = cls.__new__(cls)
        buffer._core = _core.RegisteredBuffer.from_vulkan(
            _natural("descriptor", descriptor, 31),
            _natural("size", size),
            _natural("memory type", memory_type, 32),
        )
        return buffer

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self._core.size()


class BufferView(_core.BufferView):
    """Where a tensor lies in a registered buffer. `Session.run` takes one as an input or `out`."""

    def __init__(
        self,
        buffer: RegisteredBuffer,
        dtype: DTypeLike,
        shape: Sequence[int],
        *,
        offset: int = 0,
        strides: Sequence[int] | None = None,
    ) -> None:
        """
        Args:
            buffer: The view keeps it alive.
            dtype: The type of the elements.
            shape: The tensor's shape.
            offset: The bytes before the first element.
            strides: The bytes from one index to the next along each axis, as in NumPy. The axes
                must be in row-major order, and a run never writes to the padding between elements.
        """
        if not isinstance(buffer, RegisteredBuffer):
            raise TypeError(f"a view needs a RegisteredBuffer, not {type(buffer).__name__}")
        element = np.dtype(dtype)
        if not element.isnative:
            raise Error(f"a view's elements must be in this machine's byte order, unlike {element}")
        extents = [_natural("extent", extent) for extent in shape]
        steps = [_natural("stride", stride) for stride in (() if strides is None else strides)]
        super().__init__(buffer._core, element, extents, _natural("offset", offset), steps)
        self._text = f"BufferView({element}{extents}, {offset=}, {strides=})"

    def __repr__(self) -> str:
        return self._text
