"""The operators that ONNX dropped in opset 10, and DequantizePacked."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.defs import get_schema
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from onnx_graphs import BACKENDS, agree, assert_same, floats, refused, run
from onnx_single import single

import falconet

IMAGES = {"x": floats(2, 3, 6, 7) * 4}


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {}),
        ("Affine", {"alpha": -1.5, "beta": 0.25}),
        ("Crop", {"border": [1, 2, 3, 1]}),
        ("Crop", {"border": [2, 1, 0, 0], "scale": [3, 4]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
        ("ParametricSoftplus", {"alpha": 0.7, "beta": -30.0}),
        ("Scale", {"scale": 2.5}),
        ("ScaledTanh", {"alpha": 1.7, "beta": 0.3}),
        ("ThresholdedRelu", {"alpha": 0.5}),
    ],
)
def test_experimental_operators(op, attributes):
    agree(single(op, IMAGES, version=7, **attributes), IMAGES)


@pytest.mark.parametrize("axes", [{}, {"axes": np.int64([3, 1])}])
def test_dynamic_slice(axes):
    feeds = [
        IMAGES | {"starts": np.int64(starts), "ends": np.int64(ends)} | axes
        for starts, ends in [([1, 0], [1000, -1]), ([-2, 1], [2, 2])]
    ]
    agree(single("DynamicSlice", feeds[0], version=9), *feeds)


def test_fills():
    """ONNX Runtime has no kernel for these two."""
    feed = {"x": np.int64([2, 3])}
    like = single("ConstantFill", feed, version=7, value=7.0, dtype=TensorProto.INT32)
    assert_same(run(like, feed), [np.int32([7, 7])])
    shaped = single("ConstantFill", feed, version=7, value=0.5, input_as_shape=1, extra_shape=[4])
    assert_same(run(shaped, feed), [np.full((2, 3, 4), 0.5, np.float32)])
    given = single("GivenTensorFill", {}, version=7, shape=[2, 1], values=[3.0, 4.0])
    assert_same(run(given, {}), [np.float32([[3], [4]])])


def test_attributes_that_do_not_fit():
    refused(single("Crop", IMAGES, version=7, border=[4, 0, 4, 0]), "doesn't fit", IMAGES)
    refused(single("Crop", IMAGES, version=7, border=[1] * 4, scale=[6, 1]), "doesn't fit", IMAGES)
    refused(single("ImageScaler", IMAGES, version=7, bias=[1.0]), "1 biases for 3", IMAGES)


def packed(feed, constants, **attributes):
    version = get_schema("DequantizePacked").since_version
    return single("DequantizePacked", feed, constants=constants, version=version, **attributes)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_packed_formats_decode_exactly(name):
    """Random bytes give scales of every kind, and with so many blocks, every codebook entry."""
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    payload = np.random.default_rng(size).integers(0, 256, 800 * size, np.uint8)
    proto = packed({}, {"x": payload}, format=name, shape=[400, 2 * elements])
    assert_same(run(proto, {}), ReferenceEvaluator(proto).run(None, {}), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT16, TensorProto.DOUBLE])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_packed_payload_may_be_an_input(dtype, backend):
    feeds = [{"x": np.random.default_rng(seed).integers(0, 60, 720, np.uint8)} for seed in (1, 2)]
    proto = packed(feeds[0], {}, format="gguf:q4_0", shape=[40, 32], output_dtype=dtype)
    session = falconet.Session(proto.SerializeToString(), backend=backend)
    for feed in feeds:
        expected = ReferenceEvaluator(proto).run(None, feed)
        assert_same(session.run(feed).values(), expected, rtol=0, atol=0)


def test_packed_payloads_that_are_refused():
    payload = {"x": np.zeros(18, np.uint8)}
    refused(packed({}, payload, format="gguf:q4_0", shape=[2, 32]), r"payload of uint8\[36\]", {})
    refused(packed({}, payload, format="gguf:q4_0", shape=[2, 16]), "multiple of", {})
    refused(packed({}, payload, format="gguf:q9", shape=[32]), "must be one of: gguf:q1_0", {})
