"""If, Loop, Scan, sequences, optionals and local functions."""

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_graphs import (
    BACKENDS,
    agree,
    assert_same,
    declared,
    floats,
    graph,
    model,
    node,
    refused,
    run,
)

ONE = np.float32(1)
COUNTERS = [declared("i", np.int64, []), declared("c", bool, [])]


def branches(then, otherwise):
    return {
        "then_branch": graph(then, outputs=[declared(then[-1].output[0], np.float32)]),
        "else_branch": graph(otherwise, outputs=[declared(otherwise[-1].output[0], np.float32)]),
    }


def body(nodes, carried, results, **constants):
    """A Loop's body over float tensors. Its condition is `more`."""
    inputs = COUNTERS + [declared(name, np.float32) for name in carried.split()]
    outputs = [declared("more", bool, [])] + [declared(n, np.float32) for n in results.split()]
    return graph(nodes, inputs, outputs, **constants)


def test_nested_branches_follow_the_data_and_capture_from_every_level():
    inner = branches([node("Mul", "doubled w", "a")], [node("ReduceMax", "x", "b", keepdims=0)])
    outer = branches(
        [node("Add", "x x", "doubled"), node("If", "q", "t", **inner)],
        [node("Concat", "x z", "e", axis=0)],
    )
    nodes = [
        node("ReduceSum", "x", "sum", keepdims=0),
        node("Greater", "sum one", "p"),
        node("If", "p", "r", **outer),
        node("Neg", "r"),
    ]
    feeds = [
        {"x": np.full((n, 3), fill, np.float32), "z": floats(2, 3), "q": np.array(q)}
        for n in (1, 4)
        for fill in (2, -2)
        for q in (True, False)
    ]
    agree(model(nodes, feeds[0], one=ONE, w=floats(3)), *feeds, *feeds)


def test_a_dead_branch_may_not_suit_the_shapes():
    choice = branches([node("Squeeze", "x zero", "t")], [node("Identity", "x", "e")])
    nodes = [
        node("Shape", "x", "rows", end=1),
        node("Equal", "rows one", "p"),
        node("If", "p", **choice),
    ]
    feeds = [{"x": floats(rows, 3)} for rows in (1, 2)]
    agree(model(nodes, feeds[0], zero=[0], one=[1]), *feeds)


def test_a_loop_runs_until_its_data_says_and_grows_what_it_carries():
    step = body(
        [
            node("Mul", "v factor", "scaled"),
            node("Concat", "scaled x", "longer", axis=0),
            node("ReduceSum", "longer", "sum", keepdims=0),
            node("Less", "sum limit", "more"),
        ],
        "v",
        "longer sum",
        factor=np.float32(1.5),
    )
    feeds = [
        {"x": np.abs(floats(n)) + 1, "limit": np.array(limit, np.float32), "m": np.array(m)}
        for n, limit, m in [(2, 50, 99), (2, 1, 99), (3, 5000, 99), (2, 5000, 3), (2, 50, 99)]
    ]
    agree(model([node("Loop", "m go x", "y sums", body=step)], feeds[0], "y sums", go=True), *feeds)


@pytest.mark.parametrize("trips", [1, 5, 3000])
@pytest.mark.parametrize("is_constant", [True, False])
def test_counted_loops_see_their_counter(trips, is_constant):
    step = body(
        [
            node("Cast", "i", "real", to=TensorProto.FLOAT),
            node("Add", "v real", "next"),
            node("Neg", "v", "seen"),
            node("Identity", "c", "more"),
        ],
        "v",
        "next seen",
    )
    count = {"m": np.array(trips)}
    feed = {"x": floats(2)} | ({} if is_constant else count)
    loop = node("Loop", "m _ x", "y all", body=step)
    agree(model([loop], feed, "y all", **(count if is_constant else {})), feed)


def test_a_loop_that_never_runs_gives_its_inputs_and_empty_scans():
    step = body([node("Identity", "c", "more"), node("Neg", "v", "next")], "v", "next")
    step.node.append(node("Abs", "v", "seen"))
    step.output.append(declared("seen", np.float32, [2]))
    feed = {"x": floats(2), "go": np.array(False)}
    agree(model([node("Loop", "_ go x", "y all", body=step)], feed, "y all"), feed)


