"""CLBlast's SGEMM, through its C interface."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALL_DEVICES = c_uint64(0xFFFFFFFF)
READ_WRITE = c_uint64(1)
ROW_MAJOR, NO_TRANSPOSE = 101, 111


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"OpenCL or CLBlast gave the error {status}")


class Gemm:
    """Computes x @ weights. The weights stay on the device that Falconet calls opencl:`index`."""

    def __init__(self, index: int, rows: int, weights: NDArray[np.float32]) -> None:
        self._cl = ctypes.CDLL("libOpenCL.so.1")
        self._blas = ctypes.CDLL("libclblast.so.1")
        device = c_void_p(self._devices()[index])
        self._context = self._create("clCreateContext", None, 1, byref(device), None, None)
        self._queue = self._create("clCreateCommandQueue", self._context, device, c_uint64(0))
        self._result = np.empty((rows, weights.shape[1]), np.float32)
        self._a, self._b, self._c = (
            self._create("clCreateBuffer", self._context, READ_WRITE, c_size_t(size), None)
            for size in (4 * rows * len(weights), weights.nbytes, self._result.nbytes)
        )
        self._transfer("clEnqueueWriteBuffer", self._b, weights)
        self._transfer("clEnqueueWriteBuffer", self._c, np.zeros_like(self._result))

    def __call__(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        m, k, n = (c_size_t(extent) for extent in (*x.shape, self._result.shape[1]))
        start = c_size_t(0)
        self._transfer("clEnqueueWriteBuffer", self._a, x)
        operands = (self._a, start, k, self._b, start, n, c_float(0), self._c, start, n)
        layout = (ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k)
        check(self._blas.CLBlastSgemm(*layout, c_float(1), *operands, byref(self._queue), None))
        self._transfer("clEnqueueReadBuffer", self._c, self._result)
        return self._result

    def _devices(self) -> list[int]:
        platforms, found, count = (c_void_p * 32)(), (c_void_p * 64)(), c_uint()
        check(self._cl.clGetPlatformIDs(32, platforms, byref(count)))
        devices: list[int] = []
        for platform in map(c_void_p, platforms[: count.value]):
            if self._cl.clGetDeviceIDs(platform, ALL_DEVICES, 64, found, byref(count)) == 0:
                devices += filter(None, found[: count.value])
        return devices

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        function, status = getattr(self._cl, name), c_int()
        function.restype = c_void_p
        handle = c_void_p(function(*arguments, byref(status)))
        check(status.value)
        return handle

    def _transfer(self, name: str, buffer: c_void_p, array: NDArray[np.float32]) -> None:
        span = (c_size_t(0), c_size_t(array.nbytes), c_void_p(array.ctypes.data))
        check(getattr(self._cl, name)(self._queue, buffer, 1, *span, 0, None, None))
