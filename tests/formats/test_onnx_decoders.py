"""The com.microsoft operators of decoder models, beside ONNX Runtime."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx_graphs import BACKENDS, agree, assert_same, floats, peer, refused, run
from onnx_single import single

import falconet

microsoft = partial(single, domain="com.microsoft")

HEADS, KV_HEADS, DEPTH = 6, 2, 32
INPUTS = (
    "q k v past_k past_v seqlens total cos sin positions bias sink "
    "k_scale v_scale q_norm k_norm query_seqlens"
).split()
OUTPUTS = "y present_k present_v"


def tables(pairs, rows=40):
    angles = floats(rows, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def step(tokens, ends, capacity=None, seed=0):
    """`ends` is each batch entry's length after the step."""
    batch = len(ends)
    feed = {
        name: floats(batch, tokens, heads * DEPTH, seed=seed + i)
        for i, (name, heads) in enumerate({"q": HEADS, "k": KV_HEADS, "v": KV_HEADS}.items())
    }
    if capacity is not None:
        for i, name in enumerate(["past_k", "past_v"]):
            feed[name] = floats(batch, KV_HEADS, capacity, DEPTH, seed=seed + 5 + i)
    return feed | {"seqlens": np.int32(ends) - 1, "total": np.array(max(ends), np.int32)}


def attention(feed, outputs=OUTPUTS, constant=(), **attributes):
    names = " ".join(name if name in feed else "_" for name in INPUTS).rstrip("_ ")
    constants = {name: feed.pop(name) for name in constant}
    sizes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS}
    return microsoft("GroupQueryAttention", feed, outputs, names, constants, **sizes, **attributes)


STEPS = {
    "prompt": (5, [5, 5]),
    "prompt with an empty cache": (5, [5], 0),
    "prompt into a full-size cache": (5, [5, 5], 12),
    "padded prompt": (5, [5, 2]),
    "token": (1, [8, 8], 7),
    "ragged tokens in a full-size cache": (1, [9, 3, 12], 12),
    "chunk": (3, [9], 6),
    "chunk in a full-size cache": (3, [9], 16),
}

OPTIONS = {
    "plain": ({}, {}),
    "scale": ({}, {"scale": 0.4}),
    "rotary": (tables(16), {"do_rotary": 1}),
    "partial interleaved rotary": (tables(8), {"do_rotary": 1, "rotary_interleaved": 1}),
    "window": ({}, {"local_window_size": 3}),
    "softcap": ({}, {"softcap": 1.5}),
    "smooth": ({}, {"smooth_softmax": 1}),
    "sink": ({"sink": floats(HEADS) * 2}, {"local_window_size": 4}),
    "bidirectional": ({}, {"causal": 0}),
}


def agree_on_real_tokens(proto, feed, **tolerances):
    """The results for padding are unspecified."""
    expected = peer(proto).run(None, feed)
    counts = feed.get("query_seqlens", feed["seqlens"] + 1)
    is_padding = np.arange(feed["q"].shape[1]) >= counts[:, None]
    expected[0][is_padding] = 0
    for backend in BACKENDS:
        actual = [x.copy() for x in run(proto, feed, backend)]
        assert np.isfinite(actual[0]).all()
        actual[0][is_padding] = 0
        assert_same(actual, expected, **tolerances)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kind", STEPS)
def test_attention(kind, option):
    inputs, attributes = OPTIONS[option]
    feed = step(*STEPS[kind]) | inputs
    agree_on_real_tokens(attention(feed, **attributes), feed)


@pytest.mark.parametrize("kind", STEPS)
def test_packed_inputs_in_half_precision_with_a_constant_total(kind):
    feed = step(*STEPS[kind]) | tables(16)
    feed["q"] = np.concatenate([feed["q"], feed.pop("k"), feed.pop("v")], -1)
    feed = {name: np.float16(x) if x.dtype.kind == "f" else x for name, x in feed.items()}
    proto = attention(feed, constant=["total", "cos", "sin"], do_rotary=1)
    agree_on_real_tokens(proto, feed, rtol=4e-3, atol=4e-3)


