"""Models of one square fully connected layer with compact weights, for any number of rows."""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray
from onnx import helper, numpy_helper

WIDTH = 4096
BLOCK = 32


def quantised_weights(width: int, block: int, limit: int) -> tuple[NDArray[np.int8], NDArray[Any]]:
    """Seeded normal weights as integers within the limit, and the scale of each block of a row."""
    weights = np.random.default_rng(0).standard_normal((width, width // block, block), np.float32)
    scales = np.abs(weights).max(axis=2, keepdims=True) / limit
    integers = np.rint(weights / scales).astype(np.int8)
    return integers.reshape(width, width), scales[..., 0] / np.float32(width**0.5)


def pack_nibbles(integers: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Two to a byte, of which the first is the lower, as in both formats."""
    nibbles = integers.view(np.uint8) & 15
    return (nibbles[:, ::2] | nibbles[:, 1::2] << 4).astype(np.uint8)


def save_fully_connected(path: Path, constants: list[tuple[Any, NDArray[Any]]]) -> None:
    """`constants` has tensors with their contents. The first is the weights, and its index is 0."""
    buffers = [schema.BufferT()]
    for tensor, contents in constants:
        tensor.buffer = len(buffers)
        buffers.append(schema.BufferT(data=contents.ravel().view(np.uint8)))
    tensors = [tensor for tensor, _ in constants]
    width, x, y = tensors[0].shape[0], len(tensors), len(tensors) + 1
    tensors += [schema.TensorT([1, width], name=name, shapeSignature=[-1, width]) for name in "xy"]
    operator = schema.OperatorT(
        inputs=[x, 0, -1],
        outputs=[y],
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=True),
    )
    code = schema.BuiltinOperator.FULLY_CONNECTED
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(code, version=12, builtinCode=code)],
        subgraphs=[schema.SubGraphT(tensors, [x], [y], [operator])],
        buffers=buffers,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def tflite_int4(path: Path, width: int = WIDTH) -> None:
    integers, scales = quantised_weights(width, BLOCK, 7)
    blocks = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=1, zeroPoints=-1, blockSize=BLOCK),
    )
    weights = schema.TensorT([width, width], schema.TensorType.INT4, name="w", quantization=blocks)
    steps = schema.TensorT(list(scales.shape), schema.TensorType.FLOAT16, name="scales")
    save_fully_connected(
        path, [(weights, pack_nibbles(integers)), (steps, scales.astype(np.float16))]
    )


def tflite_int8(path: Path, width: int = WIDTH) -> None:
    integers, scales = quantised_weights(width, width, 127)
    rows = schema.QuantizationParametersT(scale=scales.ravel(), zeroPoint=np.zeros(width, np.int64))
    weights = schema.TensorT([width, width], schema.TensorType.INT8, name="w", quantization=rows)
    save_fully_connected(path, [(weights, integers)])


def matmul_nbits(path: Path, width: int = WIDTH) -> None:
    integers, scales = quantised_weights(width, BLOCK, 7)
    packed = pack_nibbles(integers + np.int8(8)).reshape(width, -1, BLOCK // 2)
    settings: dict[str, Any] = {"bits": 4, "block_size": BLOCK, "accuracy_level": 4}
    node = helper.make_node(
        "MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", K=width, N=width, **settings
    )
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["rows", width]) for n in "xy")
    constants = [numpy_helper.from_array(packed, "w"), numpy_helper.from_array(scales, "s")]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


LAYERS = {
    "layer_int4.tflite": tflite_int4,
    "layer_int8.tflite": tflite_int8,
    "layer_nbits.onnx": matmul_nbits,
}
