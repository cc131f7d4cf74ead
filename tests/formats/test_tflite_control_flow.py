"""TFLite's subgraphs, variables, signatures and open shapes."""

import numpy as np
import pytest
from tflite_graphs import (
    BACKENDS,
    Peer,
    Tensor,
    agree,
    assert_same,
    fed,
    floats,
    gives,
    graph,
    model,
    op,
    open_session,
    refused,
    schema,
)

import falconet


def counter():
    return Tensor(np.int32)


def branch(name, shape, *arguments, **options):
    x = Tensor(shape=shape)
    operands = [x if argument is ... else argument for argument in arguments]
    return graph(op(name, operands, Tensor(shape=shape), **options), inputs=[x])


def test_if_takes_either_branch_though_their_shapes_differ():
    condition, x = fed([True]), fed(floats(2, 3))
    main = graph(op("IF", [condition, x], Tensor(), thenSubgraphIndex=1, elseSubgraphIndex=2))
    content = model(
        main, branch("MUL", (2, 3), ..., 2.0), branch("CONCATENATION", (2, 3), ..., ..., axis=1)
    )
    agree(content, *([np.array([flag]), x.example] for flag in (True, False, True)))


def loop(limit, x, step):
    """Applies `step(before, weights, after)` to x, `limit` times."""

    def arguments():
        return [counter(), counter(), Tensor(shape=x.shape), Tensor(shape=(3, 3))]

    i, n, _, _ = tested = arguments()
    condition = graph(op("LESS", [i, n], Tensor(bool)), inputs=tested)
    i, n, before, weights = taken = arguments()
    following, after = counter(), Tensor(shape=x.shape)
    body = graph(
        op("ADD", [i, 1], following),
        step(before, weights, after),
        inputs=taken,
        outputs=[following, n, after, weights],
    )
    results = arguments()
    inputs = [0, limit, x, floats(3, 3) / 2]
    main = op("WHILE", inputs, results, condSubgraphIndex=1, bodySubgraphIndex=2)
    return model(graph(main, outputs=[results[0], results[2]]), condition, body)


def multiply(before, weights, after):
    return op("FULLY_CONNECTED", [before, weights, None], after)


def grow(before, weights, after):
    return op("CONCATENATION", [before, weights], after, axis=0)


@pytest.mark.parametrize("step", [multiply, grow])
def test_while(step):
    x = fed(floats(2, 3))
    agree(loop(4, x, step), [x.example])
    agree(loop(fed(0), x, step), *([np.array(n, np.int32), x.example] for n in (3, 0, 7)))


def test_a_composite_runs_its_decomposition():
    x = fed(floats(4))
    main = graph(op("STABLEHLO_COMPOSITE", [x], Tensor(), decompositionSubgraphIndex=1))
    gives(model(main, branch("MUL", (4,), ..., ...)), [[x.example]], [[x.example**2]])


def handle(name="total"):
    resource = Tensor(fields={"type": schema.TensorType.RESOURCE})
    return resource, op("VAR_HANDLE", [], resource, container="", sharedName=name)


def accumulator(initialised=True):
    """Adds its input to a variable, which starts as ones, and gives the sum."""
    resource, opening = handle()
    start = graph(opening, op("ASSIGN_VARIABLE", [resource, np.ones(3, np.float32)]))
    resource, opening = handle()
    before, after = Tensor(shape=(3,)), Tensor(shape=(3,))
    main = graph(
        *[op("CALL_ONCE", [], initSubgraphIndex=1)] * initialised,
        opening,
        op("READ_VARIABLE", [resource], before),
        op("ADD", [before, fed(floats(3))], after),
        op("ASSIGN_VARIABLE", [resource, after]),
        outputs=[before, after],
    )
    return model(main, start)


