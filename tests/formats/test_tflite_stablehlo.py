"""The StableHLO operators that LiteRT runs, against it and against the specification's loops."""

import numpy as np
import pytest
from tflite_graphs import (
    Peer,
    Tensor,
    agree,
    assert_same,
    check,
    constant,
    fed,
    floats,
    gives,
    graph,
    integers,
    like,
    model,
    op,
    refused,
    run,
)

import falconet

FUNCTIONS = {"ADD": np.add, "MULTIPLY": np.multiply, "MAXIMUM": np.maximum, "MINIMUM": np.minimum}


def numbers(dtype, *shape, seed=0):
    if dtype is bool:
        return floats(*shape, seed=seed) > 0
    if np.issubdtype(dtype, np.integer):
        return integers(dtype, *shape, seed=seed)
    return floats(*shape, seed=seed).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint32, np.int64, bool])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_arithmetic(name, dtype):
    a, b = fed(numbers(dtype, 3, 5)), numbers(dtype, 3, 5, seed=1)
    check(op("STABLEHLO_" + name, [a, b], like(a)), expected=[FUNCTIONS[name](a.example, b)])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_bitwise_operators(dtype):
    a, bits = fed(integers(dtype, 40)), np.iinfo(dtype).bits
    check(op("STABLEHLO_AND", [a, integers(dtype, 40, seed=1)], like(a, a.shape)))
    amounts = integers(dtype, 40, low=0, high=bits - 1)
    check(op("STABLEHLO_SHIFT_LEFT", [a, amounts], like(a, a.shape)))
    beyond = np.resize(np.array([bits, bits + 1, 100, -1], dtype), 40)
    check(op("STABLEHLO_SHIFT_LEFT", [a, fed(beyond)], like(a)), expected=[np.zeros(40, dtype)])


def padded(x, fill, low, high, interior):
    """The specification's definition."""
    extents = np.array(x.shape)
    shape = low + extents + np.maximum(extents - 1, 0) * interior + high
    result = np.full(shape, fill, x.dtype)
    for index in np.ndindex(x.shape):
        place = low + np.array(index) * (np.array(interior) + 1)
        if np.all((place >= 0) & (place < shape)):
            result[tuple(place)] = x[index]
    return result


def pad(x, fill, low, high, interior):
    options = {"edgePaddingLow": low, "edgePaddingHigh": high, "interiorPadding": interior}
    return op("STABLEHLO_PAD", [x, fill], like(x), **options)


def test_pad():
    check(pad(fed(floats(3, 4)), np.float32(7), [1, -2], [-1, 3], [2, 1]))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rank, dtype = rng.integers(1, 4), [np.float32, np.int8][seed % 2]
        x = numbers(dtype, *rng.integers(4, 7, rank))
        amounts = *rng.integers(-2, 3, (2, rank)), rng.integers(3, size=rank)
        check(pad(fed(x), fed(dtype(7)), *amounts), expected=[padded(x, 7, *amounts)])


def body(name, dtype=np.float32, **options):
    """Without a name, it returns the new value."""
    old, new = Tensor(dtype), Tensor(dtype)
    if name is None:
        return graph(inputs=[old, new], outputs=[new])
    return graph(op(name, [old, new], Tensor(dtype), **options), inputs=[old, new])


def reduce_window(x, initial, **options):
    return graph(
        op("STABLEHLO_REDUCE_WINDOW", [x, initial], like(x), bodySubgraphIndex=1, **options)
    )


