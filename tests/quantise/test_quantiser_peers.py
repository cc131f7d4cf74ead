"""Trained models, beside ONNX Runtime's quantiser and onnxruntime-genai's builder.

The first run downloads and exports the models into the benchmarks' cache folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

if "FALCONET_FULL" not in os.environ:
    pytest.skip("it is part of `make test-full`", allow_module_level=True)

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ["FALCONET_BUILD"]) / "bench-cache"


def measured(name, folder):
    options = "--models", name, "--samples", "16", "--windows", "4", "--rounds", "1"
    command = sys.executable, "-m", "bench.quantiser", *options, "--cache", CACHE, "--out", folder
    subprocess.run(command, cwd=ROOT, check=True)
    return json.loads((folder / "quantiser.json").read_text())[name]


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_the_error_is_no_larger(name, tmp_path):
    errors = {key: row["error"] for key, row in measured(name, tmp_path).items()}
    ours, theirs = ([errors[key] for key in errors if it in key] for it in ("Falconet", "ONNX"))
    assert 0 < max(ours) <= min(theirs)


def test_the_perplexity_is_no_worse(tmp_path):
    (_, _, exact), (_, our_size, ours), (_, their_size, theirs) = measured("smollm2", tmp_path)
    assert exact < ours <= theirs
    assert our_size < 1.05 * their_size
