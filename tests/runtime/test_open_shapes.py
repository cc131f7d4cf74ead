"""One session serves many shapes, with the results of a session that has met only one."""

import os

import numpy as np
import pytest
from onnx import TensorProto, helper
from random_open_graphs import RandomGraph, causal_attention, dense, normalised, random_model

import falconet

FIRST_SEED = int(os.environ.get("FALCONET_TEST_FIRST_SEED", "0"))
GRAPHS = int(os.environ.get("FALCONET_TEST_GRAPHS", "150"))


def outcome(session, x):
    """The results, or None if the graph is invalid for this shape."""
    try:
        return list(session.run([x]).values())
    except falconet.Error:
        return None


def shapes_for(rng):
    """Larger extents come first, so that the small ones meet plans that were made for others."""
    yield from rng.integers(2, 12, (10, 3))
    for axis in range(3):
        yield from (np.roll([length, 4, 3], axis) for length in (17, 18, 19, 16, 20, 40))
    yield from ([extent] * 3 for extent in (5, 6, 1))
    yield from rng.choice([0, 1, 1, 2, 3, 3, 7], (8, 3))
    yield from rng.integers(2, 12, (3, 3))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + GRAPHS))
def test_a_random_graph_gives_a_fresh_reference_sessions_results_at_every_shape(seed):
    content, rng = random_model(seed), np.random.default_rng(seed)
    session = falconet.Session(content, backend="cpu" if seed % 4 else "reference", threads=1)
    for shape in shapes_for(rng):
        x = rng.standard_normal(shape, np.float32)
        # A model of its own has none of the first one's templates.
        expected = outcome(falconet.Session(content, backend="reference", threads=1), x)
        results = outcome(session, x)
        assert (results is None) == (expected is None), shape
        assert results is not None or min(shape) < 4, shape
        for ours, theirs in zip(results or [], expected or [], strict=True):
            assert ours.shape == theirs.shape, shape
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, atol=2e-4 * scale, err_msg=str(shape))


def model_of(*layers):
    g = RandomGraph(0)
    y = "x"
    for layer in layers:
        y = layer(g, y)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, "length", 8])
    result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
    graph = helper.make_graph(g.nodes, "layers", [x], [result], g.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])
    return falconet.Model(model.SerializeToString())


def run_lengths(session, lengths):
    for length in lengths:
        session.run([np.ones((1, length, 8), np.float32)])


def test_new_lengths_are_derived_and_a_second_session_compiles_nothing():
    model = model_of(normalised, causal_attention, dense)
    first = falconet.Session(model)
    run_lengths(first, range(20, 60))
    assert (first.planning.compiled, first.planning.derived) == (2, 38)
    second = falconet.Session(model)
    run_lengths(second, range(60, 70))
    assert (second.planning.compiled, second.planning.derived) == (0, 10)


def windows(op_type, size, stride, **attributes):
    """Three such layers along the length. Plain padding would need stride^3 templates."""

    def layers(g, x):
        x = g.op("Transpose", x, perm=[0, 2, 1])
        for _ in range(3):
            weights = [g.normal(8, 8, size) / 4] if op_type == "Conv" else []
            x = g.op(op_type, x, *weights, kernel_shape=[size], strides=[stride], **attributes)
        return x

    return layers


def check_that_one_template_serves(build, shapes):
    session, rng = falconet.Session(build()), np.random.default_rng(0)
    for shape in shapes:
        x = rng.standard_normal(shape, np.float32)
        [expected] = outcome(falconet.Session(build(), backend="reference"), x)
        np.testing.assert_allclose(outcome(session, x)[0], expected, atol=1e-4, rtol=1e-4)
    assert (session.planning.compiled, session.planning.derived) == (2, len(shapes) - 2)


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (2, 2), (1, 2), (2, 3), (5, 3)])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_UPPER"}),
        ("Conv", {"auto_pad": "SAME_LOWER", "dilations": [2]}),
        ("MaxPool", {"auto_pad": "SAME_UPPER", "ceil_mode": 1}),
        ("MaxPool", {"ceil_mode": 1}),
        ("AveragePool", {"auto_pad": "SAME_LOWER", "count_include_pad": 1}),
        ("AveragePool", {"ceil_mode": 1, "count_include_pad": 1}),
    ],
)
def test_one_template_serves_every_remainder_of_a_stride(op_type, attributes, size, stride):
    layers = windows(op_type, size, stride, **attributes)
    check_that_one_template_serves(lambda: model_of(layers), [(1, n, 8) for n in range(200, 228)])


def test_one_template_serves_every_remainder_in_a_built_model():
    def build():
        b, rng = falconet.Builder(), np.random.default_rng(1)
        x = b.input("x", "float32", [1, -1, -1, 2])
        x = b.conv(x, rng.standard_normal((4, 3, 3, 2), np.float32), strides=2, padding="same")
        x = b.pool("max", x, 2, strides=2, padding=1, ceil=True)
        b.output("y", b.pool("average", x, 3, strides=2, ceil=True))
        return b.build()

    check_that_one_template_serves(build, [(1, 30 + n, 70 - 2 * n + n % 3, 2) for n in range(12)])


def test_a_session_that_keeps_compiling_says_why_once(caplog):
    def one_tensor_for_each_row(g, x):
        rows = g.op("SplitToSequence", x, axis=1)
        return g.op("ConcatFromSequence", rows, axis=0)

    run_lengths(falconet.Session(model_of(one_tensor_for_each_row)), range(2, 50))
    [notice] = [record.getMessage() for record in caplog.records]
    assert "new shapes keep being planned" in notice
    assert "was planned for a size" in notice