@pytest.mark.parametrize(
    ("name", "dtype", "initial"),
    [
        ("STABLEHLO_ADD", np.float32, 0.5),
        ("STABLEHLO_ADD", np.int8, 0),
        ("STABLEHLO_MULTIPLY", np.float32, 1),
        ("STABLEHLO_MAXIMUM", np.float32, -np.inf),
        ("STABLEHLO_MINIMUM", np.int32, 9),
        ("MAXIMUM", np.float32, 0),
        ("LOGICAL_AND", bool, True),
        ("LOGICAL_OR", bool, False),
    ],
)
def test_reduce_window(name, dtype, initial):
    function = {"MUL": np.multiply, "AND": np.minimum, "OR": np.maximum} | FUNCTIONS
    function = function[name.split("_")[-1]]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rank = rng.integers(1, 4)
        x, fill = numbers(dtype, *rng.integers(6, 9, rank)), np.array(initial, dtype)
        sizes, strides, bases, dilations = rng.integers(1, 3, (4, rank))
        padding = rng.integers(-1, 3, (rank, 2))
        main = reduce_window(
            fed(x),
            fill,
            windowDimensions=sizes,
            windowStrides=strides,
            baseDilations=bases,
            windowDilations=dilations,
            padding=padding.ravel(),
        )
        windows = np.lib.stride_tricks.sliding_window_view(
            padded(x, fill, *padding.T, bases - 1), (sizes - 1) * dilations + 1
        )[tuple(slice(None, None, step) for step in (*strides, *dilations))]
        expected = function.reduce(windows, tuple(range(rank, 2 * rank)), dtype, initial=fill)
        content = model(main, body(name, dtype))
        gives(content, [[x]], [[expected]])
        if dtype is np.float32:
            assert_same(Peer(content).run([x]), [expected])


def test_reduce_window_has_defaults_and_may_be_empty():
    x = floats(3, 4)
    for sizes, expected in [([3, 1], x.sum(0, keepdims=True)), ([4, 1], x[:0])]:
        main = reduce_window(fed(x), np.float32(0), windowDimensions=sizes)
        gives(model(main, body("STABLEHLO_ADD")), [[x]], [[expected]])


class Windows:
    """Random dimension numbers for a gather or a scatter, with starts that may stick out."""

    def __init__(self, seed, index_type=np.int32):
        rng = np.random.default_rng(seed)
        rank = int(rng.integers(1, 5))
        self.shape = rng.integers(1, 5, rank)
        is_collapsed = rng.random(rank) < 0.4
        sizes = np.where(rng.random(rank) < 0.5, self.shape, rng.integers(1, self.shape + 1))
        self.sizes = np.where(is_collapsed, 1, sizes)
        self.collapsed, self.kept = np.flatnonzero(is_collapsed), np.flatnonzero(~is_collapsed)
        self.indexed = rng.permutation(rank)[: rng.integers(1, rank + 1)]
        batch = rng.integers(1, 4, rng.integers(3))
        self.starts = rng.integers(-1, 4, (*batch, len(self.indexed))).astype(index_type)
        self.index_axis = int(rng.integers(len(batch) + 1))
        self.indices = np.moveaxis(self.starts, -1, self.index_axis).copy()
        if len(self.indexed) == 1 and seed % 2:
            self.index_axis, self.indices = len(batch), self.starts[..., 0].copy()
        axes = rng.permutation(len(batch) + len(self.kept))
        self.batch_axes, self.window_axes = np.sort(axes[: len(batch)]), np.sort(axes[len(batch) :])
        extents = np.zeros(len(axes), int)
        extents[self.batch_axes], extents[self.window_axes] = batch, self.sizes[self.kept]
        self.extents = tuple(map(int, extents))

    def places(self, clamps):
        """Each index of the windows, with its place in the operand."""
        for index in np.ndindex(self.extents):
            place, position = np.zeros(len(self.shape), int), np.array(index, int)
            place[self.indexed] = self.starts[tuple(position[self.batch_axes])]
            if clamps:
                place = np.clip(place, 0, self.shape - self.sizes)
            place[self.kept] += position[self.window_axes]
            if np.all((place >= 0) & (place < self.shape)):
                yield index, tuple(place)

    def gather(self, x, indices, **changes):
        options = {
            "offsetDims": self.window_axes,
            "collapsedSliceDims": self.collapsed,
            "startIndexMap": self.indexed,
            "indexVectorDim": self.index_axis,
            "sliceSizes": self.sizes,
        }
        return graph(op("STABLEHLO_GATHER", [x, indices], like(x), **options | changes))

    def scatter(self, x, indices, updates, **changes):
        options = {
            "updateWindowDims": self.window_axes,
            "insertedWindowDims": self.collapsed,
            "scatterDimsToOperandDims": self.indexed,
            "indexVectorDim": self.index_axis,
            "updateComputationSubgraphIndex": 1,
        }
        return graph(op("STABLEHLO_SCATTER", [x, indices, updates], like(x), **options | changes))


