"""Each layer against NumPy, in float and quantised, on both backends."""

from typing import get_args

import layer_oracles as oracle
import numpy as np
import pytest

import falconet
from falconet import Quantisation, _layer_options

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


IMAGE, VOLUME = (2, 6, 8, 4), (1, 4, 5, 6, 2)
SCALE, SHIFT, MEAN, VARIANCE = normal(4), normal(4), normal(4), np.abs(normal(4)) + 0.5
POINTS = np.int32([[1, 2], [0, 5], [1, 0]])


def call(method, *before, args=(), **options):
    """A layer whose operand comes between `before` and `args`."""
    return lambda b, x, **layer: getattr(b, method)(*before, x, *args, **options, **layer)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "sigmoid": oracle.sigmoid,
    "tanh": np.tanh,
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "silu": lambda x: x * oracle.sigmoid(x),
    "gelu": oracle.gelu,
}
UNARY = {
    **{kind: getattr(np, kind) for kind in "abs sign floor ceil round square exp sin cos".split()},
    "neg": np.negative,
}
OF_POSITIVES = {"sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "log": np.log}
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_div": np.floor_divide,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "squared_difference": lambda a, b: (a - b) ** 2,
}
COMPARISONS = "equal not_equal less less_equal greater greater_equal".split()
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "product": np.prod, "min": np.min, "max": np.max}

