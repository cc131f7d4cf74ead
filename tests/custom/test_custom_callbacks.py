"""Custom operators that are Python code."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_graphs as onnx
import pytest
from onnx import helper
from onnx_graphs import floats

import falconet
from falconet import TensorSpec


def custom(inputs="x", outputs="y", **attributes):
    return onnx.node("Mine", inputs, outputs, domain="test", name="mine", **attributes)


def session_of(nodes, feed, outputs="y", backend="cpu", **constants):
    content = onnx.model(nodes, feed, outputs, **constants).SerializeToString()
    return falconet.Session(content, backend=backend, fallback=False)


def halves(inputs, _):
    return inputs[0][:, ::2], inputs[0].argmax(1)


def halves_shapes(inputs, _):
    rows, columns = inputs[0].shape
    if rows == 13:
        raise ValueError("unlucky")
    return TensorSpec((rows, (columns + 1) // 2), inputs[0].dtype), TensorSpec((rows,), np.int64)


@pytest.mark.parametrize("backend", onnx.BACKENDS)
def test_open_dimensions_share_a_template(register, backend):
    register.callback("test.Mine", halves, halves_shapes)
    nodes = [onnx.node("Neg", "x", "n"), custom("n", "h z"), onnx.node("Relu", "h")]
    session = session_of(nodes, {"x": floats(1, 1)}, "y z", backend)
    for columns in [*range(20, 40), 25, 21]:
        x = floats(columns % 5 + 2, columns)
        y, z = session.run([x]).values()
        np.testing.assert_array_equal(y, np.maximum(-x[:, ::2], 0))
        np.testing.assert_array_equal(z, x.argmin(1))
    assert session.planning.compiled == 2
    with pytest.raises(falconet.Error, match=r"'mine' on float32\[13, 30\].*ValueError: unlucky"):
        session.run([floats(13, 30)])


def test_extents_that_agree_by_chance_and_ranks_that_change(register):
    def shape_for(length):
        return (10 - length,) if length < 8 else (2,) * (length - 8)

    register.callback(
        "test.Mine",
        lambda xs, _: np.full(shape_for(len(xs[0])), len(xs[0]), np.float32),
        lambda xs, _: TensorSpec(shape_for(xs[0].shape[0]), np.float32),
    )
    session = session_of([custom("x", "h"), onnx.node("Neg", "h")], {"x": floats(1)})
    for length in (2, 5, 4, 6, 8, 9, 10, 3, 5, 8):
        y = session.run([floats(length)])["y"]
        np.testing.assert_array_equal(y, np.full(shape_for(length), -length, "f"), strict=True)


def test_a_shape_from_contents_and_an_input_left_out(register):
    def shapes(inputs, _):
        assert inputs[0].contents is None
        assert inputs[1] is None
        return TensorSpec([inputs[2].contents.sum()], inputs[0].dtype)

    register.callback("test.Mine", lambda xs, _: xs[0].repeat(xs[2]), shapes, shape_inputs=[2])
    x = floats(3)
    session = session_of([custom("x _ n")], {"x": x, "n": np.int32([0])})
    for counts in ([1, 2, 3], [0, 0, 0], [4, 0, 1], [2, 2, 1], [1, 2, 3]):
        np.testing.assert_array_equal(session.run([x, np.int32(counts)])["y"], x.repeat(counts))


def test_it_is_called_in_every_run_and_may_keep_its_inputs(register):
    seen = []
    register.callback("test.Mine", lambda xs, _: seen.append(xs[0]) or xs[0] + len(seen))
    nodes = [custom("c", "h"), custom("x", "g"), onnx.node("Add", "h g")]
    session = session_of(nodes, {"x": floats(1)}, c=np.float32([10]))
    assert [session.run([np.float32([i])])["y"].item() for i in (1, 2)] == [14, 19]
    del session
    assert [x.item() for x in seen] == [10, 1, 10, 2]


def test_within_a_loop(register):
    register.callback("test.Mine", lambda xs, _: xs[0] * 2)
    body = onnx.graph([custom("a", "b")], "i go a", "go b")
    feed = {"n": np.array(0), "x": floats(2)}
    session = session_of([onnx.node("Loop", "n _ x", body=body)], feed)
    np.testing.assert_array_equal(session.run([np.array(3), feed["x"]])["y"], feed["x"] * 8)


def same(inputs, _):
    return inputs[0]


@pytest.mark.parametrize(
    ("compute", "shapes", "message"),
    [
        (lambda xs, _: 1 / 0, None, r"callback failed: ZeroDivisionError: .*\.py, line \d+"),
        (lambda xs, _: xs[0][:2], None, r"result 0 as float32\[2\], but .* float32\[3\]"),
        (lambda xs, _: xs[0].astype(float), None, r"as float64\[3\], but .* float32\[3\]"),
        (lambda xs, _: "text", None, "no tensors of str"),
        (lambda xs, _: None, None, "returned None"),
        (lambda xs, _: xs * 2, None, "gave 2 results, but the layer has 1"),
        (same, lambda xs, _: {}["k"], "shape function failed: KeyError"),
        (same, lambda xs, _: [xs[0].shape], "must return a falconet.TensorSpec"),
        (same, lambda xs, _: xs * 2, "gave 2 results"),
        (same, lambda xs, _: TensorSpec([-1], "f"), "can't be negative"),
        (same, lambda xs, _: TensorSpec([1.5], "f"), "TypeError"),
        (same, lambda xs, _: TensorSpec([3], "U1"), "no tensors of str"),
        (same, lambda xs, _: TensorSpec([1] * 40, "f"), "limit"),
        (same, lambda xs, _: TensorSpec([2**40] * 2, "f"), "large|overflow"),
    ],
)
def test_a_fault_names_the_layer(register, compute, shapes, message):
    register.callback("test.Mine", compute, shapes)
    feed = {"x": floats(3)}
    assert "'mine'" in str(onnx.refused(onnx.model([custom()], feed), message, feed))


def test_a_type_that_the_model_does_not_declare(register):
    register.callback("test.Mine", same)
    feed = {"x": floats(3)}
    proto = onnx.model([custom()], feed, [onnx.declared("y", np.int32)])
    onnx.refused(proto, "result 0 as float32, but the file declares int32", feed)


@pytest.mark.parametrize(
    ("raised", "expected"), [(OSError, falconet.Error), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_failed_run_leaves_the_state(register, raised, expected):
    def checked(inputs, _):
        if inputs[0].item() > 100:
            raise raised
        return inputs[0]

    # A process that a shell starts in the background ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    register.callback("Checked", checked)
    builder = falconet.Builder()
    x, total = (builder.input(name, "float32", [1]) for name in ("x", "total"))
    builder.output("sum", builder.add("Checked", [builder.binary("add", x, total)]))
    session = falconet.Session(builder.build(), state={"total": "sum"})
    session.run([np.float32([1])])
    with pytest.raises(expected):
        session.run([np.float32([500])])
    assert session.run([np.float32([2])])["sum"].item() == 3


def test_only_the_weights_after_it_can_be_trained(register):
    register.callback("test.Mine", same)
    nodes = [onnx.node("MatMul", "x v", "g"), custom("g", "h"), onnx.node("MatMul", "h w")]
    ports = [[onnx.declared(name, "f", ["n", 3])] for name in "xy"]
    graph = onnx.graph(nodes, *ports, v=floats(3, 3), w=floats(3, 3, seed=1))
    content = helper.make_model(graph).SerializeToString()
    x = floats(4, 3)
    with pytest.raises(falconet.Error, match=r"(?s)no gradient.*'mine'"):
        falconet.Trainer(content, loss="mse").step(x, x)
    trainer = falconet.Trainer(content, loss="mse", freeze="v")
    assert trainer.step(x, x).loss > trainer.step(x, x).loss


def test_sessions_on_several_threads(register):
    register.callback("test.Mine", halves, halves_shapes)
    proto = onnx.model([custom("x", "y z")], {"x": floats(1, 1)}, "y z")
    model = falconet.Model(proto.SerializeToString())

    def work(seed):
        session = falconet.Session(model, threads=1)
        for columns in range(3, 40):
            x = floats(2 + seed, columns)
            np.testing.assert_array_equal(session.run([x])["y"], x[:, ::2])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_a_callback_is_not_converted_to_onnx(register, tmp_path):
    register.callback("Mine", lambda xs, _: xs[0])
    builder = falconet.Builder()
    builder.output("y", builder.add("Mine", [builder.input("x", "float32", ["batch", 2])]))
    with pytest.raises(falconet.Error, match="a custom operator that a callback computes"):
        builder.build().save(tmp_path / "out.onnx")


FORK_DURING_A_CALLBACK = """
import os, threading, time, numpy as np, falconet
entered = threading.Event()
falconet.register_callback("Slow", lambda xs, _: entered.set() or time.sleep(0.05) or xs[0])
builder = falconet.Builder()
builder.output("y", builder.add("Slow", [builder.input("x", "float32", [1])]))
session = falconet.Session(builder.build())
def work():
    while True:
        session.run([np.float32([1])])
threading.Thread(target=work, daemon=True).start()
entered.wait()
if os.fork() == 0:
    os._exit(int(session.run([np.float32([7])])["y"].item()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_forking_and_exiting_while_another_thread_is_in_a_callback():
    command = [sys.executable, "-c", FORK_DURING_A_CALLBACK]
    assert subprocess.check_output(command, text=True, timeout=120) == "7\n"
