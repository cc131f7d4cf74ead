"""What Falconet makes of unusual, unsupported and damaged TFLite files."""

import contextlib
import re
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_graphs import (
    Tensor,
    assert_same,
    constant,
    fed,
    floats,
    gives,
    graph,
    integers,
    like,
    model,
    model_table,
    op,
    options_kind,
    packed,
    refused,
    run,
    schema,
    table,
)

import falconet

BUILTINS = [name for name in vars(schema.BuiltinOperator) if name.isupper()]
# They work on strings or hash tables, or have no kernel in TFLite either.
LACKING = re.compile(
    r"STABLEHLO_(?!(ADD|AND|CASE|COMPOSITE|GATHER|MAXIMUM|MINIMUM|MULTIPLY|PAD|REDUCE_WINDOW"
    r"|RNG_BIT_GENERATOR|SCATTER|SHIFT_LEFT)$).*"
    r"|HASHTABLE(_FIND|_IMPORT|_SIZE)?|SKIP_GRAM|CONCAT_EMBEDDINGS|DELEGATE"
)


def test_every_builtin_operator_is_known_by_its_code():
    for name in set(BUILTINS) - {"CUSTOM", "PLACEHOLDER_FOR_GREATER_OP_CODES"}:
        # Whatever else is wrong with it, an operator can't read a tensor that nothing has written.
        content = model(graph(op(name, [Tensor(shape=(1,))], Tensor(name="y"))))
        pattern = rf"support: {name}\. " if LACKING.fullmatch(name) else rf"\b{name} 'y': tensor"
        refused(content, pattern)


def test_all_that_is_unsupported_is_listed_at_once():
    x, words = fed(floats(2)), Tensor(name="words", fields={"type": schema.TensorType.STRING})
    inner = Tensor(shape=(2,))
    main = graph(
        op("FlexErf", [x], Tensor()),
        op("STABLEHLO_SORT", [x], Tensor()),
        op("CAST", [x], words),
        op("ADD", [x, x], Tensor(), fusedActivationFunction=9),
        op("IF", [[True], x], Tensor(), thenSubgraphIndex=1, elseSubgraphIndex=1),
    )
    error = refused(model(main, graph(op("Mine", [inner], Tensor()), inputs=[inner])), "Flex")
    assert error.kind == "unsupported"
    for part in ("FlexErf", "STABLEHLO_SORT", "'words'", "string", "number 9", "Mine (custom)"):
        assert part in str(error)


def test_a_model_that_lacks_operators_can_still_be_described():
    x, middle, y = fed(floats(2, 3), name="x"), Tensor(), Tensor(shape=(2, 3), name="y")
    words = Tensor(name="words", fields={"type": schema.TensorType.STRING})
    main = graph(op("FlexErf", [x], middle), op("ADD", [middle, x], y), op("CAST", [y], words))
    main.outputs = [y, words]
    described = falconet.Model(model(main), allow_unsupported=True)
    ports = [(port.name, port.shape) for port in described.inputs + described.outputs]
    assert ports == [("x", (2, 3)), ("y", (2, 3)), ("words (string)", None)]
    with pytest.raises(falconet.Error, match="FlexErf") as caught:
        falconet.Session(described)
    assert caught.value.kind == "unsupported"
    # The option changes nothing for a model that lacks none.
    whole = falconet.Model(packed(adder()), allow_unsupported=True)
    gives(whole, [[floats(4)]], [[floats(4) + floats(4, seed=1)]])


@pytest.mark.parametrize(
    ("start", "description"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"/annex/objects/SHA256E-s1", "git annex get"),
        (b"\n  <!DOCTYPE html>", "web page"),
        (b"\xef\xbb\xbf<html>", "web page"),
        (b'{"format": "graph-model"}', "JSON"),
        (b"PK\x03\x04", "zip archive"),
        (b"\x80\x02", "pickle"),
        (b"\x80\x04", "pickle"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"GGUF\x03", "GGUF"),
        (b"\x93NUMPY", "NumPy array"),
        (b"\x89PNG\r\n", "PNG"),
        (b"\xff\xd8\xff\xe0", "JPEG"),
        (b"\x14\0\0\0ORTM\0\0\0\0", r"\.ort format"),
        (struct.pack("<Q", 80) + b'{"weight":', "safetensors"),
    ],
)
def test_a_file_that_is_no_model_is_told_for_what_it_is(start, description):
    refused(start, description)


def adder():
    return model_table(graph(op("ADD", [fed(floats(4)), floats(4, seed=1)], Tensor())))


def test_weights_may_follow_the_flatbuffer():
    root = adder()
    weights = root.buffers[1]
    contents, weights.data, weights.offset, weights.size = weights.data, None, 1024, 16
    content = packed(root).ljust(1024) + contents.tobytes()
    gives(content, [[floats(4)]], [[floats(4) + floats(4, seed=1)]])
    refused(content[:-1], "cut short")


def test_old_files_have_only_the_small_operator_code():
    root = adder()
    root.operatorCodes[0].deprecatedBuiltinCode = schema.BuiltinOperator.MUL
    gives(packed(root), [[floats(4)]], [[floats(4) * floats(4, seed=1)]])


