"""The ai.onnx.ml operators in small graphs, beside ONNX Runtime."""

import re
from functools import partial
from itertools import count

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from onnx_graphs import agree, assert_same, declared, floats, graph, node, peer, refused, run
from onnx_single import single

import falconet

ml = partial(single, domain="ai.onnx.ml", version=3)
tensor = numpy_helper.from_array

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
TYPES = [np.float32, np.float64, np.int64, np.int32]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def check(op, x, outputs="y", **attributes):
    agree(ml(op, {"x": x}, outputs, **attributes), {"x": x}, {"x": x[:1]})


def numbers(*shape, seed=0):
    return floats(*shape, seed=seed).ravel().tolist()


@pytest.mark.parametrize("dtype", TYPES)
def test_scaler_and_normaliser(dtype):
    x = dtype(floats(6, 4) * 5)
    x[1], x[2] = 0, -abs(x[2]) - 1
    check("Scaler", x, offset=numbers(4), scale=numbers(4, seed=1))
    check("Scaler", x, offset=[0.5], scale=[3.0])
    for norm in ["MAX", "L1", "L2"]:
        check("Normalizer", x, norm=norm)
        check("Normalizer", x[0], norm=norm)


def test_binariser_and_imputer():
    check("Binarizer", np.float32([[0.5, 0.6, -1]]), threshold=0.5)
    x = np.float32([[np.nan, 2, 0], [2, np.nan, 7]])
    check("Imputer", x, imputed_value_floats=[5.0, 6.0, 7.0], replaced_value_float=np.nan)
    check("Imputer", x, imputed_value_floats=[5.0], replaced_value_float=2.0)
    big = 2**60
    x = np.int64([[big, big + 1], [3, big + 1]])
    check("Imputer", x, imputed_value_int64s=[4, big + 3], replaced_value_int64=big + 1)


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_one_hot_encoder(dtype):
    check("OneHotEncoder", dtype([[7, 1.5, -3], [0, 9, 2]]), cats_int64s=[7, -3, 0, 1, 4])
    feed = {"x": dtype([7, 0])}
    strict = ml("OneHotEncoder", feed, cats_int64s=[0, 7], zeros=0)
    agree(strict, feed)
    refused(strict, "isn't among its categories", {"x": dtype([7, 1])})


def test_label_encoder():
    keys = (2**60 + np.random.default_rng(0).permutation(300)[:100]).tolist()
    x = 2**60 + np.arange(-5, 305).reshape(10, 31)
    check("LabelEncoder", x, keys_int64s=keys, values_floats=numbers(100), default_float=9.0)
    check("LabelEncoder", x, keys_int64s=keys, values_int64s=keys[::-1])
    x = np.float32([1.5, np.nan, -0.0, 4, -np.inf])
    keys = [np.nan, 0.0, 1.5, -np.inf]
    check("LabelEncoder", x, version=4, keys_floats=keys, values_int64s=[1, 2, 3, 4])
    lists = {"keys_tensor": keys, "values_tensor": [0.1, 0.2, 0.3, 0.4], "default_tensor": [7]}
    tensors = {name: tensor(np.float64(values)) for name, values in lists.items()}
    check("LabelEncoder", np.float64(x), version=4, **tensors)


def test_the_last_of_equal_keys_wins():
    """So says the specification, although ONNX Runtime takes the first."""
    feed = {"x": np.int64([1, 2])}
    proto = ml("LabelEncoder", feed, version=4, keys_int64s=[1, 2, 1], values_int64s=[5, 6, 7])
    assert_same(run(proto, feed), [np.int64([7, 6])])


def test_extracting_and_joining_features():
    for x in [floats(5), floats(3, 5), np.int64(floats(2, 3, 5) * 9)]:
        feed = {"x": x, "columns": np.int64([[4, 0], [1, 1]])}
        agree(ml("ArrayFeatureExtractor", feed), feed)
    for dtype in TYPES:
        feed = {"a": dtype(floats(3, 2) * 9), "b": dtype(floats(3, 2, 2) * 9)}
        agree(ml("FeatureVectorizer", feed, inputdimensions=[3, 3]), feed)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("scores", "labels"), [(1, [4, 9]), (2, [4, 9]), (3, [7, -1, 3])])
def test_linear_models(transform, scores, labels):
    common = {"coefficients": numbers(scores, 4), "post_transform": transform}
    for dtype in TYPES:
        x = dtype(floats(9, 4) * 2)
        fitted = {"intercepts": numbers(scores), "classlabels_ints": labels, "multi_class": 1}
        check("LinearClassifier", x, "label y", **common, **fitted)
    check("LinearRegressor", floats(9, 4), **common, targets=scores, intercepts=numbers(scores))
    check("LinearRegressor", floats(9, 4), **common, targets=scores)


