"""How tensors and graphs are stored in a file, and files that are damaged."""

import contextlib
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import agree, assert_same, declared, floats, graph, model, node, refused, run

import falconet

X = {"x": floats(2, 300)}
DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()


def holding(tensor):
    """A model whose output is the tensor `w`."""
    proto = model([node("Identity", "w")], {})
    is_sparse = isinstance(tensor, onnx.SparseTensorProto)
    (proto.graph.sparse_initializer if is_sparse else proto.graph.initializer).append(tensor)
    return proto


def adding():
    return model([node("Add", "x w", "s"), node("Mul", "s v")], X, w=floats(300), v=floats(2, 1))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (7, 100)])
def test_raw_and_typed_data_agree(dtype, shape):
    w = np.asarray(np.random.default_rng(1).integers(-(2**62), 2**62, shape)).astype(np.int64)
    w = np.asarray(w % 2 if dtype == "bool" else floats(*shape) if "float" in dtype else w)
    w = w.astype(dtype)
    typed = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(w.dtype), shape, w.ravel())
    for tensor in (typed, numpy_helper.from_array(w, "w")):
        assert_same(run(holding(tensor), {}), [w], 0, 0)


@pytest.mark.parametrize("shift", range(4))
def test_weights_may_lie_at_any_alignment(shift):
    proto = adding()
    proto.producer_name = "p" * (1 + shift)
    agree(proto, X)


def test_floats_need_not_be_packed():
    tensor = TensorProto(name="w", dims=[2], data_type=TensorProto.FLOAT).SerializeToString()
    tensor += b"".join(b"\x25" + np.float32(v).tobytes() for v in (1.5, -2))
    body = graph([node("Neg", "w")]).SerializeToString() + field(5, tensor)
    data = field(7, body) + field(8, helper.make_opsetid("ai.onnx", 13).SerializeToString())
    assert_same(run(b"\x08\x08" + data, {}), [np.float32([-1.5, 2])])


def test_data_must_lie_in_the_field_for_its_type():
    for kind, data in (("INT32", {"float_data": [1]}), ("FLOAT", {"int32_data": [1]})):
        tensor = TensorProto(name="w", dims=[1], data_type=getattr(TensorProto, kind), **data)
        refused(holding(tensor), "isn't meant for")


def test_any_byte_but_zero_is_true():
    w = TensorProto(name="w", dims=[3], data_type=TensorProto.BOOL, raw_data=b"\x00\x02\xff")
    assert run(holding(w), {})[0].view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    ("kind", "low", "high"), [("INT4", -8, 8), ("UINT4", 0, 16), ("INT2", -2, 2)]
)
def test_narrow_integers_are_unpacked(kind, low, high, raw):
    numbers = np.random.default_rng(2).integers(low, high, 1001)
    w = helper.make_tensor("w", getattr(TensorProto, kind), [1001], numbers)
    proto = holding(numpy_helper.from_array(numpy_helper.to_array(w), "w") if raw else w)
    proto.graph.node[0].CopyFrom(node("Cast", "w", to=TensorProto.INT64))
    assert_same(run(proto, {}), [numbers])


