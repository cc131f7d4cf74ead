"""The names of open dimensions, and the American spellings of the API's own names."""

import dataclasses
import pickle

import numpy as np
import pytest
from onnx import parser

import falconet

HALF_STEPS = falconet.Quantization((0.5,), (1,))


def test_open_dimensions_have_the_files_names():
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[batch, ?, 2] x, float[width] k) => (float[batch, time, 2] y)
        <float[2] k = {1, 2}> {
            t = Mul(x, k)
            y = Neg(t)
        }"""
    model = falconet.Model(parser.parse_model(text).SerializeToString()).with_outputs("t")
    session = falconet.Session(model)
    assert [info.dimension_names for info in session.inputs] == [("batch", "", "")]
    assert [info.dimension_names for info in session.outputs] == [
        ("batch", "time", ""),
        ("batch", "", ""),
    ]
    assert model.optional_inputs[0].dimension_names == ("width",)
    assert pickle.loads(pickle.dumps(model.inputs[0])).dimension_names == ("batch", "", "")


def test_dimension_names_leave_released_uses_of_tensor_info_alone():
    fields = "x", (-1, 3), np.dtype("f4"), None
    plain, named = falconet.TensorInfo(*fields), falconet.TensorInfo(*fields, ("n", ""))
    assert (plain.dimension_names, named.dimension_names) == (("", ""), ("n", ""))
    assert (named, hash(named), dataclasses.astuple(named)) == (plain, hash(plain), fields)
    assert dataclasses.replace(named, name="y").name == "y"


def test_functions_and_tensor_info():
    info = falconet.TensorInfo("x", (2,), np.dtype("i1"), quantization=HALF_STEPS)
    assert info.quantization == info.quantisation == falconet.Quantisation((0.5,), (1,))
    assert falconet.quantize([1, 2], info).tolist() == [3, 5]
    assert falconet.dequantize(np.int8([3, 5]), info).tolist() == [1, 2]


def test_the_builder():
    b = falconet.Builder()
    x = b.input("x", np.int8, (1, 1, 2, 1), quantization=HALF_STEPS)
    two = b.weights(np.int8([5]), quantization=HALF_STEPS)
    doubled = b.dequantize(b.binary("mul", x, two, quantization=HALF_STEPS))
    wide = b.resize("linear", doubled, 1, 4, half_pixel_centers=False)
    b.output("y", b.quantize(wide, np.int8, quantization=HALF_STEPS))
    found = falconet.Session(b.build()).run([np.int8([1, 5]).reshape(1, 1, 2, 1)])
    assert found["y"].ravel().tolist() == [1, 5, 9, 9]


def test_the_trainer():
    def trained(**options):
        trainer = falconet.Trainer(falconet.make_mlp([2, 2]), **options)
        trainer.step(np.float32([[1, 2]]), [1])
        return trainer.parameter(trainer.parameters[0].name).tolist()

    assert trained(optimizer="adamw") == trained(optimiser="adamw") != trained()


def test_both_spellings_at_once_are_refused():
    b = falconet.Builder()
    x = b.input("x", np.float32, (1, 1, 1, 1))
    both = {"quantisation": HALF_STEPS, "quantization": HALF_STEPS}
    for call in (
        lambda: falconet.TensorInfo("x", (), np.dtype("i1"), **both),
        lambda: falconet.Trainer(falconet.make_mlp([2, 2]), optimiser="sgd", optimizer="sgd"),
        lambda: b.input("q", np.int8, (1,), **both),
        lambda: b.weights(np.int8([1]), **both),
        lambda: b.quantize(x, np.int8, **both),
        lambda: b.unary("neg", x, **both),
        lambda: b.resize("linear", x, 1, 1, half_pixel_centres=False, half_pixel_centers=False),
    ):
        with pytest.raises(TypeError, match="are the same argument"):
            call()