def test_probit():
    x = np.float32([[0, 1], [0.001, 0.2], [0.4, 0.97], [-0.5, 0.5]])
    proto = ml("LinearRegressor", {"x": x}, coefficients=[1.0, 0.0], post_transform="PROBIT")
    agree(proto, {"x": x}, {"x": x[:, ::-1].copy()})


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[3, 2], [2, 3, 1], [2, 1, 4, 0, 3, 2]])
@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_svm_classifier(kernel, counts, is_calibrated, transform):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    platt = {"prob_a": numbers(pairs, seed=1), "prob_b": numbers(pairs, seed=2)}
    check(
        "SVMClassifier",
        floats(20, 4),
        "label y",
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        support_vectors=numbers(vectors, 4),
        vectors_per_class=counts,
        coefficients=numbers(classes - 1, vectors),
        rho=numbers(pairs),
        classlabels_ints=list(range(10, 10 - classes, -1)),
        post_transform=transform,
        **(platt if is_calibrated else {}),
    )


@pytest.mark.parametrize("one_class", [0, 1])
def test_other_svms(one_class):
    common = {"rho": [-0.1], "kernel_params": [0.3, 0.0, 0.0]}
    # Far from zero, a squared distance that is expanded into products would cancel.
    vectors = (floats(5, 4) + 3000).ravel().tolist()
    rbf = {"kernel_type": "RBF", "support_vectors": vectors, "n_supports": 5}
    x = floats(9, 4)
    check("SVMRegressor", x + 3000, coefficients=numbers(5), one_class=one_class, **rbf, **common)
    check("SVMRegressor", x, coefficients=numbers(4), one_class=one_class, **common)
    linear = {"coefficients": numbers(3, 4), "classlabels_ints": [5, 6, 7]}
    check("SVMClassifier", np.float64(x), "label y", **linear, **common)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("dtype", TYPES[:2])
def test_distances(metric, dtype):
    feed = {"a": dtype(floats(300, 20)), "b": dtype(floats(100, 20))}
    agree(single("CDist", feed, domain="com.microsoft", metric=metric), feed)


def samples(rows, dtype=np.float32):
    """Small integers, so that many of them equal a threshold."""
    rng = np.random.default_rng(rows)
    values = [-2, -1, 0, 1, 2] * 3 + [np.nan, np.inf, -np.inf] * (np.dtype(dtype).kind == "f")
    return dtype(rng.choice(values, (rows, 5)))


def forest(prefix, votes_of, trees=7, depth=5, modes=MODES):
    """Random trees. `votes_of(rng, tree)` gives a leaf's weights by target."""
    rng, nodes, votes = np.random.default_rng(trees), [], []

    def grow(tree, ids, level):
        own = next(ids)
        nodes.append(row := [tree, own, "LEAF", 0, 0.0, 0, 0, 0])
        if level == depth or rng.random() < 0.15:
            votes.extend((tree, own, *vote) for vote in votes_of(rng, tree).items())
        else:
            test = f"BRANCH_{rng.choice(modes)}", rng.integers(5), float(rng.integers(-2, 3))
            row[2:] = *test, rng.integers(2), grow(tree, ids, level + 1), grow(tree, ids, level + 1)
        return own

    for tree in range(trees):
        grow(tree, count(0, 2), 0)
    fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{field}" for field in f"{fields} falsenodeids".split()]
    names += [f"{prefix}_{field}" for field in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True)) | {
        "nodes_hitrates": [1.0] * len(nodes)
    }


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", TYPES[:2])
def test_each_comparison(mode, dtype):
    trees = forest("target", lambda rng, _: {0: rng.normal()}, modes=[mode])
    check("TreeEnsembleRegressor", samples(200, dtype), n_targets=1, base_values=[0.5], **trees)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_regressor(aggregate, transform):
    trees = forest("target", lambda rng, _: {t: rng.normal() for t in rng.permutation(4)[:2]}, 4)
    options = {"aggregate_function": aggregate, "post_transform": transform, "n_targets": 4}
    check("TreeEnsembleRegressor", samples(50), **trees, **options)
    trees = forest("target", lambda rng, _: dict(enumerate(rng.normal(size=4))))
    check("TreeEnsembleRegressor", samples(50), **trees, **options, base_values=numbers(4))


