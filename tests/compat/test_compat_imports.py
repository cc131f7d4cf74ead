"""`install` and the launcher, with the imports that real libraries make."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import falconet

DEMO = Path(__file__).parents[2] / "examples" / "fashion" / "model.onnx"

# What ultralytics, fastembed and optimum ask of the runtimes before they run a model.
PROGRAM = """
import importlib.metadata, importlib.util, pathlib, subprocess, sys
assert "numpy" not in sys.modules or "falconet.compat" in sys.modules
assert importlib.util.find_spec("onnxruntime") is not None
import numpy as np
import onnxruntime as ort
from onnxruntime import InferenceSession, IOBinding, OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from ai_edge_litert.interpreter import Interpreter
import tflite_runtime.interpreter as tflite

assert importlib.util.find_spec("onnxruntime") is not None
assert importlib.metadata.version("onnxruntime") == ort.__version__ >= "1.24"
assert importlib.metadata.version("ai-edge-litert") >= "2.1"
assert Interpreter is tflite.Interpreter and Interpreter.__module__ == "falconet.compat.litert"
try:
    InferenceSession(b"no model")
except ort.capi.onnxruntime_pybind11_state.InvalidProtobuf:
    options = ort.RunOptions()
options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
session = InferenceSession(sys.argv[1])
[scores] = session.run(None, {"image": np.zeros((2, 1, 28, 28), np.float32)}, options)
assert "pybind11_state" not in pathlib.Path("/proc/self/maps").read_text()
print(scores.shape, pathlib.Path(session._model_path).name)
"""


def python(*arguments, status=0, **options):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_the_launcher_runs_a_script_and_its_children_and_keeps_its_status(tmp_path):
    child = "import onnxruntime; print(onnxruntime.InferenceSession.__module__)"
    script = tmp_path / "script.py"
    script.write_text(
        f"{PROGRAM}\nprint(__name__, sys.argv[2:], sys.warnoptions, flush=True)\n"
        f"subprocess.run([sys.executable, '-c', {child!r}])\nsys.exit(7)"
    )
    printed = python("-Wonce", "-m", "falconet.compat", script, DEMO, "-h", status=7)
    assert printed.splitlines() == [
        "(2, 10) model.onnx",
        "__main__ ['-h'] ['once']",
        "falconet.compat.onnxruntime",
    ]


def test_the_runtimes_need_not_be_installed(tmp_path):
    for module in (np, ml_dtypes, falconet):
        folder = Path(module.__file__).parent
        (tmp_path / folder.name).symlink_to(folder)
    code = (
        "import importlib.util; assert not importlib.util.find_spec('onnxruntime')\n"
        "import falconet.compat; falconet.compat.install(); falconet.compat.install()\n"
        f"{PROGRAM}\n"
        "from onnxruntime.transformers.io_binding_helper import TypeHelper\n"
        "assert TypeHelper.ort_type_to_numpy_type('tensor(double)') is np.float64"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert python("-S", "-c", code, DEMO, env=environment) == "(2, 10) model.onnx\n"


def test_the_installed_packages_keep_their_other_modules():
    code = (
        "import ai_edge_litert.schema_py_generated, onnxruntime.datasets as it; print(it.__file__)"
    )
    assert "site-packages" in python("-m", "falconet.compat", "-c", code)


def test_installing_too_late_is_an_error():
    import onnxruntime  # noqa: F401

    import falconet.compat

    with pytest.raises(RuntimeError, match="onnxruntime has been imported already"):
        falconet.compat.install()


def test_the_launcher_refuses_options_that_could_turn_it_off():
    assert "usage" in python("-m", "falconet.compat", "-I", "script.py", status=2)
