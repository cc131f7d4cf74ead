"""ONNX's layers against ONNX Runtime, on options that the node tests leave out."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_graphs import agree, assert_same, floats, model, node, peer, refused, run


def single(op, x, outputs="y", opset=18, constants=(), **attributes):
    """One operator on x and constants, of which None is left out."""
    given = {f"c{i}": c for i, c in enumerate(constants) if c is not None}
    names = " ".join(f"c{i}" if c is not None else "_" for i, c in enumerate(constants))
    nodes = [node(op, f"x {names}", outputs, **attributes)]
    return model(nodes, {"x": x}, outputs, opset, **given)


def check(op, x, *constants, outputs="y", opset=18, atol=1e-4, **attributes):
    agree(single(op, x, outputs, opset, constants, **attributes), {"x": x}, atol=atol)


def random_window(seed):
    rng = np.random.default_rng(seed)
    axes = 1 + seed % 3
    kernel = rng.integers(1, 4, axes)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, axes).tolist()}
    if seed % 4 == 0:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        # With longer strides ONNX Runtime pads by a negative amount.
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
    else:
        attributes["dilations"] = rng.integers(1, 3, axes).tolist()
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
    return rng.integers(6, 10, axes).tolist(), attributes


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(seed):
    space, window = random_window(seed)
    groups, kernel = 1 + seed % 2, window["kernel_shape"]
    x, bias = floats(2, 4, *space), floats(6)
    check("Conv", x, floats(6, 4 // groups, *kernel), bias, group=groups, **window)
    extra = [stride - 1 for stride in window["strides"]]
    weights = floats(4, 6 // groups, *kernel)
    check("ConvTranspose", x, weights, bias, group=groups, output_padding=extra, **window)


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("shape", [[8, 9], [7, 10], [9, 11]])
def test_transposed_convolution_to_a_given_shape(auto_pad, shape):
    x, weights = floats(1, 2, 4, 5), floats(2, 3, 3, 3)
    check("ConvTranspose", x, weights, strides=[2, 2], output_shape=shape, auto_pad=auto_pad)


def test_deformable_convolution_with_groups():
    x = floats(2, 4, 6, 7)
    constants = floats(6, 2, 2, 3), floats(2, 24, 3, 5), floats(6), floats(2, 12, 3, 5)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 1]}
    check("DeformConv", x, *constants, opset=19, group=2, offset_group=2, **window)


@pytest.mark.parametrize("seed", range(36))
def test_pooling(seed):
    space, window = random_window(seed)
    x = floats(2, 3, *space)
    window["ceil_mode"] = seed // 4 % 2
    check("MaxPool", x, outputs="y at", storage_order=seed // 8 % 2, **window)
    check("LpPool", x, p=1 + seed // 3 % 3, **window)
    window |= {"count_include_pad": seed // 8 % 2, "opset": 19}
    if window["ceil_mode"] and window["count_include_pad"] and 2 in window.get("dilations", []):
        # ONNX counts the overhang, so it equals zeros in the input. ONNX Runtime doesn't count it.
        proto = single("AveragePool", x, **window)
        before, after = np.reshape(window["pads"], (2, -1))
        padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after + window["strides"], strict=True)])
        plain = single("AveragePool", padded, **window | {"ceil_mode": 0, "pads": None})
        kept = tuple(map(slice, peer(proto).run(None, {"x": x})[0].shape))
        assert_same(run(proto, {"x": x}), [peer(plain).run(None, {"x": padded})[0][kept]])
        del window["dilations"]
    check("AveragePool", x, **window)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pooling(op):
    check(op, floats(2, 3, 5))
    check(op, floats(2, 3, 2, 3, 4))


@pytest.mark.parametrize("c", [(), (1,), (5,), (1, 5), (3, 1), (3, 5)])
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (1.0, 0.5), (-2.0, 3.0)])
def test_gemm(c, alpha, beta):
    x, weights = floats(4, 3), floats(5, 4)
    check("Gemm", x, weights, floats(*c), alpha=alpha, beta=beta, transA=1, transB=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.uint32])
@pytest.mark.parametrize(
    ("a", "b"), [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 5)), ((2, 1, 3, 4), (5, 4, 2))]
)
def test_matmul(dtype, a, b):
    check("MatMul", abs(9 * floats(*a)).astype(dtype), abs(9 * floats(*b)).astype(dtype))


def test_normalisations():
    x = floats(2, 6, 3, 4)
    statistics = [floats(6, seed=i) for i in range(3)] + [floats(6) ** 2]
    check("BatchNormalization", x, *statistics, opset=9, epsilon=0.1)
    check("BatchNormalization", x, *statistics, outputs="y mean variance", training_mode=1)
    each = [floats(6, 3, 4, seed=i) ** 2 for i in range(4)]
    check("BatchNormalization", x, *each, opset=7, spatial=0)
    check("InstanceNormalization", x, *statistics[:2])
    check("GroupNormalization", x, *statistics[:2], opset=21, num_groups=2)
    check("LayerNormalization", x, floats(3, 4), outputs="y mean inverse", axis=2)
    check("SimplifiedLayerNormalization", x, floats(4), outputs="y inverse")
    check("LpNormalization", x, p=1, axis=1)
    check("LRN", x, size=5, alpha=0.5, beta=0.6, bias=2.0)


def test_group_normalisation_before_opset_21_scales_whole_groups():
    x, scale, shift = floats(2, 6, 3), floats(2), floats(2, seed=1)
    old = single("GroupNormalization", x, constants=[scale, shift], num_groups=2)
    spread = [scale.repeat(3), shift.repeat(3)]
    new = single("GroupNormalization", x, opset=21, constants=spread, num_groups=2)
    assert_same(run(old, {"x": x}), ReferenceEvaluator(new).run(None, {"x": x}))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_family_in_each_opset(op, opset):
    check(op, floats(2, 3, 4), opset=opset)
    check(op, floats(2, 3, 4), opset=opset, axis=1)


TRANSFORMS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric".split()
FILTERS = [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}] + [
    {"nearest_mode": rounding} for rounding in ["floor", "ceil", "round_prefer_floor"]
]


@pytest.mark.parametrize(("transform", "options"), list(itertools.product(TRANSFORMS, FILTERS)))
def test_resize(transform, options):
    x, options = floats(1, 2, 10, 7), options | {"coordinate_transformation_mode": transform}
    check("Resize", x, None, np.float32([1, 1, 0.7, 2.5]), opset=19, **options)
    check("Resize", x, None, None, np.int64([1, 2, 1, 16]), opset=19, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_old_opsets(mode):
    x = floats(1, 2, 10, 7)
    check("Upsample", x, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    check("Upsample", x, np.float32([1, 1, 3, 2]), opset=9, mode=mode)
    check("Resize", x, np.float32([1, 1, 0.6, 1.5]), opset=10, mode=mode)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [
    ("RNN", {}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("GRU", {"linear_before_reset": 1, "clip": 0.5}),
    ("LSTM", {}),
    ("LSTM", {"clip": 0.5}),
    ("LSTM", {"input_forget": 1}),
]


def recurrent_weights(op, directions):
    width = 5 * GATES[op]
    return [floats(directions, *shape) / 2 for shape in [(width, 4), (width, 5), (2 * width,)]]


@pytest.mark.parametrize(("op", "options"), CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [6, 6, 6], [2, 6, 1]])
def test_recurrent_layers(op, options, direction, lengths):
    count = 2 if direction == "bidirectional" else 1
    states = [floats(count, 3, 5, seed=i) for i in range(2 if op == "LSTM" else 1)]
    constants = [*recurrent_weights(op, count), lengths and np.int32(lengths), *states]
    outputs = "y h c" if op == "LSTM" else "y h"
    options = options | {"hidden_size": 5, "direction": direction}
    check(op, floats(6, 3, 4), *constants, outputs=outputs, **options)


def test_lstm_with_peepholes_and_other_activations():
    options = {
        "activations": ["HardSigmoid", "leakyrelu", "Softsign", "Sigmoid", "ScaledTanh", "Affine"],
        "activation_alpha": [0.3, 0.1, 0.9, 0.7],
        "activation_beta": [0.4, 1.1, 0.2],
    }
    constants = [*recurrent_weights("LSTM", 2), None, None, None, floats(2, 15)]
    check("LSTM", floats(4, 3, 4), *constants, hidden_size=5, direction="bidirectional", **options)


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "message"),
    [
        ("Conv", [floats(2, 3, 3, 3)], {}, "4 input channels.*take 3"),
        ("Conv", [floats(2, 4, 7, 7)], {}, "too small"),
        ("Conv", [floats(2, 4, 3, 3)], {"strides": [1]}, "'strides' is .1., but needs 2"),
        ("Conv", [floats(2, 4, 3, 3), floats(3)], {}, "2 output channels, but a bias"),
        ("ConvTranspose", [floats(4, 2, 3, 3)], {"group": 0}, "0 groups"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [0, 1]}, "stride 0"),
        ("AveragePool", [], {"kernel_shape": [2]}, "rank 3"),
        ("Resize", [None, np.float32([1, 1, 1e12, 1])], {}, "limit"),
        ("Resize", [None, np.float32([1, 1, np.nan, 1])], {}, "must be positive"),
        ("Resize", [], {}, "scales or sizes"),
        ("LSTM", recurrent_weights("LSTM", 1), {"hidden_size": 5}, "can't run on"),
    ],
)
def test_layers_that_contradict_themselves(op, constants, attributes, message):
    x = floats(1, 4, 5, 5)
    refused(single(op, x, constants=constants, **attributes), message, {"x": x})


@pytest.mark.parametrize(("shift_by", "shift_axis"), [("x", 1), ("x", 0), ("other", 1)])
def test_logarithm_of_a_sum_of_shifted_powers(shift_by, shift_axis):
    """Only a row's own maximum makes it a log-softmax. Other shifts may leave a tiny sum."""
    feed = {"x": 20 * floats(4, 5).clip(-1, 1), "other": 30 + floats(4, 5)}
    nodes = [
        node("ReduceMax", shift_by, "largest", axes=[shift_axis]),
        node("Sub", "x largest", "shifted"),
        node("Exp", "shifted", "powers"),
        node("ReduceSum", "powers", "sum", axes=[1]),
        node("Log", "sum"),
    ]
    agree(model(nodes, feed, opset=11), feed)
