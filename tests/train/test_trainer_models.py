"""Training models as files hold them: which weights train, new classifiers, and batch sizes."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import falconet

MODELS = Path(__file__).parents[3] / "shared" / "models"
RANDOM = np.random.default_rng(0)
node = helper.make_node


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32) / 2


def onnx_model(nodes, shape, constants):
    """It takes "x" and gives "y"."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return falconet.Model(model.SerializeToString())


def names(trainer):
    return [info.name for info in trainer.parameters]


def one_by_one(model, x):
    results = [next(iter(falconet.Session(model).run([one[None]]).values())) for one in x]
    return np.stack([result.ravel() for result in results])


def convnet(batch):
    """Untrained, and with equal tensors stored once, as PyTorch exports such a model."""
    nodes = [
        node("Conv", ["x", "conv.w"], ["a"], "stem", pads=[1] * 4),
        node("BatchNormalization", ["a", "ones", "zeros", "zeros", "ones"], ["b"], "norm"),
        node("Relu", ["b"], ["c"]),
        node("MaxPool", ["c"], ["d"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Reshape", ["d", "flat"], ["e"]),
        node("Gemm", ["e", "fc.w", "zeros"], ["f"], "head", transB=1),
        node("Softmax", ["f"], ["y"]),
    ]
    constants = {"conv.w": normal(4, 2, 3, 3), "fc.w": normal(4, 36), "flat": [1, -1]}
    constants |= {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32)}
    return onnx_model(nodes, [batch, 2, 6, 6], constants)


def lstm(batch):
    nodes = [
        node("Transpose", ["x"], ["a"], perm=[1, 0, 2]),
        node("LSTM", ["a", "w", "r", "bias"], ["b"], hidden_size=8),
        node("Reshape", ["b", "flat"], ["c"]),
        node("MatMul", ["c", "fc"], ["y"]),
    ]
    constants = {"w": normal(1, 32, 3), "r": normal(1, 32, 8), "bias": normal(1, 64)}
    return onnx_model(nodes, [batch, 5, 3], constants | {"fc": normal(40, 4), "flat": [1, 40]})


def attention(batch):
    nodes = [
        node("LayerNormalization", ["x", "gain"], ["n"]),
        *(node("MatMul", ["n", f"w{part}"], [part]) for part in "qkv"),
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        node("MatMul", ["q", "kt"], ["scores"]),
        node("Add", ["scores", "mask"], ["masked"]),
        node("Softmax", ["masked"], ["p"]),
        node("MatMul", ["p", "v"], ["mixed"]),
        node("ReduceMean", ["mixed"], ["y"], axes=[1], keepdims=0),
    ]
    constants = {"gain": 1 + normal(8), "mask": np.triu(np.full((5, 5), -np.inf, np.float32), 1)}
    return onnx_model(nodes, [batch, 5, 8], constants | {f"w{p}": normal(8, 4) for p in "qkv"})


@pytest.mark.parametrize("batch", [1, "open"])
@pytest.mark.parametrize(("make", "parameters"), [(convnet, 5), (lstm, 4), (attention, 4)])
def test_a_model_for_one_sample_learns_from_batches(make, parameters, batch):
    model = make(batch)
    trainer = falconet.Trainer(model, optimiser="adamw", learning_rate=0.05, fallback=False)
    x, labels = normal(7, *model.inputs[0].shape[1:]), np.arange(7) % 4
    np.testing.assert_allclose(trainer.predict(x), one_by_one(model, x), atol=1e-5)
    before = {name: trainer.parameter(name) for name in names(trainer)}
    for _ in range(60):
        trainer.step(x, labels)
    trainer.step(x[:1], labels[:1])
    assert trainer.evaluate(x, labels).accuracy == pytest.approx(1)
    assert len(before) == parameters
    assert not any(np.array_equal(trainer.parameter(name), old) for name, old in before.items())


def test_a_model_that_is_tied_to_a_larger_batch_says_so():
    nodes = [node("Reshape", ["x", "flat"], ["a"]), node("MatMul", ["a", "w"], ["y"])]
    trainer = falconet.Trainer(onnx_model(nodes, [4, 2, 3], {"flat": [4, 6], "w": normal(6, 2)}))
    trainer.step(normal(4, 2, 3), [0, 1, 0, 1])
    with pytest.raises(falconet.Error, match="first axis of 4, and can't train on a batch of 3"):
        trainer.step(normal(3, 2, 3), [0, 1, 0])


def test_batch_norm_keeps_its_statistics():
    scale, shift = 1 + normal(3), normal(3)
    constants = {"scale": scale, "shift": shift, "mean": normal(3), "var": 1 + normal(3) ** 2}
    model = onnx_model([node("BatchNormalization", ["x", *constants], ["y"])], [1, 3], constants)
    trainer, x = falconet.Trainer(model, loss="mse"), normal(9, 3) + 5
    assert names(trainer) == ["scale", "shift"]
    trainer.step(x, normal(9, 3))
    normalised = (x - constants["mean"]) / np.sqrt(constants["var"] + 1e-5)
    wanted = normalised * trainer.parameter("scale") + trainer.parameter("shift")
    np.testing.assert_allclose(trainer.predict(x), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, ["conv.w", "ones", "zeros", "fc.w", "head:2"]),
        ({"train": "*.?"}, ["conv.w", "fc.w"]),
        ({"train": ["head", "stem"], "freeze": "fc*"}, ["conv.w", "head:2"]),
        ({"classes": 7}, ["classifier.weight", "classifier.bias"]),
        (
            {"classes": 7, "train": "*", "freeze": "norm"},
            ["conv.w", "classifier.weight", "classifier.bias"],
        ),
    ],
)
def test_patterns_choose_what_trains(options, wanted):
    trainer = falconet.Trainer(convnet(1), **options)
    assert names(trainer) == wanted
    assert trainer.output.shape == (-1, options.get("classes", 4))


