"""The build under test, which `make test-NAME` names in FALCONET_TARGET, and ways to run it."""

import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples" / "fashion"
NAME = os.environ.get("FALCONET_TARGET", "")
BUILD = Path(os.environ.get("FALCONET_TARGET_BUILD", ""))
INSTALLED = BUILD / "install"
NATIVE_COMMAND = [Path(os.environ.get("FALCONET_BUILD", "build")) / "bin" / "falconet"]
SHARED = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared"))
# With SHARDS above 1, a sample of the random graphs and the cases is run, and SEED says which.
SHARDS, SEED = int(os.environ.get("SHARDS", 1)), int(os.environ.get("SEED", 0))

needs_shared = pytest.mark.skipif(not (SHARED / "check").exists(), reason=f"{SHARED} is absent")
each_8_bit_model = pytest.mark.parametrize(
    "name",
    [
        "mlperf_kws_int8",
        "mlperf_resnet_int8",
        "mlperf_vww_int8",
        "mobilenet_v1_025_128_uint8",
        "mobilenet_v2_224_int8",
    ],
)


def only_for(*names):
    """Marks tests that belong to some targets. conftest.py leaves them out for the others."""
    return pytest.mark.targets(*names)


def output_of(*command, status=0, stdin=b"", **variables):
    """Standard output or, if the command is to fail, standard error."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, input=stdin, capture_output=True, env=environment, check=False)
    printed, errors = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
    assert done.returncode == status, printed[-4000:] + errors[-4000:]
    return errors if status else printed


def results_of(command, model, inputs, folder, *flags, **variables):
    path = folder / "results.npz"
    output_of(*command, "run", model, "-i", inputs, "-o", path, *flags, **variables)
    return dict(np.load(path))


def best_class(command, *flags, folder=DEMO):
    files = folder / "model.onnx", "-i", folder / "boot.png", "--labels", folder / "labels.txt"
    return output_of(*command, "run", *files, *flags).splitlines()[0]


def sample_of_cases(number):
    """A part of the one-operator cases. Starting an emulator costs far more than a case does."""
    cases = sorted(path for path in SHARED.glob("cases/*/*") if path.suffix in (".tflite", ".onnx"))
    random.Random(0).shuffle(cases)
    return cases[number % SHARDS**2 :: SHARDS**2]


def check_shared(command, models):
    line = shlex.join(map(str, command))
    report = output_of(sys.executable, SHARED / "check", "--command", line, *models)
    assert f"{len(models)} passed, 0 failed" in report


def check_same_bits_as_native(commands, name, folder):
    model, inputs = SHARED / "models" / f"{name}.tflite", folder / "input.npy"
    np.save(inputs, np.load(model.with_suffix(".npz"))["input_0"])
    expected = results_of(NATIVE_COMMAND, model, inputs, folder)
    for command in commands:
        np.testing.assert_equal(results_of(command, model, inputs, folder), expected)
