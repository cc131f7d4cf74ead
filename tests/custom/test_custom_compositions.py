"""Custom operators that are made of other layers."""

import numpy as np
import onnx_graphs as onnx
import pytest
from onnx import helper
from onnx_graphs import floats

import falconet


def custom(inputs="x", outputs="y", **attributes):
    return onnx.node("Mine", inputs, outputs, domain="test", name="mine", **attributes)


def snake(builder, inputs, layer):
    alpha = layer.attributes.get("alpha", 1.0)
    wave = builder.add("Sin", [builder.binary("mul", inputs[0], alpha)])
    return builder.binary("add", inputs[0], builder.unary("square", wave))


@pytest.mark.parametrize("backend", onnx.BACKENDS)
def test_one_template_serves_every_shape(register, backend):
    register.composition("test.Mine", snake)
    proto = onnx.model([custom(alpha=0.5)], {"x": floats(1, 1)})
    session = falconet.Session(proto.SerializeToString(), backend=backend, fallback=False)
    for rows in range(2, 10):
        x = floats(rows, 20)
        np.testing.assert_allclose(session.run([x])["y"], x + np.sin(x / 2) ** 2, atol=1e-5)
    assert session.planning.compiled == 2


@pytest.mark.parametrize(
    ("read", "plans"),
    [(lambda b, x: b.info(x).shape[1], 5), (lambda b, x: b.extent(x, -1), 2)],
)
def test_reading_a_shape_plans_again_for_what_was_read(register, read, plans):
    register.composition("test.Mine", lambda b, xs, _: b.binary("mul", xs[0], read(b, xs[0])))
    session = falconet.Session(onnx.model([custom()], {"x": floats(1, 1)}).SerializeToString())
    for rows in range(2, 7):
        np.testing.assert_allclose(session.run([floats(rows, 9)])["y"], floats(rows, 9) * 9)
    assert session.planning.compiled == plans
    np.testing.assert_allclose(session.run([floats(3, 11)])["y"], floats(3, 11) * 11)


def test_a_shape_may_come_from_data_even_if_the_composition_catches_errors(register):
    def compose(builder, inputs, _):
        try:
            positions = builder.add("NonZero", [inputs[0]])
            return builder.add("Reshape", [inputs[0], inputs[1]]), positions
        except falconet.Error:
            return inputs

    register.composition("test.Mine", compose)
    feed = {"x": np.float32([0, 1, 0, 2, 3, 0]), "s": np.int64([2, 3])}
    session = falconet.Session(onnx.model([custom("x s", "y z")], feed, "y z").SerializeToString())
    for x, shape in [(feed["x"], (2, 3)), (1 - feed["x"], (3, 2)), (feed["x"], (6, 1))]:
        y, z = session.run([x, np.int64(shape)]).values()
        np.testing.assert_array_equal(y, x.reshape(shape))
        np.testing.assert_array_equal(z, np.nonzero(x))


def test_it_has_the_gradient_of_its_layers_and_exports_as_them(register, tmp_path):
    register.composition("test.Mine", snake)
    dense = onnx.node("MatMul", "x w", "h")
    spelt = [("Sin", "h", "s"), ("Mul", "s s", "q"), ("Add", "h q", "y")]
    x, w, targets = floats(8, 4), floats(4, 3), floats(8, 3)
    trainers = []
    for rest in [custom("h")], [onnx.node(*each) for each in spelt]:
        ports = [onnx.declared("x", "f", ["n", 4])], [onnx.declared("y", "f", ["n", 3])]
        graph = onnx.graph([dense, *rest], *ports, w=w)
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        trainers.append(falconet.Trainer(proto.SerializeToString(), loss="mse", learning_rate=0.1))
        trainers[-1].step(x, targets)
    assert np.abs(trainers[0].parameter("w") - w).max() > 0.01
    np.testing.assert_allclose(trainers[0].parameter("w"), trainers[1].parameter("w"), atol=1e-6)
    trainers[0].export_onnx(tmp_path / "out.onnx")
    [exported] = onnx.peer(str(tmp_path / "out.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(exported, trainers[0].predict(x), atol=1e-5)


def test_it_may_use_another_custom_operator_but_not_itself(register):
    register.callback("Twice", lambda xs, _: xs[0] * 2)
    register.composition("test.Mine", lambda b, xs, _: b.add("Twice", [b.add("Twice", xs)]))
    feed = {"x": floats(3)}
    np.testing.assert_array_equal(onnx.run(onnx.model([custom()], feed), feed)[0], feed["x"] * 4)
    register.composition("Twice", lambda b, xs, _: b.add("test.Mine", xs))
    onnx.refused(onnx.model([custom()], feed), "can't use its own operator", feed)


@pytest.mark.parametrize(
    ("compose", "message"),
    [
        (lambda b, xs, _: xs[5], r"IndexError: .*test_custom_compositions.py, line \d+"),
        (lambda b, xs, _: None, "returned None"),
        (lambda b, xs, _: xs * 2, "gave 2 results, but the layer has 1"),
        (lambda b, xs, _: b.reshape(xs[0], [7]), "reshape 'reshape_0'"),
        (lambda b, xs, _: b.input("z", "float32", [1]), "can't call `input`"),
        (lambda b, xs, _: b.build(), "can't call `build`"),
        (lambda b, xs, _: falconet.Builder().weights([1.0]), "another Builder"),
    ],
)
def test_a_fault_names_the_layer(register, compose, message):
    register.composition("test.Mine", compose)
    feed = {"x": floats(3)}
    error = onnx.refused(onnx.model([custom()], feed), message, feed)
    assert "Mine 'mine' on float32[3]: the custom operator's composition" in str(error)


def test_a_builder_that_is_kept_refuses_later_calls(register):
    kept = []
    register.composition("test.Mine", lambda b, xs, _: kept.append((b, xs[0])) or xs)
    feed = {"x": floats(3)}
    onnx.run(onnx.model([custom()], feed), feed)
    builder, x = kept[0]
    for use in (lambda: builder.info(x), lambda: builder.unary("abs", x)):
        with pytest.raises(falconet.Error, match="after it returns"):
            use()
