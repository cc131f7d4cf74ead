"""Encoders as they are exported, and as ONNX Runtime's optimisers and quantiser rewrite them."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import agree, assert_same, floats, model, node, peer, refused
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

import falconet

SIZES = [(1, 1), (1, 9), (3, 17), (2, 64), (1, 9)]


def download(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    except Exception as error:  # Its errors, and those of its HTTP client, share no narrower base.
        pytest.skip(f"MiniLM's {name} can't be downloaded: {error}")


def tokens(batch, length):
    """Each row is shorter than the one before, and padded."""
    rng = np.random.default_rng(length)
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None]
    ids = rng.integers(1000, 20000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def outputs_of(path):
    ours, theirs = falconet.Session(path), peer(path)
    for size in SIZES:
        feed = {port.name: tokens(*size)[port.name].astype(port.dtype) for port in ours.inputs}
        yield list(ours.run(feed).values()), theirs.run(None, feed)


def assert_same_between_quantisers(path):
    """Compares every stretch of the model, with each quantiser given ONNX Runtime's own input.

    End to end, one activation that rounds the other way grows through the layers: weights changed
    by 2e-7 can move ONNX Runtime's own result by 12%.
    """
    proto = onnx.load(path)
    graph, ports = proto.graph, falconet.Session(path).inputs
    quantisers = [step for step in graph.node if step.op_type == "DynamicQuantizeLinear"]
    names = sorted({step.input[0] for step in quantisers})
    assert len(names) >= 24
    declare = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=None)
    graph.output.extend(map(declare, names))
    theirs = peer(proto)

    for step in quantisers:
        step.input[0] = f"given {step.input[0]}"
    graph.input.extend(declare(f"given {name}", shape=["batch", "length", None]) for name in names)
    ours = falconet.Session(proto.SerializeToString())

    for size in SIZES:
        feed = {port.name: tokens(*size)[port.name].astype(port.dtype) for port in ports}
        expected = theirs.run(None, feed)
        feed |= {f"given {name}": x for name, x in zip(names, expected[1:], strict=True)}
        assert_same(ours.run(feed).values(), expected, atol=1e-4)


def operators_in(path):
    return {step.op_type for step in onnx.load(path).graph.node}


@pytest.fixture(scope="module")
def fused_minilm(tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "fused.onnx"
    fused = optimizer.optimize_model(download("onnx/model.onnx"), "bert", 12, 384, opt_level=0)
    fused.save_model_to_file(str(path))
    return path


def test_minilm():
    for ours, theirs in outputs_of(download("onnx/model.onnx")):
        assert_same(ours, theirs, atol=1e-4)


def test_quantised_minilm():
    assert_same_between_quantisers(download("onnx/model_quantized.onnx"))


def test_fused_minilm(fused_minilm):
    assert operators_in(fused_minilm) >= {"Attention", "SkipLayerNormalization", "BiasGelu"}
    for ours, theirs in outputs_of(fused_minilm):
        assert_same(ours, theirs, atol=1e-4)


def test_fused_and_quantised_minilm(fused_minilm, tmp_path):
    path = tmp_path / "quantised.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(fused_minilm, path, reduce_range=True, extra_options=options)
    assert "QAttention" in operators_in(path)
    assert_same_between_quantisers(path)


def microsoft(op, inputs, outputs="y", **attributes):
    """A model of one operator and its feed, which is its first input. None leaves an input out."""
    names = [f"i{i}" if x is not None else "_" for i, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if x is not None}
    feed = {"i0": given.pop("i0")}
    step = node(op, " ".join(names), outputs, domain="com.microsoft", **attributes)
    proto = model([step], feed, outputs.replace("_", ""), **given)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto, feed


def check(op, inputs, outputs="y", **attributes):
    agree(*microsoft(op, inputs, outputs, **attributes), atol=1e-4)


MASKS = [
    None,
    np.int32([5, 3]),
    np.int32([5, 4, 0, 2]),
    np.int32([[1, 1, 1, 0, 1], [1, 0, 0, 0, 0]]),
    np.int32(np.eye(5) + floats(2, 5, 5) > 0),
]


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(mask):
    inputs = [floats(2, 5, 8), floats(8, 28) / 3, floats(28), mask, None, floats(1, 2, 5, 5)]
    check("Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)


def test_causal_attention_with_a_cache():
    inputs = [floats(2, 3, 8), floats(8, 24) / 3, floats(24), MASKS[3], floats(2, 2, 2, 2, 4)]
    check("Attention", inputs, "y present", num_heads=2, unidirectional=1)


@pytest.mark.parametrize("scales", [(), (24,)])
def test_quantised_attention(scales):
    x, weights = np.uint8(100 + 20 * floats(2, 5, 8)), np.int8(15 * floats(8, 24))
    parameters = [np.float32(0.05), abs(floats(*scales)) / 50, MASKS[1], np.uint8(100)]
    check("QAttention", [x, weights, floats(24), *parameters], num_heads=2)


def test_multi_head_attention():
    q, k, v = floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 12)
    check("MultiHeadAttention", [q, k, v, floats(28), MASKS[3], floats(2, 1, 3, 5)], num_heads=2)
    check("MultiHeadAttention", [q, floats(2, 2, 5, 4), floats(2, 2, 5, 4, seed=1)], num_heads=2)
    cached = [q, -q, q * q, None, None, None, floats(2, 2, 4, 4), floats(2, 2, 4, 4, seed=1)]
    check("MultiHeadAttention", cached, "y keys values", num_heads=2, unidirectional=1)


def test_attention_that_is_refused():
    proto, feed = microsoft("Attention", [floats(1, 3, 8), floats(8, 24)], num_heads=2, do_rotary=1)
    assert refused(proto, "do_rotary", feed).kind == "unsupported"


def test_embeddings():
    ids, segments = np.int32([[3, 1, 6], [2, 2, 0]]), np.int32([[0, 0, 1], [0, 1, 1]])
    mask = np.int32([[1, 1, 1], [1, 1, 0]])
    tables = [floats(7, 8), floats(5, 8), floats(2, 8), floats(8), floats(8, seed=1)]
    check("EmbedLayerNormalization", [ids, segments, *tables, mask, ids % 5], "y lengths sum")
    quantised = [np.uint8(128 + 30 * table) for table in tables]
    parameters = [*np.float32([0.03, 0.02, 0.01, 0.04, 0.05]), *np.uint8([128, 120, 130, 99, 7])]
    check("QEmbedLayerNormalization", [ids, segments, *quantised, mask, *parameters], "y lengths")


def test_fused_layers():
    x, skip, (gamma, beta, bias) = floats(2, 3, 8), floats(3, 8), floats(3, 8, seed=1)
    check("SkipLayerNormalization", [x, skip, gamma, beta, bias], "y _ _ sum")
    check("SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], "y _ _ sum")
    for op, inputs in {"Gelu": [x], "QuickGelu": [x], "BiasGelu": [x, bias]}.items():
        check(op, inputs)
    check("FastGelu", [x, bias])
    check("FusedMatMul", [x, floats(3, 5, 8)], alpha=0.5, transBatchA=1, transB=1)
    check("FusedGemm", [skip, floats(8, 8), bias], activation="LeakyRelu", activation_alpha=0.2)
    convolution = [x, floats(4, 3, 3), floats(4), floats(2, 4, 6)]
    check("FusedConv", convolution, activation="Clip", activation_params=[-1.0, 2.0])
