"""Objects that `run` prints and draws."""

import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from command_line import ROOT, falconet, npy, record, refusal, save_tflite
from flatbuffers import flexbuffers
from PIL import Image

SHARED = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared"))
GREY = 90

# As (y, x, height, width). The last sticks out of the picture.
ANCHORS = np.float32([[0.5, 0.25, 0.4, 0.3], [0.25, 0.75, 0.3, 0.2], [0.9, 0.9, 0.4, 0.4]])
SCORES = np.float32([[0, 0, 0.875], [0.75, 0, 0], [0, 0.25, 0]])
FOUND = [
    {"class": 2, "label": None, "score": 0.875, "box": [40, 60, 160, 140]},
    {"class": 0, "label": None, "score": 0.75, "box": [260, 20, 340, 80]},
]


@pytest.fixture(autouse=True)
def picture(in_scratch_folder):
    Image.new("L", (400, 200), GREY).save("x.png")


def detector(order=(0, 1, 2, 3), scores=SCORES):
    """Finds the anchors, whatever the picture. `order` arranges boxes, classes, scores, count."""
    weights = [np.zeros((1, 3, 4), np.float32), scores[None], ANCHORS]
    options = {"num_classes": 3, "max_detections": 5, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    options |= {f"{axis}_scale": 1.0 for axis in "yxhw"}
    tensors = [schema.TensorT(shape=[1, 8, 8, 3], name="image")]
    tensors += [schema.TensorT(shape=x.shape, buffer=i + 1) for i, x in enumerate(weights)]
    tensors += [schema.TensorT(name=f"out{i}") for i in range(4)]
    custom = list(flexbuffers.Dumps(options))
    op = schema.OperatorT(inputs=[1, 2, 3], outputs=[4, 5, 6, 7], customOptions=custom)
    code = schema.OperatorCodeT(32, "TFLite_Detection_PostProcess", builtinCode=32)
    graph = schema.SubGraphT(tensors, [0], [4 + i for i in order], [op])
    buffers = [schema.BufferT(), *(schema.BufferT(data=list(x.tobytes())) for x in weights)]
    return save_tflite(schema.ModelT(3, [code], [graph], buffers=buffers))


def labels(text):
    Path("labels.txt").write_text(text)
    return "--labels", "labels.txt"


def drawn(*arguments):
    falconet("run", detector(), "-i", "x.png", "--draw", "out.png", *arguments)
    return np.asarray(Image.open("out.png"))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1), (3, 2, 1, 0)])
def test_the_outputs_may_come_in_any_order(order):
    expected = {"file": "x.png", "width": 400, "height": 200, "objects": FOUND}
    assert record(detector(order), "-i", "x.png") == expected


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_whole_scores_are_not_taken_for_classes(order):
    model = detector(order, np.float32(SCORES > 0.8))
    assert record(model, "-i", "x.png")["objects"] == [FOUND[0] | {"score": 1}]


@pytest.mark.parametrize("text", ["cat\nfox\ndog", "???\ncat\nfox\ndog", "1 cat\n3 dog"])
def test_printing(text):
    assert falconet("run", detector(), "-i", "x.png", *labels(text)).stdout == (
        "  0.8750  dog (class 2) from (40, 60) to (160, 140)\n"
        "  0.7500  cat (class 0) from (260, 20) to (340, 80)\n"
    )


def test_the_threshold():
    objects = record(detector(), "-i", "x.png", "--threshold", "0")["objects"]
    assert [each["box"] for each in objects[2:]] == [[280, 140, 400, 200]]
    assert "no object" in falconet("run", detector(), "-i", "x.png", "--threshold", "0.9").stdout


def test_without_a_picture_boxes_are_fractions():
    found = record(detector(), "-i", npy(np.zeros((1, 8, 8, 3), np.float32)))["objects"]
    assert found[0]["box"] == pytest.approx([0.1, 0.3, 0.4, 0.7])