# A layer of one operand, and its oracle.
# fmt: off
LAYERS = {
    **{kind: (call("activation", kind), f) for kind, f in ACTIVATIONS.items()},
    **{kind: (call("unary", kind), f) for kind, f in (UNARY | OF_POSITIVES).items()},
    **{f"reduce_{kind}": (call("reduce", kind, args=[[0, -1]]), lambda x, f=f: f(x, (0, -1)))
       for kind, f in REDUCTIONS.items()},
    **{f"pad_{kind}": (call("pad", args=[[0, 1, 2, 0], [0, 3, 0, 1], kind]),
                       lambda x, kind=kind: np.pad(x, [(0, 0), (1, 3), (2, 0), (0, 1)], kind))
       for kind in get_args(_layer_options.PadKind)},
    "pad_value": (call("pad", args=[[1] * 4, [1] * 4], value=1.5),
                  lambda x: np.pad(x, 1, constant_values=1.5)),
    "mean_keeping_axes": (call("reduce", "mean", args=[[1, 2]], keep_axes=True),
                          lambda x: x.mean((1, 2), keepdims=True)),
    "elu_alpha": (call("activation", "elu", alpha=2),
                  lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    "prelu": (call("prelu", args=[SCALE]), lambda x: np.where(x < 0, x * SCALE, x)),
    "clamp": (call("clamp", args=[-1, 2]), lambda x: np.clip(x, -1, 2)),
    "softmax": (call("softmax", args=[1], beta=0.5), lambda x: oracle.softmax(x / 2, 1)),
    "log_softmax": (call("log_softmax", beta=2), lambda x: np.log(oracle.softmax(2 * x, -1))),
    "batch_norm": (call("batch_norm", args=[SCALE, SHIFT, MEAN, VARIANCE], epsilon=0.1),
                   lambda x: (x - MEAN) / np.sqrt(VARIANCE + 0.1) * SCALE + SHIFT),
    "instance_norm": (call("instance_norm", args=[SCALE, SHIFT], epsilon=0.1),
                      lambda x: oracle.normalise(x, (1, 2), 0.1) * SCALE + SHIFT),
    "l2_norm": (call("l2_norm"), lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)),
    "local_response_norm": (call("local_response_norm", radius=1, bias=2, alpha=0.3, beta=0.75),
                            lambda x: oracle.local_response_norm(x, 1, 2, 0.3, 0.75)),
    "pool_max": (call("pool", "max", args=[2]),
                 lambda x: oracle.pool(np.max, x, [2, 2], [2, 2], [0, 0], [0, 0])),
    "pool_same": (call("pool", "average", args=[3], strides=2, padding="same"),
                  lambda x: oracle.pool(np.nanmean, x, [3, 3], [2, 2], [0, 0], [1, 1])),
    "pool_counting": (call("pool", "average", args=[[3, 2]], padding=[1, 0], count_padding=True),
                      lambda x: oracle.pool(np.mean, x, [3, 2], [3, 2], [1, 0], [1, 0], 0)),
    "pool_ceil": (call("pool", "average", args=[3], strides=2, ceil=True),
                  lambda x: oracle.pool(np.nanmean, x, [3, 3], [2, 2], [0, 0], [1, 1])),
    "pool_l2": (call("pool", "l2", args=[2]),
                lambda x: np.sqrt(oracle.pool(np.mean, x * x, [2, 2], [2, 2], [0, 0], [0, 0]))),
    "pool_global": (call("pool", "average"), lambda x: x.mean((1, 2), keepdims=True)),
    "pool_3d": (call("pool", "max", args=[2], strides=1, padding=[1, 0, 0, 0, 0, 1]),
                lambda x: oracle.pool(np.nanmax, x, [2] * 3, [1] * 3, [1, 0, 0], [0, 0, 1])),
    "reshape": (call("reshape", args=[[-1, 16]]), lambda x: x.reshape(-1, 16)),
    "permute": (call("permute", args=[[0, 3, 1, 2]]), lambda x: x.transpose(0, 3, 1, 2)),
    "concat": (lambda b, x, **layer: b.concat([x, b.reverse(x, 1)], -2, **layer),
               lambda x: np.concatenate([x, x[:, ::-1]], -2)),
    "stack": (lambda b, x, **layer: b.stack([x, b.reverse(x, 0)], 1, **layer),
              lambda x: np.stack([x, x[::-1]], 1)),
    "split": (lambda b, x, **layer: b.split(x, 2, [1, 4, 3], **layer)[1], lambda x: x[:, :, 1:5]),
    "slice": (call("slice", args=[[0, -1, 1], [1, 0, 99], [1, -2, 3]]),
              lambda x: x[:1, -1:0:-2, 1::3]),
    "tile": (call("tile", args=[[1, 2, 1, 3]]), lambda x: np.tile(x, [1, 2, 1, 3])),
    "reverse": (call("reverse", args=[[1, -1]]), lambda x: x[:, ::-1, :, ::-1]),
    "broadcast": (call("broadcast", args=[[3, *IMAGE]]), lambda x: np.stack([x] * 3)),
    "channel_shuffle": (call("channel_shuffle", args=[2, 1]), lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    "space_to_batch": (
        call("space_to_batch", args=[[2, 2], [2, 1, 0, 1]]),
        lambda x: oracle.space_to_batch(np.pad(x, [(0, 0), (2, 0), (1, 1), (0, 0)]), 2)),
    "batch_to_space": (
        lambda b, x, **layer: b.batch_to_space(b.reshape(x, [8, 3, 4, 4]), [2, 2], [1, 0], **layer),
        lambda x: oracle.to_space(x.reshape(8, 3, 4, 4), 2, 0)[:, 1:-1]),
    "space_to_depth": (call("space_to_depth", args=[2]), lambda x: oracle.space_to_depth(x, 2)),
    "depth_to_space": (call("depth_to_space", args=[2]), lambda x: oracle.to_space(x, 2, -1)),
    "resize_nearest": (call("resize", "nearest", args=[12, 4]),
                       lambda x: x.repeat(2, 1)[:, :, 1::2]),
    "resize_linear": (call("resize", "linear", args=[12, 4]),
                      lambda x: oracle.resize_linear(x, np.arange(12) / 2 - 0.25, np.r_[0.5:8:2])),
    "resize_corners": (call("resize", "linear", args=[4, 9], align_corners=True),
                       lambda x: oracle.resize_linear(x, np.r_[0:5:4j], np.r_[0:7:9j])),
    "gather": (call("gather", args=[POINTS, 1]), lambda x: x[:, POINTS]),
    "gather_nd": (call("gather_nd", args=[POINTS]), lambda x: x[tuple(POINTS.T)]),
    "scatter_replace": (
        lambda b, x, **layer: b.scatter_nd(x, np.int64([[1]]), b.slice(x, 0, 1), **layer),
        lambda x: x[[0, 0]]),
    **{f"scatter_{kind}": (
        lambda b, x, kind=kind, **layer: b.scatter_nd(x, np.int64([[1], [1]]), x, kind, **layer),
        lambda x, kind=kind: oracle.scatter(ARITHMETIC[kind], x, [1, 1], x))
       for kind in ("add", "mul", "min", "max")},
}

# A layer with weights and a bias, its oracle, and the shapes of its input and weights.
CONTRACTIONS = {
    "conv_1d": (call("conv", padding=2), (2, 9, 3), (5, 3, 3),
                lambda *a: oracle.conv(*a, [1], [1], [2], [2])),
    "conv_same": (call("conv", strides=2, padding="same"), IMAGE, (5, 3, 2, 4),
                  lambda *a: oracle.conv(*a, [2, 2], [1, 1], [0, 0], [1, 0])),
    "conv_grouped": (call("conv", dilations=[2, 1], padding=[1, 0, 2, 1], groups=2), IMAGE,
                     (6, 3, 3, 2), lambda *a: oracle.conv(*a, [1, 1], [2, 1], [1, 0], [2, 1], 2)),
    "conv_3d": (call("conv", strides=[1, 2, 1]), VOLUME, (3, 2, 3, 2, 2),
                lambda *a: oracle.conv(*a, [1, 2, 1], [1] * 3, [0] * 3, [0] * 3)),
    "depthwise_conv": (
        call("depthwise_conv", padding=1), IMAGE, (1, 3, 2, 8),
        lambda x, w, b: oracle.conv(x, w.transpose(3, 1, 2, 0), b, *[[1, 1]] * 4, groups=4)),
    "conv_transpose": (call("conv_transpose", strides=2, padding=1), IMAGE, (3, 4, 4, 4),
                       lambda *a: oracle.conv_transpose(*a, 2, 1, 1)),
    "conv_transpose_same": (call("conv_transpose", strides=2, padding="same"), IMAGE, (3, 3, 3, 4),
                            lambda *a: oracle.conv_transpose(*a, 2, 0, 1)),
    "fully_connected": (call("fully_connected"), (2, 3, 7), (5, 7), lambda x, w, b: x @ w.T + b),
    "fully_connected_vector": (call("fully_connected"), (7,), (5, 7), lambda x, w, b: w @ x + b),
}
# fmt: on


@pytest.fixture(params=["cpu", "reference"])
def backend(request):
    return request.param


@pytest.fixture(params=["float32", "int8", "uint8", "int16"])
def dtype(request):
    return np.dtype(request.param)


def covering(values, dtype):
    """A TensorInfo of this dtype that can hold the values."""
    if dtype.kind == "f":
        return falconet.TensorInfo("", None, dtype)
    low, high, limits = min(values.min(), 0), max(values.max(), 0), np.iinfo(dtype)
    scale = float(np.float32((high - low) / (limits.max - limits.min)))
    return falconet.TensorInfo(
        "", None, dtype, Quantisation((scale,), (round(limits.min - low / scale),))
    )


def check(layer, function, arrays, dtype, backend):
    """Holds a layer to its function of the real numbers that its inputs stand for."""
    infos = [covering(x, dtype) for x in arrays]
    given = [falconet.quantise(x, info) for x, info in zip(arrays, infos, strict=True)]
    reals = [falconet.dequantise(x, info) for x, info in zip(given, infos, strict=True)]
    expected = function(*(x.astype(np.float64) for x in reals))
    builder = falconet.Builder()
    symbols = [
        builder.input(f"x{i}", dtype, x.shape, info.quantisation)
        for i, (x, info) in enumerate(zip(arrays, infos, strict=True))
    ]
    is_real = expected.dtype.kind == "f"
    result = covering(expected, dtype).quantisation if is_real else None
    builder.output("y", layer(builder, *symbols, quantisation=result))
    session = falconet.Session(builder.build(), backend=backend)
    y = session.run(given)["y"]
    assert session.outputs[0].shape == y.shape == expected.shape
    assert session.outputs[0].dtype == y.dtype == (dtype if is_real else expected.dtype)
    # Rounding the result costs half a step. Resize also rounds in its input's units.
    steps = result.scales[0] + infos[0].quantisation.scales[0] * 0.5 if result else 0
    actual = falconet.dequantise(y, session.outputs[0])
    np.testing.assert_allclose(actual.astype(float), expected, rtol=2e-5, atol=2e-5 + steps)


@pytest.fixture(autouse=True)
def seeded():
    rng.bit_generator.state = np.random.default_rng(1).bit_generator.state


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, dtype, backend):
    x = normal(*(VOLUME if name.endswith("3d") else IMAGE)) * (3 if name in ACTIVATIONS else 1)
    check(*LAYERS[name], [np.abs(x) + 0.5 if name in OF_POSITIVES else x], dtype, backend)


