"""The Builder's LSTM and detection post-processing, against NumPy."""

import numpy as np
import pytest
from layer_oracles import normalise, sigmoid

import falconet
from falconet import Quantisation, TensorInfo

BATCH, TIME, FEATURES, CELLS = 2, 5, 3, 4
H = TensorInfo("h", None, np.dtype(np.int8), Quantisation((1 / 128,), (0,)))
C = TensorInfo("c", None, np.dtype(np.int16), Quantisation((2.0**-11,), (0,)))
X = TensorInfo("x", None, np.dtype(np.int8), Quantisation((1 / 32,), (5,)))
W = TensorInfo("w", None, np.dtype(np.int8), Quantisation((1 / 64,), (0,)))


def lstm_step(x, h, c, weights, recurrent, bias=0, coupled_gates=False, **rest):
    names = "fgo" if coupled_gates else "ifgo"

    def by_gate(stacked, names=names):
        return dict(zip(names, np.split(stacked, len(names), -1), strict=True))

    sums, biases = by_gate(x @ weights.T + h @ recurrent.T), by_gate(bias + 0 * weights[:, 0])

    def gate(name, cell):
        total = sums[name]
        if "peephole" in rest and name != "g":
            total = total + by_gate(rest["peephole"], names.replace("g", ""))[name] * cell
        if "layer_norm" in rest:
            total = normalise(total, -1, 1e-8) * by_gate(rest["layer_norm"])[name]
        return total + biases[name]

    def clipped(values, option):
        return np.clip(values, -rest.get(option, np.inf), rest.get(option, np.inf))

    activate = {"tanh": np.tanh, "sigmoid": sigmoid}[rest.get("activation", "tanh")]
    forget = sigmoid(gate("f", c))
    admit = 1 - forget if coupled_gates else sigmoid(gate("i", c))
    c = clipped(forget * c + admit * activate(gate("g", c)), "cell_clip")
    h = sigmoid(gate("o", c)) * activate(c)
    if "projection" in rest:
        h = clipped(h @ rest["projection"].T + rest.get("projection_bias", 0), "projection_clip")
    return h, c


def parameters(rng, variant):
    gates, outputs = 4 - ("coupled" in variant), 2 if "projection" in variant else CELLS
    shapes = {"weights": (gates * CELLS, FEATURES), "recurrent": (gates * CELLS, outputs)}
    options = {"coupled_gates": "coupled" in variant}
    if "unbiased" not in variant:
        shapes["bias"] = gates * CELLS
    if "peephole" in variant:
        shapes["peephole"] = (gates - 1) * CELLS
    if "layer_norm" in variant:
        shapes["layer_norm"] = gates * CELLS
    if "projection" in variant:
        shapes |= {"projection": (outputs, CELLS), "projection_bias": outputs}
    if "sigmoid" in variant:
        options["activation"] = "sigmoid"
    if "clip" in variant:
        options |= {"cell_clip": 0.3, "projection_clip": 0.5}
    return options | {k: np.float32(rng.uniform(-1, 1, shape)) for k, shape in shapes.items()}


