"""One-layer networks of every kind, with their results from NumPy.

`CASES` maps a name to a Case. Most layers come as float32, and again as uint8.
"""

import itertools
from dataclasses import dataclass, field

import layer_oracles as oracles
import numpy as np
from armnn_files import KINDS, NCDHW, NCHW, NHWC, Network, Tensor, quantised, uint_vectors
from armnn_files import descriptor as descriptor_of

RANDOM = np.random.default_rng(0)
CASES = {}
CONTRACTIONS = "Convolution2d", "Convolution3d", "DepthwiseConvolution2d", "FullyConnected"


@dataclass
class Case:
    kind: str
    inputs: list
    outputs: list
    options: dict
    # The layer's constants from field 2 on, which a newer file has as inputs if it can.
    weights: list = field(default_factory=list)
    fields: dict = field(default_factory=dict)
    # Whether Arm NN 20.08 can write and run it.
    is_old: bool = True
    # The outputs that the network returns.
    returned: slice = field(default_factory=lambda: slice(None))

    def network(self, old=False):
        net = Network(old)
        inputs = [net.input(x) for x in self.inputs]
        weights, fields = list(self.weights), dict(self.fields)
        if old and self.kind == "DepthwiseConvolution2d":
            weights[0] = old_depthwise_layout(weights[0], self.channels())
        if self.kind in CONTRACTIONS and not old:
            inputs += [net.constant(w) for w in weights]
        else:
            fields |= {2 + i: w.constant() for i, w in enumerate(weights)}
        for y in net.add(self.kind, inputs, self.outputs, fields, **self.options)[self.returned]:
            net.output(y)
        return net

    def channels(self):
        return self.inputs[0].values.shape[1 if self.options["layout"] == NCHW else 3]

    def expected(self):
        return self.outputs[self.returned]


def old_depthwise_layout(w, channels):
    values = w.values.reshape(*w.values.shape[1:3], channels, -1).transpose(3, 2, 0, 1)
    return Tensor(values, w.scale, w.zero)


def register(case, label):
    case.is_old &= KINDS.index(case.kind) <= KINDS.index("Rank")
    names = (f"{case.kind}.{label}.{n}" for n in itertools.count())
    CASES[next(name for name in names if name not in CASES)] = case


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def positive(*shape):
    return np.abs(floats(*shape)) + 0.5


def as_list(y):
    return [np.asarray(x) for x in (y if isinstance(y, list) else [y])]


def narrowed(y):
    return Tensor(y.astype({"f": np.float32, "i": np.int32}.get(y.dtype.kind, y.dtype)))


def layer(kind, oracle, inputs, weights=(), *, uint8="rescaled", is_old=True, **options):
    """Adds the float case and the quantised one, whose output may keep the input's scale."""
    outputs = [narrowed(y) for y in as_list(oracle(*inputs, *weights))]
    plain = [Tensor(x) for x in inputs], outputs, options, [Tensor(w) for w in weights]
    register(Case(kind, *plain, is_old=is_old), "plain")
    if not uint8:
        return
    operands = [
        quantised(x, np.uint8) if x.dtype == np.float32 else Tensor(x) for x in (*inputs, *weights)
    ]
    if options.get("has_bias"):
        operands[2] = quantised(weights[1], np.int32, operands[0].scale * operands[1].scale)
    like = {"kept": (operands[0].scale, operands[0].zero), "probability": (2**-8, 0)}.get(uint8, ())
    outputs = [
        quantised(y, np.uint8, *like) if y.dtype.kind == "f" else narrowed(y)
        for y in as_list(oracle(*(x.real() for x in operands)))
    ]
    count = len(inputs)
    case = Case(kind, operands[:count], outputs, options, operands[count:], is_old=is_old)
    register(case, "uint8")


def first(x):
    return np.moveaxis(x, -1, 1)


def last(x):
    return np.moveaxis(x, 1, -1)