@pytest.mark.parametrize("kind", ARITHMETIC)
def test_arithmetic(kind, dtype, backend):
    arrays = [np.abs(normal(3, 1, 5)) + 0.5, normal(4, 5)]
    arrays[1] += np.sign(arrays[1]) * 0.5
    check(lambda b, *x, **k: b.binary(kind, *x, **k), ARITHMETIC[kind], arrays, dtype, backend)


@pytest.mark.parametrize("kind", COMPARISONS)
def test_comparison(kind, dtype, backend):
    arrays = [np.float32([[-1], [0], [2]]), np.float32([-1, 0, 1, 2])]
    check(lambda b, *x, **k: b.binary(kind, *x, **k), getattr(np, kind), arrays, dtype, backend)


@pytest.mark.parametrize("kind", ["min", "max"])
def test_arg_reduction(kind, dtype, backend):
    layer, function = call("reduce", f"arg_{kind}", args=[1]), getattr(np, f"arg{kind}")
    check(layer, lambda x: function(x, 1), [normal(*IMAGE).round()], dtype, backend)


@pytest.mark.parametrize("transposed", [False, True])
def test_matmul(transposed, dtype, backend):
    def layer(b, *x, **layer):
        return b.matmul(*x, transpose_a=transposed, transpose_b=transposed, **layer)

    def turn(x):
        return x.swapaxes(-1, -2) if transposed else x

    arrays = [turn(normal(2, 1, 3, 6)), turn(normal(4, 6, 5))]
    check(layer, lambda a, b: turn(a) @ turn(b), arrays, dtype, backend)


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_contraction(name, dtype, backend):
    layer, x_shape, w_shape, function = CONTRACTIONS[name]
    x, axis = normal(*x_shape), 3 if name == "depthwise_conv" else 0
    weights, bias, quantisation = normal(*w_shape), normal(w_shape[axis]), None
    real_weights, real_bias = weights, bias
    if dtype.kind != "f":
        scales = np.float32(rng.uniform(0.02, 0.04, len(bias)))
        quantisation = Quantisation(tuple(scales), (0,) * len(bias), axis)
        info = falconet.TensorInfo("", None, np.dtype(np.int8), quantisation)
        weights = falconet.quantise(weights, info)
        units = scales.astype(float) * covering(x, dtype).quantisation.scales[0]
        bias = np.int32(bias / units)
        real_weights, real_bias = falconet.dequantise(weights, info), bias * units

    def with_weights(b, x, **options):
        return layer(b, x, weights=b.weights(weights, quantisation), bias=bias, **options)

    check(with_weights, lambda x: function(x, real_weights, real_bias), [x], dtype, backend)


