"""Quantising TFLite files, which LiteRT must open and agree on, with and without XNNPACK."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from quantiser_rig import normal_samples, quantised
from tflite_graphs import Tensor, constant, fed, floats, graph, model, op

import falconet

PICTURES = normal_samples(1, 8, 8, 4)
ROWS = normal_samples(5, 64)
UNIT_STRIDES = {"strideW": 1, "strideH": 1}


class Layers:
    """Collects operators, and returns the result of each."""

    def __init__(self):
        self.operators = []

    def __call__(self, kind, inputs, shape, **options):
        result = Tensor(shape=shape, name=f"{kind.lower()}_{len(self.operators)}")
        self.operators.append(op(kind, inputs, result, **options))
        return result

    def file(self, **ports):
        return model(graph(*self.operators, signature="serve", **ports))


def convnet():
    add, x, full = Layers(), fed(PICTURES[0][0], name="x"), (1, 8, 8, 8)
    stored = add("DEQUANTIZE", [constant(np.float16(floats(8, 3, 3, 4) / 6))], (8, 3, 3, 4))
    a = add("RELU", [add("CONV_2D", [x, stored, floats(8)], full, **UNIT_STRIDES)], full)
    depthwise = {"depthMultiplier": 1, "fusedActivationFunction": 3, **UNIT_STRIDES}
    b = add("DEPTHWISE_CONV_2D", [a, floats(1, 3, 3, 8) / 3, floats(8)], full, **depthwise)
    c = add("MUL", [add("ADD", [a, b], full), floats(8, seed=1)], full)
    halving = {"strideW": 2, "strideH": 2}
    d = add("MAX_POOL_2D", [c], (1, 4, 4, 8), filterWidth=2, filterHeight=2, **halving)
    e = add("TRANSPOSE_CONV", [list(full), floats(8, 2, 2, 8) / 6, d], full, **halving)
    joined = add("CONCATENATION", [add("LOGISTIC", [e], full), c], (1, 8, 8, 16), axis=3)
    features = add("MEAN", [joined, [1, 2]], (1, 16), keepDims=False)
    logits = add(
        "FULLY_CONNECTED", [features, floats(10, 16) / 4, None], (1, 10), keepNumDims=False
    )
    return add.file(outputs=[add("SOFTMAX", [logits], (1, 10), beta=1.0), features])


def dense_network(between="SIN"):
    add, x = Layers(), fed(ROWS[0][0], name="x")
    a = add("FULLY_CONNECTED", [x, floats(96, 64) / 8, floats(96)], (5, 96), keepNumDims=False)
    b = add(between, [a], (5, 96))
    add("FULLY_CONNECTED", [b, floats(20, 96) / 8, floats(20)], (5, 20), keepNumDims=False)
    return add.file()


def test_a_convnet_keeps_its_float_ports():
    outcome = quantised(convnet(), PICTURES)
    assert outcome.error < 0.03
    assert outcome.disagreement < 0.02
    assert outcome.report.error == pytest.approx(outcome.error, rel=1e-3)
    assert outcome.float_kinds == ["SOFTMAX"]
    # One for the input, and one that rescales the sigmoid for the concatenation.
    assert (outcome.operators["QUANTIZE"], outcome.operators["DEQUANTIZE"]) == (2, 2)
    results = Interpreter(str(outcome.path)).get_signature_runner("serve")(X=PICTURES[0][0])
    assert results.keys() == {"SOFTMAX_12", "MEAN_10"}


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_with_8_bit_ports_nothing_is_float(io):
    outcome = quantised(convnet(), PICTURES, io=io)
    assert outcome.error < 0.04
    assert outcome.disagreement < 0.02
    assert outcome.report.float_layers == []
    tensors = Interpreter(str(outcome.path)).get_tensor_details()
    assert np.float32 not in {it["dtype"] for it in tensors if it["name"]}


@pytest.mark.parametrize("io", [None, "int8"])
def test_a_layer_without_an_int8_kernel_stays_in_float(io):
    outcome = quantised(dense_network(), ROWS, io=io)
    assert outcome.float_kinds == ["SIN"]
    assert outcome.error < 0.04
    assert outcome.disagreement < 0.01


def test_a_layer_is_kept_in_float_by_name():
    outcome = quantised(convnet(), PICTURES, keep_float=["depthwise*"])
    reasons = {it.name: it.reason for it in outcome.report.float_layers}
    assert reasons["depthwise_conv_2d_3"] == "it was asked to"
    assert "depthwise_conv_2d_3" not in [it.name for it in outcome.report.losses]
    assert outcome.error < 0.03
    assert outcome.disagreement < 0.02


@pytest.mark.parametrize(
    ("weights", "bound", "share"),
    [("fp16", 0.001, 0.55), ("int8", 0.02, 0.36), ("int4", 0.17, 0.22)],
)
def test_weights_alone(weights, bound, share):
    source = dense_network("TANH")
    outcome = quantised(source, ROWS, calibrates=False, weights=weights)
    assert outcome.report.quantised_layers == 2
    assert outcome.error < bound
    assert outcome.disagreement < 0.015
    assert outcome.path.stat().st_size < share * len(source)


@pytest.mark.parametrize("weights", [None, "int8"])
def test_an_embedding(weights):
    add, ids = Layers(), fed(np.int32([1, 2, 3]), name="ids")
    rows = add("GATHER", [floats(100, 32), ids], (3, 32), axis=0)
    add("FULLY_CONNECTED", [rows, floats(16, 32), floats(16)], (3, 16), keepNumDims=False)
    samples = [[np.int32([i, 99 - i, 50])] for i in range(4)]
    outcome = quantised(add.file(), samples, weights=weights)
    assert outcome.report.quantised_layers == 2
    assert outcome.error < 0.02
    assert outcome.disagreement < 0.01


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_a_trained_8_bit_model_is_packed_again(io):
    first = quantised(dense_network("TANH"), ROWS, io=io)
    trainer = falconet.Trainer(first.model, train="*", loss="mse")
    trainer.step(ROWS[0], floats(5, 20))
    trainer.model().save("trained.tflite")
    again = quantised(
        "trained.tflite", [[falconet.quantise(x, first.model.inputs[0])] for [x] in ROWS]
    )
    assert again.report.quantised_layers == 3
    assert again.report.float_layers == []
    # Training has made the output float. The input goes straight to the first layer.
    assert again.operators["DEQUANTIZE"] == 1
    assert again.operators["QUANTIZE"] == (1 if io == "uint8" else 0)
    assert again.error < 0.04
    assert again.disagreement < 0.02
