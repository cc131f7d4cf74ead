"""Intermediate tensors, profiles, `verify`, `inspect` and `tune`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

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


def parsed(text):
    return parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text).SerializeToString()


def test_verify_names_the_layer_that_gives_nan():
    model = onnx_model([helper.make_node("Sqrt", ["x"], ["y"], name="root")], ["n"])
    good = falconet.verify(model, [[4, 9]], threads=1)
    assert good == falconet.Verification([], good.outputs, {"cpu": 1}, "fp32", True)
    assert good.outputs == [falconet.OutputError("y", pytest.approx(0, abs=1e-6), 3)]
    bad = falconet.verify(model, {"x": np.array([4, 0, -1], ">f4")[::2]}, backend="reference")
    [finding] = bad.findings
    assert (finding.kind, finding.layers, finding.backend) == ("nan", ("root",), "reference")
    assert not bad.passed


def test_verify_takes_state_and_optional_inputs():
    model = parsed("g (float[1] x, float[1] k) => (float[1] y) <float[1] k = {2}> {y = Add(x, k)}")
    for inputs, largest in (({}, 2), ({"k": [5]}, 5)):
        found = falconet.verify(model, inputs, state={"x": "y"})
        assert found.outputs[0].largest_magnitude == largest


def test_inspect_gives_the_graph_and_its_steps():
    weights = numpy_helper.from_array(np.arange(9, dtype="f4").reshape(3, 3), "w")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], name="dense")]
    [stage] = falconet.inspect(onnx_model(nodes, ["n", 3], [weights]), [np.ones((2, 3), "f4")])
    [node], [step] = stage.nodes, stage.steps
    assert (node.layers, node.backend, node.refusals) == (("dense",), "cpu", ())
    assert (step.layers, step.backend) == (("dense",), "cpu")
    assert (node.inputs[:1], node.outputs) == (stage.inputs, stage.outputs)
    assert [stage.values[i] for i in node.inputs] == [
        falconet.StagePlan.Value(np.dtype("f4"), (2, 3), False),
        falconet.StagePlan.Value(np.dtype("f4"), (3, 3), True),
    ]
    assert (stage.weight_bytes, stage.device_bytes) == (36, 0)
    assert pickle.loads(pickle.dumps(stage)) == stage


@pytest.mark.parametrize("function", [falconet.verify, falconet.inspect, falconet.tune])
def test_bad_arguments_are_refused_as_a_session_refuses_them(function):
    model = onnx_model([helper.make_node("Neg", ["x"], ["y"])], [1])
    with pytest.raises(falconet.Error, match="astype"):
        function(model, [np.zeros(1)])
    with pytest.raises(TypeError, match="no options .'thread'"):
        function(model, [[1]], thread=1)
    with pytest.raises(TypeError, match="threads='two'"):
        function(model, [[1]], threads="two")


def test_tune_needs_a_gpu():
    with pytest.raises(falconet.Error, match="GPU"):
        falconet.tune(
            onnx_model([helper.make_node("Neg", ["x"], ["y"])], [1]), [[1]], backend="cpu"
        )


@pytest.mark.parametrize("name", ["verify", "inspect"])
def test_ctrl_c_and_a_timeout_end_an_endless_call(name):
    """The signal comes from a Python thread, which can run only if the call releases the GIL."""
    endless = parsed(
        "g (int64 n, float[1] x) => (float[1] y) { y = Loop(n, , x) <body = "
        "b (int64 i, bool go, float[1] a) => (bool go, float[1] c) { c = Neg(a) }> }"
    )
    script = f"""
import os, signal, sys, threading, falconet
signal.signal(signal.SIGINT, signal.default_int_handler)
model = falconet.Model(sys.stdin.buffer.read(), limits=falconet.Limits(iterations=1 << 62))
try:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    falconet.{name}(model, [1 << 60, [1]])
except KeyboardInterrupt:
    print("interrupted")
try:
    falconet.{name}(model, [1 << 60, [1]], timeout=0.1)
except falconet.Error as error:
    print(error.kind, "timeout" in str(error))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=endless, timeout=120)
    assert printed == b"interrupted\ncancelled True\n"
