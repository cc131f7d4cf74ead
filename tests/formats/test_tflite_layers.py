"""TFLite's convolutions, matrix products and pools, in the forms that real files have."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_graphs import (
    REFERENCE,
    XNNPACK,
    Peer,
    Tensor,
    assert_same,
    check,
    constant,
    fed,
    floats,
    gives,
    graph,
    integers,
    like,
    model,
    op,
    refused,
    run,
    schema,
    table,
)

SAME, VALID = 0, 1
RELU, RELU6 = 1, 3


def scales(count):
    return np.linspace(0.002, 0.004, count, dtype=np.float32)


def int4(values, scale, axis=0):
    """Two to a byte, the first in the low bits."""
    nibbles = np.pad(values.ravel(), (0, values.size % 2)).astype(np.uint8) & 15
    packed = constant(nibbles[::2] | nibbles[1::2] << 4, scale, 0, axis)
    packed.fields = {"type": schema.TensorType.INT4, "shape": list(values.shape)}
    return packed


def operands(kind, x_shape, w_shape, axis):
    """The input, weights, bias and result of a layer, for each way of quantising it."""
    count = w_shape[axis]
    if kind == "float":
        return fed(floats(*x_shape)), floats(*w_shape), floats(count), Tensor()
    if kind == "uint8":
        weights = constant(integers(np.uint8, *w_shape), 0.003, 121)
        bias = constant(integers(np.int32, count, low=-999, high=999), np.float32(0.02) * 0.003)
        x = fed(integers(np.uint8, *x_shape), 0.02, 131)
        return x, weights, bias, Tensor(np.uint8, (), 0.05, 99)
    wide = kind == "int16"
    dtype, scale, zero = (np.int16, 1e-4, 0) if wide else (np.int8, 0.02, -3)
    if kind == "int4":
        weights = int4(integers(np.int8, *w_shape, low=-7, high=7), scales(count) * 16, axis)
    else:
        weights = constant(integers(np.int8, *w_shape, low=-127), scales(count), 0, axis)
    bias = integers(np.int64 if wide else np.int32, count, low=-999, high=999)
    x = fed(integers(dtype, *x_shape), scale, zero)
    return x, weights, constant(bias, weights.scale * scale), Tensor(dtype, (), 2.5 * scale, zero)


KINDS = ["float", "uint8", "int8", "int16", "int4"]
WINDOW = {"strideH": 2, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 2}


@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize("kind", KINDS)
def test_convolutions(kind, padding):
    options = WINDOW | {"padding": padding, "fusedActivationFunction": RELU6}
    *inputs, y = operands(kind, (2, 8, 9, 6), (4, 3, 2, 3), 0)
    check(op("CONV_2D", inputs, y, **options), steps=1, kernels=REFERENCE)
    *inputs, y = operands(kind, (2, 8, 9, 3), (1, 3, 2, 6), 3)
    check(op("DEPTHWISE_CONV_2D", inputs, y, depthMultiplier=2, **options), steps=1)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_fully_connected(kind, keep):
    *inputs, y = operands(kind, (2, 3, 10), (5, 10), 0)
    check(op("FULLY_CONNECTED", inputs, y, keepNumDims=keep), steps=1)


def test_fully_connected_flattens_any_shape_and_needs_no_bias():
    check(op("FULLY_CONNECTED", [fed(floats(2, 3, 4)), floats(5, 12), None], Tensor()))
    check(op("FULLY_CONNECTED", [fed(floats(4)), floats(5, 4)], Tensor(), keepNumDims=True))


def test_fully_connected_with_shuffled_weights():
    x = fed(integers(np.uint8, 1, 32), 1 / 128, 128)
    weights = constant(integers(np.uint8, 8, 32, low=1), 1 / 128, 128)
    bias = constant(integers(np.int32, 8, low=-999, high=999), 1 / 128**2)
    y = Tensor(np.int16, (), 1 / 2048)
    layer = op("FULLY_CONNECTED", [x, weights, bias], [y, like(x, x.shape)], weightsFormat=1)
    check(layer, op("RESHAPE", [y, [-1]], like(y)), steps=1)


@pytest.mark.parametrize(
    ("name", "x_shape", "w_shape", "axis", "options"),
    [
        ("CONV_2D", (1, 5, 6, 4), (3, 3, 3, 4), 0, WINDOW),
        ("DEPTHWISE_CONV_2D", (1, 5, 6, 4), (1, 3, 3, 4), 3, WINDOW | {"depthMultiplier": 1}),
        ("FULLY_CONNECTED", (3, 8), (5, 8), 0, {}),
    ],
)
@pytest.mark.parametrize("form", ["per channel", "int4", "called uint8"])
def test_small_hybrid_layers_compute_in_float(name, x_shape, w_shape, axis, options, form):
    x, bias = fed(floats(*x_shape)), floats(w_shape[axis])
    numbers = integers(np.int8, *w_shape, low=-7, high=7)
    scale = scales(1 if form == "called uint8" else w_shape[axis])
    weights = {
        "per channel": constant(numbers, scale, 0, axis),
        "int4": int4(numbers, scale, axis),
        "called uint8": constant(numbers.view(np.uint8), scale),
    }[form]
    real = (numbers.swapaxes(axis, -1) * scale).swapaxes(axis, -1)
    expected = run(model(graph(op(name, [x, real, bias], Tensor(), **options))), [x.example])
    check(op(name, [x, weights, bias], Tensor(), **options), expected=expected)


def float_layer(name, weights):
    """An operator on floats, with `weights(*shape)`, whose first axis has 4 elements or 1."""
    image, strides = fed(floats(1, 5, 6, 4)), {"strideH": 1, "strideW": 1}
    inputs, options = {
        "BATCH_MATMUL": ([image, weights(4, 6)], {"adjX": False}),
        "CONV_2D": ([image, weights(4, 3, 3, 4), floats(4)], strides),
        "DEPTHWISE_CONV_2D": ([image, weights(1, 3, 3, 4), floats(4)], strides),
        "EMBEDDING_LOOKUP": ([fed([3, 0, 1]), weights(4, 6)], {}),
        "FULLY_CONNECTED": ([image, weights(4, 4), floats(4)], {}),
        "TRANSPOSE_CONV": ([[1, 5, 6, 4], weights(4, 3, 3, 4), image], strides),
    }[name]
    return op(name, inputs, Tensor(), **options)


def check_unsigned_weights(name, bits, zero):
    def numbers(*shape):
        return integers(np.uint8, *shape, high=2**bits - 1)

    def stored(*shape):
        if bits == 8:
            return constant(numbers(*shape), 0.01, zero)
        weights = int4(numbers(*shape), 0.01)
        weights.zero, weights.fields["type"] = zero, schema.TensorType.UINT4
        return weights

    plain = graph(float_layer(name, lambda *shape: (np.float32(numbers(*shape)) - zero) * 0.01))
    expected = Peer(model(plain)).run([x.example for x in plain.inputs])
    check(float_layer(name, stored), expected=expected)


ONCE_UINT8 = ["CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED"]
NEVER_UINT8 = ["BATCH_MATMUL", "TRANSPOSE_CONV"]


@pytest.mark.parametrize(("bits", "zero"), [(8, 128), (8, 77), (8, 255), (4, 8), (4, 3), (4, 0)])
@pytest.mark.parametrize("name", [*ONCE_UINT8, *NEVER_UINT8, "DEPTHWISE_CONV_2D"])
def test_a_float_layer_subtracts_the_zero_point_of_unsigned_weights(name, bits, zero):
    check_unsigned_weights(name, bits, zero)


@pytest.mark.parametrize("name", NEVER_UINT8)
def test_uint8_weights_are_unsigned_where_no_converter_stored_int8_so(name):
    check_unsigned_weights(name, 8, 0)


# LiteRT's CONV_2D gives all the channels of such weights the first one's scale.
@pytest.mark.parametrize(
    ("name", "channels"),
    [*((name, 1) for name in ONCE_UINT8), ("EMBEDDING_LOOKUP", 4), ("FULLY_CONNECTED", 4)],
)
def test_uint8_weights_without_a_zero_point_are_int8_as_in_litert(name, channels):
    layer = float_layer(name, lambda *shape: constant(integers(np.uint8, *shape), scales(channels)))
    # LiteRT also quantises the input. Unsigned weights would be wrong by about 1.
    check(layer, atol=0.05)


@pytest.mark.parametrize(
    ("name", "shape", "block", "scales_shape", "offsets"),
    [
        ("FULLY_CONNECTED", (4, 64), (2, 32), (2, 2), None),
        ("FULLY_CONNECTED", (5, 64), (3, 48), (2, 2), integers(np.int8, 2, 2)),
        ("EMBEDDING_LOOKUP", (5, 64), (2, 16), (1, 4), floats(3, 1)),
        ("DEQUANTIZE", (5, 7, 6), (2, 3, 4), (3, 3, 2), floats(3, 3, 2)),
        ("DEQUANTIZE", (5, 7, 6), (9, 1, 2), (1, 7, 1), np.int32([[[9]]])),
    ],
)
def test_weights_in_blocks_of_any_shape(name, shape, block, scales_shape, offsets):
    grid = [-(-extent // size) for extent, size in zip(shape, block, strict=True)]
    numbers, factors = integers(np.int8, *shape), floats(*scales_shape) / 100
    # The first operator makes the scales tensor 1, and the second the zero points tensor 3.
    blocks = table("BlockwiseQuantization", scales=1, blockSize=2, blockShape=list(block))
    blocks.zeroPoints = -1 if offsets is None else 3
    offsets = np.int32(0) if offsets is None else offsets
    details = table("QuantizationParameters", detailsType=2, details=blocks)
    x = fed([4, 0, 2]) if name == "EMBEDDING_LOOKUP" else fed(floats(3, 64))
    weights = constant(numbers, quantization=details)
    layer = op(name, [weights] if name == "DEQUANTIZE" else [x, weights], Tensor())
    readers = [op("RANK", [each], Tensor(np.int32)) for each in (factors, offsets)]
    main = graph(*readers, layer, inputs=[x])

    def spread(values):
        positions = (np.arange(extent) // size for extent, size in zip(shape, block, strict=True))
        return np.broadcast_to(values, grid)[np.ix_(*positions)]

    real = (np.float32(numbers) - np.float32(spread(offsets))) * spread(factors)
    if name == "EMBEDDING_LOOKUP":
        real = real[x.example]
    if name == "FULLY_CONNECTED":
        real = x.example @ real.T
    else:  # LiteRT's FULLY_CONNECTED would also quantise x.
        assert_same(Peer(model(main)).run([x.example]), [real])
    gives(model(main), [[x.example]], [[real]])
    for wrong in (block[1:], (0, *block[1:])):
        blocks.blockShape = list(wrong)
        refused(model(main), "don't suit")
    blocks.blockShape = [2] * len(shape)
    refused(model(main), "need scales and zero points of the shape")


def test_weights_in_blocks():
    numbers = integers(np.int8, 3, 64, low=-7, high=7)
    factors = constant(np.float16(floats(3, 2)))
    x, y, weights = fed(floats(2, 64)), Tensor(), int4(numbers, None)
    blocks = table("BlockwiseQuantization", scales=0, zeroPoints=-1, blockSize=32)
    weights.fields["quantization"] = table("QuantizationParameters", detailsType=2, details=blocks)
    # Reading the factors first makes them tensor 1, after the input.
    blocks.scales = 1
    real = numbers * np.repeat(factors.contents.astype(np.float32), 32, 1)
    check(
        op("DEQUANTIZE", [factors], Tensor()),
        op("FULLY_CONNECTED", [x, weights], y),
        expected=[x.example @ real.T],
    )


def sparse(dense, block):
    """Rows of blocks of 1 by `block`, of which those that are all zeros aren't stored."""
    blocks = dense.reshape(len(dense), -1, block)
    kept = blocks.any(2)

    def numbers(name, values):
        return {name + "Type": 1, name: table("Int32Vector", values=np.int32(values))}

    starts = numbers("arraySegments", [0, *np.cumsum(kept.sum(1))])
    levels = [
        table("DimensionMetadata", denseSize=len(dense)),
        table(
            "DimensionMetadata", format=1, **starts, **numbers("arrayIndices", kept.nonzero()[1])
        ),
        table("DimensionMetadata", denseSize=block),
    ]
    form = table("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels)
    return constant(blocks[kept], shape=list(dense.shape), sparsity=form)


def test_sparse_weights():
    dense = floats(6, 16) * np.repeat(floats(6, 4) > 0, 4, 1)
    weights = Tensor(shape=dense.shape)
    check(op("FULLY_CONNECTED", [fed(floats(2, 16)), sparse(dense, 4), floats(6)], Tensor()))
    check(
        op("DENSIFY", [sparse(dense, 2)], weights),
        op("ADD", [fed(floats(6, 16)), weights], Tensor()),
    )


@pytest.mark.parametrize(("adj_x", "adj_y"), [(False, False), (True, False), (True, True)])
def test_batch_matmul(adj_x, adj_y):
    a, b = (2, 1, *((5, 3) if adj_x else (3, 5))), (4, *((2, 5) if adj_y else (5, 2)))
    options = {"adjX": adj_x, "adjY": adj_y}
    check(op("BATCH_MATMUL", [fed(floats(*a)), fed(floats(*b))], Tensor(), **options))
    inputs = [fed(integers(np.int8, *a), 0.1, 3), fed(integers(np.int8, *b), 0.02, -7)]
    check(op("BATCH_MATMUL", inputs, Tensor(np.int8, (), 0.4, 1), **options), steps=1)
    inputs = [fed(integers(np.int8, *a), 1.0), fed(integers(np.int8, *b), 1.0)]
    check(op("BATCH_MATMUL", inputs, Tensor(np.int32, (), 1.0), **options))


@pytest.mark.parametrize(
    ("padding", "extents"), [(SAME, (8, 9)), (SAME, (7, 7)), (VALID, (9, 8)), (VALID, (10, 10))]
)
@pytest.mark.parametrize("kind", ["float", "uint8", "int8", "int16"])
def test_transpose_conv(kind, padding, extents):
    x, weights, bias, y = operands(kind, (2, 4, 3, 5), (3, 3, 2, 5), 0)
    options = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU}
    layer = op("TRANSPOSE_CONV", [[2, *extents, 3], weights, x, bias], y, **options)
    check(layer, steps=1, kernels=REFERENCE)


