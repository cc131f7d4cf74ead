"""Making a model in code."""

from collections.abc import Mapping, Sequence

from numpy.typing import DTypeLike

from falconet._attributes import AttributeValue, attribute_fields
from falconet._layer_options import (
    ActivationKind,
    BinaryKind,
    Integers,
    Padding,
    PadKind,
    PoolKind,
    ReduceKind,
    ResizeKind,
    ScatterKind,
    UnaryKind,
    conv_fields,
    integers,
    kind_number,
    padding_fields,
)
from falconet._recorder import Layer, Operand, Recorder, Symbol, dtype_number, quantisation_fields
from falconet._spelling import either_spelling
from falconet._tensor import Quantisation
from falconet._typing import Unpack


class Builder(Recorder):
    """Makes a Model in code, from inputs, weights and layers.

    Images are channels-last, and a negative axis counts from the end. An array may stand wherever
    a Symbol does, as weights. Each layer also takes a `name`, for errors and notices, and the
    `quantisation` of its result. That is needed where the first operand is quantised, unless the
    result stays in its range: movement, pooling, resizing, min, max, mean and ReLUs.
    """

    def add(
        self,
        op_type: str,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, AttributeValue] | None = None,
        *,
        name: str = "",
        opset: int = 0,
        dtypes: Sequence[DTypeLike] = (),
    ) -> Symbol:
        """Adds any ONNX operator that takes and gives tensors, or a custom operator.

        It follows ONNX's specification rather than the Builder's rules, so images are
        channels-first. Quantised operands are dequantised, and the result isn't quantised.

        Args:
            op_type: Such as "Conv" or "com.microsoft.Gelu".
            inputs: None leaves an optional one out.
            attributes: Numbers, strings and lists of them. An array is a tensor.
            opset: The version of the operator's domain. 0 means the newest that Falconet knows.
            dtypes: The results' types. They are needed only if an error asks for them.
        """
        return self.add_many(op_type, inputs, attributes, 1, name=name, opset=opset, dtypes=dtypes)[
            0
        ]

    def add_many(
        self,
        op_type: str,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, AttributeValue] | None,
        outputs: int,
        *,
        name: str = "",
        opset: int = 0,
        dtypes: Sequence[DTypeLike] = (),
    ) -> list[Symbol]:
        """The same as `add`, for the first `outputs` results."""
        if not isinstance(inputs, list | tuple):
            raise TypeError(f"the inputs of {op_type} must be a list, even of one")
        fields = attribute_fields(attributes)
        options = name, opset, [dtype_number(dtype) for dtype in dtypes]
        operands = [self._refer(x) for x in inputs]
        return self._call("add_many", op_type, operands, fields, outputs, options)

    def conv(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Integers = 1,
        dilations: Integers = 1,
        padding: Padding = 0,
        groups: int = 1,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """Convolves over 1 to 3 axes. The weights are [outputs, window..., channels / groups]."""
        options = conv_fields(strides, dilations, padding, groups)
        return self._layer("conv", layer, *map(self._refer, (x, weights, bias)), options)

    def depthwise_conv(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Integers = 1,
        dilations: Integers = 1,
        padding: Padding = 0,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """The weights are [1, window..., channels * multiplier]."""
        options = conv_fields(strides, dilations, padding, 1)
        return self._layer("depthwise_conv", layer, *map(self._refer, (x, weights, bias)), options)

    def conv_transpose(
        self,
        x: Operand,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Integers = 1,
        dilations: Integers = 1,
        padding: Padding = 0,
        groups: int = 1,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """The weights are as for `conv`. Padding crops the result, or extends it if negative."""
        options = conv_fields(strides, dilations, padding, groups)
        return self._layer("conv_transpose", layer, *map(self._refer, (x, weights, bias)), options)

    def fully_connected(
        self, x: Operand, weights: Operand, bias: Operand | None = None, **layer: Unpack[Layer]
    ) -> Symbol:
        """Multiplies along x's last axis. The weights are [outputs, features]."""
        return self._layer("fully_connected", layer, *map(self._refer, (x, weights, bias)))

    def matmul(
        self,
        a: Operand,
        b: Operand,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """Multiplies [batch..., M, K] by [batch..., K, N], and broadcasts the batch axes."""
        return self._layer("matmul", layer, *map(self._refer, (a, b)), (transpose_a, transpose_b))

    def pool(
        self,
        kind: PoolKind,
        x: Operand,
        size: Integers = (),
        *,
        strides: Integers = (),
        padding: Padding = 0,
        count_padding: bool = False,
        ceil: bool = False,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """By default the window is the whole input, and the strides are its size."""
        options = integers(size), integers(strides), *padding_fields(padding), count_padding, ceil
        return self._layer("pool", layer, kind_number(PoolKind, kind), self._refer(x), options)

    def reduce(
        self,
        kind: ReduceKind,
        x: Operand,
        axes: Integers,
        *,
        keep_axes: bool = False,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """The kinds "arg_min" and "arg_max" take one axis, and give int64."""
        number = kind_number(ReduceKind, kind)
        return self._layer("reduce", layer, number, self._refer(x), integers(axes), keep_axes)

    def batch_norm(
        self,
        x: Operand,
        scale: Operand,
        shift: Operand,
        mean: Operand,
        variance: Operand,
        *,
        epsilon: float = 1e-5,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """Normalises with stored statistics. Each parameter has an element for each channel."""
        operands = map(self._refer, (x, scale, shift, mean, variance))
        return self._layer("batch_norm", layer, *operands, epsilon)

    def instance_norm(
        self,
        x: Operand,
        scale: Operand | None = None,
        shift: Operand | None = None,
        *,
        epsilon: float = 1e-5,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """Normalises over the spatial axes."""
        return self._layer("instance_norm", layer, *map(self._refer, (x, scale, shift)), epsilon)

    def l2_norm(
        self, x: Operand, axis: int = -1, *, epsilon: float = 1e-6, **layer: Unpack[Layer]
    ) -> Symbol:
        """x / max(sqrt(sum of squares along the axis), epsilon)"""
        return self._layer("l2_norm", layer, self._refer(x), axis, epsilon)

    def local_response_norm(
        self,
        x: Operand,
        *,
        radius: int = 5,
        bias: float = 1,
        alpha: float = 1,
        beta: float = 0.5,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """x / (bias + alpha * s)^beta, where s sums the squares of the channels within `radius`."""
        options = radius, bias, alpha, beta
        return self._layer("local_response_norm", layer, self._refer(x), options)

    def softmax(
        self, x: Operand, axis: int = -1, *, beta: float = 1, **layer: Unpack[Layer]
    ) -> Symbol:
        """The softmax of beta * x."""
        return self._layer("softmax", layer, self._refer(x), axis, beta)

    def log_softmax(
        self, x: Operand, axis: int = -1, *, beta: float = 1, **layer: Unpack[Layer]
    ) -> Symbol:
        """The log-softmax of beta * x."""
        return self._layer("log_softmax", layer, self._refer(x), axis, beta)

    def activation(
        self,
        kind: ActivationKind,
        x: Operand,
        *,
        alpha: float | None = None,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """`alpha` is that of "leaky_relu" (0.01), "elu" (1) or "hard_sigmoid" (1/6)."""
        number = kind_number(ActivationKind, kind)
        return self._layer("activation", layer, number, self._refer(x), alpha)

    def prelu(self, x: Operand, slope: Operand | float, **layer: Unpack[Layer]) -> Symbol:
        """x where it isn't negative, else x * slope."""
        return self._layer("prelu", layer, self._refer(x), self._refer_like(slope, x))

    def clamp(self, x: Operand, low: float, high: float, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("clamp", layer, self._refer(x), low, high)

    def unary(self, kind: UnaryKind, x: Operand, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("unary", layer, kind_number(UnaryKind, kind), self._refer(x))

    def binary(
        self, kind: BinaryKind, a: Operand | float, b: Operand | float, **layer: Unpack[Layer]
    ) -> Symbol:
        """The operands broadcast. A comparison gives booleans."""
        operands = self._refer_like(a, b), self._refer_like(b, a)
        return self._layer("binary", layer, kind_number(BinaryKind, kind), *operands)

    def cast(self, x: Operand, dtype: DTypeLike, **layer: Unpack[Layer]) -> Symbol:
        """Dequantises x if need be, and converts it. Floats become integers by truncating.

        A value that is out of range saturates.
        """
        return self._layer("cast", layer, self._refer(x), dtype_number(dtype))

    def quantise(
        self,
        x: Operand,
        dtype: DTypeLike,
        quantisation: Quantisation | None = None,
        *,
        quantization: Quantisation | None = None,
        name: str = "",
    ) -> Symbol:
        """Quantises floats, or requantises a quantised tensor."""
        fields = quantisation_fields(quantisation, quantization)
        if fields is None:
            raise TypeError("Builder.quantise needs the `quantisation` of its result")
        return self._layer("quantise", {"name": name}, self._refer(x), dtype_number(dtype), fields)

    def dequantise(self, x: Operand, **layer: Unpack[Layer]) -> Symbol:
        """Dequantises to float32."""
        return self._layer("dequantise", layer, self._refer(x))

    quantize = quantise
    dequantize = dequantise

    def reshape(self, x: Operand, shape: Integers, **layer: Unpack[Layer]) -> Symbol:
        """One extent may be -1, and is then inferred from the number of elements."""
        return self._layer("reshape", layer, self._refer(x), integers(shape))

    def permute(self, x: Operand, order: Integers, **layer: Unpack[Layer]) -> Symbol:
        """Axis i of the result is axis `order[i]` of x."""
        return self._layer("permute", layer, self._refer(x), integers(order))

    def concat(self, parts: Sequence[Operand], axis: int, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("concat", layer, [self._refer(part) for part in parts], axis)

    def stack(self, parts: Sequence[Operand], axis: int, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("stack", layer, [self._refer(part) for part in parts], axis)

    def split(
        self, x: Operand, axis: int, extents: Integers, **layer: Unpack[Layer]
    ) -> list[Symbol]:
        return self._layers("split", layer, self._refer(x), axis, integers(extents))

    def slice(
        self,
        x: Operand,
        starts: Integers,
        stops: Integers,
        steps: Integers = (),
        **layer: Unpack[Layer],
    ) -> Symbol:
        """Python's start:stop:step on each of the leading axes."""
        return self._layer("slice", layer, self._refer(x), *map(integers, (starts, stops, steps)))

    def tile(self, x: Operand, repeats: Integers, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("tile", layer, self._refer(x), integers(repeats))

    def reverse(self, x: Operand, axes: Integers, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("reverse", layer, self._refer(x), integers(axes))

    def broadcast(self, x: Operand, shape: Integers, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("broadcast", layer, self._refer(x), integers(shape))

    def fill(
        self, dtype: DTypeLike, shape: Integers, value: float, **layer: Unpack[Layer]
    ) -> Symbol:
        return self._layer("fill", layer, dtype_number(dtype), integers(shape), value)

    def pad(
        self,
        x: Operand,
        before: Integers,
        after: Integers,
        kind: PadKind = "constant",
        value: float = 0,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """`before` and `after` have an amount for each axis. The kinds are NumPy's."""
        options = integers(before), integers(after), kind_number(PadKind, kind), value
        return self._layer("pad", layer, self._refer(x), *options)

    def channel_shuffle(
        self, x: Operand, groups: int, axis: int = -1, **layer: Unpack[Layer]
    ) -> Symbol:
        """Reads the channels as [groups, rest], and writes them as [rest, groups]."""
        return self._layer("channel_shuffle", layer, self._refer(x), groups, axis)

    def space_to_batch(
        self, x: Operand, blocks: Integers, padding: Integers = 0, **layer: Unpack[Layer]
    ) -> Symbol:
        """As in TensorFlow, with a block size for each spatial axis."""
        options = integers(blocks), integers(padding)
        return self._layer("space_to_batch", layer, self._refer(x), *options)

    def batch_to_space(
        self, x: Operand, blocks: Integers, crops: Integers = 0, **layer: Unpack[Layer]
    ) -> Symbol:
        options = integers(blocks), integers(crops)
        return self._layer("batch_to_space", layer, self._refer(x), *options)

    def space_to_depth(self, x: Operand, block: int, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("space_to_depth", layer, self._refer(x), block)

    def depth_to_space(self, x: Operand, block: int, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("depth_to_space", layer, self._refer(x), block)

    def resize(
        self,
        kind: ResizeKind,
        x: Operand,
        height: int,
        width: int,
        *,
        align_corners: bool = False,
        half_pixel_centres: bool | None = None,
        half_pixel_centers: bool | None = None,
        **layer: Unpack[Layer],
    ) -> Symbol:
        """Resizes an image as TensorFlow does.

        `half_pixel_centres` is true by default, and has no effect with `align_corners`.
        """
        half_pixel = either_spelling(
            half_pixel_centres=half_pixel_centres, half_pixel_centers=half_pixel_centers
        )
        options = height, width, (align_corners, True if half_pixel is None else half_pixel)
        return self._layer("resize", layer, kind_number(ResizeKind, kind), self._refer(x), *options)

    def gather(self, x: Operand, indices: Operand, axis: int = 0, **layer: Unpack[Layer]) -> Symbol:
        return self._layer("gather", layer, *map(self._refer, (x, indices)), axis)

    def gather_nd(self, x: Operand, indices: Operand, **layer: Unpack[Layer]) -> Symbol:
        """The last axis of `indices` holds coordinates in x's leading axes."""
        return self._layer("gather_nd", layer, *map(self._refer, (x, indices)))

    def scatter_nd(
        self,
        x: Operand,
        indices: Operand,
        updates: Operand,
        kind: ScatterKind = "replace",
        **layer: Unpack[Layer],
    ) -> Symbol:
        """A copy of x, with the updates applied at the positions that `gather_nd` would read."""
        operands = map(self._refer, (x, indices, updates))
        return self._layer("scatter_nd", layer, *operands, kind_number(ScatterKind, kind))

    def lstm(
        self,
        x: Operand,
        weights: Operand,
        recurrent: Operand,
        bias: Operand | None = None,
        *,
        h: Operand | None = None,
        c: Operand | None = None,
        peephole: Operand | None = None,
        layer_norm: Operand | None = None,
        projection: Operand | None = None,
        projection_bias: Operand | None = None,
        coupled_gates: bool = False,
        time_major: bool = False,
        cell_clip: float = 0,
        projection_clip: float = 0,
        activation: ActivationKind = "tanh",
        **layer: Unpack[Layer],
    ) -> list[Symbol]:
        """Runs an LSTM, and returns h for every time step, then the last h and the last c.

        x is a sequence, or [batch, features] for one step. The parameters stack the gates in the
        order input, forget, cell, output.
        """
        parameters = weights, recurrent, bias, peephole, layer_norm, projection, projection_bias
        operands = self._refer(x), list(map(self._refer, parameters)), *map(self._refer, (h, c))
        number = kind_number(ActivationKind, activation)
        options = coupled_gates, time_major, cell_clip, projection_clip, number
        return self._layers("lstm", layer, *operands, options)

    def detection_post_process(
        self,
        boxes: Operand,
        scores: Operand,
        anchors: Operand,
        *,
        classes: int,
        max_detections: int = 10,
        score_threshold: float = 0,
        iou_threshold: float = 0.5,
        scales: Sequence[float] = (10, 10, 5, 5),
        detections_per_class: int = 0,
        classes_per_detection: int = 1,
        **layer: Unpack[Layer],
    ) -> list[Symbol]:
        """As TFLite_Detection_PostProcess: gives boxes, classes, scores and their count."""
        operands = map(self._refer, (boxes, scores, anchors))
        shared = classes, max_detections, score_threshold, iou_threshold, tuple(scales)
        options = *shared, detections_per_class, classes_per_detection
        return self._layers("detection_post_process", layer, *operands, options)