def test_inputs_and_constants_may_be_outputs_and_names_may_repeat():
    x, weights = fed(floats(2), name="same"), constant(floats(3))
    weights.name = "same"
    content = model(graph(inputs=[x], outputs=[x, weights, x]))
    gives(content, [[x.example]], [[x.example, floats(3), x.example]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root, _: setattr(root, "version", 2), "schema version 2"),
        (lambda root, _: root.subgraphs.clear(), "subgraph 0, but has 0"),
        (lambda root, _: root.operatorCodes.clear(), "operator code 0, but has 0"),
        (lambda root, _: root.buffers.pop(), "buffer 1, but has 1"),
        (lambda _, main: main.outputs.append(9), "tensor 9, but has 3"),
        (lambda _, main: main.inputs.clear(), "'t0' is read, but it is no input"),
        (lambda _, main: main.tensors[1].shape.append(2), "'t1': it has 16 bytes.*need 32"),
        (lambda _, main: main.tensors[1].shape.extend([1 << 30] * 3), "'t1'"),
        (lambda _, main: setattr(main.tensors[1], "type", 99), "number 99, is unknown"),
    ],
)
def test_a_contradiction_is_named(damage, message):
    root = adder()
    damage(root, root.subgraphs[0])
    refused(packed(root), message)


def varied():
    """A little of everything that the reader has to check."""
    x = fed(integers(np.int8, 1, 4, 4, 2), 0.1, 2)
    weights = constant(integers(np.int8, 2, 3, 3, 2), [0.01, 0.02])
    q, pooled = Tensor(np.int8, (), 0.3, -1), Tensor(np.int8, (), 0.3, -1)
    real, cube, largest, cut, chosen, inner = (Tensor() for _ in range(6))
    window = {"strideH": 1, "strideW": 1}
    options = {"ksize": [1, 2, 1, 1, 1], "strides": [1] * 5, "padding": "SAME"}
    main = graph(
        op("CONV_2D", [x, weights, [1, 2]], q, **window),
        op("AVERAGE_POOL_2D", [q], pooled, filterHeight=2, filterWidth=2, **window),
        op("DEQUANTIZE", [pooled], real),
        op("RESHAPE", [real, [1, 2, 2, 4, 2]], cube),
        op("MaxPool3D", [cube], largest, custom=bytes(flexbuffers.Dumps(options))),
        op("STRIDED_SLICE", [largest, [0, 1], [1, 2], [1, 1]], cut, shrinkAxisMask=3),
        op("IF", [[True], cut], chosen, thenSubgraphIndex=1, elseSubgraphIndex=1),
        op("GATHER", [chosen, [1, 0, 1]], Tensor(), axis=1),
        signature="main",
    )
    return model(main, graph(op("SOFTMAX", [inner], Tensor(), beta=1), inputs=[inner])), [x.example]


def test_a_truncated_file_is_refused():
    content, feed = varied()
    assert run(content, feed)[0].shape == (2, 3, 2)
    # The last bytes may be padding.
    for size in range(len(content) - 4):
        refused(content[:size], "empty|damaged|model")


def test_a_damaged_file_gives_an_error_or_a_result(doubts):
    content, feed = varied()
    random, results = np.random.default_rng(0), 0
    for _ in range(3000):
        damaged = bytearray(content)
        for position in random.integers(len(content), size=random.integers(1, 4)):
            damaged[position] = random.choice([0, 1, 2, 3, 127, 128, 255, random.integers(256)])
        with contextlib.suppress(falconet.Error):
            falconet.Session(bytes(damaged)).run(feed)
            results += 1
    assert 100 < results < 2900
    doubts.take()  # A damaged version number is rightly noticed.


ODDS = [0.01, 0.03, 0.08, 0.23, 0.35, 0.2, 0.06, 0.04]


def random_operator(name, random):
    """Its inputs, outputs and options are mostly small, and seldom what it needs."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def numbers(*shape):
        return random.choice([-(2**31), -2, -1, 0, 1, 2, 3, 4], shape, p=ODDS)

    usual = pick(np.float32, np.float32, np.int8, np.int32, bool, np.complex64)
    rank = random.integers(6)

    def tensor(make, first=False):
        dtype = usual if first else pick(usual, np.int32, np.int32, np.int64)
        shape = [pick(0, *[1, 2] * 6, 3) for _ in range(rank if first else pick(rank, 0, 1, 2))]
        shape = shape if first else pick(shape, shape, [rank], [rank, 2])
        return make(numbers(*shape).astype(dtype), 0.5 if dtype is np.int8 else None)

    inputs = [tensor(pick(fed, constant), i == 0) for i in range(pick(1, 2, 2, 3, 3, 4, 5))]
    outputs = [like(tensor(fed, pick(True, True, False))) for _ in range(pick(1, 1, 1, 2))]
    defaults = vars(table(options_kind(name))) if options_kind(name) else {}
    options = {
        key: int(numbers()) if key.endswith(("xis", "Dim", "Dims", "Mask")) else pick(0, 1, 1, 2)
        for key, default in defaults.items()
        if default is not None
    }
    options |= {key: pick(False, True) for key in defaults if isinstance(defaults[key], bool)}
    return graph(op(name, inputs, outputs, **options))


def test_any_operator_on_any_tensors_gives_an_error_or_one_result():
    random, results = np.random.default_rng(0), 0
    for name in [name for name in BUILTINS if not LACKING.fullmatch(name)] * 20:
        main = random_operator(name, random)
        content, feed = model(main), [x.example for x in main.inputs]
        try:
            expected = run(content, feed, "reference")
        except falconet.Error:
            continue
        assert_same(run(content, feed), expected, steps=1)
        results += 1
    assert results > 300
