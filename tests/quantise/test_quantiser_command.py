"""`falconet quantise`, and the guide that goes from photos to a quantised .tflite."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import COMMAND, DEMO, ROOT, falconet, refusal, save_model, tensor
from onnx import numpy_helper
from onnx_graphs import floats, node
from PIL import Image
from quantiser_rig import falconet_run, litert_runs
from tflite_graphs import Tensor, fed, graph, model, op
from training_data import FASHION, fashion, stripes, write_folders

from falconet import Model, dequantise

MODELS = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared")) / "models"
FASHION_NET = DEMO / "model.onnx"
needs_fashion = pytest.mark.skipif(not FASHION.exists(), reason="dataset-fashion-mnist is absent")


def report(*arguments, output="out.onnx"):
    return json.loads(falconet("quantise", *arguments, "--json", "-o", output).stdout)


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 28, 28), np.uint8)


def follow_the_guide():
    """Runs its commands, and returns what each printed."""
    page = (ROOT / "docs" / "guides" / "quantising.md").read_text()
    section = page[page.index("## From photos") : page.index("## If it loses")]
    commands = [shlex.split(line) for line in re.findall(r"^\$ falconet (.*)", section, re.M)]
    assert [command[0] for command in commands] == ["train", "quantise", "evaluate", "run"]
    return [falconet(*command, timeout=1800).stdout for command in commands]


def accuracy_of(path):
    done = falconet("evaluate", path, "--data", "test_photos", "--json", timeout=600)
    return json.loads(done.stdout)["top1"]


def test_the_guide_with_a_small_network():
    x = fed(floats(1, 6, 6, 3))
    maps, features, logits = (
        Tensor(shape=(1, 6, 6, 8)),
        Tensor(shape=(1, 288)),
        Tensor(shape=(1, 5)),
    )
    window = {"strideW": 1, "strideH": 1, "fusedActivationFunction": 3}
    layers = graph(
        op("CONV_2D", [x, floats(8, 3, 3, 3) / 4, floats(8) / 4], maps, **window),
        op("RESHAPE", [maps, [1, 288]], features),
        op("FULLY_CONNECTED", [features, floats(5, 288), floats(5)], logits, keepNumDims=False),
        op("SOFTMAX", [logits], Tensor(shape=(1, 5)), beta=1.0),
    )
    Path("mobilenet.tflite").write_bytes(model(layers))
    names = "high", "middle", "low"
    write_folders("photos", *stripes(90), names)
    images, labels = stripes(30, seed=1)
    write_folders("test_photos", images, labels, names)
    Image.fromarray(images[1]).save("photo.jpg", quality=95)

    _, quantising, _, running = follow_the_guide()
    assert re.search(r"accuracy +100.00% +100.00%", quantising)
    assert "0 kept in float" in quantising
    assert re.search("|".join(names), running).group() == "middle"
    assert accuracy_of("mine_int8.tflite") == 1


@needs_fashion
@pytest.mark.skipif("FALCONET_FULL" not in os.environ, reason="it is part of `make test-full`")
def test_the_guide_with_a_mobilenet():
    if not MODELS.exists():
        pytest.skip(f"{MODELS} is absent")
    shutil.copy(MODELS / "mobilenet_v1_025_224_float.tflite", "mobilenet.tflite")
    names = [name.replace("/", " ") for name in (DEMO / "labels.txt").read_text().splitlines()]
    for folder, part, count in (("photos", "train", 1000), ("test_photos", "t10k", 2000)):
        images, labels = fashion(part)
        write_folders(folder, images[:count], labels[:count], names)
    Image.fromarray(images[0]).save("photo.jpg")
    print(*follow_the_guide(), sep="\n")

    plain = report("mine.tflite", "--data", "photos", output="plain.tflite")
    assert not any("CONV" in layer["kind"] for layer in plain["float_layers"])
    before, *after = map(accuracy_of, ("mine.tflite", "mine_int8.tflite", "plain.tflite"))
    print(f"Held out: {before:.2%} in float, and {after[0]:.2%} and {after[1]:.2%} in 8 bits")
    assert before > 0.75
    assert min(after) > before - 0.01

    pictures = [Image.fromarray(it).convert("RGB").resize((224, 224)) for it in images[:200]]
    ours, *theirs = (
        np.array([run([np.float32([it]) / 127.5 - 1])[0].argmax() for it in pictures])
        for run in (falconet_run("plain.tflite"), *litert_runs("plain.tflite"))
    )
    assert min(np.mean(guesses == ours) for guesses in theirs) > 0.95


@needs_fashion
def test_8_bits_lose_under_a_point_on_fashion_mnist():
    found = report(FASHION_NET, "--data", FASHION, "--validation-samples", "4000")
    assert (found["samples"], found["float_layers"][0]["kind"]) == (4000, "Softmax")
    assert found["original"]["accuracy"] > 0.88
    assert found["quantised"]["accuracy"] > found["original"]["accuracy"] - 0.01
    assert found["quantised"]["bytes"] < 0.35 * found["original"]["bytes"]


def test_photos_need_no_labels_and_keep_their_normalisation():
    write_folders(".", noise(12), [0] * 12, ["photos"])
    options = "--data", "photos", "--mean", "100", "--std", "200"
    printed = falconet("quantize", FASHION_NET, *options, "--io", "int8", "-o", "out.onnx").stdout
    for part in ("size", "time", "on 12 samples", "layers that lose most", "input image: int8"):
        assert part in printed
    assert "accuracy" not in printed

    def scores(*arguments):
        falconet("run", *arguments, "-i", "photos/0003.png", "-o", "out.npy")
        return np.load("out.npy")

    found = dequantise(scores("out.onnx"), Model("out.onnx").outputs[0])
    np.testing.assert_allclose(found, scores(FASHION_NET, *options[2:]), atol=0.05)
    assert np.abs(found - scores(FASHION_NET)).max() > 0.1


def test_every_layout_of_an_npz_file_gives_the_same_model():
    x = np.float32(noise(30)) / 255
    np.savez("plain.npz", x=x)
    np.savez_compressed("packed.npz", image=x[:, None, None])
    np.savez("fortran.npz", x=np.asfortranarray(x), y=np.arange(30) % 10)
    files = set()
    for name in ("plain", "packed", "fortran"):
        found = report(FASHION_NET, "--data", f"{name}.npz", "--samples", "11")
        assert (found["original"]["accuracy"] is not None) == (name == "fortran")
        files.add(Path("out.onnx").read_bytes())
    assert len(files) == 1


def test_inputs_without_a_batch_axis_and_fixed_batches():
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a gain")]
    inputs = [tensor("x", np.float32, [4, 16]), tensor("gain", np.float32, [])]
    weights = [numpy_helper.from_array(floats(16, 8), "w")]
    path = save_model(nodes, inputs, [tensor("y", np.float32, [4, 8])], weights)
    np.savez("whole.npz", x=floats(10, 4, 16), gain=floats(10))
    np.savez("items.npz", x=floats(10, 16), gain=floats(10))
    for name, runs in (("whole.npz", 10), ("items.npz", 2)):
        found = report(path, "--data", name)
        assert found["samples"] == runs
        assert 0 < found["error"] < 0.03


def test_weights_need_no_data():
    printed = falconet("quantise", FASHION_NET, "--weights", "int4", "-o", "out.onnx").stdout
    assert "by the error of their weights" in printed
    assert Path("out.onnx").stat().st_size < 0.3 * FASHION_NET.stat().st_size


def test_memory_does_not_grow_with_the_data():
    shape = [1, 1, 256, 256]
    nodes = [node("Conv", "x w")]
    weights = [numpy_helper.from_array(floats(1, 1, 1, 1), "w")]
    save_model(nodes, [tensor("x", np.float32, shape)], [tensor("y", np.float32, shape)], weights)

    def peak_megabytes(count):
        np.savez("data.npz", x=np.resize(floats(7, 256, 256), (count, 256, 256)))
        arguments = "model.onnx", "--data", "data.npz", "--samples", "1000", "-o", "out.onnx"
        # A child's peak includes that of the process that starts it, so a small one does.
        script = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = sys.executable, "-c", script, COMMAND, "quantise", *arguments
        return int(subprocess.check_output(command).split()[-1]) / 1024

    # The larger set has 90 MB more.
    assert peak_megabytes(400) < peak_megabytes(40) + 10


def test_a_kill_leaves_the_old_file():
    Path("out.onnx").write_text("old")
    np.savez("data.npz", x=noise(3000))
    arguments = FASHION_NET, "--data", "data.npz", "--validation-samples", "3000", "-o", "out.onnx"
    with subprocess.Popen([COMMAND, "quantise", *arguments], stderr=subprocess.PIPE) as process:
        assert b"calibrating" in process.stderr.readline()
        process.send_signal(signal.SIGKILL)
    assert sorted(os.listdir()) == ["data.npz", "out.onnx"]
    content = Path("out.onnx").read_bytes()
    if content != b"old":  # It was quicker than the signal.
        falconet("inspect", "out.onnx")


def test_refusals():
    shutil.copy(FASHION_NET, "model.onnx")
    os.symlink("model.onnx", "link.onnx")
    os.mkdir("empty")
    write_folders(".", np.full((3, 28, 28), 77, np.uint8), [0] * 3, ["grey"])
    x = np.float32(noise(4))
    np.savez("good.npz", x=x)
    np.savez("none.npz", x=x[:0])
    np.savez("nan.npz", x=np.where(x > 250, np.nan, x))
    np.savez("uneven.npz", x=x, y=[1, 2])
    Path("cut.npz").write_bytes(Path("good.npz").read_bytes()[:5000])
    before = sorted(os.listdir())
    for arguments, message in {
        "-o out.onnx": "give --data, or --weights",
        "--data good.npz -o model.onnx": "the command reads that file",
        "--data good.npz -o link.onnx": "the command reads that file",
        "--data good.npz -o out.tflite": "converts to no other",
        "--data good.npz -o absent/out.onnx": "its folder doesn't exist",
        "--data good.npz --keep-float conv9 -o out.onnx": "no such layer",
        "--data empty -o out.onnx": "empty has ",
        "--data none.npz -o out.onnx": "has no samples",
        "--data grey -o out.onnx": "data is constant",
        "--data nan.npz -o out.onnx": "holds NaN",
        "--data uneven.npz -o out.onnx": "arrays of 4 and of 2 rows",
        "--data cut.npz -o out.onnx": "damaged or cut short",
    }.items():
        assert message in refusal("quantise", "model.onnx", *arguments.split())
    assert sorted(os.listdir()) == before
    assert Path("model.onnx").read_bytes() == FASHION_NET.read_bytes()
