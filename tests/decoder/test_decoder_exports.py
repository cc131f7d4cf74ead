"""Each style of export gives the tokens and logits of the same transformer in NumPy."""

import json
import logging
import shutil

import numpy as np
import pytest
from stand_ins import DECODER_ONLY, ENCODER_DECODERS, START, genai
from tiny_transformer import CONTEXT, FEATURES, VOCABULARY, WEIGHTS, greedy, logits_of, some_tokens

import falconet

each_decoder = pytest.mark.parametrize("style", DECODER_ONLY)
each_encoder_decoder = pytest.mark.parametrize("style", ENCODER_DECODERS)


def source_for(style, seed=0):
    if style.startswith("t5"):
        return some_tokens(5 + seed, seed)
    return np.random.default_rng(seed).standard_normal((FEATURES, 7))


@each_decoder
@pytest.mark.parametrize("chunk_size", [None, 4])
def test_greedy_tokens_over_several_calls(export, style, chunk_size):
    decoder = falconet.Decoder(export(style), threads=2, chunk_size=chunk_size)
    history = []
    for prompt in [some_tokens(19), [], some_tokens(1), some_tokens(7)]:
        history += prompt
        expected = greedy(history, 3)
        assert list(decoder.generate(prompt, max_tokens=3)) == expected
        history += expected
        assert decoder.history == history
    decoder.reset()
    assert list(decoder.generate([7], max_tokens=5)) == greedy([7], 5)


@each_decoder
def test_logits_and_generating_take_turns(export, style):
    decoder, tokens = falconet.Decoder(export(style), chunk_size=6), some_tokens(30)
    expected = logits_of(tokens)
    np.testing.assert_allclose(decoder.logits(tokens[:8]), expected[:8], atol=1e-3)
    decoder.read(tokens[8:20])
    np.testing.assert_allclose(decoder.logits(tokens[20:21]), expected[20:21], atol=1e-3)
    np.testing.assert_allclose(decoder.logits(tokens[21:]), expected[21:], atol=1e-3)
    assert list(decoder.generate(max_tokens=3)) == greedy(tokens, 3)


@each_decoder
def test_truncating_forgets_the_later_tokens(export, style):
    decoder, tokens = falconet.Decoder(export(style)), some_tokens(20)
    decoder.read(tokens)
    for length, more in [(17, []), (9, [5, 6]), (1, []), (0, [8, 9])]:
        decoder.truncate(length)
        tokens = tokens[:length] + more
        assert list(decoder.generate(more, max_tokens=3)) == greedy(tokens, 3)


@each_decoder
def test_the_whole_context_can_be_used_and_no_more(export, style):
    decoder, tokens = falconet.Decoder(export(style)), some_tokens(CONTEXT - 2)
    assert decoder.context_length == CONTEXT
    with pytest.raises(falconet.Error, match=f"at most {CONTEXT} tokens.* `reset`") as caught:
        decoder.generate(some_tokens(CONTEXT + 1))
    assert (caught.value.kind, decoder.history) == ("limit", [])
    # A padded prefill of the second part would pass the end of a fixed cache.
    decoder.read(tokens[:35])
    generation = decoder.generate(tokens[35:])
    assert [next(generation), next(generation)] == greedy(tokens, 2)
    with pytest.raises(falconet.Error, match=f"history has {CONTEXT} and 1 more"):
        next(generation)


@pytest.mark.parametrize("style", ["optimum", "genai", "torch_attention", "litert"])
def test_a_file_or_a_model_without_settings(export, style):
    [path] = (it for it in export(style).iterdir() if it.suffix != ".json")
    prompt = some_tokens(6)
    for source in (path, str(path), path.read_bytes(), falconet.Model(path)):
        assert list(falconet.Decoder(source).generate(prompt, 4)) == greedy(prompt, 4)


@each_encoder_decoder
def test_encoder_decoders(export, style):
    decoder = falconet.Decoder(export(style))
    for source in (source_for(style), source_for(style, 1)):
        expected = greedy([START], 8, source)
        assert list(decoder.generate(source, max_tokens=5)) == expected[:5]
        assert list(decoder.generate(max_tokens=3)) == expected[5:]
        assert decoder.history == [START, *expected]
    for length in (3, 1):
        decoder.truncate(length)
        assert list(decoder.generate(max_tokens=2)) == expected[length - 1 : length + 1]
    decoder.reset()
    with pytest.raises(falconet.Error, match="the encoder has had no input"):
        decoder.generate(max_tokens=1)


@each_encoder_decoder
def test_an_encoder_decoders_prefix_and_logits(export, style):
    decoder, tokens = falconet.Decoder(export(style), chunk_size=4), some_tokens(7)
    source = source_for(style)
    assert list(decoder.generate(source, 3, prefix=tokens)) == greedy(tokens, 3, source)
    decoder.read(source)
    np.testing.assert_allclose(decoder.logits(tokens), logits_of(tokens, source), atol=1e-3)


