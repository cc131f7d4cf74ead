"""What the tests of registered buffers share, on the CPU and on GPUs."""

import mmap
import os

import numpy as np
from onnx import parser

from falconet import BufferView, RegisteredBuffer

SHAPE = (2, 4, 8)
X = np.float32(np.random.default_rng(0).standard_normal(SHAPE))
FILLER = 0x55


def parsed(text):
    return parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text).SerializeToString()


SQUARE = parsed("square (float[n, h, w] x) => (float[n, h, w] y) { y = Mul(x, x) }")


class Memory:
    """A memfd, the test's own mapping of it, and its registration by descriptor or by address."""

    def __init__(self, by="descriptor", name="buffer", size=8192):
        descriptor = os.memfd_create(name)
        os.ftruncate(descriptor, size)
        self.bytes = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        self.bytes.fill(FILLER)
        self.buffer = (
            RegisteredBuffer(self.bytes)
            if by == "address"
            else RegisteredBuffer.from_descriptor(descriptor)
        )
        os.close(descriptor)

    def tensor(self, shape=SHAPE, dtype=np.float32, **place):
        """An array and a view of the same elements."""
        array = np.ndarray(shape, dtype, self.bytes, **place)
        return array, BufferView(self.buffer, dtype, shape, **place)


def check_square(session, source, target, shape=SHAPE, **place):
    """Squares a tensor three times over, and checks that no byte beside the result is written."""
    (x, x_view), (y, y_view) = source.tensor(shape, **place), target.tensor(shape, **place)
    for run in range(3):
        x[...] = np.resize(X, shape) + run
        assert session.run([x_view], out=[y_view])["y"] is y_view
        np.testing.assert_array_equal(y, x * x)
    y[...] = np.full(4, FILLER, np.uint8).view(np.float32)[0]
    assert (target.bytes == FILLER).all()
