"""Open dimensions stay open, with their names, in `with_outputs`, in training and exports."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import assert_same, declared, floats, graph, node, run
from test_onnx_export import export, in_onnx_runtime, ints, kinds, with_a_head

import falconet


def model_of(nodes, inputs, outputs="y", **constants):
    body = graph(nodes, inputs, outputs, **constants)
    opsets = [helper.make_opsetid("", 19)]
    return helper.make_model(body, opset_imports=opsets, ir_version=10).SerializeToString()


def dimensions(port):
    return [one.dim_param or one.dim_value for one in port.type.tensor_type.shape.dim]


def test_intermediate_tensors_declare_their_open_dimensions():
    nodes = [
        node("Conv", "x w", "narrower"),
        node("Concat", "x x", "doubled", axis=2),
        node("GlobalAveragePool", "narrower", "pooled"),
        node("Slice", "doubled zero ten two", "first_ten"),
        node("Relu", "first_ten"),
    ]
    constants = {"w": floats(5, 3, 3), "zero": ints(0), "ten": ints(10), "two": ints(2)}
    source = model_of(nodes, [declared("x", np.float32, ["n", 3, "t"])], **constants)
    model = falconet.Model(source).with_outputs(["narrower", "doubled", "pooled", "first_ten"])
    assert [(info.shape, info.dimension_names) for info in model.outputs[1:]] == [
        ((-1, 5, -1), ("n", "", "t - 2")),
        ((-1, 3, -1), ("n", "", "2*t")),
        ((-1, 5, 1), ("n", "", "")),
        ((-1, 3, -1), ("n", "", "")),
    ]


def check_after_training(source, shapes, folder):
    """Trains on the first shape, and compares the export with the trainer on each."""
    trainer = falconet.Trainer(source, loss="mse")
    x = floats(*shapes[0])
    before = trainer.predict(x)
    trainer.step(x, floats(*before.shape, seed=3))
    assert np.abs(trainer.predict(x) - before).max() > 1e-4
    trainer.export_onnx(folder / "trained.onnx")
    proto = onnx.load(folder / "trained.onnx")
    onnx.checker.check_model(proto, full_check=True)
    for shape in shapes:
        feed = {"x": floats(*shape)}
        expected = trainer.predict(feed)
        for (actual,) in (in_onnx_runtime(proto, feed), run(proto, feed)):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)
    return proto, trainer


def test_a_fully_convolutional_net_keeps_its_height_and_width(tmp_path):
    nodes = [
        node("Conv", "x a", "full", pads=[1, 1, 1, 1]),
        node("Relu", "full", "skip"),
        node("MaxPool", "skip", "half", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "half b", "deep", pads=[1, 1, 1, 1]),
        node("Resize", "deep _ scales", "up", mode="linear"),
        node("Concat", "skip up", "both", axis=1),
        node("Conv", "both c"),
    ]
    weights = {"a": floats(4, 3, 3, 3), "b": floats(4, 4, 3, 3), "c": floats(2, 8, 1, 1)}
    inputs = [declared("x", np.float32, ["n", 3, "height", "width"])]
    source = model_of(nodes, inputs, scales=np.float32([1, 1, 2, 2]), **weights)
    shapes = [(2, 3, 8, 8), (1, 3, 2, 2), (3, 3, 12, 6), (1, 3, 4, 30)]
    proto, trainer = check_after_training(source, shapes, tmp_path)
    assert dimensions(proto.graph.input[0]) == ["batch", 3, "height", "width"]
    assert dimensions(proto.graph.output[0]) == ["batch", 2, "height", "width"]
    assert trainer.output.shape == (-1, 2, -1, -1)
    assert trainer.output.dimension_names[2:] == ("height", "width")


def test_a_sequence_model_keeps_its_length(tmp_path):
    nodes = [
        node("Shape", "x", "length", start=1, end=2),
        node("Slice", "table zero length", "positions"),
        node("Add", "x positions", "placed"),
        node("Transpose", "placed", "steps", perm=[1, 0, 2]),
        node("LSTM", "steps w r", "all", hidden_size=4),
        node("Transpose", "all", "h", perm=[2, 1, 0, 3]),
        node("Transpose", "all", "keys", perm=[2, 1, 3, 0]),
        node("MatMul", "h keys", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares h", "mixed"),
        node("Shape", "x", "shape"),
        node("Reshape", "mixed shape"),
    ]
    weights = {"table": floats(40, 4), "w": floats(1, 16, 4), "r": floats(1, 16, 4, seed=1)}
    source = model_of(nodes, [declared("x", np.float32, ["n", "t", 4])], zero=ints(0), **weights)
    proto, _ = check_after_training(source, [(2, 5, 4), (1, 1, 4), (4, 4, 4), (3, 40, 4)], tmp_path)
    assert dimensions(proto.graph.input[0]) == ["batch", "t", 4]
    assert dimensions(proto.graph.output[0]) == ["batch", "t", 4]


def test_a_built_model_keeps_its_unnamed_dimensions(tmp_path):
    builder = falconet.Builder()
    x = builder.conv(builder.input("x", "float32", [-1, -1, -1, 2]), floats(8, 3, 3, 2), strides=2)
    builder.output("y", builder.reverse(builder.depth_to_space(x, 2), [1]))
    shapes = [(2, 7, 7, 2), (1, 3, 4, 2), (3, 10, 5, 2)]
    proto, _ = check_after_training(builder.build(), shapes, tmp_path)
    assert dimensions(proto.graph.input[0]) == ["batch", "x_1", "x_2", 2]


LENGTH = node("Shape", "x", "t", start=2)
STAY_OPEN = {
    "tile": ([node("Tile", "x times")], {"times": ints(1, 2, 3)}),
    "pad": ([node("Pad", "x pads")], {"pads": ints(0, 0, 1, 0, 1, 2)}),
    "all-but-the-first": (
        [node("Slice", "x a b c")],
        {"a": ints(1), "b": ints(2**62), "c": ints(2)},
    ),
    "last": ([node("Gather", "x at", axis=2)], {"at": np.int64(-1)}),
    "flatten": ([node("Flatten", "x")], {}),
    "shape": ([LENGTH, node("Mod", "t three")], {"three": ints(3)}),
    "range": (
        [LENGTH, node("Squeeze", "t", "count"), node("Range", "zero count one")],
        {"zero": np.int64(0), "one": np.int64(1)},
    ),
    "triangle": ([node("Trilu", "x")], {}),
    "gather-elements": (
        [node("ArgMax", "x", "at", axis=1), node("GatherElements", "x at", axis=1)],
        {},
    ),
    "layer-norm": ([node("LayerNormalization", "x g")], {"g": floats(1)}),
}


@pytest.mark.parametrize("name", STAY_OPEN)
def test_layers_are_right_for_any_length(name, tmp_path):
    nodes, constants = STAY_OPEN[name]
    original = with_a_head(nodes, [3, "length"], **constants)
    proto, _ = export(original, tmp_path)
    assert dimensions(proto.graph.input[0]) == ["batch", 3, "length"]
    for batch, length in ((1, 1), (3, 3), (2, 2), (2, 70)):
        feed = {"x": floats(batch, 3, length), "side": floats(batch, 2)}
        assert_same(in_onnx_runtime(proto, feed), run(original, feed), atol=1e-4)


def window(op_type, size, stride, **attributes):
    inputs = "x w" if op_type == "Conv" else "x"
    attributes |= {"kernel_shape": [size] * 2, "strides": [stride] * 2}
    return [node(op_type, inputs, **attributes)], size


# The last item is the number of Pads that the export needs.
UPPER, LOWER, CEIL = {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"ceil_mode": 1}
PADDED_BY_REMAINDER = {
    "conv": (*window("Conv", 3, 2, **UPPER), 0),
    "conv-lower": (*window("Conv", 4, 3, **LOWER), 0),
    "conv-pointwise": (*window("Conv", 1, 3, **UPPER), 0),
    "conv-dilated": (*window("Conv", 3, 2, dilations=[2, 2], **UPPER), 1),
    "conv-with-gaps": (*window("Conv", 2, 3, **UPPER), 1),
    "max": (*window("MaxPool", 2, 2, **UPPER), 0),
    "max-ceil": (*window("MaxPool", 3, 2, **CEIL), 0),
    "max-ceil-dropping": (*window("MaxPool", 2, 2, pads=[1] * 4, **CEIL), 1),
    "average": (*window("AveragePool", 3, 2, **LOWER), 0),
    "average-counting": (*window("AveragePool", 3, 2, count_include_pad=1, **UPPER), 0),
    "average-with-gaps": (*window("AveragePool", 2, 3, **UPPER), 2),
    "average-ceil": (*window("AveragePool", 3, 2, pads=[1] * 4, **CEIL), 0),
    "average-ceil-counting": (
        *window("AveragePool", 3, 2, pads=[1] * 4, count_include_pad=1, **CEIL),
        1,
    ),
    "average-ceil-dropping": (
        *window("AveragePool", 3, 3, pads=[1] * 4, count_include_pad=1, **CEIL),
        4,
    ),
}


@pytest.mark.parametrize("name", PADDED_BY_REMAINDER)
def test_padding_that_depends_on_a_remainder_is_right_for_any_size(name, tmp_path):
    nodes, size, pads = PADDED_BY_REMAINDER[name]
    original = with_a_head(nodes, [2, "height", "width"], w=floats(2, 2, size, size))
    proto, _ = export(original, tmp_path)
    assert dimensions(proto.graph.input[0]) == ["batch", 2, "height", "width"]
    assert kinds(proto)["Pad"] == pads
    for height, width in ((6, 7), (8, 9), (10, 11), (3, 12), (5, 4)):
        feed = {"x": floats(2, 2, height, width) - 3, "side": floats(2, 2)}
        expected = run(original, feed)
        assert_same(in_onnx_runtime(proto, feed), expected, atol=1e-4)
        assert_same(run(proto, feed), expected, atol=1e-4)


MUST_BE_FIXED = {
    "last-four": (
        [node("Slice", "x a b c", name="odd")],
        {"a": ints(-4), "b": ints(2**62), "c": ints(3)},
    ),
    "first-many": (
        [node("Slice", "x a b c", name="odd")],
        {"a": ints(0), "b": ints(30_000), "c": ints(3)},
    ),
    "divided-by-width": (
        [
            node("Shape", "x", "width", start=3),
            node("Cast", "width", "count", to=onnx.TensorProto.FLOAT),
            node("Div", "x count", name="odd"),
        ],
        {},
    ),
}


@pytest.mark.parametrize("name", MUST_BE_FIXED)
def test_a_dimension_that_cannot_stay_open_is_fixed_with_a_notice(name, tmp_path, caplog):
    nodes, constants = MUST_BE_FIXED[name]
    original = with_a_head(nodes, [2, "height", "width"], **constants)
    trainer = falconet.Trainer(original, loss="mse", train=["head"])
    trainer.predict({"x": floats(1, 2, 5, 9), "side": floats(1, 2)})
    trainer.export_onnx(tmp_path / "exported.onnx")
    assert "'width' fixed at 9, since what layer 'odd' does" in caplog.text
    proto = onnx.load(tmp_path / "exported.onnx")
    assert dimensions(proto.graph.input[0]) == ["batch", 2, "height", 9]
    feed = {"x": floats(3, 2, 6, 9), "side": floats(3, 2)}
    assert_same(in_onnx_runtime(proto, feed), run(original, feed), atol=1e-4)


def test_dimensions_that_must_be_equal_get_one_name(tmp_path):
    inputs = [declared(name, np.float32, [None, None, 2]) for name in ("x", "z")]
    source = model_of(
        [node("Add", "x z", "s"), node("MatMul", "s head")], inputs, head=floats(2, 2)
    )
    proto, _ = export(source, tmp_path)
    assert [dimensions(port) for port in proto.graph.input] == [["batch", "x_1", 2]] * 2
