"""Decoders with tied caches, beside the same models with their outputs fed back by hand."""

import pickle

import numpy as np
import pytest
from onnx import numpy_helper, parser

import falconet

HEADS, DEPTH, ROOM = 2, 64, 48
TIES = {"past_k": "present_k", "past_v": "present_v"}


def parsed(text, **weights):
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>{text}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return falconet.Model(model.SerializeToString())


def shape(batch, rows):
    return f"float[{batch}, {HEADS}, {rows}, {DEPTH}]"


def decoder(body, more_inputs="", batch="b", past="p", present="t", tokens=None):
    """The lookup at the end fails for a bad `pick`, after the caches have been updated."""
    tokens = tokens or shape(batch, "?")
    return parsed(
        f"""g ({tokens} q, {tokens} k, {tokens} v, int64[1] pick {more_inputs},
               {shape(batch, past)} past_k, {shape(batch, past)} past_v)
           => (float[] y, {shape(batch, present)} present_k, {shape(batch, present)} present_v)
           {{ {body}  y = Gather<axis = -1>(attended, pick) }}"""
    )


CONCAT = """present_k = Concat<axis = 2>(past_k, k)  present_v = Concat<axis = 2>(past_v, v)
            attended = Attention(q, present_k, present_v, mask)"""
MASK = ", float[1, 1, 1, ?] mask"


def group_query(**sizes):
    return decoder(
        f"""size = Shape<start = 3>(mask)  total = Cast<to = 6>(size)
            attended, present_k, present_v = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {HEADS}>
                (q, k, v, past_k, past_v, last, total)""",
        MASK + ", int32[b] last",
        tokens=f"float[b, ?, {HEADS * DEPTH}]",
        **sizes,
    )


MODELS = {
    "concat": lambda: decoder(CONCAT, MASK),
    "unnamed": lambda: decoder(CONCAT, MASK, "?", "?", "?"),
    "branch": lambda: decoder(
        """zero = Constant<value_ints = [0]>()  is_sane = Greater(pick, zero)
            attended, present_k, present_v = If(is_sane) <
                then_branch = appends () => (float[] inner, float[] keys, float[] values) {
                    keys = Concat<axis = 2>(past_k, k)  values = Concat<axis = 2>(past_v, v)
                    inner = Attention(q, keys, values, mask)
                },
                else_branch = keeps () => (float[] a, float[] b, float[] c) {
                    a = Identity(q)  b = Identity(past_k)  c = Identity(past_v)
                }>""",
        MASK,
    ),
    "attention": lambda: decoder(
        "attended, present_k, present_v = Attention<is_causal = 1>(q, k, v, , past_k, past_v)"
    ),
    "scatter": lambda: decoder(
        """present_k = TensorScatter(past_k, k, at)  present_v = TensorScatter(past_v, v, at)
           attended = Attention(q, present_k, present_v, , , , lengths)""",
        ", int64[b] at, int64[b] lengths",
        past=ROOM,
        present=ROOM,
    ),
    "group_query": group_query,
    "fixed_group_query": lambda: group_query(past=ROOM, present=ROOM),
}


class ByHand:
    """Makes each step's inputs, and computes its outputs on `reference` with nothing tied."""

    def __init__(self, model, batch=2):
        self.session = falconet.Session(model, backend="reference")
        self.infos = {info.name: info for info in model.inputs}
        rows = max(self.infos["past_k"].shape[2], 0)
        self.caches = {name: np.zeros((batch, HEADS, rows, DEPTH), "f4") for name in TIES}
        self.batch, self.length, self.random = batch, 0, np.random.default_rng(0)

    def inputs(self, tokens):
        total, is_merged = self.length + tokens, len(self.infos["q"].shape) == 3
        rows = (tokens, HEADS * DEPTH) if is_merged else (HEADS, tokens, DEPTH)
        feed = {name: self.random.standard_normal((self.batch, *rows), "f4") for name in "qkv"}
        feed |= {
            "pick": np.int64([3]),
            "mask": self.random.standard_normal((1, 1, 1, total), "f4"),
            "at": np.int64([self.length] * self.batch),
            "lengths": np.int64([total] * self.batch),
            "last": np.int32([total - 1] * self.batch),
        }
        return {name: x for name, x in feed.items() if name in self.infos}

    def step(self, tied, tokens=1, **changes):
        feed = self.inputs(tokens) | changes
        expected, found = self.session.run(feed | self.caches), tied.run(feed)
        np.testing.assert_allclose(found["y"], expected["y"], atol=1e-5)
        self.caches = {past: expected[present] for past, present in TIES.items()}
        self.length += tokens
        return found, expected

    def check(self, tied):
        for name, expected in self.caches.items():
            np.testing.assert_array_equal(tied.get_state(name), expected)

    def truncate(self, length):
        self.length = length
        self.caches = {name: x[:, :, :length] for name, x in self.caches.items()}