def test_a_loop_without_an_end_is_refused():
    step = body([node("Identity", "c", "more"), node("Neg", "v", "next")], "v", "next")
    refused(model([node("Loop", "_ _ x", body=step)], {"x": floats(2)}), "would never end")


def test_a_loop_within_a_loop_runs_as_often_as_the_outer_counter_says():
    inner = body([node("Add", "u x", "added"), node("Identity", "c", "more")], "u", "added")
    for value in [*inner.input[:2], inner.output[0]]:
        value.name += "2"
    inner.node[1].CopyFrom(node("Identity", "c2", "more2"))
    outer = body([node("Loop", "i _ v", "w", body=inner), node("Identity", "c", "more")], "v", "w")
    feeds = [{"x": floats(3), "m": np.array(m)} for m in (4, 0, 7)]
    agree(model([node("Loop", "m _ x", body=outer)], feeds[0]), *feeds)


def scan_body():
    nodes = [node("Mul", "a b", "ab"), node("Sum", "s ab bias", "t"), node("Sub", "t a", "u")]
    inputs, outputs = ([declared(n, np.float32) for n in names] for names in ("sab", ["t", "u"]))
    return graph(nodes, inputs, outputs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scan_input_directions": [1, 0], "scan_output_directions": [1]},
        {"scan_input_axes": [1, -1], "scan_output_axes": [-1], "scan_input_directions": [0, 1]},
    ],
)
def test_scans_follow_their_axes_and_directions(options):
    def feed(steps):
        shape = (3, steps) if "scan_input_axes" in options else (steps, 3)
        return {
            "s0": floats(3),
            "x": floats(*shape),
            "z": floats(*shape, seed=1),
            "bias": floats(1),
        }

    scan = node("Scan", "s0 x z", "y all", body=scan_body(), num_scan_inputs=2, **options)
    agree(model([scan], feed(1), "y all"), feed(4), feed(1), feed(1500), atol=1e-3)


def test_opset_8_scans_each_batch_entry():
    feed = {"s0": floats(2, 3), "x": floats(2, 4, 3), "z": floats(2, 4, 3, seed=1)}
    scan = node("Scan", "_ s0 x z", "y all", body=scan_body(), num_scan_inputs=2, directions=[0, 1])
    agree(model([scan], feed, "y all", opset=8, bias=floats(3)), feed)


