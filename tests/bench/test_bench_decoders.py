"""The suite of decoders, with a tiny model in place of the real ones."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bench.decoders import measure
from bench.decoders_report import MEMORY, TOKENS, Result, Speed, cells
from bench.decoders_workloads import bytes_a_token
from bench.generators import Request

# It predicts the sum of all tokens so far, modulo 16, so each token depends on the whole cache.
DECODER = """
<ir_version: 8, opset_import: ["": 17]> test
(int64[1, n] input_ids, int64[1, total] attention_mask, int64[1, n] position_ids,
 float[1, 1, past, 1] "past_key_values.0.key")
=> (float[1, n, 16] logits, float[1, 1, total, 1] "present.0.key") {
  outer = Constant<value_ints = [1, 3]>()
  inner = Constant<value_ints = [2, 3]>()
  one = Constant<value_int = 1>()
  sixteen = Constant<value_int = 16>()
  numbers = Cast<to = 1>(input_ids)
  keys = Unsqueeze(numbers, outer)
  "present.0.key" = Concat<axis = 2>("past_key_values.0.key", keys)
  earlier = ReduceSum<keepdims = 0>("past_key_values.0.key", inner)
  running = CumSum(numbers, one)
  sum = Add(earlier, running)
  whole = Cast<to = 7>(sum)
  token = Mod(whole, sixteen)
  logits = Gather(table, token)
}"""
ENGINES = ["falconet", "onnxruntime"]
REQUEST = Request(np.array([1, 2]), count=4)


def save(folder, shift=0):
    """With a shift, it predicts that much more than the sum."""
    model = onnx.parser.parse_model(DECODER)
    table = np.roll(10 * np.eye(16, dtype=np.float32), shift, axis=1)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.mark.parametrize("is_judged", [False, True])
def test_both_engines_are_timed(tmp_path, is_judged):
    folder = save(tmp_path / "right")
    paths, original = dict.fromkeys(ENGINES, folder), folder if is_judged else None
    speeds = measure(paths, REQUEST, original, threads=1, rounds=2, cache=tmp_path)
    assert [speeds[name].failure for name in ENGINES] == [None, None]
    assert all(speed.token_seconds > 0 for speed in speeds.values())


@pytest.mark.parametrize(
    ("is_judged", "fault"), [(False, "where [3, 6, 12, 8] was expected"), (True, "shortfall 10,")]
)
def test_wrong_tokens_are_not_counted(tmp_path, is_judged, fault):
    paths = {"falconet": save(tmp_path / "wrong", 1), "onnxruntime": save(tmp_path / "right")}
    original = paths["onnxruntime"] if is_judged else None
    speeds = measure(paths, REQUEST, original, threads=1, rounds=1, cache=tmp_path)
    assert fault in speeds["falconet"].failure
    assert speeds["onnxruntime"].failure is None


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