def test_a_variable_lasts_from_run_to_run():
    agree(accumulator(), *([floats(3, seed=i)] for i in range(4)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_reset_runs_the_initialiser_again_and_sessions_keep_their_own_state(backend):
    shared, feed = falconet.Model(accumulator()), [floats(3)]
    first = Peer(accumulator()).run(feed)
    session = open_session(shared, backend=backend)
    session.run(feed)
    assert_same(open_session(shared, backend=backend).run(feed).values(), first)
    session.reset()
    assert_same(session.run(feed).values(), first)


def test_a_variable_must_be_assigned_before_it_is_read():
    refused(accumulator(initialised=False), "read before anything is assigned", [floats(3)])


def test_a_branch_can_assign_a_variable():
    resource, opening = handle()
    start = graph(opening, op("ASSIGN_VARIABLE", [resource, floats(2)]))
    (resource, opening), x = handle(), Tensor(shape=(2,))
    assigning = graph(opening, op("ASSIGN_VARIABLE", [resource, x]), inputs=[x], outputs=[x])
    resource, opening = handle()
    inputs = [fed([True]), fed(floats(2))]
    main = graph(
        op("CALL_ONCE", [], initSubgraphIndex=1),
        opening,
        op("IF", inputs, Tensor(shape=(2,)), thenSubgraphIndex=2, elseSubgraphIndex=3),
        op("READ_VARIABLE", [resource], Tensor(shape=(2,))),
    )
    feeds = [[np.array([i == 1]), floats(2, seed=i + 1)] for i in range(3)]
    expected = [[floats(2)], [feeds[1][1]], [feeds[1][1]]]
    gives(model(main, start, assigning, branch("NEG", (2,), ...)), feeds, expected)


def test_recursion_is_refused():
    def calling(target):
        x = Tensor(bool, (1,))
        call = op("IF", [x, x], Tensor(bool), thenSubgraphIndex=target, elseSubgraphIndex=target)
        return graph(call, inputs=[x])

    refused(model(calling(1), calling(0)), "calls itself")


def two_signatures():
    def arithmetic(name, key):
        a, b = fed(floats(2), name="a"), fed(floats(2), name="b")
        return graph(op(name, [a, b], Tensor(name="result")), inputs=[b, a], signature=key)

    return model(arithmetic("SUB", "subtract"), arithmetic("DIV", "divide"))


@pytest.mark.parametrize("key", [None, "subtract", "divide"])
def test_signatures_name_the_ports_and_choose_the_subgraph(key):
    content, a, b = two_signatures(), floats(2), floats(2, seed=1)
    session = open_session(content, signature=key)
    assert session.model.signatures == ["subtract", "divide"]
    assert [info.name for info in session.inputs] == ["B", "A"]
    expected = Peer(content).interpreter.get_signature_runner(key or "subtract")(A=a, B=b)
    for feed in ({"A": a, "B": b}, {"a": a, "b": b}, [b, a]):
        assert_same([session.run(feed)["RESULT"]], [expected["RESULT"]])


def test_an_unknown_signature_is_answered_with_the_list():
    with pytest.raises(falconet.Error, match="no signature 'add'. It has subtract, divide"):
        falconet.Model(two_signatures(), signature="add")


def classifier(**declaration):
    x, features, pooled = fed(floats(1, 6, 6, 2), name="image", **declaration), Tensor(), Tensor()
    return model(
        graph(
            op("CONV_2D", [x, floats(4, 3, 3, 2), floats(4)], features, strideH=2, strideW=2),
            op("MEAN", [features, [1, 2]], pooled),
            op("FULLY_CONNECTED", [pooled, floats(3, 4), None], Tensor()),
        )
    )


def test_one_session_takes_every_shape_that_is_left_open():
    content = classifier(shapeSignature=[-1, -1, -1, 2])
    assert falconet.Model(content).inputs[0].shape == (-1, -1, -1, 2)
    agree(content, [floats(1, 6, 6, 2)], [floats(3, 9, 4, 2)], [floats(1, 6, 6, 2)])


def test_a_batch_of_one_may_be_resized_but_no_other_dimension():
    content = classifier()
    assert falconet.Model(content).inputs[0].shape == (1, 6, 6, 2)
    agree(content, [floats(3, 6, 6, 2)], [floats(1, 6, 6, 2)])
    message = r"'image' has the shape \[1, 7, 6, 2\].*--shape.*`resizable`"
    refused(content, message, [floats(1, 7, 6, 2)])


@pytest.mark.parametrize("declaration", [{}, {"shapeSignature": [-1, 6, 6, 2]}])
def test_a_resizable_model_takes_any_extents_of_the_declared_rank(declaration):
    content = classifier(**declaration)
    resizable = falconet.Model(content, resizable=True)
    assert resizable.inputs[0].shape[1:] == (6, 6, 2)
    feeds = [[floats(1, 9, 4, 2)], [floats(2, 3, 11, 2)], [floats(1, 6, 6, 2)]]
    gives(resizable, feeds, [Peer(content).run(feed) for feed in feeds])
    refused(resizable, r"needs \[., 6, 6, 2\]$", [floats(6, 6, 2)])
    error = refused(resizable, r"'image' \[1, 6, 6, 3\].*CONV_2D", [floats(1, 6, 6, 3)])
    assert error.kind == "invalid_argument"


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "CONV_2D"])
def test_a_resized_input_that_is_smaller_than_a_window_is_an_error(name):
    x, y = fed(floats(1, 3, 3, 2)), Tensor(shape=(1, 1, 1, 2))
    options = {"padding": schema.Padding.VALID, "strideH": 1, "strideW": 1}
    if name == "CONV_2D":
        main = graph(op(name, [x, floats(2, 3, 3, 2), floats(2)], y, **options))
    else:
        main = graph(op(name, [x], y, filterHeight=3, filterWidth=3, **options))
    feed = [floats(1, 3, 2, 2)]
    refused(falconet.Model(model(main), resizable=True), "spans 3 elements of axis 2", feed)
    # Where the file itself leaves the extent open, the result is empty, as in LiteRT.
    y.fields["shapeSignature"] = [1, 1, -1, 2]
    gives(falconet.Model(model(main), resizable=True), [feed], [[floats(1, 1, 0, 2)]])


def test_a_resizable_model_need_not_run_at_its_declared_size():
    content = model(graph(op("RESHAPE", [fed(floats(1)), [2, -1]], Tensor(shape=(2, 1)))))
    gives(falconet.Model(content, resizable=True), [[floats(6)]], [[floats(6).reshape(2, 3)]])


@pytest.mark.parametrize("extent", [3, 5])
def test_a_resized_transposed_convolution_is_not_cropped_to_a_constant_shape(extent):
    inputs = [[1, 8, 8, 2], floats(2, 2, 2, 3), fed(floats(1, 4, 4, 3))]
    layer = op("TRANSPOSE_CONV", inputs, Tensor(shape=(1, 8, 8, 2)), strideH=2, strideW=2)
    resizable = falconet.Model(model(graph(layer)), resizable=True)
    refused(resizable, r"fixes its output at \[1, 8, 8, 2\]", [floats(1, 4, extent, 3)])


def test_a_batch_that_the_model_cannot_take_is_the_callers_error():
    content = model(graph(op("RESHAPE", [fed(floats(1, 4), name="x"), [2, 2]], Tensor())))
    error = refused(content, r"'x'.*\[3, 4\].*RESHAPE", [floats(3, 4)])
    assert error.kind == "invalid_argument"
