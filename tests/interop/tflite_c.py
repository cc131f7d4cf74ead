"""TensorFlow Lite's C API through ctypes, from either the real library or Falconet's."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pymicro_wakeword

import falconet

REAL_PATH = Path(pymicro_wakeword.__file__).parent / "lib" / "libtensorflowlite_c.so"
OK, ERROR, CANCELLED = 0, 1, 8
DTYPES = {1: np.float32, 2: np.int32, 3: np.uint8, 4: np.int64, 6: np.bool_, 9: np.int8}


class QuantizationParams(ctypes.Structure):
    _fields_ = [("scale", c_float), ("zero_point", c_int)]


class TensorStart(ctypes.Structure):
    """The first members of TfLiteTensor, which applications read without a call."""

    _fields_ = [
        ("type", c_int),
        ("data", c_void_p),
        ("dims", POINTER(c_int)),
        ("params", QuantizationParams),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
    ]


INVOKE = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)


class Registration(ctypes.Structure):
    """A kernel that has nothing but `invoke`."""

    _fields_ = [("before", c_void_p * 3), ("invoke", INVOKE), ("after", c_void_p * 7)]


class Handle(c_void_p):
    """ctypes turns a plain c_void_p into an int, which it would pass on as 32 bits."""


# The functions that return something other than an int.
RESULTS = {
    "Tensor Create Copy Runner FromFile Reporter Data": Handle,
    "Name Key Version": c_char_p,
    "ByteSize InputCount OutputCount": c_size_t,
    "Indices": POINTER(c_int),
    "Params": QuantizationParams,
}


class Library:
    """`library.InterpreterInvoke` is TfLiteInterpreterInvoke."""

    def __init__(self, path):
        self.functions = ctypes.CDLL(str(path))

    def __getattr__(self, name):
        function = getattr(self.functions, "TfLite" + name)
        for endings, result in RESULTS.items():
            if name.endswith(tuple(endings.split())) and "Resize" not in name:
                function.restype = result
        return function

    def open(self, content, options=None):
        """The caller must keep `content`, which the real library doesn't copy."""
        model = self.ModelCreate(content, c_size_t(len(content)))
        interpreter = self.InterpreterCreate(model, options)
        self.ModelDelete(model)
        return interpreter

    def cancellable_options(self):
        options = self.InterpreterOptionsCreate()
        assert self.InterpreterOptionsEnableCancellation(options, c_bool(True)) == OK
        return options

    def shape(self, tensor):
        return tuple(self.TensorDim(tensor, axis) for axis in range(self.TensorNumDims(tensor)))

    def write(self, tensor, x):
        return self.TensorCopyFromBuffer(tensor, x.tobytes(), c_size_t(x.nbytes))

    def read(self, tensor):
        y = np.empty(self.shape(tensor), DTYPES[self.TensorType(tensor)])
        assert self.TensorCopyToBuffer(tensor, c_void_p(y.ctypes.data), c_size_t(y.nbytes)) == OK
        return y

    def run(self, interpreter, *feed):
        for i, x in enumerate(feed):
            assert self.InterpreterResizeInputTensor(interpreter, i, *dims_of(x.shape)) == OK
        assert self.InterpreterAllocateTensors(interpreter) == OK
        for i, x in enumerate(feed):
            assert self.write(self.InterpreterGetInputTensor(interpreter, i), x) == OK
        assert self.InterpreterInvoke(interpreter) == OK
        count = self.InterpreterGetOutputTensorCount(interpreter)
        return [self.read(self.InterpreterGetOutputTensor(interpreter, i)) for i in range(count)]

    def run_signature(self, interpreter, key, feed):
        runner = self.InterpreterGetSignatureRunner(interpreter, key.encode())
        for name, x in feed.items():
            shape = dims_of(x.shape)
            assert self.SignatureRunnerResizeInputTensor(runner, name.encode(), *shape) == OK
        assert self.SignatureRunnerAllocateTensors(runner) == OK
        for name, x in feed.items():
            assert self.write(self.SignatureRunnerGetInputTensor(runner, name.encode()), x) == OK
        assert self.SignatureRunnerInvoke(runner) == OK
        count = self.SignatureRunnerGetOutputCount(runner)
        names = [self.SignatureRunnerGetOutputName(runner, i) for i in range(count)]
        results = [self.read(self.SignatureRunnerGetOutputTensor(runner, name)) for name in names]
        self.SignatureRunnerDelete(runner)
        return results


def dims_of(shape):
    return (c_int * len(shape))(*shape), len(shape)


REAL = Library(REAL_PATH)
OURS = Library(falconet.tflite_c_path())