@pytest.mark.parametrize("softcap", [0.0, 2.0])
@pytest.mark.parametrize("kind", STEPS)
def test_bias_and_positions(kind, softcap):
    feed = step(*STEPS[kind]) | tables(16)
    batch, tokens, _ = feed["q"].shape
    feed["positions"] = np.random.default_rng(1).integers(0, 30, (batch, tokens))
    for shape in [(1, HEADS), (batch, 1)]:
        feed["bias"] = floats(*shape, tokens, int(feed["total"]))
        agree_on_real_tokens(attention(feed, do_rotary=1, softcap=softcap), feed)


@pytest.mark.parametrize("shown", [1, 2])
@pytest.mark.parametrize("kind", ["prompt", "ragged tokens in a full-size cache", "chunk"])
@pytest.mark.parametrize("options", [{}, {"softcap": 2.0, "local_window_size": 3}])
def test_qk_output(kind, shown, options):
    feed = step(*STEPS[kind])
    agree(attention(feed, f"{OUTPUTS} qk", qk_output=shown, **options), feed)


@pytest.mark.parametrize("tokens", [1, 3])
def test_a_layer_without_keys_of_its_own(tokens):
    feed = step(tokens, [7], 7) | tables(16)
    feed["k"], feed["v"] = feed["k"][:, :0], feed["v"][:, :0]
    agree(attention(feed, do_rotary=1), feed)


def test_padded_chunks():
    feed = step(4, [9, 2, 6], 16) | tables(16) | {"query_seqlens": np.int32([3, 2, 0])}
    proto = attention(feed, do_rotary=1, local_window_size=5)
    actual, expected = run(proto, feed), peer(proto).run(None, feed)
    for entry, (count, end) in enumerate(zip([3, 2, 0], [9, 2, 6], strict=True)):
        ours, theirs = (
            [y[entry, :count], k[entry, :, :end], v[entry, :, :end]]
            for y, k, v in (actual, expected)
        )
        assert_same(ours, theirs)


@pytest.mark.parametrize("capacity", [4, 6])
def test_a_sliding_cache(capacity):
    window, end = 4, 0
    cache = dict.fromkeys(["past_k", "past_v"], floats(1, KV_HEADS, capacity, DEPTH))
    for tokens in [3, 1, 1, 1, 1, 9, 1, 2, 1]:
        end += tokens
        feed = step(tokens, [end], capacity, seed=end) | tables(16) | cache
        feed["bias"] = floats(1, 1, tokens, end)
        proto = attention(feed, do_rotary=1, local_window_size=window, sliding_window_cache=1)
        actual, expected = run(proto, feed), peer(proto).run(None, feed)
        dropped = capacity - window + 1
        rows = end - max(end - window, 0) // dropped * dropped
        ours, theirs = ([y, k[:, :, :rows], v[:, :, :rows]] for y, k, v in (actual, expected))
        assert_same(ours, theirs)
        cache = {"past_k": actual[1], "past_v": actual[2]}


def test_normalised_queries_and_keys():
    """ONNX Runtime has this only on GPUs, so it is given inputs that are normalised already."""
    feed = step(3, [9], 6) | tables(16)
    weights = {"q_norm": floats(DEPTH), "k_norm": floats(DEPTH, seed=1)}
    proto = attention(feed | weights, do_rotary=1, qk_norm_epsilon=0.1, k_norm_epsilon=0.5)
    actual = run(proto, feed | weights)
    for name, epsilon in {"q": 0.1, "k": 0.5}.items():
        x = feed[name].reshape(1, 3, -1, DEPTH)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights[f"{name}_norm"]
        feed[name] = x.reshape(1, 3, -1)
    assert_same(actual, peer(attention(feed, do_rotary=1)).run(None, feed))


@pytest.mark.parametrize("backend", BACKENDS)
def test_unused_rows_of_a_cache_reach_nothing(backend):
    proto = attention(step(1, [1], 12))
    ours, theirs = falconet.Session(proto.SerializeToString(), backend=backend), peer(proto)
    for tokens, ends in [(4, [4, 4]), (1, [5, 2]), (1, [6, 12]), (3, [7])]:
        feed = step(tokens, ends, 12)
        expected = theirs.run(None, feed)
        for entry, end in enumerate(ends):
            feed["past_k"][entry, :, end - tokens :] = np.nan
            feed["past_v"][entry, :, end - tokens :] = np.inf
        assert_same(ours.run(feed).values(), expected)


