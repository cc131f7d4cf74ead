"""Trained models and real exporters, beside `transformers` and ONNX Runtime.

The first run downloads and exports the models into the benchmarks' cache folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import falconet
from falconet.text import TextModel

if "FALCONET_FULL" not in os.environ:
    pytest.skip("it is part of `make test-full`", allow_module_level=True)

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ["FALCONET_BUILD"]) / "bench-cache"
sys.path += [str(ROOT), str(ROOT / "examples")]

import transcribe  # noqa: E402

from bench.environments import python_of  # noqa: E402
from bench.export import SMOLLM2, find  # noqa: E402

PROSE = """The old lighthouse stood at the end of a narrow spit of land, where the river met the
sea. For more than a hundred years its keepers had climbed the stairs each evening to light the
lamp, and each morning to put it out. They wrote down the weather, the ships that passed, and the
oil that they had burned. When the light was at last made automatic, the house was sold to a
retired teacher, who found the logbooks in a cupboard and spent the next winter reading every one
of them."""


def transformers_gives(*arguments):
    command = python_of("export", CACHE), Path(__file__).with_name("with_transformers.py")
    return json.loads(subprocess.check_output([*command, *arguments]))


@pytest.mark.parametrize(
    ("name", "repository", "prompt"),
    [
        ("smollm2", SMOLLM2, "Why is the sky blue?"),
        ("gpt2", "openai-community/gpt2", "The old lighthouse stood at the end of"),
        ("t5", "google-t5/t5-small", "translate English to German: The house is near the sea."),
    ],
)
def test_greedy_text(name, repository, prompt):
    expected, folder = transformers_gives("text", repository, prompt), find(name, CACHE)
    model, count = TextModel(folder, chunk_size=16), len(expected["tokens"])
    pieces = (model.chat if name == "smollm2" else model.generate)(prompt, count)
    assert "".join(pieces) == expected["text"]
    assert (
        model.decoder.history == ([0] if name == "t5" else expected["prompt"]) + expected["tokens"]
    )
    if name == "t5":
        plain = falconet.Decoder(folder / "decoder_with_past_model.onnx")
        assert list(plain.generate(expected["prompt"], count)) == expected["tokens"]


def test_whisper(tmp_path):
    words, recording = "The house is near the sea, and the weather is fine.", tmp_path / "a.wav"
    subprocess.run(["flite", "-voice", "slt", "-t", words, "-o", recording], check=True)
    saved, folder = tmp_path / "features.npy", find("whisper", CACHE)
    expected = transformers_gives("speech", "openai/whisper-tiny", recording, saved)
    config = json.loads((folder / "preprocessor_config.json").read_text())
    features = transcribe.log_mel(transcribe.read_wav(recording, 16000), config)
    np.testing.assert_allclose(features, np.load(saved)[0], atol=1e-3)
    for name in ("decoder_model_merged.onnx", "decoder_with_past_model.onnx"):
        decoder = falconet.Decoder(folder / name)
        list(decoder.generate(features))
        assert decoder.history == expected["history"]
    [heard] = transcribe.transcribe(folder, recording, 0)
    assert heard.replace(",", "") == words.replace(",", "")


@pytest.mark.parametrize(("opset", "operator"), [("23", "Attention"), ("24", "TensorScatter")])
def test_torch_onnx_export(opset, operator, tmp_path):
    path = tmp_path / "llama.onnx"
    expected = transformers_gives("exported", opset, path)
    assert operator.encode() in path.read_bytes()
    decoder = falconet.Decoder(path, chunk_size=4)
    assert list(decoder.generate(expected["prompt"], len(expected["tokens"]))) == expected["tokens"]


def perplexity(logits, tokens):
    scores = logits[:-1] - logits[:-1].max(-1, keepdims=True)
    chosen = scores[np.arange(len(scores)), tokens[1:]]
    return np.exp(np.mean(np.log(np.exp(scores).sum(-1)) - chosen))


@pytest.mark.parametrize("name", ["smollm2_genai/model.onnx", "smollm2_int4.onnx"])
def test_perplexity_in_4_bits(name):
    path = find(name, CACHE)
    model = TextModel(path, settings=find("smollm2", CACHE), chunk_size=32)
    tokens = list(model.tokeniser.encode(PROSE.replace("\n", " ")).ids)
    ids = np.int64([tokens])
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    known["position_ids"] = np.arange(len(tokens))[None]
    peer, empty = onnxruntime.InferenceSession(path), np.zeros((1, 3, 0, 64), "f4")
    feed = {it.name: known.get(it.name, empty) for it in peer.get_inputs()}
    expected = perplexity(peer.run(["logits"], feed)[0][0], tokens)

    # Chunks and single tokens take different kernels.
    half = len(tokens) // 2
    parts = [tokens[:half], *([token] for token in tokens[half:])]
    found = perplexity(np.concatenate([model.decoder.logits(part) for part in parts]), tokens)
    print(f"The perplexity of {len(tokens)} tokens is {found:.3f}, against {expected:.3f}")
    assert expected < 100
    assert found == pytest.approx(expected, rel=0.02)
