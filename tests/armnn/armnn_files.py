"""Writes small .armnn files, and runs them.

    net = Network()
    x = net.input(Tensor(np.ones(3, np.float32)))
    net.output(net.add("Activation", [x], [Tensor(y)], function=3)[0])

A FlatBuffers table is a dict by field number here, so a test can also damage or extend one.
"""

import logging.handlers
from dataclasses import dataclass

import flatbuffers
import numpy as np

import falconet

# The schema's union Layer, whose codes count from 1. Arm NN 20.08 has those up to Rank.
KINDS = """Activation Addition BatchToSpaceNd BatchNormalization Constant Convolution2d
DepthwiseConvolution2d FullyConnected Input Multiplication Output Permute Pooling2d Reshape Softmax
SpaceToBatchNd Division Minimum Equal Maximum Normalization Pad Rsqrt Floor Greater ResizeBilinear
Subtraction StridedSlice Gather Mean Merger L2Normalization Splitter DetectionPostProcess Lstm
QuantizedLstm Quantize Dequantize Merge Switch Concat SpaceToDepth Prelu TransposeConvolution2d
Resize Stack Abs ArgMinMax Slice DepthToSpace InstanceNormalization LogSoftmax Comparison StandIn
ElementwiseUnary Transpose QLstm Fill Rank LogicalBinary Reduce Cast Shape
UnidirectionalSequenceLstm ChannelShuffle Convolution3d Pooling3d GatherNd BatchMatMul
ElementwiseBinary ReverseV2 Tile ScatterNd""".split()

NHWC, NCHW, NDHWC, NCDHW = range(4)
PADS = "left:u right:u top:u bottom:u"
CONVOLUTION = f"{PADS} stride_x:u stride_y:u dilation_x:u dilation_y:u has_bias:b layout:b"
POOL_END = "rounding:b padding_method:b layout:b"
LSTM_FLAGS = "cifg:b peephole:b projection:b layer_norm:b"
LSTM = f"activation:u cell_clip:f projection_clip:f {LSTM_FLAGS}"
ORIGINS = "axis:u views:u rank:u origins:t"

# Each descriptor's fields in order, with their types: byte, int, uint, float or table.
DESCRIPTORS = {
    "Activation": "function:b a:f b:f",
    "ArgMinMax": "function:b axis:i",
    "BatchMatMul": "transpose_x:b transpose_y:b adjoint_x:b adjoint_y:b layout_x:b layout_y:b",
    "BatchNormalization": "eps:f layout:b",
    "BatchToSpaceNd": "blocks:u crops:u layout:b",
    "ChannelShuffle": "axis:u groups:u",
    "Comparison": "operation:b",
    "Concat": ORIGINS,
    "Convolution2d": CONVOLUTION,
    "Convolution3d": f"{PADS} front:u back:u stride_x:u stride_y:u stride_z:u dilation_x:u"
    " dilation_y:u dilation_z:u has_bias:b layout:b",
    "DepthToSpace": "block:u layout:b",
    "DepthwiseConvolution2d": CONVOLUTION,
    "DetectionPostProcess": "detections:u classes_each:u per_class:u score:f iou:f classes:u"
    " regular:b scale_x:f scale_y:f scale_w:f scale_h:f",
    "ElementwiseBinary": "operation:b",
    "ElementwiseUnary": "operation:b",
    "Fill": "value:f",
    "FullyConnected": "has_bias:b transposed:b constant_weights:b",
    "Gather": "axis:i",
    "InstanceNormalization": "gamma:f beta:f eps:f layout:b",
    "L2Normalization": "layout:b eps:f",
    "LogSoftmax": "beta:f axis:i",
    "LogicalBinary": "operation:b",
    "Lstm": LSTM,
    "Mean": "axes:u keep:b",
    "Merger": ORIGINS,
    "Normalization": "within:b method:b size:u alpha:f beta:f k:f layout:b",
    "Pad": "amounts:u value:f mode:b",
    "Permute": "mappings:u",
    "Pooling2d": f"type:b {PADS} width:u height:u stride_x:u stride_y:u {POOL_END}",
    "Pooling3d": f"type:b {PADS} front:u back:u width:u height:u depth:u stride_x:u stride_y:u"
    f" stride_z:u {POOL_END}",
    "QLstm": f"{LSTM_FLAGS} cell_clip:f projection_clip:f input_scale:f forget_scale:f"
    " cell_scale:f output_scale:f hidden_zero:i hidden_scale:f",
    "Reduce": "keep:b axes:u operation:b",
    "Reshape": "shape:i",
    "Resize": "height:u width:u method:b layout:b align_corners:b half_pixel:b",
    "ResizeBilinear": "width:u height:u layout:b align_corners:b half_pixel:b",
    "ScatterNd": "function:b has_input:b axis:i has_axis:b",
    "Slice": "begin:u size:u",
    "Softmax": "beta:f axis:i",
    "SpaceToBatchNd": "blocks:u amounts:u layout:b",
    "SpaceToDepth": "block:u layout:b",
    "Splitter": "origins:t sizes:t has_axis:b axis:i",
    "Stack": "axis:u count:u shape:u",
    "StandIn": "input_count:u output_count:u",
    "StridedSlice": "begin:i end:i stride:i begin_mask:i end_mask:i shrink_mask:i ellipsis_mask:i"
    " new_axis_mask:i layout:b",
    "Tile": "multiples:u",
    "Transpose": "mappings:u",
    "TransposeConvolution2d": f"{PADS} stride_x:u stride_y:u has_bias:b layout:b",
    "UnidirectionalSequenceLstm": f"{LSTM} time_major:b",
}
SCALARS = {"b": np.uint8, "i": np.int32, "u": np.uint32, "f": np.float32}
TYPES = {"float16": 0, "float32": 1, "int32": 3, "bool": 4, "uint8": 6, "int16": 7, "int8": 8}
TYPES["int64"] = 10


