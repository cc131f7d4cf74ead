"""Limits, deadlines, Ctrl-C, and memory over a long life. The models are ONNX for brevity."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import declared, floats, graph, model, node

import falconet
from falconet import Limits

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("FALCONET_BUILD", ROOT / "build")) / "bin" / "falconet"
DEMO = ROOT / "examples" / "fashion" / "model.onnx"
ONE = {"x": np.float32([1])}


def chain(length):
    nodes = [node("Neg", f"v{i}" if i else "x", f"v{i + 1}") for i in range(length)]
    return model(nodes, ONE, f"v{length}")


def nested(depth):
    """Functions that each call the next."""
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    calls = [node(f"f{i}", "x", domain="own") for i in range(depth)] + [node("Neg", "x")]
    functions = [
        helper.make_function("own", f"f{i}", ["x"], ["y"], [calls[i + 1]], opsets)
        for i in range(depth)
    ]
    return model(calls[:1], ONE, functions=functions)


def expanded(*shape):
    return model([node("Expand", "x shape")], ONE, shape=np.int64(shape))


def stretched(kind, inputs, attributes=None, batch=1, **constants):
    nodes = [node("Expand", "x shape", "row"), node(kind, inputs, **(attributes or {}))]
    return model(nodes, ONE, shape=np.int64([batch, 1, 2]), **constants)


def loop(trips):
    body = graph([node("Neg", "a", "b")], "i go a", "go b")
    return model([node("Loop", "trips _ x", body=body)], ONE, trips=np.int64(trips))


def endless_product():
    """One step of 10^13 multiply-adds, on 100 MB."""
    nodes = [
        node("Expand", "x shape", "image"),
        node("Expand", "x size", "w"),
        node("Conv", "image w"),
    ]
    return model(nodes, ONE, shape=np.int64([1, 1, 4000, 4000]), size=np.int64([1, 1, 1000, 1000]))


def run(proto, limits=None, **options):
    opened = falconet.Model(proto.SerializeToString(), limits=limits)
    return next(iter(falconet.Session(opened, **options).run(ONE).values()))


@pytest.mark.parametrize(
    ("name", "proto", "low", "high"),
    [
        ("memory", expanded(1 << 20), 1 << 20, 16 << 20),
        ("rank", expanded(*[2, 1, 1, 1] * 5), 16, 20),
        ("operators", chain(50), 49, 50),
        ("nesting", nested(1000), 100, 1000),
        ("iterations", loop(20), 19, 20),
        ("iterations", loop(2000), 1999, 2000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_is_named_and_can_be_raised(name, proto, low, high):
    with pytest.raises(falconet.Error, match=f"raise the limit '{name}'") as caught:
        run(proto, Limits(**{name: low}))
    assert caught.value.kind == "limit"
    assert (np.abs(run(proto, Limits(**{name: high}))) == 1).all()


def test_an_empty_tensor_cannot_have_a_vast_extent():
    def empty(rows):
        weights = helper.make_tensor("w", onnx.TensorProto.FLOAT, [rows, 0], [])
        return model([node("Constant", "", "w", value=weights), node("Add", "w x")], ONE)

    assert run(empty(1 << 24)).shape == (1 << 24, 0)
    with pytest.raises(falconet.Error, match="an empty tensor's other extents"):
        run(empty(1 << 30))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_kernels_take_a_raised_rank(backend):
    x, y = floats(*[2] * 18), floats(*[2, 1] * 9)
    nodes = [node("Transpose", "x", "t"), node("Add", "t z", "s"), node("ReduceMax", "s axes")]
    proto = model(nodes, {"x": x, "z": y}, axes=np.arange(0, 18, 2))
    opened = falconet.Model(proto.SerializeToString(), limits=Limits(rank=18))
    found = falconet.Session(opened, backend=backend).run([x, y])["y"]
    np.testing.assert_array_equal(found, (x.T + y).max(tuple(range(0, 18, 2)), keepdims=True))


@pytest.mark.parametrize(
    "limits", [Limits(rank=65), Limits(nesting=0), Limits(memory=-1), Limits(memory="1G"), {}]
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(falconet.Error, match="limit") as caught:
        falconet.Model(DEMO, limits=limits)
    assert caught.value.kind == "invalid_argument"


def test_memory_counts_while_it_is_held_and_limits_survive_a_pickle():
    opened = falconet.Model(expanded(1 << 20).SerializeToString(), limits=Limits(memory=18 << 20))
    session = falconet.Session(pickle.loads(pickle.dumps(opened)))
    results = []
    with pytest.raises(falconet.Error, match="'memory'"):
        results.extend(session.run(ONE) for _ in range(5))
    results.clear()
    for _ in range(10):
        assert session.run(ONE)["y"].min() == 1


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (expanded(1 << 38), "'memory'"),
        (stretched("Resize", "row _ _ sizes", sizes=np.int64([1 << 12, 1, 1 << 26])), "'memory'"),
        (
            stretched("MaxPool", "row", {"kernel_shape": [2], "pads": [1 << 26] * 2}, 1 << 12),
            "'memory'",
        ),
        (nested(10_000), "'nesting'"),
        (model([node("Add", "x b", "y"), node("Neg", "y", "b")], ONE), "depends on its own output"),
    ],
    ids=["terabyte", "resized", "pooled", "deep", "cycle"],
)
def test_an_impossible_model_is_refused_in_200_mb(proto, message, tmp_path):
    onnx.save(proto, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", ONE["x"])
    command = ["prlimit", "--data=200000000", COMMAND, "run", "m.onnx", "-i", "x.npy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr) < 1000


def test_the_command_takes_limits_a_timeout_and_ctrl_c(tmp_path):
    onnx.save(loop(1 << 60), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", ONE["x"])
    command = [COMMAND, "run", tmp_path / "m.onnx", "-i", tmp_path / "x.npy", "--max-iterations"]
    for flags, message in [
        (["7"], "7 iterations"),
        (["7", "--max-memory", "8"], "'memory'"),
        ([str(1 << 60), "--timeout", "0.1", "--max-memory", "1GB"], "timeout"),
    ]:
        done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    with subprocess.Popen(["env", "--default-signal=INT", *command, str(1 << 60)]) as process:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_timeout_ends_one_long_step(backend):
    with pytest.raises(falconet.Error, match="timeout") as caught:
        run(endless_product(), backend=backend, timeout=0.5)
    assert caught.value.kind == "cancelled"


def counted_loop():
    body = graph([node("Neg", "a", "b")], "i go a", "go b")
    proto = model([node("Loop", "n _ x", body=body)], {"n": np.int64(0)} | ONE)
    return falconet.Model(proto.SerializeToString(), limits=Limits(iterations=1 << 62))


def test_another_thread_cancels_a_run():
    session = falconet.Session(counted_loop())
    ended = threading.Event()

    def cancel():
        while not ended.wait(0.01):
            session.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    with pytest.raises(falconet.Error, match="cancelled"):
        session.run([1 << 60, ONE["x"]])
    ended.set()
    canceller.join()
    assert session.run([3, ONE["x"]])["y"] == -1


def in_new_process(script, *arguments):
    preamble = "import os, pickle, signal, sys, threading, numpy as np, falconet\n"
    command = [sys.executable, "-c", preamble + script]
    given = pickle.dumps(arguments)
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, check=True, timeout=300
    ).stdout


def test_ctrl_c_raises_keyboard_interrupt_and_the_session_goes_on():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
session = falconet.Session(*pickle.load(sys.stdin.buffer))
for _ in range(2):
    try:
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        session.run([1 << 60, np.float32([1])])
    except KeyboardInterrupt:
        print(session.run([3, np.float32([1])])["y"])
"""
    assert in_new_process(script, counted_loop()) == b"[-1.]\n[-1.]\n"