def feed_of(main):
    return [x.example for x in main.inputs]


@pytest.mark.parametrize("given", [fed, constant])
def test_gather(given):
    for seed in range(120):
        case = Windows(seed, [np.int32, np.int64, np.int8][seed % 3])
        x = numbers([np.float32, np.int8, bool, np.int64][seed % 4], *case.shape)
        expected = np.zeros(case.extents, x.dtype)
        for index, place in case.places(clamps=True):
            expected[index] = x[place]
        main = case.gather(fed(x), given(case.indices))
        gives(model(main), [feed_of(main)], [[expected]])


@pytest.mark.parametrize("given", [fed, constant])
@pytest.mark.parametrize("name", [None, *FUNCTIONS])
def test_scatter(name, given):
    for seed in range(60):
        case = Windows(seed, [np.int32, np.int64][seed % 2])
        dtype = [np.float32, np.int32, bool][seed % 3]
        x, updates = numbers(dtype, *case.shape), numbers(dtype, *case.extents, seed=1)
        expected = x.copy()
        # The order of updates is left open. Falconet's is window by window.
        by_window = sorted(case.places(False), key=lambda p: [p[0][i] for i in case.batch_axes])
        for index, place in by_window:
            new = updates[index]
            expected[place] = FUNCTIONS[name](expected[place], new) if name else new
        main = case.scatter(fed(x), given(case.indices), fed(updates))
        content = model(main, body(name and "STABLEHLO_" + name, dtype))
        gives(content, [feed_of(main)], [[expected]])


def rows():
    """Pairs of whole rows of a [5, 3] matrix."""
    case = Windows(0)
    case.window_axes, case.collapsed, case.indexed = [1, 2], np.int64([]), [0]
    case.index_axis, case.sizes = 1, [2, 3]
    return case


def test_litert_agrees_on_starts_that_stick_out():
    x, indices = fed(floats(5, 3)), fed(np.int64([[3], [0], [4], [2**62], [1]]))
    main = rows().gather(x, indices)
    main.outputs[0].shape = (5, 2, 3)
    agree(model(main), feed_of(main))
    main = rows().scatter(x, indices, floats(5, 2, 3))
    agree(model(main, body("STABLEHLO_ADD")), feed_of(main))


def test_no_starts_gather_and_scatter_nothing():
    x, indices = fed(floats(5, 3)), np.zeros((0, 1), np.int32)
    gives(model(rows().gather(x, indices)), [[x.example]], [[floats(0, 2, 3)]])
    content = model(rows().scatter(x, indices, floats(0, 2, 3)), body(None))
    gives(content, [[x.example]], [[x.example]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offsetDims": [2, 1]}, "must rise"),
        ({"offsetDims": [1, 3]}, "window dimensions"),
        ({"offsetDims": [1]}, "one for each axis"),
        ({"offsetDims": [1], "collapsedSliceDims": [0]}, "extent 1"),
        ({"collapsedSliceDims": [-1]}, "collapsed dimensions"),
        ({"startIndexMap": [0, 0]}, "different axes"),
        ({"startIndexMap": [0, 1]}, "1 numbers each"),
        ({"indexVectorDim": 3}, "index_vector_dim 3"),
        ({"sliceSizes": [6, 3]}, "must fit"),
        ({"sliceSizes": [-1, 3]}, "must fit"),
        ({"sliceSizes": [2]}, "needs the rank"),
    ],
)
def test_bad_dimension_numbers_are_named(changes, message):
    main = rows().gather(fed(floats(5, 3)), [[0]], **changes)
    refused(model(main), message, feed_of(main))


