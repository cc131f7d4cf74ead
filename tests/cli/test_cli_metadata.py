"""Labels and normalisation that a model carries."""

import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from command_line import echo_model, falconet, npy, quantised_echo_model, results, save_tflite
from numpy.testing import assert_allclose
from PIL import Image

from falconet import Model

PIXEL = np.uint8([[[10, 200, 90]]])


@pytest.fixture(autouse=True)
def picture(in_scratch_folder):
    Image.fromarray(PIXEL).save("x.png")


def onnx_model(dtype=np.float32, **properties):
    model = onnx.load(echo_model([1, 1, 1, 3], dtype))
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, "model.onnx")
    return "model.onnx"


def flat(builder, value):
    """Writes a string, a list of floats or of tables, or a table whose integers are bytes."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [flat(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {field: flat(builder, x) for field, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value) + 1)
    for field, x in value.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        else:
            builder.PrependUint8Slot(field, x, 0)
    return builder.EndObject()


def tflite_model(packed="names.txt", compression=zipfile.ZIP_STORED, cut=None):
    normalisation = {0: 1, 1: {0: np.float32([0, 100, 0.1]), 1: np.float32([2])}}
    files = [{0: "readme.txt", 2: 1}, {0: "names.txt", 2: 2}, {0: "noms.txt", 2: 2}]
    about = {0: "Colours", 3: [{2: [{4: [normalisation]}], 3: [{6: files}]}], 5: "MIT"}
    builder = flatbuffers.Builder()
    builder.Finish(flat(builder, about), b"M001")

    path = quantised_echo_model([1, 1, 1, 3], np.int8, 0.5, 0)
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers))]
    model.buffers.append(schema.BufferT(data=list(builder.Output()[:cut])))
    save_tflite(model)
    if packed:
        with zipfile.ZipFile(path, "a", compression) as archive:
            archive.writestr(packed, "red\ngreen\nblue\n")
    return path


def test_the_keys_of_a_tflite_model():
    assert Model(tflite_model()).metadata == {
        "name": "Colours",
        "license": "MIT",
        "mean": "0,100,0.1",
        "std": "2",
        "labels_file": "names.txt",
    }


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_tflite_model_needs_no_options(compression):
    assert falconet("run", tflite_model(compression=compression), "-i", "x.png").stdout == (
        " 50.0000  green (class 1)\n 45.0000  blue (class 2)\n  5.0000  red (class 0)\n"
    )


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"packed": None}, "archive"),
        ({"packed": "other.txt"}, "names.txt"),
        ({"cut": 9}, "metadata"),
    ],
)
def test_unreadable_metadata_gets_one_notice(options, word):
    done = falconet("run", tflite_model(**options), "-i", "x.png")
    assert done.stdout.startswith("y: int8")
    assert [word in line for line in done.stderr.splitlines()] == [True]


@pytest.mark.parametrize(
    ("dtype", "arguments", "expected"),
    [
        (np.float32, [], (PIXEL - [1, 2, 3]) / 4),
        (np.float32, ["--std", "2"], PIXEL / 2),
        (np.uint8, [], PIXEL),
    ],
)
def test_normalisation(dtype, arguments, expected):
    model = onnx_model(dtype, mean="1, 2, 3", std="4")
    assert_allclose(results(model, "-i", "x.png", *arguments)["y"][0], expected)


def test_normalisation_is_for_images_alone():
    x = np.float32(PIXEL[None])
    assert_allclose(results(onnx_model(mean="7"), "-i", npy(x))["y"], x)


def test_a_label_file_overrides_the_models_labels():
    model = onnx_model(labels="red\ngreen\nblue")
    assert "green" in falconet("run", model, "-i", "x.png").stdout.splitlines()[0]
    Path("labels.txt").write_text("rot\ngrün\nblau")
    done = falconet("run", model, "-i", "x.png", "--labels", "labels.txt")
    assert "grün" in done.stdout.splitlines()[0]


def test_labels_that_do_not_suit_the_model_are_left_unused():
    done = falconet("run", onnx_model(labels='["red", "green", "blue"]'), "-i", "x.png")
    assert done.stdout.startswith("y: float32")
    assert "1 label" in done.stderr
