"""A timeout ends a step that would take many seconds. The models are ONNX for brevity."""

import time

import numpy as np
import pytest
from onnx_graphs import BACKENDS, floats, model, node

import falconet


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def pool(kind, outputs="y"):
    return [node(kind, "x", outputs, kernel_shape=[700, 700])], {"x": ones(1, 1, 1400, 1400)}, {}


def convolution(channels, groups, side):
    weights = ones(channels, channels // groups, side, side)
    return [node("Conv", "x w", group=groups)], {"x": ones(1, channels, 1200, 1200)}, {"w": weights}


def non_max_suppression():
    """No box overlaps another, so each is compared with all before it."""
    left = 2 * np.arange(300_000, dtype=np.float32)
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 1], -1)[None]
    feed = {"boxes": boxes, "scores": ones(1, 1, len(left))}
    return [node("NonMaxSuppression", "boxes scores most")], feed, {"most": np.int64([len(left)])}


def sort():
    return [node("TopK", "x k", "y i")], {"x": floats(12_000_000)}, {"k": np.int64([12_000_000])}


def folded_sort():
    nodes = [
        node("Range", "start count step", "numbers"),
        node("Sin", "numbers", "mixed"),
        node("TopK", "mixed k", "sorted i"),
        node("Add", "sorted x"),
    ]
    numbers = dict(zip(["start", "count", "step"], np.float32([0, 12e6, 1]), strict=True))
    return nodes, {"x": ones(1)}, numbers | {"k": np.int64([12_000_000])}


def fourier():
    return [node("DFT", "x", axis=1)], {"x": ones(8, 1_048_583, 2)}, {}


def recurrent():
    weights = {"w": ones(1, 4096, 1), "r": ones(1, 4096, 1024)}
    return [node("LSTM", "x w r", hidden_size=1024)], {"x": ones(10_000, 1, 1)}, weights


def elementwise():
    """Large arguments make each tangent slow, and the chain becomes one Map."""
    nodes = [node("Mul", "x large", "v0")]
    for i in range(4):
        nodes += [node("Tan", f"v{i}", f"t{i}"), node("Mul", f"t{i} large", f"v{i + 1}")]
    nodes.append(node("Tan", "v4"))
    return nodes, {"x": ones(12_000_000, dtype=np.float64)}, {"large": np.float64(1e200)}


def matrix_product():
    return [node("MatMul", "x x")], {"x": ones(6000, 6000)}, {}


CASES = {
    "max pool": lambda: pool("MaxPool"),
    "max pool with indices": lambda: pool("MaxPool", "pooled y"),
    "average pool": lambda: pool("AveragePool"),
    "convolution": lambda: convolution(1, 1, 600),
    "depthwise": lambda: convolution(2, 2, 600),
    "non-max suppression": non_max_suppression,
    "sort": sort,
    "folded sort": folded_sort,
    "fourier": fourier,
    "recurrent": recurrent,
    "elementwise": elementwise,
    "matrix product": matrix_product,
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES)
def test_a_timeout_ends_a_long_step(case, backend):
    nodes, feed, constants = CASES[case]()
    content = model(nodes, feed, **constants).SerializeToString()
    session = falconet.Session(content, backend=backend, threads=1, timeout=0.4)
    # This thread's own time, which a busy machine doesn't stretch.
    start = time.thread_time()
    with pytest.raises(falconet.Error, match="timeout"):
        session.run(feed)
    assert time.thread_time() - start < 1.5


@pytest.mark.parametrize("threads", [1, 2])
def test_steps_that_run_in_pieces_give_whole_results(threads):
    x, rows = floats(1500, 3001), np.random.default_rng(0).integers(1500, size=2000)
    nodes = [
        node("Transpose", "x", "moved"),
        node("Abs", "x", "mapped"),
        node("Gather", "x rows", "gathered"),
        node("ReduceMax", "x axes", "reduced", keepdims=0),
    ]
    proto = model(nodes, {"x": x}, "moved mapped gathered reduced", rows=rows, axes=np.int64([0]))
    for backend in BACKENDS:
        session = falconet.Session(proto.SerializeToString(), backend=backend, threads=threads)
        wanted = [x.T, np.abs(x), x[rows], x.max(0)]
        for found, expected in zip(session.run([x]).values(), wanted, strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(4_200_001, 1), (70_001, 63)])
def test_softmaxes_and_norms_that_check_within_a_row_give_whole_results(shape):
    x = floats(1, *shape)
    nodes = [
        node("Softmax", "x", "shares", axis=1),
        node("MeanVarianceNormalization", "x", "normal", axes=[1]),
    ]
    proto = model(nodes, {"x": x}, "shares normal")
    shares, normal = falconet.Session(proto.SerializeToString()).run([x]).values()
    wide = x.astype(np.float64)
    np.testing.assert_allclose(shares, np.exp(wide) / np.exp(wide).sum(1), rtol=2e-3)
    np.testing.assert_allclose(normal, (wide - wide.mean(1)) / wide.std(1), atol=2e-3)


def test_a_depthwise_window_that_runs_in_pieces_gives_whole_results():
    x, w = np.rint(floats(1, 2, 130, 130)), np.rint(floats(2, 1, 60, 60))
    proto = model([node("Conv", "x w", group=2)], {"x": x}, w=w)
    windows = np.lib.stride_tricks.sliding_window_view(x, (60, 60), (2, 3))
    found = falconet.Session(proto.SerializeToString()).run([x])["y"]
    np.testing.assert_array_equal(found, np.einsum("ncyxij,cij->ncyx", windows, w[:, 0]))


def test_weights_whose_packing_was_cancelled_are_packed_again():
    x, w = ones(1, 3000), np.rint(floats(3000, 3000))
    opened = falconet.Model(model([node("MatMul", "x w")], {"x": x}, w=w).SerializeToString())
    sessions = [falconet.Session(opened, timeout=timeout) for timeout in (0.001, 0)]
    with pytest.raises(falconet.Error, match="timeout"):
        sessions[0].run([x])
    np.testing.assert_array_equal(sessions[1].run([x])["y"], x @ w)