def in_both_layouts(kind, oracle, x, weights=(), *, moves_weights=False, nchw=None, **options):
    """The oracle and its operands are channels-last. `nchw` has options for the other layout."""
    layouts = (NHWC, NCHW) if x.ndim <= 4 else (NHWC + 2, NCDHW)
    layer(kind, oracle, [x], weights, layout=layouts[0], **options)

    def transposed(x, *w):
        return first(oracle(last(x), *([last(w[0]), *w[1:]] if moves_weights else w)))

    moved = [first(weights[0]), *weights[1:]] if moves_weights else weights
    layer(kind, transposed, [first(x)], moved, layout=layouts[1], **options | (nchw or {}))


def add_elementwise():
    a, b = 1.5, -0.25
    activations = [
        oracles.sigmoid,
        lambda x: a * np.tanh(b * x),
        lambda x: a * x + b,
        lambda x: np.maximum(x, 0),
        lambda x: np.clip(x, b, a),
        lambda x: np.log1p(np.exp(x)),
        lambda x: np.where(x > 0, x, a * x),
        np.abs,
        np.sqrt,
        np.square,
        lambda x: np.where(x > 0, x, a * np.expm1(x)),
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
        oracles.gelu,
    ]
    for code, oracle in enumerate(activations):
        x = positive(2, 9) if oracle is np.sqrt else 2 * floats(2, 9)
        layer("Activation", oracle, [x], function=code, a=a, b=b, is_old=code < 12)

    def rsqrt(x):
        return x**-0.5

    unary = {0: np.abs, 1: rsqrt, 2: np.sqrt, 3: np.exp, 4: np.negative, 6: np.log, 7: np.sin}
    for code, oracle in unary.items():
        x = positive(2, 5) if code in (1, 2, 6) else floats(2, 5)
        # Arm NN 20.08 can't read this layer, but it writes Abs and Rsqrt in this form.
        layer("ElementwiseUnary", oracle, [x], operation=code, is_old=False)
    layer("ElementwiseUnary", np.ceil, [3 * floats(9)], operation=8, is_old=False, uint8=None)
    flags = floats(2, 6) > 0, floats(1, 6) > 0
    layer("ElementwiseUnary", np.logical_not, flags[:1], operation=5, is_old=False, uint8=None)
    for code, oracle in enumerate([np.logical_and, np.logical_or]):
        layer("LogicalBinary", oracle, flags, operation=code, uint8=None)
    layer("Abs", np.abs, [floats(7)])
    layer("Rsqrt", rsqrt, [positive(7)])
    layer("Floor", np.floor, [3 * floats(7)], uint8=None)
    layer("Prelu", lambda x, k: np.where(x < 0, x * k, x), [floats(1, 2, 2, 3), floats(1, 1, 1, 3)])

    binary = {"Addition": np.add, "Division": np.divide, "Maximum": np.maximum}
    binary |= {"Minimum": np.minimum, "Multiplication": np.multiply, "Subtraction": np.subtract}
    for kind, oracle in binary.items():
        layer(kind, oracle, [floats(2, 3, 4), positive(2, 1, 4)])
    for code, oracle in enumerate([*binary.values(), lambda x, y: (x - y) ** 2, np.power]):
        layer("ElementwiseBinary", oracle, [positive(2, 3, 4), positive(4)], operation=code)
    whole = np.int32([7, -7, 9, 0]), np.int32([2, 2, -4, 3])
    layer("ElementwiseBinary", np.floor_divide, whole, operation=8, uint8=None)

    pair = [np.round(floats(3, 8)), np.round(floats(1, 8))]
    comparisons = np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal
    for code, oracle in enumerate(comparisons):
        layer("Comparison", oracle, pair, operation=code, uint8=None)
    layer("Equal", np.equal, pair, uint8=None)
    layer("Greater", np.greater, [floats(3, 8), floats(3, 8)])


