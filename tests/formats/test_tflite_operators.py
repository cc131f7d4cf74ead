"""TFLite's other operators against LiteRT, on their less usual types and options."""

import numpy as np
import pytest
from tflite_graphs import (
    REFERENCE,
    Tensor,
    agree,
    check,
    constant,
    fed,
    floats,
    graph,
    integers,
    like,
    model,
    op,
    open_session,
    refused,
    run,
)

F32, I8, U8, I16, I32, I64 = np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64


def sample(dtype, *shape, seed=0):
    """An input. The narrow integers are quantised."""
    if dtype is bool:
        return fed(floats(*shape, seed=seed) > 0)
    if dtype == np.complex64:
        return fed(np.complex64(floats(*shape, seed=seed) + 1j * floats(*shape, seed=seed + 9)))
    if np.dtype(dtype).kind == "f":
        return fed(floats(*shape, seed=seed).astype(dtype))
    if dtype in (I8, U8, I16):
        scale, zero = {I8: (1 / 32, -5), U8: (1 / 32, 120), I16: (1 / 8192, 0)}[dtype]
        return fed(integers(dtype, *shape, seed=seed), scale, zero)
    low = 0 if np.dtype(dtype).kind == "u" else -9
    return fed(integers(dtype, *shape, low=low, high=9, seed=seed))


def each(**dtypes):
    """A case for each operator and each of its types."""
    pairs = [(name, dtype) for name, listed in dtypes.items() for dtype in listed]
    return pytest.mark.parametrize(("name", "dtype"), pairs)


def steps_for(dtype):
    return {I8: 1, U8: 1, I16: 1}.get(dtype, 0)


@each(
    ADD=[F32, I8, I16, I32, I64],
    SUB=[F32, U8, I32, I64],
    MUL=[F32, I8, I16, I64, np.uint32, np.complex64],
    MAXIMUM=[F32, I8, I64],
    MINIMUM=[U8, I16, I32],
    SQUARED_DIFFERENCE=[F32, I8, I32],
    ATAN2=[F32, np.float64],
    BITWISE_XOR=[I32, np.uint32],
)
def test_binary(name, dtype):
    a, b = (
        sample(dtype, 2, 3, 4),
        sample(dtype, *((2, 3, 4) if name == "ATAN2" else (3, 1)), seed=1),
    )
    check(op(name, [a, b], like(a)), steps=steps_for(dtype))


@each(DIV=[F32, I32], FLOOR_DIV=[F32, I8, I16, I32], FLOOR_MOD=[F32, I8, I16, I32, I64])
def test_division_with_every_sign(name, dtype):
    x = fed(np.array([[-7], [-6], [0], [5], [7]], dtype))
    check(op(name, [x, fed(np.array([-3, -1, 2, 7], dtype))], like(x)))


def test_integer_powers_and_shifts():
    check(op("POW", [sample(I32, 5, 1), fed([0, 1, 2, 5])], Tensor(I32)))
    for dtype in (I8, np.uint16, I32):
        x = fed(integers(dtype, 6, 1))
        check(op("RIGHT_SHIFT", [x, fed(np.array([0, 1, 7, 40], dtype))], like(x)))


@each(EQUAL=[bool, U8, I16, I64], NOT_EQUAL=[F32], LESS=[I16, I64], GREATER_EQUAL=[U8, F32])
def test_comparisons(name, dtype):
    check(op(name, [sample(dtype, 4, 5), sample(dtype, 5, seed=1)], Tensor(bool)))


@each(
    ABS=[F32, I8, I16, I32],
    NEG=[F32, I32, I64],
    SIGN=[F32, np.float64, I32],
    RELU=[I8],
    RELU6=[U8],
    RELU_N1_TO_1=[F32],
    RELU_0_TO_1=[F32, I8, U8],
    HARD_SWISH=[F32, I8],
    ELU=[F32, I8],
    GELU=[F32, U8],
    EXP=[F32, I8],
    SQUARE=[F32],
    SIN=[F32],
    COS=[F32],
    FLOOR=[F32],
    CEIL=[F32],
    ROUND=[F32],
    TANH=[F32],
    LOGISTIC=[F32],
    LOG_SOFTMAX=[F32],
    L2_NORMALIZATION=[F32],
    ZEROS_LIKE=[F32, I64],
)
def test_unary(name, dtype):
    x = sample(dtype, 3, 17)
    y = Tensor(dtype, (), x.scale and x.scale * 0.7, x.zero)
    check(op(name, [x], y), steps=steps_for(dtype))


