"""Trained streaming models, frame by frame, against the runtimes that they were made for."""

from pathlib import Path

import flatbuffers
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import falconet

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


def with_logit(path):
    """The file with its sigmoid's input as a second output. On noise, the score itself stays 0."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    main, codes = model.subgraphs[0], [code.builtinCode for code in model.operatorCodes]
    sigmoid = codes.index(schema.BuiltinOperator.LOGISTIC)
    [logit] = [op.inputs[0] for op in main.operators if op.opcodeIndex == sigmoid]
    main.outputs, model.signatureDefs = [*main.outputs, logit], None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_a_wake_word_model_keeps_its_variables(backend):
    content = with_logit(MODELS / "microwakeword_okay_nabu_int8.tflite")
    peer = Interpreter(model_content=content)
    peer.allocate_tensors()
    [features] = peer.get_input_details()
    session = falconet.Session(content, backend=backend)
    ours, theirs = [], []
    for frame in np.random.default_rng(0).integers(-128, 0, (FRAMES, *features["shape"]), np.int8):
        peer.set_tensor(features["index"], frame)
        peer.invoke()
        theirs.append([peer.get_tensor(y["index"]).item() for y in peer.get_output_details()])
        ours.append([y.item() for y in session.run([frame]).values()])
    np.testing.assert_allclose(ours, theirs, atol=1)
    assert np.ptp(theirs, axis=0)[1] > 20