def add_conversions():
    x = floats(2, 6)
    for dtype, scale, zero in (np.uint8, 0.02, 120), (np.int8, 0.02, -5), (np.int16, 2**-12, 0):
        q = quantised(x, dtype, scale, zero)
        register(Case("Quantize", [Tensor(x)], [q], {}), dtype.__name__)
        register(Case("Dequantize", [q], [narrowed(q.real())], {}), dtype.__name__)
        register(Case("Quantize", [q], [quantised(q.real(), np.uint8)], {}), "rescale")
    half = Tensor(x.astype(np.float16))
    register(Case("Addition", [half, half], [Tensor(2 * half.values)], {}), "float16")
    casts = [
        (Tensor(np.float32([-1.75, 2.5])), Tensor(np.int32([-1, 2]))),
        (Tensor(np.int32([-3, 300, 7])), Tensor(np.uint8([0, 255, 7]))),
        (Tensor(np.int8([-3, 100]), 0.5, 7), Tensor(np.float32([-3, 100]))),
        (Tensor(np.int64([-3, 1 << 33])), Tensor(np.float32([-3, 1 << 33]))),
        (Tensor(x), half),
    ]
    for source, target in casts:
        register(Case("Cast", [source], [target], {}), target.values.dtype.name)


def add_contractions():
    window = {"top": 1, "bottom": 0, "left": 2, "right": 1, "stride_y": 2, "stride_x": 1}
    dilated = window | {"dilation_y": 1, "dilation_x": 2}

    def conv(x, w, bias=0, groups=1):
        return oracles.conv(x, w, bias, (2, 1), (1, 2), (1, 2), (0, 1), groups)

    def depthwise(x, w, bias=0):
        return conv(x, w.transpose(3, 1, 2, 0), bias, x.shape[-1])

    x = floats(2, 6, 5, 3)
    for bias in [floats(6)], []:
        options = dilated | {"has_bias": bool(bias)}
        weights = [floats(6, 3, 2, 3), *bias]
        in_both_layouts("Convolution2d", conv, x, weights, moves_weights=True, **options)
        weights = [floats(1, 3, 2, 6), *bias]
        in_both_layouts("DepthwiseConvolution2d", depthwise, x, weights, **options)

    options = dilated | {"layout": NHWC, "is_old": False}
    layer("Convolution2d", lambda x, w: conv(x, w, 0, 3), [x], [floats(6, 3, 2, 1)], **options)

    q = quantised(x, np.int8)
    scales = np.float32([0.02, 0.05, 0.03, 0.1, 0.04, 0.025])
    for kind, oracle, shape, axis in (
        ("Convolution2d", conv, (6, 3, 2, 3), 0),
        ("DepthwiseConvolution2d", depthwise, (1, 3, 2, 6), 3),
    ):
        w = quantised(floats(*shape), np.int8, scales, axis=axis)
        bias = quantised(floats(6), np.int32, scales * q.scale)
        y = quantised(oracle(q.real(), w.real(), bias.real()), np.int8)
        options = dilated | {"has_bias": True, "layout": NHWC}
        register(Case(kind, [q], [y], options, [w, bias]), "per_channel")

    def conv_3d(x, w, bias):
        w = np.moveaxis(w, -1, 0)
        return oracles.conv(x, w, bias, (1, 2, 1), (2, 1, 2), (0, 1, 2), (2, 0, 1))

    options = dilated | {"front": 0, "back": 2, "stride_z": 1, "dilation_z": 2, "has_bias": True}
    weights = [floats(2, 3, 2, 2, 3), floats(3)]
    in_both_layouts("Convolution3d", conv_3d, floats(1, 3, 5, 4, 2), weights, **options)

    # In the second, the declared shape is one more than the padding gives.
    options = dict.fromkeys(["left", "right", "top", "bottom"], 1) | {"stride_x": 2, "stride_y": 2}
    for after in 1, 0:
        in_both_layouts(
            "TransposeConvolution2d",
            lambda x, w, bias, after=after: oracles.conv_transpose(x, w, bias, 2, 1, after),
            floats(1, 3, 4, 2),
            [floats(3, 3, 4, 2), floats(3)],
            moves_weights=True,
            has_bias=True,
            is_old=after == 1,
            **options,
        )

    x = floats(2, 1, 2, 3)
    layer("FullyConnected", lambda x, w: x.reshape(2, 6) @ w, [x], [floats(6, 4)])
    layer(
        "FullyConnected",
        lambda x, w, bias: x.reshape(2, 6) @ w.T + bias,
        [x],
        [floats(4, 6), floats(4)],
        has_bias=True,
        transposed=True,
    )
    layer("FullyConnected", np.matmul, [floats(2, 3, 6), floats(6, 4)], is_old=False)