@pytest.mark.parametrize("source", [F32, I64, bool, np.complex64, np.uint32, np.float16])
@pytest.mark.parametrize("target", [F32, I32, bool, np.complex64, np.float64])
def test_cast(source, target):
    check(op("CAST", [sample(source, 3, 4)], Tensor(target)))


def test_cast_ignores_scales():
    check(op("CAST", [sample(U8, 7)], Tensor()))


@pytest.mark.parametrize(
    ("source", "target"),
    [(F32, I16), (I8, U8), (U8, I8), (I8, I8), (I16, I8), (I8, I16), (I16, I32)],
)
def test_quantize(source, target):
    y = Tensor(target, (), 0.04, 0 if target in (I16, I32) else 11)
    check(op("QUANTIZE", [sample(source, 40)], y), steps=1)


def test_quantize_and_dequantize_per_channel():
    q = Tensor(I8, (2, 3, 4), [0.1, 0.02, 0.05], [1, -2, 0], axis=1)
    check(op("QUANTIZE", [sample(F32, 2, 3, 4)], q), op("DEQUANTIZE", [q], Tensor()))


@pytest.mark.parametrize(("low", "high", "bits"), [(-1.1, 0.9, 8), (0.2, 2.0, 4), (-2, -1, 16)])
def test_fake_quant(low, high, bits):
    check(op("FAKE_QUANT", [sample(F32, 50)], Tensor(), min=low, max=high, numBits=bits))


@pytest.mark.parametrize(("source", "target"), [(F32, I32), (I64, np.uint16), (U8, F32)])
def test_bitcast(source, target):
    check(op("BITCAST", [fed(np.arange(12, dtype=source).reshape(3, 4))], Tensor(target)))


@pytest.mark.parametrize("dtype", [F32, np.float64, I32, I64])
def test_bucketize(dtype):
    check(op("BUCKETIZE", [sample(dtype, 4, 9)], Tensor(I32), boundaries=[-2, 0, 0.5, 3]))


@pytest.mark.parametrize("condition", [(), (3,), (3, 3)])
@each(SELECT=[F32, I8, bool], SELECT_V2=[I64, I16])
def test_select(name, dtype, condition):
    a, b = sample(dtype, 3, 3), sample(dtype, 3, 3, seed=1)
    check(op(name, [sample(bool, *condition, seed=3), a, b], like(a)))


@pytest.mark.parametrize("lengths", [(4, 8), (8, 16), (2, 4), (1, 8)])
def test_rfft2d(lengths):
    check(op("RFFT2D", [sample(F32, 2, 4, 8), lengths], Tensor(np.complex64)), atol=1e-4)


