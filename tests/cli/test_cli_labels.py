from pathlib import Path

import numpy as np
import pytest
from command_line import DEMO, echo_model, falconet, npy, quantised_echo_model, refusal

RANKING = "  0.5000  dog (class 1)\n  0.3000  Möwe (class 2)\n  0.2000  tabby, cat (class 0)\n"


def arguments(text, scores=((0.2, 0.5, 0.3),), encoding="utf-8"):
    Path("labels.txt").write_bytes(text.encode(encoding))
    x = np.array(scores, np.float32)
    return "run", echo_model(x.shape), "-i", npy(x), "--labels", "labels.txt"


def best(text, scores):
    return falconet(*arguments(text, scores)).stdout.splitlines()[0]


def test_the_demo_sees_a_boot():
    done = falconet(
        "run", DEMO / "model.onnx", "-i", DEMO / "boot.png", "--labels", DEMO / "labels.txt"
    )
    lines = done.stdout.splitlines()
    assert len(lines) == 5
    assert "Ankle boot" in lines[0]


@pytest.mark.parametrize(
    "text",
    [
        "tabby, cat\ndog\nMöwe",
        "\ufefftabby, cat\r\ndog\r\nMöwe\r\n",
        "tabby, cat\rdog\rMöwe\r",
        "\n tabby, cat \n\n\tdog\n \nMöwe\n\n\n",
        "0 tabby, cat\n1 dog\n2 Möwe\n",
        "1. tabby, cat\n2. dog\n3. Möwe\n",
        "2:Möwe\n0:tabby, cat\n1:dog\n",
        "0.0,tabby, cat\n1.0,dog\n2.0,Möwe\n",
        "0,tabby, cat\n1,dog\n2,Möwe\n",
        '0,"tabby, cat",\n1,dog,\n2,Möwe,\n,,\n',
        '"0";"tabby, cat"\r\n"1";"dog"\r\n"2";"Möwe"\r\n',
        "__Background__\ntabby, cat\ndog\nMöwe\n",
        "0\tbackground\n1\ttabby, cat\n2\tdog\n3\tMöwe\n",
    ],
)
def test_files_as_people_save_them(text):
    assert falconet(*arguments(text)).stdout == RANKING


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("0\n1\n2\n", "2"),
        ("30 km/h\n50 km/h\n80 km/h\n", "80 km/h"),
        ("1 cent\n2 cents\n5 cents\n", "5 cents"),
        ("0 person\n2 car\n", "car"),
        ("1 person\n3 car\n", "car"),
        (',\n"\n;\n', ";"),
        ("person\n\ncar\n", "car"),
    ],
)
def test_numbers_in_names_and_classes_without_names(text, name):
    assert best(text, [0, 0, 1]) == f"  1.0000  {name} (class 2)"


def test_1000_labels_serve_a_model_with_a_background_class():
    text = "\n".join(f"name{i}" for i in range(1000))
    assert best(text, np.arange(1001) == 89) == "  1.0000  name88 (class 89)"


def test_scores_are_dequantised():
    Path("labels.txt").write_text("a\nb\n")
    model = quantised_echo_model([1, 2], np.int8, 1 / 256, -128)
    done = falconet("run", model, "-i", npy(np.int8([[-64, 64]])), "--labels", "labels.txt")
    assert done.stdout == "  0.7500  b (class 1)\n  0.2500  a (class 0)\n"


def test_each_item_of_a_batch_is_ranked_with_nan_last():
    lines = falconet(*arguments("a\nb", [[1, 0], [np.nan, -1]])).stdout.splitlines()
    assert [lines[i].split()[1] for i in (1, 2, 4, 5)] == ["a", "b", "b", "a"]


@pytest.mark.parametrize(
    ("text", "encoding", "word"),
    [
        ("a\nb\n", "utf-8", "2 labels"),
        ("Animals\na\nb\nc\n", "utf-8", "title line"),
        ("\n\n", "utf-8", "empty"),
        ("a\nb\nc\n", "utf-16", "UTF-8"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(text, encoding, word):
    assert word in refusal(*arguments(text, encoding=encoding))


def test_one_chance_tells_two_labels_apart():
    Path("two.txt").write_text("no\nyes\n")
    done = falconet(
        "run", echo_model([1, 1]), "-i", npy(np.float32([[0.25]])), "--labels", "two.txt"
    )
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["0.7500", "no"],
        ["0.2500", "yes"],
    ]
