"""`run` on YOLO, DETR and models that give pictures. tests/vision checks the decoding itself."""

import json
from pathlib import Path

import numpy as np
import pytest
from command_line import echo_model, falconet, record, refusal, results, save_model, tensor
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from PIL import Image

GREY = 90
# A 64 x 64 input has 84 cells. The picture fills its rows from 16 to 48, at a fifth of its size.
CELLS = 84
BOX, BOX_IN_PICTURE = [32, 34, 40, 20], [60, 40, 260, 140]


@pytest.fixture(autouse=True)
def picture(in_scratch_folder):
    Image.new("RGB", (320, 160), (GREY,) * 3).save("x.png")


def giving(more_inputs=(), **outputs):
    """The arguments for a model with those outputs, whatever the picture."""
    arrays = {name: np.float32(value) for name, value in outputs.items()}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        for name, array in arrays.items()
    ]
    inputs = [tensor("x", np.float32, [1, 3, 64, 64]), *more_inputs]
    ports = [tensor(name, np.float32, array.shape) for name, array in arrays.items()]
    return save_model(nodes, inputs, ports), "-i", "x.png"


def yolo_table(*rows):
    table = np.zeros((1, len(rows[0]), CELLS))
    table[0, :, : len(rows)] = np.transpose(rows)
    return table


def changed_pixels():
    return (np.asarray(Image.open("out.png")) != GREY).any(axis=2)


def test_yolo_and_the_options_of_objects():
    start = giving(y=yolo_table([*BOX, 0, 0.75], [34, 34, 40, 20, 0, 0.5], [8, 24, 8, 8, 0.25, 0]))

    def scores(*arguments):
        return [each["score"] for each in record(*start, *arguments)["objects"]]

    done = falconet("run", *start, "--threshold", "0.3")
    assert done.stdout == "  0.7500  class 1 from (60, 40) to (260, 140)\n"
    assert "assuming" in done.stderr
    assert "letterbox" in done.stderr
    assert scores("--threshold", "0.2", "--iou", "0.95") == [0.75, 0.5, 0.25]
    assert scores("--iou", "0.95", "--max-objects", "2") == [0.75, 0.5]
    assert record(*start, "--fit", "stretch")["objects"][0]["box"] == [60, 60, 260, 110]


def test_frames_give_what_pictures_give():
    model, *photo = giving(y=yolo_table([*BOX, 0, 0.75]))
    expected = record(model, *photo, "--draw", "photo.png")["objects"]
    Path("x.raw").write_bytes(Image.open("x.png").tobytes())
    raw = "-i", "x.raw", "--format", "rgb", "--size", "320x160"
    assert record(model, *raw, "--draw", "frame.png")["objects"] == expected
    assert_array_equal(Image.open("frame.png"), Image.open("photo.png"))


def test_prototypes_become_smooth_masks_and_not_classes():
    y, x = np.mgrid[:16, :16] + 0.5
    prototypes = np.stack([2 - np.hypot(x - 8, y - 8.5), 0 * x, 0 * x])[None]
    start = giving(y=yolo_table([*BOX, 0.75, 0, 1, 0, 0]), prototypes=prototypes)
    [found] = record(*start, "--draw", "out.png")["objects"]
    assert found["box"] == BOX_IN_PICTURE

    mask, runs = np.zeros((160, 320), bool), found["mask"]["runs"]
    left, top, right, bottom = found["mask"]["box"]
    mask[top:bottom, left:right] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(
        -1, right - left
    )
    y, x = np.mgrid[:160, :320] + 0.5
    radius = np.hypot(x - 160, y - 90)
    assert mask[radius < 36].all()
    assert not mask[radius > 42].any()
    assert found["mask"]["area"] == mask.sum()
    assert f"covering {mask.sum()} pixels" in falconet("run", *start).stdout

    inside = np.s_[44:136, 64:256]
    assert changed_pixels()[mask].all()
    assert not changed_pixels()[inside][radius[inside] > 44].any()
    assert len(np.unique(np.asarray(Image.open("out.png"))[inside][..., 2])) > 20


