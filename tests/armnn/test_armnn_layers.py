"""Holds every layer against NumPy, in files of the last schema and of Arm NN 20.08's."""

import armnn_lstm_cases  # noqa: F401
import numpy as np
import pytest
from armnn_cases import CASES, floats
from armnn_files import KINDS, Network, Tensor, assert_close, run

import falconet


@pytest.mark.parametrize("name", CASES)
def test_a_layer_gives_numpys_result(name):
    case = CASES[name]
    for net, backend in (case.network(), "reference"), (case.network(case.is_old), "cpu"):
        actual = run(net.content(), net.feed, backend)
        for y, expected in zip(actual, case.expected(), strict=True):
            assert_close(y, expected)


def test_every_layer_of_the_schema_has_a_case():
    others = {"Constant", "Input", "Output", "Switch", "Merge", "StandIn"}
    assert {case.kind for case in CASES.values()} == set(KINDS) - others


def branches():
    """Negates x if the predicate holds, and otherwise takes its magnitude."""
    net, x = Network(), Tensor(floats(4))
    sources = [net.input(x), net.input(Tensor(np.float32([0])))]
    otherwise, then = net.add("Switch", sources, [x, x])
    return (
        net,
        x,
        net.add("Abs", [otherwise], [x]) + net.add("ElementwiseUnary", [then], [x], operation=4),
    )


def test_merge_takes_the_branch_that_switch_chose():
    net, x, results = branches()
    net.output(*net.add("Merge", results, [x]))
    session = falconet.Session(net.content())
    for predicate, expected in (1, -x.values), (0, abs(x.values)), (1, -x.values):
        y = session.run({"x0": x.values, "x1": np.float32([predicate])})["y0"]
        np.testing.assert_array_equal(y, expected)


def test_an_output_on_the_other_branch_is_an_error():
    net, _, results = branches()
    net.output(results[1])
    with pytest.raises(falconet.Error, match="Output 'y0'.*branch that a Switch hasn't taken"):
        run(net.content(), net.feed)
