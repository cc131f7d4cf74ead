"""Trained streaming models, frame by frame, against the runtimes that they were made for."""

from pathlib import Path

import falconet
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

MODELS = Path(__file__).parents[3] / "shared" / "models"
FRAMES = 100

pytestmark = [
    pytest.mark.skipif(not MODELS.exists(), reason="../shared is absent"),
    pytest.mark.parametrize("backend", ["cpu", "reference"]),
]


def test_gtcrn_streams_with_its_caches_tied(backend):
    path = MODELS / "gtcrn_stream.onnx"
    peer = onnxruntime.InferenceSession(path)
    mix, *caches = peer.get_inputs()
    ties = {cache.name: out.name for cache, out in zip(caches, peer.get_outputs()[1:], strict=True)}
    session = falconet.Session(path, backend=backend, state=ties)
    held = [np.zeros(cache.shape, np.float32) for cache in caches]
    for frame in np.random.default_rng(0).standard_normal((FRAMES, *mix.shape), np.float32):
        expected, *held = peer.run(None, {mix.name: frame} | dict(zip(ties, held, strict=True)))
        result, *_ = session.run([frame]).values()
        np.testing.assert_allclose(result, expected, atol=1e-4)
