"""The signatures of one TFLite file, which share weights and, within a session, variables."""

import ctypes
import gc
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from tflite_graphs import (
    BACKENDS,
    Peer,
    Tensor,
    assert_same,
    fed,
    floats,
    graph,
    model,
    model_table,
    op,
    open_session,
    packed,
    schema,
    table,
    variable,
)

import falconet
from falconet.compat.litert import Interpreter


def handle(name):
    resource = Tensor(fields={"type": schema.TensorType.RESOURCE})
    return resource, op("VAR_HANDLE", [], resource, container="", sharedName=name)


def assigning(name, value):
    resource, opening = handle(name)
    return [opening, op("ASSIGN_VARIABLE", [resource, value])]


def reading(name, result):
    resource, opening = handle(name)
    return [opening, op("READ_VARIABLE", [resource], result)]


def once(subgraph):
    return op("CALL_ONCE", [], initSubgraphIndex=subgraph)


def vector(name=None):
    return Tensor(shape=(3,), name=name)


def regression():
    """`infer` gives w * x. `train` moves w, which starts as ones, towards y / x."""
    x, w = fed(floats(3), name="x"), vector()
    infer = graph(once(2), *reading("w", w), op("MUL", [w, x], vector("y")), signature="infer")
    x, y = fed(floats(3), name="x"), fed(floats(3), name="y")
    w, guess, error, gradient, step, new = (vector(n) for n in ("w", "g", "error", "d", "s", "n"))
    train = graph(
        once(2),
        *reading("w", w),
        op("MUL", [w, x], guess),
        op("SUB", [guess, y], error),
        op("MUL", [error, x], gradient),
        op("MUL", [gradient, np.float32([0.25])], step),
        op("SUB", [w, step], new),
        *assigning("w", new),
        outputs=[error],
        signature="train",
    )
    return model(infer, train, graph(*assigning("w", np.ones(3, np.float32))))


def language_model():
    """`prefill` sets a cache that has no initial value, and `decode` adds a row and sums it."""
    token, past = fed(floats(1, 3), name="token"), Tensor(shape=(4, 3))
    position, present = fed([0, 0], name="position"), Tensor(shape=(4, 3))
    decode = graph(
        *reading("cache", past),
        op("DYNAMIC_UPDATE_SLICE", [past, token, position], present),
        *assigning("cache", present),
        op("SUM", [present, [0]], vector("total")),
        signature="decode",
    )
    prompt, padded = fed(floats(2, 3), name="prompt"), Tensor(shape=(4, 3), name="cache")
    prefill = graph(
        op("PAD", [prompt, [[0, 2], [0, 0]]], padded),
        *assigning("cache", padded),
        outputs=[padded],
        signature="prefill",
    )
    return model(decode, prefill)


def counters():
    """Each signature adds its input to a variable, and has an initialiser of its own."""

    def counter(key, name, initialiser):
        old, new = vector(), vector("sum")
        add = op("ADD", [old, fed(floats(3), name="x")], new)
        operators = [once(initialiser), *reading(name, old), add, *assigning(name, new)]
        return graph(*operators, outputs=[new], signature=key)

    starts = [graph(*assigning(name, floats(3, seed=i))) for i, name in enumerate("aba")]
    return model(counter("a", "a", 3), counter("b", "b", 4), counter("restart", "a", 5), *starts)


def recurrent():
    """Two RNNs, whose variable tensors have the same name and index but are distinct."""

    def rnn(key):
        inputs = [fed(floats(1, 3), name="x"), floats(3, 3), floats(3, 3, seed=1), floats(3)]
        state, y = variable(np.float32, (1, 3)), Tensor(shape=(1, 3), name="y")
        return graph(op("RNN", [*inputs, state], y, fusedActivationFunction=4), signature=key)

    return model(rnn("a"), rnn("b"))


X, Y = floats(3, seed=1), floats(3, seed=2)
INFER, TRAIN = ("infer", {"X": X}), ("train", {"X": X, "Y": Y})
PREFILL = ("prefill", {"PROMPT": floats(2, 3)})
DECODES = [
    ("decode", {"TOKEN": floats(1, 3, seed=i), "POSITION": np.int32([i, 0])}) for i in (2, 3)
]
SCRIPTS = {
    regression: [TRAIN, INFER, TRAIN, TRAIN, INFER],
    language_model: [PREFILL, *DECODES, PREFILL, DECODES[1]],
    counters: [(key, {"X": X}) for key in ("a", "b", "a", "b", "restart", "a", "restart", "b")],
    recurrent: [(key, {"X": X[None]}) for key in "aabab"],
}


def through_runners(interpreter, calls):
    interpreter.allocate_tensors()
    return [y for key, x in calls for y in interpreter.get_signature_runner(key)(**x).values()]


def through_session(session, calls):
    return [y for key, x in calls for y in session.signature(key).run(x).values()]


def expected(content, calls):
    return through_runners(Peer(content).interpreter, calls)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("make", SCRIPTS)
