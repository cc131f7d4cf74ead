"""What test_gpu_buffers.py runs with shared_memory.cpp preloaded: `SCENARIO BACKEND`."""

import ctypes
import logging
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import falconet

sys.path.append(str(Path(__file__).parents[1] / "buffers"))
from buffer_rig import FILLER, SQUARE, Memory, X, check_square, parsed  # noqa: E402


def dma_bufs(backend):
    check_square(falconet.Session(SQUARE, backend=backend), *map(dma_buf, range(2)))


def dma_buf(number=0):
    return Memory(name=f"dma-buf {number}")


def host_memory(backend):
    check_square(falconet.Session(SQUARE, backend=backend), Memory("address"), Memory())


def dma_bufs_that_the_cpu_needs(backend):
    """No GPU has a kernel for CumSum, which reads the input and one of the outputs here."""
    model = parsed(
        "sums (float[64] x) => (float[64] y, float[64] a, float[64] b) <int64 axis = {0}>"
        "{ y = Mul(x, x)  a = CumSum(x, axis)  b = CumSum(y, axis) }"
    )
    memory = dma_buf()
    (x, x_view), *outputs = (memory.tensor((64,), offset=256 * i) for i in range(4))
    x[...] = X.ravel()
    session = falconet.Session(model, backend=f"{backend},reference", fallback=False)
    session.run([x_view], out=[view for _, view in outputs])
    for (array, _), expected in zip(outputs, [x * x, x.cumsum(), (x * x).cumsum()], strict=True):
        np.testing.assert_allclose(array, expected, atol=1e-4)


def failed_run(backend):
    view = dma_buf().tensor()[1]
    with pytest.raises(falconet.Error, match="the buffer for it is"):
        falconet.Session(SQUARE, backend=backend).run([view], out=[np.zeros(3, np.float32)])


class VulkanMemory(Memory):
    def __init__(self, memory_type=0, size=8192):
        address = ctypes.c_void_p()
        export = ctypes.CDLL(None).export_vulkan_memory
        descriptor = export(ctypes.c_size_t(size), ctypes.byref(address))
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address.value))
        self.bytes.fill(FILLER)
        self.buffer = falconet.RegisteredBuffer.from_vulkan(descriptor, size, memory_type)
        os.close(descriptor)


def opaque_descriptors(backend):
    source, target = VulkanMemory(), VulkanMemory()
    for place in ({}, {"offset": 4}, {"strides": (192, 48, 4)}):
        print("call: next place", file=sys.stderr)
        check_square(falconet.Session(SQUARE, backend=backend), source, target, **place)
    session = falconet.Session(SQUARE, backend=backend)
    with pytest.raises(falconet.Error, match="can't use it: it has no memory type 9"):
        session.run([VulkanMemory(memory_type=9).tensor()[1]])
    foreign = os.memfd_create("foreign")
    os.ftruncate(foreign, 4096)
    view = falconet.BufferView(
        falconet.RegisteredBuffer.from_vulkan(foreign, 4096, 0), "f", X.shape
    )
    with pytest.raises(falconet.Error, match="VK_ERROR_INVALID_EXTERNAL_HANDLE"):
        session.run([view])
    check_square(session, source, target)


if __name__ == "__main__":
    logging.basicConfig(format="notice: %(message)s")
    globals()[sys.argv[1]](sys.argv[2])
