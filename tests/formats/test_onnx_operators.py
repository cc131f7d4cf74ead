"""What ONNX's node tests leave out: older opsets, corners, and sizes that follow the data."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import BACKENDS, agree, assert_same, floats, model, node, refused, run

import falconet

X = floats(3, 4, 5)
BIG = 2**63 - 1


def case(opset, op, *inputs, outputs="y", **attributes):
    return pytest.param(opset, op, inputs, outputs, attributes, id=f"{op}-{opset}")


def single(op, inputs, outputs="y", opset=18, constant=False, **attributes):
    """A model of one node, and its feed. Inputs after the first may be made constants."""
    values = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = " ".join("_" if x is None else f"x{i}" for i, x in enumerate(inputs))
    constants = {k: values.pop(k) for k in list(values)[1:]} if constant else {}
    nodes = [node(op, names, outputs, **attributes)]
    return model(nodes, values, outputs, opset, **constants), values


REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
ROIS = np.float32([[0, 0, 8, 6], [1.3, 2.2, 3.9, 3], [-3, -2, 14, 12], [4, 4, 4, 4]])
IMAGES = floats(2, 3, 7, 9)
TOKENS = np.random.default_rng(0).integers(3, size=(2, 15))
GRAMS = {
    "pool_int64s": [0, 2, 1, 1, 2, 0, 0, 1, 2],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [4, 0, 1, 3, 2],
    "weights": [0.5, 2.0, 3.0, 4.0, 5.0],
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
}
CASES = [
    case(7, "Clip", X, min=-0.5),
    case(10, "Clip", X, min=-0.5, max=0.25),
    case(12, "Clip", np.array([-BIG, 5, BIG]), None, BIG - 1),
    case(9, "Slice", X, starts=[1, -3], ends=[BIG, -1], axes=[2, 0]),
    case(9, "Slice", X, starts=[1], ends=[1]),
    case(11, "Slice", X, [-1, -99], [-BIG, -99], [1, -1], [-2, -1]),
    case(13, "Slice", X, [0], [BIG], [2], [BIG]),
    case(10, "Pad", X, pads=[0, 1, 2, 0, -1, 0], value=1.5),
    case(10, "Pad", X, pads=[0, 1, 2, 0, 3, 0], mode="reflect"),
    case(13, "Pad", X, [0, -1, 2, 1, 0, -1], mode="edge"),
    case(19, "Pad", X, [2, 1], None, [-1], mode="wrap"),
    case(11, "Split", X, outputs="y z", axis=-1, split=[4, 1]),
    case(7, "Split", X, outputs="y z", axis=1),
    case(18, "Split", X, outputs="y z w", axis=2, num_outputs=3),
    case(11, "Squeeze", floats(1, 3, 1), axes=[-1]),
    case(7, "Squeeze", floats(1, 3, 1)),
    case(11, "Unsqueeze", X, axes=[4, 0]),
    case(9, "Flatten", X, axis=3),
    case(7, "Reshape", X, [0, -1]),
    case(8, "Expand", floats(3, 1), [2, 1, 0]),
    case(9, "TopK", X, outputs="y i", k=2, axis=1),
    case(10, "TopK", X, [3], outputs="y i"),
    case(9, "Scatter", X, np.ones((2, 1, 5), int), floats(2, 1, 5), axis=1),
    case(11, "GatherND", X, [[-1, 2], [0, -4]]),
    case(7, "DepthToSpace", floats(2, 12, 2, 3), blocksize=2),
    case(7, "Dropout", X, ratio=0.3),
    case(10, "Dropout", X),
    case(11, "OneHot", np.array([0, -1, 7, -9]), np.array(4), np.float32([2, 5]), axis=0),
    case(11, "Range", np.array(10), np.array(-3), np.array(-4)),
    case(11, "Range", np.array(3), np.array(3), np.array(1)),
    case(11, "Range", np.float32(0.5), np.float32(3), np.float32(0.7)),
    case(15, "Shape", X, start=2, end=1),
    case(13, "Cast", np.array([0, 256, -1]), to=TensorProto.BOOL),
    case(14, "Trilu", floats(2, 3, 4), np.array(-1), upper=0),
    case(10, "ReverseSequence", X, [4, 1, 2], batch_axis=0, time_axis=1),
    case(17, "DFT", floats(2, 6, 3, 1), np.array(9), onesided=1),
    case(17, "DFT", floats(2, 3, 10, 2), np.array(8), axis=2, inverse=1),
    case(20, "DFT", floats(2, 21, 2), np.array(41), inverse=1, onesided=1),
    case(17, "STFT", floats(2, 50, 1), np.array(7), floats(12)),
    case(17, "STFT", floats(1, 50, 1), np.array(99), None, np.array(16), onesided=0),
    case(17, "MelWeightMatrix", *np.array([40, 512, 16000]), np.float32(20), np.float32(7600)),
    case(17, "HammingWindow", np.array(9), periodic=0),
    case(11, "Det", floats(2, 3, 7, 7)),
    case(11, "Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
    case(18, "Col2Im", floats(2, 12, 9), [5, 4], [3, 2], strides=[2, 1], pads=[1, 0, 1, 0]),
    case(18, "CenterCropPad", X, [7, 2], axes=[1, -1]),
    *(case(9, "TfIdfVectorizer", TOKENS, mode=mode, **GRAMS) for mode in ("TF", "IDF", "TFIDF")),
    case(7, "MaxRoiPool", IMAGES, np.insert(ROIS, 0, [1, 0, 1, 0], 1), pooled_shape=[2, 3]),
    *(case(11, f"Reduce{kind}", abs(X), axes=[-1, 0], keepdims=0) for kind in REDUCTIONS),
    *(case(7, f"Reduce{kind}", abs(X) / 2 + 0.5) for kind in REDUCTIONS),
    *(
        case(13, "Pow", abs(X), np.float32([e]))
        for e in (0, 1, 2, 3, 4, 0.5, 1.5, -1, -0.5, -2, 2.5)
    ),
    case(13, "Pow", np.float32(3), np.float32([[2]])),
    case(13, "Pow", np.array([-3, 4]), np.array(3)),
    case(13, "Pow", np.array([9, 17]), np.float32(0.5)),
    *(
        case(opset, "RoiAlign", IMAGES, ROIS, [1, 0, 1, 0], output_height=2, output_width=3, **more)
        for opset in (10, 16)
        for more in ({}, {"sampling_ratio": 2, "spatial_scale": 0.5}, {"mode": "max"})
    ),
    *(
        case(16, "GridSample", IMAGES, floats(2, 4, 5, 2), mode=m, padding_mode=p, align_corners=a)
        for m, p, a in itertools.product(
            ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
        )
    ),
]


@pytest.mark.parametrize(("opset", "op", "inputs", "outputs", "attributes"), CASES)
def test_agrees_with_onnx_runtime(opset, op, inputs, outputs, attributes):
    for constant in (True, False):
        agree(*single(op, inputs, outputs, opset, constant, **attributes), atol=2e-5)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ab, bc, cd -> da", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jk", [(3, 1, 2, 4), (5, 4, 3)]),
        ("i...i->...i", [(3, 2, 4, 3)]),
        ("aba,b", [(3, 2, 3), (2,)]),
        ("iii->i", [(3, 3, 3)]),
        ("bA", [(2, 3)]),
        ("ij,ij->", [(2, 3), (1, 3)]),
        ("i,j,->ji", [(2,), (3,), ()]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_einsum_agrees_with_numpy(equation, shapes, dtype):
    inputs = [(floats(*shape, seed=i) * 3).astype(dtype) for i, shape in enumerate(shapes)]
    for backend in BACKENDS:
        actual = run(*single("Einsum", inputs, equation=equation), backend)
        assert_same(actual, [np.asarray(np.einsum(equation, *inputs))], atol=1e-4)


@pytest.mark.parametrize("equation", ["ij", "ijk,jk", "ij,jk->iz", "ij,jk->ii", "i.,jk", "ij,ij"])
def test_bad_equations_are_refused(equation):
    proto, feed = single("Einsum", [floats(2, 3), floats(3, 4)], equation=equation)
    refused(proto, "Einsum", feed)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}])
def test_unique_follows_the_data(is_sorted, axis):
    rng = np.random.default_rng(4)
    pool = rng.integers(-1, 2, (6, 6, 3))
    feeds = [{"x0": pool[rng.integers(n, size=9)][:, rng.integers(n, size=7)]} for n in (6, 1, 3)]
    agree(single("Unique", [pool], "y a b c", sorted=is_sorted, **axis)[0], *feeds)


def test_selections_follow_the_data():
    nodes = [
        node("Greater", "x limit", "kept"),
        node("NonZero", "kept", "where"),
        node("Reshape", "kept flat", "list"),
        node("Compress", "x list", "values"),
        node("Exp", "values"),
    ]
    feeds = [{"x": X, "limit": np.array(limit, np.float32)} for limit in (0, 9, -9, 1, 0)]
    agree(model(nodes, feeds[0], "y where", flat=[-1]), *feeds)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression_follows_the_data(centred):
    def inputs(count, threshold):
        boxes = abs(floats(2, count, 4))
        return [boxes, floats(2, 3, count), [5], np.float32([0.3]), np.float32([threshold])]

    made = [
        single("NonMaxSuppression", inputs(*options), center_point_box=centred)
        for options in [(30, 0), (30, 1.5), (30, 99), (2, -9)]
    ]
    agree(made[0][0], *(feed for _, feed in made))


def test_the_dropout_mask_had_the_input_type_before_opset_10():
    assert_same(run(*single("Dropout", [X], "y m", opset=7)), [X, np.ones_like(X)])


HALVES = np.full((200, 100), 0.5, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [200, 100], "mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomNormalLike", [HALVES], {"dtype": TensorProto.DOUBLE}, 0, 1),
        ("RandomUniform", [], {"shape": [200, 100], "low": 2.0, "high": 5.0}, 3.5, 0.75**0.5),
        ("RandomUniformLike", [HALVES], {}, 0.5, 12**-0.5),
        ("Bernoulli", [HALVES * 0.4], {}, 0.2, 0.4),
        ("Multinomial", [np.float32([[0, -np.inf, np.log(4)]])], {"sample_size": 20000}, 1.6, 0.8),
        ("Dropout", [HALVES, np.float32(0.2), True], {}, 0.5, 0.25),
    ],
)
def test_random_operators_have_their_distributions(op, inputs, attributes, mean, deviation):
    proto, feed = single(op, inputs, seed=7 if op == "Dropout" else 7.0, **attributes)
    session = falconet.Session(proto.SerializeToString())
    first, second = session.run(feed)["y"], session.run(feed)["y"]
    assert abs(first.mean() - mean) < 0.03 * deviation
    assert abs(first.std() / deviation - 1) < 0.03
    assert not np.array_equal(first, second)
    assert np.array_equal(first, run(proto, feed)[0])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Reshape", [X, [7, -1]], "7"),
        ("Gather", [X, [3]], "index 3"),
        ("Slice", [X, [0], [1], [0], [0]], "step"),
        ("Slice", [X, [0, 0], [1, 1], [1, -2]], "listed twice"),
        ("Pad", [X, [1, 1]], "two for each of 3 axes"),
        ("Range", [0, 5, 0], "step is 0"),
        ("Range", [-BIG, BIG, 1], "elements"),
        ("Expand", [X, [BIG, 1, 1, 1]], "Expand"),
        ("RoiAlign", [IMAGES, ROIS, [0, 1, 2, 0]], "index 2"),
        ("RoiAlign", [IMAGES, ROIS * 1e9, [0, 1, 1, 0]], "samples"),
    ],
)
def test_bad_operands_are_refused(op, inputs, message):
    proto, feed = single(op, inputs)
    refused(proto, message, feed)


def joining(shapes, axis, how):
    feed = {name: floats(*shape) for name, shape in zip("abc", shapes, strict=False)}
    if how == "Concat":
        return model([node("Concat", " ".join(feed), axis=axis)], feed), feed
    joined = node("ConcatFromSequence", "s", axis=axis, new_axis=int(how == "stack"))
    return model([node("SequenceConstruct", " ".join(feed), "s"), joined], feed), feed


@pytest.mark.parametrize("how", ["Concat", "ConcatFromSequence"])
@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(0, 0), (2, 3)], 0),
        ([(2, 3), (0, 5), (1, 3)], 0),
        ([(7, 0), (2, 3)], -1),
        ([(0, 3), (0, 5)], 0),
        ([(2, 0), (3, 0)], 1),
        ([(2, 0), (0, 3)], 0),
    ],
)
def test_an_empty_part_of_a_concat_may_have_other_extents(shapes, axis, how):
    agree(*joining(shapes, axis, how))


def test_empty_tensors_of_different_shapes_can_be_stacked():
    agree(*joining([(0, 3), (0, 5)], 0, "stack"))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_an_empty_part_of_a_concat_may_have_another_rank(axis):
    proto, feed = joining([(0,), (2, 3)], axis, "Concat")
    assert_same(run(proto, feed), [feed["b"]])


@pytest.mark.parametrize("how", ["Concat", "stack"])
def test_an_empty_part_may_not_leave_a_hole_in_the_result(how):
    """ONNX Runtime gives rows that nothing has written."""
    proto, feed = joining([(2, 0), (2, 3)], 0, how)
    refused(proto, "can't be joined", feed)
