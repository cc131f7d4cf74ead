"""Models with weights that are large enough to be released, in each form that files bring them.

Each has LAYERS layers side by side, whose results are summed. The sizes are odd, so that the packed
forms have padding.
"""

import numpy as np
from onnx_graphs import floats, model, node

LAYERS = 12


def bytes_of(dtype, *shape, seed):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).view(dtype)


def layers(x, layer, **shared):
    """`layer(i)` gives the nodes that compute `y{i}`, and their weights."""
    nodes, weights = [], {}
    for i in range(LAYERS):
        its_nodes, its_weights = layer(i)
        nodes += its_nodes
        weights |= its_weights
    nodes.append(node("Sum", " ".join(f"y{i}" for i in range(LAYERS))))
    return model(nodes, {"x": x}, **weights, **shared), x


def simple(op, x, shape, **attributes):
    def layer(i):
        return [node(op, f"x w{i}", f"y{i}", **attributes)], {f"w{i}": floats(*shape, seed=i) / 30}

    return layers(x, layer)


def behind(op, operands, shape, **shared):
    """A MatMul whose weights pass through another operator first."""

    def layer(i):
        nodes = [node(op, f"w{i} {operands}", f"v{i}"), node("MatMul", f"x v{i}", f"y{i}")]
        return nodes, {f"w{i}": floats(*shape, seed=i) / 30}

    return layers(floats(3, 301), layer, **shared)


def quantised(op, x, shape, dtype, zero):
    def layer(i):
        nodes = [
            node(op, f"x w{i} x_zero w_zero", f"sums{i}"),
            node("Cast", f"sums{i}", f"y{i}", to=1),
        ]
        return nodes, {f"w{i}": bytes_of(dtype, *shape, seed=i)}

    x = bytes_of(np.uint8, *x, seed=99)
    return layers(x, layer, x_zero=np.uint8(3), w_zero=np.asarray(zero, dtype))


def recurrent(op, gates, **attributes):
    def layer(i):
        shape = (2, gates * 101)
        weights = {
            f"w{i}": floats(*shape, 61, seed=i) / 30,
            f"r{i}": floats(*shape, 101, seed=i) / 30,
        }
        both = {"direction": "bidirectional", "hidden_size": 101}
        return [node(op, f"x w{i} r{i}", f"y{i}", **both, **attributes)], weights

    return layers(floats(3, 1, 61), layer)


# Their packed forms are hardly larger than the weights, on every instruction set.
SAME_SIZE = {
    "matmul": lambda: simple("MatMul", floats(3, 301), (301, 333)),
    "gemm": lambda: simple("Gemm", floats(3, 301), (333, 301), transB=1),
    "transpose": lambda: behind("Transpose", "", (333, 301)),
    "reshape": lambda: behind("Reshape", "to", (301 * 333,), to=[301, 333]),
    "conv": lambda: simple("Conv", floats(1, 67, 9), (255, 67, 7)),
    "grouped conv": lambda: simple("Conv", floats(1, 134, 9), (254, 67, 7), group=2),
    "winograd": lambda: simple("Conv", floats(1, 135, 8, 8), (127, 135, 3, 3)),
    "lstm": lambda: recurrent("LSTM", 4),
    "gru": lambda: recurrent("GRU", 3, linear_before_reset=1),
    "batched matmul": lambda: simple("MatMul", floats(3, 1, 101), (3, 101, 333)),
    "int8 matmul": lambda: quantised("MatMulInteger", (3, 701), (701, 603), np.int8, 0),
}
MODELS = SAME_SIZE | {
    "small winograd": lambda: simple("Conv", floats(1, 35, 8, 8), (289, 35, 3, 3)),
    "conv transpose": lambda: simple(
        "ConvTranspose", floats(1, 131, 9), (131, 127, 6), strides=[2]
    ),
    "uint8 matmul": lambda: quantised("MatMulInteger", (3, 701), (701, 603), np.uint8, 77),
    "per-column zero points": lambda: quantised(
        "MatMulInteger", (3, 701), (701, 603), np.uint8, np.arange(603) % 251
    ),
    "int8 conv": lambda: quantised("ConvInteger", (1, 201, 4, 4), (203, 201, 3, 3), np.int8, 0),
    "scaled": lambda: behind("Mul", "scale", (301, 333), scale=floats(333)),
}
