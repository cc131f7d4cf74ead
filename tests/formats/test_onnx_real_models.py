"""Trained models, and those that today's exporters write."""

from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import BACKENDS, assert_same, floats, peer

import falconet

MODELS = Path(__file__).parents[3] / "shared" / "models"
SILERO = MODELS / "silero_vad.onnx"


@pytest.mark.skipif(not MODELS.exists(), reason="../shared is absent")
@pytest.mark.parametrize("path", sorted(MODELS.glob("*.onnx")), ids=lambda path: path.stem)
def test_every_attribute_of_a_trained_model_is_read(path, doubts):
    session, case = falconet.Session(path), np.load(path.with_suffix(".npz"))
    session.run([case[f"input_{i}"] for i in range(len(session.inputs))])
    assert doubts.take() == []


@pytest.mark.skipif(not SILERO.exists(), reason="../shared is absent")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_silero_streams_with_its_state_tied(backend, rate, samples):
    # A voice of sorts: bursts of harmonics on a gliding pitch, over faint noise.
    time = np.arange(100 * samples) / rate
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * time)) / rate
    voice = sum(np.sin(k * phase) / (1 + abs(k - 5)) for k in range(1, 20))
    audio = 0.1 * voice * np.maximum(np.sin(7 * time), 0) + 0.002 * floats(len(time))

    theirs = peer(SILERO)
    session = falconet.Session(SILERO, backend=backend, state={"state": "stateN"})
    state = np.zeros((2, 1, 128), np.float32)
    heard = []
    for frame in audio.astype(np.float32).reshape(100, 1, samples):
        feed = {"input": frame, "sr": np.array(rate)}
        speech, state = theirs.run(None, feed | {"state": state})
        assert_same(session.run(feed).values(), [speech, state], rtol=1e-3, atol=1e-3)
        heard.append(speech.item())
    assert np.ptp(heard) > 0.1