def test_a_constant_is_judged_by_the_layer_that_it_reaches():
    nodes = [
        node("Transpose", ["x"], ["a"], perm=[1, 0, 2]),
        node("Reshape", ["start", "state_shape"], ["state"]),
        node("GRU", ["a", "w", "r", "", "", "state"], ["", "b"], hidden_size=2),
        node("Unsqueeze", ["slope", "axes"], ["slopes"]),
        node("PRelu", ["b", "slopes"], ["c"]),
        node("Mul", ["c", "/scale/Constant_output_0"], ["d"]),
        node("Mul", ["d", "half"], ["y"]),
    ]
    constants = {"w": normal(1, 6, 3), "r": normal(1, 6, 2), "start": normal(2), "slope": normal(1)}
    constants |= {"state_shape": [1, 1, 2], "axes": [0], "half": np.float32([0.5])}
    model = onnx_model(nodes, [1, 5, 3], constants | {"/scale/Constant_output_0": normal(2)})
    assert names(falconet.Trainer(model)) == ["w", "r", "slope"]


def test_labels_for_each_pixel_of_an_image_of_any_size():
    model = onnx_model(
        [node("Conv", ["x", "w"], ["y"])], ["n", 3, "h", "w"], {"w": normal(3, 3, 1, 1)}
    )
    trainer, x = falconet.Trainer(model, learning_rate=1), normal(2, 3, 9, 5)
    for _ in range(100):
        metrics = trainer.step(x, x.argmax(1))
    assert metrics.accuracy > 0.95


def test_a_weight_before_a_quantised_part_is_refused_at_once():
    nodes = [
        node("MatMul", ["x", "first"], ["a"]),
        node("QuantizeLinear", ["a", "scale"], ["b"]),
        node("DequantizeLinear", ["b", "scale"], ["c"], "widen"),
        node("MatMul", ["c", "second"], ["y"]),
    ]
    constants = {"first": normal(3, 3), "second": normal(3, 3), "scale": np.float32(0.1)}
    model = onnx_model(nodes, [1, 3], constants)
    with pytest.raises(falconet.Error, match=r"(?s)no gradient.*'widen'"):
        falconet.Trainer(model)
    assert names(falconet.Trainer(model, freeze="first")) == ["second"]


def test_a_shape_that_depends_on_the_data_is_refused_at_once():
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("NonZero", ["a"], ["b"], "search")]
    model = onnx_model([*nodes, node("Cast", ["b"], ["y"], to=1)], [1, 3], {"w": normal(3, 3)})
    with pytest.raises(falconet.Error, match="NonZero 'search'"):
        falconet.Trainer(model)


@pytest.mark.skipif(not MODELS.is_dir(), reason="the shared models are absent")
@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("mlperf_kws_int8.tflite", ()),
        ("micro_kws_qdq.onnx", ()),
        ("mobilenet_v1_025_128_uint8.tflite", ()),
        ("mnist_cntk.onnx", "*"),
        ("tflm_mnist_lstm_float.tflite", "*"),
    ],
)
def test_trained_models_learn_new_classes(name, train):
    trainer = falconet.Trainer(MODELS / name, classes=2, train=train, optimiser="adamw")
    x = normal(4, *trainer.inputs[0].shape[1:]) + np.float32(0.5)
    x[2:] *= -10
    first, *_, last = (trainer.step(x, [0, 0, 1, 1]) for _ in range(15))
    assert last.loss < first.loss
    assert last.accuracy == 1
