"""Intermediate tensors and profiles."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import falconet


def onnx_model(nodes, shape, weights=(), functions=()):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "test", [x], [y], weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    model = helper.make_model(graph, opset_imports=opsets, functions=functions)
    return falconet.Model(model.SerializeToString())


def test_a_tensor_within_a_fusion_has_the_files_layout():
    kernel = np.random.default_rng(0).normal(size=(3, 3, 1, 1)).astype("f4")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["sums"], name="conv"),
        helper.make_node("ArgMax", ["sums"], ["best"], axis=1),
        helper.make_node("Relu", ["sums"], ["y"]),
    ]
    plain = onnx_model(nodes, ["n", 3, 4, 5], [numpy_helper.from_array(kernel, "w")])
    model = pickle.loads(pickle.dumps(plain.with_outputs("sums").with_outputs(["best", "w"])))
    assert [info.name for info in plain.outputs] == ["y"]
    assert [info.dtype for info in model.outputs] == ["f4", "f4", "i8", "f4"]

    x = np.random.default_rng(1).normal(size=(2, 3, 4, 5)).astype("f4")
    found = falconet.Session(model).run([x])
    expected = np.einsum("nchw,oc->nohw", x, kernel[..., 0, 0])
    np.testing.assert_allclose(found["sums"], expected, atol=1e-5)
    np.testing.assert_array_equal(found["best"][:, 0], expected.argmax(1))
    np.testing.assert_array_equal(found["w"], kernel)


def test_the_results_of_calls_and_of_identity_have_their_names():
    body = [helper.make_node("Neg", ["a"], ["t"]), helper.make_node("Add", ["t", "t"], ["b"])]
    function = helper.make_function("local", "F", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    nodes = [
        helper.make_node("Abs", ["x"], ["t"]),
        helper.make_node("F", ["t"], ["called"], domain="local", name="f"),
        helper.make_node("Identity", ["called"], ["same"]),
        helper.make_node("Exp", ["same"], ["y"]),
    ]
    model = onnx_model(nodes, [1], functions=[function])
    found = falconet.Session(model.with_outputs(["t", "f/t", "called", "same"])).run([[-3.0]])
    assert [value.item() for value in found.values()][1:] == [3, -3, -6, -6]


def test_a_name_that_two_layers_share_is_refused():
    nodes = [helper.make_node("Neg", [a], [b], name="twin") for a, b in ("xt", "ty")]
    with pytest.raises(falconet.Error, match="'twin' is ambiguous"):
        onnx_model(nodes, [1]).with_outputs("twin")


def test_a_profile_leaves_the_state_as_it_was():
    one = numpy_helper.from_array(np.float32(1), "one")
    model = onnx_model([helper.make_node("Add", ["x", "one"], ["y"], name="count")], [2], [one])
    session = falconet.Session(model, state={"x": "y"}, keep_fp32="count")
    session.run({})
    profile = session.profile({}, runs=3)
    assert session.run({})["y"].tolist() == [2, 2]
    [step] = profile.steps
    assert (step.layers, step.backend, step.dtype, step.shape) == (("count",), "cpu", "f4", (2,))
    assert (profile.runs, [event.step for event in profile.timeline]) == (3, [0])
    assert min(step.seconds, profile.unprofiled_seconds, profile.peak_bytes_per_second) > 0
    with pytest.raises(falconet.Error, match="no layer named 'cont'"):
        falconet.Session(model, keep_fp32=["cont"])