@pytest.mark.parametrize("name", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_parts_of_complex_numbers(name):
    check(op(name, [sample(np.complex64, 3, 5)], Tensor()))


@pytest.mark.parametrize("axes", [[], [1], [-1, 0, 2], 1])
@each(
    MEAN=[F32, I8, I16, I32, I64],
    SUM=[F32, I8, U8, I64],
    REDUCE_PROD=[F32, I32],
    REDUCE_MAX=[I16, I64],
    REDUCE_MIN=[U8],
    REDUCE_ANY=[bool],
    REDUCE_ALL=[bool],
)
def test_reductions(name, dtype, axes):
    x = sample(dtype, 2, 3, 2)
    check(op(name, [x, I32(axes)], like(x)), steps=steps_for(dtype), kernels=REFERENCE)


def test_a_scalar_reduces_to_itself():
    check(op("SUM", [fed(2.5), [0]], Tensor()))


@pytest.mark.parametrize("dtype", [bool, I32, F32])
def test_arg_max_takes_the_first_of_equals(dtype):
    x = fed(np.array([[0, 1, 1], [1, 0, 1]], dtype))
    check(op("ARG_MAX", [x, I64([-1])], Tensor(I64), outputType=4))


def test_top_k_with_narrow_indices():
    x = sample(I64, 3, 9)
    check(op("TOPK_V2", [x, I16(4)], [like(x), Tensor(I16)]))


@pytest.mark.parametrize("function", range(1, 7))
def test_reduce_window(function):
    x = sample(bool if function > 4 else I32, 6, 7)
    initial = np.array(function == 5 if function > 4 else 2, x.dtype)
    inputs = [x, initial, I64([2, 3]), I64([2, 1]), I64([1, 2])]
    check(op("REDUCE_WINDOW", inputs, like(x), reduceFunction=function))


@pytest.mark.parametrize(
    ("begin", "end", "strides", "options"),
    [
        ([1], [3], [1], {}),
        ([-1, 9, 0], [-9, 0, 0], [-1, -2, -1], {"beginMask": 4, "endMask": 4}),
        ([0, 1], [0, 3], [1, 1], {"ellipsisMask": 1}),
        ([1, 0, 0, -1], [2, 0, 0, 0], [1] * 4, {"ellipsisMask": 4, "newAxisMask": 2, "endMask": 8}),
        ([0, 0, 1], [0, 0, 2], [1] * 3, {"newAxisMask": 1, "ellipsisMask": 2, "shrinkAxisMask": 4}),
        ([-1, 2, 1], [0, 0, 0], [1] * 3, {"shrinkAxisMask": 7}),
        ([1, -3, 0], [2, 2, 4], [1, 1, 2], {"offset": True}),
        ([2, 0, 0], [1, 4, 5], [1] * 3, {}),
    ],
)
def test_strided_slice(begin, end, strides, options):
    inputs = [sample(F32, 3, 4, 5), begin, end, strides]
    check(op("STRIDED_SLICE", inputs, Tensor(), **options))


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("RESHAPE", [], {"newShape": [4, -1]}),
        ("RESHAPE", [[-1, 2, 2]], {"newShape": [24]}),
        ("SQUEEZE", [], {"squeezeDims": [-3]}),
        ("EXPAND_DIMS", [[-1]], {}),
        ("TRANSPOSE", [[3, -2, 0, 1]], {}),
        ("REVERSE_V2", [[2, 3]], {}),
        ("TILE", [I64([1, 2, 1, 3])], {}),
        ("BROADCAST_TO", [I64([2, 2, 5, 3, 4])], {}),
        ("SLICE", [I64([1, 0, 1, 2]), I64([1, -1, 2, -1])], {}),
        ("PAD", [I64([[0, 1], [2, 0], [0, 0], [1, 1]])], {}),
        ("MIRROR_PAD", [[[1, 2], [0, 1], [3, 0], [2, 4]]], {"mode": 1}),
        ("SPACE_TO_BATCH_ND", [[1, 2], [[0, 0], [1, 0]]], {}),
        ("BATCH_TO_SPACE_ND", [[2, 1], [[0, 1], [1, 0]]], {}),
        ("GATHER", [I64([[1, 3], [0, 0]])], {"axis": 3, "batchDims": 1}),
        ("GATHER", [I16([2, 0, 1, 1])], {"axis": -2}),
        ("GATHER_ND", [[[1, 0, 2], [0, 0, 1]]], {}),
    ],
)
@pytest.mark.parametrize("dtype", [I8, I64])
def test_movement(name, arguments, options, dtype):
    x = sample(dtype, 2, 1, 3, 4)
    check(op(name, [x, *arguments], like(x), **options))


def test_empty_tensors():
    x = fed(floats(2, 0, 6))
    check(op("RESHAPE", [x, [0, -1, 3]], Tensor()))
    check(op("CONCATENATION", [x, fed(floats(2, 3, 6))], Tensor(), axis=1))
    check(op("SUM", [x, [1]], Tensor()))


def test_concatenation_rescales_uint8():
    parts = [fed(integers(U8, 2, 3), 0.1, 100), fed(integers(U8, 2, 5), 0.03, 7)]
    check(op("CONCATENATION", parts, Tensor(U8, (), 0.08, 90), axis=-1), steps=1)


