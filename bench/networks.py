"""MobileNetV2, ResNet-18 and ResNet-50 as ONNX models with seeded weights.

They have torchvision's layers, with batch norm folded in as its exporter leaves it, and take
"input" of shape [batch, 3, 224, 224].
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# A residual branch adds little, so that activations keep their size however deep the network is.
RESIDUAL_GAIN = 0.3
CLASSES = 1000


class Network:
    """Collects nodes. A value is its name, and every method returns the value that it adds."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.channels = {"input": 3}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        self.channels[output] = self.channels[inputs[0]]
        return output

    def constant(self, values: Any) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def parameters(self, shape: tuple[int, ...], gain: float) -> tuple[str, str]:
        """Weights that keep the variance through a ReLU, times `gain`, and a bias."""
        deviation = gain * (2 / float(np.prod(shape[1:]))) ** 0.5
        weights = self.random.standard_normal(shape, np.float32) * deviation
        return self.constant(weights), self.constant(self.random.normal(0, 0.05, shape[0]))

    def conv(
        self, x: str, channels: int, size: int, stride: int = 1, groups: int = 1, gain: float = 1
    ) -> str:
        parameters = self.parameters((channels, self.channels[x] // groups, size, size), gain)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        y = self.node("Conv", x, *parameters, group=groups, **window)
        self.channels[y] = channels
        return y

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, self.constant(0), self.constant(6))

    def classifier(self, x: str) -> onnx.ModelProto:
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        x = self.node("Gemm", x, *self.parameters((CLASSES, self.channels[x]), 1), transB=1)
        image = helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, 224, 224])
        scores = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", CLASSES])
        graph = helper.make_graph(self.nodes, "network", [image], [scores], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


# Expansion, channels, blocks, and the first block's stride.
MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def inverted_residual(net: Network, x: str, expansion: int, channels: int, stride: int) -> str:
    wide = net.channels[x] * expansion
    y = net.relu6(net.conv(x, wide, 1)) if expansion > 1 else x
    y = net.relu6(net.conv(y, wide, 3, stride, groups=wide))
    if stride == 1 and net.channels[x] == channels:
        return net.node("Add", x, net.conv(y, channels, 1, gain=RESIDUAL_GAIN))
    return net.conv(y, channels, 1, gain=0.5**0.5)


def mobilenet_v2() -> onnx.ModelProto:
    net = Network()
    x = net.relu6(net.conv("input", 32, 3, stride=2))
    for expansion, channels, blocks, stride in MOBILENET_STAGES:
        for block in range(blocks):
            x = inverted_residual(net, x, expansion, channels, stride if block == 0 else 1)
    return net.classifier(net.relu6(net.conv(x, 1280, 1)))


# MobileNetV3-Large's blocks: kernel size, expanded channels, channels, whether it has
# squeeze-and-excitation, and stride. The first six use ReLU, and the rest hard swish.
MOBILENET_V3_BLOCKS = [
    (3, 16, 16, False, 1),
    (3, 64, 24, False, 2),
    (3, 72, 24, False, 1),
    (5, 72, 40, True, 2),
    (5, 120, 40, True, 1),
    (5, 120, 40, True, 1),
    (3, 240, 80, False, 2),
    (3, 200, 80, False, 1),
    (3, 184, 80, False, 1),
    (3, 184, 80, False, 1),
    (3, 480, 112, True, 1),
    (3, 672, 112, True, 1),
    (5, 672, 160, True, 2),
    (5, 960, 160, True, 1),
    (5, 960, 160, True, 1),
]


def squeeze_and_excite(net: Network, x: str) -> str:
    narrow = -(-net.channels[x] // 32) * 8
    y = net.relu(net.conv(net.node("GlobalAveragePool", x), narrow, 1))
    return net.node("Mul", x, net.node("HardSigmoid", net.conv(y, net.channels[x], 1), alpha=1 / 6))


def mobilenet_v3() -> onnx.ModelProto:
    net = Network()
    x = net.node("HardSwish", net.conv("input", 16, 3, stride=2))
    for index, (size, wide, channels, excites, stride) in enumerate(MOBILENET_V3_BLOCKS):
        activation = "Relu" if index < 6 else "HardSwish"
        y = net.node(activation, net.conv(x, wide, 1)) if wide != net.channels[x] else x
        y = net.node(activation, net.conv(y, wide, size, stride, groups=wide))
        y = net.conv(squeeze_and_excite(net, y) if excites else y, channels, 1)
        x = net.node("Add", x, y) if stride == 1 and net.channels[x] == channels else y
    x = net.node("GlobalAveragePool", net.node("HardSwish", net.conv(x, 960, 1)))
    return net.classifier(net.node("HardSwish", net.conv(x, 1280, 1)))


def basic_branch(net: Network, x: str, width: int, stride: int) -> str:
    return net.conv(net.relu(net.conv(x, width, 3, stride)), width, 3, gain=RESIDUAL_GAIN)


def bottleneck_branch(net: Network, x: str, width: int, stride: int) -> str:
    y = net.relu(net.conv(net.relu(net.conv(x, width, 1)), width, 3, stride))
    return net.conv(y, 4 * width, 1, gain=RESIDUAL_GAIN)


def resnet(branch: Callable[[Network, str, int, int], str], stages: list[int]) -> onnx.ModelProto:
    net = Network()
    x = net.relu(net.conv("input", 64, 7, stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(stages):
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            y = branch(net, x, 64 << stage, stride)
            if net.channels[y] != net.channels[x]:
                x = net.conv(x, net.channels[y], 1, stride, gain=0.5**0.5)
            x = net.relu(net.node("Add", y, x))
    return net.classifier(x)


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    "mobilenet_v2": mobilenet_v2,
    "resnet18": partial(resnet, basic_branch, [2, 2, 2, 2]),
    "resnet50": partial(resnet, bottleneck_branch, [3, 4, 6, 3]),
}
