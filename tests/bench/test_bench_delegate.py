"""The delegate's benchmark, on one small layer."""

import subprocess
import sys
from pathlib import Path

import falconet
from bench.layers import tflite_int8

ROOT = Path(__file__).parents[2]
BUILD = Path(falconet.__file__).parents[2]


def test_a_model_is_timed_both_ways(tmp_path):
    tflite_int8(tmp_path / "layer.tflite", width=64)
    folders = ["--folder", tmp_path, "--cache", tmp_path, "--out", tmp_path, "--build", BUILD]
    briefly = "--threads 1 --rounds 1 --seconds 0".split()
    command = [sys.executable, "-m", "bench.delegate", *briefly, *folders]
    subprocess.run(command, cwd=ROOT, check=True)
    row = (tmp_path / "delegate.md").read_text().splitlines()[-1]
    name, partitions, *figures = row.replace("|", " ").split()
    assert (name, partitions, len(figures)) == ("layer", "1", 4)
    assert all(float(figure) > 0 for figure in figures)
