"""Quantised ONNX models, most of them made by ONNX Runtime's own quantiser."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_graphs import BACKENDS, agree, declared, floats, model, node, peer, run
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import falconet

IMAGE = (2, 3, 12, 12)


def small_network():
    nodes = [
        node("Conv", "x w1 b1", "a", pads=[1, 1, 1, 1]),
        node("LeakyRelu", "a", "b", alpha=0.1),
        node("Conv", "b w2", "c", pads=[1, 1, 1, 1], group=8),
        node("Sigmoid", "c", "d"),
        node("Mul", "b d", "e"),
        node("Add", "e a", "f"),
        node("MaxPool", "f", "g", kernel_shape=[2, 2], strides=[2, 2]),
        node("AveragePool", "f", "h", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 0, 0]),
        node("Concat", "g h", "i", axis=1),
        node("GlobalAveragePool", "i", "j"),
        node("Flatten", "j", "k"),
        node("Gemm", "k w3 b3", "l", transB=1),
        node("MatMul", "l w4", "m"),
        node("Softmax", "m", "y"),
    ]
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (12, 16), "b3": (12,)}
    weights = {name: floats(*shape) / 4 for name, shape in (shapes | {"w4": (12, 5)}).items()}
    outputs = [declared(name, np.float32) for name in "fmy"]
    return model(nodes, {"x": floats(*IMAGE)}, outputs, **weights)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": floats(*IMAGE, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.feeds, None)


def operators_in(path):
    return {step.op_type for step in onnx.load(path).graph.node}


def assert_close(path, feed, share):
    """A rounding that falls the other way moves later values by a step, so most must be equal."""
    expected = peer(path).run(None, feed)
    for backend in BACKENDS:
        for ours, theirs in zip(run(path, feed, backend), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert np.abs(ours - theirs).max() <= share * np.ptp(theirs)
            assert np.median(np.abs(ours - theirs)) <= share * np.ptp(theirs) / 4


def quantise_statically(tmp_path, form, activations, **options):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_static(
        small_network(), path, Samples(), form, activation_type=activations, **options
    )
    return path


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_static_quantisation(tmp_path, form, activations, per_channel):
    # With weights of 7 bits, ONNX Runtime's products don't saturate on any processor.
    path = quantise_statically(
        tmp_path, form, activations, per_channel=per_channel, reduce_range=True
    )
    fused = "Conv MatMul Add Mul Sigmoid LeakyRelu AveragePool GlobalAveragePool Concat Softmax"
    if form == QuantFormat.QOperator:
        assert operators_in(path) >= {"QGemm"} | {f"QLinear{name}" for name in fused.split()}
    assert_close(path, {"x": floats(*IMAGE)}, share=0.02)


@pytest.mark.parametrize(
    ("activations", "weights"),
    [(QuantType.QUInt16, QuantType.QInt8), (QuantType.QUInt8, QuantType.QInt4)],
)
def test_wider_activations_and_narrower_weights(tmp_path, caplog, activations, weights):
    path = quantise_statically(tmp_path, QuantFormat.QDQ, activations, weight_type=weights)
    assert_close(path, {"x": floats(*IMAGE)}, share=0.02)
    assert ("are computed in float" in caplog.text) == (activations == QuantType.QUInt16)


@pytest.mark.parametrize("unquantised_results", [[], ["Conv", "Gemm", "MatMul"]])
def test_every_qdq_contraction_has_an_8_bit_kernel(tmp_path, caplog, unquantised_results):
    options = {"OpTypesToExcludeOutputQuantization": unquantised_results}
    path = quantise_statically(
        tmp_path,
        QuantFormat.QDQ,
        QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
        extra_options=options,
    )
    feed = {"x": floats(*IMAGE)}
    assert_close(path, feed, share=0.02)
    steps = falconet.Session(path).profile(feed, runs=1).steps
    kernels = [step.kernel for step in steps if step.flops]
    assert kernels
    assert not [kernel for kernel in kernels if "f32" in kernel or "winograd" in kernel]
    assert "computed in float" not in caplog.text


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation(tmp_path, per_channel):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(
        small_network(), path, per_channel=per_channel, weight_type=QuantType.QUInt8
    )
    assert operators_in(path) >= {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"}
    assert_close(path, {"x": floats(*IMAGE)}, share=0.005)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantised_lstm(tmp_path, per_channel):
    feed, path = {"x": floats(7, 2, 6)}, tmp_path / "quantised.onnx"
    lstm = node("LSTM", "x w r b", hidden_size=8, direction="bidirectional")
    weights = {"w": floats(2, 32, 6) / 3, "r": floats(2, 32, 8) / 3, "b": floats(2, 64) / 3}
    proto = model([lstm], feed, [declared("y", np.float32)], **weights)
    quantization.quantize_dynamic(proto, path, per_channel=per_channel, reduce_range=True)
    assert "DynamicQuantizeLSTM" in operators_in(path)
    # ONNX Runtime also rounds the activations to 8 bits, which Falconet keeps as floats.
    assert_close(path, feed, share=0.01)


def integers(*shape, dtype=np.uint8, low=0, high=128):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def check(op, inputs, variable, domain="", opset=21, atol=1e-5, **attributes):
    """The inputs at the positions in `variable` are fed, and the others are constants."""
    names = [f"i{i}" if x is not None else "_" for i, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if x is not None}
    feed = {names[i]: given.pop(names[i]) for i in variable}
    step = node(op, " ".join(names), domain=domain, **attributes)
    proto = model([step], feed, opset=opset, **given)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    agree(proto, feed, atol=atol)


@pytest.mark.parametrize("variable", [[0], [0, 2], [0, 1, 2, 3]])
@pytest.mark.parametrize("zero_points", [(), (5,)])
def test_integer_products_with_zero_points_known_or_not(variable, zero_points):
    a, b = integers(2, 3, 7, high=256), integers(7, 5, high=256)
    check("MatMulInteger", [a, b, np.uint8(9), integers(*zero_points)], variable)
    x, weights = integers(1, 3, 5, 5, high=256), integers(5, 3, 2, 2, high=256)
    check("ConvInteger", [x, weights, np.uint8(9), np.uint8(70)], variable, pads=[1, 0, 1, 1])


def test_integer_product_with_a_zero_point_for_each_row():
    feed = {"a": integers(3, 7), "b": integers(7, 5), "zero": integers(3)}
    expected = (feed["a"].astype(int) - feed["zero"][:, None]) @ feed["b"]
    assert (run(model([node("MatMulInteger", "a b zero")], feed), feed)[0] == expected).all()


@pytest.mark.parametrize("variable", [[0], [0, 1, 2]])
@pytest.mark.parametrize(
    ("shape", "options"), [((), {}), ((4,), {"axis": 0}), ((4, 3), {"block_size": 4})]
)
def test_conversions(variable, shape, options):
    scale, zero = abs(floats(*shape)) / 20 + np.float32(0.01), integers(*shape, dtype=np.int8)
    check("QuantizeLinear", [floats(4, 10), scale, zero], variable, **options)
    check("DequantizeLinear", [integers(4, 10, dtype=np.int8), scale, zero], variable, **options)


def test_scales_that_are_zero_or_negative():
    check("DequantizeLinear", [integers(2, 3), np.float32([0.5, 0, -2]), integers(3)], [0])


@pytest.mark.parametrize(("code", "low", "high"), [("INT4", -8, 7), ("UINT4", 0, 15)])
def test_four_bit_values_saturate(code, low, high):
    feed = {"x": np.float32([-100, -1, 2, 100])}
    nodes = [node("QuantizeLinear", "x one zero", "q"), node("DequantizeLinear", "q one zero")]
    proto = model(nodes, feed, opset=21, one=np.float32(1))
    proto.graph.initializer.append(helper.make_tensor("zero", getattr(TensorProto, code), [], [1]))
    assert run(proto, feed)[0].tolist() == [low - 1, -1, 2, high - 1]


def test_microsoft_products():
    a, b = integers(3, 16), integers(16, 5, dtype=np.int8, low=-60, high=60)
    scale, scales, zero = np.float32(0.02), abs(floats(5)) / 50, np.uint8(40)
    zeros = integers(5, dtype=np.int8, high=9)
    ms = {"domain": "com.microsoft"}
    check("DynamicQuantizeMatMul", [floats(2, 3, 16), b, scales, zeros, floats(5)], [0], **ms)
    check("MatMulIntegerToFloat", [a, b, scale, scales, zero, zeros, floats(5)], [0, 2, 4], **ms)
    operands = [a, scale, zero, b, scales, zeros, integers(3, 5, dtype=np.int32, high=900)]
    check("QGemm", operands, [0], alpha=0.5, **ms)
    check("QGemm", [*operands, np.float32(0.1), zero], [0], alpha=0.5, **ms)


def test_microsoft_where():
    x = [integers(3, 4), np.float32(0.013), np.uint8(3)]
    y = [integers(4), np.float32(0.031), np.uint8(90)]
    inputs = [floats(3, 1) > 0, *x, *y, np.float32(0.0217), np.uint8(128)]
    check("QLinearWhere", inputs, [0, 1, 4], domain="com.microsoft")


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_blocks_of_few_bits(bits, has_zero_points):
    packed = integers(6, 3, 16 * bits // 8, high=256)
    zeros = integers(6, -(-3 * bits // 8), high=256) if has_zero_points else None
    inputs = [floats(2, 3, 40), packed, floats(6, 3) / 50, zeros, None, floats(6)]
    options = {"K": 40, "N": 6, "bits": bits, "block_size": 16}
    check("MatMulNBits", inputs, [0], domain="com.microsoft", atol=1e-4, **options)


def test_both_static_forms_give_the_same_bits_on_each_backend(tmp_path):
    feed = {"x": floats(*IMAGE)}
    for form in QuantFormat.QDQ, QuantFormat.QOperator:
        path = quantise_statically(tmp_path, form, QuantType.QInt8, per_channel=True)
        results = [falconet.Session(path, backend=name).run(feed)["m"] for name in BACKENDS]
        np.testing.assert_array_equal(*results)
