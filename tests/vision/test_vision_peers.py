"""Real exports, beside OpenCV, ultralytics' own predictor and `transformers`.

The first run downloads and exports the models into the benchmarks' cache folder.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from vision_rig import echo

from falconet.vision import Pipeline, Preprocessor

if "FALCONET_FULL" not in os.environ:
    pytest.skip("it is part of `make test-full`", allow_module_level=True)

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ["FALCONET_BUILD"]) / "bench-cache"
DOGS = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared")) / "media" / "dogs.jpg"
sys.path.append(str(ROOT))

from bench.environments import python_of  # noqa: E402
from bench.export import find  # noqa: E402

FORMS = [f"yolo11n_{it}" for it in ("nms", "dynamic", "seg", "pose")]
FORMS += ["yolo26n", "yolo26n_seg", "yolo26n_pose"]


def peer_gives(function, folder, *paths):
    script, target = Path(__file__).with_name("with_peers.py"), folder / "results.pickle"
    command = [python_of("vision", CACHE), script, function, target, *paths]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    return pickle.loads(target.read_bytes())


def test_pixels_are_those_of_opencv(tmp_path):
    for frame, name, expected in peer_gives("opencv", tmp_path):
        preprocessor = Preprocessor(echo(expected.shape), filter="linear")
        assert_array_equal(preprocessor(frame, format=name), expected)


@pytest.fixture(scope="module")
def yolos():
    paths = [find("yolo11n_lively.onnx", CACHE), *find("yolo_forms", CACHE).glob("*.onnx")]
    return {path.stem: path for path in paths}


@pytest.fixture(scope="module")
def predicted(yolos, tmp_path_factory):
    return peer_gives("ultralytics", tmp_path_factory.mktemp("peer"), *yolos.values())


def paired(objects, rows):
    """The row of corners, a score and a class that each object matches to a pixel."""
    assert len(objects) == len(rows) > 0
    own = np.array([[*it.box, it.score, it.class_id] for it in objects])
    order = (abs(own[:, None] - rows) * [1, 1, 1, 1, 100, 100]).sum(2).argmin(1)
    assert len(set(order)) == len(rows)
    assert_allclose(own[:, :4], rows[order, :4], atol=1)
    assert_allclose(own[:, 4:], rows[order, 4:], atol=0.01)
    return order


def assert_within_a_pixel(own, theirs):
    """The masks may differ only at pixels that touch the outline of one of them."""
    for y, x in np.argwhere(own != theirs):
        near = np.s_[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        assert any(mask[near].any() and not mask[near].all() for mask in (own, theirs)), (x, y)


@pytest.mark.parametrize("name", ["yolo11n_lively", *FORMS])
def test_yolo_agrees_with_ultralytics(name, yolos, predicted):
    pipeline, (frames, found) = Pipeline(yolos[name]), predicted
    for frame, expected in zip(frames, found[name], strict=True):
        objects = pipeline(frame, format="bgr").objects
        for it, row in zip(objects, paired(objects, expected["boxes"]), strict=True):
            if name.endswith("pose"):
                assert_allclose(it.keypoints, expected["keypoints"][row], atol=0.1)
            if name.endswith("seg") and max(frame.shape) == 3 * 640:
                # Ultralytics' masks are of the input's size, and include its padding.
                own = np.asarray(it.mask)[1::3, 1::3]
                top, left = ((640 - side) // 2 for side in own.shape)
                theirs = expected["masks"][row][top:, left:][: own.shape[0], : own.shape[1]]
                assert_within_a_pixel(own, theirs > 0)
    assert pipeline.notices == []


def test_a_classifier_agrees_with_ultralytics(yolos, predicted):
    pipeline, (frames, found) = Pipeline(yolos["yolo11n_cls"]), predicted
    for frame, expected in zip(frames, found["yolo11n_cls"], strict=True):
        best = pipeline(frame, format="bgr").classes
        assert best[0].id == expected["probs"].argmax()
        assert_allclose([it.score for it in best], expected["probs"][[it.id for it in best]], 0.01)


@pytest.mark.skipif(not DOGS.exists(), reason=f"{DOGS} is absent")
def test_detr_finds_both_dogs_where_transformers_does(tmp_path):
    pipeline = Pipeline(find("detr_folder/model.onnx", CACHE))
    objects = pipeline(Image.open(DOGS)).objects
    assert [it.label for it in objects].count("dog") == 2
    expected = peer_gives("transformers", tmp_path, DOGS)
    paired(objects, np.column_stack([expected[key] for key in ("boxes", "scores", "labels")]))
    assert pipeline.notices == []
