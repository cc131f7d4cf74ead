import contextlib
import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import COMMAND, DEMO, falconet, npy, refusal, results, save_model, tensor
from onnx import helper, numpy_helper
from PIL import Image
from training_data import history, metadata, stripes, write_folders, write_idx

MLP = "train", "--mlp", "36,16,3", "--batch", "16", "--lr", "0.05", "-o", "net.onnx"
NAMES = ["ant", "bee", "Möwe, grey"]


def archive(name="data.npz", count=90, **arrays):
    images, labels = stripes(count)
    np.savez(name, **(arrays or {"x": images, "y": labels}))
    return name


def trained(*arguments):
    falconet(*MLP, *arguments)
    return Path("net.onnx").read_bytes()


def test_it_learns_and_run_uses_the_names_and_the_normalisation():
    write_folders("photos", *stripes(90), NAMES)
    done = falconet(*MLP, "--data", "photos", "--mean", "100", "--std", "50")
    assert "on 81 samples, validating on 9" in done.stdout
    assert [line[:9] for line in done.stdout.splitlines()[1:6]] == [
        f"epoch {i}/5" for i in range(1, 6)
    ]
    assert "\r" not in done.stdout + done.stderr
    last = history()[-1]
    assert (last["epoch"], last["steps"], last["validation_accuracy"]) == (5, 30, 1)
    assert metadata() == {
        "labels": "Möwe, grey\nant\nbee",
        "mean": "100",
        "std": "50",
        "falconet.format": "1",
    }

    picture = "photos/bee/0001.png"
    assert "bee" in falconet("run", "net.onnx", "-i", picture).stdout.splitlines()[0]
    by_hand = (np.float32(Image.open(picture))[None, :, :, None] - 100) / 50
    np.testing.assert_equal(
        results("net.onnx", "-i", picture), results("net.onnx", "-i", npy(by_hand))
    )


def test_every_form_of_the_same_data_trains_alike():
    (x, y), (test_x, test_y) = stripes(50), stripes(20, seed=1)
    order = np.argsort(y, kind="stable")  # That in which folders are listed.
    x, y = x[order], y[order]
    for folder, suffix in (("plain", ""), ("packed", ".gz")):
        for part, images, labels in (("train", x, y), ("t10k", test_x, test_y)):
            write_idx(f"{folder}/{part}-images-idx3-ubyte{suffix}", images)
            write_idx(f"{folder}/{part}-labels-idx1-ubyte{suffix}", labels)
    write_folders("photos/Train", x, y, ["8", "9", "10"])
    write_folders("photos/val", test_x, test_y, ["8", "9", "10"])
    floats, one_hot = np.float64(np.float32(x / 255)), np.eye(3, dtype=int)[y]
    forms = [
        ["packed"],
        ["plain/train-images-idx3-ubyte", "--validation", "packed"],
        ["photos"],
        [archive("keras.npz", x_train=x, y_train=y, x_test=test_x, y_test=test_y)],
        [
            archive("other.npz", Images=floats.reshape(50, 36), Labels=one_hot),
            "--validation",
            archive("columns.npz", arr_0=test_x, arr_1=np.float32(test_y[:, None])),
        ],
    ]
    trained("--data", "plain", "--epochs", "2")
    expected = history()
    assert [len(row) for row in expected] == [6, 6]
    for form in forms:
        trained("--data", *form, "--epochs", "2")
        assert history() == [pytest.approx(row, rel=1e-4) for row in expected], form