@pytest.mark.parametrize(("padding", "extents"), [(SAME, (6, 4, 6)), (VALID, (6, 8, 7))])
def test_three_dimensional_convolutions(padding, extents):
    options = {"padding": padding, "strideD": 2, "strideH": 1, "strideW": 3, "dilationHFactor": 2}
    weights = floats(2, 3, 4, 5, 3)
    check(op("CONV_3D", [fed(floats(2, *extents, 5)), weights, floats(3)], Tensor(), **options))
    inputs = [[2, *extents, 5], weights, fed(floats(2, 3, 4, 2, 3)), floats(5)]
    check(op("CONV_3D_TRANSPOSE", inputs, Tensor(), fusedActivationFunction=RELU, **options))


@pytest.mark.parametrize(("padding", "size", "extent"), [(1, 2, 8), (1, 4, 8), (2, 3, 9)])
def test_mediapipe_transposed_convolution(padding, size, extent):
    inputs = [fed(floats(1, 4, 4, 3)), floats(2, size, size, 3), floats(2)]
    y = Tensor(shape=(1, extent, extent, 2))
    options = struct.pack("4i", padding, 2, 2, 0)
    check(op("Convolution2DTransposeBias", inputs, y, custom=options), kernels=XNNPACK)


def windows(x, sizes, strides, same):
    """The spatial windows of x, along the last axes, padded with NaN."""
    pads = [(0, 0)] * x.ndim
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True), 1):
        total = max(0, size - 1 - (x.shape[axis] - 1) % stride) * same
        pads[axis] = (total // 2, total - total // 2)
    padded = np.pad(x, pads, constant_values=np.nan)
    every = np.lib.stride_tricks.sliding_window_view(padded, sizes, range(1, x.ndim - 1))
    picked = every[(slice(None), *(slice(None, None, stride) for stride in strides))]
    return picked.reshape(*picked.shape[: x.ndim], -1)


def attributes(sizes, strides, same, **more):
    padding = "SAME" if same else "VALID"
    options = {"ksize": [1, *sizes, 1], "strides": [1, *strides, 1], "padding": padding}
    return bytes(flexbuffers.Dumps(options | more))


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize(
    ("name", "reduce"), [("MaxPool3D", np.nanmax), ("AveragePool3D", np.nanmean)]
)
def test_three_dimensional_pools(name, reduce, same):
    window = (2, 3, 2), (1, 2, 3), same
    options = attributes(*window, data_format="NDHWC")
    x = floats(2, 4, 6, 7, 3)
    check(op(name, [fed(x)], Tensor(), custom=options), expected=[reduce(windows(x, *window), -1)])
    q = fed(integers(np.int8, *x.shape), 0.1, 5)
    expected = np.int8(np.rint(reduce(windows(np.float32(q.example), *window), -1)))
    check(op(name, [q], like(q), custom=options), expected=[expected], steps=1)


def pool_struct(same, size, stride):
    return struct.pack("10i", 1 if same else 2, *stride[::-1], *size[::-1], 0, 0, 0, 0, 0)


@pytest.mark.parametrize("same", [False, True])
def test_mediapipe_pool_gives_positions_in_the_window(same):
    x, size, stride = floats(2, 7, 8, 3), (3, 2), (2, 3)
    taps = windows(x, size, stride, same)
    options = pool_struct(same, size, stride)
    check(
        op("MaxPoolingWithArgmax2D", [fed(x)], [Tensor(), Tensor()], custom=options),
        expected=[np.nanmax(taps, -1), np.float32(np.nanargmax(taps, -1) + 0.1)],
    )


@pytest.mark.parametrize(
    ("name", "dtype"), [("MaxPoolingWithArgmax2D", np.float32), ("MaxPoolWithArgmax", np.int32)]
)
def test_unpooling_puts_each_maximum_back(name, dtype):
    x, size = floats(2, 6, 6, 3), (2, 3)
    options = pool_struct(True, size, size)
    pooled = [Tensor(), Tensor(dtype)]
    largest = np.max(windows(x, size, size, True), -1).repeat(2, 1).repeat(3, 2)
    check(
        op(
            name, [fed(x)], pooled, custom=options if "2D" in name else attributes(size, size, True)
        ),
        op("MaxUnpooling2D", pooled, Tensor(), custom=options),
        expected=[np.where(x == largest, x, np.float32(0))],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (b"", "missing or damaged"),
        (attributes((2, 2), (1, 1), True), "'ksize' has 4 numbers, but needs 5"),
        (attributes((2, 2, 2), (1, 1, 1), True, data_format="NCDHW"), "channels-last"),
    ],
)
def test_bad_custom_options_are_refused(options, message):
    x = fed(floats(1, 2, 2, 2, 1))
    refused(model(graph(op("MaxPool3D", [x], Tensor(), custom=options))), message)
