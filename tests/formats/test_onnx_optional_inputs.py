"""Inputs that have a default value in the file."""

import pickle

import numpy as np
import onnx
import pytest
from onnx_graphs import agree, assert_same, declared, floats, model, node, peer

import falconet
from falconet.compat import onnxruntime as stand_in

x, w, b = floats(2, 3), floats(3, 4), floats(4)
other_w, other_b = floats(3, 4, seed=1), floats(4, seed=1)
FEEDS = [
    {"x": x},
    {"x": x, "w": other_w},
    {"b": other_b, "x": x},
    {"x": x, "w": floats(3, 4, seed=2), "b": other_b},
    {"x": x[:1]},
]


def dense():
    proto = model([node("MatMul", "x w", "p"), node("Add", "p b")], {"x": x}, w=w, b=b)
    proto.graph.input.insert(0, declared("w", np.float32, [3, "width"]))
    proto.graph.input.append(declared("b", np.float32, [4]))
    return proto


def names(infos):
    return [info.name for info in infos]


def test_a_run_may_give_any_of_them():
    agree(dense(), *FEEDS, *FEEDS)


def test_one_may_decide_a_shape():
    proto = model([node("Reshape", "x shape")], {"x": x}, shape=np.array([6]))
    proto.graph.input.append(declared("shape", np.int64, [None]))
    agree(proto, {"x": x}, {"x": x, "shape": np.array([3, 2])}, {"x": x, "shape": np.array([1, 6])})


def test_they_are_constants_unless_they_are_fed():
    content = dense().SerializeToString()
    plain = falconet.Model(content)
    assert names(plain.inputs) == ["x"]
    assert [(i.name, i.shape) for i in plain.optional_inputs] == [("w", (3, -1)), ("b", (4,))]
    fed = pickle.loads(pickle.dumps(falconet.Model(content, fed_inputs=["b", "w"])))
    assert names(fed.inputs) == ["x", "b", "w"]
    assert_same(falconet.Session(fed).run([x, other_b, other_w]).values(), [x @ other_w + other_b])
    partly = falconet.Session(falconet.Model(content, fed_inputs="b"))
    assert_same(partly.run({"x": x, "b": b, "w": other_w}).values(), [x @ other_w + b])


@pytest.mark.parametrize(
    ("fed", "message"), [(["x"], "'x' is to be fed.*'w', 'b'"), (["w", "w"], "twice")]
)
def test_wrong_names_are_refused(fed, message):
    with pytest.raises(falconet.Error, match=message):
        falconet.Model(dense().SerializeToString(), fed_inputs=fed)


def test_a_fed_one_is_checked_and_stands_for_no_other():
    session = falconet.Session(dense().SerializeToString())
    with pytest.raises(falconet.Error, match=r"'b' has the shape \[5\]"):
        session.run({"x": x, "b": floats(5)})
    with pytest.raises(falconet.Error, match=r"nothing was given for the inputs \['x'\]"):
        session.run({"w": w})


def test_weights_that_old_files_had_to_list_are_not_optional():
    proto = dense()
    proto.ir_version = 3
    assert falconet.Model(proto.SerializeToString()).optional_inputs == []


def test_with_external_data_further_outputs_and_pickling(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    session = falconet.Session(falconet.Model(tmp_path / "m.onnx").with_outputs("p"))
    for path in tmp_path.iterdir():
        path.unlink()
    assert session.prepare({"x": (5, 3), "w": (3, 4)})["p"].shape == (5, 4)
    assert session.profile(FEEDS[1], runs=1).steps
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert_same(each.run(FEEDS[1]).values(), [x @ other_w + b, x @ other_w])


def test_state_is_never_split_between_runs_that_feed_different_ones():
    proto = model([node("Add", "total step")], {}, step=np.float32([1]))
    proto.graph.input.extend(declared(name, np.float32, [1]) for name in ("total", "step"))
    session = falconet.Session(proto.SerializeToString(), state={"total": "y"})
    assert [session.run({"step": [step]})["y"].item() for step in (5, 7)] == [5, 12]
    with pytest.raises(falconet.Error, match="give the same ones"):
        session.run({})
    session.reset()
    assert [session.run({})["y"].item() for _ in range(2)] == [1, 2]
    session.reset()
    assert session.run({"step": [3]})["y"].item() == 3


def test_the_stand_in_for_onnx_runtime():
    def described(session):
        return [(i.name, i.type, i.shape) for i in session.get_overridable_initializers()]

    ours, theirs = stand_in.InferenceSession(dense().SerializeToString()), peer(dense())
    assert described(ours) == described(theirs)
    assert names(ours.get_inputs()) == ["x"]
    for feed in FEEDS:
        assert_same(ours.run(None, feed), theirs.run(None, feed))
