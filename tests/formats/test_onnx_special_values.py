"""Rewrites and kernels keep a graph's meaning for NaN, infinities, huge floats and denormals."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import BACKENDS, agree, floats, model, node, run, source_of

import falconet

F32 = np.float32
LOWEST = np.finfo(F32).min


def kernels(proto, feed, **options):
    session = falconet.Session(source_of(proto), **options)
    return " ".join(step.kernel for step in session.profile(feed, runs=1).steps)


def attention(steps, feed, after=(), **constants):
    """`steps` lead from the scores `s` to `t`, and `after` from the softmax `p` to `w`."""
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "s"),
        *steps,
        node("Softmax", "t", "p"),
        *(after or [node("Identity", "p", "w")]),
        node("MatMul", "w v"),
    ]
    return model(nodes, feed, **constants)


def heads(queries=5, keys=19, dtype=F32):
    sizes = {"q": queries, "k": keys, "v": keys}
    return {n: floats(2, 3, s, 8, seed=ord(n)).astype(dtype) for n, s in sizes.items()}


@pytest.mark.parametrize("seed", range(40))
def test_any_run_of_masks_in_attention(seed):
    random = np.random.default_rng(seed)
    feed, constants, steps, last = heads(), {}, [], "s"
    for i in range(random.integers(1, 4)):
        shape = [(2, 1, 1, 19), (5, 19), (2, 3, 5, 19), (2, 1, 5, 1)][random.integers(4)]
        flags = random.random(shape) < 0.5
        number = constants[f"c{i}"] = F32(random.choice([LOWEST, -np.inf, -1e9, -1e4, 0]))
        kind = random.choice(["hide", "keep", "add", "scale"])
        if kind == "scale":
            constants[f"c{i}"] = F32(random.choice([0.25, 2]))
        else:
            feed[f"m{i}"] = np.where(flags, number, 0).astype(F32) if kind == "add" else flags
        op, inputs = {
            "hide": ("Where", f"m{i} c{i} {last}"),
            "keep": ("Where", f"m{i} {last} c{i}"),
            "add": ("Add", f"{last} m{i}"),
            "scale": ("Mul", f"{last} c{i}"),
        }[kind]
        steps.append(node(op, inputs, last := f"s{i}"))
    feed["k"][0, 1, random.integers(19), 3] = random.choice([np.nan, np.inf, 1])
    proto = attention([*steps, node("Identity", last, "t")], feed, **constants)
    # A score that is added to -10,000 keeps about three decimals.
    agree(proto, feed, atol=1e-2)


def test_a_hidden_key_may_hold_nan_and_attention_stays_fused():
    feed = heads() | {"unused": np.arange(19) >= 11}
    feed["k"][:, :, 11:] = np.nan
    proto = attention([node("Where", "unused low s", "t")], feed, low=F32(-np.inf))
    assert np.isfinite(run(proto, feed)[0]).all()
    assert "attention" in kernels(proto, feed)
    agree(proto, feed)


def test_clearing_nan_weights_hides_no_nan_in_the_values():
    feed = heads() | {"mask": np.zeros((5, 19), F32)}
    feed["mask"][2] = -np.inf
    feed["v"][1, 2, 7, 4] = np.nan
    clear = [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "w")]
    proto = attention([node("Add", "s mask", "t")], feed, clear, zero=F32(0))
    (y,) = run(proto, feed)
    assert np.isnan(y).sum() == 5 and (y[0, :, 2] == 0).all()
    agree(proto, feed)


def test_attention_overflows_only_where_its_pieces_do():
    feed = heads()
    feed["v"][...] = 3e38
    feed["q"] *= F32(1e20)
    feed["k"] *= F32(1e20)
    nodes = [
        node("Mul", "q tiny", "a"),
        node("Mul", "k tiny", "b"),
        node("Transpose", "b", "bt", perm=[0, 1, 3, 2]),
        node("MatMul", "a bt", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "p v"),
    ]
    for keys in (feed["k"], np.zeros_like(feed["k"])):
        for backend in BACKENDS:
            (y,) = run(model(nodes, feed, tiny=F32(1e-18)), feed | {"k": keys}, backend)
            np.testing.assert_allclose(y, 3e38, rtol=1e-5)


def test_a_softmax_without_its_maximum_overflows_as_written():
    feed = {"x": np.array([[88, 88, 88, 1], [1, 2, 3, 4]], F32)}
    nodes = [node("Exp", "x", "e"), node("ReduceSum", "e axes", "s"), node("Div", "e s")]
    agree(model(nodes, feed, axes=[1]), feed)


@pytest.mark.parametrize(
    ("x", "weight", "factors", "rows"),
    [
        (1e-30, 1e25, [1e20], 8),
        (1e-30, 1e25, [1e20], 2000),
        (1e-5, 1e38, [10], 8),
        (0, LOWEST, [2], 8),
        (1e30, 1e-25, [1e-20], 2000),
        (1e-35, 1, [1e30, 1e30], 8),
    ],
)
def test_scales_are_not_folded_into_weights_that_they_would_spoil(x, weight, factors, rows):
    feed = {"x": np.full((2, rows), x, F32)}
    nodes = [node("MatMul", "x w", "t0")]
    nodes += [node("Mul", f"t{i} f{i}", f"t{i + 1}") for i in range(len(factors))]
    scales = {f"f{i}": F32(factor) for i, factor in enumerate(factors)}
    proto = model(nodes, feed, f"t{len(factors)}", w=np.full((rows, 4), weight, F32), **scales)
    agree(proto, feed, atol=0)


def standardised(x, centred=True):
    x = x.astype(np.float64)
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3)


CENTRE = [node("ReduceMean", "x axes", "mean"), node("Sub", "x mean", "d")]
NORMS = {
    "layer": [
        *CENTRE,
        node("Pow", "d two", "sq"),
        node("ReduceMean", "sq axes", "var"),
        node("Add", "var eps", "a"),
        node("Sqrt", "a", "sd"),
        node("Div", "d sd"),
    ],
    "layer, by the mean square": [
        *CENTRE,
        node("Mul", "x x", "sq"),
        node("ReduceMean", "sq axes", "ms"),
        node("Mul", "mean mean", "mm"),
        node("Sub", "ms mm", "var"),
        node("Add", "var eps", "a"),
        node("Sqrt", "a", "sd"),
        node("Reciprocal", "sd", "r"),
        node("Mul", "d r"),
    ],
    "rms": [
        node("Mul", "x x", "sq"),
        node("ReduceMean", "sq axes", "var"),
        node("Add", "eps var", "a"),
        node("Sqrt", "a", "sd"),
        node("Reciprocal", "sd", "r"),
        node("Mul", "r x"),
    ],
    "rms, by a sum": [
        node("Pow", "x two", "sq"),
        node("ReduceSum", "sq axes", "total"),
        node("Div", "total count", "var"),
        node("Add", "var eps", "a"),
        node("Sqrt", "a", "sd"),
        node("Div", "x sd"),
    ],
}


@pytest.mark.parametrize("fast_math", [True, False])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", NORMS)
def test_a_normalisation_in_float16_pieces(kind, backend, fast_math):
    feed = {"x": (floats(3, 64) * 600 + 400).astype(np.float16)}
    numbers = {"two": 2, "eps": 1e-3, "count": 64}
    proto = model(NORMS[kind], feed, axes=[-1], **{k: np.float16(v) for k, v in numbers.items()})
    y = falconet.Session(source_of(proto), backend=backend, fast_math=fast_math).run(feed)["y"]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, standardised(feed["x"], kind.startswith("layer")), atol=4e-3)


SOFTMAXES = {
    "whole": [node("Softmax", "t", "p")],
    "in float32": [
        node("Cast", "t", "wide", to=TensorProto.FLOAT),
        node("Softmax", "wide", "shares"),
        node("Cast", "shares", "p", to=TensorProto.FLOAT16),
    ],
    "in pieces": [
        node("ReduceMax", "t axes", "top"),
        node("Sub", "t top", "below"),
        node("Exp", "below", "e"),
        node("ReduceSum", "e axes", "sum"),
        node("Div", "e sum", "p"),
    ],
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_attention_in_float16_pieces(softmax, backend):
    feed = heads(dtype=np.float16) | {"mask": np.zeros(19, np.float16)}
    feed["q"] *= 300
    feed["k"] *= 300
    feed["mask"][15:] = -65504
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "s"),
        node("Div", "s scale", "scaled"),
        node("Add", "scaled mask", "t"),
        *SOFTMAXES[softmax],
        node("MatMul", "p v"),
    ]
    q, k, v, mask = (x.astype(np.float64) for x in feed.values())
    products = q @ k.swapaxes(-1, -2)
    assert np.abs(products).max() > 65504
    scores = products / 2 + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    (y,) = run(model(nodes, feed, axes=[-1], scale=np.float16(2)), feed, backend)
    np.testing.assert_allclose(y, powers / powers.sum(-1, keepdims=True) @ v, atol=1e-2)


@pytest.mark.parametrize("seed", range(40))
def test_a_transposed_convolution_keeps_nan_within_its_reach(seed):
    random = np.random.default_rng(seed)
    rank, group = random.integers(1, 4), int(random.integers(1, 3))
    sizes, strides, dilations = (random.integers(1, top, rank) for top in (5, 4, 4))
    x = floats(1, 2 * group, *random.integers(4, 7, rank))
    x.flat[random.integers(x.size)] = random.choice([np.nan, np.inf])
    layer = node(
        "ConvTranspose",
        "x w b" if seed % 2 else "x w",
        "t",
        group=group,
        strides=strides.tolist(),
        dilations=dilations.tolist(),
        pads=random.integers(0, 2, 2 * rank).tolist(),
        output_padding=random.integers(0, strides).tolist(),
    )
    constants = {"w": floats(2 * group, 3, *sizes), "b": floats(3 * group)}
    agree(model([layer, node("Abs", "t")], {"x": x}, **constants), {"x": x})


DENORMAL_USES = {
    "sum": [node("Add", "x tiny", "t"), node("Div", "x t")],
    "floor": [node("Max", "x tiny", "t"), node("Log", "t")],
    "list": [node("Add", "x tinies", "t"), node("Div", "x t")],
    "two steps": [
        node("ReduceSum", "x axes", "s"),
        node("Add", "s tiny", "t"),
        node("Div", "x t"),
    ],
    "after a matmul": [node("MatMul", "x w", "s"), node("Add", "s tiny", "t"), node("Div", "s t")],
    "epsilon": [node("LayerNormalization", "x ones", epsilon=1e-38)],
    "padding": [node("Pad", "x pads tiny", "t"), node("Log", "t")],
    "two stages": [
        node("Add", "x tiny", "t"),
        node("Compress", "t chosen", "u", axis=0),
        node("Div", "u u"),
    ],
}


@pytest.mark.parametrize("use", DENORMAL_USES)
def test_a_denormal_constant_is_not_flushed(use):
    # There are rows enough for the second thread to take some.
    feed = {"x": np.abs(floats(4000, 64)), "chosen": np.ones(4000, bool)}
    feed["x"][::3] = 0
    constants = {
        "tiny": F32(1e-38),
        "tinies": np.full(64, 1e-40, F32),
        "ones": np.ones(64, F32),
        "w": np.ones((64, 4), F32),
        "axes": [1],
        "pads": [0, 1, 0, 1],
    }
    agree(model(DENORMAL_USES[use], feed, **constants), feed, atol=1e-4)


def strictly(proto, feed, **options):
    return falconet.Session(source_of(proto), fast_math=False, **options).run(feed)["y"]


@pytest.mark.parametrize("threads", [1, 2])
def test_without_fast_math_denormal_data_is_kept(threads):
    feed = {"x": np.full(1_000_000, 1e-40, F32)}
    proto = model([node("Add", "x x")], feed)
    assert (strictly(proto, feed, threads=threads) == 2 * F32(1e-40)).all()
    assert (run(proto, feed)[0] == 0).all()


def test_without_fast_math_sums_keep_their_order():
    """Adding and subtracting this number rounds to a whole one."""
    feed, w = {"x": floats(4, 8)}, floats(8, 4)
    nodes = [node("MatMul", "x w", "a"), node("Add", "a b", "c"), node("Sub", "c b")]
    y = strictly(model(nodes, feed, w=w, b=F32(1.5 * 2**23)), feed)
    np.testing.assert_array_equal(y, np.rint(feed["x"] @ w))


def test_without_fast_math_a_large_pixel_leaves_its_neighbours_exact():
    feed = {"x": floats(1, 16, 24, 24)}
    proto = model([node("Conv", "x w", pads=[1] * 4)], feed, w=floats(16, 16, 3, 3))
    clean = strictly(proto, feed)
    feed["x"][0, :, 9, 9] = 1e9
    untouched = np.ones((24, 24), bool)
    untouched[8:11, 8:11] = False
    np.testing.assert_array_equal(strictly(proto, feed)[..., untouched], clean[..., untouched])
    assert "winograd" in kernels(proto, feed)
    assert "winograd" not in kernels(proto, feed, fast_math=False)
