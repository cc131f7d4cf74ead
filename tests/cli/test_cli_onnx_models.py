"""ONNX models with optional inputs, and those that can be described but not run."""

import json

import numpy as np
import pytest
from command_line import falconet, npy, refusal, results, save_model, tensor
from onnx import TensorProto, helper, numpy_helper

x, w = np.float32([1, 2]), np.float32([10, 20])


def weighted():
    inputs = [tensor("w=", np.float32, [2]), tensor("x", np.float32, [2])]
    default = numpy_helper.from_array(np.float32([3, 3]), "w=")
    nodes = [helper.make_node("Mul", ["x", "w="], ["y"])]
    return save_model(nodes, inputs, [tensor("y", np.float32, [2])], [default])


def test_an_optional_input_is_fed_where_it_is_named():
    model = weighted()
    np.savez("both.npz", **{"w=": w, "x": x})
    assert results(model, "-i", npy(x))["y"].tolist() == [3, 6]
    assert results(model, "-i", "w==" + npy(w, "w.npy"), npy(x))["y"].tolist() == [10, 40]
    assert results(model, "-i", "both.npz")["y"].tolist() == [10, 40]
    assert "one file too many" in refusal("run", model, "-i", "x.npy", "w.npy")
    assert "optional inputs:\n  w=: float32 [2]\n" in falconet("inspect", model).stdout


def test_run_passes_on_what_the_importer_ignores():
    ports = [[tensor(name, np.float32, [2])] for name in "xy"]
    model = save_model([helper.make_node("Neg", ["x"], ["y"], odd=1)], *ports)
    assert falconet("run", model, "-i", npy(x)).stderr.count("'odd' of Neg is ignored") == 1


def test_inspect_describes_a_model_with_unsupported_operators():
    nodes = [
        helper.make_node("Frobnicate", ["x", "w"], ["a"], domain="com.example"),
        helper.make_node("Relu", ["a"], ["y"]),
    ]
    ports = [[tensor(name, np.float32, [None, 2])] for name in "xy"]
    model = save_model(nodes, *ports, [numpy_helper.from_array(w, "w")])
    printed = falconet("inspect", model, "--shape", "3x2", "--backend", "reference").stdout
    assert "x: float32 [?, 2]" in printed
    assert printed.endswith(
        "parameters: 2\nunsupported, so the model can't run:\n  com.example.Frobnicate\n"
    )
    found = json.loads(falconet("inspect", model, "--json").stdout)
    assert found["operators"] == {"Relu": 1, "com.example.Frobnicate": 1}
    assert found["unsupported"] == ["com.example.Frobnicate"]
    assert (found["memory"], found["multiply_adds"], found["stages"]) == (None, None, [])
    assert refusal("inspect", model, "--graph") == refusal("run", model)


@pytest.mark.parametrize(
    ("port", "described"),
    [
        (helper.make_tensor_value_info("odd", TensorProto.STRING, [None, 3]), "string [?, 3]"),
        (helper.make_tensor_sequence_value_info("odd", TensorProto.FLOAT, None), "sequence"),
    ],
)
def test_inspect_describes_ports_that_are_no_tensors_of_numbers(port, described):
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    inputs = [port, tensor("x", np.float32, [2])]
    model = save_model(nodes, inputs, [tensor("y", np.float32, [2])])
    found = json.loads(falconet("inspect", model, "--json").stdout)
    assert [each["name"] for each in found["inputs"]] == ["x"]
    assert found["unsupported"] == [f"input 'odd': {described}"]