def test_split_v_takes_the_rest():
    outputs = [Tensor(), Tensor(), Tensor()]
    check(op("SPLIT_V", [sample(F32, 2, 9), [2, -1, 0], -1], outputs, numSplits=3))


@pytest.mark.parametrize("dtype", [F32, I32])
def test_dilate(dtype):
    x = sample(dtype, 3, 1, 4)
    check(op("DILATE", [x, [2, 3, 3], dtype(7)], like(x)))


@pytest.mark.parametrize(("time", "batch"), [(0, 1), (1, 0), (2, 0), (1, 2)])
def test_reverse_sequence(time, batch):
    x = sample(F32, 4, 4, 4, 2)
    check(op("REVERSE_SEQUENCE", [x, fed([3, 0, 4, 1])], Tensor(), seqDim=time, batchDim=batch))


@pytest.mark.parametrize("shape", [(2, 3, 3), (2, 4), (5, 3)])
@pytest.mark.parametrize("dtype", [F32, I8])
def test_diagonals(shape, dtype):
    x, diagonal = sample(dtype, *shape), sample(dtype, *shape[:-2], min(shape[-2:]))
    check(op("MATRIX_DIAG", [x], like(x)))
    check(op("MATRIX_SET_DIAG", [x, diagonal], like(x)))


@pytest.mark.parametrize("update", [(1, 2, 5), (2, 4, 2), (3, 4, 5)])
def test_dynamic_update_slice_clamps_its_starts(update):
    x, part, starts = sample(F32, 3, 4, 5), sample(F32, *update), fed([0, 0, 0])
    content = model(graph(op("DYNAMIC_UPDATE_SLICE", [x, part, starts], Tensor())))
    agree(content, *([x.example, part.example, I32(s)] for s in ([1, 1, 1], [9, -2, 2])))


@pytest.mark.parametrize("dtype", [F32, I8])
def test_dynamic_update_slice_writes_to_a_tied_cache_in_place(dtype):
    cache, row = sample(dtype, 2, 9, 5), sample(dtype, 2, 1, 5)
    result = like(cache, (2, 9, 5))
    content = model(graph(op("DYNAMIC_UPDATE_SLICE", [cache, row, fed([0, 0, 0])], result)))
    plain = open_session(content)
    name = plain.inputs[0].name
    session = open_session(content, state={name: plain.outputs[0].name})
    expected = session.get_state(name)
    for position in (3, 0, 8):
        feed = [row.example, I32([0, position, 0])]
        session.run(feed)
        expected[:, position : position + 1] = row.example
    steps = session.profile([row.example, I32([0, 1, 0])], runs=1).steps
    assert steps[-1].kernel.startswith("Overwrite")
    np.testing.assert_array_equal(session.get_state(name), expected)


@pytest.mark.parametrize("kind", ["SUM", "PROD", "MAX", "MIN"])
@pytest.mark.parametrize("dtype", [F32, I32])
def test_unsorted_segments(kind, dtype):
    x = sample(dtype, 2, 3, 4)
    check(op("UNSORTED_SEGMENT_" + kind, [x, fed([[2, 0, -1], [2, 4, 0]]), 5], like(x)))


def test_sorted_segments():
    check(op("SEGMENT_SUM", [sample(F32, 5, 3), fed([0, 0, 1, 2, 2])], Tensor()))


@pytest.mark.parametrize(
    ("indices", "shape", "values"),
    [(2, [4], 7.0), ([0, 3], [5], [1.0, 2.0]), ([[0, 1], [2, 2]], [3, 4], 5.0)],
)
def test_sparse_to_dense(indices, shape, values):
    check(op("SPARSE_TO_DENSE", [fed(indices), shape, fed(values), -1.0], Tensor()))


@pytest.mark.parametrize("dtype", [F32, I8, I64])
def test_unique_keeps_the_order_of_first_sight(dtype):
    x = fed(np.array([5, 2, 5, -1, 2, 9], dtype))
    check(op("UNIQUE", [x], [like(x), Tensor(I64)], idxOutType=4))