def test_boxes_and_tags_are_drawn_and_the_rest_is_left():
    pixels = drawn()
    changed = (pixels != GREY).any(axis=2)
    for left, top, right, bottom in (each["box"] for each in FOUND):
        assert changed[[top, bottom - 1], left:right].all()
        assert changed[top:bottom, [left, right - 1]].all()
        assert not changed[top + 3 : bottom - 3, left + 3 : right - 3].any()
        tag = pixels[top - 16 : top, left : left + 70].max(axis=2)
        assert (tag < 80).sum() > 50
        assert len(np.unique(tag)) > 30, "the letters are antialiased"
        changed[top - 16 : top, left : left + 90] = changed[top:bottom, left:right] = False
    assert not changed.any()
    assert tuple(pixels[100, 40]) != tuple(pixels[50, 260])


def install_fonts(monkeypatch, *names):
    """Hides all fonts from the command, except these of DejaVu's."""
    folder = Path("fonts").resolve()
    folder.mkdir()
    for name in names:
        (folder / name).symlink_to(next(Path("/usr/share/fonts").rglob(name)))
    for variable in ("HOME", "XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(variable, str(folder.parent))


def test_letters_beyond_ascii(monkeypatch):
    install_fonts(monkeypatch, "DejaVuSansMono.ttf", "DejaVuSans.ttf")
    names = "", "Mowe", "Möwe", "собака", "собаке", "σκύλος", "ⴰⵢⴷⵉ", "é" * 99, "a\x1b"
    drawings = {drawn(*labels(f"0 a\n2 {name}" if name else "a\nb\nc")).tobytes() for name in names}
    assert len(drawings - {drawn(*labels("a\nb\n猫")).tobytes()}) == len(names)


@pytest.mark.parametrize("text", ["猫\n狐\n犬", "قط\nثعلب\nكلب"])
def test_labels_that_cannot_be_written_are_drawn_as_numbers(text, monkeypatch):
    install_fonts(monkeypatch, "DejaVuSans.ttf")
    assert (drawn(*labels(text)) == drawn()).all()
    done = falconet("run", detector(), "-i", "x.png", "--draw", "out.png", *labels(text))
    assert done.stderr.count("drawn as their classes' numbers") == 1


def test_without_a_font_boxes_are_still_drawn(monkeypatch):
    install_fonts(monkeypatch)
    done = falconet("run", detector(), "-i", "x.png", "--draw", "out.png")
    assert done.stderr.count("no font is installed") == 1
    changed = (np.asarray(Image.open("out.png")) != GREY).any(axis=2)
    assert changed[60, 40:160].all()
    assert not changed[:60, :200].any()


@pytest.mark.parametrize(
    ("name", "kind"), [("out.JPG", "JPEG"), ("out.bmp", "BMP"), ("out.webp", "WEBP")]
)
def test_a_turned_photo_is_drawn_upright(name, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 40)).save("x.jpg", exif=exif)
    assert record(detector(), "-i", "x.jpg", "--draw", name)["objects"][0]["box"] == [4, 6, 16, 14]
    assert (Image.open(name).format, Image.open(name).size) == (kind, (40, 20))


def test_mistakes_are_named():
    start = "run", detector(), "-i", "x.png"
    assert "detects 3 classes" in refusal(*start, *labels("Animals\ncat\nfox\ndog"))
    assert "overwrite" in refusal(*start, "--draw", "./x.png")
    assert ".png" in refusal(*start, "--draw", "model.tflite")
    assert "--draw" in refusal(*start, "-o", "out.png")


@pytest.mark.skipif(not (SHARED / "models").exists(), reason=f"{SHARED} is absent")
def test_a_trained_detector_finds_two_dogs():
    model = SHARED / "models" / "ssd_mobilenet_v1_coco_uint8.tflite"
    objects = record(model, "-i", SHARED / "media" / "dogs.jpg")["objects"]
    assert [each["label"] for each in objects[:2]] == ["dog", "dog"]
