"""`run` on a folder of pictures."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import COMMAND, echo_model, falconet, npy, record, refusal
from PIL import Image

SHAPE = [1, 2, 2, 1]
NAMES = ['a "é".PNG', "b.bmp", "more/b.png"]


@pytest.fixture(autouse=True)
def photos(in_scratch_folder):
    Path("photos/more").mkdir(parents=True)
    for shade, name in enumerate(NAMES):
        Image.new("L", (4, 4 + shade), shade).save(Path("photos", name))
    Path("photos/._b.bmp").write_text("macOS leaves these")


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_line_for_each_picture():
    Path("photos/c.heic").touch()
    done = falconet("run", echo_model(SHAPE, np.uint8), "-i", "photos")
    assert lines(done.stdout) == [
        {
            "file": f"photos/{name}",
            "width": 4,
            "height": 4 + shade,
            "outputs": [{"name": "y", "shape": SHAPE, "values": [shade] * 4}],
        }
        for shade, name in enumerate(NAMES)
    ]
    assert "3 of 3 images" in done.stderr
    assert "1 file (c.heic)" in done.stderr


def test_a_bad_picture_fails_alone():
    Path(os.fsdecode(b"photos/aa\xff.jpg")).write_text("<html>")
    arguments = "run", echo_model(SHAPE), "-i", "photos/", "-o", "out.jsonl"
    done = falconet(*arguments, status=1, errors="replace")
    written = lines(Path("out.jsonl").read_text())
    assert ["error" in line for line in written] == [False, True, False, False]
    assert done.stdout == ""
    assert "1 of 4 images failed" in done.stderr


def test_other_inputs_stay_the_same():
    model, same = echo_model(SHAPE, np.uint8, "ab"), npy(np.full(SHAPE, 7, np.uint8))
    got = lines(falconet("run", model, "-i", "b=photos", same).stdout)
    assert [[out["values"][0] for out in line["outputs"]] for line in got] == [
        [7, i] for i in range(3)
    ]


def test_drawings_keep_their_names_and_are_not_read_again():
    for _ in range(2):
        done = falconet("run", echo_model(SHAPE, np.uint8), "-i", "photos", "--draw", "photos/out")
        assert [line["segments"][0]["class"] for line in lines(done.stdout)] == [0, 1, 2]
    assert [Image.open(Path("photos/out", name)).height for name in NAMES] == [4, 5, 6]


def test_drawings_never_replace_photos():
    Path("out").mkdir()
    Path("out/b.bmp").symlink_to("../photos/b.bmp")
    for folder in ("photos/", "out"):
        assert "overwrite" in refusal("run", echo_model(SHAPE), "-i", "photos", "--draw", folder)


def test_a_terminal_gets_a_line_that_changes():
    screen, terminal = pty.openpty()
    command = [COMMAND, "run", echo_model(SHAPE), "-i", "photos", "-o", "out.jsonl"]
    subprocess.run(command, stderr=terminal, check=True, timeout=120)
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert [part.count(b" of 3 images") for part in shown.split(b"\r\x1b[K")] == [1, 1, 1]


def test_mistakes_are_named():
    Path("empty").mkdir()
    model = echo_model(SHAPE)
    assert "holds no" in refusal("run", model, "-i", "empty")
    assert "images" not in refusal("run", model, "-i", "photos", "-o", "absent/out.jsonl")
    assert ".jsonl" in refusal("run", model, "-i", "photos", "-o", "out.npz")
    assert "folder" in refusal("run", model, "-i", "photos", "--draw", "out.png")
    assert "folder" in refusal("run", model, "-i", "photos/b.bmp", "photos/more/b.png")
    assert "folder" in refusal("bench", model, "-i", "photos")


def test_json_is_valid_for_any_numbers():
    x = np.float32([0.3, np.nan, -np.inf, 2])
    assert record(echo_model([4]), "-i", npy(x))["outputs"][0]["values"] == [0.3, None, None, 2]
    large = record(echo_model([5001]), "-i", npy(np.arange(5001, dtype=np.float32)))
    assert large == {
        "outputs": [{"name": "y", "shape": [5001], "min": 0, "mean": 2500, "max": 5000}]
    }
