"""Builder.add, against ONNX Runtime on a file that holds the same operator."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import falconet

sys.path.append(str(Path(__file__).parents[1] / "formats"))
import onnx_graphs as onnx
from onnx_graphs import floats

# The operator, its inputs (None if left out), its attributes and the number of its outputs.
CASES = [
    ("Conv", [floats(2, 3, 7, 7), floats(4, 3, 3, 3)], {"pads": [1, 0, 1, 0], "group": 1}, 1),
    ("Einsum", [floats(2, 3), floats(3, 4)], {"equation": "ij,jk->ki"}, 1),
    ("Clip", [floats(5), None, np.array(0.25, "f")], {}, 1),
    ("Cast", [floats(5) * 9], {"to": 6}, 1),
    ("Identity", [floats(2)], {}, 1),
    ("LayerNormalization", [floats(2, 6), floats(6)], {"epsilon": 0.5}, 3),
    ("TopK", [floats(3, 6), np.int64([2])], {"largest": 0}, 2),
    ("NonZero", [np.float32([[0, 1], [2, 0]])], {}, 1),
    ("Reshape", [floats(2, 6), np.int64([3, 2, 2])], {}, 1),
    ("Unsqueeze", [floats(2, 6), np.int64([3, 0])], {}, 1),
    ("ConstantOfShape", [np.int64([2, 3])], {"value": np.int32([7])}, 1),
    ("Range", [np.array(1), np.array(9), np.array(3)], {}, 1),
    ("QuantizeLinear", [floats(6), np.array(0.1, "f"), np.array(3, "b")], {}, 1),
    ("RNN", [floats(3, 1, 2), floats(1, 2, 2), floats(1, 2, 2, seed=1)], {"hidden_size": 2}, 2),
    ("com.microsoft.BiasGelu", [floats(2, 4), floats(4)], {}, 1),
    ("ai.onnx.ml.Scaler", [floats(3, 2)], {"offset": [1.0, 2.0], "scale": [0.5, 2.0]}, 1),
]


def expected_of(op_type, inputs, attributes, count):
    domain, _, name = op_type.rpartition(".")
    names = ["_" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    outputs = " ".join(f"y{i}" for i in range(count))
    given = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
    }
    proto = onnx.model(
        [onnx.node(name, " ".join(names), outputs, domain=domain, **given)], feed, outputs
    )
    if domain:
        proto.opset_import.add(domain=domain, version=1)
    return onnx.peer(proto).run(None, feed)


@pytest.mark.parametrize("operands", ["weights", "inputs", "open"])
@pytest.mark.parametrize(("op_type", "inputs", "attributes", "count"), CASES)
def test_operators(op_type, inputs, attributes, count, operands):
    builder = falconet.Builder()
    symbols, feed = list(inputs), []
    for i, x in enumerate(inputs):
        if x is None or (operands == "weights" and i > 0):
            continue
        is_open = operands == "open" and i == 0 and x.dtype == np.float32
        symbols[i] = builder.input(f"x{i}", x.dtype, (-1, *x.shape[1:]) if is_open else x.shape)
        feed.append(x)
    expected = expected_of(op_type, inputs, attributes, count)
    for i, y in enumerate(builder.add_many(op_type, symbols, attributes, count)):
        info = builder.info(y)
        assert info.dtype == expected[i].dtype
        assert all(a in (-1, b) for a, b in zip(info.shape, expected[i].shape, strict=True))
        builder.output(f"y{i}", y)
    model = pickle.loads(pickle.dumps(builder.build()))
    onnx.assert_same(falconet.Session(model).run(feed).values(), expected)


def test_shapes_follow_through_constants_and_names():
    builder = falconet.Builder()
    x = builder.input("x", "float32", [2, 3, 4])
    rest = builder.add("Constant", [], {"value_ints": [-1]})
    shape = builder.add("Concat", [builder.add("Shape", [x], {"end": 1}), rest], {"axis": 0})
    assert builder.info(builder.add("Reshape", [x, shape])).shape == (2, 12)
    rows = builder.add("Transpose", [builder.input("z", "int32", ["n", 5])])
    assert builder.info(rows).dimension_names == ("", "n")
    assert [builder.extent(rows, axis) for axis in (0, -1)] == [5, -1]


def test_an_older_opset_and_a_whole_number_for_a_real():
    builder = falconet.Builder()
    x = builder.input("x", "float32", [3])
    builder.output("y", builder.add("Clip", [x], {"min": 0, "max": 2}, opset=10))
    assert falconet.Session(builder.build()).run([np.float32([-1, 1, 5])])["y"].tolist() == [
        0,
        1,
        2,
    ]


def test_quantised_operands_are_dequantised():
    builder = falconet.Builder()
    x = builder.input("x", "int8", [2], falconet.Quantisation((0.5,), (1,)))
    builder.output("y", builder.add("Neg", [x]))
    assert falconet.Session(builder.build()).run([np.int8([2, -3])])["y"].tolist() == [-0.5, 2]


def test_declared_types_serve_where_the_operator_cannot_be_tried():
    builder = falconet.Builder()
    operands = [builder.input("x", "float32", [9]), builder.input("sizes", "int64", [2])]
    with pytest.raises(falconet.Error, match="give its results' `dtypes`"):
        builder.add_many("Split", operands, {}, 2)
    feed = [floats(9), np.int64([4, 5])]
    head, _ = builder.add_many("Split", operands, {}, 2, dtypes=["f", "f"])
    builder.output("y", builder.add("Abs", [head]))  # Its operand has no known rank.
    np.testing.assert_array_equal(
        falconet.Session(builder.build()).run(feed)["y"], abs(feed[0][:4])
    )
    builder.output("z", builder.add_many("Split", operands, {}, 2, dtypes=["i", "i"])[0])
    with pytest.raises(falconet.Error, match="is float32, but is declared as int32"):
        falconet.Session(builder.build()).run(feed)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda b, x: b.add("Rleu", [x]), "Rleu 'Rleu_0': .*no such operator.*custom operator"),
        (lambda b, x: b.add("Elu", [x], {"alhpa": 1.0}, name="e"), "'e': .*no attribute 'alhpa'"),
        (lambda b, x: b.add("Softmax", [x], {"axis": 0.5}), "'axis' must be one integer"),
        (lambda b, x: b.add("Softmax", [x], {"axis": 2**70}), "doesn't fit"),
        (lambda b, x: b.add("Add", [x]), "missing|takes"),
        (lambda b, x: b.add("Gather", []), "missing"),
        (lambda b, x: b.add("MatMul", [x, floats(5, 5)]), "MatMul 'MatMul_0'"),
        (lambda b, x: b.add("Relu", [x], opset=3), "must be 7 to"),
        (lambda b, x: b.add("If", [x]), "takes a graph"),
        (lambda b, x: b.add("SequenceConstruct", [x]), "gives a sequence"),
        (lambda b, x: b.add_many("Relu", [x], {}, 2), "can't give an output at position 1"),
        (lambda b, x: b.add_many("Relu", [x], {}, 0), "can't have 0 outputs"),
    ],
)
def test_mistakes_are_refused_when_they_are_added(add, message):
    builder = falconet.Builder()
    x = builder.input("x", "float32", [2, 3])
    with pytest.raises(falconet.Error, match=message):
        add(builder, x)
    assert builder.info(builder.add("Relu", [x])).name == "Relu_0"
