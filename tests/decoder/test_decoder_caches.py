"""The type of the cache, and the memory that it takes."""

import numpy as np
import pytest
import tflite_graphs as tflite
from stand_ins import DECODER_ONLY, ENCODER_DECODERS, START
from tiny_transformer import FEATURES, logits_of, some_tokens

import falconet

TOKENS = [START, *some_tokens(11)]


def logits_by_parts(folder, source=None, **options):
    decoder = falconet.Decoder(folder, **options)
    if source is not None:
        decoder.read(source)
    return np.concatenate([decoder.logits(part) for part in (TOKENS[:5], TOKENS[5:6], TOKENS[6:])])


@pytest.mark.parametrize("style", sorted({*DECODER_ONLY, *ENCODER_DECODERS} - {"uncached"}))
def test_a_float16_cache_only_rounds(export, style):
    features = np.random.default_rng(0).standard_normal((FEATURES, 7))
    source = {"t5": [5, 6, 7], "whisper": features}.get(style.split("_")[0])
    expected = logits_of(TOKENS, source)
    half, full = (
        np.abs(logits_by_parts(export(style), source, cache_dtype=dtype) - expected).max()
        for dtype in (np.float16, "float32")
    )
    assert 10 * full < half < 0.01 * np.abs(expected).max()


def test_auto_is_float16_for_quantised_weights_under_fast_math(export):
    def is_float16(style, **options):
        auto, half, full = (
            logits_by_parts(export(style), cache_dtype=dtype, **options)
            for dtype in ("auto", "float16", "float32")
        )
        assert np.array_equal(auto, half) != np.array_equal(auto, full)
        return np.array_equal(auto, half)

    assert is_float16("quantised")
    assert not is_float16("quantised", fast_math=False)
    assert not is_float16("optimum")
    with pytest.raises(falconet.Error, match="`cache_dtype` is 'int8', but must be"):
        falconet.Decoder(export("optimum"), cache_dtype="int8")


def test_signatures_share_one_cache_and_write_into_it():
    """The caches take 16 MB, so the limit leaves no room for a second copy of them."""
    shape = (1, 65536, 1, 4)

    def signature(name, count):
        tokens = tflite.Tensor(np.int32, (1, count), name="tokens")
        positions = tflite.Tensor(np.int32, (count,), name="input_pos")
        indices, rows = (
            tflite.Tensor(np.int32, (1, count, 1)),
            tflite.Tensor(shape=(1, count, 1, 4)),
        )
        first, start = tflite.Tensor(np.int32, (1,)), tflite.Tensor(np.int32, (4,))
        operators = [
            tflite.op("RESHAPE", [tokens, [1, count, 1]], indices),
            tflite.op("GATHER", [np.eye(4, dtype="f4"), indices], rows),
            tflite.op("SLICE", [positions, [0], [1]], first),
            tflite.op("MUL", [first, [0, 1, 0, 0]], start),
        ]
        pasts, outputs = (
            [tflite.Tensor(shape=shape, name=f"kv_cache_k_{i}") for i in range(16)] for _ in "io"
        )
        for past, present in zip(pasts, outputs, strict=True):
            operators.append(tflite.op("DYNAMIC_UPDATE_SLICE", [past, rows, start], present))
        if name == "decode":
            counts = tflite.Tensor(shape=(1, 1, 4), name="logits")
            operators.append(tflite.op("SUM", [outputs[-1], [1]], counts))
            outputs.append(counts)
        inputs = [tokens, positions, *pasts]
        return tflite.graph(*operators, inputs=inputs, outputs=outputs, signature=name)

    content = tflite.model(signature("prefill", 3), signature("decode", 1))
    decoder = falconet.Decoder(content, limits=falconet.Limits(memory=24 << 20))
    assert list(decoder.generate([2, 2, 2, 3, 2, 3, 1], 2)) == [2, 2]
    assert decoder.logits([0]).tolist() == [[1, 1, 6, 2]]
