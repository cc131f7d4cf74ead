"""`falconet train` on real data."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command_line import ROOT, falconet, npy, results
from PIL import Image
from training_data import FASHION, fashion, history, write_folders

MODELS = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared")) / "models"

pytestmark = pytest.mark.skipif(not FASHION.exists(), reason="dataset-fashion-mnist is absent")


def in_onnx_runtime(x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it saturates.
    session = onnxruntime.InferenceSession("net.onnx", options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def test_the_reference_workload():
    options = "--mlp", "784,1024,512,10", "--data", FASHION, "--epochs", "2", "--no-fallback"
    falconet("train", *options, "--threads", "1", "-o", "net.onnx", timeout=600)
    last = history()[-1]
    assert (last["epoch"], last["steps"]) == (2, 1200)
    assert last["loss"] <= 0.40
    assert last["validation_accuracy"] >= 0.835
    images, labels = fashion("t10k")
    guesses = in_onnx_runtime(np.float32(images / 255)).argmax(1)
    assert np.mean(guesses == labels) == pytest.approx(last["validation_accuracy"], abs=3e-4)


@pytest.mark.skipif("FALCONET_FULL" not in os.environ, reason="it is part of `make test-full`")
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("mobilenet_v1_025_224_float.tflite", 1e-3), ("mobilenet_v2_224_int8.tflite", 0.1)],
)
def test_a_mobilenet_learns_new_classes(name, tolerance):
    if not (MODELS / name).exists():
        pytest.skip(f"{MODELS} is absent")
    for folder, part, each in (("train", "train", 100), ("test", "t10k", 50)):
        images, labels = fashion(part)
        chosen = np.concatenate([np.flatnonzero(labels == k)[:each] for k in range(10)])
        write_folders(f"photos/{folder}", images[chosen], labels[chosen], "0123456789")
    options = "--new-classifier", "--data", "photos", "--mean", "127.5", "--std", "127.5"
    falconet(
        "train",
        MODELS / name,
        *options,
        "--batch",
        "20",
        "--lr",
        "0.002",
        "--schedule",
        "cosine",
        "-o",
        "net.onnx",
        timeout=1800,
    )
    accuracy = history()[-1]["validation_accuracy"]

    pictures = [Image.fromarray(image).convert("RGB").resize((224, 224)) for image in images[:100]]
    x = np.float32(pictures) / 127.5 - 1
    [ours], theirs = results("net.onnx", "-i", npy(x)).values(), in_onnx_runtime(x)
    agreement = np.mean(ours.argmax(1) == theirs.argmax(1))
    print(
        f"{name}: {accuracy:.1%} held out; ONNX Runtime agrees on {agreement:.0%},",
        f"within {np.abs(ours - theirs).max():.1e}",
    )
    assert accuracy >= 0.75
    assert np.mean(theirs.argmax(1) == labels[:100]) >= 0.7
    np.testing.assert_allclose(ours, theirs, atol=tolerance)
