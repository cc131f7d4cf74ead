from pathlib import Path

import numpy as np
import pytest
from command_line import echo_model, falconet, npy, quantised_echo_model, refusal, results
from numpy.testing import assert_array_equal

X = np.float32([[0.5, -2, 300], [0.001, 4, 0]])


def text(content, encoding="utf-8"):
    Path("x.txt").write_bytes(content.encode(encoding))
    return "x.txt"


@pytest.mark.parametrize(
    "content",
    [
        "0.5 -2 300 0.001 4 0",
        "0.5\n-2\n300\n\n1e-3\n+4\n0\n\n",
        "\ufeff0.5,-2,3E+2\r\n,,\r\n.001,4.,0\r\n",
        "0.5:-2:300\r0.001\t4\t0",
        '"0.5";"-2";"300";\n"0.001";"4";"0";\n',
        "# saved by NumPy\n[[0.5, -2, 300], [0.001, 4, 0]]  # two rows",
    ],
)
def test_files_as_people_save_them(content):
    assert_array_equal(results(echo_model([2, 3]), "-i", text(content))["y"], X, strict=True)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.float64, [0.1, -np.inf, np.nan]),
        (np.float16, [0.1, np.inf, np.nan]),
        (np.int32, [2**31 - 1, -(2**31), 16777217]),
        (np.int64, [2**53 - 1, -1, 0]),
        (np.bool_, [1, 0, 1]),
    ],
)
def test_every_type_is_exact(dtype, values):
    got = results(echo_model([3], dtype), "-i", text(" ".join(map(str, values))))["y"]
    assert_array_equal(got, np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    ("declared", "arguments", "shape"),
    [(["n", 3], [], (2, 3)), (["n", "m"], [], (1, 6)), (None, ["--shape", "3x2"], (3, 2))],
)
def test_the_count_sets_an_open_dimension(declared, arguments, shape):
    assert results(echo_model(declared), "-i", text("1 2 3 4 5 6"), *arguments)["y"].shape == shape


def test_a_quantised_input_takes_its_integers_unless_told_otherwise():
    model = quantised_echo_model([1, 3], np.int8, 0.5, 10)
    assert results(model, "-i", text("1 -2 100"))["y"].tolist() == [[1, -2, 100]]
    assert results(model, "-i", "x.txt", "--quantise")["y"].tolist() == [[12, 6, 127]]
    assert results(model, "-i", "x.txt", "--quantize")["y"].tolist() == [[12, 6, 127]]
    assert "excludes" in falconet("run", model, "--quantise", "--quantize", status=2).stderr
    not_finite = results(model, "-i", text("nan inf -inf"), "--quantise")["y"]
    assert not_finite.tolist() == [[10, 127, -128]]
    assert "--quantise" in refusal("run", model, "-i", text("1 2.5 3"))
    assert "text" in refusal("run", model, "-i", npy(np.int8([[1, 2, 3]])), "--quantise")


@pytest.mark.parametrize(
    ("shape", "dtype", "content", "words"),
    [
        ([3], np.float32, "1 2", ["2 numbers", "needs 3"]),
        (["n", 2], np.float32, "1 2 3", ["multiple of 2"]),
        (["n"], np.float32, "# nothing", ["0 numbers"]),
        (None, np.float32, "1", ["--shape"]),
        (["n"], np.float32, "1\n\n2 3x", ["line 3", "'3x'"]),
        (["n"], np.float32, "Samples\n1 2", ["line 1", "title"]),
        (["n"], np.float32, "0,5;1,5", ["'0,5'", "point"]),
        (["n"], np.float32, '"0,5","1,5"', ["'0,5'"]),
        ([2], np.float32, "0,5\n1,5", ["4 numbers", "point"]),
        (["n"], np.float32, "1,,3", ["empty"]),
        (["n"], np.float32, "1,2\n,4", ["line 2", "empty"]),
        (["n"], np.float32, "1,#N/A,3", ["'#N/A'"]),
        ([2], np.uint8, "1 256", ["number 2", "256", "uint8"]),
        ([1], np.int32, "nan", ["nan", "whole"]),
        ([1], np.int64, str(2**53 + 1), [".npy"]),
    ],
)
def test_mistakes_are_named(shape, dtype, content, words):
    message = refusal("run", echo_model(shape, dtype), "-i", text(content))
    assert all(word in message for word in ["x.txt", *words]), message


def test_utf_16_is_refused():
    assert "UTF-8" in refusal("run", echo_model([1]), "-i", text("1", "utf-16"))
