"""Random ONNX graphs on one input of rank 3, all of whose dimensions are open.

Each layer takes a tensor of rank 3 and gives one, and is valid for most shapes. Many compute their
parameters from the shape, as exported models do.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.names = (f"t{number}" for number in range(10**6))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self):
        return self.pick(0, 1, 2)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """An input that isn't a name becomes a weight, and lists become int64."""
        names = [x if isinstance(x, str) else self.weight(np.asarray(x)) for x in inputs]
        results = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(array, next(self.names)))
        return self.weights[-1].name

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def extent(self, x, axis):
        return self.op("Gather", self.op("Shape", x), [axis])

    def positions(self, x, axis):
        return self.op("Range", 0, self.op("Squeeze", self.extent(x, axis)), 1)

    def to_float(self, x):
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def three_along(self, x, axis):
        """Fixes one extent, so that weights can be applied along it."""
        mean = self.op("ReduceSum", x, [axis])
        return self.op("Concat", mean, self.op("Tanh", mean), self.op("Neg", mean), axis=axis)


def transposed(g, x):
    return g.op("Transpose", x, perm=g.rng.permutation(3).tolist())


def sliced(g, x):
    step = g.pick(1, 1, 2, -1, -2)
    start, end = g.pick(0, 1, -3), g.pick(-1, 4, 2**62)
    return g.op("Slice", x, *([[start], [end]] if step > 0 else [[end], [-9]]), [g.axis()], [step])


def halves_swapped(g, x):
    axis = g.axis()
    half = g.op("Div", g.extent(x, axis), [2])
    first, second = g.op("Slice", x, [0], half, [axis]), g.op("Slice", x, half, [2**62], [axis])
    return g.op("Concat", g.op("Neg", second), first, axis=axis)


def padded_to_a_multiple(g, x):
    axis = g.axis()
    rest = g.op("Mod", g.op("Neg", g.extent(x, axis)), [g.pick(2, 3, 4)])
    pads = g.op("Concat", [g.pick(0, 1)], rest, axis=0)
    return g.op("Pad", x, pads, "", [axis], mode=g.pick("constant", "constant", "edge", "reflect"))


def centred(g, x):
    return g.op("Sub", x, g.op(g.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, [g.axis()]))


def softmax(g, x):
    return g.op("Softmax", x, axis=g.axis())


def normalised(g, x):
    power = g.op("ReduceMean", g.op("Mul", x, x), [2])
    return g.op("Div", x, g.op("Sqrt", g.op("Add", power, np.float32(0.1))))


def causal_attention(g, x):
    rows = g.positions(x, 1)
    visible = g.op("GreaterOrEqual", g.op("Unsqueeze", rows, [1]), rows)
    scores = g.op("MatMul", x, g.op("Transpose", x, perm=[0, 2, 1]))
    scores = g.op("Div", scores, g.op("Sqrt", g.to_float(g.extent(x, 2))))
    return g.op("MatMul", g.op("Softmax", g.op("Where", visible, scores, np.float32(-1e9))), x)


def dense(g, x):
    product = g.op("MatMul", g.three_along(x, 2), g.normal(3, 5))
    return g.op("Tanh", g.op("Add", product, g.normal(5)))


