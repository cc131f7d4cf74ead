"""Every kind of result, from models whose outputs are constants.

The usual input is 64 x 64 and the usual frame 256 x 128, so a letterbox shrinks the frame by 4 and
puts 16 rows above it.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from vision_rig import declared, echo, giving, noise, onnx_bytes, ultralytics

import falconet
from falconet.vision import Pipeline

FRAME = np.zeros((128, 256, 3), np.uint8)
CELLS = 8 * 8 + 4 * 4 + 2 * 2
NAMES = ["cat", "dog", "fox"]

# Each is a centre, a size and three scores. The second is suppressed by the first, the third is of
# another class, the fourth sticks out of the frame, and the last scores too little.
ROWS = np.float32(
    [
        [20, 30, 16, 8, 0.1, 0.9, 0],
        [21, 30, 16, 8, 0.1, 0.8, 0],
        [21, 30, 16, 8, 0.7, 0.1, 0],
        [60, 46, 16, 8, 0, 0, 0.3],
        [40, 30, 16, 8, 0.2, 0, 0],
    ]
)
FOUND = [
    ("dog", 0.9, (48, 40, 112, 72)),
    ("cat", 0.7, (52, 40, 116, 72)),
    ("fox", 0.3, (208, 104, 256, 128)),
]


def table(rows, count=CELLS):
    return np.pad(np.float32(rows), [(count - len(rows), 0), (0, 0)])[None]


def run(model, frame=FRAME, rotation=0, **options):
    return Pipeline(model, **options)(frame, format="rgb", rotation=rotation)


def assert_found(results, expected):
    assert [it.label for it in results.objects] == [label for label, _, _ in expected]
    assert_allclose([it.score for it in results.objects], [it[1] for it in expected], atol=1e-6)
    assert_allclose([it.box for it in results.objects], [it[2] for it in expected], atol=1e-3)


def refusal(model, **options):
    with pytest.raises(falconet.Error) as caught:
        run(model, **options)
    return str(caught.value)


def yolov8(rows=ROWS, **metadata):
    return giving(table(rows).transpose(0, 2, 1), **metadata)


def test_yolov8_with_metadata_needs_no_options_and_assumes_nothing():
    pipeline = Pipeline(yolov8(metadata=ultralytics("detect", NAMES)))
    assert_found(pipeline(FRAME, format="rgb"), FOUND)
    assert pipeline.notices == []


def test_yolov8_is_known_by_its_shape():
    pipeline = Pipeline(yolov8(), labels=NAMES)
    assert_found(pipeline(FRAME, format="rgb"), FOUND)
    assert "letterbox" in pipeline.notices[0]
    assert "objects of 3 classes" in pipeline.notices[1]


def test_thresholds_and_limits():
    def count(**options):
        return len(run(yolov8(), **options).objects)

    assert [count(threshold=0.1), count(iou=0.95), count(max_objects=1)] == [4, 4, 1]
    assert "0 to 1" in refusal(yolov8(), threshold=25)
    assert "detects 3 classes" in refusal(yolov8(), labels=["cat", "dog"])


def test_yolov5_multiplies_by_objectness():
    rows = np.insert(ROWS, 4, [1, 1, 0.5, 0.5, 1], axis=1)
    model = giving(table(rows, 3 * CELLS), metadata={"stride": 32, "names": NAMES})
    assert_found(run(model), [FOUND[0], ("cat", 0.35, FOUND[1][2])])


def test_coordinates_may_be_fractions():
    rows = ROWS / [64, 64, 64, 64, 1, 1, 1]
    assert_found(run(yolov8(rows, shape=[1, 64, 64, 3]), labels=NAMES), FOUND)


def test_a_row_for_each_cell_is_ambiguous():
    assert "YOLOX" in refusal(giving(table(ROWS)))
    assert_found(run(giving(table(ROWS)), labels=NAMES), FOUND)
    assert len(run(giving(table(ROWS)), head="yolov8").objects) == 3


SUPPRESSED = [[12, 26, 28, 34, 0.9, 1], [13, 26, 29, 34, 0.8, 1], [0, 0, 9, 9, 0.1, 0]]
KEPT = [FOUND[0], ("dog", 0.8, FOUND[1][2])]


@pytest.mark.parametrize("flags", [None, {"end2end": True}, {"args": {"nms": True}}])
def test_end_to_end_rows_are_not_suppressed_again(flags):
    metadata = flags and ultralytics("detect", NAMES, **flags)
    assert_found(run(giving(table(SUPPRESSED, 300), metadata=metadata), labels=NAMES), KEPT)


def test_ultralytics_rtdetr_is_stretched():
    expected = [("fox", 0.6, (96, 16, 160, 48))]
    new, old = (table([[0.5, 0.25, 0.25, 0.25, *end]], 300) for end in ([0.6, 2], [0, 0.3, 0.6]))
    metadata = ultralytics("detect", NAMES)
    assert_found(run(giving(new, metadata=metadata | {"head": "RTDETRDecoder"})), expected)
    assert_found(run(giving(old, metadata=metadata)), expected)
    assert "rtdetr or end_to_end" in refusal(giving(new))


QUERIES = {
    "logits": np.log(np.float32([[[1, 16, 1, 2], [1, 1, 1, 17], [7, 1, 1, 1]]]) / 4),
    "pred_boxes": np.float32([[[0.5, 0.25, 0.25, 0.25], [0.5] * 4, [0.75, 0.5, 0.5, 1]]]),
}


def test_detr_and_rtdetr():
    boxes = (96, 16, 160, 48), (64, 32, 192, 96), (128, 0, 256, 128)
    assert_found(
        run(giving(QUERIES), labels=NAMES), [("dog", 0.8, boxes[0]), ("cat", 0.7, boxes[2])]
    )
    expected = [(None, 17 / 21, boxes[1]), (None, 0.8, boxes[0]), (None, 7 / 11, boxes[2])]
    assert_found(run(giving(QUERIES), head="rtdetr"), expected)
    assert "detr or rtdetr" in refusal(giving(QUERIES))


def test_torchvision_lists():
    outputs = {
        "boxes": np.float32([[8, 8, 16, 32], [0, 0, 32, 64], [0, 0, 9, 9]]),
        "labels": np.int64([2, 1, 1]),
        "scores": np.float32([0.6, 0.9, 0.4]),
    }
    expected = [("dog", 0.9, (0, 0, 128, 128)), ("fox", 0.6, (32, 16, 64, 64))]
    assert_found(run(giving(outputs, [3, 64, 64]), labels=NAMES), expected)
    assert run(giving({name: it[:0] for name, it in outputs.items()})).objects == []

    masks = np.zeros((3, 1, 64, 64), np.float32)
    masks[1, 0, 8:24, 4:12] = 1
    mask = np.asarray(run(giving(outputs | {"masks": masks})).objects[0].mask)
    assert_array_equal(np.flatnonzero(mask[32]), np.arange(16, 48))
    keypoints = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    found = run(giving(outputs | {"keypoints": keypoints})).objects[0]
    assert_allclose(found.keypoints, [[24, 14, 8], [36, 20, 11]])


def test_ssd_is_known_by_its_shapes():
    outputs = {
        "boxes": np.float32([[[0.25, 0.5, 0.75, 1.5], [0, 0, 0, 0]]]),
        "classes": np.float32([[1, 0]]),
        "scores": np.float32([[0.5, 0.75]]),
        "count": np.float32([1]),
    }
    assert_found(run(giving(outputs), labels=NAMES), [("dog", 0.5, (128, 32, 256, 96))])


def test_inputs_beside_the_image_are_supplied():
    nodes = [
        helper.make_node("Cast", ["orig_target_sizes"], ["size"], to=1),
        helper.make_node("Sub", ["size", "size"], ["origin"]),
        helper.make_node("Concat", ["origin", "size"], ["boxes"], axis=1),
        helper.make_node("ReduceMin", ["pixel_mask"], ["labels"], axes=[1, 2], keepdims=0),
        helper.make_node("Cast", ["labels"], ["scores"], to=1),
    ]
    inputs = [
        declared("pixel_mask", np.int64, ["n", 64, 64]),
        declared("pixel_values", np.float32, [1, 3, 32, 48]),
        declared("orig_target_sizes", np.int64, ["n", 2]),
    ]
    outputs = [declared("boxes", np.float32, [1, 4]), declared("labels", np.int64, [1])]
    outputs.append(declared("scores", np.float32, [1]))
    model = onnx_bytes(nodes, inputs, outputs)
    assert_found(run(model, labels=NAMES), [("dog", 1, (0, 0, 256, 128))])
    extra = declared("depth", np.float32, [1])
    assert "'depth'" in refusal(onnx_bytes(nodes, [*inputs, extra], outputs))


def test_yolo_keypoints():
    points = np.float32([[i, 16 + i, i / 20] for i in range(17)])
    row = [20, 30, 16, 8, 0.9, *points.ravel()]
    expected = (points - [0, 16, 0]) * [4, 4, 1]
    described = yolov8([row], metadata=ultralytics("pose", ["person"], kpt_shape=[17, 3]))
    assert_allclose(run(described).objects[0].keypoints, expected)
    assert_allclose(run(yolov8([row]), task="keypoints").objects[0].keypoints, expected)
    assert run(described, task="objects").objects[0].keypoints is None
    assert "objects or keypoints" in refusal(yolov8([row]))
    assert "no layout" in refusal(described, task="masks")


def test_movenet():
    points = np.float32([[0.25 + i / 64, i / 32, 0.5] for i in range(17)])
    (person,) = run(giving(points[None, None], [1, 64, 64, 3], dtype=np.uint8)).objects
    assert_allclose(person.keypoints, [[8 * i, 4 * i, 0.5] for i in range(17)])
    assert (person.label, person.box) == ("person", (0, 0, 128, 64))
    several = table([[*points.ravel(), 0.25, 0, 0.75, 0.5, 0.75]], 6)
    assert_found(run(giving(several, [1, 64, 64, 3])), [("person", 0.75, (0, 0, 128, 128))])


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("channels_last", [False, True])
def test_yolo_masks(rotation, channels_last):
    """The prototypes are a constant and two ramps, so a mask's outline is a straight line."""
    y, x = np.mgrid[:16, :16] * 4 + 2
    prototypes = np.float32([np.ones_like(x), x, y])[None]
    rows = [[32, 32, 40, 20, 0.9, 75.03, -1, -1.5], [32, 20, 8, 8, 0.8, -1, 0, 0]]
    outputs = {
        "rows": table(rows).transpose(0, 2, 1),
        "prototypes": prototypes.transpose(0, 2, 3, 1) if channels_last else prototypes,
    }
    stored = np.rot90(FRAME, rotation // 90)
    (found,) = run(giving(outputs), stored, rotation).objects
    y, x = (np.mgrid[:128, :256] + 0.5) / 4 + [[[16]], [[0]]]
    expected = (x + 1.5 * y < 75.03) & (abs(x - 32) < 20) & (abs(y - 32) < 10)
    assert_array_equal(np.asarray(found.mask), np.rot90(expected, rotation // 90))
    edge = (found.mask.coverage % 255 != 0).sum()
    assert 80 < edge < 240, "only the outline's own pixels are partly covered"


@pytest.mark.parametrize(
    ("rotation", "box"),
    [(90, (40, 144, 72, 208)), (180, (144, 56, 208, 88)), (270, (56, 48, 88, 112))],
)
def test_boxes_are_in_the_frame_as_it_is_stored(rotation, box):
    assert run(yolov8(), np.rot90(FRAME, rotation // 90), rotation).objects[0].box == box


def test_classes():
    scores = np.float32([[0.2, 0.7, 0.1]])
    assert [it.label for it in run(giving(scores), labels=NAMES, top=2).classes] == ["dog", "cat"]
    assert [it.id for it in run(giving(scores)).classes] == [1, 0, 2]
    assert [it.id for it in run(giving(scores * 9), task="classes").classes] == [1, 0, 2]
    assert "nothing says what they mean" in refusal(giving(scores * 9))


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_segments_lose_their_padding_and_are_turned_back(rotation):
    classes = noise(16, 16) % 4
    model = giving(np.eye(4, dtype=np.float32)[classes].transpose(2, 0, 1)[None])
    stored = np.rot90(FRAME, rotation // 90)
    results = run(model, stored, rotation, fit="letterbox")
    assert_array_equal(results.segments.pixels, np.rot90(classes[4:12], rotation // 90))
    assert results.segments.area == (0, 0, *stored.shape[1::-1])
    shares = {it.id: it.score for it in results.classes}
    assert shares == {i: np.mean(classes[4:12] == i) for i in range(4)}
    assert run(model, fit="crop").segments.area == (64, 0, 192, 128)


def test_pictures():
    pixels = noise(8, 8, 3)
    same = Pipeline(echo([1, 3, 8, 8], np.float32), mean=[100, 110, 120], std=60, bgr=True)
    assert_array_equal(same(pixels, format="rgb").picture.pixels, pixels)
    larger = noise(1, 1, 128, 128)
    results = run(giving(np.float32(larger / 255), [1, 1, 64, 64]))
    assert_array_equal(results.picture.pixels[..., 0], larger[0, 0])


@pytest.mark.parametrize(
    "outputs",
    [
        np.float32(noise(1, 1, 64, 64)),  # Depths.
        np.float32(noise(1, 3, 64, 64)) / 16 - 8,  # Three logits, or a picture.
        np.float32(noise(1, 512, 2, 2)),  # Features.
        {"rows": np.zeros((1, 37, 99), np.float32), "maps": np.zeros((1, 32, 16, 16), np.float32)},
    ],
)
def test_nothing_is_invented(outputs):
    assert "can't be read" in refusal(giving(outputs))


def test_a_task_without_a_kind_of_result_is_refused():
    assert "'obb'" in refusal(yolov8(metadata=ultralytics("obb", NAMES[:2])))


def test_values_that_are_not_numbers_give_no_objects():
    for value in (np.nan, np.inf):
        outputs = {"rows": np.full((1, 7, CELLS), value, np.float32)}
        outputs["prototypes"] = np.full((1, 2, 16, 16), value, np.float32)
        assert run(giving(outputs)).objects == []


@pytest.mark.parametrize("key", [int, str])
def test_labels_may_be_a_mapping(key):
    labels = {key(index): NAMES[index] for index in (2, 0, 1)}
    assert_found(run(yolov8(), labels=labels), FOUND)
    assert "no name for class 0" in refusal(yolov8(), labels={key(1): "dog"})


@pytest.mark.parametrize("task", ["objects", "picture"])
def test_the_labels_are_not_blamed_for_a_wrong_task(task, caplog):
    scores = np.float32([[0.2, 0.7, 0.1]])
    assert f"the task is {task}" in refusal(giving(scores), labels=NAMES, task=task)
    labelled = giving(scores, metadata={"labels": "\n".join(NAMES)})
    assert f"the task is {task}" in refusal(labelled, task=task)
    assert "labels" not in caplog.text


def test_the_class_indices_of_a_detector_are_not_scores():
    outputs = {"classes": np.float32([[17, 3, 3]]), "count": np.float32([3])}
    model = giving(outputs, metadata={"detection_classes": 90})
    assert "the task is classes" in refusal(model, task="classes")


def test_a_folder_that_is_missing_is_refused(tmp_path):
    assert "no folder" in refusal(yolov8(), folder=tmp_path / "missing")