VARIANTS = [
    "plain",
    "unbiased",
    "sigmoid",
    "coupled",
    "peephole",
    "layer_norm",
    "projection clip",
    "coupled peephole layer_norm projection",
]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_sequence_lstm(variant, time_major, backend):
    rng = np.random.default_rng(0)
    given, x = parameters(rng, variant), rng.standard_normal((TIME, BATCH, FEATURES), np.float32)
    states = [(np.zeros((BATCH, given["recurrent"].shape[1])), np.zeros((BATCH, CELLS)))]
    for frame in x:
        states.append(lstm_step(frame, *states[-1], **given))
    order = (0, 1, 2) if time_major else (1, 0, 2)
    expected = np.stack([h for h, _ in states[1:]]).transpose(order), *states[-1]

    builder = falconet.Builder()
    sequence = builder.input("x", "float32", [-1, -1, FEATURES])
    for name, y in zip("yhc", builder.lstm(sequence, time_major=time_major, **given), strict=True):
        builder.output(name, y)
    outputs = falconet.Session(builder.build(), backend=backend).run([x.transpose(order)])
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_allclose(actual, np.float32(wanted), atol=1e-4, strict=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_quantised_lstm_streamed_and_whole(variant):
    rng = np.random.default_rng(0)
    given = parameters(rng, variant)
    matrices = {k: falconet.quantise(v, W) for k, v in given.items() if np.ndim(v) == 2}
    real = given | {name: falconet.dequantise(w, W) for name, w in matrices.items()}
    x = falconet.quantise(rng.standard_normal((BATCH, TIME, FEATURES)), X)
    shapes = {H: (BATCH, given["recurrent"].shape[1]), C: (BATCH, CELLS)}

    def session(shape):
        builder = falconet.Builder()
        x, h, c = (
            builder.input(info.name, info.dtype, extents, info.quantisation)
            for info, extents in {X: shape, **shapes}.items()
        )
        weights = {name: builder.weights(w, W.quantisation) for name, w in matrices.items()}
        results = builder.lstm(x, h=h, c=c, **given | weights)
        for name, y in zip(("y", "next_h", "next_c"), results, strict=True):
            builder.output(name, y)
        return falconet.Session(builder.build(), state={"h": "next_h", "c": "next_c"})

    stepping, steps = session((BATCH, FEATURES)), []
    h, c = (np.zeros(shape) for shape in shapes.values())
    for frame in x.transpose(1, 0, 2):
        expected = lstm_step(falconet.dequantise(frame, X), h, c, **real)
        y, *states = stepping.run([frame]).values()
        for state, wanted, info in zip(states, expected, (H, C), strict=True):
            assert state.dtype == info.dtype
            np.testing.assert_allclose(state, falconet.quantise(wanted, info), atol=1)
        h, c = map(falconet.dequantise, states, (H, C))
        steps.append(y)
    np.testing.assert_allclose(session(x.shape).run([x])["y"], np.stack(steps, 1), atol=1)


def test_a_quantised_lstm_needs_its_states():
    builder = falconet.Builder()
    x = builder.input("x", "int8", [1, FEATURES], X.quantisation)
    with pytest.raises(falconet.Error, match="`h` and `c`"):
        builder.lstm(x, **parameters(np.random.default_rng(0), "plain"))


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(boxes, scores, limit):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if scores[i] >= 0.3 and all(overlap(boxes[i], boxes[k]) <= 0.4 for k in kept):
            kept.append(i)
    return kept[:limit]


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("per_class", [0, 2])
def test_detection_post_process(per_class, quantised):
    rng = np.random.default_rng(0)
    anchors = np.float32(np.c_[rng.random((12, 2)) * 0.4, np.full((12, 2), 0.5)])
    units = Quantisation((1 / 64,), (128,)), Quantisation((1 / 256,), (0,))
    infos = [TensorInfo(n, None, np.dtype(np.uint8), q) for n, q in zip("bs", units, strict=True)]
    raw = np.uint8(rng.integers(0, 256, (1, 12, 4))), np.uint8(rng.permutation(256)[:48])
    raw = [x.reshape(1, 12, 4) for x in raw]
    real = list(map(falconet.dequantise, raw, infos))

    centres = real[0][0, :, :2] / 10 * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(real[0][0, :, 2:] / 5) * anchors[:, 2:] / 2
    boxes, scores = np.c_[centres - halves, centres + halves], real[1][0, :, 1:]
    if per_class:
        found = [(i, k) for k in range(3) for i in suppress(boxes, scores[:, k], per_class)]
    else:
        found = [(i, scores[i].argmax()) for i in suppress(boxes, scores.max(1), 10)]
    rows, classes = np.transpose(sorted(found, key=lambda at: -scores[at]))
    assert 1 < len(rows) < 10

    builder, inputs = falconet.Builder(), raw if quantised else real
    symbols = [
        builder.input(info.name, x.dtype, x.shape, info.quantisation if quantised else None)
        for x, info in zip(inputs, infos, strict=True)
    ]
    options = {"score_threshold": 0.3, "iou_threshold": 0.4, "detections_per_class": per_class}
    for i, y in enumerate(builder.detection_post_process(*symbols, anchors, classes=3, **options)):
        builder.output(str(i), y)
    *outputs, count = falconet.Session(builder.build()).run(inputs).values()
    assert count.tolist() == [len(rows)]
    for y, wanted in zip(outputs, (boxes[rows], classes, scores[rows, classes]), strict=True):
        assert y.shape[:2] == (1, 10)
        np.testing.assert_allclose(y[0, : len(rows)], wanted, atol=1e-6)
