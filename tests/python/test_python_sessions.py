"""Opening models, state, threads, pickles and forks."""

import logging
import multiprocessing
import os
import pickle
import platform
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import falconet
import falconet.onnx_backend

DEMO = Path(__file__).parents[2] / "examples" / "fashion" / "model.onnx"
IMAGES = np.random.default_rng(0).random((8, 1, 28, 28), np.float32)


def scores(model, **options):
    return falconet.Session(model, **options).run([IMAGES])["scores"]


def counter(**options):
    builder = falconet.Builder()
    total, x = builder.input("total", "int64", [1]), builder.input("x", "int64", [1])
    builder.output("next", builder.binary("add", total, x))
    return falconet.Session(builder.build(), state={"total": "next"}, **options)


def count(session):
    return int(session.run([[1]])["next"][0])


def test_every_source_of_a_model(tmp_path):
    content = DEMO.read_bytes()
    odd = Path(shutil.copy(DEMO, tmp_path / "mod\u00e8le \udcff.bin"))
    sources = [str(DEMO), odd, content, bytearray(content), memoryview(content)]
    expected = scores(falconet.Model(DEMO))
    for source in sources:
        np.testing.assert_array_equal(scores(source), expected)


@pytest.mark.parametrize(
    ("source", "options", "kind", "message"),
    [
        ("absent.onnx", {}, "io", "absent.onnx"),
        (b"", {}, "invalid_model", "empty"),
        (DEMO.read_bytes()[:999], {}, "invalid_model", "ONNX"),
        (onnx.ModelProto(), {}, "invalid_argument", "SerializeToString"),
        (DEMO, {"backend": "abacus"}, "invalid_argument", "abacus"),
        (DEMO, {"precision": "fp8"}, "invalid_argument", "fp32 or fp16"),
        (DEMO, {"threads": -1}, "invalid_argument", "threads"),
        (DEMO, {"state": {"h": "scores"}}, "invalid_argument", "'h'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_have_a_kind_and_can_be_pickled(source, options, kind, message):
    with pytest.raises(falconet.Error, match=message) as caught:
        falconet.Session(source, **options)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, str(copy)) == (kind, str(caught.value))


@pytest.mark.parametrize("option", [{"backend": ["cpu"]}, {"threads": None}, {"precision": 16}])
def test_an_option_of_the_wrong_type_is_shown(option):
    [(name, value)] = option.items()
    with pytest.raises(TypeError) as caught:
        falconet.Session(DEMO, **option)
    assert f"{name}={value!r}" in str(caught.value)


def test_precision_is_the_one_in_effect():
    assert falconet.Session(DEMO).precision == "fp32"
    assert falconet.Session(DEMO, backend="reference", precision="fp16").precision == "fp32"
    session = pickle.loads(pickle.dumps(falconet.Session(DEMO, precision="fp16")))
    assert session.precision == "fp32" or platform.machine() == "aarch64"
    tolerance = {"fp32": 0, "fp16": 0.02}[session.precision]
    np.testing.assert_allclose(session.run([IMAGES])["scores"], scores(DEMO), 0, tolerance)


def test_state_lasts_until_reset_and_prepare_leaves_it_alone():
    session = counter()
    assert [info.name for info in session.inputs] == ["x"]
    assert [count(session), count(session)] == [1, 2]
    assert session.prepare()["next"].shape == (1,)
    session.prepare({"x": np.int64([5])})
    assert count(session) == 3
    session.reset()
    assert count(session) == 1
    with pytest.raises(falconet.Error, match="is state"):
        session.run({"x": [1], "total": [0]})


def test_prepare_needs_open_dimensions():
    session = falconet.Session(DEMO)
    for shapes in (None, [(None, 1, 28, 28)], [("batch", 1, 28, 28)]):
        with pytest.raises(falconet.Error, match="give every dimension"):
            session.prepare(shapes)
    assert session.prepare([(3, 1, 28, 28)])["scores"].shape == (3, 10)


def test_notices_go_to_logging_and_are_never_printed(caplog, capfd):
    builder = falconet.Builder()
    x = builder.input("x", "int64", [1, 4, 1])
    builder.output("y", builder.conv(x, np.ones((1, 2, 1), np.int64), name="rare"))
    with caplog.at_level(logging.WARNING, "falconet"):
        falconet.Session(builder.build()).run([np.ones((1, 4, 1), np.int64)])
    assert "rare" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_calls_on_one_session_take_turns():
    session = counter()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(count, [session] * 2000)) == list(range(1, 2001))


def test_sessions_of_one_model_run_side_by_side():
    model = falconet.Model(DEMO)
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(scores, [model] * 8):
            np.testing.assert_array_equal(y, scores(model))


def test_sessions_share_one_pool_of_threads():
    model, before = falconet.Model(DEMO), len(os.listdir("/proc/self/task"))
    cores = falconet.Session(model).threads
    sessions = [falconet.Session(model) for _ in range(2 * cores + 2)]
    for session in sessions:
        session.run([IMAGES.repeat(8, 0)])
    assert len(os.listdir("/proc/self/task")) - before < cores


def test_a_run_releases_the_gil():
    session, go, ran = falconet.Session(DEMO), threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    # The other thread can now run only where this one gives the GIL up.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        runs = (session.run([IMAGES]) and ran.is_set() for _ in range(2000))
        assert any(runs)
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("external", [False, True])
def test_a_pickled_model_needs_none_of_its_files(tmp_path, external):
    path = tmp_path / "gone" / "model.onnx"
    (path.parent / "data").mkdir(parents=True)
    onnx.save(onnx.load(DEMO), path, save_as_external_data=external, location="data/weights")
    assert (path.parent / "data" / "weights").exists() == external
    model = falconet.Model(path)
    shutil.rmtree(path.parent)
    for _ in range(2):
        model = pickle.loads(pickle.dumps(model))
        np.testing.assert_array_equal(scores(model), scores(DEMO))


def test_a_pickled_session_keeps_its_options_and_starts_afresh():
    session = counter(threads=3)
    count(session)
    copy = pickle.loads(pickle.dumps(session))
    assert (copy.threads, count(copy), count(session)) == (3, 1, 2)


def test_pickled_sessions_still_share_their_model():
    model = falconet.Model(DEMO.read_bytes())
    first, second = pickle.loads(pickle.dumps([falconet.Session(model) for _ in range(2)]))
    assert first.model is second.model


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_a_session_that_another_thread_was_running():
    session, counting, stop = falconet.Session(DEMO, threads=2), counter(), threading.Event()
    expected = session.run([IMAGES])["scores"]
    count(counting)

    def keep_running():
        while not stop.is_set():
            session.run([IMAGES])

    def child():
        np.testing.assert_array_equal(session.run([IMAGES])["scores"], expected)
        assert count(counting) == 2

    busy = threading.Thread(target=keep_running)
    busy.start()
    try:
        for _ in range(3):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert process.exitcode == 0
    finally:
        stop.set()
        busy.join()


def test_onnx_backend_runs_models():
    model = onnx.load(DEMO)
    prepared = falconet.onnx_backend.prepare(model, threads=1)
    for inputs in (IMAGES, [IMAGES], {"image": IMAGES}):
        outputs = prepared.run(inputs)
        assert outputs[0] is outputs["scores"]
        np.testing.assert_array_equal(outputs[0], scores(DEMO))
    assert falconet.onnx_backend.is_compatible(model)
    assert not falconet.onnx_backend.supports_device("CUDA")
    model.graph.node[0].op_type = "Unheard"
    assert not falconet.onnx_backend.is_compatible(model)


def test_onnx_backend_runs_nodes():
    node = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.INT8)
    [y] = falconet.onnx_backend.run_node(node, [np.float32([1.5])], opset_version=13)
    np.testing.assert_array_equal(y, np.int8([1]), strict=True)
    node = helper.make_node("Clip", ["x", "", "max"], ["y"])
    assert falconet.onnx_backend.run_node(node, [np.int32([5]), np.int32(2)])["y"] == [2]


def test_a_model_with_no_file_and_added_outputs_is_pickled():
    model = falconet.make_mlp([4, 3, 2])
    first = falconet.Session(model).profile([np.ones((1, 4), np.float32)], runs=1).steps[0]
    added = model.with_outputs(first.layers[0])
    assert len(added.outputs) == 2
    assert pickle.loads(pickle.dumps(added)).outputs == added.outputs


def test_planning_counts_a_plan_for_each_new_shape():
    session = falconet.Session(DEMO)
    for batch in (2, 3, 4):
        session.run([IMAGES[:batch]])
    planning = session.planning
    assert planning.compiled >= 1
    assert planning.compiled + planning.derived == 3
    assert planning.seconds > 0
    session.run([IMAGES[:3]])
    assert session.planning == planning
