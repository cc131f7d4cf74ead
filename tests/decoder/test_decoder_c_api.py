"""decoder.h, as another language's binding sees it."""

import ctypes as c
import os
from pathlib import Path

import numpy as np
import pytest
from stand_ins import START
from tiny_transformer import CONTEXT, FEATURES, VOCABULARY, greedy, logits_of, some_tokens

import falconet

BUILD = Path(os.environ.get("FALCONET_BUILD", Path(__file__).parents[2] / "build"))
INVALID_ARGUMENT, LIMIT, CANCELLED = 1, 5, 7
PROMPT = some_tokens(6)
Tokens = c.POINTER(c.c_int32)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Tensor = struct(
    dtype=c.c_int32,
    rank=c.c_int32,
    shape=c.POINTER(c.c_int64),
    data=c.POINTER(c.c_float),
    byte_size=c.c_size_t,
)
Role = struct(name=c.c_char_p, role=c.c_char_p)
Options = struct(
    struct_size=c.c_size_t,
    session=c.c_void_p,
    model=c.c_void_p,
    cache_dtype=c.c_char_p,
    context_length=c.c_int64,
    chunk_size=c.c_int64,
    settings=c.c_char_p,
    roles=c.POINTER(Role),
    role_count=c.c_size_t,
)
GenerateOptions = struct(
    struct_size=c.c_size_t,
    max_tokens=c.c_int64,
    temperature=c.c_double,
    top_k=c.c_int64,
    top_p=c.c_double,
    repetition_penalty=c.c_double,
    seed=c.POINTER(c.c_uint64),
    stop_tokens=Tokens,
    stop_token_count=c.c_size_t,
)


@pytest.fixture(scope="module")
def api():
    library = c.CDLL(str(BUILD / "lib" / "libfalconet.so"))
    library.falconet_last_error.restype = c.c_char_p
    library.falconet_decoder_context_length.restype = c.c_int64
    return library


def array(tokens):
    return (c.c_int32 * len(tokens))(*tokens), c.c_size_t(len(tokens))


def opened(api, folder):
    decoder = c.c_void_p()
    assert api.falconet_decoder_open(bytes(folder), None, c.byref(decoder)) == 0
    return decoder


def generate(api, decoder, prompt, **fields):
    """Returns the tokens, and the status that ended them."""
    options, token, tokens = GenerateOptions(c.sizeof(GenerateOptions), **fields), c.c_int32(), []
    status = api.falconet_decoder_generate(decoder, *array(prompt), c.byref(options))
    while status == 0 and (status := api.falconet_decoder_next(decoder, c.byref(token))) == 0:
        if token.value == -1:
            break
        tokens.append(token.value)
    return tokens, status


def test_a_history(api, export):
    decoder, expected = opened(api, export("genai")), greedy(PROMPT, 4)
    assert api.falconet_decoder_context_length(decoder) == CONTEXT
    assert generate(api, decoder, PROMPT, max_tokens=4) == (expected, 0)
    assert api.falconet_decoder_truncate(decoder, c.c_int64(7)) == 0
    history, count = Tokens(), c.c_size_t()
    assert api.falconet_decoder_history(decoder, c.byref(history), c.byref(count)) == 0
    assert history[: count.value] == PROMPT + expected[:1]
    stop = array(expected[1:2])[0]
    assert generate(api, decoder, [], stop_tokens=stop, stop_token_count=1) == (expected[1:2], 0)
    assert generate(api, decoder, [], stop_tokens=stop)[1] == LIMIT

    logits = Tensor()
    assert api.falconet_decoder_reset(decoder) == 0
    assert api.falconet_decoder_read(decoder, *array(PROMPT[:4])) == 0
    assert api.falconet_decoder_logits(decoder, *array(PROMPT[4:]), c.byref(logits)) == 0
    assert logits.shape[: logits.rank] == [2, VOCABULARY]
    expected_logits = logits_of(PROMPT)[4:].ravel()
    np.testing.assert_allclose(logits.data[: 2 * VOCABULARY], expected_logits, atol=1e-3)
    api.falconet_decoder_free(decoder)


def test_sampling_is_that_of_python(api, export):
    options = {"max_tokens": 9, "temperature": 2, "top_k": 30, "top_p": 0.9}
    options["repetition_penalty"] = 1.5
    expected = list(falconet.Decoder(export("optimum")).generate(PROMPT, seed=4, **options))
    decoder = opened(api, export("optimum"))
    assert generate(api, decoder, PROMPT, seed=c.pointer(c.c_uint64(4)), **options) == (expected, 0)
    api.falconet_decoder_free(decoder)


def test_a_model_with_roles(api, export):
    model, decoder, path = c.c_void_p(), c.c_void_p(), export("odd_names") / "exported.onnx"
    assert api.falconet_model_open(bytes(path), None, c.byref(model)) == 0
    assert api.falconet_decoder_create(model, None, c.byref(decoder)) == INVALID_ARGUMENT
    assert b"pass `roles`" in api.falconet_last_error()
    roles = (Role * 2)(Role(b"words_in", b"tokens"), Role(b"where", b"positions"))
    options = Options(c.sizeof(Options), context_length=9, roles=roles, role_count=2)
    assert api.falconet_decoder_create(model, c.byref(options), c.byref(decoder)) == 0
    api.falconet_model_free(model)
    assert generate(api, decoder, PROMPT) == (greedy(PROMPT, 3), LIMIT)
    api.falconet_decoder_free(decoder)


def test_features_cancelling_and_misuse(api, export):
    decoder, token = opened(api, export("whisper")), c.c_int32()
    assert api.falconet_decoder_next(decoder, c.byref(token)) == INVALID_ARGUMENT
    assert api.falconet_decoder_next(None, c.byref(token)) == INVALID_ARGUMENT
    assert api.falconet_decoder_read(decoder, None, c.c_size_t(2)) == INVALID_ARGUMENT
    x = np.random.default_rng(0).standard_normal((FEATURES, 7), "f4")
    features = Tensor(0, 2, (c.c_int64 * 2)(*x.shape), np.ctypeslib.as_ctypes(x.ravel()), x.nbytes)
    assert api.falconet_decoder_read_features(decoder, c.byref(features)) == 0
    assert api.falconet_decoder_generate(decoder, None, c.c_size_t(0), None) == 0
    api.falconet_decoder_cancel(decoder)
    assert api.falconet_decoder_next(decoder, c.byref(token)) == CANCELLED
    assert generate(api, decoder, [], max_tokens=3) == (greedy([START], 3, x), 0)
    api.falconet_decoder_free(decoder)
