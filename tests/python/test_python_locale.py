"""A program that embeds Falconet may have set a locale that writes 1.234,5."""

import locale
import os
import subprocess

import numpy as np
import pytest

import falconet

NUMBERS = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
CHARACTERS = "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n"


@pytest.fixture(autouse=True)
def decimal_comma(tmp_path, monkeypatch):
    """Made here, since a bare system has no such locale."""
    (tmp_path / "numbers").write_text(NUMBERS)
    (tmp_path / "characters").write_text(CHARACTERS)
    # It exits with 1, as the other categories are left out.
    command = ["localedef", "-c", "-f", "./characters", "-i", "./numbers", "./comma"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.str(0.5) == "0,5"
    yield
    monkeypatch.undo()
    locale.setlocale(locale.LC_NUMERIC, before)


def scaling():
    builder = falconet.Builder()
    x = builder.input("x", "float32", [1500])
    builder.output("y", builder.binary("add", builder.binary("mul", x, 0.375), 1234.5))
    return builder.build()


# `make test-gpu` names GPUs, and runs this file again.
@pytest.mark.parametrize(
    "backend", ["reference", "cpu", *os.environ.get("FALCONET_TEST_GPUS", "").split()]
)
def test_results(backend, monkeypatch):
    monkeypatch.setenv("FALCONET_CACHE", "")
    x = np.arange(1500, dtype=np.float32)
    y = falconet.Session(scaling(), backend=backend, fallback=False).run([x])["y"]
    np.testing.assert_array_equal(y, x * 0.375 + 1234.5)


def test_messages():
    builder = falconet.Builder()
    with pytest.raises(falconet.Error, match=r"-1234\.5"):
        builder.input("x", "int8", [1], falconet.Quantisation((-1234.5,), (0,)))
