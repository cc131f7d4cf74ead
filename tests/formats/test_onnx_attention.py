"""Attention on a KV cache, in each of the ways that ONNX files spell it, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx_graphs import BACKENDS, agree, assert_same, floats, model, node, peer, run
from onnx_single import single

import falconet

HEADS, KV_HEADS, DEPTH = 6, 2, 16
PRESENT = "y present_k present_v"


def projections(tokens, keys=None, batch=2):
    keys = tokens if keys is None else keys
    return {
        "q": floats(batch, HEADS, tokens, DEPTH),
        "k": floats(batch, KV_HEADS, keys, DEPTH, seed=1),
        "v": floats(batch, KV_HEADS, keys, DEPTH, seed=2),
    }


def merged(feed):
    return {name: x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1) for name, x in feed.items()}


def cache(rows, heads=KV_HEADS):
    return {
        name: floats(2, heads, rows, DEPTH, seed=ord(name[-1])) for name in ("past_k", "past_v")
    }


def padding(tokens, past):
    mask = np.zeros((2, 1, tokens, past + tokens), np.float32)
    mask[1, ..., 1::3] = -np.inf
    return mask


def standard(tokens, past):
    feed = projections(tokens) | {"mask": padding(tokens, past)} | cache(past)
    return single("Attention", feed, PRESENT, version=23, is_causal=1), feed


def standard_with_a_fixed_cache(tokens, past):
    feed = projections(tokens, past + tokens + 3)
    feed["lengths"] = np.int64([past + tokens, tokens])
    inputs = "q k v _ _ _ lengths"
    return single("Attention", feed, inputs=inputs, version=24, is_causal=int(tokens > 1)), feed


def group_query(tokens, past):
    feed = merged(projections(tokens)) | cache(past)
    feed |= {"seqlens": np.int32([past + tokens - 1] * 2), "total": np.array(past + tokens, "i4")}
    feed |= {"cos": np.cos(floats(99, DEPTH // 2)), "sin": np.sin(floats(99, DEPTH // 2))}
    # ONNX Runtime takes several tokens after a past only in a batch of one.
    feed = {name: x[:1] if name not in ("total", "cos", "sin") else x for name, x in feed.items()}
    options = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
    return single("GroupQueryAttention", feed, PRESENT, domain="com.microsoft", **options), feed


def multi_head(tokens, past):
    feed = {name: floats(2, tokens, HEADS * DEPTH, seed=ord(name)) for name in "qkv"}
    feed |= {"flags": np.int32(padding(tokens, past)[:, 0, 0] == 0)} | cache(past, HEADS)
    options = {"domain": "com.microsoft", "num_heads": HEADS, "unidirectional": 1}
    inputs = "q k v _ flags _ past_k past_v"
    return single("MultiHeadAttention", feed, PRESENT, inputs, **options), feed


def in_pieces(tokens, past):
    """As PyTorch exports scaled_dot_product_attention after repeating the heads."""
    feed = projections(tokens) | {"mask": padding(tokens, past)} | cache(past)
    nodes = []
    for x in "kv":
        nodes += [
            node("Concat", f"past_{x} {x}", f"present_{x}", axis=2),
            node("Unsqueeze", f"present_{x} axis", f"{x}1"),
            node("Expand", f"{x}1 group", f"{x}2"),
            node("Reshape", f"{x}2 heads", f"{x}3"),
        ]
    nodes += [
        node("Transpose", "k3", "k4", perm=[0, 1, 3, 2]),
        node("Mul", "q root", "a"),
        node("Mul", "k4 root", "b"),
        node("MatMul", "a b", "s"),
        node("Add", "s mask", "t"),
        node("Softmax", "t", "p"),
        node("IsNaN", "p", "bad"),
        node("Where", "bad zero p", "w"),
        node("MatMul", "w v3"),
    ]
    shapes = {"axis": [2], "group": [1, 1, HEADS // KV_HEADS, 1, 1], "heads": [0, HEADS, -1, DEPTH]}
    return model(nodes, feed, PRESENT, root=np.float32(0.5), zero=np.float32(0), **shapes), feed


SPELLINGS = [standard, standard_with_a_fixed_cache, group_query, multi_head, in_pieces]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("lengths", [[1] * 12, range(2, 14)], ids=["tokens", "chunks"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_plan_serves_every_length(spelling, lengths, backend):
    proto, _ = spelling(lengths[0], 1)
    ours, theirs = falconet.Session(proto.SerializeToString(), backend=backend), peer(proto)
    compiled = []
    for step, tokens in enumerate(lengths):
        _, feed = spelling(tokens, 20 + 3 * step)
        assert_same(ours.run(feed).values(), theirs.run(None, feed))
        compiled.append(ours.planning.compiled)
    assert compiled[-1] == compiled[3]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_token_reads_the_cache_in_place(spelling):
    proto, feed = spelling(1, 40)
    steps = falconet.Session(proto.SerializeToString()).profile(feed, runs=1).steps
    assert sum(step.kernel.startswith("attention in place") for step in steps) == 1


@pytest.mark.parametrize("spelling", [standard, multi_head, in_pieces])
@pytest.mark.parametrize("sizes", [(1, 40), (30, 2)])
def test_only_the_present_outputs_copy_the_cache(spelling, sizes):
    proto, feed = spelling(*sizes)
    steps = falconet.Session(proto.SerializeToString()).profile(feed, runs=1).steps
    # Several queries of rank 4 are transposed, and so is their result.
    transposes = 2 if sizes[0] > 1 and feed["q"].ndim == 4 else 0
    assert sum(step.kernel.startswith("copy") for step in steps) == 2 + transposes


@pytest.mark.parametrize(("tokens", "keys"), [(1, 9), (4, 9), (30, 7)])
def test_without_a_cache_the_first_query_lines_up_with_the_first_key(tokens, keys):
    feed = projections(tokens, keys)
    agree(single("Attention", feed, version=23, is_causal=1), feed)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("tokens", [1, 12])
def test_rows_beyond_the_length_reach_nothing(tokens, backend):
    proto, feed = standard_with_a_fixed_cache(tokens, 20)
    expected = peer(proto).run(None, feed)
    for entry, length in enumerate(feed["lengths"]):
        feed["k"][entry, :, length:] = feed["v"][entry, :, length:] = np.nan
    assert_same(run(proto, feed, backend), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("softcap", [0.0, 1e4])
def test_a_query_that_the_mask_and_the_causal_limit_leave_no_key_gives_zeros(softcap, backend):
    feed = projections(5) | {"mask": np.tile(np.arange(4) >= 2, (5, 1))}
    (y,) = run(single("Attention", feed, version=24, is_causal=1, softcap=softcap), feed, backend)
    assert (y[:, :, :2] == 0).all()
    # The last key lies beyond the mask.
    rest = {"q": feed["q"][:, :, 2:], "k": feed["k"][:, :, 2:4], "v": feed["v"][:, :, 2:4]}
    expected = peer(single("Attention", rest, version=23, is_causal=1)).run(None, rest)
    assert_same([y[:, :, 2:]], expected)