def adjugate(x):
    return np.linalg.inv(x.astype(float)) * np.linalg.det(x.astype(float))[..., None, None]


def add_batch_matmul():
    kind = "BatchMatMul"
    layer(kind, np.matmul, [floats(2, 3, 4), floats(4, 5)])
    layer(kind, lambda x, y: x.mT @ y, [floats(2, 4, 3), floats(1, 4, 5)], transpose_x=True)
    layer(kind, lambda x, y: x @ y.mT, [floats(3, 4), floats(5, 4)], transpose_y=True)
    layer(kind, lambda x, y: adjugate(x) @ y, [floats(2, 4, 4), floats(2, 4, 2)], adjoint_x=True)
    layer(kind, lambda x, y: x @ adjugate(y), [floats(2, 3), floats(3, 3)], adjoint_y=True)
    layer(
        kind,
        lambda x, y: np.einsum("nijc,njkc->nikc", x, y),
        [floats(1, 2, 3, 4), floats(1, 3, 5, 4)],
        layout_x=NHWC,
        layout_y=NHWC,
    )


def add_pools():
    def root_mean_square(x, axis):
        return np.sqrt(np.nanmean(x**2, axis))

    def pool(reduce, fill, size, strides, before, after, beyond):
        """`beyond` is the room that rounding up adds, which never counts as padding."""

        def oracle(x):
            margins = [(0, 0), *zip(before, after, strict=True), (0, 0)]
            x = np.pad(x, margins, constant_values=fill)
            return oracles.pool(reduce, x, size, strides, [0] * len(size), beyond)

        return oracle

    window = {"height": 3, "width": 2, "stride_y": 2, "stride_x": 3, "top": 1, "right": 1}
    reductions = enumerate([np.nanmax, np.nanmean, root_mean_square])
    for (code, reduce), excludes, up in itertools.product(reductions, (0, 1), (0, 1)):
        fill = np.nan if excludes or code == 0 else 0
        options = window | {"type": code, "padding_method": excludes, "rounding": up}
        options["is_old"] = reduce is not root_mean_square  # Arm NN 20.08 can't read an L2 pool.
        # Rounding up adds a row. It would add a column too, but that window starts after the input.
        oracle = pool(reduce, fill, (3, 2), (2, 3), (1, 0), (0, 1), (up, 0))
        in_both_layouts("Pooling2d", oracle, floats(2, 5, 6, 2), **options)
        if up:
            oracle = pool(reduce, fill, (2, 3, 2), (1, 2, 3), (1, 1, 0), (0, 0, 1), (0, 1, 0))
            options |= {"depth": 2, "stride_z": 1, "front": 1}
            in_both_layouts("Pooling3d", oracle, floats(1, 2, 5, 6, 2), uint8=None, **options)
    mean = {"type": 1, "height": 3, "width": 4}
    layer("Pooling2d", lambda x: x.mean((1, 2), keepdims=True), [floats(2, 3, 4, 2)], **mean)


