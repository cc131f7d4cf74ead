"""The structure of .armnn files: versions, open shapes, notices, damage, and the commands."""

import json
import pickle

import armnn_lstm_cases  # noqa: F401
import numpy as np
import pytest
from armnn_cases import CASES, floats
from armnn_files import (
    NHWC,
    Network,
    Tensor,
    assert_close,
    finish,
    open_with_notices,
    run,
    uint_vectors,
)
from command_line import falconet as command
from command_line import results

import falconet

X, W, BIAS = floats(1, 4), floats(3, 4), floats(3)
LOGITS = X @ W.T + BIAS


def dense(old=False):
    """Its layers are the input, a FullyConnected that holds its weights, a ReLU and the output."""
    net, y = Network(old), [Tensor(LOGITS)]
    weights = {2: Tensor(W).constant(), 3: Tensor(BIAS).constant()}
    x = net.input(Tensor(X))
    logits = net.add("FullyConnected", [x], y, weights, "dense", has_bias=True, transposed=True)
    net.output(*net.add("Activation", logits, y, name="relu", function=3))
    return net


def assert_is_dense(content):
    np.testing.assert_allclose(run(content, [X])[0], np.maximum(LOGITS, 0), atol=1e-6)


@pytest.mark.parametrize("old", [True, False])
def test_a_file_opens_with_or_without_its_identifier(old):
    content = dense(old).content()
    assert (content[4:8] == b"ARMN") != old
    assert_is_dense(content)
    model = pickle.loads(pickle.dumps(falconet.Model(content)))
    assert [(x.name, x.shape) for x in model.inputs + model.outputs] == [
        ("x0", (1, 4)),
        ("y0", (1, 3)),
    ]
    assert model.metadata == {}


def test_layers_may_be_in_any_order():
    net = dense()
    net.layers.reverse()
    assert_is_dense(net.content())


def test_the_oldest_files_list_their_ports_by_index():
    root = dense().root() | {1: np.int32([0]), 2: np.int32([3])}
    del root[3]
    assert_is_dense(finish(root))


def test_ports_follow_the_lists_and_get_distinct_names():
    net, x = Network(), Tensor(X)
    net.output(*net.add("Subtraction", [net.input(x), net.input(x)], [x]))
    net.bases[0][1] = net.bases[1][1] = ""
    root = net.root()
    content = finish(root | {1: root[1][::-1].copy()})
    assert [x.name for x in falconet.Model(content).inputs] == ["input_0", "input_1"]
    np.testing.assert_allclose(run(content, [X, 3 * X])[0], 2 * X, atol=1e-6)


def test_a_layers_result_can_be_an_output():
    model = falconet.Model(dense().content()).with_outputs("dense")
    np.testing.assert_allclose(falconet.Session(model).run([X])["dense"], LOGITS, atol=1e-6)


def test_open_extents_may_change_from_run_to_run():
    net, x = Network(), Tensor(X)
    source = net.input(x)
    origins = uint_vectors([[0, 0], [0, 0]])
    net.output(*net.add("Concat", [source, source], [x], axis=1, origins=origins))
    net.bases[0][4][0][1][7] = np.uint8([0, 1])
    net.bases[1][4][0][1][6] = np.uint32(0)
    session = falconet.Session(net.content())
    assert [session.inputs[0].shape, session.outputs[0].shape] == [(-1, 4), None]
    for rows in 2, 5, 3:
        x = floats(rows, 4)
        np.testing.assert_array_equal(session.run([x])["y0"], np.hstack([x, x]))


def test_an_input_slot_may_see_another_shape():
    net, column = Network(), floats(2)
    expected = column[:, None] + X
    sources = [net.input(Tensor(X)), net.constant(Tensor(column))]
    net.output(*net.add("Addition", sources, [Tensor(expected)]))
    net.bases[2][3][1] |= {2: np.uint8(1), 3: Tensor(column[:, None]).info()}
    np.testing.assert_array_equal(run(net.content(), [X])[0], expected)


def test_int8_weights_may_lack_their_kind_of_data():
    case = CASES["Convolution2d.per_channel.0"]
    net = case.network(old=True)
    del net.layers[1][1][2][1]
    assert_close(run(net.content(), net.feed)[0], case.outputs[0])


def change(path, value):
    """The dense network, with `value` at a path of field numbers and positions from its root."""
    table = root = dense().root()
    for key in path[:-1]:
        table = table[key]
    table[path[-1]] = value
    return finish(root, b"ARMN")


DENSE, RELU = (0, 1, 1), (0, 2, 1)


