"""The suite of changing shapes, with tiny models in place of the real ones."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bench.dynamic import errors_of, fault_in, in_new_process, measure
from bench.dynamic_worker import Script
from bench.dynamic_workloads import TOKENS, WORKLOADS, detector_shapes, language_model

ROOT = Path(__file__).parents[2]
EMBEDDINGS = np.random.default_rng(0).random((TOKENS, 4), np.float32)
# Its logits are the sum of the embeddings of all tokens so far, so they depend on the whole cache.
DECODER = """
(int64[1, n] input_ids, int64[1, total] attention_mask, int64[1, n] position_ids,
 float[1, 1, past, 4] "past_key_values.0.key")
=> (float[1, 1, 1, 4] logits, float[1, 1, total, 4] "present.0.key") {
  one = Constant<value_ints = [1]>()
  two = Constant<value_ints = [2]>()
  rows = Gather(embeddings, input_ids)
  keys = Unsqueeze(rows, one)
  "present.0.key" = Concat<axis = 2>("past_key_values.0.key", keys)
  logits = ReduceSum("present.0.key", two)
}"""
PICTURES = "(float[1, 3, h, w] image) => (float[1, 3, h, w] y) {{ y = {}(image) }}"


def save(path, graph):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> test {graph}')
    if "embeddings" in graph:
        model.graph.initializer.append(numpy_helper.from_array(EMBEDDINGS, "embeddings"))
    onnx.save(model, path)
    return path


def test_the_suite_reports_times_and_memory(tmp_path):
    save(tmp_path / "smollm2_int8.onnx", DECODER)
    save(tmp_path / "ppocr_mobile_det.onnx", PICTURES.format("Relu"))
    folders = ["--cache", tmp_path, "--folder", tmp_path, "--out", tmp_path, "--build", tmp_path]
    options = ["--only", "smollm2_int8", "memory", "--rounds", "1", "--steps", "10", *folders]
    command = [sys.executable, "-m", "bench.dynamic", *options]
    assert "| SmolLM2-135M int8, a token |" in subprocess.check_output(command, cwd=ROOT, text=True)
    record = json.loads((tmp_path / "dynamic.json").read_text())
    [row] = record["results"]
    assert row["error"] < 1e-5
    assert 0 < row["planning_ms"] < row["falconet_ms"]
    assert min(row["onnxruntime_ms"], row["seen_ms"]) > 0
    assert list(record["resident_mib"]) == ["2", "10"]


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_cache_reaches_each_next_token(tmp_path, is_tied):
    path = save(tmp_path / "decoder.onnx", DECODER)
    script = language_model(path, prompt=3, is_tied=is_tied)
    playback = in_new_process("falconet", path, 1, "play", script)
    tokens = np.concatenate([feed["input_ids"][0] for feed in script.warm_up + script.timed])
    np.testing.assert_allclose(playback.results[-1].ravel(), EMBEDDINGS[tokens].sum(0), rtol=1e-5)
    assert (playback.seen_ms is None) == is_tied


def test_only_a_right_answer_is_timed(tmp_path):
    """The engines draw different random numbers."""
    path = save(tmp_path / "noise.onnx", PICTURES.format("RandomNormalLike"))
    script = Script([], [{"image": np.zeros((1, 3, 8, 8), np.float32)}])
    result = measure(WORKLOADS["ppocr_mobile_det"], path, script, threads=1, rounds=1)
    assert "wrong answer" in result.failure
    assert result.falconet_ms is None


def test_a_misshapen_or_undefined_result_is_wrong():
    ones = np.ones(4)
    results = [ones, 1.5 * ones, ones[:1], ones * np.nan]
    assert errors_of(results, [ones] * 4) == [0, 0.5, math.inf, math.inf]


def test_only_a_minority_of_quantised_runs_may_stray():
    assert fault_in([0, 0, 0.2], is_quantised=True) is None
    assert "median" in fault_in([0, 0.2, 0.2], is_quantised=True)
    assert "wrong answer" in fault_in([0, 0, 1], is_quantised=True)
    assert "wrong answer" in fault_in([0, 0, 0.01], is_quantised=False)


def test_no_picture_size_repeats():
    assert len(set(detector_shapes(5000))) == 5000
