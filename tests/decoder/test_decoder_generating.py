"""The options of a generation, its end, and calls that fail or are abandoned."""

import collections
import gc
import itertools
import signal
import threading

import numpy as np
import pytest
from stand_ins import IDS, LOGITS, save
from tiny_transformer import VOCABULARY, WEIGHTS, WIDTH, greedy, logits_of, softmax, some_tokens

import falconet

PROMPT = some_tokens(6)
EXPECTED = greedy(PROMPT, 12)


@pytest.fixture
def decoder(export):
    return falconet.Decoder(export("optimum"), threads=1)


def test_a_stop_token_is_the_last_one(decoder):
    stop = next(token for token in EXPECTED[2:] if token not in EXPECTED[:2])
    until_stop = EXPECTED[: EXPECTED.index(stop) + 1]
    assert list(decoder.generate(PROMPT, stop_tokens=[1, stop])) == until_stop
    assert decoder.history == PROMPT + until_stop
    assert list(decoder.generate(max_tokens=0)) == []


def test_an_abandoned_generation_leaves_what_it_gave(decoder):
    assert list(itertools.islice(decoder.generate(PROMPT), 3)) == EXPECTED[:3]
    assert decoder.history == PROMPT + EXPECTED[:3]
    overtaken = decoder.generate()
    assert list(decoder.generate([9], 4)) == greedy([*PROMPT, *EXPECTED[:3], 9], 4)
    with pytest.raises(falconet.Error, match="overtaken by a later call"):
        next(overtaken)


def test_a_generation_keeps_its_decoder_alive(export):
    generation = falconet.Decoder(export("optimum")).generate(PROMPT, 3)
    gc.collect()
    assert list(generation) == EXPECTED[:3]


@pytest.mark.parametrize(
    "convert",
    [tuple, iter, np.int64, np.uint16, lambda x: np.int32([x]), lambda x: np.array(x, ">i4")],
)
def test_prompts_of_any_integer_form(decoder, convert):
    assert list(decoder.generate(convert(PROMPT), max_tokens=np.int64(2))) == EXPECTED[:2]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("hello", {}, "is text.*falconet.text"),
        ([1.5], {}, "must be one sequence of token numbers"),
        ([[1, 2], [3, 4]], {}, r"but is int64\[2, 2\]"),
        (np.zeros((5, 7)), {}, "has no encoder"),
        ([5, VOCABULARY], {}, f"token {VOCABULARY}, but the model has only {VOCABULARY}"),
        ([-1], {}, "no token is negative"),
        ([2**32 + 5], {}, "too large"),
        ([5], {"max_tokens": -1}, "`max_tokens` is -1"),
        ([5], {"max_tokens": "many"}, "`max_tokens` is of the wrong type"),
        ([5], {"temperature": -1}, "`temperature` is -1"),
        ([5], {"temperature": np.nan}, "`temperature` is nan"),
        ([5], {"top_k": -1}, "`top_k` is -1"),
        ([5], {"top_p": 0}, "`top_p` is 0"),
        ([5], {"top_p": 1.5}, "`top_p` is 1.5"),
        ([5], {"repetition_penalty": 0}, "`repetition_penalty` is 0"),
        ([5], {"seed": -1}, "`seed` is of the wrong type, or is out of range"),
        ([5], {"suppressed_tokens": [-2]}, "no token is negative"),
        ([5], {"prefix": [1]}, "`prefix` is for encoder-decoder models"),
    ],
)
def test_a_refused_call_adds_nothing(decoder, prompt, options, message):
    decoder.read(PROMPT)
    with pytest.raises(falconet.Error, match=message):
        decoder.generate(prompt, **options)
    assert list(decoder.generate(max_tokens=2)) == EXPECTED[:2]


def test_calls_with_nothing_to_work_on(decoder):
    with pytest.raises(falconet.Error, match="both empty"):
        decoder.generate([])
    with pytest.raises(falconet.Error, match="at least one token"):
        decoder.logits([])
    with pytest.raises(falconet.Error, match="can't be truncated to 1"):
        decoder.truncate(1)
    with pytest.raises(falconet.Error, match="every logit is suppressed"):
        next(decoder.generate(PROMPT, suppressed_tokens=range(VOCABULARY)))
    assert list(decoder.generate(max_tokens=2)) == EXPECTED[:2]


def test_without_settings_it_says_what_to_pass(export):
    model = falconet.Model(export("optimum") / "model.onnx")
    decoder = falconet.Decoder(model, chunk_size=8)
    assert (decoder.context_length, decoder.stop_tokens) == (None, [])
    with pytest.raises(falconet.Error, match="pass `max_tokens` or `stop_tokens`"):
        decoder.generate(PROMPT)
    # This fails after several chunks have gone into the cache.
    decoder.read(PROMPT)
    with pytest.raises(falconet.Error, match="pass `context_length`"):
        decoder.read(some_tokens(60))
    assert list(decoder.generate(max_tokens=2)) == EXPECTED[:2]
    with pytest.raises(falconet.Error, match="pass `context_length`"):
        falconet.Decoder(falconet.Model(export("torch_scatter_open") / "model.onnx"))
    with pytest.raises(falconet.Error, match="room for only 48 tokens"):
        falconet.Decoder(export("litert"), context_length=49)


