"""Segmentations that `run` prints and draws."""

from pathlib import Path

import numpy as np
import pytest
from command_line import falconet, record, refusal, save_model, tensor
from onnx import helper, numpy_helper
from PIL import Image

GREY = 90
CLASSES = np.int64([[0, 0, 0, 0, 3, 3, 3, 3]] * 2 + [[0, 0, 0, 0, 0, 0, 1, 1]] * 2)
SCORES = np.eye(4, dtype=np.float32)[CLASSES]
SHARES = {0: 0.625, 3: 0.25, 1: 0.125}


@pytest.fixture(autouse=True)
def picture(in_scratch_folder):
    Image.new("RGB", (320, 160), (GREY,) * 3).save("x.png")


def giving(output):
    """The arguments for a model with that output, whatever the picture."""
    node = helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(output))
    inputs = [tensor("x", np.float32, [1, 3, 16, 32])]
    return save_model([node], inputs, [tensor("y", output.dtype, output.shape)]), "-i", "x.png"


def labels(text):
    Path("labels.txt").write_text(text)
    return "--labels", "labels.txt"


def shares(output, *arguments):
    segments = record(*giving(output), "--draw", "out.png", *arguments)["segments"]
    return {each["class"]: each["share"] for each in segments}


@pytest.mark.parametrize(
    "output",
    [CLASSES[None], np.uint8(CLASSES[None, None]), SCORES[None], SCORES.transpose(2, 0, 1)[None]],
)
def test_the_overlay_colours_all_but_the_background(output):
    assert shares(output) == SHARES
    pixels = np.asarray(Image.open("out.png"))
    assert (pixels[32:, :155] == GREY).all()
    regions = [pixels[:75, 165:], pixels[85:, 245:], pixels[100:, 165:220]]
    colours = [{tuple(colour) for colour in region[5:-5, 20:].reshape(-1, 3)} for region in regions]
    assert [len(each) for each in colours] == [1, 1, 1]
    assert len(set.union(*colours)) == 3
    assert (pixels[:32, :80] < 60).all(axis=2).sum() > 100, "the legend"


@pytest.mark.parametrize("output", [CLASSES[None], SCORES[None]])
def test_printing(output):
    assert falconet("run", *giving(output), *labels("road\ncar\nbus\nsky")).stdout == (
        "  62.50%  road (class 0)\n  25.00%  sky (class 3)\n  12.50%  car (class 1)\n"
    )


def test_outlines_are_antialiased():
    shares(np.tri(4, 8, dtype=np.int64)[None])
    reds = np.unique(np.asarray(Image.open("out.png"))[40:, :, 0])
    assert reds[0] == GREY
    assert len(reds) > 20


def test_a_first_class_that_is_something_is_coloured():
    shares(CLASSES[None], *labels("road\ncar\nbus\nsky"))
    assert Image.open("out.png").getpixel((50, 120)) != (GREY,) * 3


def test_a_mask_of_probabilities_or_logits():
    mask = np.float32(CLASSES[None, None]) / 4
    assert shares(mask) == {0: 0.75, 1: 0.25}
    assert shares(mask, "--threshold", "0.2") == {0: 0.625, 1: 0.375}
    assert shares(mask - 0.125) == {0: 0.625, 1: 0.375}


def test_only_class_numbers_are_a_segmentation_unasked():
    assert "segments" in record(*giving(CLASSES[None]))
    assert "outputs" in record(*giving(SCORES[None]))


def test_three_channels_are_a_picture_unless_they_are_probabilities_or_have_labels():
    scores = np.eye(3, dtype=np.float32)[np.minimum(CLASSES, 2)][None]
    assert shares(scores) == shares(scores / 2, *labels("a\nb\nc")) == {0: 0.625, 2: 0.25, 1: 0.125}
    assert "--labels" in refusal("run", *giving(scores / 2), "--draw", "out.png")


def test_mistakes_are_named():
    assert "[1, 10]" in refusal("run", *giving(np.zeros((1, 10))), "--draw", "out.png")
    assert "3 labels" in refusal("run", *giving(CLASSES[None]), *labels("a\nb\nc"))
    assert "line 2" in refusal("run", *giving(CLASSES[None]), *labels("a\n\nb\nc\nd"))
    assert not Path("out.png").exists()