def test_arrays_of_pixels_are_resized_as_image_files_are():
    grey, labels = stripes(12)
    order = np.argsort(labels, kind="stable")
    images, labels = np.stack([grey, 255 - grey, grey // 2], -1)[order], labels[order]
    forms = [
        write_folders("photos", images, labels, "abc"),
        archive("last.npz", x=images, y=labels),
        archive("first.npz", x=images.transpose(0, 3, 1, 2), y=labels),
    ]
    histories = []
    for form in forms:
        falconet("train", DEMO / "model.onnx", "--new-classifier", "--data", form, "-o", "net.onnx")
        histories.append(history())
    assert histories[0] == histories[1] == histories[2]
    assert "labels" not in metadata()
    assert results("net.onnx", "-i", DEMO / "boot.png")["scores"].shape == (1, 3)


def test_folders_take_their_numbers_from_the_models_own_classes():
    boot = np.asarray(Image.open(DEMO / "boot.png"))
    write_folders("photos", [boot, boot], [0, 0], ["Ankle boot"])
    falconet("train", DEMO / "model.onnx", "--data", "photos", "--steps", "1", "-o", "net.onnx")
    assert history()[0]["accuracy"] == 1
    assert metadata()["labels"] == metadata(DEMO / "model.onnx")["labels"]
    Path("photos/Ankle boot").rename("photos/Wellington")
    message = refusal("train", DEMO / "model.onnx", "--data", "photos", "-o", "net.onnx")
    assert "--new-classifier" in message


def test_regression_with_two_inputs_and_sample_weights():
    nodes = [
        helper.make_node("Add", ["a", "b"], ["s"]),
        helper.make_node("Gemm", ["s", "w"], ["out"]),
    ]
    inputs = [tensor(name, "f4", [1, 2]) for name in "ab"]
    weights = [numpy_helper.from_array(np.zeros((2, 1), np.float32), "w")]
    model = save_model(nodes, inputs, [tensor("out", "f4", [1, 1])], weights)
    a, b = np.random.default_rng(0).normal(size=(2, 64, 2))
    targets, counts = (a + b) @ [2, -3], np.arange(64) % 2
    data = archive(a=a, b=b, y=np.where(counts, targets, 99), sample_weight=counts)
    options = "--loss", "mse", "--batch", "8", "--epochs", "20", "--split", "0"
    falconet("train", model, "--data", data, *options, "-o", "net.onnx")
    assert set(history()[-1]) == {"epoch", "steps", "loss"}
    fitted = results("net.onnx", "-i", npy(np.float32(a), "a.npy"), npy(np.float32(b), "b.npy"))
    np.testing.assert_allclose(fitted["out"][:, 0], targets, atol=0.05)


def test_one_output_that_is_a_chance_learns_two_folders():
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w"], ["logit"]),
        helper.make_node("Sigmoid", ["logit"], ["out"]),
    ]
    weights = [numpy_helper.from_array(np.zeros((36, 1), np.float32), "w")]
    ports = [tensor("x", "f4", [1, 1, 6, 6])], [tensor("out", "f4", [1, 1])]
    images, labels = stripes(60)
    write_folders("photos", images[labels < 2], labels[labels < 2], NAMES)
    options = "--data", "photos", "--loss", "binary_cross_entropy", "--batch", "4"
    falconet("train", save_model(nodes, *ports, weights), *options, "-o", "net.onnx")
    assert history()[-1]["accuracy"] == 1
    assert results("net.onnx", "-i", "photos/bee/0001.png")["out"] > 0.5


def test_a_label_for_each_pixel():
    weights = [numpy_helper.from_array(np.zeros((2, 1, 1, 1), np.float32), "w")]
    ports = [tensor("x", "f4", [1, 1, "h", "w"])], [tensor("out", "f4", [1, 2, "h", "w"])]
    model = save_model([helper.make_node("Conv", ["x", "w"], ["out"])], *ports, weights)
    x = np.random.default_rng(0).normal(size=(20, 1, 5, 6))
    Path("names.txt").write_text("dark\nbright\n")
    data = archive(x=x, y=np.uint8(x[:, 0] > 0))
    falconet("train", model, "--data", data, "--labels", "names.txt", "-o", "net.onnx")
    assert history()[-1]["validation_accuracy"] == 1
    assert metadata()["labels"] == "dark\nbright"
    assert results("net.onnx", "-i", npy(np.float32(x)))["out"].shape == (20, 2, 5, 6)


def test_the_seed_and_each_option_of_the_optimiser_have_an_effect():
    base = "--data", archive(), "--epochs", "1"
    options = "--seed 1", "--optimiser adamw", "--momentum 0.5", "--weight-decay 0.1", "--clip 0.01"
    options += (
        "--accumulate 2",
        "--schedule cosine",
        "--warmup 3",
        "--train dense2*",
        "--freeze dense2*",
    )
    models = [trained(*base, *option.split()) for option in ("", "", *options)]
    assert models[0] == models[1]
    assert len(set(models)) == len(options) + 1


def test_stray_files_are_passed_over_and_a_bad_image_is_named():
    write_folders("photos", *stripes(30), NAMES)
    clean = trained("--data", "photos")
    for stray in (
        ".DS_Store",
        "README",
        "ant/.DS_Store",
        "ant/._0000.png",
        "bee/BMX.txt",
        ".git/x/a.png",
    ):
        Path("photos", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", stray).write_text("BMX")
    assert "BMX.txt" in falconet(*MLP, "--data", "photos").stderr
    assert Path("net.onnx").read_bytes() == clean

    victim = Path("photos/ant/0003.png")
    whole = victim.read_bytes()
    victim.write_bytes(b"")
    assert str(victim) in refusal(*MLP, "--data", "photos")
    victim.write_bytes(whole[:50])
    assert str(victim) in falconet(*MLP, "--data", "photos", status=1).stderr


def test_a_run_that_stops_early_resumes_to_the_same_bits():
    options = (
        "--data",
        archive(),
        "--optimiser",
        "adamw",
        "--schedule",
        "cosine",
        "--accumulate",
        "2",
    )
    unbroken, rows = trained(*options), history()
    assert trained(*options, "--steps", "3") != unbroken
    for steps in ("6", "13"):
        trained(*options, "--steps", steps, "--resume")
        assert history()[-1]["steps"] == int(steps)
    assert (trained(*options, "--resume"), history()) == (unbroken, rows)
    assert (trained(*options, "--resume"), history()) == (unbroken, rows)
    for change in (["--seed", "1"], ["--split", "0.2"], ["--std", "9"]):
        assert "same data and options" in refusal(*MLP, *options, "--resume", *change)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint(number):
    options = "--data", archive(count=3000)
    command = [COMMAND, *MLP, *options, "--epochs", "100000"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stdout if line.startswith("epoch 1/"))
        run.send_signal(number)
        _, errors = run.communicate(timeout=60)
    assert run.returncode == -number
    assert "--resume" in errors
    assert not Path("net.onnx").exists()
    options += "--epochs", str(len(history()) + 2)
    assert (trained(*options, "--resume"), history()) == (trained(*options), history())


def test_a_loss_that_turns_nan_keeps_the_last_good_checkpoint():
    options = "train", "--mlp", "36,16,16,3", "--data", archive(), "--batch", "9", "-o", "net.onnx"
    falconet(*options, "--epochs", "1")
    kept = [Path(name).read_bytes() for name in ("net.checkpoint", "net.onnx", "net.csv")]
    errors = falconet(*options, "--resume", "--lr", "1e30", status=1).stderr
    assert "net.checkpoint, is from step 9" in errors
    assert [Path(name).read_bytes() for name in ("net.checkpoint", "net.onnx", "net.csv")] == kept


def test_a_terminal_gets_a_bar():
    reader, terminal = pty.openpty()
    command = [COMMAND, *MLP, "--data", archive(), "--epochs", "1"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as screen:
        while part := screen.read(4096):
            shown += part
    assert shown.startswith(b"\repoch 1/1 [###.................] 1/6, loss ")
    assert b" s left" in shown


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((4, 36))}, "but has 'x'"),
        ({"x": np.zeros((4, 36)), "y": np.zeros(5)}, "targets for 5 samples"),
        ({"x": np.zeros((0, 36)), "y": np.zeros(0)}, "no samples"),
        ({"x": np.zeros((4, 35)), "y": np.zeros(4)}, "has 35"),
        ({"x": np.zeros((2, 36)), "y": [0, 3]}, "the label 3"),
        ({"x": np.zeros((2, 36)), "y": [0, -1]}, "the label -1"),
        ({"x": np.zeros((2, 36)), "y": [0, 0.5]}, "the label 0.5"),
        ({"x": np.zeros((2, 36)), "y": [0, 1], "weights": [1, -2]}, "weight -2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays(arrays, message):
    assert message in refusal(*MLP, "--data", archive(**arrays))
    assert os.listdir() == ["data.npz"]


def test_bad_idx_files():
    images, labels = stripes(40)
    write_idx("set/train-images-idx3-ubyte.gz", images)
    assert "no labels" in refusal(*MLP, "--data", "set")
    path = Path("set/train-labels-idx1-ubyte.gz")
    write_idx(str(path), labels)
    whole = path.read_bytes()
    damage = {
        whole[:-3]: "damaged",
        whole[:-8] + bytes(4) + whole[-4:]: "damaged",
        b"<html>": "isn't an IDX",
        b"\0\0\x08\x03" + b"\xff" * 12: "cut short",
    }
    for content, cause in damage.items():
        path.write_bytes(content)
        message = refusal(*MLP, "--data", "set")
        assert path.name in message and cause in message


def test_bad_options():
    base = "train", "--mlp", "36,3", "--data", archive()
    assert ".onnx" in refusal(*base, "-o", "net.tflite")
    assert "folder" in refusal(*base, "-o", "absent/net.onnx")
    assert "another purpose" in refusal(*base, "-o", "net.onnx", "--history", "data.npz")
    assert "net.checkpoint" in refusal(*base, "-o", "net.onnx", "--resume")
    assert "--mlp" in refusal("train", "--data", "data.npz", "-o", "net.onnx")
    assert "absent" in refusal(*MLP, "--data", "absent")
    falconet(*base, DEMO / "model.onnx", "-o", "net.onnx", status=2)
    assert os.listdir() == ["data.npz"]


def test_folders_that_start_with_numbers_keep_their_names():
    names = ["9 star", "10 star", "8 star"]
    write_folders("photos", *stripes(90), names)
    trained("--data", "photos")
    assert metadata()["labels"] == "8 star\n9 star\n10 star"
    for i, name in enumerate(names):
        best = falconet("run", "net.onnx", "-i", f"photos/{name}/{i:04}.png").stdout.splitlines()[0]
        assert name in best


def test_a_stray_folder_beside_train_and_val_is_no_class():
    for folder in ("train", "val", "unsorted"):
        write_folders(f"photos/{folder}", *stripes(9), NAMES)
    assert "unsorted" in falconet(*MLP, "--data", "photos").stderr
    assert set(metadata()["labels"].split("\n")) == set(NAMES)


def test_other_files_and_their_permissions_are_left_alone():
    Path("net.csv").write_text("my,data\n")
    assert "--history" in refusal(*MLP, "--data", archive())
    assert Path("net.csv").read_text() == "my,data\n"
    Path("net.onnx").touch(0o600)
    trained("--data", archive(), "--history", "history.csv")
    assert Path("net.onnx").stat().st_mode & 0o777 == 0o600


def test_accuracy_with_sample_weights_is_the_same_at_any_batch_size():
    x, y = stripes(40)
    data = archive(x=x, y=y, sample_weight=np.arange(1, 41, dtype=np.float32))
    rows = []
    for batch in ("1", "40"):
        falconet(
            "train",
            "--mlp",
            "36,3",
            "--data",
            data,
            "--lr",
            "0",
            "--batch",
            batch,
            "-o",
            "net.onnx",
        )
        rows.append(history()[0]["accuracy"])
    assert rows[0] == pytest.approx(rows[1])


def test_options_that_would_learn_nothing_are_refused():
    assert "--accumulate" in refusal(*MLP, "--data", archive(), "--accumulate", "1000")
    assert "--warmup" in refusal(
        *MLP, "--data", archive(), "--schedule", "cosine", "--warmup", "99"
    )
    falconet(*MLP, "--data", archive(), "--split", "nan", status=2)


def test_an_earlier_runs_checkpoint_is_kept():
    arguments = *MLP, "--data", archive()
    earlier = []
    for epochs in (1, 2, 3):
        done = falconet(*arguments, "--epochs", str(epochs))
        assert (f"kept as net.checkpoint.{epochs - 1}" in done.stderr) == (epochs > 1)
        earlier.append(Path("net.checkpoint").read_bytes())
    assert [Path(f"net.checkpoint.{i}").read_bytes() for i in (1, 2)] == earlier[:2]

    done = falconet(*arguments, "--epochs", "2", "--resume", "--checkpoint", "net.checkpoint.1")
    assert "resuming" in done.stdout
    assert len(list(Path().glob("net.checkpoint*"))) == 3
    assert not list(Path().glob(".*"))
