"""TFLite's LSTMs, RNNs and SVDF against LiteRT, over several runs so that the state counts."""

from functools import partial

import numpy as np
import pytest
from tflite_graphs import (
    BACKENDS,
    Peer,
    Tensor,
    agree,
    assert_same,
    constant,
    fed,
    gives,
    graph,
    model,
    op,
    open_session,
    refused,
    variable,
)

import falconet
import falconet.compat.litert

BATCH, TIME, FEATURES, CELLS, PROJECTED = 2, 4, 5, 7, 3
RELU, RELU6, TANH = 1, 3, 4
X_SCALE, H_SCALE, HIDDEN_SCALE = 1 / 64, 1 / 127, 1 / 120
VARIANTS = [
    "plain",
    "clip",
    "coupled",
    "peephole",
    "norm",
    "projection",
    "coupled peephole norm projection clip",
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def reals(rng, *shape):
    return np.float32(rng.uniform(-0.6, 0.6, shape))


def quantised(values, dtype=np.int8, scale=None):
    """Symmetric. By default the scale is the one that fills the type."""
    scale = scale or float(np.abs(values).max()) / np.iinfo(dtype).max
    return constant(np.rint(values / scale).astype(dtype), scale)


def dequantised(x):
    return constant(np.float32(x.contents * x.scale)) if x and x.scale else x


def weights(rng, kind, *shape):
    return constant(reals(rng, *shape)) if kind == "float" else quantised(reals(rng, *shape))


def tolerance(kind):
    """LiteRT's hybrid kernels also quantise x and h, which costs about 1% of their range."""
    return {"float": {"atol": 2e-5}, "hybrid": {"atol": 0.03}, "int8": {"steps": 3}}[kind]


def frames(rng, x, count=3):
    if x.dtype == np.float32:
        return [np.float32(rng.uniform(-2, 2, x.shape)) for _ in range(count)]
    limits = np.iinfo(x.dtype)
    return [rng.integers(limits.min, limits.max, x.shape, x.dtype, True) for _ in range(count)]


def agree_over_runs(rng, operator, **tolerances):
    main = graph(operator)
    agree(model(main), *zip(*(frames(rng, x) for x in main.inputs), strict=True), **tolerances)


def source(kind, *shape):
    if kind == "int8":
        return fed(np.zeros(shape, np.int8), X_SCALE, 5)
    return fed(np.zeros(shape, np.float32))


def sequence_shape(time_major, features=FEATURES, time=TIME):
    return (time, BATCH, features) if time_major else (BATCH, time, features)


def lstm_operands(rng, kind, variant, features=FEATURES):
    """The 17 parameters of one direction, its two states, and its layer norm."""
    is_integer, projects = kind == "int8", "projection" in variant
    outputs = PROJECTED if projects else CELLS

    def each_gate(make, is_present=True, count=4):
        first = "coupled" in variant
        return [make(gate) if is_present and gate >= first else None for gate in range(count)]

    def vector(dtype, scale=None, size=CELLS):
        values = reals(rng, size)
        return quantised(values, dtype, scale) if is_integer else constant(values)

    def peephole(_):
        return vector(np.int16) if is_integer else weights(rng, kind, CELLS)

    def bias(gate):
        unit = is_integer and (
            norms[gate].scale / 1024 if norms[gate] else inputs[gate].scale * X_SCALE
        )
        return vector(np.int32, unit)

    inputs = each_gate(lambda _: weights(rng, kind, CELLS, features))
    norms = each_gate(lambda _: vector(np.int16), "norm" in variant)
    parameters = inputs + each_gate(lambda _: weights(rng, kind, CELLS, outputs))
    parameters += each_gate(peephole, "peephole" in variant, 3) + each_gate(bias)
    if projects:
        projection = weights(rng, kind, outputs, CELLS)
        unit = is_integer and projection.scale * HIDDEN_SCALE
        parameters += [projection, vector(np.int32, unit, outputs)]
    else:
        parameters += [None, None]
    h = (np.int8, H_SCALE, -2) if is_integer else (np.float32,)
    c = (np.int16, 2.0**-11) if is_integer else (np.float32,)
    states = [variable(h[0], (BATCH, outputs), *h[1:]), variable(c[0], (BATCH, CELLS), *c[1:])]
    return parameters, states, norms


def lstm(rng, name, kind, variant, shape, activation=TANH, **options):
    parameters, states, norms = lstm_operands(rng, kind, variant)
    h, intermediates = states[0], []
    if kind == "int8":
        hidden = (HIDDEN_SCALE, 1) if "projection" in variant else (h.scale, h.zero)
        intermediates = [Tensor(np.int16, (), 2.0**-12) for _ in range(4)]
        intermediates.append(Tensor(np.int8, (), *hidden))
    if "clip" in variant:
        options |= {"cellClip": 0.5, "projClip": 0.4}
    return op(
        name,
        [source(kind, *shape), *parameters, *states, *norms],
        Tensor(h.dtype, (), h.scale, h.zero),
        intermediates=intermediates,
        fusedActivationFunction=activation,
        **options,
    )


sequence_lstm = partial(lstm, name="UNIDIRECTIONAL_SEQUENCE_LSTM")


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_lstm(rng, variant, kind):
    agree_over_runs(rng, lstm(rng, "LSTM", kind, variant, (BATCH, FEATURES)), **tolerance(kind))


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_sequence_lstm(rng, variant, kind, time_major):
    shape = sequence_shape(time_major)
    layer = sequence_lstm(rng, kind=kind, variant=variant, shape=shape, timeMajor=time_major)
    agree_over_runs(rng, layer, **tolerance(kind))


# Without an activation, LiteRT's output takes the cell gate in place of the cell state.
@pytest.mark.parametrize("activation", [RELU, RELU6])
def test_lstm_activations(rng, activation):
    agree_over_runs(rng, lstm(rng, "LSTM", "float", "plain", (BATCH, FEATURES), activation))


def test_lstm_with_diagonal_recurrent_weights(rng):
    shape = sequence_shape(False)
    layer = sequence_lstm(
        rng, kind="float", variant="plain", shape=shape, diagonalRecurrentTensors=True
    )
    layer.inputs[5:9] = [constant(reals(rng, CELLS)) for _ in range(4)]
    agree_over_runs(rng, layer)


def test_an_integer_lstm_saturates_the_inputs_share_of_a_gate(rng):
    layer = sequence_lstm(rng, kind="int8", variant="plain", shape=sequence_shape(False))
    for tensor in [*layer.inputs[1:9], *layer.inputs[12:16]]:
        tensor.scale *= 12
    main = graph(layer)
    [x] = frames(rng, main.inputs[0], 1)
    [expected] = Peer(model(main)).run([x])
    # Such steep gates magnify each rounding, so only the first step can be held closely.
    [actual] = open_session(model(main)).run([x]).values()
    assert_same([actual[:, 0]], [expected[:, 0]], steps=2)
    assert np.mean(np.abs(actual.astype(int) - expected)) < 1


def test_an_lstm_on_int16_follows_the_float_one(rng):
    """LiteRT has no such kernel, so it runs the numbers that the integers stand for."""
    layer = sequence_lstm(rng, kind="int8", variant="plain", shape=sequence_shape(False))
    x_scale, h_scale = X_SCALE / 256, 2.0**-15
    layer.inputs[0] = x = fed(np.zeros(layer.inputs[0].shape, np.int16), x_scale)
    layer.inputs[12:16] = [
        constant(bias.contents.astype(np.int64) * 256, bias.scale / 256)
        for bias in layer.inputs[12:16]
    ]
    layer.inputs[18] = variable(np.int16, (BATCH, CELLS), h_scale)
    layer.outputs, layer.intermediates = [Tensor(np.int16, (), h_scale)], []

    plain = sequence_lstm(rng, kind="float", variant="plain", shape=x.shape)
    for i, tensor in enumerate(layer.inputs):
        if tensor and tensor.contents is not None:
            plain.inputs[i] = dequantised(tensor)
    peer, feeds = Peer(model(graph(plain))), frames(rng, x)
    results = [peer.run([np.float32(frame * x_scale)])[0] for frame in feeds]
    expected = [[np.int16(np.rint(y / h_scale))] for y in results]
    # The cell's step is 16 of the output's.
    gives(model(graph(layer)), [[frame] for frame in feeds], expected, steps=32)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["float", "int8"])