def test_the_repetition_penalty(decoder):
    def penalised(logits, history):
        seen = logits[history]
        logits[history] = np.where(seen > 0, seen / 3, seen * 3)
        return logits

    tokens = list(decoder.generate(PROMPT, 30, repetition_penalty=3))
    assert tokens == greedy(PROMPT, 30, change=penalised) != greedy(PROMPT, 30)


def test_a_seed_repeats_a_generation(decoder):
    def sample(seed):
        decoder.reset()
        return list(decoder.generate(PROMPT, 12, temperature=3, seed=seed, stop_tokens=[]))

    assert sample(1) == sample(1) != sample(2)
    assert sample(None) != sample(None)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7},
        {"top_k": 2},
        {"temperature": 3, "top_k": 7},
        {"temperature": 1.5, "top_p": 0.6},
        {"temperature": 3, "top_k": 20, "top_p": 0.5},
    ],
    ids=str,
)
def test_samples_follow_the_distribution(decoder, options):
    logits = logits_of(PROMPT)[-1] / options.get("temperature", 1)
    order = np.argsort(-logits)[: options.get("top_k")]
    shares = softmax(logits[order])
    kept = np.cumsum(shares) - shares < options.get("top_p", 2)
    expected = dict(zip(order[kept], shares[kept] / shares[kept].sum(), strict=True))

    draws, counts = 600, collections.Counter()
    decoder.read(PROMPT)
    for seed in range(draws):
        counts.update(decoder.generate(max_tokens=1, seed=seed, **options))
        decoder.truncate(len(PROMPT))
    assert len(counts) > 1
    assert counts.keys() <= expected.keys()
    for token, share in expected.items():
        assert abs(counts[token] - draws * share) < 4 * np.sqrt(draws * share) + 2


def test_a_recurrent_state_is_rebuilt_when_the_history_is_truncated(tmp_path):
    state = f"float[1, 1, {WIDTH}]"
    body = """words = Gather(embedding, input_ids)  sums = CumSum(words, one)
              states = Add(sums, past_conv)  logits = MatMul(states, head)
              total = ReduceSum(words, ones)  present_conv = Add(past_conv, total)"""
    ports = [IDS, f"{state} past_conv"], [LOGITS, f"{state} present_conv"]
    save(tmp_path / "model.onnx", *ports, body)
    decoder = falconet.Decoder(tmp_path)
    decoder.read(PROMPT)
    decoder.truncate(3)
    expected = WEIGHTS["embedding"][[*PROMPT[:3], 7, 8]].cumsum(0)[3:] @ WEIGHTS["head"]
    np.testing.assert_allclose(decoder.logits([7, 8]), expected, atol=1e-4)


def test_cancelling_between_tokens(decoder):
    generation = decoder.generate(PROMPT)
    next(generation)
    decoder.cancel()
    with pytest.raises(falconet.Error) as caught:
        next(generation)
    assert caught.value.kind == "cancelled"
    assert list(decoder.generate(max_tokens=2)) == EXPECTED[1:3]


def slow_decoder(folder):
    """A run loops as often as the square of its largest token, so a large one takes hours."""
    body = """trips = ReduceMax<keepdims = 0>(input_ids)  turns = Mul(trips, trips)
        spent = Loop(turns, , nothing)
            <body = turn (int64 i, bool go, float x) => (bool on, float y)
            { on = Identity(go)  y = Sin(x) }>
        small = Min(input_ids, one)  words = Gather(embedding, small)
        both = Add(words, spent)  logits = MatMul(both, head)"""
    save(folder / "model.onnx", [IDS], ["float[batch, tokens, vocabulary] logits"], body)
    return falconet.Decoder(folder, limits=falconet.Limits(iterations=2**62), timeout=60)


@pytest.mark.parametrize("is_ctrl_c", [False, True])
def test_cancelling_a_run(tmp_path, is_ctrl_c):
    decoder, is_over = slow_decoder(tmp_path), threading.Event()
    # A process that a shell starts in the background ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def cancel():
        if is_ctrl_c:
            is_over.wait(0.3)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not is_ctrl_c and not is_over.wait(0.01):
            decoder.cancel()

    thread = threading.Thread(target=cancel)
    with pytest.raises(KeyboardInterrupt if is_ctrl_c else falconet.Error) as caught:
        thread.start()
        decoder.generate([10**6], 1)
    is_over.set()
    thread.join()
    assert is_ctrl_c or str(caught.value).endswith("was cancelled")
    assert decoder.history == []
    assert len(list(decoder.generate([1], 1))) == 1


def test_a_long_prompt_is_read_in_bounded_memory(tmp_path):
    """Read whole, its 2,000 tokens would need 16 MB for the scores of one head."""
    body = """words = Gather(embedding, input_ids)  present_key = Concat<axis = 1>(past_key, words)
              keys = Transpose<perm = [0, 2, 1]>(present_key)  scores = MatMul(words, keys)
              bent = Sin(scores)  mixed = MatMul(bent, present_key)  logits = MatMul(mixed, head)"""
    inputs = [IDS, f"float[batch, past, {WIDTH}] past_key"]
    save(tmp_path / "model.onnx", inputs, [LOGITS, f"float[batch, all, {WIDTH}] present_key"], body)
    limits, prompt = falconet.Limits(memory=10 << 20), some_tokens(2000)
    assert len(list(falconet.Decoder(tmp_path, limits=limits).generate(prompt, 1))) == 1
    with pytest.raises(falconet.Error, match="memory"):
        falconet.Decoder(tmp_path, limits=limits, chunk_size=2000).logits(prompt)