def add_images():
    x, size = floats(1, 3, 4, 2), {"height": 5, "width": 7}
    modes = {
        (0, 0): lambda n, m: np.arange(m) * n / m,
        (1, 0): lambda n, m: np.linspace(0, n - 1, m),
        (0, 1): lambda n, m: (np.arange(m) + 0.5) * n / m - 0.5,
    }
    for (corners, half), at in modes.items():
        rows, columns = at(3, 5), at(4, 7)
        options = size | {"align_corners": corners, "half_pixel": half}

        def linear(x, rows=rows, columns=columns):
            return oracles.resize_linear(x, rows, columns)

        def nearest(x, rows=rows, columns=columns, shift=0.5 * (corners + half)):
            return x[:, (rows + shift).astype(int)][:, :, (columns + shift).astype(int)]

        in_both_layouts("Resize", linear, x, method=1, uint8="kept", **options)
        in_both_layouts("Resize", nearest, x, method=0, uint8="kept", **options)
        layer("ResizeBilinear", linear, [x], uint8="kept", **options)

    x, kept = floats(1, 4, 6, 2), {"uint8": "kept"}
    in_both_layouts("SpaceToDepth", lambda x: oracles.space_to_depth(x, 2), x, block=2, **kept)
    deep = floats(1, 2, 3, 8)
    in_both_layouts("DepthToSpace", lambda x: oracles.to_space(x, 2, 3), deep, block=2, **kept)
    in_both_layouts(
        "SpaceToBatchNd",
        lambda x: oracles.space_to_batch(np.pad(x, [(0, 0), (2, 0), (1, 1), (0, 0)]), 2),
        x,
        blocks=[2, 2],
        amounts=[2, 0, 1, 1],
        **kept,
    )
    in_both_layouts(
        "BatchToSpaceNd",
        lambda x: oracles.to_space(x, 2, 0)[:, 1:, :-2],
        floats(4, 2, 3, 2),
        blocks=[2, 2],
        crops=[1, 0, 0, 2],
        **kept,
    )


def add_detection():
    """The second box overlaps the first, and the third lies apart."""
    anchors = np.float32([[0.5, 0.5, 1, 1], [0.5, 0.55, 1, 1], [5, 8, 2, 4]])
    encoded = floats(1, 3, 4) / 4
    centres = encoded[0, :, :2] / [8, 10] * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(encoded[0, :, 2:] / [4, 5]) * anchors[:, 2:] / 2
    boxes = np.concatenate([centres - halves, centres + halves], 1)
    scores = np.float32([[[0, 0.9, 0.1], [0, 0.2, 0.8], [0, 0.1, 0.7]]])
    options = {"detections": 3, "classes_each": 1, "per_class": 2, "score": 0.3, "iou": 0.5}
    options |= {"classes": 2, "scale_y": 8, "scale_x": 10, "scale_h": 4, "scale_w": 5}
    results = {
        0: ([[boxes[0], boxes[2], [0] * 4]], [[0, 1, 0]], [[0.9, 0.7, 0]], [2]),
        1: ([boxes], [[0, 1, 1]], [[0.9, 0.8, 0.7]], [3]),
    }
    for regular, outputs in results.items():
        case = Case(
            "DetectionPostProcess",
            [Tensor(encoded), Tensor(scores)],
            [Tensor(np.float32(y)) for y in outputs],
            options | {"regular": regular},
            [Tensor(anchors)],
        )
        register(case, "plain")


def add_reductions():
    x = floats(2, 3, 4)
    layer("Mean", lambda x: x.mean((0, 2)), [x], axes=[0, 2])
    layer("Mean", lambda x: x.mean(1, keepdims=True), [x], axes=[1], keep=True)
    layer("Mean", lambda x: x.mean().reshape(1), [x], axes=[])
    for code, reduce in enumerate([np.sum, np.max, np.mean, np.min, np.prod]):
        layer("Reduce", lambda x, reduce=reduce: reduce(x, 1), [x], axes=[1], operation=code)
    layer("ArgMinMax", lambda x: x.argmin(1), [x], function=0, axis=1)
    layer("ArgMinMax", lambda x: x.argmax(-1), [x], function=1, axis=-1)
    layer("Softmax", lambda x: oracles.softmax(0.5 * x, -1), [x], beta=0.5, uint8="probability")
    layer("Softmax", lambda x: oracles.softmax(x, 1), [x], beta=1, axis=1, is_old=False)
    layer("LogSoftmax", lambda x: np.log(oracles.softmax(x, -1)), [x], uint8=None)
    options = {"beta": 2, "axis": 1, "uint8": None}
    layer("LogSoftmax", lambda x: np.log(oracles.softmax(2 * x, 1)), [x], **options)