def started(name, batch=2, **options):
    model = MODELS[name]()
    tied, by_hand = falconet.Session(model, state=TIES, **options), ByHand(model, batch)
    by_hand.step(tied, 5)
    return tied, by_hand


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("backend", "batch"), [("cpu", 1), ("cpu", 2), ("reference", 2)])
def test_outputs_are_right_however_late_they_are_read(name, backend, batch):
    tied, by_hand = started(name, batch, backend=backend)
    steps = [by_hand.step(tied, tokens) for tokens in [1] * 14 + [3, 12, 1, 1]]
    by_hand.check(tied)
    compiled = tied.planning.compiled
    for _ in range(5):
        by_hand.step(tied)
    assert tied.planning.compiled == compiled
    tied.reset()
    ByHand(tied.model, 3).step(tied, 20)
    del tied
    for found, expected in steps:
        for output in TIES.values():
            np.testing.assert_array_equal(found[output], expected[output])


@pytest.mark.parametrize("name", MODELS)
def test_a_token_writes_only_its_own_rows(name):
    tied, by_hand = started(name)
    by_hand.step(tied, 30)
    steps = tied.profile(by_hand.inputs(1), runs=2).steps
    by_hand.check(tied)
    size = 2 * HEADS * by_hand.length * DEPTH * 4
    assert [step.kernel for step in steps if step.bytes > size / 2 and not step.flops] == []
    assert sum(step.kernel.startswith(("Append", "Overwrite")) for step in steps) == 2


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("tokens", [1, 20])
def test_a_failed_run_leaves_the_cache_as_it_was(name, tokens):
    tied, by_hand = started(name)
    by_hand.step(tied)
    with pytest.raises(falconet.Error, match="999"):
        tied.run(by_hand.inputs(tokens) | {"pick": np.int64([999])})
    by_hand.check(tied)
    by_hand.step(tied)


def test_prepare_and_a_bad_position_leave_overwritten_rows_as_they_were():
    tied, by_hand = started("scatter")
    by_hand.step(tied)
    tied.prepare(by_hand.inputs(2) | {"at": np.int64([0, 1])})
    with pytest.raises(falconet.Error):
        tied.run(by_hand.inputs(2) | {"at": np.int64([0, ROOM])})
    by_hand.check(tied)


@pytest.mark.parametrize("name", ["concat", "unnamed", "attention", "group_query"])
def test_truncating_spares_the_outputs_of_earlier_runs(name):
    tied, by_hand = started(name)
    for length in (4, 2, 0):
        found, expected = by_hand.step(tied, 7)
        tied.truncate_state(length)
        by_hand.truncate(length)
        by_hand.check(tied)
        by_hand.step(tied, 2)
        np.testing.assert_array_equal(found["present_k"], expected["present_k"])
    for length in (3, -1):
        with pytest.raises(falconet.Error, match="holds 2 rows"):
            tied.truncate_state(length)


@pytest.mark.parametrize("name", MODELS)
def test_state_is_copied_and_set(name):
    tied, by_hand = started(name)
    by_hand.step(tied)
    copied, assigned = (falconet.Session(tied.model, state=TIES) for _ in range(2))
    copied.copy_state_from(tied)
    assert assigned.state_names == list(TIES)
    for state in TIES:
        assigned.set_state(state, tied.get_state(state))
    fork = by_hand.caches, by_hand.length
    for session in (copied, tied, assigned):
        by_hand.caches, by_hand.length = fork
        by_hand.step(session)
        by_hand.check(session)


def test_bad_state_is_refused():
    tied, by_hand = started("concat")
    good = tied.get_state("past_k")
    for name, value, message in [
        ("past", good, "no state named 'past'"),
        ("past_k", good.astype("f8"), "float64"),
        ("past_k", good[..., :5], "has the shape"),
    ]:
        with pytest.raises(falconet.Error, match=message):
            tied.set_state(name, value)
    for other in (falconet.Session(tied.model), started("concat")[0]):
        with pytest.raises(falconet.Error, match="one Model"):
            tied.copy_state_from(other)
    by_hand.check(tied)


def test_sequences_of_unequal_lengths_fall_back_to_copying(caplog):
    tied, by_hand = started("group_query")
    for last in ([5, 5], [6, 3], [7, 4]):
        by_hand.step(tied, last=np.int32(last))
        by_hand.check(tied)
    assert caplog.text.count("each run copies the cache") == 1


def test_the_results_behave_as_a_dict_of_writable_arrays():
    tied, by_hand = started("concat")
    readers = [
        dict,
        lambda it: {**it},
        lambda it: it | {},
        lambda it: {} | it,
        lambda it: it.copy(),
        lambda it: dict(it.items()),
        lambda it: dict(zip(it, it.values(), strict=True)),
        lambda it: {name: it.get(name) for name in it},
        lambda it: {name: it.pop(name) for name in list(it)},
        lambda it: pickle.loads(pickle.dumps(it)),
    ]
    for read in readers:
        found, expected = by_hand.step(tied)
        present = read(found)["present_v"]
        np.testing.assert_array_equal(present, expected["present_v"])
        present[...] = 0
    by_hand.check(tied)


