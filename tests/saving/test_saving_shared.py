"""Trains the shared models for a step, saves them, and holds stock runtimes against the trainer."""

import numpy as np
import onnx_graphs
import pytest
from saved_files import SHARED, in_litert

from falconet import Model, Session, Trainer

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared models are absent")

# Each has a feature that the small models lack. The last column bounds the relative RMS error.
RUNS = [
    ("mlperf_resnet_float.tflite", {}, 1e-4),
    ("mobilenet_v1_025_224_float.tflite", {"classes": 3, "train": "*"}, 1e-4),
    ("tflm_mnist_lstm_float.tflite", {}, 1e-4),
    ("mediapipe_face_detect_sparse_fp16.tflite", {"loss": "mse"}, 1e-4),
    ("mlperf_kws_float.tflite", {"classes": 3, "train": "*"}, 1e-4),
    ("mobilenet_v1_025_128_uint8.tflite", {"classes": 3, "train": "*"}, 0.01),
    ("mlperf_resnet_int8.tflite", {"train": "*"}, 0.01),
    ("arm_ds_cnn_s_int16x8.tflite", {"train": "*"}, 0.01),
    ("mnist_cntk.onnx", {"classes": 3, "train": "*"}, 1e-4),
    ("squeezenet_fp16.onnx", {"classes": 3}, 0.01),
    ("micro_kws_qdq.onnx", {"train": "*"}, 1e-4),
    ("dtln_1_float.onnx", {"loss": "mse"}, 1e-4),
]


def distance(ours, theirs):
    return np.linalg.norm(np.float64(ours) - theirs) / np.linalg.norm(np.float64(theirs))


def case_of(path):
    case = np.load(path.with_suffix(".npz"))
    return [case[f"input_{i}"] for i in range(len(Model(path).inputs))]


@pytest.mark.parametrize(("name", "options", "bound"), RUNS, ids=[run[0] for run in RUNS])
def test_a_saved_model_agrees_with_its_trainer(name, options, bound):
    path = SHARED / "models" / name
    feed = case_of(path)
    trainer = Trainer(path, optimiser="adamw", learning_rate=0.001, threads=1, **options)
    before = trainer.predict(feed)
    targets = -before if options.get("loss") == "mse" else before.argmin(-1)
    trainer.step(feed, targets)
    after = trainer.predict(feed)

    saved = "out" + path.suffix
    trainer.model().save(saved)
    assert Model(saved).inputs == Model(path).inputs
    if path.suffix == ".tflite":
        theirs = in_litert(saved, *feed)[0]
    else:
        names = [port.name for port in trainer.inputs]
        theirs = onnx_graphs.peer(saved).run(None, dict(zip(names, feed, strict=True)))[0]
    assert distance(theirs, after) < min(bound, distance(theirs, before))


@pytest.mark.parametrize(
    "name", ["mobilenet_v1_025_128_uint8.tflite", "mlperf_vww_int8.tflite", "micro_kws_qdq.onnx"]
)
def test_a_dequantised_model_starts_close_to_the_quantised_one(name):
    path = SHARED / "models" / name
    feed = case_of(path)
    session = Session(path)
    [stored] = session.run(feed).values()
    scaling = session.outputs[0].quantisation
    real = (np.float32(stored) - scaling.zero_points[0]) * scaling.scales[0] if scaling else stored
    assert distance(Trainer(path, train="*").predict(feed), real) < 0.25
