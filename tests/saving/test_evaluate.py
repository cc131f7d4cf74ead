"""`falconet evaluate`, against figures that NumPy works out."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import DEMO, falconet, refusal
from onnx_graphs import declared, floats, node
from saved_files import float_tflite, in_litert, int8_tflite, save_onnx
from training_data import stripes, write_folders

X = floats(50, 8)
Y = np.arange(50) % 7


def report(*arguments):
    return json.loads(falconet("evaluate", *arguments, "--json").stdout)


def linear(path, weights, batch="N", labels=None, sample=(8,)):
    nodes = [node("Flatten", "x", "flat"), node("MatMul", "flat w")]
    x, y = declared("x", np.float32, [batch, *sample]), declared("y", np.float32, [batch, None])
    proto = onnx.load(save_onnx(path, nodes, [x], [y], w=np.float32(weights)))
    onnx.helper.set_model_props(proto, {"labels": "\n".join(labels)} if labels else {})
    onnx.save(proto, path)
    return path


def stripe_model(path, labels=None, order=(0, 1, 2)):
    """Its class k sums the row that is bright in `stripes`' class `order[k]`."""
    weights = np.repeat(np.eye(6)[:, [2 * k for k in order]], 6, 0)
    return linear(path, weights, labels=labels, sample=(6, 6, 1))


def archive(**arrays):
    np.savez("data.npz", **arrays)
    return "data.npz"


@pytest.mark.parametrize(("batch", "targets"), [("N", Y), (1, np.eye(8)[Y]), (16, Y[:, None])])
def test_accuracy_and_confusion(batch, targets):
    scores = X @ floats(8, 8)
    found = report(linear("a.onnx", floats(8, 8), batch), "--data", archive(x=X, y=targets))
    ranked = np.argsort(-scores, 1)
    matrix = np.zeros((8, 8), int)
    np.add.at(matrix, (Y, ranked[:, 0]), 1)
    assert (found["samples"], found["top1"]) == (50, np.mean(ranked[:, 0] == Y))
    assert found["top1"] < found["top5"] == np.mean((ranked[:, :5] == Y[:, None]).any(1)) < 1
    assert found["confusion"]["matrix"] == matrix.tolist()
    assert [each["right"] for each in found["confusion"]["classes"]] == np.diag(matrix).tolist()


def test_the_text_and_the_progress():
    data = archive(
        x_train=X, y_train=Y, x_test=np.eye(8, dtype=np.float32)[:4], y_test=[0, 1, 1, 3]
    )
    done = falconet("evaluate", linear("a.onnx", np.eye(8), labels="abcdefgh"), "--data", data)
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["75.00%", "100.00%", "a.onnx"] in lines
    assert ["0", "1", "1", "0", "50.00%", "1", "b"] in lines
    assert "4 of 4 samples" in done.stderr
    assert "validation or testing" in done.stderr


def test_many_classes_give_the_commonest_mistakes():
    labels = np.r_[np.arange(70), 5, 5]
    x = np.eye(70, dtype=np.float32)[np.r_[np.arange(70), 9, 9]]
    model = linear("a.onnx", np.eye(70), sample=(70,))
    done = falconet("evaluate", model, "--data", archive(x=x, y=labels), "--html", "page.html")
    assert done.stdout.splitlines()[-1].split() == ["2", "5", "9"]
    assert "Commonest mistakes" in Path("page.html").read_text()


@pytest.mark.parametrize("scores", [[0.1, 0.4, 0.6, 0.9], [-3, -0.1, 0.2, 4]])
def test_one_number_is_a_probability_or_a_logit(scores):
    data = archive(x=np.float32(scores)[:, None], y=[0, 1, 1, 1])
    assert report(linear("a.onnx", [[1]], sample=(1,)), "--data", data)["top1"] == 0.75


def test_two_models_without_labels():
    first, second = floats(8, 8), floats(8, 8) + floats(8, 8, seed=1) / 2
    found = report(
        "--against", linear("b.onnx", second), linear("a.onnx", first), "--data", archive(x=X)
    )
    ours, theirs = X @ first, X @ second
    assert (found["model"], found["top1"], found["confusion"]) == ("a.onnx", None, None)
    assert found["agreement"] == np.mean(ours.argmax(1) == theirs.argmax(1)) < 1
    [output] = found["outputs"]
    assert output["largest"] == pytest.approx(abs(ours - theirs).max(), 1e-5)
    distance = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert output["relative_rms"] == pytest.approx(distance, 1e-5)


