"""Exported models pass ONNX's checker, and give the original's results at any batch size, in ONNX
Runtime and in Falconet."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_graphs import assert_same, declared, floats, graph, node, run

import falconet

MODELS = Path(os.environ.get("FALCONET_SHARED", Path(__file__).parents[3] / "shared")) / "models"


def ints(*numbers):
    return np.array(numbers, np.int64)


def with_a_head(nodes, sample, outputs="y", opset=19, **constants):
    """A model of the input `x`, with a small dense layer beside it so that there is a weight."""
    inputs = [declared("x", np.float32, ["n", *sample]), declared("side", np.float32, ["n", 2])]
    nodes = [node("MatMul", "side head", "score"), *nodes]
    body = graph(nodes, inputs, f"score {outputs}", head=floats(2, 2), **constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(body, opset_imports=opsets, ir_version=10).SerializeToString()


def export(source, folder, metadata=None, **options):
    trainer = falconet.Trainer(source, **({"loss": "mse", "train": ["head"]} | options))
    trainer.export_onnx(folder / "exported.onnx", metadata or {})
    proto = onnx.load(folder / "exported.onnx")
    onnx.checker.check_model(proto, full_check=True)
    return proto, trainer


def in_onnx_runtime(proto, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it saturates.
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)


def kinds(proto):
    return Counter(one.op_type for one in proto.graph.node)


def case(name, nodes, sample, written="", **constants):
    """`written` has operators that the exported model must use."""
    return pytest.param(nodes, sample, written, constants, id=name)


def resize(name, written, **attributes):
    nodes = [node("Resize", "x _ scales", **attributes)]
    return case(name, nodes, [2, 4, 6], written, scales=np.float32([1, 1, 2, 1.5]))


def padded(mode, amount):
    pads = ints(0, 0, amount, 0, 1, 2)
    return case(f"pad-{mode}-{amount}", [node("Pad", "x pads", mode=mode)], [3, 4], pads=pads)


def recurrent(kind, gates, directions, **attributes):
    nodes = [
        node("Transpose", "x", "t", perm=[1, 0, 2]),
        node(kind, "t w r b", "all", hidden_size=3, **attributes),
        node("Transpose", "all", perm=[2, 0, 1, 3]),
    ]
    shapes = {"w": (3 * gates, 4), "r": (3 * gates, 3), "b": (6 * gates,)}
    weights = {name: floats(directions, *shape) for name, shape in shapes.items()}
    written = "" if "clip" in attributes else kind
    return case(f"{kind}-{'-'.join(attributes)}", nodes, [5, 4], written, **weights)


BATCH = [node("Shape", "x", "n", end=1)]
IMAGE = [4, 7, 6]
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
UNARY = "Abs Atan Ceil Cos Elu Erf HardSwish LeakyRelu Mish Relu Round Sigmoid Sign Softplus Tanh"

CASES = [
    case(
        "conv",
        [node("Conv", "x w b", group=2, dilations=[1, 2], **WINDOW)],
        IMAGE,
        "Conv",
        w=floats(6, 2, 3, 2),
        b=floats(6),
    ),
    case(
        "conv-transpose",
        [node("ConvTranspose", "x w", group=2, strides=[2, 3], output_padding=[1, 2])],
        IMAGE,
        "ConvTranspose",
        w=floats(4, 3, 3, 2),
    ),
    case("max-pool", [node("MaxPool", "x", ceil_mode=1, **WINDOW)], IMAGE, "MaxPool"),
    *[
        case(
            f"average-pool-{counts}{ceil}",
            [node("AveragePool", "x", count_include_pad=counts, ceil_mode=ceil, **WINDOW)],
            [4, 8, 6],
            "AveragePool",
        )
        for counts in (0, 1)
        for ceil in (0, 1)
    ],
    case(
        "unary",
        [
            *[node(kind, "x", kind) for kind in UNARY.split()],
            node("Concat", UNARY, axis=1),
        ],
        [5],
        "Relu",
    ),
    case(
        "narrow-integers",
        [
            node("Mul", "x nine", "wide"),
            node("Cast", "wide", "small", to=onnx.TensorProto.INT8),
            node("Mod", "small three", "rest"),
            node("Less", "rest small", "is_less"),
            node("Not", "is_less", "other"),
            node("Where", "other small rest"),
        ],
        [6],
        nine=np.float32(9),
        three=np.int8(3),
    ),
    case(
        "normalisations",
        [
            node("BatchNormalization", "x a b b v", "p"),
            node("InstanceNormalization", "p a b", "q"),
            node("LayerNormalization", "q g", "r"),
            node("LRN", "r", size=3),
        ],
        IMAGE,
        a=floats(4),
        b=floats(4, seed=1),
        v=np.float32([1, 2, 3, 4]),
        g=floats(6),
    ),
    case("attention", [node("Attention", "x x x", is_causal=1)], [2, 5, 4], "Softmax", opset=23),
    recurrent("LSTM", 4, 2, direction="bidirectional"),
    recurrent("LSTM", 4, 1, clip=0.5),
    recurrent("GRU", 3, 1, linear_before_reset=1),
    resize("nearest", "Resize"),
    resize("linear", "Resize", mode="linear"),
    resize("corners", "Resize", mode="linear", coordinate_transformation_mode="align_corners"),
    resize("other-cubic", "Gather", mode="cubic", cubic_coeff_a=-0.5),
    *[padded(mode, 1) for mode in ("constant", "edge", "reflect", "wrap")],
    padded("reflect", 9),
    case(
        "reversed-slice",
        [node("Slice", "x starts ends axes steps")],
        [5, 6],
        "Slice",
        starts=ints(-1, 1),
        ends=ints(-9, 6),
        axes=ints(1, 2),
        steps=ints(-2, 3),
    ),
    case("tile", [node("Tile", "x times")], [2, 3], "Expand", times=ints(1, 2, 3)),
    case(
        "frames", [node("Gather", "x at", axis=1)], [6, 2], at=ints(0, 1, 2, 2, 3, 4).reshape(2, 3)
    ),
    case(
        "reductions",
        [
            node("CumSum", "x one", "sums", reverse=1),
            node("TopK", "sums two", "best places"),
            node("ReduceMax", "best one", "most", keepdims=0),
            node("LogSoftmax", "most"),
            node("ArgMin", "x", "least", axis=2),
        ],
        [3, 5],
        outputs="y places least",
        one=ints(1),
        two=ints(2),
    ),
    case(
        "warp",
        [node("Transpose", "x", "grid", perm=[0, 2, 3, 1]), node("GridSample", "x grid")],
        [2, 3, 4],
    ),
    case(
        "regions",
        [
            node("ArgMin", "side", "which", axis=1, keepdims=0),
            node("RoiAlign", "images x which", output_height=2, sampling_ratio=2),
        ],
        [4],
        images=floats(2, 3, 4, 5),
    ),
    case("fourier", [node("DFT", "x", axis=1)], [6, 1], "DFT"),
    case(
        "class-token",
        [
            *BATCH,
            node("Concat", "n rest", "shape", axis=0),
            node("Expand", "token shape", "tokens"),
            node("Concat", "tokens x", axis=1),
        ],
        [3, 4],
        "Expand",
        token=floats(1, 1, 4),
        rest=ints(1, 4),
    ),
    case(
        "positions-that-follow-the-batch",
        [node("ArgMax", "x", "best", axis=1), node("GatherElements", "x best", axis=1)],
        [3, 4],
    ),
    case("an-input-as-an-output", [node("Identity", "x")], [3]),
    case(
        "dynamic-quantisation",
        [
            node("DynamicQuantizeLinear", "x", "q scale zero"),
            node("MatMulInteger", "q w zero"),
        ],
        [4],
        "MatMulInteger",
        w=np.arange(12, dtype=np.uint8).reshape(4, 3),
    ),
]


@pytest.mark.parametrize(("nodes", "sample", "written", "constants"), CASES)
def test_layers_give_the_same_results(nodes, sample, written, constants, tmp_path):
    original = with_a_head(nodes, sample, **constants)
    proto, _ = export(original, tmp_path)
    assert set(written.split()) <= set(kinds(proto))
    for batch in (1, 4):
        feed = {"x": floats(batch, *sample), "side": floats(batch, 2)}
        expected = run(original, feed)
        assert_same(run(proto, feed), expected)
        assert_same(in_onnx_runtime(proto, feed), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantised_layers_keep_their_integers(dtype, tmp_path):
    middle = 0 if dtype == np.int8 else 128
    rng = np.random.default_rng(0)
    builder = falconet.Builder()

    def scaled(scale):
        return falconet.Quantisation((scale,), (middle + 3,))

    per_channel = falconet.Quantisation((0.01, 0.02, 1e-12), (0, 0, 0), axis=0)
    weights = builder.weights(rng.integers(-99, 99, (3, 3, 3, 2), np.int8), per_channel)
    x = builder.input("x", dtype, [1, 6, 6, 2], scaled(0.02))
    bias = np.int32([50, -900, 2**30 + 99])  # The last channel is a dead one, as TFLite writes it.
    x = builder.conv(x, weights, bias, padding="same", quantisation=scaled(0.1))
    x = builder.pool("average", builder.activation("relu6", x), 2)
    x = builder.dequantise(builder.reshape(x, [1, 27]))
    builder.output("y", builder.fully_connected(x, floats(2, 27), name="head"))

    proto, trainer = export(builder.build(), tmp_path)
    stored = {one.data_type for one in proto.graph.initializer if len(one.dims) == 4}
    assert stored == {onnx.TensorProto.INT8}
    feed = {"x": floats(5, 6, 6, 2)}
    expected = trainer.predict(feed)
    np.testing.assert_allclose(run(proto, feed)[0], expected, atol=1e-5)
    one_step = 0.1 * np.abs(floats(2, 27)).max()
    np.testing.assert_allclose(in_onnx_runtime(proto, feed)[0], expected, atol=2 * one_step)


def test_names_metadata_and_the_open_batch(tmp_path):
    nodes = [node("Conv", "x w", "c", name="stem"), node("Relu", "c", "r"), node("Conv", "r w")]
    original = with_a_head(nodes, IMAGE, w=floats(4, 4, 1, 1))
    proto, _ = export(original, tmp_path, {"labels": "süß\nsauer"})
    assert kinds(proto) == {"Gemm": 1, "Conv": 2, "Relu": 1}
    assert "stem" in [one.name for one in proto.graph.node]
    assert [port.name for port in proto.graph.output] == ["score", "y"]
    for port in [*proto.graph.input, *proto.graph.output]:
        assert port.type.tensor_type.shape.dim[0].dim_param == "batch"
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    assert metadata == {"labels": "süß\nsauer", "falconet.format": "1"}


def test_trained_weights_are_written_and_train_again(tmp_path):
    layers = [node("Gemm", "x w b", "h"), node("Tanh", "h", "t"), node("Gemm", "t v c")]
    weights = {"w": floats(3, 4), "b": floats(4) * 0, "v": floats(4, 4), "c": floats(4) * 0}
    body = graph(layers, [declared("x", np.float32, [1, 3])], **weights)
    source = helper.make_model(body).SerializeToString()
    x, targets = floats(8, 3), floats(8, 4)
    for _ in range(2):
        trainer = falconet.Trainer(source, loss="mse")
        assert len(trainer.parameters) == 4  # The two biases start out equal, but stay two.
        trainer.export_onnx(tmp_path / "before.onnx")
        assert len(onnx.load(tmp_path / "before.onnx").graph.initializer) == 4
        before = trainer.predict(x)
        trainer.step(x, targets)
        source = tmp_path / "after.onnx"
        trainer.export_onnx(source)
        (after,) = in_onnx_runtime(onnx.load(source), {"x": x})
        np.testing.assert_allclose(after, trainer.predict(x), atol=1e-5)
        assert np.abs(after - before).max() > 1e-3


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("MaxPool", "x", "_ y", kernel_shape=[2, 2], name="odd")], "positions"),
        (
            [
                node("Size", "x", "size"),
                node("Cast", "size", "count", to=onnx.TensorProto.FLOAT),
                node("Div", "x count", name="odd"),
            ],
            "open batch size",
        ),
    ],
)
def test_what_cannot_be_written_is_named(nodes, cause, tmp_path):
    with pytest.raises(falconet.Error, match=f"layer 'odd'.*{cause}"):
        export(with_a_head(nodes, IMAGE), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "mlperf_resnet_float.tflite",
        "mlperf_resnet_int8.tflite",
        "mobilenet_v1_025_128_uint8.tflite",
        "micro_kws_qdq.onnx",
        "micro_kws_qoperator.onnx",
        "arm_ds_cnn_s_int16x8.tflite",
        "mnist_cntk.onnx",
    ],
)
def test_real_models_with_new_classifiers(name, tmp_path):
    if not (MODELS / name).exists():
        pytest.skip(f"{MODELS} is absent")
    proto, trainer = export(MODELS / name, tmp_path, loss="cross_entropy", train=[], classes=7)
    assert kinds(proto)["Transpose"] <= 2
    assert ("QuantizeLinear" in kinds(proto)) == ("float" not in name and "cntk" not in name)
    chosen = ["classifier/*"] if "micro_kws" in name else []  # These add constants when quantised.
    again = falconet.Trainer(proto.SerializeToString(), train=chosen).parameters
    assert [one.name for one in again][-2:] == ["classifier/weight", "classifier/bias"]
    (port,) = trainer.inputs
    x = floats(3, *port.shape[1:])
    expected = trainer.predict(x)
    # A step of an 8-bit layer may round the other way.
    tolerance = (0.05 if "QuantizeLinear" in kinds(proto) else 1e-4) * np.abs(expected).max()
    for (actual,) in (run(proto, {port.name: x}), in_onnx_runtime(proto, {port.name: x})):
        np.testing.assert_allclose(actual, expected, atol=tolerance)
