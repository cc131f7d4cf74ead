"""Quantising ONNX files, which ONNX Runtime must open and agree on."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_graphs import declared, floats, graph, node
from quantiser_rig import normal_samples, quantised

import falconet

PICTURES = normal_samples(1, 4, 8, 8)
ROWS = normal_samples(1, 5, 64)


def network(nodes, x, y, opset=18, dtype=np.float32, **constants):
    """`x` and `y` are the shapes of its input and output."""
    made = graph(nodes, [declared("x", dtype, x)], [declared("y", dtype, y)], **constants)
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def convnet():
    nodes = [
        node("Conv", "x w1", "a", pads=[1] * 4, name="first"),
        node("BatchNormalization", "a gamma beta mean variance", "b"),
        node("Relu", "b", "c"),
        node("Conv", "c w2 b2", "d", pads=[1] * 4, group=8),
        node("Clip", "d zero six", "e"),
        node("Add", "c e", "f"),
        node("MaxPool", "f", "g", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "g w3", "h", strides=[2, 2]),
        node("Sigmoid", "h", "i"),
        node("Mul", "h i", "j"),
        node("Concat", "j f", "k", axis=1),
        node("GlobalAveragePool", "k", "l"),
        node("Flatten", "l", "m"),
        node("Gemm", "m w4 b4", "n", transB=1),
        node("Softmax", "n"),
    ]
    weights = {
        "w1": floats(8, 4, 3, 3) / 6,
        "w2": floats(8, 1, 3, 3) / 3,
        "w3": floats(8, 6, 2, 2) / 6,
        "w4": floats(10, 14) / 4,
        "b2": floats(8),
        "b4": floats(10),
        "variance": floats(8, seed=4) ** 2 + 0.5,
        **{name: floats(8, seed=i + 1) for i, name in enumerate(["gamma", "beta", "mean"])},
    }
    bounds = {"zero": np.float32(0), "six": np.float32(6)}
    return network(nodes, ["n", 4, 8, 8], ["n", 10], **weights, **bounds)


def two_matmuls(dtype=np.float32, depth=64):
    nodes = [
        node("MatMul", "x w1", "a"),
        node("Add", "b1 a", "b"),
        node("Tanh", "b", "c"),
        node("Transpose", "w2", "turned"),
        node("MatMul", "c turned"),
    ]
    weights = {"w1": floats(depth, 96) / 8, "b1": floats(96), "w2": floats(20, 96) / 8}
    weights = {name: x.astype(dtype) for name, x in weights.items()}
    return network(nodes, [1, "t", depth], [1, "t", 20], dtype=dtype, **weights)


@pytest.mark.parametrize("ranges", ["minmax", "percentile", "mse"])
def test_a_convnet_becomes_standard_qdq(ranges):
    outcome = quantised(convnet(), PICTURES, ranges=ranges)
    onnx.checker.check_model(outcome.path, full_check=True)
    assert outcome.error < 0.03
    assert outcome.disagreement < 0.01
    assert outcome.report.error == pytest.approx(outcome.error, rel=1e-3)
    assert outcome.report.ranges == ranges
    assert outcome.float_kinds == ["Softmax"]
    assert "BatchNormalization" not in outcome.operators
    assert outcome.model.inputs[0].dimension_names[0] == "n"
    [stage] = falconet.inspect(outcome.model, PICTURES[0])
    contractions = [it for it in stage.nodes if it.operation in ("Conv", "MatMul")]
    assert len(contractions) >= 4
    assert {stage.values[it.inputs[1]].dtype.name for it in contractions} == {"int8"}


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_8_bit_ports_declare_their_scales(io):
    outcome = quantised(convnet(), PICTURES, io=io)
    onnx.checker.check_model(outcome.path, full_check=True)
    for port in outcome.model.inputs + outcome.model.outputs:
        assert port.dtype == io
        assert port.quantisation is not None
    assert outcome.error < 0.04
    assert outcome.disagreement < 0.015


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12])
def test_an_old_opset_is_raised(opset):
    """With its convolution left in float, the file must give the original's results."""
    scales, constants = [1.0, 1.0, 2.0, 2.0], {"w": floats(4, 4, 1, 1)}

    def spelled(kind, inputs, output, since, **operands):
        if opset < since:
            return node(kind, inputs, output, **operands)
        for name, value in operands.items():
            constants[name] = np.float32(value) if np.asarray(value).dtype.kind == "f" else value
        return node(kind, " ".join([inputs, *operands]), output)

    nodes = [
        node("Conv", "x w", "a"),
        spelled("Pad", "a", "b", 11, pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5),
        spelled("Clip", "b", "c", 11, min=-1.0, max=2.0),
        spelled("Slice", "c", "d", 10, starts=[1], ends=[5], axes=[2]),
        spelled("Upsample" if opset < 10 else "Resize", "d" if opset < 11 else "d roi", "e", 9,
                scales=scales),
        node("Split", "e", "f g", axis=1, split=[1, 3]),
        node("Softmax", "g", "h", axis=2),
        node("ReduceSum", "h", "i", axes=[1]),
        node("Squeeze", "i", "j", axes=[1]),
        node("Unsqueeze", "j", "k", axes=[0]),
        node("Add", "k f", "l"),
        node("Softmax", "l", axis=3),
    ]  # fmt: skip
    if opset >= 11:
        constants["roi"] = np.float32([])
    proto = network(nodes, [1, 4, 8, 8], [1, 1, 8, 18], opset, **constants)
    outcome = quantised(proto, PICTURES[:2], keep_float="Conv")
    onnx.checker.check_model(outcome.path, full_check=True)
    assert onnx.load(outcome.path).opset_import[0].version == 13
    assert max(outcome.error, outcome.disagreement) < 1e-5
    assert outcome.operators["Flatten"] == 1