def test_a_cache_that_is_only_read_in_one_run_is_appended_to_in_the_next():
    tied, by_hand = started("branch")
    for _ in range(2):
        by_hand.step(tied, 2)
        by_hand.step(tied, pick=np.int64([0]))
        by_hand.length -= 1
        by_hand.check(tied)


def test_a_cache_that_others_read_is_still_right():
    model = parsed(
        """g (float[2, ?] x, float[2, ?] past) => (float[] y, float[] present)
           { present = Concat<axis = 1>(past, x)  y = ReduceSum(present) }"""
    )
    session = falconet.Session(model, state={"past": "present"})
    ones = np.ones((2, 3), "f4")
    assert [session.run([ones])["y"].item() for _ in range(3)] == [6, 12, 18]
    session.truncate_state(2)
    assert session.run([ones])["y"].item() == 10


def test_an_extent_that_nothing_decides_has_to_be_set():
    model = parsed(
        """g (float[b, 1] x, float[b, frames] memory) => (float[] y, float[] same)
           { same = Identity(memory)  scaled = Mul(x, memory)  y = ReduceSum(scaled) }"""
    )
    session = falconet.Session(model, state={"memory": "same"})
    with pytest.raises(falconet.Error, match=r"'memory' .* axis 1.*set_state"):
        session.run([[[2]]])
    session.set_state("memory", np.ones((1, 2000), "f4"))
    assert [session.run([[[2]]])["y"].item() for _ in range(2)] == [4000, 4000]
    with pytest.raises(falconet.Error, match="no cache to truncate"):
        session.truncate_state(1)


def test_a_state_that_is_broadcast_takes_the_extents_of_the_inputs():
    model = parsed("g (float[?, ?] x, float[?, ?] sum) => (float[] next) { next = Add(x, sum) }")
    session, x = falconet.Session(model, state={"sum": "next"}), np.ones((3, 5), "f4")
    session.run([x])
    np.testing.assert_array_equal(session.run([x])["next"], 2 * x)


def test_an_extent_that_the_model_requires_is_worked_out():
    """No input has the extents 3 and 4, and the cache's last dimension isn't its length."""
    model = parsed(
        """g (float[?, 8] x, float[?, ?, ?] past) => (float[] present)
           { shape = Constant<value_ints = [-1, 1, 4]>()  rows = Reshape(x, shape)
             first = Constant<value_ints = [1]>()  last = Constant<value_ints = [4]>()
             kept = Slice(rows, first, last)  present = Concat<axis = 1>(past, kept) }"""
    )
    session, x = falconet.Session(model, state={"past": "present"}), np.ones((2, 8), "f4")
    assert [session.run([x])["present"].shape for _ in range(2)] == [(3, 1, 4), (3, 2, 4)]


def test_a_batch_is_found_beyond_a_shape_that_depends_on_the_state():
    model = parsed(
        """g (float[?, 2] x, float[?, 2] h) => (float[] next, int64[] set)
           { set = NonZero(h)  both = Concat<axis = 1>(h, x)  next = MatMul(both, w) }""",
        w=np.ones((4, 2), "f4"),
    )
    session, x = falconet.Session(model, state={"h": "next"}), np.ones((3, 2), "f4")
    assert [session.run([x])["set"].shape for _ in range(2)] == [(2, 0), (2, 6)]


def test_threads_that_share_a_long_cache_give_the_same_bits():
    """Two layers of one head each, so that the keys are split, and the layers share kernels."""
    cache, token = "float[1, 1, p, 64]", "float[1, 1, 1, 64]"
    names = ["k0", "v0", "k1", "v1"]
    model = parsed(
        f"""g ({token} x, float[1, 1, 1, t] mask, {", ".join(f"{cache} {it}" for it in names)})
            => (float[] y, {", ".join(f"float[1, 1, t, 64] new_{it}" for it in names)})
            {{ h, new_k0, new_v0 = Attention(x, x, x, mask, k0, v0)
               y, new_k1, new_v1 = Attention(h, h, h, mask, k1, v1) }}"""
    )
    ties, results = {it: f"new_{it}" for it in names}, []
    for options in ({"threads": 1}, {"threads": 2}, {"backend": "reference"}):
        session, random = falconet.Session(model, state=ties, **options), np.random.default_rng(0)
        for name in names:
            session.set_state(name, random.standard_normal((1, 1, 764, 64), "f4"))
        feeds = [
            {
                "x": random.standard_normal((1, 1, 1, 64), "f4"),
                "mask": random.standard_normal((1, 1, 1, length), "f4"),
            }
            for length in range(765, 773)
        ]
        results.append([session.run(feed)["y"] for feed in feeds])
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_allclose(results[0], results[2], atol=1e-5)