@pytest.mark.parametrize("variant", ["plain", VARIANTS[-1]])
def test_two_runs_equal_one_of_twice_the_length(rng, variant, kind, backend):
    layer = sequence_lstm(rng, kind=kind, variant=variant, shape=sequence_shape(False))
    layer.inputs[0].fields["shapeSignature"] = [BATCH, -1, FEATURES]
    session = open_session(model(graph(layer)), backend=backend)
    first, second = frames(rng, layer.inputs[0], 2)
    parts = [y for x in (first, first[:, :0], second) for y in session.run([x]).values()]
    session.reset()
    whole = session.run([np.concatenate([first, second], 1)]).values()
    assert_same(whole, [np.concatenate(parts, 1)], atol=1e-6)


def test_a_resizable_lstm_takes_another_length_but_its_state_fixes_the_batch(rng):
    layer = sequence_lstm(rng, kind="float", variant="plain", shape=sequence_shape(False))
    content, x = model(graph(layer)), reals(rng, BATCH, TIME + 3, FEATURES)
    resizable = falconet.Model(content, resizable=True)
    gives(resizable, [[x]], [Peer(content).run([x])])
    refused(resizable, "batch is fixed", [x[:1]])


def test_the_stand_in_for_litert_clears_variable_tensors_when_it_resizes(rng):
    layer = sequence_lstm(rng, kind="float", variant="plain", shape=sequence_shape(False))
    content = model(graph(layer))
    ours, theirs = Peer(content), Peer(content)
    ours.interpreter = falconet.compat.litert.Interpreter(model_content=content)
    for time in (TIME, TIME + 2, 1):
        feed = [reals(rng, BATCH, time, FEATURES)]
        assert_same(ours.run(feed), theirs.run(feed))


