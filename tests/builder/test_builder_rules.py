"""What holds for every layer: open shapes, quantisation, errors and pickling."""

import pickle

import numpy as np
import pytest

import falconet
from falconet import Quantisation

HALVES = Quantisation((0.5,), (1,))


@pytest.fixture
def builder():
    return falconet.Builder()


def run(builder, y, *inputs):
    builder.output("y", y)
    return falconet.Session(builder.build()).run(inputs)["y"]


def test_open_dimensions_are_followed_through_layers(builder):
    x = builder.input("x", "float32", [-1, -1, 9, 2])
    y = builder.conv(x, np.ones((4, 3, 3, 2), np.float32), strides=2)
    assert builder.info(y).shape == (-1, -1, 4, 4)
    builder.output("y", builder.reduce("max", y, 1))
    session = falconet.Session(builder.build())
    assert session.outputs[0].shape == (-1, 4, 4)
    for batch, height in ((1, 3), (5, 20)):
        y = session.run([np.ones((batch, height, 9, 2), np.float32)])["y"]
        np.testing.assert_array_equal(y, np.full((batch, 4, 4), 18))


@pytest.mark.parametrize(
    ("layer", "shape", "names"),
    [
        (lambda b, x: b.activation("relu", x), (-1, -1, 2), ("n", "t", "")),
        (lambda b, x: b.concat([x, x], 1), (-1, -1, 2), ("n", "2*t", "")),
        (lambda b, x: b.reshape(x, [-1, 2]), (-1, 2), ("n*t", "")),
        (lambda b, x: b.conv(x, np.ones((5, 3, 2), "f")), (-1, -1, 5), ("n", "t - 2", "")),
        (lambda b, x: b.pool("max", x), (-1, 1, 2), ("n", "", "")),
        # These have the same extent for all small inputs, or for all large ones.
        (
            lambda b, x: b.pool("max", x, 100, padding="same"),
            (-1, -1, 2),
            ("n", "((t + 99) / 100)", ""),
        ),
        (lambda b, x: b.pool("max", x, 5000, padding="same"), (-1, -1, 2), ("n", "", "")),
        (lambda b, x: b.slice(x, [0], [3]), (-1, -1, 2), ("", "t", "")),
        (lambda b, x: b.slice(x, [0], [50_000]), (-1, -1, 2), ("", "t", "")),
    ],
)
def test_open_dimensions_are_named_by_their_formulas(builder, layer, shape, names):
    info = builder.info(layer(builder, builder.input("x", "float32", ["n", "t", 2])))
    assert (info.shape, info.dimension_names) == (shape, names)


def test_dimensions_of_two_names_may_broadcast(builder):
    a, b, c = (builder.input(x, "float32", [n, 4]) for x, n in zip("abc", "nnm", strict=True))
    assert builder.info(builder.binary("add", a, b)).dimension_names == ("n", "")
    mixed = builder.info(builder.binary("add", a, c))
    assert (mixed.shape, mixed.dimension_names) == ((-1, 4), ("", ""))


@pytest.mark.parametrize("kind", ["max", "average", "l2"])
def test_global_pooling_of_open_dimensions(builder, kind):
    builder.output("y", builder.pool(kind, builder.input("x", "float32", ["n", "h", "w", 3])))
    model = pickle.loads(pickle.dumps(builder.build()))
    assert model.inputs[0].dimension_names == ("n", "h", "w", "")
    session = falconet.Session(model)
    for shape in ((1, 1, 1, 3), (2, 5, 4, 3), (3, 2, 7, 3)):
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        expected = {
            "max": x.max((1, 2)),
            "average": x.mean((1, 2)),
            "l2": (x * x).mean((1, 2)) ** 0.5,
        }
        np.testing.assert_allclose(session.run([x])["y"], expected[kind][:, None, None], atol=1e-5)


def test_a_layer_may_need_an_extent_that_was_never_tried(builder):
    frames = builder.reshape(builder.input("x", "float32", [-1]), [-1, 11], name="framing")
    assert builder.info(frames).shape is None
    assert run(builder, builder.unary("neg", frames), np.ones(22, np.float32)).shape == (2, 11)
    with pytest.raises(falconet.Error, match="framing"):
        falconet.Session(builder.build()).run([np.ones(15, np.float32)])


def test_a_wrong_layer_is_refused_by_name_and_leaves_the_builder_usable(builder):
    x = builder.input("x", "float32", [1, 3])
    with pytest.raises(falconet.Error, match=r"'head'.*\[1, 3\].*\[2, 4\]") as caught:
        builder.fully_connected(x, np.ones((2, 4), np.float32), name="head")
    assert caught.value.kind == "invalid_argument"
    assert run(builder, builder.unary("neg", x), [[1, 2, 3]]).tolist() == [[-1, -2, -3]]


