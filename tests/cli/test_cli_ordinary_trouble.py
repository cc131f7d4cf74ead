"""Awkward names, downloads that went wrong, and a command that is cut off."""

import fcntl
import os
import resource
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import (
    echo_model,
    falconet,
    npy,
    quantised_echo_model,
    refusal,
    save_model,
    tensor,
)
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from PIL import Image

X = np.arange(200, dtype=np.float32)
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize("name", ["mes modèles [1]", "模型", os.fsdecode(b"caf\xe9")])
def test_paths_with_spaces_and_accents(name):
    folder = Path(name)
    folder.mkdir()
    ports = [[tensor(port, np.float32, X.shape)] for port in "xy"]
    node = helper.make_node("Add", ["x", "w"], ["y"])
    model = onnx.load(save_model([node], *ports, [numpy_helper.from_array(X, "w")]))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="poids é", size_threshold=0)
    model = Path("m.onnx").rename(folder / f"{name}.onnx")
    Path("poids é").rename(folder / "poids é")
    falconet("run", model, "-i", npy(X, folder / f"{name}.npy"), "-o", folder / "résultat 1.npy")
    assert_array_equal(np.load(folder / "résultat 1.npy"), 2 * X)


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "M.BIN", "m"])
def test_a_model_is_known_by_its_contents(name):
    x = np.int8([[1, 2]])
    for make in (echo_model, lambda shape, dtype: quantised_echo_model(shape, dtype, 1, 0)):
        Path(make([1, 2], np.int8)).rename(name)
        assert falconet("run", name, "-i", npy(x)).stdout.endswith(" 1 2\n")


def test_files_that_were_never_fetched():
    for name in ("m.onnx", "x.jpg", "x.npy"):
        Path(name).write_text(POINTER)
    assert "git lfs pull" in refusal("run", "m.onnx")
    assert "Git LFS" in refusal("run", echo_model(X.shape), "-i", "x.jpg")
    assert "Git LFS" in refusal("run", echo_model(X.shape), "-i", "x.npy")


@pytest.mark.parametrize(
    ("flag", "name"), [("-o", "out.npy"), ("-o", "out.jsonl"), ("--draw", "out.png")]
)
def test_a_kill_while_writing_leaves_the_old_file(flag, name):
    def die_after_50_bytes():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    Image.new("L", (4, 4)).save("x.png")
    Path(name).write_text("old")
    arguments = "run", echo_model([1, 4, 4, 1]), "-i", "x.png", flag, name
    falconet(*arguments, status=-signal.SIGXFSZ, preexec_fn=die_after_50_bytes)
    assert Path(name).read_text() == "old"
    falconet(*arguments)
    assert Path(name).stat().st_size > 50
    assert not list(Path().glob(".*"))


def test_a_write_removes_abandoned_drafts_but_not_a_live_writers():
    abandoned, live, other = map(Path, [".falconet-1.draft", ".falconet-2.draft", ".other.draft"])
    for path in (abandoned, live, other):
        path.write_text("half")
    with live.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        falconet("run", echo_model(X.shape), "-i", npy(X), "-o", "out.npy")
    assert set(Path().glob(".*")) == {live, other}


@pytest.mark.parametrize("name", ["x.png", "x.jpg"])
def test_a_lack_of_memory_is_not_blamed_on_the_image(name):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (40 << 20, 40 << 20))

    Image.new("L", (7000, 7000)).save(name)
    arguments = "run", echo_model([1, 4, 4, 1]), "-i", name, "--threads", "1"
    done = falconet(*arguments, status=1, preexec_fn=limit_memory)
    assert f"memory ran out while decoding {name}" in done.stderr