def encode(builder, value):
    """Writes a table, a string or a list, and returns its offset. A tuple is a struct of uints."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value.ravel())
    if isinstance(value, list):
        items = [encode(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    inline = {k: v for k, v in value.items() if isinstance(v, tuple | np.generic)}
    offsets = {k: encode(builder, v) for k, v in value.items() if k not in inline}
    builder.StartObject(max(value, default=-1) + 1)
    for number, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(number, offset, 0)
    for number, item in inline.items():
        for part in reversed(np.uint32(item)) if isinstance(item, tuple) else [item]:
            getattr(builder, f"Prepend{part.dtype.name.capitalize()}")(part.item())
        builder.Slot(number)
    return builder.EndObject()


def descriptor(kind, **values):
    table = {}
    for number, field in enumerate(DESCRIPTORS[kind].split()):
        name, code = field.split(":")
        if name in values:
            value = values.pop(name)
            table[number] = value if code == "t" else SCALARS[code](value)
    assert not values
    return table


def uint_vectors(rows):
    return [{0: np.uint32(row)} for row in rows]


@dataclass
class Tensor:
    """An array and its quantisation. An input or a result takes its declared type from one."""

    values: np.ndarray
    # A number, or a list along `axis`.
    scale: object = 0.0
    zero: int = 0
    axis: int = 0

    def real(self):
        if not np.any(self.scale):
            return self.values
        shape = [-1 if axis == self.axis else 1 for axis in range(self.values.ndim)]
        return (self.values.astype(float) - self.zero) * np.reshape(self.scale, shape)

    def info(self):
        table = {
            0: np.uint32(self.values.shape or (1,)),
            1: np.uint8(TYPES[self.values.dtype.name]),
            2: np.float32(np.ravel(self.scale)[0]),
            3: np.int32(self.zero),
        }
        if np.ndim(self.scale):
            if self.values.dtype == np.int8:
                table[1] = np.uint8(9)  # QSymmS8
            table |= {4: np.float32(self.scale), 5: np.uint32(self.axis)}
        return table if self.values.ndim else table | {6: np.uint32(2)}

    def constant(self):
        size = self.values.itemsize
        bits = np.ascontiguousarray(self.values).reshape(-1).view(f"i{size}")
        return {0: self.info(), 1: np.uint8(size.bit_length()), 2: {0: bits}}


def quantised(x, dtype, scale=None, zero=0, axis=0):
    """Without a scale, the type's range just covers x."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if scale is None:
        least, most = min(x.min(), 0), max(x.max(), 1e-3)
        scale = float(np.float32((most - least) / (high - low)))
        zero = round(low - least / scale)
    units = Tensor(np.ones_like(x), scale, axis=axis).real()
    return Tensor(np.clip(np.round(x / units) + zero, low, high).astype(dtype), scale, zero, axis)