def test_models_that_are_no_classifiers_are_compared():
    ports = [declared("x", np.float32, ["N", 2, 4])], [declared("y", np.float32, ["N", 2, 4])]
    same, negated = (
        save_onnx(f"{kind}.onnx", [node(kind, "x")], *ports) for kind in ("Identity", "Neg")
    )
    data = archive(x=X.reshape(-1, 2, 4), y=Y)
    found = report(same, "--against", negated, "--data", data)
    assert (found["agreement"], found["outputs"][0]["relative_rms"]) == (None, 2)
    assert "--against" in refusal("evaluate", same, "--data", data)


def test_each_model_gets_a_flat_folder_of_pictures_in_its_own_type():
    images, labels = stripes(12)
    write_folders("photos", images, 0 * labels, ["all"])
    found = report(int8_tflite(), "--against", float_tflite(), "--data", "photos/all")
    pixels = images[..., None]
    quantised = np.uint8(np.clip(np.rint((pixels / 127.5 - 1) * 128) + 128, 0, 255))
    ours = in_litert("int8.tflite", quantised)[0]
    theirs = in_litert("float.tflite", np.float32(pixels / 127.5 - 1))[0]
    assert found["outputs"][0]["largest"] == pytest.approx(abs(ours - theirs).max(), abs=0.03)
    assert found["samples"] == 12


def test_folders_go_by_name_by_number_or_by_order():
    write_folders("named", *stripes(9), ["zebra", "ant", "bee"])
    named = stripe_model("named.onnx", ["zebra", "ant", "bee"])
    assert report(named, "--data", "named")["top1"] == 1
    assert report(stripe_model("plain.onnx"), "--data", "named")["top1"] == 0
    Path("labels.txt").write_text("zebra\nant\nbee\n")
    assert report("plain.onnx", "--data", "named", "--labels", "labels.txt")["top1"] == 1

    write_folders("numbered", *stripes(9), ["0", "1", "2"])
    shutil.rmtree("numbered/0")
    assert report("plain.onnx", "--data", "numbered")["top1"] == 1

    Path("named/bee").rename("named/wasp")
    assert "'wasp'" in refusal("evaluate", named, "--data", "named")
    shutil.rmtree("named/wasp")
    assert "--labels" in refusal("evaluate", "plain.onnx", "--data", "named")


def test_the_classes_of_two_models_are_matched_by_name():
    write_folders("photos", *stripes(9), "abc")
    first, second = stripe_model("a.onnx", "abc"), stripe_model("b.onnx", "cab", (2, 0, 1))
    found = report(first, "--against", second, "--data", "photos")
    assert (found["agreement"], found["against"]["top1"], found["outputs"][0]["largest"]) == (
        1,
        1,
        0,
    )
    fewer = stripe_model("c.onnx", order=(0, 1))
    assert "3 classes" in refusal("evaluate", first, "--against", fewer, "--data", "photos")


def test_the_page_keeps_names_as_text():
    hostile = "<img src=x onerror='alert(1)'>&amp;"
    images, labels = stripes(9)
    labels[0] = 1
    write_folders("photos", images, labels, [hostile, "b", "c"])
    falconet(
        "evaluate",
        stripe_model("a.onnx", [hostile, "b", "c"]),
        "--data",
        "photos",
        "--html",
        "page.html",
    )
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(Path("page.html").read_text())
    assert tags.isdisjoint({"img", "script"})
    assert {hostile, "88.89%", "photos/b/0000.png"} <= set(texts)


def test_bad_data_and_paths_are_named():
    model = linear("a.onnx", floats(8, 8))
    assert "--against" in refusal("evaluate", model, "--data", archive(x=X))
    assert "label 8" in refusal("evaluate", model, "--data", archive(x=X, y=Y + 2))
    assert "no samples" in refusal("evaluate", model, "--data", archive(x=X[:0], y=Y[:0]))
    broken = np.where(np.arange(50)[:, None] == 3, np.nan, X)
    assert "NaN for sample 3" in refusal("evaluate", model, "--data", archive(x=broken, y=Y))
    for path in model, "data.npz":
        assert "reads that file" in refusal("evaluate", model, "--data", "data.npz", "--html", path)
    Path("empty").mkdir()
    assert "empty" in refusal("evaluate", DEMO / "model.onnx", "--data", "empty")
