"""A trained model is its own file with new weights, and stock runtimes agree with the trainer."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
import tflite_graphs as tf
from command_line import falconet as command
from command_line import refusal
from numpy.testing import assert_allclose
from onnx_graphs import declared, floats, node
from PIL import Image
from saved_files import (
    HEADS,
    float_onnx,
    float_tflite,
    in_litert,
    in_onnx_runtime,
    int8_tflite,
    packed_files,
    qdq_onnx,
    save_onnx,
    tflite_kinds,
)
from training_data import stripes, write_folders

from falconet import Model, Session, Trainer

IMAGES, LABELS = stripes(24)
PIXELS = IMAGES[..., None]
NHWC = np.float32(PIXELS) / 128 - 1
NCHW = NHWC.reshape(-1, 1, 6, 6)


def trained(source, x, targets=LABELS, steps=30, **options):
    trainer = Trainer(source, optimiser="adamw", learning_rate=0.01, threads=1, **options)
    losses = [trainer.step(x, targets).loss for _ in range(steps)]
    assert losses[-1] < 0.8 * losses[0]
    return trainer


def names(ports):
    return [port.name for port in ports]


def test_trained_tflite_weights():
    trainer = trained(float_tflite(), NHWC)
    trainer.model().save("out.tflite")
    before, after = Model("float.tflite"), Model("out.tflite")
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
    assert (after.signatures, after.metadata) == (["classify"], before.metadata)
    assert tflite_kinds("out.tflite") == tflite_kinds("float.tflite")
    assert packed_files("out.tflite") == packed_files("float.tflite")
    assert_allclose(in_litert("out.tflite", NHWC)[0], trainer.predict(NHWC), atol=1e-5)


def test_signatures_that_share_weights_all_learn():
    def dense(key, last):
        x, sums = tf.fed(floats(1, 36), name="x"), tf.Tensor(shape=(1, 3))
        layer = tf.op("FULLY_CONNECTED", [x, floats(3, 36), None], sums, keepNumDims=False)
        return tf.graph(
            layer, tf.op(last, [sums], tf.Tensor(shape=(1, 3), name="y")), signature=key
        )

    root = tf.model_table(dense("absolute", "ABS"), dense("negated", "NEG"))
    root.subgraphs[1].tensors[1].buffer = root.subgraphs[0].tensors[1].buffer
    x = NHWC.reshape(-1, 36)
    trainer = trained(Model(tf.packed(root), signature="negated"), x)
    trainer.model().save("out.tflite")
    assert_allclose(in_litert("out.tflite", x)[0], abs(trainer.predict(x)), atol=1e-4)


def test_fp16_tflite_weights_stay_fp16():
    x, weights, y = tf.fed(floats(1, 36)), tf.Tensor(shape=(3, 36)), tf.Tensor(shape=(1, 3))
    main = tf.graph(
        tf.op("DEQUANTIZE", [np.float16(floats(3, 36))], weights),
        tf.op("FULLY_CONNECTED", [x, weights, None], y, keepNumDims=False),
    )
    x = NHWC.reshape(-1, 36)
    trainer = trained(tf.model(main), x)
    trainer.model().save("out.tflite")
    assert tflite_kinds("out.tflite") == ["DEQUANTIZE", "FULLY_CONNECTED"]
    assert_allclose(in_litert("out.tflite", x)[0], trainer.predict(x), atol=1e-4)


@pytest.mark.parametrize(
    ("loss", "ending"),
    [("cross_entropy", ["SOFTMAX"]), ("binary_cross_entropy", ["LOGISTIC"]), ("mse", [])],
)
def test_a_new_tflite_classifier(loss, ending):
    trainer = trained(
        float_tflite(), NHWC, np.eye(3, dtype=np.float32)[LABELS], classes=3, loss=loss
    )
    trainer.model().save("out.tflite")
    saved = Model("out.tflite")
    assert tflite_kinds("out.tflite") == ["CONV_2D", "FULLY_CONNECTED", *ending]
    assert (saved.signatures, names(saved.outputs)) == (["classify"], ["SCORES", "FEATURES"])
    assert saved.metadata == {"name": "Shapes", "license": "MIT", "mean": "127.5", "std": "127.5"}
    assert list(packed_files("out.tflite")) == ["readme.txt"]
    assert_allclose(in_litert("out.tflite", NHWC)[0], trainer.predict(NHWC), atol=1e-5)


def test_a_new_classifier_on_an_int8_model_keeps_the_types():
    trainer = trained(int8_tflite(), PIXELS, classes=3)
    trainer.model().save("out.tflite")
    before, after = Model("int8.tflite"), Model("out.tflite")
    assert after.inputs == before.inputs
    assert (after.outputs[0].name, after.outputs[0].dtype) == ("SCORES", np.uint8)
    assert tflite_kinds("out.tflite")[:3] == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    assert_allclose(in_litert("out.tflite", PIXELS)[0], trainer.predict(PIXELS), atol=2 / 256)


@pytest.mark.parametrize(
    ("pattern", "kinds"),
    [
        ("*", ["QUANTIZE", "DEQUANTIZE", "CONV_2D", "FULLY_CONNECTED", "SOFTMAX", "QUANTIZE"]),
        ("logits", ["QUANTIZE", "CONV_2D", "DEQUANTIZE", "FULLY_CONNECTED", "SOFTMAX", "QUANTIZE"]),
    ],
)
def test_int8_tflite_layers_train_as_float(pattern, kinds, caplog):
    untrained = Trainer(int8_tflite(), train=pattern)
    assert "train as float32" in caplog.text
    assert len(untrained.parameters) == (3 if pattern == "*" else 1)
    # The logits have steps of 0.1, which move a probability by up to 0.025.
    assert_allclose(untrained.predict(PIXELS), in_litert("int8.tflite", PIXELS)[0], atol=0.03)

    trainer = trained("int8.tflite", PIXELS, train=pattern)
    trainer.model().save("out.tflite")
    before, after = Model("int8.tflite"), Model("out.tflite")
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
    assert tflite_kinds("out.tflite") == kinds
    assert_allclose(in_litert("out.tflite", PIXELS)[0], trainer.predict(PIXELS), atol=2 / 256)


def test_trained_onnx_weights():
    trainer = trained(float_onnx(), NCHW)
    model = pickle.loads(pickle.dumps(trainer.model()))
    model.save("out.onnx")
    before, after = onnx.load("float.onnx"), onnx.load("out.onnx")
    # The two biases have parted, so the Identity that joined them has gone.
    assert list(after.graph.node) == before.graph.node[1:]
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert (after.producer_name, model.metadata) == ("the test", Model("float.onnx").metadata)
    assert_allclose(in_onnx_runtime("out.onnx", image=NCHW)[0], trainer.predict(NCHW), atol=1e-5)


def test_onnx_weights_in_constant_nodes_and_as_inputs():
    weights = onnx.numpy_helper.from_array(floats(36, 3))
    nodes = [
        node("Constant", "", "w", value=weights),
        node("MatMul", "x w", "m"),
        node("Add", "m b"),
    ]
    inputs = [declared("x", np.float32, [1, 36]), declared("b", np.float32, [3])]
    save_onnx("in.onnx", nodes, inputs, [declared("y", np.float32, [1, 3])], 8, 3, b=floats(3))
    x = NHWC.reshape(-1, 36)
    for options, kinds in ({}, "Constant MatMul Add"), ({"classes": 3}, "Reshape Gemm Softmax"):
        trainer = trained("in.onnx", x, **options)
        trainer.model().save("out.onnx")
        assert [each.op_type for each in onnx.load("out.onnx").graph.node] == kinds.split()
        assert_allclose(in_onnx_runtime("out.onnx", x=x[:1])[0], trainer.predict(x[:1]), atol=1e-5)


def test_a_fixed_onnx_batch_is_opened_on_request_if_it_can_be(caplog):
    ports = [declared("x", np.float32, [1, 6, 6])], [declared("y", np.float32, [1, 3])]
    nodes = [node("Reshape", "x shape", "flat"), node("MatMul", "flat w")]
    x = NHWC[..., 0]
    for batch in -1, 1:
        save_onnx("in.onnx", nodes, *ports, shape=np.int64([batch, 36]), w=floats(36, 3))
        trainer = trained("in.onnx", x)
        assert trainer.model().inputs == Model("in.onnx").inputs
        trainer.model(opens_batch=True).save("out.onnx")
        assert ("fix its batch at 1" in caplog.text) == (batch == 1)
        rows = x[:1] if batch == 1 else x
        assert_allclose(in_onnx_runtime("out.onnx", x=rows)[0], trainer.predict(rows), atol=1e-4)


@pytest.mark.parametrize("head", HEADS)
def test_a_new_onnx_classifier(head):
    trainer = trained(float_onnx(head=head), NCHW, steps=80, classes=3, train="*")
    trainer.model().save("out.onnx")
    saved = Model("out.onnx")
    assert (names(saved.outputs), saved.metadata) == (["scores", "features"], {"licence": "MIT"})
    assert saved.outputs[0].dimension_names[0] == "N"
    assert "HardSwish" in [each.op_type for each in onnx.load("out.onnx").graph.node]
    assert_allclose(in_onnx_runtime("out.onnx", image=NCHW)[0], trainer.predict(NCHW), atol=1e-5)


def test_qdq_layers_train_as_float():
    untrained = Trainer(qdq_onnx(), train="*")
    assert names(untrained.parameters) == ["w1", "w2"]
    assert_allclose(untrained.predict(NCHW), in_onnx_runtime("qdq.onnx", image=NCHW)[0], atol=0.015)
    trainer = trained("qdq.onnx", NCHW, train="*")
    trainer.model().save("out.onnx")
    assert_allclose(in_onnx_runtime("out.onnx", image=NCHW)[0], trainer.predict(NCHW), atol=1e-5)


def test_a_model_that_stays_quantised_says_so_and_takes_a_classifier(caplog):
    nodes = [
        node("QuantizeLinear", "x s zero", "q"),
        node("QLinearMatMul", "q s zero w1 t zero s zero", "hidden"),
        node("QLinearMatMul", "hidden s zero w2 t zero s zero", "logits"),
        node("DequantizeLinear", "logits s zero"),
    ]
    ports = [declared("x", np.float32, ["N", 36])], [declared("y", np.float32, ["N", 4])]
    constants = {"s": np.float32(0.02), "t": np.float32(0.002), "zero": np.int8(0)}
    weights = {"w1": tf.integers(np.int8, 36, 16), "w2": tf.integers(np.int8, 16, 4)}
    x = NHWC.reshape(-1, 36)
    trainer = trained(
        save_onnx("in.onnx", nodes, *ports, **constants, **weights), x, classes=3, train="*"
    )
    assert "only the new classifier" in caplog.text
    trainer.model().save("out.onnx")
    assert_allclose(in_onnx_runtime("out.onnx", x=x)[0], trainer.predict(x), atol=0.01)


def test_weights_in_an_onnx_function_are_exported_afresh(caplog):
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("own", 1)]
    ports = [declared("x", np.float32, ["N", 36])], [declared("y", np.float32, ["N", 3])]
    proto = onnx.load(
        save_onnx("in.onnx", [node("Dense", "x w", domain="own")], *ports, w=floats(36, 3))
    )
    body = [node("MatMul", "a b", "c"), node("Neg", "c", "d")]
    proto.functions.append(
        onnx.helper.make_function("own", "Dense", ["a", "b"], ["d"], body, opsets)
    )
    proto.opset_import.append(opsets[1])
    x = NHWC.reshape(-1, 36)
    trainer = trained(proto.SerializeToString(), x)
    model = trainer.model()
    assert "built afresh" in caplog.text
    assert_allclose(Session(model).run([x])["y"], trainer.predict(x), atol=1e-5)


def test_the_command_writes_tflite_with_the_new_labels():
    write_folders("photos", *stripes(60), ["ant", "bee", "cat"])
    options = "--new-classifier", "--data", "photos", "--batch", "6", "--lr", "0.02"
    command("train", int8_tflite(), *options, "-o", "net.tflite")
    assert Model("net.tflite").inputs == Model("int8.tflite").inputs
    assert packed_files("net.tflite").keys() == {"labels.txt", "readme.txt"}
    assert "bee" in command("run", "net.tflite", "-i", "photos/bee/0001.png").stdout.splitlines()[0]
    picture = np.asarray(Image.open("photos/cat/0002.png"))[None, ..., None]
    assert in_litert("net.tflite", picture)[0].argmax() == 2


def test_the_command_keeps_labels_that_have_not_changed():
    write_folders("photos", *stripes(12), ["a", "b", "d"])
    command("train", float_tflite(), "--data", "photos", "--steps", "1", "-o", "net.tflite")
    assert packed_files("net.tflite") == packed_files("float.tflite")


def test_the_command_refuses_a_misleading_name():
    base = "train", float_onnx(), "--data", "absent"
    assert "doesn't convert" in refusal(*base, "-o", "net.tflite")
    assert "only -o" in refusal(*base, "-o", "net.onnx", "--checkpoint", "other.tflite")
    assert "another purpose" in refusal(*base, "-o", "float.onnx")
    assert [path.name for path in Path().iterdir()] == ["float.onnx"]