class Network:
    """With `old`, the file is as Arm NN 20.08 writes it. A connection is (layer, output slot)."""

    def __init__(self, old=False):
        self.old = old
        # The tables AnyLayer, and the LayerBase of each.
        self.layers, self.bases = [], []
        self.feed, self.output_names = {}, []
        self.versions = {0: np.uint32(1)} if old else dict.fromkeys(range(3), np.uint32(1))

    def add(self, kind, inputs, outputs, fields=None, name=None, **options):
        """`fields` are those of the layer's own table. Returns a connection for each output."""
        index = len(self.layers)
        base = {
            0: np.uint32(index),
            1: f"{kind}_{index}" if name is None else name,
            3: [{0: np.uint32(i), 1: source} for i, source in enumerate(inputs)],
            4: [{0: np.uint32(i), 1: tensor.info()} for i, tensor in enumerate(outputs)],
        }
        layer = {0: base, 1: descriptor(kind, **options)} if kind in DESCRIPTORS else {0: base}
        if kind in ("Input", "Output"):
            layer = {0: {0: base, 1: np.int32(100 + index)}}
        self.layers.append({0: np.uint8(KINDS.index(kind) + 1), 1: layer | (fields or {})})
        self.bases.append(base)
        return [(index, i) for i in range(len(outputs))]

    def input(self, tensor):
        name = f"x{len(self.feed)}"
        self.feed[name] = tensor.values
        return self.add("Input", [], [tensor], name=name)[0]

    def constant(self, tensor):
        return self.add("Constant", [], [tensor], {1: tensor.constant()})[0]

    def output(self, source):
        self.output_names.append(f"y{len(self.output_names)}")
        self.add("Output", [source], [], name=self.output_names[-1])

    def root(self):
        def ids(kind):
            code = KINDS.index(kind) + 1
            return np.int32([layer[1][0][1] for layer in self.layers if layer[0] == code])

        return {0: self.layers, 1: ids("Input"), 2: ids("Output"), 3: self.versions}

    def content(self):
        return finish(self.root(), None if self.old else b"ARMN")


def finish(root, identifier=None):
    builder = flatbuffers.Builder()
    builder.Finish(encode(builder, root), identifier)
    return bytes(builder.Output())


def open_with_notices(content, **options):
    """A session, and what it says of the parts of the file that the importer left unread."""
    logger, handler = logging.getLogger("falconet"), logging.handlers.BufferingHandler(100)
    logger.addHandler(handler)
    try:
        session = falconet.Session(falconet.Model(content), **options)
    finally:
        logger.removeHandler(handler)
    return session, [r.getMessage() for r in handler.buffer if "may be wrong" in r.getMessage()]


def run(content, feed, backend="cpu"):
    """Fails if the importer has left any of the file unread."""
    session, notices = open_with_notices(content, backend=backend)
    assert notices == []
    return list(session.run(feed).values())


def assert_close(actual, expected):
    """`expected` is a Tensor. Quantised results may differ from it by one level."""
    assert (actual.dtype, actual.shape) == (expected.values.dtype, expected.values.shape)
    if actual.dtype.kind == "f":
        tolerance = 2e-3 if actual.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(actual, expected.values, rtol=tolerance, atol=tolerance)
    else:
        levels = 1 if np.any(expected.scale) else 0
        np.testing.assert_allclose(actual.astype(int), expected.values, rtol=0, atol=levels)
