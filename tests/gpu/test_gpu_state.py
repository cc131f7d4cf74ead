"""States that stay on a GPU, beside the same models on the CPU."""

import sys
import threading

import numpy as np
import pytest
from gpu_rig import ROOT, SHARED, each_gpu, needs_shared, then_reference
from onnx import parser

import falconet

sys.path.append(str(ROOT / "tests" / "runtime"))
from test_tied_caches import DEPTH, HEADS, MODELS, ROOM, TIES, ByHand, parsed, started


def on(gpu):
    """Leaves out `cpu`, which would take over models that are as small as these."""
    return {"backend": then_reference(gpu), "fallback": False}


def gpu_steps(session, feed):
    return [it for it in session.profile(feed, runs=2).steps if it.backend != "reference"]


@each_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_cache_grows_and_earlier_outputs_stay_right(gpu, name):
    tied, by_hand = started(name, **on(gpu))
    steps = [by_hand.step(tied, tokens) for tokens in [1, 1, 9, 1, 1, 18, 1]]
    by_hand.check(tied)
    compiled = tied.planning.compiled
    for _ in range(3):
        by_hand.step(tied)
    assert tied.planning.compiled == compiled
    tied.reset()
    ByHand(tied.model, 3).step(tied, 20)
    del tied
    for found, expected in steps:
        for output in TIES.values():
            np.testing.assert_array_equal(found[output], expected[output])


@each_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_token_is_written_on_the_device_in_one_partition(gpu, name):
    tied, by_hand = started(name, **on(gpu))
    by_hand.step(tied, 30)
    steps = gpu_steps(tied, by_hand.inputs(1))
    by_hand.check(tied)
    assert sum(step.kernel in ("Append", "Overwrite") for step in steps) == 2
    transfers = [step for step in steps if step.kernel.startswith("transfers")]
    # Arithmetic on int64 positions may come first, but all else is in the last partition.
    earlier = steps[: steps.index(transfers[-1])]
    assert [it.kernel for it in earlier if it.flops or it.kernel in ("Append", "Overwrite")] == []
    assert sum(step.bytes for step in transfers) < 2 * HEADS * by_hand.length * DEPTH * 4 / 2


@each_gpu
@pytest.mark.parametrize("name", ["concat", "branch", "attention"])
def test_attention_reads_a_growing_cache_where_it_lies(gpu, name):
    tied, by_hand = started(name, **on(gpu))
    by_hand.step(tied, 30)
    size = 2 * HEADS * by_hand.length * DEPTH * 4
    steps = gpu_steps(tied, by_hand.inputs(1))
    assert [step.kernel for step in steps if step.bytes > size / 2 and not step.flops] == []


@each_gpu
@pytest.mark.parametrize(("batch", "depth"), [(1, 8), (2, 8), (2, 3)])
def test_attention_reads_a_cache_whose_heads_follow_its_rows(gpu, batch, depth):
    rows, past = (f"float[{batch}, {count}, 2, {depth}]" for count in "np")
    model = parsed(
        f"""g ({rows} q, {rows} k, {rows} v, {past} past_k, {past} past_v)
            => (float[] y, float[] present_k, float[] present_v) {{
                present_k = Concat<axis = 1>(past_k, k)  present_v = Concat<axis = 1>(past_v, v)
                queries = Transpose<perm = [0, 2, 1, 3]>(q)
                keys = Transpose<perm = [0, 2, 3, 1]>(present_k)
                values = Transpose<perm = [0, 2, 1, 3]>(present_v)
                scores = MatMul(queries, keys)  weights = Softmax(scores)
                y = MatMul(weights, values)
            }}"""
    )
    cpu = falconet.Session(model, state=TIES)
    device = falconet.Session(model, state=TIES, backend=gpu, fallback=False)
    random = np.random.default_rng(0)
    for tokens in (3, 1, 1, 11, 1, 2):
        feed = list(random.standard_normal((3, batch, tokens, 2, depth), "f4"))
        np.testing.assert_allclose(device.run(feed)["y"], cpu.run(feed)["y"], atol=1e-5)
    assert [it.kernel for it in gpu_steps(device, feed)].count("Append") == 2