def window_attributes(g):
    size = g.pick(1, 2, 3, 3, 4)
    pads = {"pads": [size // 2, g.pick(size // 2, size - 1)]}
    padding = g.pick(pads, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
    return {"kernel_shape": [size], "strides": [g.pick(1, 2, 3)], **padding}


def convolved(g, x):
    kind, window = g.pick("Conv", "ConvTranspose"), window_attributes(g)
    if kind == "Conv":
        window["dilations"] = [g.pick(1, 1, 2) if "auto_pad" in window else 1]
    elif "pads" in window:
        window["pads"] = [window["kernel_shape"][0] // 2, 0]
    weights = g.normal(3, 3, *window["kernel_shape"])
    return g.op("Tanh", g.op(kind, g.three_along(x, 1), weights, **window))


def pooled(g, x):
    kind = g.pick("MaxPool", "AveragePool")
    counting = {"count_include_pad": g.pick(0, 1)} if kind == "AveragePool" else {}
    return g.op(kind, x, ceil_mode=g.pick(0, 1), **counting, **window_attributes(g))


def resized(g, x):
    mode = g.pick("nearest", "linear")
    if g.pick(True, False):
        return g.op("Resize", x, "", np.float32([1, 1, g.pick(0.5, 1.5, 2)]), mode=mode)
    return g.op("Resize", x, "", "", g.op("Add", g.op("Shape", x), [0, 0, 3]), mode=mode)


def with_positions(g, x):
    return g.op("Add", x, g.op("Sin", g.to_float(g.positions(x, 2))))


def with_rows_of_a_table(g, x):
    table = g.normal(1000, 1)
    rows = g.op("Mod", g.positions(x, 1), 1000)
    first = g.op("Slice", table, [0], g.op("Min", g.extent(x, 1), [1]))
    return g.op("Add", g.op("Add", x, g.op("Gather", table, rows)), first)


def with_a_fill(g, x):
    value = numpy_helper.from_array(g.normal(1))
    fill = g.op("Exp", g.op("ConstantOfShape", g.op("Shape", x), value=value))
    return g.op(g.pick("Add", "Mul"), g.pick(x, g.op("ReduceSum", x, [g.axis()])), fill)


def alike_blocks(g, x):
    """Their steps can share kernels, but not where a constant or an operand differs."""
    for shift in (0.5, 0.5, 1):
        x = g.op("Sub", g.op("Softmax", x, axis=2), g.op("ReduceMax", x, [1]))
        x = g.op("Add", x, np.float32(shift))
    return x


def reshaped(g, x):
    a, b, c = (g.extent(x, axis) for axis in range(3))
    shape = g.pick([b, a, c], [g.op("Mul", a, b), [1], c], [[1], [-1], c], [a, [1], [-1]])
    return g.op("Reshape", x, g.op("Concat", *shape, axis=0), allowzero=1)


def repeated(g, x):
    if g.pick(True, False):
        return g.op("Tile", x, g.rng.permutation([1, 1, 2]))
    return g.op("Expand", g.op("ReduceSum", x, [g.axis()]), g.op("Shape", x))


def gathered(g, x):
    axis = g.axis()
    return g.op("Gather", x, g.op("Div", g.positions(x, axis), 2), axis=axis)


def scanned(g, x):
    return g.op("CumSum", x, g.axis(), reverse=g.pick(0, 1))


def triangle(g, x):
    return g.op("Trilu", x, upper=g.pick(0, 1))


def largest(g, x):
    axis = g.axis()
    return g.op("TopK", x, g.op("Min", g.extent(x, axis), [3]), axis=axis, outputs=2)[0]


def selected_by_data(g, x):
    """The count depends on the input's signs, which no rounding changes."""
    positive = g.op("Greater", g.op("Reshape", "x", [-1]), np.float32(1))
    found = g.to_float(g.op("NonZero", positive))
    return g.op("Mul", g.op("ReduceSum", x, [2]), g.op("Cos", found))


def branch_on_shape(g, x):
    def branch(op_type):
        name = next(g.names)
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, [x], [name])], name, [], [result])

    is_long = g.op("Greater", g.extent(x, g.axis()), [4])
    return g.op("If", is_long, then_branch=branch("Relu"), else_branch=branch("Neg"))


LAYERS = [
    *(transposed, sliced, halves_swapped, padded_to_a_multiple, reshaped, repeated, gathered),
    *(centred, softmax, normalised, causal_attention, dense, convolved, pooled, resized),
    *(with_positions, scanned, triangle, largest, selected_by_data, branch_on_shape),
    *(with_rows_of_a_table, with_a_fill, alike_blocks),
]


def random_model(seed):
    g = RandomGraph(seed)
    values = ["x"]
    for _ in range(g.rng.integers(2, 6)):
        values.append(g.pick(*LAYERS)(g, values[-1]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["a", "b", "c"])
    outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in values[1::2]]
    outputs.append(
        helper.make_tensor_value_info(g.op("Identity", values[-1]), TensorProto.FLOAT, None)
    )
    # With this fixed part, most nodes keep their shapes from run to run, as a decoder's do.
    fixed = g.op("Add", g.op("ReduceSum", g.op("Tanh", "x")), g.normal(2, 3, 4))
    for layer in range(40 * (seed % 2)):
        fixed = g.op("Softmax", fixed, axis=layer % 3)
    outputs.append(helper.make_tensor_value_info(fixed, TensorProto.FLOAT, None))
    graph = helper.make_graph(g.nodes, "random", [x], outputs, g.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()