@pytest.mark.parametrize("name", ["LSTM", "RNN", "SVDF"])
def test_the_zero_point_of_uint8_weights_counts(rng, name):
    x, bias = source("float", BATCH, FEATURES), reals(rng, CELLS)
    first, second = weights(rng, "hybrid", CELLS, FEATURES), weights(rng, "hybrid", CELLS, CELLS)
    state = variable(np.float32, (BATCH, CELLS * (CELLS if name == "SVDF" else 1)))
    if name == "LSTM":
        layer = lstm(rng, name, "hybrid", VARIANTS[-1], x.shape)
    else:
        options = {"rank": 1} if name == "SVDF" else {"fusedActivationFunction": TANH}
        layer = op(name, [x, first, second, bias, state], Tensor(), **options)
    symmetric, feeds = layer.inputs, [[frame] for frame in frames(rng, x)]
    layer.inputs = [dequantised(tensor) for tensor in symmetric]
    peer = Peer(model(graph(layer)))
    layer.inputs = [
        constant(np.uint8(w.contents + np.int32(127)), w.scale, 127) if w and w.scale else w
        for w in symmetric
    ]
    gives(model(graph(layer)), feeds, [peer.run(feed) for feed in feeds], atol=2e-5)


@pytest.mark.parametrize("is_quantised", [False, True])
def test_basic_lstm(rng, is_quantised):
    matrix, bias = reals(rng, 4 * CELLS, FEATURES + CELLS), reals(rng, 4 * CELLS)
    state_shape = (BATCH, CELLS)
    if is_quantised:
        h, c = (np.uint8, 1 / 128, 128), (np.int16, 2.0**-11, 0)
        matrix = constant(np.uint8(np.rint(matrix * 200) + 125), 1 / 200, 125)
        bias = quantised(bias, np.int32, 1 / 200 / 128)
    else:
        h = c = (np.float32, None, 0)
    x = fed(np.zeros((BATCH, FEATURES), h[0]), *h[1:])
    old_h, old_c = (variable(kind[0], state_shape, *kind[1:]) for kind in (h, c))
    gates = (np.int16, 2.0**-12, 0) if is_quantised else c
    outputs = [Tensor(kind[0], (), *kind[1:]) for kind in (h, c, h, gates)]
    layer = op(
        "LSTM", [x, old_h, matrix, bias, old_c], outputs, fusedActivationFunction=TANH, kernelType=1
    )
    content, feeds = model(graph(layer, outputs=outputs[:1])), frames(rng, x, 4)
    peer = Peer(content)
    # LiteRT leaves these two inputs uninitialised.
    peer.interpreter.allocate_tensors()
    for index, value in ((1, np.full(state_shape, h[2], h[0])), (4, np.zeros(state_shape, c[0]))):
        peer.interpreter.set_tensor(index, value)
    gives(content, [[x] for x in feeds], [peer.run([x]) for x in feeds], steps=2)


SECOND_INPUTS = ["none", "weighted", "for_backward"]


def second_input(how, time_major):
    return None if how == "none" else source("float", *sequence_shape(time_major))


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize(("time_major", "merges"), [(False, False), (True, True)])
@pytest.mark.parametrize("second", SECOND_INPUTS)
@pytest.mark.parametrize("variant", ["plain", "coupled peephole projection"])
def test_bidirectional_lstm(rng, variant, second, time_major, merges, kind):
    (forward, forward_states, _), (backward, backward_states, _) = (
        lstm_operands(rng, kind, variant) for _ in range(2)
    )
    second_weights = [
        weights(rng, kind, CELLS, FEATURES) if second == "weighted" and first else None
        for first in forward[:4] + backward[:4]
    ]
    x = source("float", *sequence_shape(time_major))
    inputs = [x, *forward, *backward, *forward_states, *backward_states]
    layer = op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [*inputs, second_input(second, time_major), *second_weights],
        [Tensor() for _ in range(2 - merges)],
        fusedActivationFunction=TANH,
        mergeOutputs=merges,
        timeMajor=time_major,
    )
    agree_over_runs(rng, layer, **tolerance(kind))


