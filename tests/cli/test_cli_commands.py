import json
import os
import platform
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command_line import DEMO, echo_model, falconet, npy, refusal, results, save_model, tensor
from onnx import helper, numpy_helper


@pytest.mark.parametrize("command", [[], ["run"], ["bench"], ["inspect"], ["train"]])
def test_help_shows_examples(command):
    assert f"Examples:\n  falconet {' '.join(command)}" in falconet(*command, "--help").stdout


def test_version():
    assert re.fullmatch(r"falconet \d+\.\d+\.\d+\n", falconet("--version").stdout)


@pytest.mark.parametrize(
    "line",
    ["", "walk", "run", "run m --frob", "run m --threads -1", "run m --mean a", "bench m --runs 0"],
)
def test_usage_errors_exit_with_2(line):
    done = falconet(*line.split(), status=2)
    assert done.stderr and not done.stdout


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_missing_and_damaged_models(command):
    assert "absent.onnx" in refusal(command, "absent.onnx")
    Path("cut.onnx").write_bytes((DEMO / "model.onnx").read_bytes()[:5000])
    assert "cut.onnx" in refusal(command, "cut.onnx")


def test_all_unsupported_operators_are_listed():
    nodes = [helper.make_node("Frob", ["x"], ["t"]), helper.make_node("Twiddle", ["t"], ["y"])]
    model = save_model(nodes, [tensor("x", "f4", [1])], [tensor("y", "f4", [1])])
    message = refusal("run", model, "-i", npy(np.float32([1])))
    assert "Frob" in message and "Twiddle" in message


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_an_unknown_backend(command):
    assert "quantum" in refusal(command, echo_model([1]), "--backend", "quantum")


def test_the_model_may_follow_options_that_take_lists():
    model, x = echo_model(["n"]), npy(np.float32([1, 2]))
    assert results("--shape", "x=2", model, "-i", x)["y"].tolist() == [1, 2]


def test_half_precision_changes_results_only_where_inspect_says_that_it_applies():
    model, picture = DEMO / "model.onnx", DEMO / "boot.png"
    single = results(model, "-i", picture, "--precision", "fp32")["scores"]
    for backend in ("cpu", "reference"):
        options = "--backend", backend, "--precision", "fp16"
        applies = falconet("inspect", model, *options).stdout.endswith("precision: fp16\n")
        assert not applies or (backend, platform.machine()) == ("cpu", "aarch64")
        half = results(model, "-i", picture, *options)["scores"]
        np.testing.assert_allclose(half, single, atol=0.02 if applies else 1e-5)
        falconet("bench", model, *options, "--runs", "1")
    assert "fp16" in falconet("run", model, "--precision", "fp8", status=2).stderr


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("values", "line"),
    [
        ([-1.5, 0, 2**-20, np.inf], "-1.5 0 9.53674e-07 inf"),
        ([np.nan, *range(-2, 9)], "min -2, mean 3, max 8 at 11, 1 NaN"),
    ],
)
def test_summary(dtype, values, line):
    done = falconet("run", echo_model(["n"], dtype), "-i", npy(np.array(values, dtype)))
    assert done.stdout == f"y: {np.dtype(dtype)} [{len(values)}]\n  {line}\n"


def test_a_tied_input_starts_as_zeros_and_needs_no_file():
    inputs = [tensor("total", "f4", [2]), tensor("x", "f4", [2])]
    node = helper.make_node("Add", ["total", "x"], ["sum"])
    model = save_model([node], inputs, [tensor("sum", "f4", [2])])
    x = npy(np.float32([1, 2]))
    assert results(model, "--state", "total=sum", "-i", x)["sum"].tolist() == [1, 2]
    assert "--state" in refusal("run", model, "--state", "total=sum", "-i", f"total={x}")
    assert "INPUT=OUTPUT" in refusal("run", model, "--state", "total", "-i", x)


def test_inspect():
    weights = numpy_helper.from_array(np.ones((30, 40), np.float32), "w")
    model = save_model(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        [tensor("x", "f4", ["n", 30])],
        [tensor("y", "f4", ["n", 40])],
        [weights],
    )
    lines = [
        line.strip() for line in falconet("inspect", model, "--shape", "x=5x30").stdout.split("\n")
    ]
    expected = ["x: float32 [?, 30]", "y: float32 [?, 40]", "1  MatMul", "parameters: 1,200"]
    assert {*expected, "multiply-adds: 6,000"} <= set(lines)


@pytest.mark.parametrize("shape", ["x=2x3", "x=2X3", "x=2,3", "2x3"])
def test_bench_json(shape):
    done = falconet("bench", echo_model(["n", 3]), "--shape", shape, "--runs", "7", "--json")
    report = json.loads(done.stdout)
    assert report["inputs"] == [{"name": "x", "shape": [2, 3]}]
    assert report["runs"] == 7
    assert 0 < report["median_ms"] <= report["p99_ms"] <= report["max_ms"]
    assert min(report["load_ms"], report["first_run_ms"], report["peak_memory_bytes"]) > 0


def test_bench_mixes_given_and_random_inputs():
    model = echo_model(["n"], names=("a", 'b"\\'))
    done = falconet("bench", model, "-i", npy(np.ones(4, "f4")), "--seconds", "0", "--json")
    assert json.loads(done.stdout)["inputs"] == [
        {"name": "a", "shape": [4]},
        {"name": 'b"\\', "shape": [1]},
    ]
    assert "--shape" in done.stderr


def test_threads_default_to_the_cores_allowed():
    one_core = {min(os.sched_getaffinity(0))}
    arguments = ["bench", echo_model([1]), "--runs", "1"]
    done = falconet(*arguments, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert "cpu, 1 thread\n" in done.stdout


@pytest.mark.parametrize(
    ("shape", "word"),
    [
        ("x=2x4", "[?, 3]"),
        ("x=3", "[?, 3]"),
        ("x=2x", "whole numbers"),
        ("x=-1x3", "whole numbers"),
        ("x=99999999999999999999x3", "whole numbers"),
        ("x=9999999999999999x3", "too large"),
        ("z=2x3", "'z'"),
    ],
)
def test_bad_shapes(shape, word):
    assert word in refusal("bench", echo_model(["n", 3]), "--shape", shape)


def test_inspect_shows_the_names_of_open_dimensions():
    model = echo_model(["batch", 3, None, "w\x1b"])
    line = "x: float32 [?, 3, ?, ?]\n    axis 0 is 'batch', axis 3 is 'w\\x1b'\n"
    assert line in falconet("inspect", model).stdout
    [x] = json.loads(falconet("inspect", model, "--json").stdout)["inputs"]
    assert x["dimension_names"] == ["batch", "", "", "w\x1b"]


def test_both_spellings_of_optimiser_at_once_are_refused():
    train = "train", "--mlp", "2,2", "--data", "absent.npz", "-o", "m.onnx", "--optimizer", "sgd"
    assert "absent.npz" in refusal(*train)
    assert "--optimi" in falconet(*train, "--optimiser", "sgd", status=2).stderr