def test_a_session_shares_variables_as_litert_does_until_it_is_reset(make, backend):
    content, calls = make(), SCRIPTS[make]
    session = open_session(content, backend=backend)
    assert_same(through_session(session, calls), expected(content, calls))
    session.signature(calls[0][0]).reset()
    assert_same(through_session(session, calls), expected(content, calls))


@pytest.mark.parametrize("make", SCRIPTS)
def test_the_stand_in_shares_variables_as_litert_does(make):
    content, calls = make(), SCRIPTS[make]
    ours, theirs = Interpreter(model_content=content), Peer(content).interpreter
    assert_same(through_runners(ours, calls), through_runners(theirs, calls))


def test_the_stand_in_keeps_resource_variables_when_variable_tensors_are_reset():
    results = []
    for interpreter in (Interpreter(model_content=regression()), Peer(regression()).interpreter):
        through_runners(interpreter, [TRAIN, INFER])
        interpreter.reset_all_variables()
        results.append(through_runners(interpreter, [INFER]))
    assert_same(*results)


@pytest.mark.parametrize("default", ["infer", "train"])
def test_any_signature_may_be_the_default_and_sessions_keep_their_own_variables(default):
    shared, calls = falconet.Model(regression(), signature=default), SCRIPTS[regression]
    sessions = [falconet.Session(shared), falconet.Session(shared)]
    assert shared.signature == default
    for session in sessions:
        assert_same(through_session(session, calls), expected(regression(), calls))


def test_a_signature_describes_itself_and_outlives_its_session():
    train = falconet.Session(regression(), threads=1).signature("train")
    gc.collect()
    assert [info.name for info in (*train.inputs, *train.outputs)] == ["X", "Y", "ERROR"]
    assert (train.model.signature, train.threads) == ("train", 1)
    assert_same([train.run({"x": X, "y": Y})["ERROR"]], [X - Y])
    assert_same(through_session(train, [INFER]), expected(regression(), [TRAIN, INFER])[1:])


def test_preparing_profiling_and_failing_leave_the_variables_alone():
    session = falconet.Session(regression())
    train = session.signature("train")
    train.run([X, Y])
    session.prepare()
    train.prepare()
    train.profile([X, Y], runs=2)
    with pytest.raises(falconet.Error, match="'Y' has the shape"):
        train.run([X, Y[:2]])
    assert_same(session.run([X]).values(), expected(regression(), [TRAIN, INFER])[1:])


def test_runs_of_different_signatures_are_serialised():
    session, one = falconet.Session(counters(), threads=1), np.ones(3, np.float32)
    start = session.signature("restart").run([0 * one])["SUM"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: session.signature(key).run([one]), ["a", "restart"] * 200))
    assert_same([session.run([0 * one])["SUM"]], [start + 400])


def test_cancelling_the_session_ends_a_run_of_another_signature():
    x, flag = vector(), Tensor(bool, (1,))
    condition = graph(op("EQUAL", [[1], [1]], flag), inputs=[vector()])
    body = graph(op("NEG", [x], vector()), inputs=[x])
    endless = op("WHILE", [fed(X)], vector(), condSubgraphIndex=2, bodySubgraphIndex=3)
    first = graph(op("NEG", [fed(X)], vector()), signature="negate")
    content = model(first, graph(endless, signature="endless"), condition, body)
    session = falconet.Session(falconet.Model(content, limits=falconet.Limits(iterations=2**40)))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.signature("endless").run, [X])
        while wait([running], timeout=0.01).not_done:
            session.cancel()
    assert running.exception().kind == "cancelled"


def test_sessions_that_are_pickled_together_share_fresh_variables():
    session = falconet.Session(regression())
    session.signature("train").run([X, Y])
    train, infer = pickle.loads(pickle.dumps((session.signature("train"), session)))
    results = [*train.run([X, Y]).values(), *infer.run([X]).values()]
    assert_same(results, expected(regression(), [TRAIN, INFER]))
    assert pickle.loads(pickle.dumps(train.model)).inputs == train.inputs


def test_added_outputs_and_tied_inputs_belong_to_the_default():
    added = falconet.Model(regression(), signature="train").with_outputs("w")
    session = falconet.Session(added, state={"Y": "w"})
    assert_same(session.run([X]).values(), [X, np.ones(3, np.float32)])
    w = 1 - 0.25 * X * X
    assert_same(session.signature("infer").run([X]).values(), [w * X])
    assert_same(session.run([X]).values(), [w * X - 1, w])


def test_verify_takes_the_model_of_a_signature():
    train = falconet.Session(regression()).signature("train")
    assert falconet.verify(train.model, [X, Y]).findings == []


def test_a_trainer_takes_one_of_several_signatures():
    inputs = [fed(floats(1, 3)), floats(2, 3, seed=1), floats(2)]
    dense = graph(op("FULLY_CONNECTED", inputs, Tensor(shape=(1, 2))), signature="dense")
    start = graph(*assigning("w", X))
    other = graph(once(2), *reading("w", vector()), signature="read")
    opened = falconet.Model(model(other, dense, start), signature="dense")
    predicted = falconet.Trainer(opened).predict(X[None])
    assert_same([predicted], [X[None] @ floats(2, 3, seed=1).T + floats(2)])


