"""pymicro-wakeword, unmodified, on its own libtensorflowlite_c.so and on Falconet's."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import test_tflite_signatures as signatures
from tflite_c import REAL_PATH
from tflite_graphs import Tensor, fed, graph, like, model, op

import falconet

CONFIGS = sorted((REAL_PATH.parents[1] / "models").glob("*.json"))
RATE = 16000


def scores_on_both(config, recordings):
    script = Path(__file__).with_name("wake_word_scores.py")
    return [
        json.loads(subprocess.check_output([sys.executable, script, library, config, *recordings]))
        for library in (falconet.tflite_c_path(), REAL_PATH)
    ]


def streaming_model():
    """Like a trained one, it keeps earlier frames in a variable. It gives the oldest one's peak."""
    x = fed(np.zeros((1, 3, 40), np.int8), 26 / 255, -128)
    past, joined, kept = like(x, (1, 5, 40)), like(x, (1, 8, 40)), like(x, (1, 5, 40))
    oldest, peak = like(x, (1, 1, 40)), like(x, (1, 1))
    main = graph(
        signatures.once(1),
        *signatures.reading("frames", past),
        op("CONCATENATION", [past, x], joined, axis=1),
        op("SLICE", [joined, [0, 3, 0], [1, 5, 40]], kept),
        *signatures.assigning("frames", kept),
        op("SLICE", [joined, [0, 0, 0], [1, 1, 40]], oldest),
        op("REDUCE_MAX", [oldest, [2]], peak),
        op("QUANTIZE", [peak], Tensor(np.uint8, (1, 1), x.scale, 0)),
    )
    silence = like(past, past.shape)
    silence.contents = np.full(past.shape, -128, np.int8)
    return model(main, graph(*signatures.assigning("frames", silence)))


def test_a_streaming_model_gives_the_same_scores(tmp_path):
    config, recording = tmp_path / "model.json", tmp_path / "noise.raw"
    (tmp_path / "model.tflite").write_bytes(streaming_model())
    micro = {"probability_cutoff": 0.5, "sliding_window_size": 2}
    config.write_text(json.dumps({"model": "model.tflite", "wake_word": "noise", "micro": micro}))
    swell = 3000 * np.sin(np.arange(RATE) / 1000) ** 2
    recording.write_bytes(np.int16(swell * np.random.default_rng(0).standard_normal(RATE)))
    ours, real = scores_on_both(config, [recording, recording])
    assert ours == real
    assert ours[0] == ours[1]  # Resetting the detector starts the variable afresh.
    assert len(set(ours[0])) > 10


def spoken(words, voice, path):
    subprocess.run(["flite", "-voice", voice, "-t", words, "-o", path], check=True)
    with wave.open(str(path)) as speech:
        assert speech.getframerate() == RATE
        samples = speech.readframes(speech.getnframes())
    path.write_bytes(bytes(2 * RATE) + samples + bytes(2 * RATE))
    return path


@pytest.mark.skipif("FALCONET_FULL" not in os.environ, reason="it is part of `make test-full`")
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_a_trained_model_wakes_for_the_same_speech(config, tmp_path):
    settings = json.loads(config.read_text())
    recordings = [
        spoken(words, voice, tmp_path / f"{voice} {words}.wav")
        for words in (settings["wake_word"], "what is the weather like today")
        for voice in ("slt", "rms", "awb")
    ]
    cutoff = settings["micro"]["probability_cutoff"]
    ours, real = scores_on_both(config, recordings)
    wakes = [max(scores) > cutoff for scores in real]
    assert any(wakes[:3])
    assert not any(wakes[3:])
    assert [max(scores) > cutoff for scores in ours] == wakes
    # The two round 8-bit layers differently, and the steps add up through the network.
    for mine, theirs in zip(ours, real, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=0.05)
