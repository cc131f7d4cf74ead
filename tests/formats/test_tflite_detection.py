"""Non-maximum suppression and an SSD's post-processing, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_graphs import (
    Peer,
    Tensor,
    check,
    constant,
    fed,
    floats,
    gives,
    graph,
    integers,
    model,
    op,
    refused,
)

BOXES, CLASSES = 40, 3


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def suppression(boxes, scores, limit, iou, score, sigma=None):
    inputs = [fed(boxes), fed(scores), limit, iou, score]
    if sigma is None:
        return op("NON_MAX_SUPPRESSION_V4", inputs, [Tensor(np.int32), Tensor(np.int32)])
    outputs = [Tensor(np.int32), Tensor(), Tensor(np.int32)]
    return op("NON_MAX_SUPPRESSION_V5", [*inputs, sigma], outputs)


@pytest.mark.parametrize("sigma", [None, 0.0, 0.3])
@pytest.mark.parametrize(
    ("limit", "iou", "score"), [(5, 0.5, 0.0), (60, 0.2, 0.3), (8, 0.0, -1.0), (4, 0.5, 2.0)]
)
def test_suppression(limit, iou, score, sigma):
    # Half of the boxes name their other two corners.
    check(suppression(uniform(BOXES, 4), uniform(BOXES, seed=1), limit, iou, score, sigma))


def test_an_overlap_that_equals_the_threshold_suppresses():
    boxes = np.float32([[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 6, 6]])
    check(suppression(boxes, np.float32([3, 2, 1]), 3, 0.5, 0.0))


def test_suppression_with_its_settings_as_inputs():
    settings = fed(6), fed(0.4), fed(0.2)
    check(suppression(uniform(BOXES, 4), uniform(BOXES, seed=1), *settings))


OPTIONS = {
    "num_classes": CLASSES,
    "max_detections": 8,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.4,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def post_processing(is_quantised=False, background=1, box_width=4, **options):
    anchors = np.c_[uniform(BOXES, 2), 0.3 + 0.3 * uniform(BOXES, 2, seed=1)]
    shape = (1, BOXES, CLASSES + background)
    if is_quantised:
        # No two scores are equal, as LiteRT puts equal classes in no set order.
        scores = np.uint8(np.random.default_rng(0).permutation(256)[: np.prod(shape)])
        inputs = [
            fed(integers(np.uint8, 1, BOXES, box_width), 1 / 64, 130),
            fed(scores.reshape(shape), 1 / 256),
            constant(np.uint8(anchors * 255), 1 / 255),
        ]
    else:
        inputs = [fed(floats(1, BOXES, box_width)), fed(uniform(*shape, seed=2)), anchors]
    custom = bytes(flexbuffers.Dumps(OPTIONS | options))
    return op("TFLite_Detection_PostProcess", inputs, [Tensor() for _ in range(4)], custom=custom)


SETTINGS = {
    "best_class": {},
    "no_background": {"background": 0},
    "keypoints": {"box_width": 10},
    "few_found": {"nms_score_threshold": 0.95},
    "score_on_the_threshold": {"nms_score_threshold": 250 / 256},
    "more_than_the_boxes": {"max_detections": 50},
    "two_classes": {"max_classes_per_detection": 2},
    "more_classes_than_there_are": {"max_classes_per_detection": 5},
    "regular": {"use_regular_nms": True},
    "regular_two_each": {"use_regular_nms": True, "detections_per_class": 2},
    "regular_few_found": {"use_regular_nms": True, "nms_score_threshold": 0.97},
    "regular_two_classes": {"use_regular_nms": True, "max_classes_per_detection": 2},
}


@pytest.mark.parametrize("is_quantised", [False, True])
@pytest.mark.parametrize("name", SETTINGS)
def test_post_processing(name, is_quantised):
    settings = SETTINGS[name]
    main = graph(post_processing(is_quantised, **settings))
    content, feed = model(main), [x.example for x in main.inputs]
    *rows, count = Peer(content).run(feed)
    assert count[0] > 0
    # LiteRT leaves the places that hold no detection unwritten, where Falconet gives zeros.
    each = 1 if "use_regular_nms" in settings else settings.get("max_classes_per_detection", 1)
    detection, place = np.divmod(np.arange(rows[0].shape[1]), each)
    for result in rows:
        result[0, (detection >= count[0]) | (place >= CLASSES)] = 0
    gives(content, [feed], [[*rows, count]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": 7}, r"scores must be \[1, 40, 7\]"),
        ({"nms_iou_threshold": 0.0}, "threshold on overlap"),
        ({"max_detections": -1}, "can't give -1 detections"),
        ({"h_scale": 0.0}, "four positive scales"),
        ({"use_regular_nms": True, "detections_per_class": 0}, "detections_per_class"),
    ],
)
def test_wrong_options_are_refused(options, message):
    main = graph(post_processing(**options))
    refused(model(main), message, [x.example for x in main.inputs])


def test_damaged_options_are_refused():
    layer = post_processing()
    layer.custom = layer.custom[5:-1]
    refused(model(graph(layer)), "custom options")