def test_bad_scatters_windows_and_paddings_are_named():
    x, add = fed(floats(5, 3)), body("STABLEHLO_ADD")
    good, zero = rows().scatter(x, [[0]], floats(1, 2, 3)), np.float32(0)
    for graphs, message in [
        ((rows().scatter(x, [[0]], floats(2, 2, 3)), add), "a window for each start"),
        ((rows().scatter(x, [[0]], floats(1, 2, 4)), add), "must fit"),
        ((rows().scatter(x, [[0]], floats(2, 3)), add), "rank 3"),
        ((good, body("SUB")), "its body must be"),
        ((good, body("ADD", fusedActivationFunction=1)), "its body must be"),
        ((good, body("STABLEHLO_AND")), "can't combine float32"),
        ((good,), "subgraph 1"),
        ((reduce_window(x, zero, windowDimensions=[2]), add), "doesn't suit"),
        ((reduce_window(x, zero, windowDimensions=[2, 0]), add), "size 0"),
        ((reduce_window(x, zero, windowDimensions=[1, 1], padding=[1]), add), "pairs"),
        ((graph(pad(x, zero, [0, 0], [0, 0], [0, -1])),), "negative"),
        ((graph(pad(x, zero, [0], [0, 0], [0, 0])),), "edge_padding_low"),
        ((graph(pad(x, zero, [-4, 0], [-4, 0], [0, 0])),), "crops more"),
        ((graph(pad(x, zero, [0, 0], [0, 0], [2**62, 0])),), "STABLEHLO_PAD"),
    ]:
        refused(model(*graphs), message, [x.example])


@pytest.mark.parametrize(("algorithm", "length"), [(0, 2), (1, 2), (1, 3), (2, 2)])
@pytest.mark.parametrize(
    ("dtype", "shape"), [(np.uint32, (3, 7)), (np.int32, ()), (np.uint64, (5,)), (np.int64, (2, 4))]
)
def test_random_bits_are_literts(algorithm, length, dtype, shape):
    state = fed(integers(np.uint64, length))
    outputs = [like(state, state.shape), Tensor(dtype, shape)]
    layer = op("STABLEHLO_RNG_BIT_GENERATOR", [state], outputs, algorithm=algorithm)
    # The counter carries into its upper word, and then wraps.
    feeds = [[np.uint64([5, counter, 9][:length])] for counter in (2**32 - 2, 2**64 - 2)]
    agree(model(graph(layer)), [state.example], *feeds)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_case_takes_its_last_branch_for_an_index_out_of_range(count):
    def branch(factor):
        x = Tensor(shape=(3,))
        return graph(op("MUL", [x, np.float32(factor)], Tensor(shape=(3,))), inputs=[x])

    x, branches = fed(floats(3)), [branch(i + 2) for i in range(count)]
    options = {"branchSubgraphIndices": list(range(1, count + 1))}
    for index in [*range(-1, count + 1), -(2**31), 2**31 - 1]:
        expected = x.example * (2 + (index if 0 <= index < count else count - 1))
        for given in (fed, constant):
            main = graph(op("STABLEHLO_CASE", [given(index), x], Tensor(shape=(3,)), **options))
            gives(model(main, *branches), [feed_of(main)], [[expected]])
    refused(model(graph(op("STABLEHLO_CASE", [[0], x], Tensor()))), "no branches")


def test_any_options_give_an_error_or_one_result():
    rng, results = np.random.default_rng(0), 0
    extremes = [-(2**63), -(2**31), -1, 0, 0, 1, 1, 2, 3, 2**31, 2**63 - 1]
    for seed in range(1500):
        case = Windows(seed)
        x, ones = fed(floats(*case.shape)), np.ones_like(case.shape)
        lists = ["windowDimensions", "windowStrides", "baseDilations", "windowDilations"]
        window = dict.fromkeys(lists, ones) | {"padding": np.tile(ones, 2)}
        main = [
            case.gather(x, fed(case.indices)),
            case.scatter(x, fed(case.indices), floats(*case.extents)),
            reduce_window(x, np.float32(0), **window),
            graph(pad(x, np.float32(0), ones, ones, ones)),
        ][seed % 4]
        options = main.operators[0].options
        name = rng.choice([name for name, value in options.items() if np.ndim(value) == 1])
        options[name] = np.resize(options[name], max(1, len(options[name])))
        options[name][rng.integers(len(options[name]))] = rng.choice(extremes)
        content = model(main, body("STABLEHLO_ADD"))
        try:
            small = falconet.Model(content, limits=falconet.Limits(memory=2**24))
            expected = run(small, feed_of(main), "reference")
        except falconet.Error:
            continue
        assert_same(run(small, feed_of(main)), expected)
        results += 1
    assert 300 < results < 1200
