"""`run` on raw and Y4M frames."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import COMMAND, echo_model, falconet, npy, refusal, save_model, tensor
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from PIL import Image

RGB = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 3), np.uint8)
OPEN = [1, "height", "width", 3]
# Four pixels of Y 100, U 90 and V 200, and their colour by the formulas of each standard.
LUMA, U, V = bytes([100]), bytes([90]), bytes([200])
I420 = LUMA * 4 + U + V
LIMITED_601, FULL_601, LIMITED_709 = (213, 54, 21), (201, 62, 33), (227, 68, 18)


def y4m(frames, fields="W2 H2 F30:1 Ip A1:1 C420jpeg"):
    return f"YUV4MPEG2 {fields}\n".encode() + b"".join(b"FRAME\n" + each for each in frames)


def piped(data, *arguments, model=None, status=0):
    Path("stream").write_bytes(data)
    with open("stream") as stream:
        model = model or echo_model(OPEN, np.uint8)
        return falconet("run", model, "-i", "-", *arguments, stdin=stream, status=status)


def outputs(done, index=0):
    found = [json.loads(line)["outputs"][index] for line in done.stdout.splitlines()]
    return np.concatenate([np.reshape(each["values"], each["shape"]) for each in found])


def test_a_line_for_each_raw_frame():
    padded = np.pad(RGB[..., ::-1].reshape(2, 3, 15), [(0, 0), (0, 0), (0, 4)])
    done = piped(padded.tobytes(), "--format", "bgr", "--size", "5x3", "--stride", "19")
    assert_array_equal(outputs(done), RGB)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(it["frame"], it["width"], it["height"]) for it in lines] == [(0, 5, 3), (1, 5, 3)]


def test_frames_are_turned_upright():
    done = piped(RGB.tobytes(), "--format", "rgb", "--size", "5x3", "--rotate", "90")
    assert_array_equal(outputs(done), np.rot90(RGB, -1, (1, 2)))


@pytest.mark.parametrize(
    ("data", "arguments", "colour"),
    [
        (y4m([I420]), [], LIMITED_601),
        (y4m([I420], "H2 W2 XCOLORRANGE=FULL"), [], FULL_601),
        (y4m([I420], "W2 H2 XCOLORRANGE=FULL"), ["--range", "limited"], LIMITED_601),
        (y4m([I420], "W2 H2 C420mpeg2 XYSCSS=420MPEG2"), ["--matrix", "bt709"], LIMITED_709),
        (y4m([LUMA * 4] * 2, "W2 H2 Cmono XCOLORRANGE=FULL"), [], (100, 100, 100)),
        (y4m([LUMA * 9 + U * 4 + V * 4] * 2, "W3 H3"), [], LIMITED_601),
        (LUMA * 4 + V + U, ["--format", "nv21", "--size", "2x2"], LIMITED_601),
        ((LUMA + U + LUMA + V) * 2, ["--format", "yuyv", "--size", "2x2"], LIMITED_601),
    ],
)
def test_colours(data, arguments, colour):
    pixels = outputs(piped(data, *arguments))
    assert_allclose(pixels, np.broadcast_to(colour, pixels.shape), atol=1)


def test_an_assumed_matrix_is_named_once():
    assert piped(y4m([I420] * 3)).stderr.count("bt601") == 1
    assert piped(y4m([I420]), "--matrix", "bt601", "--range", "full").stderr == ""


def test_a_frame_is_answered_before_the_next_arrives():
    command = [COMMAND, "run", echo_model(OPEN), "-i", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for index, data in enumerate([y4m([I420]), b"FRAME Ip\n" + I420]):
            process.stdin.write(data)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["frame"] == index
    assert process.returncode == 0


def test_other_inputs_and_state_go_with_the_frames():
    ports = [tensor(name, np.float32, [1, 3, 5, 3]) for name in ("bias", "x", "before", "after")]
    model = save_model(
        [helper.make_node("Sum", ["bias", "x", "before"], ["after"])], ports[:3], ports[3:]
    )
    arguments = f"bias={npy(np.ones((1, 3, 5, 3), np.float32))}", "--state", "before=after"
    raw = "--format", "rgb", "--size", "5x3", "--std", "1"
    done = piped(RGB.tobytes(), *arguments, *raw, model=model)
    assert_array_equal(outputs(done), np.cumsum(RGB + 1.0, axis=0))


def test_files_of_frames_and_their_drawings():
    Path("clip.y4m").write_bytes(y4m([I420] * 2))
    start = "run", echo_model(OPEN, np.uint8), "--task", "picture", "-i"
    assert falconet(*start, "clip.y4m", "--draw", "drawn", "-o", "out.jsonl").stdout == ""
    assert len(Path("out.jsonl").read_text().splitlines()) == 2
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["000000.jpg", "000001.jpg"]
    Path("clip.raw").write_bytes(RGB.tobytes())
    falconet(*start, "clip.raw", "--format", "rgb", "--size", "5x3", "--draw", "last.png")
    assert_array_equal(Image.open("last.png"), RGB[-1])
    assert "no multiple" in refusal(*start, "clip.raw", "--format", "rgb", "--size", "4x3")


@pytest.mark.parametrize(
    ("data", "arguments", "lines", "words"),
    [
        (b"", [], 0, "no frames"),
        (y4m([]), [], 0, "no frames"),
        (bytes(99), [], 0, "--format and --size"),
        (y4m([I420], "W2 H2 C444"), [], 0, "yuv420p"),
        (y4m([I420], "W2 H-2"), [], 0, "2 x 0 pixels"),
        (y4m([I420], "W4294967296 H4294967296"), [], 0, "pixels"),
        (y4m([I420], "X" * 2000), [], 0, "no end"),
        (y4m([I420, I420[:4]]), [], 1, "after 4 of its 6 bytes"),
        (y4m([I420 + b"?", I420]), [], 1, "frame 1 doesn't start"),
        (y4m([I420]), ["--format", "grey", "--size", "4x4"], 0, "is a Y4M stream"),
        (bytes(8), ["--format", "nv12", "--size", "2x2"], 1, "check --format"),
        (bytes(8), ["--format", "rgb", "--size", "2x2", "--stride", "5"], 0, "stride"),
        (bytes(8), ["--format", "rgb", "--size", "2"], 0, "WIDTHxHEIGHT"),
        (bytes(8), ["--format", "p010", "--size", "2x2"], 0, "nv12"),
        (y4m([I420]), ["--rotate", "45"], 0, "90"),
        (y4m([I420]), ["--draw", "out.mp4"], 0, ".png"),
        (y4m([I420]), ["-o", "out.npz"], 0, ".jsonl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(data, arguments, lines, words):
    done = piped(data, *arguments, status=1)
    assert len(done.stdout.splitlines()) == lines
    assert words in done.stderr


def test_options_of_frames_need_frames():
    Image.fromarray(RGB[0]).save("x.png")
    assert "apply to frames" in refusal("run", echo_model(OPEN), "-i", "x.png", "--rotate", "90")
    assert "only `falconet run`" in refusal("bench", echo_model(OPEN), "-i", "-")
    assert "--size" in piped(bytes(8), "--format", "rgb", status=2).stderr


def test_a_format_may_be_in_capitals():
    assert_array_equal(outputs(piped(RGB.tobytes(), "--format", "RGB", "--size", "5X3")), RGB)


@pytest.mark.parametrize("source", ["photos/x.png", "photos", "x.y4m"])
def test_a_size_that_an_open_model_cannot_take_has_a_remedy(source):
    nodes = [helper.make_node("SpaceToDepth", ["x"], ["y"], blocksize=4)]
    model = save_model(
        nodes, [tensor("x", np.float32, [1, 3, "h", "w"])], [tensor("y", np.float32, None)]
    )
    Path("photos").mkdir()
    Image.fromarray(RGB[0]).save("photos/x.png")
    Path("x.y4m").write_bytes(y4m([I420]))
    assert "with --shape" in falconet("run", model, "-i", source, status=1).stderr
    falconet("run", model, "-i", source, "--shape", "1x3x4x8")


def test_a_selection_without_results_is_named_once():
    assert piped(y4m([I420, I420]), "--top", "1").stderr.count("have no effect") == 1
    assert "no effect" not in piped(y4m([I420])).stderr