def add_normalisations():
    def batch_norm(x, mean, variance, beta, gamma):
        return (x - mean) / np.sqrt(variance + 0.1) * gamma + beta

    def instance_norm(x):
        return oracles.normalise(x, (1, 2), 0.1) * 2 - 1

    def l2_norm(x):
        return x / np.sqrt(np.maximum((x**2).sum(-1, keepdims=True), 4))

    def across(x):
        return oracles.local_response_norm(x, 1, 2, 0.5, 0.75)

    def within(x):
        sums = oracles.pool(np.nansum, x**2, (3, 3), (1, 1), (1, 1), (1, 1))
        return x / (2 + 0.5 * sums) ** 0.75

    x = floats(2, 3, 4, 5)
    parameters = [floats(5), positive(5), floats(5), floats(5)]
    in_both_layouts("BatchNormalization", batch_norm, x, parameters, eps=0.1)
    options = {"gamma": 2, "beta": -1, "eps": 0.1, "uint8": None}
    in_both_layouts("InstanceNormalization", instance_norm, x, **options)
    in_both_layouts("L2Normalization", l2_norm, x, eps=4)
    layer("L2Normalization", l2_norm, [floats(3, 5)], eps=4, layout=NHWC)
    options = {"size": 3, "alpha": 0.5, "beta": 0.75, "k": 2, "uint8": "kept"}
    in_both_layouts("Normalization", across, x, **options)
    # Arm NN's reference backend has only the channels-first form of this.
    options |= {"within": 1, "is_old": False, "nchw": {"is_old": True}}
    in_both_layouts("Normalization", within, x, **options)