@pytest.mark.parametrize(
    ("count", "work"),
    [
        (100_000, "session.run([x[:, :, :4, :4]])"),
        # The plan cache has to fill first.
        (1000, "session.run([x[:, :, : 3 + i % 75, : 3 + i % 77]])"),
        (1000, "falconet.Session(content).run([x[:, :, :8, :8]])"),
    ],
    ids=["runs", "shapes", "loads"],
)
def test_memory_is_flat(count, work):
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("GlobalMaxPool", "r")]
    proto = model(nodes, {"x": floats(1, 16, 3, 3)}, w=floats(32, 16, 3, 3))
    script = f"""
content, = pickle.load(sys.stdin.buffer)
session, x = falconet.Session(content), np.ones((1, 16, 80, 80), np.float32)
session.run([x])
for numbers in range({4500 if "i %" in work else 200}), range(4500, 4500 + {count}):
    for i in numbers:
        {work}
    print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"))
"""
    before, after = map(int, in_new_process(script, proto.SerializeToString()).split())
    assert after - before < 1 << 20


@pytest.mark.skipif("FALCONET_FULL" not in os.environ, reason="it takes 5 GB; `make test-full`")
def test_a_model_of_over_2_gb(tmp_path):
    rows = (1 << 21) + 1000
    table = np.lib.format.open_memmap(tmp_path / "w.npy", "w+", np.float32, (rows, 256))
    table[-1] = 7
    table.flush()
    proto = model([node("Gather", "w i")], {})
    proto.graph.input.append(declared("i", np.int64, [2]))
    weights = proto.graph.initializer.add(name="w", data_type=1, dims=table.shape, data_location=1)
    weights.external_data.add(key="location", value="w.npy")
    weights.external_data.add(key="offset", value=str(table.offset))
    onnx.save(proto, tmp_path / "m.onnx")
    found = falconet.Session(tmp_path / "m.onnx").run([np.int64([0, rows - 1])])["y"]
    np.testing.assert_array_equal(found, table[[0, -1]])
