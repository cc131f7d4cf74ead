"""What a model's own metadata, and the files beside it, say about its input and outputs."""

import io
import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from vision_rig import echo, giving, noise, ultralytics

from falconet.vision import Pipeline, Preprocessor

OPEN = ["n", 3, "h", "w"]
AWKWARD_NAMES = ["l'été", 'say "hi"', "back\\slash", "tab\there", "\x7f", "猫: True"]


@pytest.fixture
def beside(tmp_path):
    """Writes settings files, and returns their folder."""

    def write(**files):
        for name, contents in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(contents))
        return tmp_path

    return write


def quantised_yolo(names):
    """A TFLite file as ultralytics exports one, which finds the last class in the middle."""
    rows = np.full((1, 4 + len(names), 84), -128, np.int8)
    rows[0, [0, 1, 2, 3, -1], 5] = np.array([128, 128, 64, 32, 192]) - 128
    scale = schema.QuantizationParametersT(scale=[1 / 256], zeroPoint=[-128])
    int8 = schema.TensorType.INT8
    tensors = [
        schema.TensorT([1, 64, 64, 3], int8, name="image", quantization=scale),
        schema.TensorT(rows.shape, int8, buffer=1, name="rows", quantization=scale),
    ]
    buffers = [schema.BufferT(), schema.BufferT(data=list(rows.tobytes()))]
    model = schema.ModelT(3, [], [schema.SubGraphT(tensors, [0], [1], [])], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_packed(model, name, contents, compression=zipfile.ZIP_DEFLATED, level=None):
    file = io.BytesIO(model)
    with zipfile.ZipFile(file, "a", compression, compresslevel=level) as archive:
        archive.writestr(name, contents)
    return file.getvalue()


@pytest.mark.parametrize(("name", "write"), [("metadata.json", json.dumps), ("meta.txt", repr)])
@pytest.mark.parametrize(
    ("compression", "level"), [(zipfile.ZIP_STORED, None), *[(zipfile.ZIP_DEFLATED, 0), (8, 9)]]
)
@pytest.mark.parametrize("count", [1, 3000])
def test_ultralytics_metadata_in_a_tflite_file(name, write, compression, level, count):
    names = [f"class {i * i}{'!' * (i % 700 == 1) * 600}" for i in range(count)]
    contents = write(ultralytics("detect", names))
    pipeline = Pipeline(with_packed(quantised_yolo(names), name, contents, compression, level))
    (found,) = pipeline(noise(128, 256, 3), format="rgb").objects
    assert (found.label, found.score, found.box) == (names[-1], 0.75, (96, 48, 160, 80))
    assert pipeline.notices == []


def test_a_damaged_archive_is_left_unused():
    model = quantised_yolo(["cat"])
    whole = with_packed(model, "metadata.json", json.dumps(ultralytics("detect", ["cat"])))
    outcomes = set()
    for at in range(len(model), len(whole)):
        pipeline = Pipeline(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        (found,) = pipeline(noise(64, 64, 3), format="rgb").objects
        outcomes.add((found.label, any("left unused" in it for it in pipeline.notices)))
    # Damage to the last record hides the archive, and some fields are never read.
    assert outcomes == {(None, True), (None, False), ("cat", False)}


def test_names_may_hold_any_text():
    scores = np.float32([[6, 5, 4, 3, 2, 1]])
    model = giving(scores, metadata=ultralytics("classify", AWKWARD_NAMES))
    assert [it.label for it in Pipeline(model, top=9)(noise(9, 9)).classes] == AWKWARD_NAMES


def test_an_open_yolo_is_padded_to_its_stride():
    metadata = ultralytics("detect", ["cat"], imgsz=[640, 640])
    prepared = Preprocessor(echo(OPEN, np.float32, metadata))(noise(1080, 1920))
    assert prepared.shape == (1, 3, 384, 640)
    assert_array_equal(prepared[0, :, [11, 372]], np.float32(114 / 255))


@pytest.mark.parametrize(
    ("config", "size", "expected"),
    [
        ({"size": {"shortest_edge": 80, "longest_edge": 133}}, (43, 51), (80, 94)),
        ({"size": 80, "max_size": 133}, (192, 108), (133, 75)),
        ({"size": {"height": 20, "width": 30}}, (43, 51), (20, 30)),
        ({"size": 24}, (43, 51), (24, 24)),
        ({"size": 24, "do_resize": False}, (43, 51), (43, 51)),
    ],
)
def test_hugging_face_sizes(beside, config, size, expected):
    folder = beside(preprocessor_config=config)
    assert Preprocessor(echo(OPEN, np.float32), folder=folder)(noise(*size)).shape[2:] == expected


NORMALISATION = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.5]}
TIMM = {"input_size": [3, 28, 28], "crop_pct": 0.875, "interpolation": "bilinear"}
TIMM |= {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.5]}


@pytest.mark.parametrize(
    "files",
    [
        {"preprocessor_config": NORMALISATION | {"size": 28, "crop_pct": 0.875}},
        {
            "preprocessor_config": NORMALISATION
            | {"size": {"shortest_edge": 32}, "do_center_crop": True, "crop_size": 28}
        },
        {"config": {"pretrained_cfg": TIMM}},
    ],
)
def test_hugging_face_crops(beside, files):
    image = Image.fromarray(noise(64, 96, 3))
    got = Preprocessor(echo(OPEN, np.float32), folder=beside(**files))(image)[0].transpose(1, 2, 0)
    expected = np.asarray(image.resize((48, 32), Image.Resampling.BILINEAR))[2:30, 10:38]
    levels = (got * NORMALISATION["image_std"] + NORMALISATION["image_mean"]) * 255
    assert_allclose(levels, expected, atol=1.001)


@pytest.mark.parametrize(("kind", "labels"), [("detr", ["b"]), ("rt_detr", ["c", "b"])])
def test_the_files_beside_a_model_name_its_head(beside, kind, labels):
    outputs = {"logits": np.float32([[[-9, 2, 0]] * 2]), "pred_boxes": np.ones((1, 2, 4), "f")}
    outputs["logits"][0, 1] = -9, -9, 3
    names = dict(enumerate("ab" if kind == "detr" else "abc"))
    config = {"architectures": ["AnyForObjectDetection"], "model_type": kind, "id2label": names}
    path = beside(config=config, preprocessor_config={"size": 64}) / "onnx" / "model.onnx"
    path.parent.mkdir()
    path.write_bytes(giving(outputs))
    pipeline = Pipeline(path)
    assert [it.label for it in pipeline(noise(9, 19)).objects] == labels
    assert pipeline.notices == []


def test_bad_settings_are_left_unused(beside):
    folder = beside(config={"id2label": {"one": "a"}}, preprocessor_config={"size": "large"})
    pipeline = Pipeline(giving(np.float32([[0.25, 0.75]])), folder=folder)
    assert pipeline(noise(64, 64)).classes[0] == (1, None, 0.75, 0)
    assert "'id2label' in config.json" in pipeline.notices[0]
    assert "'size' in preprocessor_config.json" in pipeline.notices[1]