def evaluate(layer, x, backend):
    builder = falconet.Builder()
    builder.output("y", layer(builder, builder.input("x", x.dtype, x.shape)))
    return falconet.Session(builder.build(), backend=backend).run([x])["y"]


def test_logic(backend):
    x, other = np.array([False, False, True, True]), np.array([False, True, False, True])
    for kind in ("logical_and", "logical_or"):
        y = evaluate(call("binary", kind, args=[other]), x, backend)
        np.testing.assert_array_equal(y, getattr(np, kind)(x, other), strict=True)
    np.testing.assert_array_equal(evaluate(call("unary", "logical_not"), x, backend), ~x)


def test_cast_truncates_and_saturates(backend):
    y = evaluate(call("cast", args=["int8"]), np.float32([-1.9, 2.7, 300]), backend)
    np.testing.assert_array_equal(y, np.int8([-1, 2, 127]), strict=True)


def test_fill(backend):
    y = evaluate(
        lambda b, x: b.binary("add", x, b.fill("int32", [2, 2], 7)), np.int32([1, 2]), backend
    )
    np.testing.assert_array_equal(y, np.int32([[8, 9], [8, 9]]), strict=True)


def test_quantise_and_dequantise(backend):
    x, halves = np.float32([-99, 0.25, 0.75, 1, 99]), Quantisation((0.5,), (3,))
    quantise = call("quantise", args=["int8", halves])
    np.testing.assert_array_equal(evaluate(quantise, x, backend), [-128, 3, 5, 5, 127])

    def round_trip(b, x):
        return b.dequantise(b.quantise(quantise(b, x), "uint8", Quantisation((1.0,), (10,))))

    np.testing.assert_array_equal(evaluate(round_trip, x, backend), [-10, 0, 1, 1, 62])


def test_every_kind_is_tested():
    def kinds(name):
        return set(get_args(getattr(_layer_options, name)))

    assert kinds("ActivationKind") == ACTIVATIONS.keys()
    assert kinds("UnaryKind") == {*UNARY, *OF_POSITIVES, "logical_not"}
    assert kinds("BinaryKind") == {*ARITHMETIC, *COMPARISONS, "logical_and", "logical_or"}
    assert kinds("ReduceKind") == {*REDUCTIONS, "arg_min", "arg_max"}
