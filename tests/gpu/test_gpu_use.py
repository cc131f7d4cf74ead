"""Choosing a GPU, its cache, tuning and training, as a user meets them."""

import multiprocessing
import re

import numpy as np
import pytest
from gpu_rig import COMMAND, DEMO, call, each_gpu
from onnx import TensorProto, helper, numpy_helper, save

import falconet

NO_DRIVERS = {"VK_ICD_FILENAMES": "/nonexistent", "OCL_ICD_VENDORS": "/nonexistent"}
RUN_DEMO = [COMMAND, "run", DEMO / "model.onnx", "-i", DEMO / "boot.png"]


def one_node(kind, inputs, weights=()):
    names = [it.name for it in [*inputs, *weights]]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(
        [helper.make_node(kind, names, ["y"])], "one", inputs, [output], weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def floats(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


@pytest.fixture
def matmul(tmp_path):
    """The path of a model of one MatMul, and its expected result for x.npy beside it."""
    weights = np.random.default_rng(0).standard_normal((64, 32), np.float32)
    model = one_node("MatMul", [floats("x", [48, 64])], [numpy_helper.from_array(weights, "w")])
    save(model, tmp_path / "matmul.onnx")
    x = np.random.default_rng(1).standard_normal((48, 64), np.float32)
    np.save(tmp_path / "x.npy", x)
    return tmp_path / "matmul.onnx", x @ weights


def run_matmul(matmul, gpu, cache):
    model, expected = matmul
    out = model.with_name("y.npy")
    flags = ["--backend", gpu, "--no-fallback", "-o", out]
    done = call(COMMAND, "run", model, "-i", model.with_name("x.npy"), *flags, FALCONET_CACHE=cache)
    assert [line for line in done.stderr.splitlines() if "a software device" not in line] == []
    np.testing.assert_allclose(np.load(out), expected, atol=1e-4)


def entries(cache):
    """The inode and the contents of each file in the cache."""
    return {path: (path.stat().st_ino, path.read_bytes()) for path in cache.glob("*/*")}


def test_devices_lists_each_backend_and_why_one_is_missing():
    assert {"cpu", "vulkan:0", "opencl:0", "reference"} <= {it.backend for it in falconet.devices()}
    assert re.search(r"^vulkan:0 +\w", call(COMMAND, "devices").stdout, re.MULTILINE)
    listing = call(COMMAND, "devices", **NO_DRIVERS).stdout
    assert re.search(r"^vulkan +unavailable: .*mesa-vulkan-drivers", listing, re.MULTILINE)
    assert re.search(r"^opencl +unavailable: .*pocl-opencl-icd", listing, re.MULTILINE)


@pytest.mark.parametrize("name", ["vulkan", "opencl", "GpuAcc"])
def test_a_missing_backend_is_an_error_unless_another_is_named(name):
    assert "install" in call(*RUN_DEMO, "--backend", name, status=1, **NO_DRIVERS).stderr
    done = call(*RUN_DEMO, "--backend", f"{name},CpuAcc", **NO_DRIVERS)
    assert "install" in done.stderr
    assert done.stdout == call(*RUN_DEMO).stdout


@pytest.mark.parametrize("name", ["vulkan:99", "vulkan:", "opencl:x", "vulkan:-1"])
def test_a_device_that_is_not_there_is_an_error(name):
    assert "falconet devices" in call(*RUN_DEMO, "--backend", name, status=1).stderr


@each_gpu
def test_a_warm_cache_compiles_nothing_and_a_bad_one_is_only_slower(gpu, matmul, tmp_path):
    cache = tmp_path / "cache"
    run_matmul(matmul, gpu, cache)
    cold = entries(cache)
    assert cold
    # Compiling a program again would replace its file, and so change the inode.
    run_matmul(matmul, gpu, cache)
    assert entries(cache) == cold
    for path, (_, contents) in cold.items():
        path.write_bytes(contents[:100] + bytes(50) + contents[150:-1])
    damaged = entries(cache)
    run_matmul(matmul, gpu, cache)
    assert all(entries(cache)[path] != damaged[path] for path in cold)
    run_matmul(matmul, gpu, matmul[0] / "not a folder")


def test_python_tunes_as_the_command_does(matmul, tmp_path, monkeypatch):
    monkeypatch.setenv("FALCONET_CACHE", str(tmp_path))
    model = falconet.Model(matmul[0])
    inputs = [np.zeros(info.shape, info.dtype) for info in model.inputs]
    [line] = falconet.tune(model, inputs, backend="vulkan")
    choice = re.search(r", as (.+)", line)[1]
    assert any(contents.endswith(choice.encode()) for _, contents in entries(tmp_path).values())


def test_tuning_is_stored_and_used(matmul, tmp_path):
    model, cache = matmul[0], tmp_path / "cache"
    report = call(COMMAND, "tune", model, "--backend", "vulkan", FALCONET_CACHE=cache).stdout
    choice = re.search(r", as (.+)", report)[1]
    assert any(contents.endswith(choice.encode()) for _, contents in entries(cache).values())
    assert (
        choice
        in call(
            COMMAND, "inspect", model, "--backend", "vulkan", "--json", FALCONET_CACHE=cache
        ).stdout
    )
    run_matmul(matmul, "vulkan", cache)
    assert "GPU" in call(COMMAND, "tune", model, "--backend", "cpu", status=1).stderr
    unwritable = call(
        COMMAND, "tune", model, "--backend", "vulkan", status=1, FALCONET_CACHE=model / "x"
    )
    assert "FALCONET_CACHE" in unwritable.stderr


@each_gpu
def test_fp16_is_near_float32(gpu, matmul):
    model, expected = matmul
    session = falconet.Session(model, backend=gpu, precision="fp16", fallback=False)
    found = session.run([np.load(model.with_name("x.npy"))])["y"]
    assert session.precision == "fp16"
    assert 1e-4 < np.abs(found - expected).max() < 4e-3 * np.abs(expected).max()


@each_gpu
def test_an_index_out_of_range_is_an_error_after_which_the_session_works(gpu):
    indices = helper.make_tensor_value_info("i", TensorProto.INT64, [2])
    model = one_node("Gather", [floats("x", [3]), indices]).SerializeToString()
    session = falconet.Session(model, backend=gpu, fallback=False)
    x = np.float32([5, 6, 7])
    for bad in (3, -4, 2**32 + 1):
        with pytest.raises(falconet.Error, match=f"index {bad} is out of range"):
            session.run([x, np.int64([0, bad])])
    assert session.run([x, np.int64([-1, 1])])["y"].tolist() == [7, 6]


def page_aligned_floats(count):
    room = np.zeros(4 * count + 65536, np.uint8)
    return room[-room.ctypes.data % 65536 :][: 4 * count].view(np.float32)


@each_gpu
def test_large_buffers_are_used_in_place(gpu):
    session = falconet.Session(
        one_node("Neg", [floats("x", ["n"])]).SerializeToString(), backend=gpu, fallback=False
    )
    for turn, size in enumerate((300_000, 300_000, 300_001)):
        x, y = page_aligned_floats(size), page_aligned_floats(size)
        x[:] = np.random.default_rng(turn).random(size, np.float32)
        session.run([x], out=[y])
        assert np.array_equal(y, -x)


def run_in_child(session, results):
    try:
        session.run([np.zeros(4, np.float32)])
    except falconet.Error as error:
        results.put((error.kind, str(error)))


@each_gpu
def test_a_forked_child_gets_an_error_rather_than_a_hang(gpu):
    session = falconet.Session(one_node("Neg", [floats("x", [4])]).SerializeToString(), backend=gpu)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=run_in_child, args=(session, results))
    child.start()
    kind, message = results.get(timeout=60)
    child.join()
    assert kind == "device"
    assert "forked" in message


@each_gpu
def test_ten_training_steps_match_the_cpu(gpu, tmp_path):
    model = falconet.make_mlp([784, 1024, 512, 10])
    trainers = [falconet.Trainer(model, backend=name, fallback=False) for name in ("cpu", gpu)]
    random = np.random.default_rng(0)
    for step in range(10):
        x, labels = random.random((100, 784), np.float32), random.integers(10, size=100)
        expected, found = (trainer.step(x, labels).loss for trainer in trainers)
        assert found == pytest.approx(expected, rel=1e-3)
        if step == 4:
            trainers[1].save(tmp_path / "half way")
            trainers[1].step(x, labels)
            trainers[1].load(tmp_path / "half way")
    for info in trainers[0].parameters:
        expected, found = (trainer.parameter(info.name) for trainer in trainers)
        np.testing.assert_allclose(found, expected, atol=1e-4)