def test_keypoints_need_a_task_and_unseen_ones_are_not_drawn():
    keypoints = np.tile([32.0, 40, 0], (17, 1))
    keypoints[5:7] = [20, 30, 0.5], [44, 30, 1]
    start = giving(y=yolo_table([*BOX, 0.75, *keypoints.flat]))
    assert "--task" in refusal("run", *start, "--draw", "out.png")
    [found] = record(*start, "--task", "keypoints", "--draw", "out.png")["objects"]
    assert found["keypoints"][4:7] == [[160, 120, 0], [100, 70, 0.5], [220, 70, 1]]
    assert changed_pixels()[70, 100:220].all(), "the line between the shoulders"
    assert not changed_pixels()[80:136, 64:256].any()
    printed = falconet("run", *start, "--task", "keypoints").stdout.splitlines()
    assert printed[6] == "          0.5000  keypoint 5 at (100, 70)"


def test_detr_is_refused_until_it_is_known():
    logits, boxes = [[[0, 9, 0], [0, 0, 9]]], [[[0.5, 0.5, 0.25, 0.5]] * 2]
    mask = tensor("pixel_mask", np.int64, [1, 64, 64])
    start = giving([mask], logits=logits, pred_boxes=boxes)
    assert "outputs" in record(*start)
    assert "--head" in refusal("run", *start, "--draw", "out.png")
    assert [each["box"] for each in record(*start, "--head", "detr")["objects"]] == [
        [120, 40, 200, 120]
    ]
    config = {"model_type": "detr", "architectures": ["DetrForObjectDetection"]}
    Path("config.json").write_text(json.dumps(config | {"id2label": {0: "cat", 1: "dog"}}))
    Path("photos").mkdir()
    Path("x.png").rename("photos/x.png")
    assert [each["label"] for each in record(start[0], "-i", "photos")["objects"]] == ["dog"]


def test_boxes_beyond_the_picture():
    boxes = [[[0.2499, 0.5, 0.5, 0.5], [0.5, 0.5, 1e9, 1e9]]]
    start = giving(logits=[[[9, 0], [5, 0]]], pred_boxes=boxes)
    done = falconet("run", *start, "--head", "detr", "--draw", "out.png")
    assert "from (0, 40) to (160, 120)" in done.stdout
    assert changed_pixels()[:, -1].all()


@pytest.mark.parametrize("channels", [1, 3])
def test_an_enlarged_picture_is_written_and_not_taken_for_a_mask(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (128, 128, channels), np.uint8)
    start = giving(y=pixels.transpose(2, 0, 1)[None] / 255)
    done = falconet("run", *start, "--draw", "out.png")
    assert done.stdout.startswith("a picture of 128 x 128 pixels")
    assert_array_equal(Image.open("out.png"), np.broadcast_to(pixels, (128, 128, 3)))
    size = {"width": 128, "height": 128, "channels": channels}
    assert record(*start, "--task", "picture")["picture"] == size


def test_classes_without_labels():
    start = giving(y=[[1, 3, 2]])
    printed = falconet("run", *start, "--task", "classes", "--top", "2").stdout
    assert printed == "  3.0000  class 1\n  2.0000  class 2\n"
    assert "gives classes" in refusal("run", *start, "--task", "classes", "--draw", "out.png")
    assert "[1, 3]" in refusal("run", *start, "--task", "objects")
    assert "keypoints" in refusal("run", *start, "--task", "pose")


def test_hugging_faces_open_channels_are_rgb():
    model = echo_model(["batch", "channels", "height", "width"], names=["pixel_values"])
    assert results(model, "-i", "x.png")["y"].shape == (1, 3, 160, 320)


def test_the_options_of_preparation():
    Image.new("RGB", (8, 4), (1, 2, 3)).save("x.png")
    arguments = "--fit", "letterbox", "--fill", "7", "--filter", "linear", "--bgr"
    fed = results(echo_model([4, 4, 3], np.uint8), "-i", "x.png", *arguments)["y"]
    assert fed[:, 0].tolist() == [[7, 7, 7], [3, 2, 1], [3, 2, 1], [7, 7, 7]]
