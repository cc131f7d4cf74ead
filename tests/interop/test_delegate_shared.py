"""The shared models and one-operator cases, through the delegate in each real host."""

import os
import subprocess
from pathlib import Path

import delegate_cases
import pytest
from ai_edge_litert import interpreter as litert
from tflite_graphs import falconet_delegate, schema

import falconet
from bench.environments import ROOT, python_of

SHARED = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared"))
BUILD = Path(os.environ.get("FALCONET_BUILD", ROOT / "build"))
MODELS = sorted(SHARED.glob("models/*.tflite"))
CASES = sorted(SHARED.glob("cases/tflite/*.tflite"))

pytestmark = pytest.mark.skipif(not MODELS, reason=f"{SHARED} is absent")


def is_cut_by_a_loop(path):
    root = schema.Model.GetRootAs(path.read_bytes())
    codes = map(root.OperatorCodes, range(root.OperatorCodesLength()))
    return any(code.BuiltinCode() == schema.BuiltinOperator.WHILE for code in codes)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_trained_model_is_one_partition_unless_it_has_a_loop(path):
    delegate = falconet_delegate(logging_severity="error")
    partitions = delegate_cases.check_case(litert, delegate, path)
    assert partitions > 1 if is_cut_by_a_loop(path) else partitions == 1


def test_the_delegate_takes_and_passes_every_one_operator_case():
    delegate = falconet_delegate(disable_tflite_runtime_fallback=True, logging_severity="error")
    assert {delegate_cases.check_case(litert, delegate, path) for path in CASES} == {1}


@pytest.mark.skipif("FALCONET_FULL" not in os.environ, reason="it is part of `make test-full`")
def test_all_of_them_in_tflite_runtime():
    python = python_of("tflite-runtime", BUILD / "bench-cache")
    command = [python, "-I", delegate_cases.__file__, falconet.delegate_path(), *MODELS, *CASES]
    partitions = dict(map(str.split, subprocess.check_output(command, text=True).splitlines()))
    whole = [path for path in MODELS + CASES if not is_cut_by_a_loop(path)]
    assert {partitions[path.stem] for path in whole} == {"1"}