def sparse(indices):
    values = numpy_helper.from_array(np.float32([5, 6]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [20, 30])


@pytest.mark.parametrize("indices", [[1, 62], [[0, 1], [2, 2]]])
def test_sparse_initialisers(indices):
    expected = np.zeros((20, 30), np.float32)
    expected[0, 1], expected[2, 2] = 5, 6
    assert_same(run(holding(sparse(indices)), {}), [expected])


@pytest.mark.parametrize("indices", [[1, 600], [-1, 2], [[0, 30], [1, 1]], [1, 2, 3]])
def test_bad_sparse_indices_are_refused(indices):
    refused(holding(sparse(indices)), "sparse")


def test_constant_nodes_in_every_form():
    values = {
        "value": numpy_helper.from_array(floats(2)),
        "value_int": 3,
        "value_ints": [1, 2],
        "value_float": 0.5,
        "value_floats": [1.5, 0.0],
    }
    nodes = [node("Constant", "", name, **{name: value}) for name, value in values.items()]
    agree(model(nodes, {}, " ".join(values)), {})


def test_an_initialiser_that_is_listed_as_an_input_is_a_constant():
    proto = adding()
    proto.graph.input.insert(0, declared("w", np.float32, [300]))
    assert [info.name for info in falconet.Model(proto.SerializeToString()).inputs] == ["x"]
    agree(proto, X)


def test_outputs_may_be_inputs_or_weights():
    agree(model([node("Identity", "x")], X, "y x w", w=floats(3)), X)


def test_nodes_may_come_in_any_order():
    count = 20_000
    nodes = [node("Identity", f"v{i}", f"v{i + 1}") for i in reversed(range(count))]
    branch = graph([node("Neg", f"v{count}", "t")], outputs="t")
    nodes = [
        node("If", "p", then_branch=branch, else_branch=branch),
        *nodes,
        node("Abs", "x", "v0"),
    ]
    assert_same(run(model(nodes, X, p=True), X), [-np.abs(X["x"])])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x b", "y"), node("Neg", "y", "b")], "depends on its own output"),
        ([node("Neg", "x"), node("Abs", "x")], "'y' is defined twice"),
        ([node("Add", "x ghost", name="adder")], "'adder'.*'ghost'"),
        ([node("Neg", "x", "z")], "'y' is used, but"),
        ([node("Constant", "", value_string="a")], "string"),
        ([node("If", "x")], "'then_branch' must be a graph"),
    ],
)
def test_contradictory_graphs_are_refused(nodes, message):
    refused(model(nodes, X), message)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("Add", "x"), "Add 'y'.*missing"),
        (node("Neg", "x", "z y"), "can't give an output"),
        (node("Concat", "x x"), "'axis' is missing"),
        (node("Flatten", "x", axis=1.0), "'axis' must be one integer"),
        (node("Gelu", "x", approximate="fast"), "'fast'.*none, tanh"),
        (node("Cast", "x", to=TensorProto.FLOAT8E5M2), "float8e5m2"),
        (node("Cast", "x", to=TensorProto.INT4), "int4"),
    ],
)
def test_bad_nodes_are_named(bad, message):
    refused(model([bad], X), message, X)


def test_all_unsupported_operators_are_listed_at_once():
    branch = graph([node("Inner", "x", "t")], outputs="t")
    nodes = [
        node("Frobnicate", "x words", "a", domain="com.example"),
        node("StringConcat", "a a", "b"),
        node("If", "b", then_branch=branch, else_branch=branch),
    ]
    proto = model(nodes, X, words=np.array(["a"], object))
    assert refused(proto, "Inner.*StringConcat.*com.example.Frobnicate").kind == "unsupported"


@pytest.mark.parametrize(
    "proto",
    [
        model([node("Frobnicate", "x", domain="com.example")], X),
        model([node("Neg", "x")], X, words=np.array(["a"], object)),
        model([node("Add", "x x")], X, opset=6),
    ],
    ids=["operator", "tensor", "opset"],
)
def test_an_unsupported_model_may_be_opened_but_never_run(proto, tmp_path):
    onnx.save(proto, tmp_path / "m.onnx")
    expected = refused(tmp_path / "m.onnx", ".")
    opened = falconet.Model(tmp_path / "m.onnx", allow_unsupported=True)
    assert [info.name for info in opened.inputs + opened.outputs] == ["x", "y"]
    for use in (falconet.Session, falconet.Trainer, lambda m: m.with_outputs("x")):
        with pytest.raises(falconet.Error) as caught:
            use(opened)
        assert (caught.value.kind, str(caught.value)) == ("unsupported", str(expected))


def test_unsupported_types_are_named():
    refused(holding(numpy_helper.from_array(np.array(["a"], object), "w")), "'w'.*string")
    proto = adding()
    proto.graph.input.append(helper.make_tensor_sequence_value_info("l", TensorProto.FLOAT, None))
    refused(proto, "input 'l'.*sequence")


def test_a_newer_opset_is_tried_and_one_before_7_only_where_it_meant_the_same(doubts):
    assert_same(run(model([node("Add", "x x")], X, opset=99), X), [X["x"] * 2])
    assert len(doubts.take()) == 1
    assert_same(run(model([node("Neg", "x")], X, opset=6), X), [-X["x"]])
    refused(model([node("Add", "x x")], X, opset=6), "opset 6 is too old")


@pytest.mark.parametrize("dims", [[301], [299], [-300], [2**40, 2**40], [1] * 40 + [300]])
def test_a_shape_must_suit_its_data(dims):
    proto = adding()
    proto.graph.initializer[0].dims[:] = dims
    refused(proto, "tensor 'w'")


def test_nesting_is_bounded():
    body = b""
    for _ in range(2000):
        body = field(1, field(4, b"If") + field(5, field(6, body)))
    assert refused(b"\x08\x08" + field(7, body), "nested").kind == "limit"