@pytest.mark.parametrize(
    ("path", "notice"),
    [
        ((*RELU, 1, 3), "Activation has the option number 3"),
        ((*RELU, 2), "the layer table of Activation has the option number 2"),
        ((*RELU, 0, 5), "a layer has the field number 5"),
        ((*RELU, 0, 3, 0, 4), "an input slot has the field number 4"),
        ((*DENSE, 2, 0, 9), "a tensor has the field number 9"),
        ((4,), "the model has the field number 4"),
        ((3, 1), "has version 2 of its feature number 1"),
    ],
)
def test_what_nothing_read_gives_a_notice(path, notice):
    session, notices = open_with_notices(change(path, np.uint32(2)))
    assert len(notices) == 1 and notice in notices[0]
    np.testing.assert_allclose(session.run([X])["y0"], np.maximum(LOGITS, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ((*RELU, 0, 3, 0, 1), (9, 0), "input 0 of Activation 'relu' isn't connected"),
        ((*RELU, 0, 3, 0, 1), (1, 1), "input 0 of Activation 'relu' isn't connected"),
        ((*DENSE, 0, 3, 0, 1), (2, 0), "depends on its own output"),
        ((*RELU, 0, 0), np.uint32(1), "two layers have the number 1"),
        ((*RELU, 0, 3), [], "Activation 'relu': it has 0 inputs, but needs 1"),
        ((*RELU, 0, 4, 0, 0), np.uint32(1), "wrong or repeated slot number"),
        ((*RELU, 1, 0), np.uint8(99), "Activation 'relu': its function, number 99, is unknown"),
        ((*RELU, 0, 4, 0, 1, 0), np.uint32([1, 5]), r"\[1, 3\], but the file declares \[1, 5\]"),
        ((*RELU, 0, 4, 0, 1, 1), np.uint8(77), "type, number 77, is unknown"),
        ((*DENSE, 2, 2, 0), np.int32([1, 2]), r"'dense': a constant of float32 \[3, 4\] has 8"),
        ((0, 2, 0), np.uint8(200), "doesn't support: layer type 200 'relu'"),
        ((1,), np.int32([5]), "it lists input 5, but has no such layer"),
        ((1,), np.int32([]), "its list of inputs leaves out 1"),
    ],
)
def test_a_damaged_file_gets_an_error_that_names_the_cause(path, value, message):
    with pytest.raises(falconet.Error, match=message):
        run(change(path, value), [X])


@pytest.mark.parametrize("old", [True, False])
def test_a_file_that_is_cut_short_says_so(old):
    content = dense(old).content()
    with pytest.raises(falconet.Error, match="the Arm NN file is cut short"):
        falconet.Model(content[: len(content) // 2])


def test_all_unsupported_layers_are_listed(tmp_path):
    net, x = Network(), Tensor(floats(1, 2, 2, 2))
    y = net.add("StandIn", [net.input(x)], [x], name="custom", input_count=1)
    net.output(*net.add("Normalization", y, [x], name="contrast", method=1, layout=NHWC))
    with pytest.raises(falconet.Error, match="'contrast': only LocalBrightness.*StandIn 'custom'"):
        falconet.Model(net.content())
    (tmp_path / "model.armnn").write_bytes(net.content())
    assert "StandIn" in command("inspect", tmp_path / "model.armnn").stdout


def test_options_of_other_formats_are_refused():
    with pytest.raises(falconet.Error, match="an Arm NN model has no signatures"):
        falconet.Model(dense().content(), signature="main")


def test_mutated_files_run_or_give_an_error():
    random = np.random.default_rng(0)
    refused = 0
    for case in list(CASES.values())[::2]:
        net = case.network(case.is_old)
        content = np.frombuffer(net.content(), np.uint8)
        for _ in range(4):
            changed = content.copy()
            changed[random.integers(len(content), size=2)] = random.choice([0, 1, 2, 5, 255], 2)
            try:
                model = falconet.Model(changed.tobytes(), limits=falconet.Limits(memory=1 << 24))
                falconet.Session(model, threads=1, timeout=5).run(list(net.feed.values()))
            except falconet.Error:
                refused += 1
    assert 0 < refused < 2 * len(CASES)


def test_the_commands_take_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.armnn").write_bytes(dense(old=True).content())
    np.save("x.npy", X)
    y = results("-i", "x.npy", "model.armnn")["y0"]
    np.testing.assert_allclose(y, np.maximum(LOGITS, 0), atol=1e-6)
    summary = json.loads(command("inspect", "model.armnn", "--json").stdout)
    assert (summary["format"], summary["parameters"]) == ("armnn", 15)
    assert summary["operators"] == {"Activation": 1, "FullyConnected": 1}
    assert "dense" in command("profile", "model.armnn", "--runs", "1").stdout
    command("verify", "model.armnn")
    command("bench", "model.armnn", "--runs", "1")


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("-m model.tflite -c CpuAcc", "-m"),
        ("run model.tflite -i x.npy -c CpuAcc", "-c"),
        ("run --model-path=model.bin", "--model-path"),
        ("bench model.armnn --iterations 3", "--iterations"),
        ("run model.tflite --fp16-turbo-mode", "--fp16-turbo-mode"),
        ("run model.tflite -i x.npy --nonsense", None),
    ],
)
def test_execute_networks_flags_point_to_the_page(arguments, flag):
    message = command(*arguments.split(), status=2).stderr
    assert ("docs/armnn.md" in message) == (flag is not None)
    assert flag is None or f"\n{flag} is a flag of Arm NN's ExecuteNetwork" in message
