"""Real libraries, unmodified, on ONNX Runtime and then under Falconet's launcher.

The first run installs them, and fetches their models, into the benchmarks' cache folder.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

if "FALCONET_FULL" not in os.environ:
    pytest.skip("it is part of `make test-full`", allow_module_level=True)

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ["FALCONET_BUILD"]) / "bench-cache"
sys.path.append(str(ROOT))

from bench.environments import python_of  # noqa: E402
from bench.export import MINILM, PIPER_VOICE, find  # noqa: E402


def run(program, arguments, target, runtime):
    launcher = ["-m", "falconet.compat"] if runtime == "libfalconet" else []
    script = Path(__file__).with_name("library_programs.py")
    command = [python_of("libraries", CACHE), *launcher, script, program, target, *arguments]
    printed = subprocess.check_output(command, text=True, cwd=target.parent)
    assert printed.splitlines()[-1] == runtime
    return dict(np.load(target))


def agreed(folder, program, *arguments, atol):
    """The results on ONNX Runtime, once they have been compared with Falconet's."""
    theirs = run(program, arguments, folder / "theirs.npz", "onnxruntime_pybind11_state")
    ours = run(program, arguments, folder / "ours.npz", "libfalconet")
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert expected.size > 0
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours[name], expected, 0, atol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(ours[name], expected, err_msg=name, strict=True)
    return theirs


@pytest.fixture(scope="module")
def voice():
    return find("piper.onnx", CACHE), hf_hub_download("rhasspy/piper-voices", f"{PIPER_VOICE}.json")


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minilm")
    shutil.copy(find("minilm.onnx", CACHE), folder / "model.onnx")
    for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
        shutil.copy(hf_hub_download(MINILM, f"{name}.json"), folder)
    return folder


def test_piper(tmp_path, voice):
    assert len(agreed(tmp_path, "piper", *voice, atol=1e-3)) == 3


def test_silero_vad(tmp_path, voice):
    run("piper", voice, tmp_path / "speech.npz", "onnxruntime_pybind11_state")
    assert len(agreed(tmp_path, "silero_vad", tmp_path / "speech.npz", atol=1e-4)["spans"]) >= 3


def test_rapidocr(tmp_path):
    assert "lighthouse" in agreed(tmp_path, "rapidocr", atol=1e-4)["text"][0]


def test_fastembed(tmp_path, minilm):
    assert agreed(tmp_path, "fastembed", minilm, atol=1e-5)["embeddings"].shape == (3, 384)


def test_ultralytics(tmp_path):
    found = agreed(tmp_path, "ultralytics", find("yolo11n.onnx", CACHE), atol=1e-4)
    assert len(found["boxes"]) == 10


def test_optimum(tmp_path, minilm):
    agreed(tmp_path, "optimum", minilm, find("smollm2", CACHE), atol=1e-4)