CLASSIFIERS = {
    "random forest": (3, lambda rng, _: dict(enumerate(rng.dirichlet([1, 1, 1]) / 7))),
    "boosting": (3, lambda rng, tree: {tree % 3: rng.normal()}),
    "a class without votes": (3, lambda rng, tree: {tree % 2: -rng.random()}),
    "binary random forest": (2, lambda rng, _: {0: rng.random() / 7}),
    "binary boosting": (2, lambda rng, _: {0: rng.normal()}),
}


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("has_base", [False, True])
def test_tree_classifier(kind, transform, has_base):
    classes, votes_of = CLASSIFIERS[kind]
    attributes = forest("class", votes_of) | {"classlabels_int64s": [8, 3, 5][:classes]}
    if has_base:
        attributes["base_values"] = [0.1] if classes == 2 else numbers(3)
    for dtype in TYPES:
        x = samples(40, dtype)
        check("TreeEnsembleClassifier", x, "label y", post_transform=transform, **attributes)


def test_many_rows_go_down_in_groups_and_break_ties_as_onnx_runtime_does():
    trees = forest("class", lambda rng, _: {0: rng.integers(2) / 50}, trees=50, depth=6)
    feed = {"x": samples(3000)}
    proto = ml("TreeEnsembleClassifier", feed, "label y", classlabels_int64s=[0, 1], **trees)
    agree(proto, feed)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
STUMP_REGRESSOR = STUMP | {
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
    "n_targets": 1,
}


def test_thresholds_in_double_precision():
    lists = {"nodes_values": [0.1, 0, 0], "target_weights": [1, 2], "base_values": [4]}
    tensors = {f"{name}_as_tensor": tensor(np.float64(x)) for name, x in lists.items()}
    x = np.float64([[0.1], [np.nextafter(0.1, 1)]])
    check("TreeEnsembleRegressor", x, **STUMP_REGRESSOR | dict.fromkeys(lists) | tensors)


def test_no_rows_and_trees_that_are_one_leaf():
    feed = {"x": samples(3)}
    for depth in [0, 3]:
        trees = forest("target", lambda rng, _: {0: rng.normal()}, depth=depth)
        proto = ml("TreeEnsembleRegressor", feed, n_targets=1, **trees)
        agree(proto, feed)
        assert_same(run(proto, {"x": samples(0)}), [np.zeros((0, 1), np.float32)])


def test_a_target_without_votes_keeps_its_base_value():
    """So it does in ONNX's reference, although ONNX Runtime gives 0."""
    feed = {"x": np.float32([[-1]])}
    attributes = STUMP_REGRESSOR | {"n_targets": 2, "base_values": [10.0, 20.0]}
    proto = ml("TreeEnsembleRegressor", feed, **attributes)
    assert_same(ReferenceEvaluator(proto).run(None, feed), [np.float32([[11, 20]])])
    assert_same(run(proto, feed), [np.float32([[11, 20]])])


