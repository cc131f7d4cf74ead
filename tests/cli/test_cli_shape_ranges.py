"""`bench` on changing shapes, and the planning that `bench` and `profile` report."""

import json
import re

import numpy as np
import pytest
from command_line import echo_model, falconet, npy, refusal, save_model, tensor
from onnx import helper, numpy_helper


def bench(model, *arguments):
    return json.loads(falconet("bench", model, *arguments, "--json").stdout)


def joined_model(**shapes):
    """It runs only if its inputs agree in every dimension but the first."""
    return save_model(
        [helper.make_node("Concat", list(shapes), ["y"], axis=0)],
        [tensor(name, "f4", shape) for name, shape in shapes.items()],
        [tensor("y", "f4", None)],
    )


def plans(report):
    return report["compiled_plans"] + report["derived_plans"]


def test_no_shape_repeats_until_all_are_used():
    model = echo_model(["n", "m"])
    once = bench(model, "--shape", "2x5..9", "--runs", "4")
    assert (once["shapes"], plans(once), once["new_shapes"]["runs"]) == (5, 5, 4)
    assert once["repeated_shapes"] is None
    assert once["inputs"][0]["ranges"][1] == {"first": 5, "last": 9, "step": 1}

    again = bench(model, "--shape", "2x5..9", "--runs", "11")
    assert (again["runs"], plans(again), again["repeated_shapes"]["runs"]) == (11, 5, 7)
    assert again["inputs"] == once["inputs"]
    for times in (again, again["new_shapes"], again["repeated_shapes"]):
        assert 0 < times["median_ms"] <= times["p99_ms"] <= times["max_ms"]
    assert 0 < again["first_run_planning_ms"] < again["planning_ms"]


def test_different_ranges_are_combined():
    report = bench(echo_model(["n", "m"]), "--shape", "1..2x10..35:10", "--runs", "5")
    assert (report["shapes"], plans(report)) == (6, 6)
    assert report["inputs"][0]["ranges"][1] == {"first": 10, "last": 30, "step": 10}


def test_equal_ranges_move_together():
    model = joined_model(a=[1, None], b=[2, None])
    assert bench(model, "--shape", "a=1x3..8", "b=2x3..8", "--runs", "9")["shapes"] == 6


def test_dimensions_of_the_same_name_follow():
    model = joined_model(a=["batch", "n"], b=["batch", "n"], c=["other", "n"])
    text = falconet("bench", model, "--shape", "a=4x3..8", "--runs", "9").stdout
    assert re.findall(r"input +(.*)", text) == ["a [4, 3..8]", "b [4, 3..8]", "c [1, 3..8]"]
    assert re.search(r"new shapes +median .*\(5 runs\)\nrepeated +median .*\(4 runs\)", text)


def test_a_sum_of_names_follows_ranges_and_files():
    model = save_model(
        [
            helper.make_node("Concat", ["past", "new"], ["all"], axis=0),
            helper.make_node("Mul", ["all", "mask"], ["y"]),
        ],
        [tensor("past", "f4", ["p"]), tensor("new", "f4", ["n"]), tensor("mask", "f4", ["p + n"])],
        [tensor("y", "f4", None)],
    )
    arguments = "bench", model, "--runs", "5", "--shape", "new=2..5"
    assert "mask [3..6]" in falconet(*arguments).stdout
    assert "mask [12..15]" in falconet(*arguments, "-i", npy(np.ones(10, "f4"))).stdout


def test_a_name_with_two_meanings_is_not_guessed():
    model = echo_model(["n"], names=("a", "b", "c"))
    message = refusal("bench", model, "--shape", "a=1..3", "b=7")
    assert "input 'c'" in message and "[1..3, 7]" in message


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("9..5x3", "reversed: write 5..9"),
        ("5..x3", "both ends"),
        ("..x3", "both ends"),
        ("1..2..3x3", "both ends"),
        ("-1..2x3", "both ends"),
        ("1..9:x3", "both ends"),
        ("1..99999999999999999999x3", "both ends"),
        ("1..9:0x3", "step of at least 1"),
        ("0..9223372036854775807x3", "more than 100000 shapes"),
        ("9999999999999998..9999999999999999x3", "too large"),
        ("2x3..5", "needs [?, 3]: only a dimension shown as ?"),
    ],
)
def test_bad_ranges(shape, words):
    assert words in refusal("bench", echo_model(["n", 3]), f"--shape=x={shape}")


def test_a_file_has_no_range():
    arguments = "--shape", "1..3", "-i", npy(np.ones(2, "f4"))
    assert "gives it a range" in refusal("bench", echo_model(["n"]), *arguments)


def test_an_error_names_the_shape_that_failed():
    model = save_model(
        [helper.make_node("Reshape", ["x", "pairs"], ["y"])],
        [tensor("x", "f4", ["n"])],
        [tensor("y", "f4", None)],
        [numpy_helper.from_array(np.array([-1, 2]), "pairs")],
    )
    assert "input 'x' at [3]" in refusal("bench", model, "--shape", "2..4")


@pytest.mark.parametrize("command", ["run", "profile", "inspect", "verify"])
def test_other_commands_refuse_a_range(command):
    assert "only `falconet bench`" in refusal(command, echo_model(["n"]), "--shape", "1..3")


@pytest.mark.parametrize("command", ["bench", "profile"])
def test_planning_is_reported_for_one_shape(command):
    arguments = command, echo_model([3]), "--runs", "2"
    report = json.loads(falconet(*arguments, "--json").stdout)
    assert report["planning_ms"] > 0
    assert (report["compiled_plans"], report["derived_plans"]) == (1, 0)
    assert re.search(r"planning .* ms.*\(1 plan compiled, 0 derived\)", falconet(*arguments).stdout)