def test_a_loop_fills_a_sequence():
    sequence = helper.make_tensor_sequence_value_info
    step = graph(
        [
            node("Unsqueeze", "i zero", "end"),
            node("Slice", "x zero end", "part"),
            node("SequenceInsert", "s part", "longer"),
            node("Identity", "c", "more"),
        ],
        [*COUNTERS, sequence("s", TensorProto.FLOAT, None)],
        [declared("more", bool, []), sequence("longer", TensorProto.FLOAT, None)],
    )
    nodes = [
        node("SequenceEmpty", "", "none"),
        node("Loop", "m _ none", "parts", body=step),
        node("SequenceErase", "parts first", "rest"),
        node("SequenceAt", "rest at", "picked"),
        node("ConcatFromSequence", "rest", axis=0),
        node("SequenceLength", "rest", "n"),
    ]
    feeds = [{"x": floats(9, 2), "m": np.array(m), "at": np.array(-m // 2)} for m in (3, 8, 3)]
    agree(model(nodes, feeds[0], "y picked n", zero=[0], first=0), *feeds)


@pytest.mark.parametrize("split", [None, np.array(2), np.array([1, 0, 4])])
def test_sequence_map_pairs_items_and_passes_tensors_whole(split):
    each = graph(
        [node("Sum", "a b k bias", "s"), node("Shape", "a", "shape")],
        [declared(name, np.float32) for name in "abk"],
        [declared("s", np.float32), declared("shape", np.int64)],
    )
    nodes = [
        node("SplitToSequence", "x" if split is None else "x split", "xs"),
        node("SequenceMap", "xs xs z", "sums shapes", body=each),
        node("ConcatFromSequence", "sums", axis=0),
        node("ConcatFromSequence", "shapes", "all", axis=1, new_axis=1),
    ]
    feed = {"x": floats(5, 3), "z": floats(3), "bias": floats(1)}
    agree(model(nodes, feed, "y all", **({} if split is None else {"split": split})), feed)


def test_an_optional_is_chosen_by_a_branch():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    optional = helper.make_optional_type_proto(tensor)
    full = graph([node("Optional", "x", "t")], outputs=[helper.make_value_info("t", optional)])
    empty = graph(
        [node("Optional", "", "e", type=tensor)], outputs=[helper.make_value_info("e", optional)]
    )
    use = branches([node("OptionalGetElement", "o", "got")], [node("Neg", "x", "minus")])
    nodes = [
        node("If", "p", "o", then_branch=full, else_branch=empty),
        node("OptionalHasElement", "o", "has"),
        node("If", "has", **use),
    ]
    feeds = [{"x": floats(3), "p": np.array(p)} for p in (True, False)]
    agree(model(nodes, feeds[0], "y has"), *feeds)
    nodes[1:] = [node("OptionalGetElement", "o")]
    refused(model(nodes, feeds[0]), "the optional is empty", feeds[1])


def function(name, inputs, nodes, opset=18, **more):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), ["out"], nodes, opsets, **more)


def call(name, inputs, outputs="y", **attributes):
    return node(name, inputs, outputs, domain="local", **attributes)


def referring(proto, name, reference):
    proto.attribute.add(name=name, ref_attr_name=reference, type=AttributeProto.FLOAT)
    return proto


def test_functions_pass_attributes_on_and_fall_back_to_defaults():
    leaky = function(
        "Leaky", "a", [referring(node("LeakyRelu", "a", "out"), "alpha", "s")], attributes=["s"]
    )
    choice = branches([referring(call("Leaky", "a", "t"), "s", "slope")], [node("Abs", "a", "e")])
    outer = function(
        "Outer",
        "a q",
        [node("If", "q", "out", **choice)],
        attribute_protos=[helper.make_attribute("slope", 0.25)],
    )
    nodes = [call("Outer", "x p", "a", slope=3.0), call("Outer", "x p", "b"), call("Leaky", "x")]
    feed = {"x": floats(8), "p": np.array(True)}
    expected = [np.where(feed["x"] < 0, feed["x"] * k, feed["x"]) for k in (3, 0.25, 0.01)]
    for backend in BACKENDS:
        actual = run(model(nodes, feed, "a b y", functions=[leaky, outer]), feed, backend)
        assert_same(actual, expected)


def test_a_function_may_be_given_fewer_inputs():
    bound = function("Bound", "a low high", [node("Clip", "a low high", "out")])
    nodes = [call("Bound", "x zero", "a"), call("Bound", "x _ zero")]
    feed = {"x": floats(8)}
    agree(model(nodes, feed, "a y", functions=[bound], zero=np.float32(0)), feed)


def test_functions_have_overloads_and_opsets_of_their_own():
    old = function("F", "a", [node("Clip", "a", "out", min=0.0)], opset=9, overload="old")
    new = function("F", "a", [node("Neg", "a", "out")])
    feed = {"x": floats(8)}
    proto = model([call("F", "x", "a", overload="old"), call("F", "a")], feed, functions=[old, new])
    assert_same(run(proto, feed), [-np.maximum(feed["x"], 0)])


def test_recursion_is_refused():
    pair = [function(f, "a", [call(g, "a", "out")]) for f, g in ("FG", "GF")]
    refused(model([call("F", "x")], {"x": floats(1)}, functions=pair), "calls itself")


@pytest.mark.parametrize(("depth", "calls", "message"), [(60, 2, "too large"), (500, 1, "nested")])
def test_functions_that_inline_without_bound_are_refused(depth, calls, message):
    def calling(name):
        return (
            [call(name, "a", "b"), call(name, "b", "out")]
            if calls == 2
            else [call(name, "a", "out")]
        )

    chain = [function(f"F{i}", "a", calling(f"F{i + 1}")) for i in range(depth)]
    chain.append(function(f"F{depth}", "a", [node("Identity", "a", "out")]))
    error = refused(model([call("F0", "x")], {"x": floats(1)}, functions=chain), message)
    assert error.kind == "limit"