def test_attention_that_is_refused():
    feed = step(1, [5], 8)
    proto = attention(feed)
    for length in [-1, 8]:
        refused(proto, "out of range", feed | {"seqlens": np.int32([length])})
    refused(proto, "out of range", step(1, [11], 8))
    refused(attention(feed | tables(16, 4), do_rotary=1), "out of range", feed | tables(16, 4))
    refused(attention(feed, do_rotary=1), "needs cos_cache", feed)
    error = refused(attention(feed, k_quant_type="PER_TENSOR"), "quantised cache", feed)
    assert error.kind == "unsupported"


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[7], [[4, 0, 9], [1, 1, 39]]])
@pytest.mark.parametrize("shape", [(2, 3, 64), (2, 4, 3, 16)])
@pytest.mark.parametrize("sizes", [{}, {"num_heads": 4, "rotary_embedding_dim": 6}])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_rotary_embedding(interleaved, positions, shape, sizes, dtype, tolerance):
    feed = {"x": dtype(floats(*shape)), "positions": np.int64(positions)}
    constants = {name: dtype(x) for name, x in tables(3 if sizes else 8).items()}
    proto = microsoft(
        "RotaryEmbedding", feed, constants=constants, interleaved=interleaved, **sizes
    )
    agree(proto, feed, atol=tolerance)


@pytest.mark.parametrize("position", [-1, 40])
def test_a_position_outside_the_tables(position):
    feed = {"x": floats(1, 1, 16), "positions": np.int64([[position]])}
    refused(microsoft("RotaryEmbedding", feed, constants=tables(8)), "out of range", feed)


def check_gather(constants, extent, **attributes):
    indices = [np.int64([[0, extent - 1, -1], [-extent, extent, -extent - 1]]), np.int32(2)]
    for x in map(np.asarray, indices):
        names = "table x scales" + " zeros" * ("zeros" in constants)
        proto = microsoft("GatherBlockQuantized", {"x": x}, "y", names, constants, **attributes)
        agree(proto, {"x": x}, rtol=0, atol=0)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gather_from_packed_bytes(bits, has_zeros, dtype):
    rng = np.random.default_rng(bits)
    constants = {
        "table": rng.integers(0, 256, (7, 48 * bits // 8), np.uint8),
        "scales": dtype(floats(7, 3)),
    }
    if has_zeros:
        constants["zeros"] = rng.integers(0, 256, (7, -(-3 * bits // 8)), np.uint8)
    check_gather(constants, 7, bits=bits, block_size=16)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "blocked"), [(0, 2), (1, 1), (-1, 0), (1, -1)])
def test_gather_from_4_bit_integers(dtype, axis, blocked, has_zeros):
    rng, shape = np.random.default_rng(0), [17, 35, 20]
    blocks = list(shape)
    blocks[blocked] = -(-shape[blocked] // 16)
    constants = {"table": rng.integers(0, 16, shape).astype(dtype), "scales": floats(*blocks)}
    if has_zeros:
        constants["zeros"] = rng.integers(0, 16, blocks).astype(dtype)
    check_gather(constants, shape[axis], gather_axis=axis, quantize_axis=blocked, block_size=16)


def test_a_gathered_table_is_never_expanded():
    """The table takes 4 MB as it is stored, and would take 32 MB as floats."""
    constants = {"table": np.full((8192, 512), 0x9A, np.uint8), "scales": np.ones((8192, 8), "f")}
    feed = {"x": np.int64([5])}
    proto = microsoft("GatherBlockQuantized", feed, "y", "table x scales", constants)
    model = falconet.Model(proto.SerializeToString(), limits=falconet.Limits(memory=12 << 20))
    assert_same(falconet.Session(model).run(feed).values(), [np.float32([[2, 1] * 512])])
