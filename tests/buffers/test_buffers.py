"""Registered buffers on the CPU. tests/gpu has those of GPUs, and simulated dma-bufs."""

import fcntl
import gc
import os

import numpy as np
import pytest
from buffer_rig import SHAPE, SQUARE, Memory, X, check_square, parsed

import falconet
from falconet import BufferView, RegisteredBuffer


@pytest.fixture
def session():
    return falconet.Session(SQUARE)


@pytest.mark.parametrize("by", ["address", "descriptor"])
@pytest.mark.parametrize("place", [{}, {"offset": 100}, {"strides": X.strides}])
def test_a_dense_view_is_used_in_place(session, by, place, caplog):
    check_square(session, Memory(by), Memory(by), **place)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("place", "reason"),
    [
        ({"strides": (192, 48, 4)}, "strides leave gaps"),
        ({"strides": (1000, 75, 8), "offset": 3}, "strides leave gaps"),
        ({"offset": 1}, "isn't aligned"),
    ],
)
def test_a_copy_is_reported_once_for_each_tensor(session, place, reason, caplog):
    check_square(session, Memory(), Memory(), **place)
    starts = [message.split(" its registered")[0] for message in caplog.messages]
    assert starts == ["input 'x' is copied from", "output 'y' is copied to"]
    assert all(reason in message for message in caplog.messages)


def test_views_and_arrays_mix_and_shapes_vary(session):
    memory = Memory()
    for shape in (SHAPE, (1, 3, 5), (3, 0, 2), (1, 1, 1), (4, 7, 9)):
        array, view = memory.tensor(shape)
        array[...] = x = np.resize(X, shape)
        np.testing.assert_array_equal(session.run({"x": view})["y"], x * x, strict=True)
        session.run([x + 1], out={"y": view})
        np.testing.assert_array_equal(array, (x + 1) ** 2)


def test_an_output_may_replace_its_input(caplog):
    flip = parsed("flip (float[8, 8] x) => (float[8, 8] y) { y = Transpose(x) }")
    array, view = Memory().tensor((8, 8))
    array[...] = X.reshape(8, 8)
    falconet.Session(flip).run([view], out=[view])
    np.testing.assert_array_equal(array, X.reshape(8, 8).T)
    assert "an output overlaps it" in caplog.text


def test_state_keeps_nothing_of_a_view():
    delay = parsed(
        "delay (float[4] x, float[4] old) => (float[4] y, float[4] new)"
        "{ y = Neg(old)  new = Identity(x) }"
    )
    session, memory = falconet.Session(delay, state={"old": "new"}), Memory()
    (x, x_view), (new, new_view) = memory.tensor((4,)), memory.tensor((4,), offset=256)
    for run in range(1, 4):
        x[...] = run
        assert session.run([x_view], out={"new": new_view})["y"].tolist() == [1 - run] * 4
        assert new.tolist() == [run] * 4
        x[...] = new[...] = 99


def test_a_view_keeps_its_memory_alive_and_then_lets_go_of_it(session):
    before = len(os.listdir("/proc/self/fd"))
    views = [Memory().tensor()[1], BufferView(RegisteredBuffer(X.tobytes()), X.dtype, SHAPE)]
    gc.collect()
    session.run(views[1:], out=views[:1])
    np.testing.assert_allclose(session.run(views[:1])["y"], X**4, rtol=1e-6)
    views.clear()
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(
    ("shape", "place", "message"),
    [
        ((8, 9), {}, r"float32\[8, 9\] takes 288 bytes from offset 0, but its buffer has only 256"),
        ((8, 8), {"offset": 4}, "takes 256 bytes from offset 4"),
        ((1,), {"offset": 2**63 - 1}, "its buffer has only 256"),
        ((4, 8), {"strides": (80, 4)}, r"with the strides \[80, 4\] takes 272 bytes"),
        ((4, 8), {"strides": (8, 1)}, "axis 1 needs at least 4: strides count bytes"),
        ((4, 8), {"strides": (28, 4)}, "axis 0 needs at least 32"),
        ((4, 8), {"strides": (32,)}, "needs 2 strides or none"),
        ((4, 8), {"strides": (-32, 4)}, "the stride is -32"),
        ((4, 8), {"strides": (2**62, 4)}, "larger than any buffer"),
        ((2**40, 2**40), {}, "larger than any buffer"),
    ],
)
def test_a_view_that_does_not_fit_is_refused(shape, place, message):
    with pytest.raises(falconet.Error, match=message):
        BufferView(RegisteredBuffer(bytearray(256)), np.float32, shape, **place)


def test_what_is_no_memory_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with open(tmp_path / "file", "r+b") as file, open(os.devnull) as device:
        with pytest.raises(falconet.Error, match="has 0 bytes"):
            RegisteredBuffer.from_descriptor(file.fileno())
        file.truncate(10)
        with pytest.raises(falconet.Error, match="has 10 bytes, but 11 are to be registered"):
            RegisteredBuffer.from_descriptor(file.fileno(), 11)
        with pytest.raises(falconet.Error, match="is no dma-buf, memfd"):
            RegisteredBuffer.from_descriptor(device.fileno())
        closed = file.fileno()
    with pytest.raises(falconet.Error, match="it isn't open"):
        RegisteredBuffer.from_descriptor(closed)
    with pytest.raises(falconet.Error, match="one block"):
        RegisteredBuffer(X[:, ::2])
    with pytest.raises(falconet.Error, match="a buffer of 0 bytes"):
        RegisteredBuffer(b"")


def test_a_run_refuses_views_that_do_not_suit_it(session):
    memory = Memory()
    view = memory.tensor()[1]
    with pytest.raises(falconet.Error, match="input 'x' is int32, but the model needs float32"):
        session.run([memory.tensor(dtype=np.int32)[1]])
    with pytest.raises(falconet.Error, match=r"but the buffer for it is float32\[2, 4, 9\]"):
        session.run([X], out=[memory.tensor((2, 4, 9))[1]])
    with pytest.raises(falconet.Error, match="only Session.run takes"):
        session.profile([view])
    two = parsed(
        "two (float[2, 4, 8] x) => (float[2, 4, 8] a, float[2, 4, 8] b) {a = Neg(x) b = Abs(x)}"
    )
    with pytest.raises(falconet.Error, match="output 'a' and output 'b' overlap"):
        falconet.Session(two).run([X], out=[view, memory.tensor(offset=252)[1]])
    check_square(session, Memory(), memory)


def test_a_descriptor_that_is_sealed_shrunk_or_vulkans_gives_an_error(session):
    descriptor = os.memfd_create("buffer", os.MFD_ALLOW_SEALING)
    os.write(descriptor, X.tobytes())
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    view = BufferView(RegisteredBuffer.from_descriptor(descriptor), X.dtype, SHAPE)
    np.testing.assert_array_equal(session.run([view])["y"], X * X)
    with pytest.raises(falconet.Error, match="output 'y' is read-only"):
        session.run([X], out=[view])
    opaque = BufferView(RegisteredBuffer.from_vulkan(descriptor, X.nbytes, 0), X.dtype, SHAPE)
    with pytest.raises(falconet.Error, match="a Vulkan device's memory, and cpu can't use it"):
        session.run([opaque])
    os.ftruncate(descriptor, 0)
    os.close(descriptor)
    with pytest.raises(falconet.Error, match="shrunk to 0 bytes"):
        session.run([view])
