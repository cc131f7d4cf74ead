"""Models beyond the 2 GB that a protobuf or FlatBuffer holds. Each test needs 9 GB of memory."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tflite_graphs as tf
from ai_edge_litert.interpreter import Interpreter
from onnx_graphs import declared, node
from saved_files import packed_files, save_onnx

from falconet import Model, Session

pytestmark = pytest.mark.skipif(
    "FALCONET_FULL" not in os.environ, reason="it is part of `make test-full`"
)

ROWS, WIDTH = 270_000, 1024
SIZE = 4 * ROWS * WIDTH
LAST = np.int32([ROWS - 1])
MARKS = [[[0] * (WIDTH - 1) + [mark]] for mark in (1, 2)]


def append_tables(path, start):
    """Writes two tables of zeros from `start` on. They end in 1 and 2."""
    with open(path, "ab") as file:
        for mark in 1, 2:
            file.truncate(start + mark * SIZE - 4)
            file.write(np.float32(mark).tobytes())


def test_large_onnx_weights_go_to_external_data():
    nodes = [node("Gather", f"table{i} row", f"y{i}") for i in range(2)]
    outputs = [declared(f"y{i}", np.float32, [1, WIDTH]) for i in range(2)]
    proto = onnx.load(save_onnx("in.onnx", nodes, [declared("row", np.int32, [1])], outputs))
    for i in range(2):
        table = proto.graph.initializer.add(
            name=f"table{i}", data_type=1, dims=[ROWS, WIDTH], data_location=1
        )
        for key, value in ("location", "weights"), ("offset", str(i * SIZE)):
            table.external_data.add(key=key, value=value)
    Path("in.onnx").write_bytes(proto.SerializeToString())
    append_tables("weights", 0)
    Model("in.onnx").save("out.onnx")
    Path("weights").unlink()
    assert sorted(os.listdir()) == ["in.onnx", "out.onnx", "out.onnx.data"]
    assert (
        np.array(onnxruntime.InferenceSession("out.onnx").run(None, {"row": LAST})).tolist()
        == MARKS
    )
    assert [y.tolist() for y in Session("out.onnx").run([LAST]).values()] == MARKS
    Path("out.onnx.data").unlink()


def test_large_tflite_weights_follow_the_flatbuffer():
    row, start = tf.fed(LAST), 4096
    tables = [tf.Tensor(shape=(ROWS, WIDTH), contents=np.float32([0])) for _ in range(2)]
    layers = [
        tf.op("GATHER", [table, row], tf.Tensor(shape=(1, WIDTH)), axis=0) for table in tables
    ]
    root = tf.model_table(tf.graph(*layers, outputs=[layer.outputs[0] for layer in layers]))
    root.buffers[1:] = [tf.table("Buffer", offset=start + i * SIZE, size=SIZE) for i in range(2)]
    Path("in.tflite").write_bytes(tf.packed(root))
    append_tables("in.tflite", start)
    Model("in.tflite").save("out.tflite", {"labels": "a"})
    assert packed_files("out.tflite") == {"labels.txt": "a\n"}
    interpreter = Interpreter("out.tflite")
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], LAST)
    interpreter.invoke()
    assert [
        interpreter.get_tensor(y["index"]).tolist() for y in interpreter.get_output_details()
    ] == MARKS
    Path("out.tflite").unlink()