def test_where_gives_as_many_rows_as_each_input_needs():
    content = model(graph(op("WHERE", [sample(bool, 3, 4)], Tensor(I64))))
    agree(content, *([floats(3, 4) > level] for level in (0, 1, 9)))


def test_embedding_lookup():
    rows, numbers = fed([3, 0, 3]), integers(I8, 4, 6, low=-127)
    for weights in (floats(4, 2, 3), constant(numbers, 0.1), constant(numbers, [1, 2, 3, 4])):
        check(op("EMBEDDING_LOOKUP", [rows, weights], Tensor()))


@pytest.mark.parametrize("combiner", [0, 1, 2])
def test_sparse_embedding_lookup(combiner):
    places = fed([[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 2, 1]])
    inputs = [fed([1, 3, 0, 1]), places, [2, 3, 2], fed([2.0, 0.5, 1.0, 3.0]), floats(4, 5)]
    check(op("EMBEDDING_LOOKUP_SPARSE", inputs, Tensor(), combiner=combiner))


def test_hashtable_lookup():
    inputs = [fed([7, -3, 5, 12]), [-3, 7, 12], floats(3, 2)]
    check(op("HASHTABLE_LOOKUP", inputs, [Tensor(), Tensor(U8)]))


@pytest.mark.parametrize("width", [1, 4, 12, 13, 28])
@pytest.mark.parametrize(("form", "weighted"), [(1, False), (2, True)])
def test_lsh_projection(width, form, weighted):
    inputs = [floats(4, 8), fed(integers(U8, 5, width))] + [floats(5)] * weighted
    check(op("LSH_PROJECTION", inputs, Tensor(I32), type=form))


@pytest.mark.parametrize("bounds", [(0.0, 0.6, 0.2), (1.0, -1.0, -0.3), (7, 1, -2), (3, 3, 1)])
def test_range(bounds):
    inputs = [fed(bound) for bound in bounds]
    check(op("RANGE", inputs, like(inputs[0])))


def test_shapes_as_data():
    check(op("BROADCAST_ARGS", [fed([3, 1, 2]), fed([4, 1])], Tensor(I32)))
    check(op("FILL", [fed(I64([2, 0, 3])), True], Tensor(bool)))
    check(op("SHAPE", [fed(1.0)], Tensor(I64), outType=4))
    check(op("ONE_HOT", [fed([[0, -1], [2, 5]]), 3, True, False], Tensor(bool), axis=1))


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)],
)
def test_random_numbers_are_new_in_each_run_and_follow_their_seed(name, mean, deviation):
    content = model(graph(op(name, [[100, 100]], Tensor(name="y"), seed=1, seed2=2)))
    session = open_session(content)
    first, second = (session.run([])["y"] for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.04)
    assert (first != second).mean() > 0.99
    np.testing.assert_array_equal(run(content, [])[0], first)


def test_multinomial_follows_its_logits():
    logits = fed(np.log(F32([[0.1, 0.6, 0.3]])))
    content = model(graph(op("MULTINOMIAL", [logits, 5000], Tensor(I64), seed=1)))
    [classes] = run(content, [logits.example])
    assert (classes.dtype, classes.shape) == (I64, (1, 5000))
    assert np.bincount(classes[0]) / 5000 == pytest.approx([0.1, 0.6, 0.3], abs=0.03)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("RESHAPE", [[5, -1]], r"can't be reshaped to \[5, -1\]"),
        ("ADD", [floats(2)], "can't be broadcast"),
        ("GATHER", [fed([7])], "index 7 is out of range"),
        ("SLICE", [[0, 2], [1, 2]], "don't fit axis 1"),
        ("PAD", [[[0, -1], [0, 0]]], "negative"),
        ("MUL", [], "input that is needed is missing"),
    ],
)
def test_an_operator_that_makes_no_sense_is_named(name, arguments, message):
    main = graph(op(name, [sample(F32, 2, 3), *arguments], Tensor(name="culprit")))
    error = refused(model(main), message, [x.example for x in main.inputs])
    assert "culprit" in str(error)