def add_movement():
    x, kept = floats(2, 3, 4), {"uint8": "kept"}
    layer("Reshape", lambda x: x.reshape(4, 6), [x], shape=[4, 6], **kept)
    layer("Transpose", lambda x: x.transpose(1, 2, 0), [x], mappings=[1, 2, 0], **kept)
    layer("Permute", lambda x: x.transpose(2, 0, 1), [x], mappings=[1, 2, 0], **kept)
    layer("Tile", lambda x: np.tile(x, (2, 1, 3)), [x], multiples=[2, 1, 3], **kept)
    layer("ReverseV2", lambda x, _: x[::-1, :, ::-1], [x, np.int32([0, -1])], **kept)
    shuffled = [0, 3, 1, 4, 2, 5]
    layer("ChannelShuffle", lambda x: x[:, shuffled], [floats(2, 6, 3)], axis=1, groups=2, **kept)
    layer("Slice", lambda x: x[1:, :2, 1:3], [x], begin=[1, 0, 1], size=[1, 2, 2], **kept)
    rest = {"begin": [0, 1, 1], "size": [2**32 - 1] * 3, "is_old": False}
    layer("Slice", lambda x: x[:, 1:, 1:], [x], **rest, **kept)
    lists = {"begin": [1, 2, 3], "end": [2, 0, 0], "stride": [1, 2, -2]} | kept
    masks = {"begin_mask": 2, "end_mask": 6, "shrink_mask": 1}
    layer("StridedSlice", lambda x: x[1, ::2, 3::-2], [x], **lists, **masks)
    masks = {"new_axis_mask": 1, "ellipsis_mask": 2, "is_old": False}
    layer("StridedSlice", lambda x: x[None, ..., 3:0:-2], [x], **lists, **masks)

    amounts = [(0, 1), (2, 0), (1, 3)]
    options = {"amounts": amounts, "value": 1.5, "uint8": None}
    layer("Pad", lambda x: np.pad(x, amounts, constant_values=1.5), [x], **options)
    q = quantised(x, np.uint8)
    padded = Tensor(np.pad(q.values, amounts, constant_values=7), q.scale, q.zero)
    register(Case("Pad", [q], [padded], {"amounts": amounts, "value": 7}), "uint8")
    for code, mode in enumerate(["reflect", "symmetric"], 1):
        options = {"amounts": amounts, "mode": code, "is_old": False} | kept
        layer("Pad", lambda x, mode=mode: np.pad(x, amounts, mode), [x], **options)

    for kind, axis in ("Concat", 1), ("Merger", 0):
        views = {"axis": axis, "views": 2, "rank": 3}
        views["origins"] = uint_vectors([[0, 0, 0], [0, 3, 0]])
        layer(kind, lambda *parts: np.concatenate(parts, 1), [x, 2 * floats(2, 1, 4)], **views)
    layer(
        "Concat",
        lambda a, b, c: np.block([[c, b], [a]]),
        [floats(1, 5), floats(2, 3), floats(2, 2)],
        views=3,
        rank=2,
        origins=uint_vectors([[2, 0], [0, 2], [0, 0]]),
        is_old=False,
    )
    origins = uint_vectors([[0, 0, 0], [0, 0, 1]])
    layer(
        "Splitter",
        lambda x: np.split(x, [1], 2),
        [x],
        origins=descriptor_of("Concat", views=2, rank=3, origins=origins),
        sizes=uint_vectors([[2, 3, 1], [2, 3, 3]]),
        **kept,
    )
    options = {"axis": 1, "count": 2, "shape": x.shape}
    layer("Stack", lambda *parts: np.stack(parts, 1), [x, floats(2, 3, 4)], **options)
    layer("Stack", lambda *parts: np.stack(parts, -1), [x, -x], axis=2**32 - 1, is_old=False)


def add_indexing():
    x, kept = floats(4, 3, 2), {"uint8": "kept"}
    layer("Gather", lambda x, i: x[i], [x, np.int32([[3, 0], [1, 1]])], **kept)
    layer("Gather", lambda x, i: x[:, i], [x, np.int32([2, 0])], axis=1, is_old=False, **kept)
    layer("GatherNd", lambda x, i: x[i[:, 0], i[:, 1]], [x, np.int32([[3, 0], [1, 2]])], **kept)
    rows, updates = np.int32([[2], [0]]), floats(2, 3, 2)
    functions = [np.frompyfunc(lambda _, y: y, 2, 1), np.add, np.subtract, np.maximum, np.minimum]
    for code, function in enumerate(functions):

        def scatter(x, rows, updates, function=function):
            y = np.zeros(x, np.float32) if x.ndim == 1 else x.copy()
            y[rows[:, 0]] = function(y[rows[:, 0]], updates)
            return y

        layer("ScatterNd", scatter, [x, rows, updates], function=code)
        layer("ScatterNd", scatter, [np.int32(x.shape), rows, updates], function=code, has_input=0)
    shape = np.int32([2, 1, 3, 1])
    layer("Fill", lambda shape: np.full(shape, 2.5), [shape], value=2.5, uint8=None)
    layer("Fill", lambda shape: np.full(shape, -3.0), [shape], value=-3, is_old=False)
    layer("Rank", lambda x: x.ndim, [x])
    layer("Shape", lambda x: np.int32(x.shape), [x])


for add in (
    add_elementwise,
    add_conversions,
    add_contractions,
    add_batch_matmul,
    add_pools,
    add_images,
    add_detection,
    add_reductions,
    add_normalisations,
    add_movement,
    add_indexing,
):
    add()
