"""How custom operators meet ONNX and TFLite files: their names, attributes and types."""

import contextlib
import struct

import numpy as np
import onnx_graphs as onnx
import pytest
import tflite_graphs as tflite
from flatbuffers import flexbuffers
from onnx import helper, numpy_helper
from onnx_graphs import floats

import falconet


@pytest.fixture
def layers(register):
    """The layers that the operator "Mine", which copies its input, has been called for."""
    seen = []
    register.callback("Mine", lambda xs, layer: seen.append(layer) or xs[0])
    return seen


def tflite_model(x, result=None, options=b"", name="Mine"):
    layer = tflite.op(name, [x], result or tflite.Tensor(name="y"), custom=options)
    return tflite.model(tflite.graph(layer))


def test_the_error_for_an_unknown_operator_gives_the_remedy():
    proto = onnx.model([onnx.node("Mine", "x", domain="a.b")], {"x": floats(1)})
    onnx.refused(proto, r"a\.b\.Mine .*custom operator.*--operators.*custom-operators\.md")
    content = tflite_model(tflite.fed(floats(1)))
    tflite.refused(content, r"Mine \(custom\).*custom operator.*custom-operators\.md")


def test_onnx_attributes(layers):
    given = {"i": 3, "f": 0.5, "s": "é", "b": b"\xff", "one": [4], "fs": [1.5, 2.0], "ss": ["a"]}
    table = np.int16([[1, 2], [3, 4]])
    node = onnx.node("Mine", "x", name="first", t=numpy_helper.from_array(table), **given)
    onnx.run(onnx.model([node], {"x": floats(1)}), [floats(1)])
    [layer] = layers
    assert not layer.attributes["t"].flags.writeable
    np.testing.assert_array_equal(layer.attributes.pop("t"), table, strict=True)
    assert layer == falconet.CustomLayer("first", given, b"", 1)
    node = onnx.node("Mine", "x", body=onnx.graph([], "a", "a"))
    onnx.refused(onnx.model([node], {"x": floats(1)}), "'body' is a graph")


def test_flexbuffers_options(layers):
    builder = flexbuffers.Builder()
    plain = {"big": 2**60 + 1, "f": 0.1, "s": "same", "ints": [1, -2], "mixed": [1, 0.5]}
    plain |= {"names": ["a", "b"], "none": []}
    with builder.Map():
        for key, value in (plain | {"on": True, "in": {"k": 2}, "odd": [1, "a"]}).items():
            builder.Key(key)
            builder.Add(value)
        builder.TypedVectorFromElements("typed", [0.5, 1.5])
        builder.FixedTypedVectorFromElements("fixed", [7, 8, 9])
        builder.Blob("blob", bytes(range(200)) * 50)
    options = bytes(builder.Finish())
    tflite.run(tflite_model(tflite.fed(floats(1)), options=options), [floats(1)])
    [layer] = layers
    assert layer.attributes.pop("blob").tobytes() == bytes(range(200)) * 50
    expected = plain | {"on": 1, "in.k": 2, "typed": [0.5, 1.5], "fixed": [7, 8, 9]}
    assert layer == falconet.CustomLayer("y", expected, options, 1)


@pytest.mark.parametrize("options", [b"", b"\1", struct.pack("<3if", 1, 2, 3, 0.5)])
def test_raw_options(layers, options):
    tflite.run(tflite_model(tflite.fed(floats(1)), options=options), [floats(1)])
    assert layers == [falconet.CustomLayer("y", {}, options, 1)]


def test_damaged_options_open_or_are_refused(layers):
    options = bytes(flexbuffers.Dumps({"a": {"b": [1, 2.5], "c": "text"}, "d": ["x"], "e": b"12"}))
    content = tflite_model(tflite.fed(floats(1)), options=options)
    start = content.index(options)
    for position in range(start, start + len(options)):
        for byte in (0, 1, 0x24, 0x28, 0xFF):
            with contextlib.suppress(falconet.Error):
                tflite.run(
                    content[:position] + bytes([byte]) + content[position + 1 :], [floats(1)]
                )
    assert len({repr(layer.attributes) for layer in layers}) > 20


@pytest.mark.parametrize("kind", ["composition", "callback"])
def test_quantised_tensors_are_real_numbers_within(register, kind):
    if kind == "callback":
        register.callback("Mine", lambda xs, _: np.abs(xs[0]))
    else:
        register.composition("Mine", lambda builder, xs, _: builder.unary("abs", xs[0]))
    x = tflite.fed(np.int8([[-7, 3, 13, 127]]), 0.5, 3, shapeSignature=[-1, 4])
    content = tflite_model(x, tflite.Tensor(np.int8, (1, 4), 0.25, -10))
    expected = np.int8([[10, -10, 10, 127]])
    feeds = [[x.example.repeat(batch, 0)] for batch in (1, 3, 2)]
    tflite.gives(content, feeds, [[expected.repeat(batch, 0)] for batch in (1, 3, 2)])


@pytest.mark.usefixtures("layers")
def test_a_type_that_the_tflite_file_does_not_declare():
    content = tflite_model(tflite.fed(floats(2)), tflite.Tensor(np.int32))
    tflite.refused(content, "result 0 as float32, but the file declares int32", [floats(2)])


def test_a_model_keeps_the_definition_that_it_was_opened_with(register):
    content = tflite_model(tflite.fed(floats(1)))
    models = []
    for factor in (2, 3):
        register.callback("Mine", lambda xs, _, factor=factor: xs[0] * factor)
        models.append(falconet.Model(content))
    falconet.unregister_operator("Mine")
    assert [falconet.Session(it).run([np.float32([1])])["y"].item() for it in models] == [2, 3]
    tflite.refused(content, "Mine")


def test_what_a_definition_replaces(register):
    x = np.float32([-1, 2])
    for name in ("Relu", "RELU", "com.microsoft.Gelu", "local.F", "MaxPoolingWithArgmax2D"):
        register.callback(name, lambda xs, _: xs[0] * 10)
    opsets = [helper.make_opsetid("", 18)]
    function = helper.make_function("local", "F", ["x"], ["y"], [onnx.node("Neg", "x")], opsets)

    def through_onnx(op_type, domain):
        proto = onnx.model([onnx.node(op_type, "x", domain=domain)], {"x": x}, functions=[function])
        return onnx.run(proto, [x])[0].tolist()

    def through_tflite(name):
        return tflite.run(tflite_model(tflite.fed(x), None, None, name), [x])[0].tolist()

    assert through_onnx("Relu", "") == through_tflite("RELU") == [0, 2]
    assert through_onnx("Gelu", "com.microsoft") == through_onnx("F", "local") == [-10, 20]
    assert through_tflite("Relu") == through_tflite("MaxPoolingWithArgmax2D") == [-10, 20]


def test_bad_registrations():
    with pytest.raises(falconet.Error, match="needs a name"):
        falconet.register_callback("", print)
    with pytest.raises(TypeError, match="`shapes` must be a function"):
        falconet.register_callback("Mine", print, (1, 2))
