"""Joining two models into one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from vision_rig import declared, echo, noise, onnx_bytes

import falconet
from falconet.vision import Preprocessor

X, Z = np.float32([1, 2, 3]), np.float32([10, 20, 30])


def model(*nodes, shape=("n",), metadata=None):
    """Each node is an operator, its inputs and its output, whose names are single letters."""
    inputs = dict.fromkeys(name for _, names, _ in nodes for name in names)
    ports = [
        [declared(name, np.float32, shape) for name in it]
        for it in (inputs, [it[2] for it in nodes])
    ]
    made = [helper.make_node(op, list(names), [result]) for op, names, result in nodes]
    return falconet.Model(onnx_bytes(made, *ports, metadata))


def test_ports_are_linked_in_order_and_fused():
    joined = falconet.join(model(("Neg", "x", "y")), model(("Exp", "x", "y")))
    session = falconet.Session(pickle.loads(pickle.dumps(joined)))
    for length in (3, 2, 5, 7):
        x = np.arange(length, dtype=np.float32)
        assert_allclose(session.run([x])["y"], np.exp(-x), rtol=1e-6)
    assert session.planning.compiled <= 2
    assert len(session.profile([X]).steps) == 1


def test_unlinked_ports_remain():
    first = model(("Neg", "x", "a"), ("Abs", "x", "b"), metadata={"mean": 1, "labels": "no"})
    second = model(("Sub", "zc", "y"), metadata={"std": 2, "labels": "yes"})
    joined = falconet.join(first, second, {"c": "a"})
    del first, second
    results = falconet.Session(joined).run([X, Z])
    assert {name: it.tolist() for name, it in results.items()} == {
        "y": [11, 22, 33],
        "b": [1, 2, 3],
    }
    assert joined.metadata == {"mean": "1", "labels": "yes"}


@pytest.mark.parametrize(
    ("second", "links", "words"),
    [
        (model(("Add", "ab", "c")), {}, "say which to link"),
        (model(("Neg", "a", "c")), {"a": "q"}, "no output named 'q'"),
        (model(("Add", "ax", "c")), {"a": "y"}, "two inputs named 'x'"),
        (model(("Neg", "a", "c"), shape=[4]), {}, r"needs \[4\]"),
        (echo([3], np.int32), {}, "can't feed"),
    ],
)
def test_mistakes_are_named(second, links, words):
    with pytest.raises(falconet.Error, match=words):
        falconet.join(model(("Neg", "x", "y"), shape=[3]), second, links)


def test_an_open_output_is_checked_when_it_is_known():
    joined = falconet.join(model(("Neg", "x", "y")), model(("Neg", "a", "c"), shape=[3]))
    assert_array_equal(falconet.Session(joined).run([X])["c"], X)
    with pytest.raises(falconet.Error, match=r"needs \[3\]"):
        falconet.Session(joined).run([X[:2]])


def test_a_frame_reaches_a_convolution_in_one_step():
    weights = numpy_helper.from_array(np.ones((1, 3, 1, 1), np.float32))
    nodes = [helper.make_node("Constant", [], ["w"], value=weights)]
    nodes.append(helper.make_node("Conv", ["x", "w"], ["y"]))
    ports = [declared("x", np.float32, [1, 3, 8, 8])], [declared("y", np.float32, [1, 1, 8, 8])]
    network = falconet.Model(onnx_bytes(nodes, *ports))
    preprocessor, frame = Preprocessor(network, fit="letterbox"), noise(12, 16)
    layout = {"format": "nv12", "width": 16, "height": 8}
    session = falconet.Session(falconet.join(preprocessor.model(**layout), network))
    expected = preprocessor(frame, **layout).sum(1, keepdims=True)
    assert_allclose(session.run([frame.ravel()])["y"], expected, rtol=1e-6)
    assert len(session.profile([frame.ravel()]).steps) == 2