def test_movement_keeps_its_operands_quantisation(builder):
    x = builder.input("x", "int8", [2], HALVES)
    y = builder.activation("relu", builder.pad(builder.reverse(x, 0), 1, 0))
    assert builder.info(y).quantisation == HALVES
    assert run(builder, y, np.int8([-5, 7])).tolist() == [1, 7, 1]


def test_float_inputs_take_quantised_weights(builder):
    x = builder.input("x", "float32", [1, 2])
    y = builder.fully_connected(x, builder.weights(np.int8([[3, -1]]), HALVES))
    assert run(builder, y, [[0.25, 2]]).tolist() == [[-1.75]]


def test_weights_are_copied_and_a_built_model_stays_as_it_is(builder):
    weights = np.float32([1, 2, 3, 4]).astype(">f4")[::2]
    builder.output("y", builder.binary("add", builder.input("x", "float32", [2]), weights))
    model = builder.build()
    weights[:] = 0
    builder.output("later", weights)
    for each in (model, pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))):
        outputs = falconet.Session(each).run([[10, 20]])
        assert {name: y.tolist() for name, y in outputs.items()} == {"y": [11, 23]}


def foreign():
    return falconet.Builder().input("x", "float32", [1])


ONES = np.ones((1, 1, 1, 1), np.float32)
MISTAKES = {
    "another Builder": lambda b, x, q: b.unary("abs", foreign()),
    "name of its own": lambda b, x, q: b.input("x", "float32", [1]),
    "no outputs": lambda b, x, q: b.build(),
    "write -1": lambda b, x, q: b.input("open", "float32", [None]),
    "input 'minus'": lambda b, x, q: b.input("minus", "float32", [-2]),
    "no tensors of complex128": lambda b, x, q: b.weights(np.complex128(1)),
    "one of relu, relu6": lambda b, x, q: b.activation("ReLu", x),
    "takes no `alpha`": lambda b, x, q: b.activation("tanh", x, alpha=2),
    "give the result's `quantisation`": lambda b, x, q: b.binary("add", q, q),
    "isn't quantised": lambda b, x, q: b.unary("abs", x, quantisation=HALVES),
    "takes no `quantisation`": lambda b, x, q: b.binary("less", q, q, quantisation=HALVES),
    "must be positive": lambda b, x, q: b.quantise(x, "int8", Quantisation((0.0,), (0,))),
    "outside int8": lambda b, x, q: b.quantise(x, "int8", Quantisation((1.0,), (200,))),
    "only integers": lambda b, x, q: b.weights(ONES, HALVES),
    "1 or 2 numbers": lambda b, x, q: b.conv(x, ONES, strides=[1, 1, 1]),
    "stride": lambda b, x, q: b.conv(x, ONES, strides=0, padding="same"),
    '"same" or "valid"': lambda b, x, q: b.conv(x, ONES, padding="full"),
    "spatial axes": lambda b, x, q: b.pool("max", q),
    "left out": lambda b, x, q: b.concat([], 0),
    "cast it first": lambda b, x, q: b.concat([x, ONES.astype(np.float64)], 0),
    "needs booleans": lambda b, x, q: b.binary("logical_or", x, x),
    "don't make 0 groups": lambda b, x, q: b.channel_shuffle(x, 0),
    "out of order": lambda b, x, q: b.clamp(x, 1, 0),
    "is tanh, sigmoid": lambda b, x, q: b.lstm(x, ONES, ONES, activation="gelu"),
    "must have rank 2 or 3": lambda b, x, q: b.lstm(x, ONES, ONES),
    "the boxes must be": lambda b, x, q: b.detection_post_process(x, x, x, classes=1),
    "axis 4": lambda b, x, q: b.softmax(x, 4),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(builder, message):
    x, q = builder.input("x", "float32", [1, 1, 1, 1]), builder.input("q", "int8", [2], HALVES)
    with pytest.raises(falconet.Error, match=message):
        MISTAKES[message](builder, x, q)


def test_a_misspelt_option_is_refused(builder):
    with pytest.raises(TypeError, match="stride"):
        builder.conv(ONES, ONES, stride=2)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_python_number_takes_the_dtype_of_the_other_operand(builder, dtype):
    x = builder.input("x", dtype, [2])
    y = run(builder, builder.binary("sub", 10, builder.binary("mul", x, 2)), [1, -2])
    assert (y.dtype, y.tolist()) == (dtype, [8, 14])


def test_a_fraction_suits_floats_and_quantised_numbers_but_not_integers(builder):
    other = falconet.Builder()
    with pytest.raises(falconet.Error, match="int32 and float64"):
        other.binary("mul", other.input("i", "int32", [1]), 0.5)
    q = builder.quantise(builder.prelu(builder.input("x", "f4", [2]), 0.25), "int8", HALVES)
    y = builder.dequantise(builder.binary("add", q, 1.5, quantisation=HALVES))
    assert run(builder, y, [-4, 2]).tolist() == [0.5, 3.5]