@each_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_failed_run_leaves_the_cache_as_it_was(gpu, name):
    tied, by_hand = started(name, **on(gpu))
    by_hand.step(tied)
    for tokens in (1, 20):
        with pytest.raises(falconet.Error, match="999"):
            tied.run(by_hand.inputs(tokens) | {"pick": np.int64([999])})
        by_hand.check(tied)
    by_hand.step(tied)


@each_gpu
@pytest.mark.parametrize("name", ["concat", "group_query"])
def test_truncating_spares_the_outputs_of_earlier_runs(gpu, name):
    tied, by_hand = started(name, **on(gpu))
    for length in (17, 4, 0):
        found, expected = by_hand.step(tied, 30)
        tied.truncate_state(length)
        by_hand.truncate(length)
        by_hand.check(tied)
        by_hand.step(tied, 2)
        np.testing.assert_array_equal(found["present_k"], expected["present_k"])


@each_gpu
@pytest.mark.parametrize("name", ["concat", "scatter"])
def test_state_is_copied_within_a_device_and_to_and_from_the_cpu(gpu, name):
    tied, by_hand = started(name, **on(gpu))
    by_hand.step(tied)
    beside, back, assigned = (falconet.Session(tied.model, state=TIES, **on(gpu)) for _ in range(3))
    host = falconet.Session(tied.model, state=TIES)
    beside.copy_state_from(tied)
    host.copy_state_from(tied)
    back.copy_state_from(host)
    for state in TIES:
        assigned.set_state(state, tied.get_state(state))
    fork = by_hand.caches, by_hand.length
    forks = []
    for session in (beside, tied, host, back, assigned):
        by_hand.caches, by_hand.length = fork
        by_hand.step(session)
        forks.append((session, by_hand.caches))
    for session, by_hand.caches in forks:
        by_hand.check(session)


@each_gpu
def test_a_cache_moves_to_the_device_when_the_work_is_worth_it(gpu):
    tied, by_hand = started("group_query", backend=gpu)
    backends = []
    for tokens in (1, 200, 1, 200):
        steps = tied.profile(by_hand.inputs(tokens), runs=1).steps
        backends.append({it.backend for it in steps if it.kernel.startswith("Append")} == {"cpu"})
        by_hand.step(tied, tokens)
        by_hand.check(tied)
    assert backends[:2] == [True, False]


@each_gpu
def test_sequences_of_unequal_lengths_fall_back_to_copying(gpu, caplog):
    tied, by_hand = started("group_query", **on(gpu))
    for last in ([5, 5], [6, 3], [7, 4]):
        by_hand.step(tied, last=np.int32(last))
        by_hand.check(tied)
    assert caplog.text.count("each run copies the cache") == 1


@each_gpu
def test_prepare_and_a_bad_position_leave_overwritten_rows_as_they_were(gpu):
    tied, by_hand = started("scatter", **on(gpu))
    by_hand.step(tied)
    tied.prepare(by_hand.inputs(2) | {"at": np.int64([0, 1])})
    with pytest.raises(falconet.Error):
        tied.run(by_hand.inputs(2) | {"at": np.int64([0, ROOM])})
    by_hand.check(tied)