@pytest.fixture
def external(tmp_path):
    """Saves a model whose `w` is external, with these entries, and gives its path."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    for path in ("model/data/w.bin", "outside.bin"):
        (tmp_path / path).write_bytes(b"pad" + floats(300).tobytes())

    def save(**entries):
        proto = adding()
        w = proto.graph.initializer[0]
        w.ClearField("raw_data")
        w.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": "data/w.bin", "offset": 3} | entries).items():
            w.external_data.add(key=key, value=str(value))
        path = tmp_path / "model" / "m.onnx"
        path.write_bytes(proto.SerializeToString())
        return path

    return save


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch, one_file):
    onnx.save(
        adding(),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
    )
    monkeypatch.chdir(tmp_path)
    agree("m.onnx", X)
    refused((tmp_path / "m.onnx").read_bytes(), "open the model by its path")


@pytest.mark.parametrize("location", ["data/w.bin", "data\\w.bin", "./data/../data/w.bin"])
def test_external_data_is_read_once_and_for_all(external, location):
    path = external(location=location)
    session = falconet.Session(path)
    (path.parent / "data" / "w.bin").write_bytes(b"")
    assert_same(session.run(X).values(), run(adding(), X))


def test_external_data_may_not_leave_the_folder(external, tmp_path):
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "model" / "up").symlink_to(tmp_path)
    links = "link.bin", "up/outside.bin"
    for location in ("../outside.bin", "..\\outside.bin", tmp_path / "outside.bin", *links):
        refused(external(location=location), "leads out of the model's folder")
    refused(external(location="absent/../link.bin"), "can't read")


@pytest.fixture
def cached(external, tmp_path):
    """Lays the model out as Hugging Face's cache does, and gives the link to it."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (tmp_path / "model" / "data" / "w.bin").rename(blobs / "b2")
    for name, target in {"m.onnx": "blobs/b1", "m.data": "blobs/b2", "far": "outside.bin"}.items():
        (snapshot / name).symlink_to(f"../../{target}")

    def save(location):
        external(location=location).rename(blobs / "b1")
        return snapshot / "m.onnx"

    return save


@pytest.mark.parametrize("location", ["m.data", "b2"])
def test_external_data_may_lie_beside_the_file_that_a_link_leads_to(cached, location):
    opened = falconet.Model(cached(location))
    for each in (opened, pickle.loads(pickle.dumps(opened))):
        assert_same(falconet.Session(each).run(X).values(), run(adding(), X))


def test_a_linked_model_opens_no_other_way_out(cached, tmp_path):
    (tmp_path / "blobs" / "away").symlink_to(tmp_path / "outside.bin")
    direct = "../../outside.bin", "../../blobs/b2", tmp_path / "blobs" / "b2"
    for location in ("far", "away", *direct):
        refused(cached(location), "leads out of the model's folder")
    link = cached("m.data")
    link.unlink()
    link.write_bytes((tmp_path / "blobs" / "b1").read_bytes())
    refused(link, "leads out of the model's folder")


def test_external_data_that_was_never_fetched(external):
    path = external()
    (path.parent / "data" / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n" * 9)
    refused(path, "git lfs pull")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "absent.bin"),
        ({"location": "data"}, "can't read"),
        ({"offset": 4}, "cut short"),
        ({"offset": 2**64 - 1}, "cut short"),
        ({"offset": -1}, "offset '-1'"),
        ({"length": 8}, "takes 1200 bytes"),
    ],
)
def test_bad_external_data_is_refused(external, entries, message):
    refused(external(**entries), f"tensor 'w'.*{message}")


def varied_file():
    branch = graph([node("Slice", "s a b", "t")], outputs="t", a=[0], b=[1])
    nodes = [
        node("Add", "x w", "s"),
        node("If", "p", "u", then_branch=branch, else_branch=branch),
        node("Transpose", "u", "v", perm=[1, 0]),
        node("Einsum", "v u", "e", equation="ab,bc->ac"),
        node("Reshape", "e shape"),
    ]
    return model(nodes, {"x": floats(2, 3)}, w=floats(3), p=True, shape=[-1]).SerializeToString()


def test_every_truncation_is_refused():
    data = varied_file()
    for size in range(len(data)):
        refused(data[:size], ".")


def test_a_changed_byte_gives_a_result_or_an_error(doubts):
    data = varied_file()
    rng = np.random.default_rng(3)
    ran = 0
    for position in range(len(data)):
        for value in (0, 255, data[position] ^ 1, rng.integers(256)):
            changed = data[:position] + bytes([value]) + data[position + 1 :]
            with contextlib.suppress(falconet.Error):
                run(changed, [floats(2, 3)])
                ran += 1
    assert 0 < ran < 4 * len(data)
    assert doubts.take()
