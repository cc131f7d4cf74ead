"""Names that could drive a terminal, or lead out of the folder that an archive is unpacked in."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_line import echo_model, falconet, npy, refusal, results, save_model, tensor
from onnx import helper

NAME = "a\x1b[2J\x07\r\nb\x7f\x9b\u202e\u2066é"
SHOWN = r"a\x1b[2J\x07\x0d\x0ab\x7f\u009b\u202e\u2066é"
X = np.float32([[1, 2]])


def is_harmless(text):
    return text.replace("\n", "").isprintable()


def hostile_model(operator="Neg"):
    node = helper.make_node(operator, [NAME], [NAME + "y"], NAME)
    ports = [[tensor(name, np.float32, X.shape)] for name in (NAME, NAME + "y")]
    return Path(save_model([node], *ports)).rename(NAME + ".onnx")


@pytest.mark.parametrize(
    "command",
    [
        ["run", "-i", "x.npy"],
        ["inspect", "--graph", "--backend", "cpu"],
        ["profile", "--runs", "1"],
        ["bench", "--runs", "1"],
    ],
    ids=lambda command: command[0],
)
def test_results_show_control_characters_as_text(command):
    npy(X)
    done = falconet(command[0], hostile_model(), *command[1:])
    assert SHOWN in done.stdout
    assert is_harmless(done.stdout + done.stderr)

    printed = falconet(command[0], hostile_model(), *command[1:], "--json").stdout
    assert is_harmless(printed)
    assert json.dumps(NAME)[1:-1] in json.dumps(json.loads(printed))


def test_so_do_findings_labels_and_errors():
    Path("labels.txt").write_text("\x1b[31mred\n\x9bblue\n")
    classes = falconet("run", echo_model(X.shape), "-i", npy(X), "--labels", "labels.txt").stdout
    assert r"\x1b[31mred" in classes
    assert r"\u009bblue" in classes
    for text in [
        falconet("verify", hostile_model("Log"), "-i", npy(-X), status=3).stdout,
        refusal("run", hostile_model(), "-i", npy(X[0])),
        refusal("run", NAME),
        falconet("inspect", "a", NAME, status=2).stderr,
    ]:
        assert SHOWN in text
        assert is_harmless(text)


def test_bytes_that_are_not_utf8_are_shown_as_text():
    assert r"\x9b\xc0\x9b\xe2\x80" in refusal("run", b"\x9b\xc0\x9b\xe2\x80")


def test_npz_members_are_safe_and_distinct_and_feed_back():
    harmless = [
        "model/conv/out:0",
        "x:0",
        "/fc/Gemm_output_0",
        "a..b/c",
        "größe",
        "50%",
        "..%2F..%2Fx",
    ]
    unsafe = [
        "../../x",
        "/etc/x",
        "a/../../b",
        "..\\x",
        "C:\\x",
        "C:../x",
        "a\x1bb",
        "a\0b",
        "a\1b",
    ]
    names = harmless + unsafe
    nodes = [helper.make_node("Add", ["x", "x"], [names[0]])]
    nodes += [
        helper.make_node("Add", [a, "x"], [b]) for a, b in zip(names, names[1:], strict=False)
    ]
    outputs = [tensor(name, np.float32, X.shape) for name in names]
    written = results(save_model(nodes, [tensor("x", np.float32, X.shape)], outputs), "-i", npy(X))
    assert list(written)[: len(harmless)] == harmless
    with zipfile.ZipFile("out.npz") as archive:
        members = archive.namelist()
    assert len(set(members)) == len(names)
    for member in members[len(harmless) :]:
        assert member.isprintable()
        assert not set(member) & set("/\\:")

    Path("out.npz").rename("in.npz")
    echoed = results(echo_model(X.shape, names=names), "-i", "in.npz")
    np.testing.assert_array_equal(list(echoed.values()), [X * (i + 2) for i in range(len(names))])
