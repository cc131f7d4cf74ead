"""Weights of 2 to 16 bits stay that size, in every form in which files bring them."""

import logging
import pickle

import ml_dtypes
import numpy as np
import onnx_graphs
import pytest
import tflite_graphs as lite
from onnx import helper
from onnx_graphs import floats, node, peer
from onnx_single import single

import falconet

ROWS, DEPTH = 200, 384


def held(source, feed, **options):
    """The formats in which the CPU's kernels hold the weights, their bytes, and the kernels."""
    steps = [step for stage in falconet.inspect(source, feed, **options) for step in stage.steps]
    formats = {step.weight_format for step in steps} - {""}
    return formats, sum(step.weight_bytes for step in steps), " ".join(s.kernel for s in steps)


def distance(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def result(source, feed, **options):
    return next(iter(falconet.Session(source, **options).run(feed).values()))


def packed_bits(numbers, bits):
    """Each row's numbers, lowest bits first, padded to whole bytes."""
    per_byte = 8 // bits
    padding = [(0, 0)] * (numbers.ndim - 1) + [(0, -numbers.shape[-1] % per_byte)]
    fields = np.pad(numbers.astype(np.uint8) & (2**bits - 1), padding)
    fields = fields.reshape(*numbers.shape[:-1], -1, per_byte)
    return np.bitwise_or.reduce(fields << np.arange(0, 8, bits, dtype=np.uint8), -1)


def n_bits(bits, block, depth=DEPTH, zero_points=False, dtype=np.float32):
    """MatMulNBits's constants and attributes, and the weights that they stand for."""
    blocks = -(-depth // block)
    codes = lite.integers(np.uint8, ROWS, blocks, block, high=2**bits - 1)
    zeros = lite.integers(np.uint8, ROWS, blocks, high=2**bits - 1, seed=1)
    scales = (floats(ROWS, blocks) / 2**bits).astype(dtype)
    constants = {"b": packed_bits(codes, bits), "scales": scales}
    if zero_points:
        constants["zeros"] = packed_bits(zeros, bits)
    centred = np.float32(codes) - (zeros[..., None] if zero_points else 2 ** (bits - 1))
    weights = (centred * np.float32(scales)[..., None]).reshape(ROWS, -1)[:, :depth]
    return constants, {"K": depth, "N": ROWS, "bits": bits, "block_size": block}, weights


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("block", "depth", "zero_points"), [(32, DEPTH, False), (128, DEPTH, True), (64, 333, True)]
)
def test_matmul_n_bits(bits, block, depth, zero_points):
    constants, attributes, weights = n_bits(bits, block, depth, zero_points)
    feed = {"x": floats(2, 7, depth)}
    exact = feed["x"] @ weights.T
    for level, kernel in ((0, f"w{bits}-f32"), (4, f"w{bits}-i8")):
        options = {"constants": constants, "domain": "com.microsoft", "accuracy_level": level}
        source = single("MatMulNBits", feed, **options, **attributes).SerializeToString()
        formats, size, kernels = held(source, feed)
        assert formats == {f"int{bits} in blocks of {block}"}
        assert kernel in kernels
        assert size < 1.3 * sum(each.nbytes for each in constants.values())
        ours = result(source, feed)
        assert distance(ours, result(source, feed, backend="reference")) < 1e-5
        assert (distance(ours, exact) > 1e-3) == (level == 4)
        assert distance(ours, exact) < 1e-2
        assert distance(result(source, feed, fast_math=False), exact) < 1e-5
        for fast_math in (True, False):
            assert falconet.verify(source, feed, fast_math=fast_math).passed


def test_activations_are_rounded_as_onnx_runtime_rounds_them():
    constants, attributes, weights = n_bits(4, 32)
    feed = {"x": floats(5, DEPTH)}
    options = {"constants": constants, "domain": "com.microsoft", "accuracy_level": 4}
    proto = single("MatMulNBits", feed, **options, **attributes)
    ours, theirs = result(proto.SerializeToString(), feed), peer(proto).run(None, feed)[0]
    exact = feed["x"] @ weights.T
    assert distance(ours, exact) < 1.05 * distance(theirs, exact)


def test_matmul_n_bits_in_float16():
    constants, attributes, weights = n_bits(4, 32, dtype=np.float16)
    feed = {"x": np.float16(floats(3, DEPTH))}
    proto = single("MatMulNBits", feed, constants=constants, domain="com.microsoft", **attributes)
    assert held(proto.SerializeToString(), feed)[0] == {"int4 in blocks of 32"}
    ours = result(proto.SerializeToString(), feed)
    assert ours.dtype == np.float16
    assert distance(ours, np.float32(feed["x"]) @ weights.T) < 1e-3


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("scale_type", [np.float32, np.float16])
@pytest.mark.parametrize(("block", "transposed"), [(32, False), (32, True), (0, False)])
def test_dequantize_linear_before_a_matmul(dtype, scale_type, block, transposed):
    limits = ml_dtypes.iinfo(dtype)
    grid = (DEPTH // block, ROWS) if block else (ROWS,)
    codes, zeros = (
        lite.integers(np.int8, *shape, low=limits.min, high=limits.max)
        for shape in ((DEPTH, ROWS), grid)
    )
    scales = (np.abs(floats(*grid)) / 200 + 0.001).astype(scale_type)
    weights = np.float32(codes) - (np.repeat(zeros, block, 0) if block else zeros)
    weights *= np.repeat(scales, block, 0) if block else scales
    constants = {"q": codes.astype(dtype), "s": scales, "z": zeros.astype(dtype)}
    axis = int(transposed or not block)
    steps = [node("DequantizeLinear", "q s z", "w", axis=axis, block_size=block)]
    if transposed:
        constants = {name: each.T for name, each in constants.items()}
        steps.append(node("Transpose", "w", "t"))
    steps.append(node("MatMul", "x t" if transposed else "x w"))
    feed = {"x": floats(3, DEPTH).astype(scale_type)}
    source = onnx_graphs.model(steps, feed, opset=21, **constants).SerializeToString()
    assert held(source, feed)[0] == {
        f"int{limits.bits} {'in blocks of 32' if block else 'by channel'}"
    }
    allowed = 1e-5 if scale_type == np.float32 else 1e-3
    assert distance(result(source, feed), np.float32(feed["x"]) @ weights) < allowed


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_weights_of_a_dense_layer(dtype):
    weights, feed = floats(DEPTH, ROWS).astype(dtype), {"x": floats(2, DEPTH)}
    steps = [node("Cast", "w", "f", to=1), node("MatMul", "x f", "p"), node("Mul", "p k")]
    source = onnx_graphs.model(steps, feed, w=weights, k=np.float32(3)).SerializeToString()
    formats, size, _ = held(source, feed)
    assert formats == {np.dtype(dtype).name}
    assert size < 1.2 * weights.nbytes
    assert distance(result(source, feed), 3 * feed["x"] @ np.float32(weights)) < 1e-5


def tied_model(kind):
    """Looks rows up, and multiplies them by the same table. Returns it, and the table's size."""
    feed = {"ids": np.int64([[3, 199, 0]])}
    if kind == "int4":
        constants, attributes, table = n_bits(4, 32)
        contrib = {"domain": "com.microsoft"}
        steps = [
            node("Reshape", "b shape", "flat"),
            node("GatherBlockQuantized", "flat ids scales", "rows", block_size=32, **contrib),
            node("MatMulNBits", "rows b scales", **attributes, **contrib),
        ]
        proto = onnx_graphs.model(steps, feed, "rows y", shape=np.int64([ROWS, -1]), **constants)
        proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return proto, feed, table, sum(each.nbytes for each in constants.values())
    table = floats(ROWS, DEPTH).astype(kind)
    steps = [node("Gather", "w ids", "rows"), node("Transpose", "w", "t"), node("MatMul", "rows t")]
    return onnx_graphs.model(steps, feed, "rows y", w=table), feed, table, table.nbytes


@pytest.mark.parametrize("kind", ["int4", "float16", "float32"])
def test_a_tied_embedding_is_held_once(kind):
    proto, feed, table, file_size = tied_model(kind)
    _, size, kernels = held(proto.SerializeToString(), feed)
    assert "gather compact" in kernels
    assert size < 1.2 * file_size
    rows, logits = falconet.Session(proto.SerializeToString()).run(feed).values()
    np.testing.assert_array_equal(rows, table[feed["ids"]])
    assert distance(logits, np.float32(rows) @ np.float32(table).T) < 1e-3


@pytest.mark.parametrize("transposed", [False, True])
def test_the_files_bytes_come_back_exactly_from_packed_weights(transposed):
    shape, grid = ((1024, 1031), (32, 1031)) if transposed else ((1031, 1024), (1031, 32))
    constants = {
        "q": lite.integers(np.int8, *shape, low=-8, high=7).astype(ml_dtypes.int4),
        "s": np.float32(floats(*grid).astype(ml_dtypes.bfloat16)),
    }
    steps = [
        node("DequantizeLinear", "q s", "w", axis=int(not transposed), block_size=32),
        node("Gemm", "x w", transB=int(not transposed)),
    ]
    feed = {"x": floats(1, 1024)}
    source = onnx_graphs.model(steps, feed, opset=21, **constants).SerializeToString()
    model = falconet.Model(source)
    ours = result(model, feed)
    assert source in pickle.dumps(model)
    assert distance(result(model, feed, backend="reference"), ours) < 1e-5


def test_a_notice_says_when_weights_are_expanded(caplog):
    def notices(block):
        constants = {"q": lite.integers(np.int8, DEPTH, ROWS), "s": floats(DEPTH // block, ROWS)}
        steps = [
            node("DequantizeLinear", "q s", "w", axis=0, block_size=block),
            node("MatMul", "x w"),
        ]
        feed = {"x": floats(1, DEPTH)}
        caplog.clear()
        with caplog.at_level(logging.INFO, "falconet"):
            result(onnx_graphs.model(steps, feed, opset=21, **constants).SerializeToString(), feed)
        return [record.getMessage() for record in caplog.records]

    assert notices(32) == []
    (message,) = notices(6)
    assert "are expanded to 0.3 MB" in message


def lite_weights(form, *shape):
    """A tensor in that form, the operators that must come first, and its real values."""
    limit = 127 if form == "int8" else 7
    codes = lite.integers(np.int8, *shape, low=-limit, high=limit)
    if form == "blocks":
        scales = np.float16(np.abs(floats(shape[0], shape[1] // 32)) / 8 + 0.01)
        real = codes * np.repeat(np.float32(scales), 32, 1)
        blocks = lite.table("BlockwiseQuantization", scales=1, zeroPoints=-1, blockSize=32)
        weights = lite.constant(
            codes, quantization=lite.table("QuantizationParameters", detailsType=2, details=blocks)
        )
        # Reading the scales first makes them tensor 1, after the input.
        first = [lite.op("RANK", [scales], lite.Tensor(np.int32))]
    else:
        scales = np.abs(floats(shape[0])) / limit + 0.001
        real = (codes.T * scales).T
        weights, first = lite.constant(codes, scales), []
    if form != "int8":
        weights.contents = packed_bits(codes.ravel(), 4)
        weights.fields["type"] = lite.schema.TensorType.INT4
    return weights, first, real


FORMATS = {"int8": "int8 by channel", "int4": "int4 by channel", "blocks": "int4 in blocks of 32"}
STRIDES = {"strideH": 2, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}


@pytest.mark.parametrize(
    ("name", "form"),
    [*(("FULLY_CONNECTED", form) for form in FORMATS), ("CONV_2D", "int8"), ("CONV_2D", "int4")],
)
def test_dynamic_range_layers_are_as_accurate_as_litert(name, form):
    is_conv = name == "CONV_2D"
    x = lite.fed(np.maximum(floats(2, 9, 8, 24) if is_conv else floats(5, DEPTH), -0.5))
    weights, first, real = lite_weights(form, *((40, 3, 3, 24) if is_conv else (ROWS, DEPTH)))
    y = lite.Tensor(shape=(2, 5, 8, 40) if is_conv else (5, ROWS))
    source, plain = (
        lite.model(
            lite.graph(
                *first, lite.op(name, [x, w, floats(len(real))], y, **(STRIDES if is_conv else {}))
            )
        )
        for w in (weights, real)
    )
    feed = [x.example]
    formats, _, kernels = held(source, feed)
    assert formats == {FORMATS[form]}
    assert "-i8" in kernels
    exact, ours = result(plain, feed), result(source, feed)
    assert distance(result(source, feed, fast_math=False), exact) < 1e-5
    assert distance(ours, result(source, feed, backend="reference")) < 1e-5
    (theirs,) = lite.Peer(source, lite.XNNPACK).run(feed)
    assert 1e-4 < distance(ours, exact) < 1.1 * distance(theirs, exact)
    assert falconet.verify(source, feed).passed


@pytest.mark.parametrize("form", FORMATS)
def test_an_embedding_table_is_read_as_it_is_stored(form):
    weights, first, real = lite_weights(form, ROWS, DEPTH)
    ids = lite.fed([7, 0, ROWS - 1])
    source = lite.model(
        lite.graph(*first, lite.op("EMBEDDING_LOOKUP", [ids, weights], lite.Tensor()))
    )
    assert held(source, [ids.example])[0] == {FORMATS[form]}
    np.testing.assert_allclose(result(source, [ids.example]), real[ids.example], 1e-6)
    with pytest.raises(falconet.Error, match="out of range"):
        result(source, [np.int32([7, ROWS, 0])])


def test_the_weights_of_a_dynamically_quantised_lstm():
    hidden, feed = 96, {"x": floats(4, 2, 100)}
    constants = {}
    for name, depth in (("w", 100), ("r", hidden)):
        constants[name] = lite.integers(np.int8, 1, depth, 4 * hidden)
        constants[f"{name}_scale"] = np.abs(floats(1, 4 * hidden)) / 2000
        constants[f"{name}_zero"] = np.zeros((1, 4 * hidden), np.int8)
    inputs = "x w r _ _ _ _ _ w_scale w_zero r_scale r_zero"
    options = {"constants": constants, "domain": "com.microsoft", "hidden_size": hidden}
    source = single("DynamicQuantizeLSTM", feed, inputs=inputs, **options).SerializeToString()
    assert held(source, feed)[0] == {"int8 by channel"}
    assert distance(result(source, feed), result(source, feed, backend="reference")) < 1e-5