def test_a_float16_model_keeps_its_ports():
    outcome = quantised(two_matmuls(np.float16), [[np.float16(x)] for [x] in ROWS])
    assert outcome.float_kinds == ["Cast", "Tanh"]
    assert outcome.error < 0.03
    assert outcome.disagreement < 0.01


@pytest.mark.parametrize(
    ("weights", "options", "depth", "bound"),
    [
        ("fp16", {}, 64, 0.001),
        ("int8", {}, 64, 0.02),
        ("int4", {}, 64, 0.15),
        ("int4", {"block_size": 64}, 64, 0.17),
        ("int4", {}, 70, 0.15),
    ],
)
def test_weights_alone(weights, options, depth, bound):
    samples = normal_samples(1, 5, depth)
    proto = two_matmuls(depth=depth)
    outcome = quantised(proto, samples, calibrates=False, weights=weights, **options)
    assert outcome.operators["Cast" if weights == "fp16" else "MatMulNBits"] == 2
    assert outcome.error < bound
    assert outcome.disagreement < 0.01
    assert outcome.report.error is None
    assert 0 < outcome.report.losses[-1].error <= outcome.report.losses[0].error < bound
    share = {"fp16": 0.55, "int8": 0.35, "int4": 0.27}[weights]
    assert outcome.report.quantised.bytes == outcome.path.stat().st_size < share * proto.ByteSize()


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_convolutions_keep_a_scale_for_each_channel(weights):
    outcome = quantised(convnet(), PICTURES, weights=weights)
    assert outcome.operators["DequantizeLinear"] == 1
    assert outcome.error < 0.01
    assert outcome.disagreement < 1e-4


@pytest.mark.parametrize(
    ("weights", "bound", "share"), [(None, 0.03, 0.32), ("int8", 0.02, 0.15), ("int4", 0.15, 0.09)]
)
def test_a_tied_embedding(weights, bound, share):
    """The exporter wrote the table twice. In blocks, it is stored once."""
    table = floats(8192, 32)
    nodes = [node("Gather", "table x", "rows"), node("MatMul", "rows head")]
    ports = [declared("x", np.int64, [1, None])], [declared("y", np.float32, [1, None, 8192])]
    made = graph(nodes, *ports, table=table, head=table.T)
    proto = helper.make_model(made, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    samples = [[np.int64([[5 * i, 8191 - i, -3]])] for i in range(4)]
    outcome = quantised(proto, samples, weights=weights)
    assert outcome.error < bound
    assert outcome.disagreement < 0.01
    assert outcome.path.stat().st_size < share * proto.ByteSize()


def test_layers_in_a_branch():
    def branch(name):
        made = graph([node("MatMul", f"a {name}", name + "_y")], [], [])
        made.output.append(declared(name + "_y", np.float32, [1, 5, 16]))
        return made

    nodes = [
        node("MatMul", "x w", "a"),
        node("ReduceSum", "x", "total", keepdims=0),
        node("Greater", "total zero", "choice"),
        node("If", "choice", then_branch=branch("u"), else_branch=branch("v")),
    ]
    weights = {"w": floats(64, 32), "u": floats(32, 16), "v": floats(32, 16, seed=1)}
    proto = network(nodes, [1, 5, 64], [1, 5, 16], zero=np.float32(0), **weights)
    whole = quantised(proto, ROWS)
    kept = {it.name: it.reason for it in whole.report.float_layers if it.kind == "MatMul"}
    assert kept.keys() == {"u_y", "v_y"}
    assert "branch" in kept["u_y"]
    alone = quantised(proto, ROWS, weights="int8")
    assert alone.report.quantised_layers == 3
    assert max(whole.error, alone.error) < 0.02
    assert max(whole.disagreement, alone.disagreement) < 0.01


def test_an_outlying_channel_is_smoothed():
    """Without smoothing, the one large channel would leave the others three codes each."""
    sizes = np.float32([100] + [1] * 63)
    weights = floats(64, 20) / sizes[:, None]
    nodes = [node("Mul", "x sizes", "a"), node("MatMul", "a w")]
    outcome = quantised(network(nodes, [1, 5, 64], [1, 5, 20], sizes=sizes, w=weights), ROWS)
    assert outcome.error < 0.08
    assert outcome.disagreement < 0.01


def test_a_dead_channel_keeps_its_bias():
    weights, bias = floats(6, 4, 1, 1), np.float32([3, 0, 1, 2, 1, 0])
    weights[0] *= 1e-12
    weights[1] = 0
    proto = network([node("Conv", "x w b")], [1, 4, 8, 8], [1, 6, 8, 8], w=weights, b=bias)
    outcome = quantised(proto, PICTURES)
    assert outcome.error < 0.02
    assert outcome.disagreement < 0.001
    stored = {
        it.name: numpy_helper.to_array(it) for it in onnx.load(outcome.path).graph.initializer
    }
    np.testing.assert_allclose(stored["b_quantized"] * stored["b_scale"], bias, atol=0.01)


def test_weights_that_do_not_fit_stay_in_float():
    proto = network([node("MatMul", "x w")], [1, 5, 64], [1, 5, 8], w=floats(64, 8) * 1e5)
    outcome = quantised(proto, ROWS, weights="fp16")
    assert [it.reason for it in outcome.report.float_layers] == [
        "its weights are too large for fp16"
    ]
    assert outcome.error == 0
