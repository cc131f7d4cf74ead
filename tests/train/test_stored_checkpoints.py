"""Stored checkpoints of every format still resume. Version 0.1.0 wrote those of format 1.

Never write the files in `checkpoints` again. For a new format, run this file with its number to
add some beside them.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper

import falconet

STORED = Path(__file__).parent / "checkpoints"
SHARED = Path(os.environ.get("FALCONET_SHARED", Path(__file__).parents[3] / "shared"))
LABELS = np.arange(6) % 3


def pattern(*shape):
    """Multiples of 1/16, since a checkpoint knows its model by the exact bits of the weights."""
    return np.float32((np.arange(np.prod(shape)) * 7 % 17 - 8) / 16).reshape(shape)


def onnx_model():
    nodes = [
        helper.make_node("Conv", ["x", "conv.w", "conv.b"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("Gemm", ["c", "fc.w"], ["y"], transB=1),
    ]
    weights = {"conv.w": pattern(2, 1, 3, 3), "conv.b": pattern(2), "fc.w": pattern(3, 18)}
    graph = helper.make_graph(
        nodes,
        "convnet",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 1, 5, 5])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 3])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return falconet.Model(model.SerializeToString())


def tflite_model():
    """Two dense layers, of which the second gives five classes."""
    shapes = {"x": [1, 8], "w1": [10, 8], "hidden": [1, 10], "w2": [5, 10], "y": [1, 5]}
    buffers = {"w1": 1, "w2": 2}
    layers = [
        schema.OperatorT(
            inputs=[first, first + 1, -1],
            outputs=[first + 2],
            builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
            builtinOptions=schema.FullyConnectedOptionsT(fusedActivationFunction=activation),
        )
        for first, activation in [(0, schema.ActivationFunctionType.RELU), (2, 0)]
    ]
    tensors = [
        schema.TensorT(shape=shape, name=name, buffer=buffers.get(name, 0))
        for name, shape in shapes.items()
    ]
    dense = schema.BuiltinOperator.FULLY_CONNECTED
    contents = [pattern(*shapes[name]).view(np.uint8).ravel() for name in buffers]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=dense, builtinCode=dense)],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[4], operators=layers)],
        buffers=[schema.BufferT(data=data) for data in [None, *contents]],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return falconet.Model(bytes(builder.Output()))


# Five steps leave the first halfway through accumulating.
TRAINERS = {
    "mlp_adamw": lambda: falconet.Trainer(
        falconet.make_mlp([8, 12, 3]), optimiser="adamw", learning_rate=0.05, accumulate=2
    ),
    "onnx_momentum": lambda: falconet.Trainer(onnx_model(), learning_rate=0.05, momentum=0.9),
    "tflite_new_classifier": lambda: falconet.Trainer(
        tflite_model(), classes=3, learning_rate=0.05
    ),
}


def losses(trainer, steps):
    x = pattern(6, *trainer.inputs[0].shape[1:])
    return [trainer.step(x, LABELS).loss for _ in range(steps)]


def record_of(trainer):
    """Sums of the weights, and the next losses, which also depend on the optimiser's state."""
    sums = {
        info.name: float(np.abs(trainer.parameter(info.name)).sum()) for info in trainer.parameters
    }
    return {"steps": trainer.steps, "sums": sums, "losses": losses(trainer, 4)}


@pytest.mark.parametrize("format_number", [1, 2])
@pytest.mark.parametrize("name", TRAINERS)
def test_a_stored_checkpoint_resumes(name, format_number):
    trainer, path = TRAINERS[name](), STORED / f"format{format_number}_{name}.checkpoint"
    assert trainer.load(path) == b"five steps"
    found, expected = record_of(trainer), json.loads(path.with_suffix(".json").read_text())
    assert found["steps"] == 5
    assert found["sums"] == pytest.approx(expected["sums"], rel=1e-6)
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-4)


def test_format_1_is_still_refused_when_damaged_or_of_another_model(tmp_path):
    good, path = (STORED / "format1_mlp_adamw.checkpoint").read_bytes(), tmp_path / "run"
    for contents, widths, message in [
        (good[:12], [8, 12, 3], "cut short"),
        (good[:-1], [8, 12, 3], "damaged or cut short"),
        (good[:500] + bytes([good[500] ^ 1]) + good[501:], [8, 12, 3], "damaged"),
        (good[:8] + b"\3" + good[9:], [8, 12, 3], "format version is 3"),
        (good, [8, 3], "holds 16 tensors"),
        (good, [8, 13, 3], r"'dense1.weight' \[12, 8\] where .* \[13, 8\]"),
    ]:
        path.write_bytes(contents)
        trainer = falconet.Trainer(falconet.make_mlp(widths), optimiser="adamw", accumulate=2)
        with pytest.raises(falconet.Error, match=message):
            trainer.load(path)
        assert trainer.steps == 0


def test_format_1_says_that_it_cannot_check_frozen_weights(caplog):
    caplog.set_level("INFO", "falconet")
    TRAINERS["mlp_adamw"]().load(STORED / "format1_mlp_adamw.checkpoint")
    TRAINERS["tflite_new_classifier"]().load(STORED / "format2_tflite_new_classifier.checkpoint")
    assert "frozen weights" not in caplog.text
    TRAINERS["tflite_new_classifier"]().load(STORED / "format1_tflite_new_classifier.checkpoint")
    assert "frozen weights" in caplog.text


@pytest.mark.skipif(not (SHARED / "released").is_dir(), reason=f"{SHARED} is absent")
def test_released_checkpoints_of_trained_models_resume():
    folder = SHARED / "released"
    command = [sys.executable, folder / "checkpoints.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("resumes") == len(list(folder.glob("*.checkpoint"))) > 0


def write_checkpoints(format_number):
    for name, make in TRAINERS.items():
        trainer, path = make(), STORED / f"format{format_number}_{name}.checkpoint"
        assert not path.exists(), f"{path} stands for what users have stored"
        losses(trainer, 5)
        trainer.save(path, b"five steps")
        path.with_suffix(".json").write_text(json.dumps(record_of(trainer), indent=2) + "\n")


if __name__ == "__main__":
    write_checkpoints(int(sys.argv[1]))