def test_two_scored_classes_give_the_label_of_the_larger():
    """ONNX Runtime gives 1 for both rows here, which is no label of the model."""
    feed = {"x": np.float32([[-1], [1]])}
    votes = {"class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1]}
    votes |= {"class_weights": [0.8, 0.2, 0.3, 0.7], "classlabels_int64s": [5, 9]}
    proto = ml("TreeEnsembleClassifier", feed, "label y", **STUMP, **votes)
    assert_same(run(proto, feed), [np.int64([5, 9]), np.float32([[0.8, 0.2], [0.3, 0.7]])])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_EQ", "LEAF"]}, "cycle"),
        ({"nodes_falsenodeids": [7, 0, 0]}, "node 7 of tree 0 .* doesn't exist"),
        ({"target_nodeids": [1, 9]}, "node 9 of tree 0 .* doesn't exist"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the ID 1"),
        ({"nodes_featureids": [1, 0, 0]}, "feature 1, but the input has 1"),
        ({"target_ids": [0, -1]}, "target -1"),
        ({"nodes_values": [0.0]}, "'nodes_values' has 1 entries"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode"),
    ],
)
def test_damaged_trees(damage, message):
    feed = {"x": floats(2, 1)}
    refused(ml("TreeEnsembleRegressor", feed, **STUMP_REGRESSOR | damage), message, feed)


def ensemble(dtype, trees=5):
    """Complete trees of 7 branches and 8 leaves, in TreeEnsemble's layout."""
    rng = np.random.default_rng(trees)
    tree, own = np.divmod(np.arange(7 * trees), 7)
    modes = np.uint8(rng.integers(7, size=own.size))
    sets = [[*rng.permutation(5)[: rng.integers(1, 5)] - 2, np.nan] for _ in modes[modes == 6]]
    attributes = {
        "tree_roots": np.arange(trees) * 7,
        "nodes_featureids": rng.integers(5, size=own.size),
        "nodes_missing_value_tracks_true": rng.integers(2, size=own.size),
        "leaf_targetids": rng.integers(3, size=8 * trees),
    }
    for side, child in {"true": 2 * own + 1, "false": 2 * own + 2}.items():
        attributes[f"nodes_{side}leafs"] = np.int64(child >= 7)
        attributes[f"nodes_{side}nodeids"] = child + np.where(child >= 7, 8 * tree - 7, 7 * tree)
    return {name: x.tolist() for name, x in attributes.items()} | {
        "version": 5,
        "n_targets": 3,
        "nodes_modes": tensor(modes),
        "nodes_splits": tensor(dtype(rng.integers(-2, 3, own.size))),
        "leaf_weights": tensor(dtype(floats(8 * trees))),
        "membership_values": tensor(dtype(np.concatenate(sets))),
    }


@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("transform", [0, 3])
def test_tree_ensemble(dtype, aggregate, transform):
    options = {"aggregate_function": aggregate, "post_transform": transform}
    check("TreeEnsemble", samples(200, dtype), **ensemble(dtype), **options)


def test_tree_ensemble_transform_codes():
    """1 is SOFTMAX and 2 is LOGISTIC in the specification. ONNX Runtime has them exchanged."""
    feed = {"x": samples(20)}
    plain, softmax, logistic = (
        ml("TreeEnsemble", feed, **ensemble(np.float32), post_transform=code) for code in range(3)
    )
    powers = np.exp(peer(plain).run(None, feed)[0])
    assert_same(run(softmax, feed), [powers / powers.sum(1, keepdims=True)])
    assert_same(run(logistic, feed), [powers / (1 + powers)])


def test_damaged_tree_ensembles():
    feed, good = {"x": samples(2)}, ensemble(np.float32)
    for damage, message in [
        ({"nodes_truenodeids": [0] * 35}, "cycle"),
        ({"nodes_falsenodeids": [99] * 35}, "false child of node 0"),
        ({"tree_roots": [-1]}, "root"),
        ({"membership_values": None}, "sets of members"),
    ]:
        refused(ml("TreeEnsemble", feed, **good | damage), message, feed)


@pytest.mark.filterwarnings("ignore")
def test_onnx_node_cases_on_numbers():
    names = re.compile("test_ai_onnx_ml_(array_feature_extractor|binarizer|tree_ensemble)")
    cases = [case for case in load_model_tests(kind="node") if names.match(case.name)]
    assert len(cases) >= 4
    for case in cases:
        for inputs, outputs in case.data_sets:
            feed = {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=True)}
            assert_same(run(case.model, feed), outputs)


def test_weights_in_attributes_do_not_count_as_operators():
    feed = {"x": np.ones((1, 1 << 21), np.float32)}
    proto = ml("LinearRegressor", feed, coefficients=[0.5] * (1 << 21))
    opened = falconet.Model(proto.SerializeToString(), limits=falconet.Limits(operators=100))
    assert_same(falconet.Session(opened).run(feed).values(), [np.float32([[1 << 20]])])


def zipped_classifier(**labels):
    """As exporters write it, with a Cast after the label and an Identity after ZipMap."""
    weights = {"coefficients": numbers(3, 4), "intercepts": numbers(3), "post_transform": "SOFTMAX"}
    nodes = [
        node("LinearClassifier", "x", "best scores", domain="ai.onnx.ml", **weights, **labels),
        node("Cast", "best", "label", to=TensorProto.INT64),
        node("ZipMap", "scores", "maps", domain="ai.onnx.ml", classlabels_int64s=[7, 2, 5]),
        node("Identity", "maps", "y"),
    ]
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, score))
    outputs = [declared("label", np.int64, [None]), helper.make_value_info("y", maps)]
    return helper.make_model(
        graph(nodes, [declared("x", np.float32, [None, 4])], outputs),
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 1)],
        ir_version=10,
    )


def test_a_final_zip_map_gives_its_scores():
    proto, feed = zipped_classifier(classlabels_ints=[7, 2, 5]), {"x": floats(6, 4)}
    actual = run(proto, feed)
    port = falconet.Model(proto.SerializeToString()).outputs[1]
    assert (port.name, port.dtype, port.shape[1]) == ("y", np.float32, 3)
    # ONNX Runtime has no Identity on maps.
    del proto.graph.node[3]
    proto.graph.node[2].output[0] = "y"
    label, maps = peer(proto).run(None, feed)
    assert_same(actual, [label, np.float32([[m[7], m[2], m[5]] for m in maps])])
    assert_same(run(proto, feed), actual)


def test_string_labels_are_refused_with_the_remedy():
    proto = zipped_classifier(classlabels_strings=["a", "b", "c"])
    assert refused(proto, "class labels are strings.*encode them as integers").kind == "unsupported"
