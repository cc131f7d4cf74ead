"""Makes small ONNX models, and holds Falconet's results against ONNX Runtime's."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import falconet

BACKENDS = ("reference", "cpu")


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` leaves one out."""
    inputs, outputs = ([n if n != "_" else "" for n in s.split()] for s in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def declared(name, dtype, shape=None):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def graph(nodes, inputs="", outputs="y", **constants):
    """Inputs and outputs are declarations, or names whose types are left open."""
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(n) for n in v.split()] if isinstance(v, str) else v
        for v in (inputs, outputs)
    )
    initialisers = [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, initialisers)


def model(nodes, feed, outputs="y", opset=18, functions=(), **constants):
    """Its inputs have the types and ranks of those in `feed`, and open dimensions."""
    inputs = [declared(name, x.dtype, [None] * x.ndim) for name, x in feed.items()]
    domains = {"": opset} | {function.domain: 1 for function in functions}
    return helper.make_model(
        graph(nodes, inputs, outputs, **constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in domains.items()],
        functions=functions,
        ir_version=10,
    )


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def source_of(proto):
    return proto.SerializeToString() if hasattr(proto, "SerializeToString") else proto


def peer(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source_of(proto), options)


def run(proto, feed, backend="cpu"):
    return list(falconet.Session(source_of(proto), backend=backend).run(feed).values())


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol)


def agree(proto, *feeds, **tolerances):
    """Runs every feed through one session of each backend."""
    theirs = peer(proto)
    for backend in BACKENDS:
        session = falconet.Session(source_of(proto), backend=backend)
        for feed in feeds:
            assert_same(session.run(feed).values(), theirs.run(None, feed), **tolerances)


def refused(proto, message, feed=None):
    """Without a feed, opening the model must fail already."""
    with pytest.raises(falconet.Error, match=message) as caught:
        falconet.Model(source_of(proto)) if feed is None else run(proto, feed)
    return caught.value
