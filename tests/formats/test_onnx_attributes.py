"""No attribute is dropped in silence, and those of old opsets mean what they meant then."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_graphs import BACKENDS, agree, assert_same, floats, graph, model, node, refused, run

import falconet

x = floats(2, 3, 4, 5)
X = {"x": x}


def test_an_unread_attribute_gives_each_session_one_notice(doubts):
    nodes = [node("Relu", "x", "a", name="first", leak=0.5), node("Relu", "a", leak=0.5)]
    shared = falconet.Model(model(nodes, X).SerializeToString())

    def use(session):
        for batch in (1, 2):
            session.run({"x": x[:batch]})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, [falconet.Session(shared) for _ in range(4)]))
    use(falconet.Session(shared.with_outputs("a")))
    notice = "the attribute 'leak' of Relu is ignored (first at node 'first')"
    assert [message.startswith(notice) for message in doubts.take()] == [True] * 5


def test_a_trainer_gives_the_notices_too(doubts):
    feed = {"x": floats(2, 3)}
    proto = model([node("MatMul", "x w", odd=1)], feed, opset=99, w=floats(3, 4))
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    trainer = falconet.Trainer(falconet.Model(proto.SerializeToString()))
    for _ in range(2):
        trainer.step([feed["x"]], np.array([0, 1]))
    opset, attribute = doubts.take()
    assert "opset 99" in opset
    assert "'odd' of MatMul" in attribute


def branch(**attributes):
    return graph([node("Neg", "x", "t", **attributes)], outputs="t")


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        (node("Identity", "x", odd=1), "'odd' of Identity"),
        (node("Constant", "", value_int=1, value_float=2.0), "'value_float' of Constant"),
        (node("If", "p", then_branch=branch(), else_branch=branch(), odd=1), "'odd' of If"),
        (node("If", "p", then_branch=branch(odd=1), else_branch=branch()), "'odd' of Neg"),
        (node("Relu", "x", consumed_inputs=[0]), "'consumed_inputs' of Relu"),
        (node("Clip", "x", min=0.0), "'min' of Clip"),
        (
            node("MaxPool", "x", kernel_shape=[2, 2], auto_pad="VALID", pads=[1, 1, 1, 1]),
            "'pads' of MaxPool",
        ),
    ],
)
def test_every_kind_of_node_is_watched(doubts, odd, named):
    run(model([odd], X, p=True), X)
    [notice] = doubts.take()
    assert named in notice


@pytest.mark.parametrize(
    ("domain", "newest"), [("", onnx.defs.onnx_opset_version()), ("com.microsoft", 1)]
)
def test_an_opset_newer_than_is_known_gives_a_notice(doubts, domain, newest):
    for version, count in ((newest, 0), (newest + 1, 1)):
        proto = model([node("Gelu", "x", domain=domain)], X)
        opsets = {"": 20, "never.used": 9, domain: version}
        del proto.opset_import[:]
        proto.opset_import.extend(helper.make_opsetid(*pair) for pair in opsets.items())
        run(proto, X)
        words = f"opset {version} of {domain or 'ai.onnx'}"
        assert [words in message for message in doubts.take()] == [True] * count


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 4)])
@pytest.mark.parametrize("across", [0, 1])
@pytest.mark.parametrize("variance", [0, 1])
def test_mean_variance_normalisation_before_opset_9(shape, across, variance):
    feed = {"x": floats(*shape) * 3 + 1}
    flags = {"across_channels": across, "normalize_variance": variance}
    agree(model([node("MeanVarianceNormalization", "x", **flags)], feed, opset=8), feed)


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        (node("Relu", "x", consumed_inputs=[0]), np.maximum(x, 0)),
        (node("Cast", "x", to="INT32"), x.astype(np.int32)),
        (node("Concat", "x x"), np.concatenate([x, x], 1)),
        (node("Reshape", "x", shape=[6, -1]), x.reshape(6, -1)),
        (node("Selu", "x"), 1.0507 * np.where(x > 0, x, 1.6732 * np.expm1(x))),
        (
            node("Pad", "x", paddings=[0, 0, 1, 2, 0, 0, 3, 0], value=7.0),
            np.pad(x, [(0, 0), (0, 0), (1, 3), (2, 0)], constant_values=7),
        ),
        (
            node("GlobalLpPool", "x", p=1.5),
            (abs(x) ** 1.5).sum((2, 3), keepdims=True) ** (1 / 1.5),
        ),
        (
            node("LpPool", "x", p=1.0, kernel_shape=[4, 5]),
            abs(x).sum((2, 3), keepdims=True),
        ),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_opset_1(old, expected):
    for backend in BACKENDS:
        assert_same(run(model([old], X, opset=1), X, backend), [expected], 5e-6, 1e-6)


def test_gemm_before_opset_7_broadcasts():
    feed, w, c = {"x": floats(2, 3)}, floats(3, 4), floats(4)
    proto = model([node("Gemm", "x w c", broadcast=1)], feed, opset=6, w=w, c=c)
    assert_same(run(proto, feed), [feed["x"] @ w + c])


def test_operators_whose_old_attributes_are_not_read_are_refused():
    old = {"broadcast", "is_test", "output_sequence", "width_scale"}
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if old & set(s.attributes)]
    assert len(schemas) > 20
    for schema in schemas:
        if schema.name != "Gemm":
            refused(model([node(schema.name, "x")], X, opset=schema.since_version), "too old")


def test_layer_normalisation_gives_its_statistics_in_the_stash_type():
    layer = node("LayerNormalization", "x s", "y mean", stash_type=TensorProto.BFLOAT16)
    mean = run(model([layer], X, "mean", s=floats(5)), X)
    assert_same(mean, [x.mean(-1, keepdims=True).astype(ml_dtypes.bfloat16)], 2**-7)
