"""Runs build/bin/falconet, on models that pass their inputs through."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("FALCONET_BUILD", ROOT / "build")) / "bin" / "falconet"
DEMO = ROOT / "examples" / "fashion"


def falconet(*arguments, status=0, timeout=120, **options):
    done = subprocess.run(
        [COMMAND, *arguments], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments):
    """The message of a command that must fail without printing a result."""
    done = falconet(*arguments, status=1)
    assert done.stdout == ""
    return done.stderr


def results(*arguments):
    falconet("run", *arguments, "-o", "out.npz")
    return dict(np.load("out.npz"))


def record(*arguments):
    return json.loads(falconet("run", *arguments, "--json").stdout)


def tensor(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def save_model(nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "model.onnx")
    return "model.onnx"


def echo_model(shape, dtype=np.float32, names=("x",)):
    """Gives each input back, as "y", "y1", "y2" and so on."""
    outputs = [f"y{i or ''}" for i in range(len(names))]
    return save_model(
        [helper.make_node("Identity", [x], [y]) for x, y in zip(names, outputs, strict=True)],
        [tensor(name, dtype, shape) for name in names],
        [tensor(name, dtype, shape) for name in outputs],
    )


def quantised_echo_model(shape, dtype, scale, zero_point, output_names=("y",)):
    """A TFLite model, because only that format declares how its inputs are quantised."""
    from ai_edge_litert import schema_py_generated as schema

    def described(name):
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        scaling = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
        return schema.TensorT(shape=shape, type=kind, name=name, quantization=scaling)

    outputs = list(range(1, len(output_names) + 1))
    copy = {
        "builtinOptionsType": schema.BuiltinOptions.ReshapeOptions,
        "builtinOptions": schema.ReshapeOptionsT(newShape=shape),
    }
    graph = schema.SubGraphT(
        tensors=[described(name) for name in ("x", *output_names)],
        inputs=[0],
        outputs=outputs,
        operators=[schema.OperatorT(inputs=[0], outputs=[i], **copy) for i in outputs],
    )
    reshape = schema.BuiltinOperator.RESHAPE
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=reshape, builtinCode=reshape)],
        subgraphs=[graph],
        buffers=[schema.BufferT()],
    )
    return save_tflite(model)


def save_tflite(model):
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    Path("model.tflite").write_bytes(builder.Output())
    return "model.tflite"


def npy(array, name="x.npy"):
    np.save(name, array)
    return name