def with_a_second_signature(operator):
    first = graph(op("NEG", [fed(X, name="x")], vector("y")), signature="negate")
    return model_table(first, graph(operator, signature="other"))


def test_a_signature_that_is_unsupported_stops_no_other():
    root = with_a_second_signature(op("Mystery", [fed(X)], vector()))
    session = falconet.Session(packed(root))
    for _ in range(2):
        with pytest.raises(falconet.Error, match="Mystery") as caught:
            session.signature("other")
        assert caught.value.kind == "unsupported"
    assert_same(session.run([X]).values(), [-X])


def test_a_signature_that_is_damaged_stops_no_other():
    root = with_a_second_signature(op("ADD", [fed(X), variable(np.float32, (3,))], vector()))
    root.subgraphs[1].tensors[1].buffer = 99
    session = falconet.Session(packed(root))
    with pytest.raises(falconet.Error, match="damaged: it refers to buffer 99"):
        session.signature("other")
    assert_same(session.run([X]).values(), [-X])


def test_an_unknown_signature_is_refused():
    with pytest.raises(falconet.Error, match="no signature 'fit'. It has infer, train"):
        falconet.Session(regression()).signature("fit")
    with pytest.raises(falconet.Error, match="only a TFLite model has signatures"):
        falconet.Session(falconet.make_mlp([2, 2])).signature("fit")


def test_a_variable_that_no_signature_has_assigned_is_an_error_of_the_run():
    with pytest.raises(falconet.Error, match="read before anything is assigned"):
        falconet.Session(language_model()).run(DECODES[0][1])


@pytest.mark.parametrize("in_blocks", [False, True])
def test_a_weight_is_stored_and_packed_once(in_blocks):
    size = 1024
    stored = np.random.default_rng(0).integers(-8, 8, (size, size)).astype(np.int8)
    weights, x = stored if in_blocks else stored.astype(np.float32), floats(2, size)
    scales = np.full((size, size // 32), 0.5, np.float16)

    def dense(key):
        layer = op("FULLY_CONNECTED", [fed(x), weights], Tensor(shape=x.shape))
        return graph(op("NEG", [scales], Tensor(np.float16)), layer, signature=key)

    root = model_table(*map(dense, "abcdefgh"))
    del root.buffers[3:]
    for subgraph in root.subgraphs:
        del subgraph.operators[0]
        subgraph.tensors[1].buffer, subgraph.tensors[3].buffer = 1, 2
        if in_blocks:
            blocks = table("BlockwiseQuantization", scales=1, zeroPoints=-1, blockSize=32)
            subgraph.tensors[3].quantization = table(
                "QuantizationParameters", detailsType=2, details=blocks
            )
    opened = falconet.Model(packed(root), resizable=True, limits=falconet.Limits(memory=256 << 20))
    session, used = falconet.Session(opened, threads=1, fast_math=False), []
    for key in "abcdefgh":
        product = session.signature(key).run([x]).values()
        assert_same(product, [x @ stored.T * (0.5 if in_blocks else 1)], atol=1e-3)
        # The error of a session that asks for too much tells what the model's sessions hold.
        with pytest.raises(falconet.Error, match="out of memory") as caught:
            falconet.Session(opened, threads=1).prepare([(1 << 20, size)])
        used.append(float(re.search(r"with ([\d.]+) of", str(caught.value))[1]))
    assert used[-1] - used[0] < stored.nbytes / 2**20


def test_c_runs_two_signatures_on_the_same_variables():
    class CTensor(ctypes.Structure):
        _fields_ = (
            ("dtype", ctypes.c_int32),
            ("rank", ctypes.c_int32),
            ("shape", ctypes.POINTER(ctypes.c_int64)),
            ("data", ctypes.c_void_p),
            ("byte_size", ctypes.c_size_t),
        )

    def run(session, *inputs):
        result, shape = np.empty(3, np.float32), (ctypes.c_int64 * 1)(3)
        given, taken = (
            (CTensor * len(arrays))(*(CTensor(0, 1, shape, x.ctypes.data, 12) for x in arrays))
            for arrays in (inputs, [result])
        )
        assert library.falconet_session_run(session, given, size(len(given)), taken, size(1)) == 0
        return result

    build = Path(os.environ.get("FALCONET_BUILD", Path(__file__).parents[2] / "build"))
    library, size = ctypes.CDLL(str(build / "lib" / "libfalconet.so")), ctypes.c_size_t
    content, (opened, infer, train) = regression(), (ctypes.c_void_p() for _ in range(3))
    out = ctypes.byref
    assert library.falconet_model_from_bytes(content, size(len(content)), None, out(opened)) == 0
    assert library.falconet_session_create(opened, None, out(infer)) == 0
    library.falconet_model_free(opened)
    for name in (b"fit", None):
        assert library.falconet_session_signature(infer, name, out(train)) != 0
    assert library.falconet_session_signature(infer, b"train", out(train)) == 0
    results = [run(train, X, Y), run(infer, X)]
    library.falconet_session_free(infer)
    results.append(run(train, X, Y))
    library.falconet_session_free(train)
    assert_same(results, expected(content, [TRAIN, INFER, TRAIN]))