def test_any_file_of_a_set_finds_the_others(export, tmp_path):
    """As in repositories whose quantised sets are in a subfolder, below the settings."""
    (tmp_path / "onnx").mkdir()
    for path in export("t5").iterdir():
        is_model = path.suffix == ".onnx"
        shutil.copy(path, tmp_path / (f"onnx/{path.stem}_int8.onnx" if is_model else path.name))
    source = source_for("t5")
    files = ["onnx/decoder_model_int8.onnx", "onnx/decoder_with_past_model_int8.onnx"]
    for path in (".", "onnx", *files):
        decoder = falconet.Decoder(tmp_path / path)
        assert list(decoder.generate(source, 3)) == greedy([START], 3, source)


def test_an_encoder_and_a_merged_decoder_as_models(export):
    folder, source = export("t5_merged"), source_for("t5")
    model = falconet.Model(folder / "decoder_model_merged.onnx")
    with pytest.raises(falconet.Error, match="or pass `encoder`"):
        falconet.Decoder(model)
    decoder = falconet.Decoder(model, encoder=folder / "encoder_model.onnx")
    with pytest.raises(falconet.Error, match="pass `prefix`"):
        decoder.generate(source, 3)
    assert list(decoder.generate(source, 3, prefix=[START])) == greedy([START], 3, source)


@pytest.mark.parametrize("style", ["whisper", "whisper_merged"])
def test_whisper_detects_its_language_and_suppresses_tokens(export, style, tmp_path):
    source, languages = source_for(style), list(range(100, 120))
    language = languages[logits_of([START], source)[0, languages].argmax()]
    prefix = [START, language, 50, 60]
    [not_first] = greedy(prefix, 1, source)

    def without(never):
        def change(logits, history):
            logits[[*never, not_first] if history == prefix else never] = -np.inf
            return logits

        return greedy(prefix, 8, source, change)

    never = without([])[2:4]
    settings = {
        "decoder_start_token_id": START,
        "forced_decoder_ids": [[1, None], [2, 50]],
        "lang_to_id": {f"<|{token}|>": token for token in languages},
        "no_timestamps_token_id": 60,
        "begin_suppress_tokens": [not_first],
        "suppress_tokens": [*never, VOCABULARY + 5],
    }
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    decoder = falconet.Decoder(export(style), settings=tmp_path)
    assert list(decoder.generate(source[None], 8)) == without(never) != without([])
    assert decoder.history[:4] == prefix
    assert list(decoder.generate(source, 8, suppressed_tokens=[])) == greedy(prefix, 8, source)


def test_roles_name_what_the_decoder_cannot_find(export):
    folder, prompt = export("odd_names"), some_tokens(5)
    with pytest.raises(falconet.Error, match=r'pass `roles` .* "tokens"'):
        falconet.Decoder(folder)
    with pytest.raises(falconet.Error, match=r"input 'where' \(int64\[-1\]\).* pass `roles`"):
        falconet.Decoder(folder, roles={"words_in": "tokens"})
    with pytest.raises(falconet.Error, match="no role 'place'; the roles are tokens, positions"):
        falconet.Decoder(folder, roles={"where": "place"})
    with pytest.raises(falconet.Error, match="'wher'"):
        falconet.Decoder(folder, roles={"wher": "positions"})
    decoder = falconet.Decoder(folder, roles={"words_in": "tokens", "where": "positions"})
    assert list(decoder.generate(prompt, 3)) == greedy(prompt, 3)


def test_guesses_and_slow_paths_are_announced(export, caplog):
    def notices(style, **options):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "falconet"):
            falconet.Decoder(export(style), **options)
        return caplog.text

    assert "so their order does; pass `state`" in notices("torch_attention")
    state = {f"cache_{i}_{it}": f"getitem_{i}_{it}" for i in (0, 1) for it in ("key", "value")}
    assert notices("torch_attention", state=state) == notices("optimum") == ""
    assert "no KV cache" in notices("uncached")


def test_a_folder_must_hold_one_decoder(export, tmp_path):
    with pytest.raises(falconet.Error, match="holds no decoder"):
        falconet.Decoder(tmp_path)
    with pytest.raises(falconet.Error, match=r"absent.*No such file"):
        falconet.Decoder(tmp_path / "absent")
    for name in ("a.onnx", "b.ONNX"):
        shutil.copy(export("optimum") / "model.onnx", tmp_path / name)
    with pytest.raises(falconet.Error, match=r"'a\.onnx' and 'b\.ONNX'; pass the path of one"):
        falconet.Decoder(tmp_path)


def test_a_cache_with_spare_rows_keeps_its_tokens_as_it_is_lengthened(tmp_path):
    """The oracle is the export whose cache grows by a row for each token."""
    table = np.random.default_rng(1).standard_normal((500, WEIGHTS["position"].shape[1]), "f4")
    tokens, logits = some_tokens(420), []
    for counts_positions in (True, False):
        folder = tmp_path / str(counts_positions)
        folder.mkdir()
        genai(folder, counts_positions, position=table)
        decoder = falconet.Decoder(folder, context_length=500, threads=2)
        parts = np.split(np.array(tokens), [3, 255, 256, 257, 258])
        logits.append(np.concatenate([decoder.logits(part) for part in parts]))
    np.testing.assert_allclose(logits[1], logits[0], atol=1e-3)
