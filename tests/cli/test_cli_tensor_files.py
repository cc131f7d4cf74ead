import os
import random
import resource
import signal
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command_line import COMMAND, echo_model, falconet, npy, quantised_echo_model, refusal, results
from numpy.testing import assert_array_equal

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64"
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", TYPES.split())
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_type_and_order(dtype, byte_order, order):
    x = (X - 2j if dtype == "complex64" else X).astype(dtype)
    stored = x.astype(x.dtype.newbyteorder(byte_order), order=order)
    assert_array_equal(results(echo_model(x.shape, dtype), "-i", npy(stored))["y"], x, strict=True)


def test_bfloat16_is_two_opaque_bytes():
    x = X.astype(ml_dtypes.bfloat16)
    y = results(echo_model(x.shape, x.dtype), "-i", npy(x))["y"]
    assert_array_equal(y.view(ml_dtypes.bfloat16), x)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (1,) * 8])
def test_scalars_and_empty_tensors(shape):
    x = np.full(shape, 7, np.float32)
    model = echo_model(shape)
    assert_array_equal(results(model, "-i", npy(x))["y"], x, strict=True)
    assert f"y: float32 {list(shape)}" in falconet("run", model, "-i", "x.npy").stdout


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    assert_array_equal(results(echo_model(X.shape), "-i", "x.npy")["y"], X)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("keys", [("a/b:0", "größe=1"), ("arr_0", "arr_1"), ("arr_0", "größe=1")])
def test_npz_by_name_and_position(save, keys):
    save("in.npz", **{keys[1]: -X, keys[0]: X})
    got = results(echo_model(X.shape, names=("a/b:0", "größe=1")), "-i", "in.npz")
    assert_array_equal(list(got.values()), [X, -X])


def test_npz_with_a_zip64_directory(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez("in.npz", X)
    assert b"PK\6\6" in Path("in.npz").read_bytes()
    assert_array_equal(results(echo_model(X.shape), "-i", "in.npz")["y"], X)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-i", "1.npy", "n=2.npy"],
        ["-i", "1.npy", "-i", "n=2.npy"],
        ["-i", "n=2.npy", "a=1.npy"],
        ["-i", "a=b=n=2.npy", "1.npy"],
        ["-i", "a=b=2.npz", "a=1.npy"],
    ],
)
def test_names_and_paths_may_hold_equals_signs(arguments):
    npy(X, "1.npy")
    npy(-X, "n=2.npy")
    np.savez("2.npz", -X)
    got = results(echo_model(X.shape, names=("a", "a=b")), *arguments)
    assert_array_equal(list(got.values()), [X, -X])


def test_numpy_finds_every_output_in_order():
    names = ["z/1:0", "a", "a", "", "a_2", "a.npy", "../größe=1"]
    x = np.arange(3, dtype=np.int8)
    got = results(quantised_echo_model([3], np.int8, 1, 0, names), "-i", npy(x))
    assert_array_equal(list(got.values()), [x] * len(names))
    assert [list(got)[i] for i in (0, 1, 4, 6)] == ["z/1:0", "a", "a_2", "..%2Fgr%C3%B6%C3%9Fe=1"]


def test_one_output_as_npy():
    falconet("run", echo_model(X.shape), "-i", npy(X), "-o", "y.NPY")
    assert_array_equal(np.load("y.NPY"), X, strict=True)
    two = echo_model(X.shape, names="ab")
    assert "2 outputs" in refusal("run", two, "-i", "x.npy", "x.npy", "-o", "y.npy")


def test_a_failed_write_leaves_the_old_file():
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    Path("out.npz").write_text("old")
    arguments = ["run", echo_model(X.shape), "-i", npy(X), "-o", "out.npz"]
    assert "out.npz" in falconet(*arguments, status=1, preexec_fn=limit_file_size).stderr
    assert Path("out.npz").read_text() == "old"
    assert sorted(os.listdir()) == ["model.onnx", "out.npz", "x.npy"]


def test_writing_through_a_link_keeps_the_link():
    Path("real.npz").write_text("old")
    Path("out.npz").symlink_to("real.npz")
    results(echo_model(X.shape), "-i", npy(X))
    assert_array_equal(np.load("real.npz")["y"], X)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], ["'a'", "'b'", "float32 [2, 3, 4]"]),
        (["-i", "x.npy", "absent.npy"], ["absent.npy", "No such file"]),
        (["-i", "x.npy", "."], ["folder", ".png"]),
        (["-i", "x.npy", "x.npy", "x.npy"], ["too many", "2 inputs"]),
        (["-i", "a=x.npy", "a=x.npy"], ["'a'", "second time"]),
        (["-i", "c=x.npy"], ["'c'", "'a'", "'b'"]),
        (["-i", "three.npz"], ["arr_2", "2 inputs"]),
        (["-i", "x.npy", "double.npy"], ["'b'", "float64", "float32"]),
        (["-i", "x.npy", "flat.npy"], ["'b'", "[24]", "[2, 3, 4]"]),
        (["-i", "x.npy", "text.npy"], ["text.npy", "<U1"]),
        (["-i", "x.npy", "model.onnx"], ["unknown format"]),
        (["-i", "x.npy", "x.npy", "--mean", "1"], ["images"]),
        (["-i", "x.npy", "x.npy", "-o", "absent/out.npz"], ["absent/out.npz"]),
        (["-i", "x.npy", "x.npy", "-o", "model.onnx"], [".npz"]),
    ],
)
def test_mistakes_are_named(arguments, words):
    for name, array in {
        "x": X,
        "double": X.astype(float),
        "flat": X.ravel(),
        "text": ["a"],
    }.items():
        np.save(name, array)
    np.savez("three.npz", X, X, X)
    message = refusal("run", echo_model(X.shape, names="ab"), *arguments)
    assert all(word in message for word in words), message


def test_a_huge_stated_shape_allocates_nothing():
    with open("x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**32, 2**32)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "cut short" in refusal("run", echo_model(None), "-i", "x.npy")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_damaged_files_never_crash(save):
    model = echo_model(X.shape)
    with open("whole", "wb") as file:
        save(file, X)
    whole = Path("whole").read_bytes()
    generator = random.Random(0)
    for _ in range(25):
        place = generator.randrange(len(whole))
        Path("damaged").write_bytes(whole[:place])
        assert "damaged" in refusal("run", model, "-i", "damaged")
        Path("damaged").write_bytes(whole[:place] + generator.randbytes(1) + whole[place + 1 :])
        done = subprocess.run([COMMAND, "run", model, "-i", "damaged"], capture_output=True)
        assert done.returncode in (0, 1)
