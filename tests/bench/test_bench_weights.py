"""The suite of compact weights, with small models in place of the real ones."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bench.footprint import Footprint, Start, measure_footprint
from bench.layers import LAYERS
from bench.oracle import reference_outputs
from bench.weights_cases import layer_case
from bench.weights_report import Report, ready_cells

ROOT = Path(__file__).parents[2]
BUILD = Path(sys.modules["falconet"].__file__).parents[2]


def test_each_layer_is_timed_beside_its_own_runtime(tmp_path):
    for file, write in LAYERS.items():
        write(tmp_path / file, width=64)
    folders = ["--cache", tmp_path, "--out", tmp_path, "--build", BUILD]
    briefly = "--parts layers --rows 8 --threads 1 --rounds 1 --seconds 0 --openings 1".split()
    command = [sys.executable, "-m", "bench.weights", *briefly, *folders]
    assert "| layer_int4, 8×64 " in subprocess.check_output(command, cwd=ROOT, text=True)
    rows = json.loads((tmp_path / "weights.json").read_text())["layers"]
    assert [list(row["engines"])[1] for row in rows] == ["litert", "litert", "onnxruntime"]
    for row in rows:
        for timing in row["engines"].values():
            assert timing["error"] < 0.02
            assert timing["median_ms"] > 0


@pytest.fixture
def case(tmp_path):
    LAYERS["layer_nbits.onnx"](tmp_path / "layer.onnx", width=512)
    return replace(layer_case(tmp_path / "layer.onnx", rows=2), oracle="oracle")


def test_a_footprint_has_each_start(case, tmp_path):
    names = ["falconet", "falconet_cold", "falconet_warm", "onnxruntime"]
    footprint = measure_footprint(case, 0.02, names, threads=1, openings=1, cache=tmp_path)
    assert footprint.weights_mib == pytest.approx(512 * 512 * (1 / 2 + 4 / 32) / 2**20, rel=0.01)
    assert [start.failure for start in footprint.starts.values()] == [None] * len(names)
    assert all(start.memory_mib > 0 for start in footprint.starts.values())


def test_a_wrong_answer_has_no_footprint(case, tmp_path):
    reference_outputs(case, tmp_path)
    [kept] = (tmp_path / "expected").iterdir()
    np.savez(kept, np.ones((2, 512)))
    footprint = measure_footprint(case, 0.02, ["falconet"], threads=1, openings=1, cache=tmp_path)
    assert "wrong answer" in footprint.start("falconet").failure
    assert footprint.start("falconet").memory_mib is None
    assert Report(footprints=[footprint]).has_failed


def test_a_warm_start_is_compared_with_the_best_peer_that_started():
    starts = {
        "falconet_warm": Start(ready_ms=10),
        "onnxruntime": Start(ready_ms=100),
        "openvino": Start("refused"),
        "openvino_warm": Start(ready_ms=20),
    }
    cells = ready_cells(Footprint("model", 1, 1, 1, starts))
    assert (cells["Warm over best uncached peer"], cells["Over best peer"]) == ("0.10", "0.50")