def rnn_operands(rng, kind):
    matrices = weights(rng, kind, CELLS, FEATURES), weights(rng, kind, CELLS, CELLS)
    return [*matrices, constant(reals(rng, CELLS)), variable(np.float32, (BATCH, CELLS))]


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize("activation", [RELU, TANH])
def test_rnn(rng, activation, kind):
    inputs = [source("float", BATCH, FEATURES), *rnn_operands(rng, kind)]
    layer = op("RNN", inputs, Tensor(), fusedActivationFunction=activation)
    agree_over_runs(rng, layer, **tolerance(kind))


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize("time_major", [False, True])
def test_sequence_rnn(rng, time_major, kind):
    inputs = [source("float", *sequence_shape(time_major)), *rnn_operands(rng, kind)]
    options = {"fusedActivationFunction": TANH, "timeMajor": time_major}
    layer = op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, Tensor(), **options)
    agree_over_runs(rng, layer, **tolerance(kind))


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("second", SECOND_INPUTS)
def test_bidirectional_rnn(rng, second, time_major, merges, kind):
    """LiteRT always runs its float, time-major kernel, as it has faults in the others.

    Its batch-major ones feed the backward direction from the first input even where there is a
    second one for it, and its hybrid time-major one runs the whole sequence once for each step.
    """
    parameters = [*rnn_operands(rng, kind), *rnn_operands(rng, kind)]
    extra = [weights(rng, kind, CELLS, FEATURES) if second == "weighted" else None for _ in "fb"]

    def layer(time_major, convert):
        x, other = source("float", *sequence_shape(time_major)), second_input(second, time_major)
        inputs = [x, *map(convert, parameters), other, *map(convert, extra)]
        options = {"fusedActivationFunction": TANH, "timeMajor": time_major, "mergeOutputs": merges}
        outputs = [Tensor() for _ in range(2 - merges)]
        return graph(op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, outputs, **options))

    def turned(arrays):
        return [x if time_major else x.swapaxes(0, 1) for x in arrays]

    theirs = layer(True, dequantised)
    peer, feeds = Peer(model(theirs)), [frames(rng, theirs.inputs[0], len(theirs.inputs))] * 2
    expected = [turned(peer.run(feed)) for feed in feeds]
    gives(model(layer(time_major, lambda x: x)), [turned(feed) for feed in feeds], expected)


def svdf(rng, kind, rank, memory=3, units=4):
    filters, state_scale = rank * units, 2.0**-12
    over_time, bias = weights(rng, kind, filters, memory), reals(rng, units)
    state, result = variable(np.float32, (BATCH, memory * filters)), Tensor()
    if kind == "int8":
        over_time = quantised(reals(rng, filters, memory), np.int16, 2.0**-12)
        bias = quantised(bias, np.int32, state_scale * over_time.scale)
        state, result = variable(np.int16, state.shape, state_scale), Tensor(np.int8, (), 0.03, -9)
    inputs = [source(kind, BATCH, FEATURES), weights(rng, kind, filters, FEATURES), over_time]
    return op("SVDF", [*inputs, bias, state], result, rank=rank, fusedActivationFunction=RELU)


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize(("rank", "memory"), [(1, 2), (2, 3), (3, 1)])
def test_svdf(rng, rank, memory, kind):
    agree_over_runs(rng, svdf(rng, kind, rank, memory), **tolerance(kind))


@pytest.mark.parametrize(
    ("position", "replacement", "message"),
    [
        (2, None, "gate 1 are missing"),
        (3, constant(np.ones((CELLS + 1, FEATURES), np.float32)), r"input weights .*\[28, 5\]"),
        (13, None, r"the bias must be .*\[28\]"),
        (18, variable(np.float32, (1, CELLS)), "doesn't suit a batch of 2"),
    ],
)
def test_an_lstm_whose_operands_dont_fit_is_refused(rng, position, replacement, message):
    layer = lstm(rng, "LSTM", "float", "plain", (BATCH, FEATURES))
    layer.inputs[position] = replacement
    refused(model(graph(layer)), message, [layer.inputs[0].example])


@pytest.mark.parametrize("rank", [0, 3])
def test_svdf_needs_a_rank_that_divides_its_filters(rng, rank):
    layer = svdf(rng, "float", 2)
    layer.options["rank"] = rank
    refused(model(graph(layer)), f"filters of rank {rank}", [layer.inputs[0].example])