@each_gpu
@pytest.mark.parametrize(
    ("kind", "dtype"), [("int8", "i1"), ("float16", "f2"), ("float", "f4"), ("int64", "i8")]
)
def test_rows_of_any_width_are_overwritten_in_order_and_put_back(gpu, kind, dtype):
    model = parsed(
        f"""g ({kind}[7, 3] old, int64[5, 1] at, {kind}[5, 3] rows, int64[1] pick)
            => ({kind}[7, 3] new, {kind}[1, 3] y)
            {{ new = ScatterND(old, at, rows)  y = Gather(new, pick) }}"""
    )
    sessions = [falconet.Session(model, state={"old": "new"}, **it) for it in ({}, on(gpu))]
    random = np.random.default_rng(0)
    for turn in range(6):
        feed = [random.integers(-7, 7, (5, 1)), random.integers(-99, 99, (5, 3)).astype(dtype)]
        for session in sessions:
            if turn % 2 == 0:
                session.run([*feed, np.int64([0])])
                continue
            with pytest.raises(falconet.Error, match="index 7"):
                session.run([*feed, np.int64([7])])
        np.testing.assert_array_equal(*(it.get_state("old") for it in sessions))
    assert "Overwrite" in [it.kernel for it in gpu_steps(sessions[1], [*feed, np.int64([0])])]


@each_gpu
def test_states_that_the_cpu_also_reads_and_writes_are_right(gpu):
    model = parsed(
        """g (float[2, 3] x, float[2, 3] a, float[2, 3] b, float[2, 3] c)
           => (float[2, 3] a2, float[2, 3] again, float[2, 3] b2, float[2, 3] c2, float[2, 3] y) {
               axis = Constant<value_int = 1>()
               a2 = Add(a, x)  again = Identity(a2)  c2 = Identity(c)
               sums = CumSum(a2, axis)  mixed = Mul(sums, c)  both = Add(mixed, b)
               b2 = CumSum(both, axis)  old = CumSum(a, axis)  y = Sub(old, a2)
           }"""
    )
    ties = {"a": "a2", "b": "b2", "c": "c2"}
    sessions = [falconet.Session(model, state=ties, **it) for it in ({}, on(gpu))]
    random = np.random.default_rng(0)
    for turn in range(5):
        x = random.integers(-3, 4, (2, 3)).astype("f4")
        for session in sessions if turn % 2 == 0 else []:
            session.set_state("c", x + 1)
        expected, found = (session.run([x]) for session in sessions)
        for name in expected:
            np.testing.assert_array_equal(found[name], expected[name])


@each_gpu
def test_a_state_passes_through_a_loop_and_a_cancelled_run_leaves_it(gpu):
    model = parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
           g (int64 trips, float[4] total) => (float[4] next, float[?, 4] seen) {
               one = Constant<value_float = 1.0>()  first = Add(total, one)
               next, seen = Loop(trips, , first) <body = step (int64 i, bool go, float[4] sum)
                   => (bool on, float[4] more, float[4] row) {
                   half = Constant<value_float = 0.5>()
                   on = Identity(go)  more = Add(sum, half)  row = Neg(sum)
               }>
           }"""
    ).SerializeToString()
    session = falconet.Session(model, state={"total": "next"}, **on(gpu))
    assert session.run([np.int64(2)])["seen"][:, 0].tolist() == [-1, -1.5]
    timer = threading.Timer(0.3, session.cancel)
    timer.start()
    with pytest.raises(falconet.Error) as stopped:
        session.run([np.int64(10**6)])
    timer.join()
    assert stopped.value.kind == "cancelled"
    assert session.get_state("total").tolist() == [2] * 4
    assert session.run([np.int64(4)])["next"].tolist() == [5] * 4


@each_gpu
@needs_shared
def test_a_wake_word_model_keeps_its_variables_on_the_device(gpu):
    model = falconet.Model(SHARED / "models" / "microwakeword_okay_nabu_int8.tflite")
    cpu, device = falconet.Session(model), falconet.Session(model, backend=gpu, fallback=False)
    [info] = model.inputs
    for frame in np.random.default_rng(0).integers(-128, 0, (6, *info.shape), np.int8):
        cpu.run([frame])
        device.run([frame])
    for name in cpu.state_names:
        np.testing.assert_array_equal(device.get_state(name), cpu.get_state(name))
    [transfers] = [it for it in gpu_steps(device, [frame]) if it.kernel.startswith("transfers")]
    assert transfers.bytes == frame.nbytes + 1
