"""The suite of decoders, with a tiny model in place of the real ones."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bench.decoders import measure
from bench.decoders_report import MEMORY, TOKENS, Result, Speed, cells
from bench.decoders_workloads import PHRASE, WORKLOADS, bytes_a_token
from bench.generators import Request

# It predicts the sum of all tokens so far, modulo 16, so each token depends on the whole cache.
DECODER = """
<ir_version: 8, opset_import: ["": 17]> test
(int64[1, n] input_ids, int64[1, total] attention_mask, int64[1, n] position_ids,
 float[1, 1, past, 1] "past_key_values.0.key")
=> (float[1, 1, 16] logits, float[1, 1, total, 1] "present.0.key") {
  outer = Constant<value_ints = [1, 3]>()
  inner = Constant<value_ints = [2, 3]>()
  sixteen = Constant<value_int = 16>()
  numbers = Cast<to = 1>(input_ids)
  keys = Unsqueeze(numbers, outer)
  "present.0.key" = Concat<axis = 2>("past_key_values.0.key", keys)
  sum = ReduceSum<keepdims = 0>("present.0.key", inner)
  whole = Cast<to = 7>(sum)
  token = Mod(whole, sixteen)
  logits = Gather(identity, token)
}"""
ENGINES = ["falconet", "onnxruntime"]


@pytest.mark.parametrize(("expected", "is_right"), [([3, 6, 12, 8], True), ([3, 6, 12, 9], False)])
def test_only_the_right_tokens_are_timed(tmp_path, expected, is_right):
    model = onnx.parser.parse_model(DECODER)
    model.graph.initializer.append(numpy_helper.from_array(np.eye(16, dtype="f"), "identity"))
    onnx.save(model, tmp_path / "model.onnx")
    paths, request = dict.fromkeys(ENGINES, tmp_path), Request(np.array([1, 2]), count=4)
    speeds = measure(paths, request, expected, threads=1, rounds=2, cache=tmp_path)
    for name in ENGINES:
        assert (speeds[name].failure is None) == is_right, speeds[name].failure
        assert (speeds[name].token_seconds > 0) == is_right


def test_a_four_bit_model_must_go_on_with_the_phrase():
    workload = WORKLOADS["smollm2"]
    assert workload.expected(workload.request(context=35, timed_tokens=2)) == list(PHRASE[3:6])


def test_the_lead_is_over_the_best_peer_that_is_right():
    speeds = {
        "falconet": Speed(None, 1, token_seconds=1, memory_mib=100),
        "genai": Speed(None, 1, token_seconds=2, memory_mib=400),
        "llama": Speed(None, 1, token_seconds=3, memory_mib=50),
        "onnxruntime": Speed("wrong"),
    }
    result = Result("model", 128, 11, 1, speeds, bytes_a_token=1e9, bandwidth=2e10)
    assert (result.lead(TOKENS), result.lead(MEMORY)) == (2, 0.5)
    assert cells(result, TOKENS, [])["Our share"] == "0.50"


def test_a_token_reads_the_weights_and_the_cache(tmp_path):
    sizes = {"num_hidden_layers": 3, "num_key_value_heads": 2, "head_size": 8}
    settings = {"model": {"decoder": {"filename": "model.onnx", **sizes}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    (tmp_path / "model.onnx").write_bytes(bytes(10))
    (tmp_path / "model.onnx.data").write_bytes(bytes(990))
    assert bytes_a_token(tmp_path, Request(np.zeros(8), count=4)) == 1000 + 10 * 96 * 2
