"""A packed weight replaces the file's bytes, and nothing that a model could do before is lost."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tflite_graphs as tflite
from onnx_graphs import assert_same, floats, model, node, peer
from weighty_models import MODELS, SAME_SIZE

import falconet


def run(opened, x, **options):
    return falconet.Session(opened, **options).run([x])["y"]


def files_of(opened):
    """The model's own file and its external data, as a pickle carries them."""
    return opened.__reduce__()[1][:2]


@pytest.mark.parametrize("name", SAME_SIZE)
def test_weights_are_not_held_twice(name):
    proto, x = SAME_SIZE[name]()
    content = proto.SerializeToString()
    opened = falconet.Model(content, limits=falconet.Limits(memory=len(content) * 3 // 2))
    assert_same([run(opened, x)], [run(content, x, backend="reference")], atol=1e-3)


@pytest.mark.parametrize("isa", ["", "portable"])
@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_rebuilt_exactly(name, isa, monkeypatch):
    monkeypatch.setenv("FALCONET_ISA", isa)
    proto, x = MODELS[name]()
    content = proto.SerializeToString()
    opened = falconet.Model(content)
    session = falconet.Session(opened)
    first = session.run([x])["y"]
    for _ in range(2):
        assert files_of(opened) == (content, {})
    np.testing.assert_array_equal(session.run([x])["y"], first)


def test_another_instruction_set_or_backend_gets_the_weights_back(monkeypatch):
    proto, x = MODELS["conv"]()
    opened = falconet.Model(proto.SerializeToString())
    expected = peer(proto).run(None, {"x": x})
    assert_same([run(opened, x)], expected, atol=1e-3)
    assert_same([run(opened, x, backend="reference")], expected, atol=1e-3)
    assert_same([run(opened.with_outputs("y3"), x)], expected, atol=1e-3)
    monkeypatch.setenv("FALCONET_ISA", "portable")
    assert_same([run(opened, x)], expected, atol=1e-3)


@pytest.mark.parametrize("external", [False, True])
def test_overwriting_the_files_is_harmless(external, tmp_path):
    proto, x = MODELS["transpose"]()
    expected = peer(proto).run(None, {"x": x})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=external, location="data")
    saved = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    opened = falconet.Model(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"gone")
    assert_same([run(opened, x)], expected, atol=1e-3)
    assert files_of(opened) == (saved.pop("model.onnx"), saved)
    assert_same([run(pickle.loads(pickle.dumps(opened)), x)], expected, atol=1e-3)


def test_pickling_keeps_no_copy():
    proto, x = MODELS["matmul"]()
    content = proto.SerializeToString()
    opened = falconet.Model(content, limits=falconet.Limits(memory=len(content) * 5 // 2))
    run(opened, x)
    pickle.dumps(opened)
    # Its tensors take about as much as the weights, so a copy of those would leave it no room.
    rows = len(content) // (4 * (301 + 333 * 13))
    assert run(opened, floats(rows, 301)).shape == (rows, 333)


def test_a_limit_that_leaves_no_room_to_restore_the_file_is_an_error_and_no_more():
    proto, x = MODELS["matmul"]()
    content = proto.SerializeToString()
    opened = falconet.Model(content, limits=falconet.Limits(memory=len(content) * 3 // 2))
    expected = run(opened, x)
    with pytest.raises(falconet.Error, match="raise the limit 'memory'"):
        pickle.dumps(opened)
    np.testing.assert_array_equal(run(opened, x), expected)


def test_training_and_export_see_the_same_weights(tmp_path):
    proto, x = MODELS["transpose"]()
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = x.shape[1]
    fresh, used = (falconet.Model(proto.SerializeToString()) for _ in range(2))
    run(used, x)
    for name, opened in (("fresh", fresh), ("used", used)):
        trainer = falconet.Trainer(opened, freeze="w0")
        trainer.step(x, np.arange(3))
        trainer.export_onnx(tmp_path / f"{name}.onnx")
        trainer.save(tmp_path / f"{name}.checkpoint")
    for suffix in ("onnx", "checkpoint"):
        assert (tmp_path / f"used.{suffix}").read_bytes() == (
            tmp_path / f"fresh.{suffix}"
        ).read_bytes()


def test_a_table_that_is_both_gathered_and_packed():
    indices, table = np.array([0, 400, 998]), floats(999, 301)
    nodes = [node("Gather", "table x", "rows"), node("Gemm", "rows table", transB=1)]
    content = model(nodes, {"x": indices}, table=table).SerializeToString()
    opened = falconet.Model(content)
    for count in (3, 2, 1):
        assert_same([run(opened, indices[:count])], [table[indices[:count]] @ table.T], atol=1e-3)
    assert files_of(opened) == (content, {})


def test_external_tensors_that_overlap(tmp_path):
    data, x = floats(1100, 333), floats(3, 901)
    starts = {"a": 0, "b": 100, "c": 100}
    nodes = [node("MatMul", f"x {name}", f"y{name}") for name in starts]
    weights = {name: data[start : start + 901] for name, start in starts.items()}
    proto = model([*nodes, node("Sum", "ya yb yc")], {"x": x}, **weights)
    for tensor in proto.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, "data", starts[tensor.name] * 333 * 4)
        tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    (tmp_path / "data").write_bytes(data.tobytes())
    opened = falconet.Model(tmp_path / "model.onnx")
    assert_same([run(opened, x)], [x @ sum(weights.values())], atol=1e-3)
    assert files_of(opened)[1] == {"data": data.tobytes()}


def test_a_tflite_model():
    x, weights = tflite.floats(3, 301), tflite.floats(999, 301)
    layer = tflite.op(
        "FULLY_CONNECTED",
        [tflite.fed(x), tflite.constant(weights)],
        [tflite.Tensor(np.float32, (3, 999))],
    )
    content = tflite.model(tflite.graph(layer))
    opened = falconet.Model(content)
    for backend in ("cpu", "reference"):
        results = falconet.Session(opened, backend=backend).run([x])
        assert_same(list(results.values()), [x @ weights.T], atol=1e-3)
    assert files_of(opened) == (content, {})


def test_threads_pack_restore_and_pickle_at_once():
    proto, x = MODELS["transpose"]()
    content = proto.SerializeToString()
    opened = falconet.Model(content)
    expected = peer(proto).run(None, {"x": x})

    def work(i):
        if i % 3 == 2:
            assert files_of(opened) == (content, {})
        else:
            assert_same([run(opened, x, backend=["cpu", "reference"][i % 3])], expected, atol=1e-3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(18)))


PEAK = """
import re, sys, numpy as np, falconet
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
model = falconet.Model(sys.argv[1], weight_cache=sys.argv[2])
session = falconet.Session(model)
for rows in (1, 2, 3):
    session.run([np.ones((rows, 1024), np.float32)])
print(peak() - before)
"""


def peak_growth(path, cache=""):
    command = [sys.executable, "-c", PEAK, path, cache]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("cached", [False, True])
def test_the_process_holds_one_copy(cached, tmp_path):
    count, weights = 32, floats(1024, 1024) / 32
    names = ["x", *(f"h{i}" for i in range(1, count)), "y"]
    nodes = [node("MatMul", f"{names[i]} w{i}", names[i + 1]) for i in range(count)]
    proto = model(nodes, {"x": floats(1, 1024)}, **{f"w{i}": weights for i in range(count)})
    onnx.save(proto, tmp_path / "model.onnx")
    for _ in range(1 + cached):
        growth = peak_growth(tmp_path / "model.onnx", tmp_path / "cache" if cached else "")
        assert growth < 1.25 * count * weights.nbytes


def huge_layer(is_4_bit):
    """One layer with 96 MiB of weights."""
    x, words = floats(1, 1024), np.tile(floats(24, 1024), (1024, 1))
    if not is_4_bit:
        return model([node("Gemm", "x w", transB=1)], {"x": x}, w=words), x
    channels = 8 * len(words)
    sizes = {"K": 1024, "N": channels, "bits": 4, "block_size": 256}
    layer = node("MatMulNBits", "x w scales", domain="com.microsoft", **sizes)
    codes = words.view(np.uint8).reshape(channels, 4, 128)
    proto = model([layer], {"x": x}, w=codes, scales=floats(channels * 4))
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto, x


@pytest.mark.parametrize("is_4_bit", [False, True])
def test_one_huge_weight_is_dropped_while_it_is_packed(is_4_bit, tmp_path):
    proto, x = huge_layer(is_4_bit)
    content = proto.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(content)
    assert peak_growth(tmp_path / "model.onnx") < 1.3 * len(content)
    opened = falconet.Model(content)
    assert_same([run(opened, x)], peer(content).run(None, {"x": x}), atol=0.1)
    assert files_of(opened) == (content, {})
