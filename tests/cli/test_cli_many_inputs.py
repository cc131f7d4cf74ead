"""Errors about a model with 61 inputs are short and lead with their cause, in every interface."""

import numpy as np
import pytest
from command_line import refusal, save_model, tensor
from onnx import helper

import falconet
from falconet.compat.onnxruntime import InferenceSession

PAST = [f"past_key_values.{i}.{kind}" for i in range(30) for kind in ("key", "value")]
FEED = {name: np.zeros((1, 7), np.float32) for name in ("token", *PAST)}
TYPO = "past_key_values.17.keys"


@pytest.fixture
def decoder():
    """Adds its first input to each of the other 60."""
    present = [name.replace("past_key_values", "present") for name in PAST]
    nodes = [helper.make_node("Add", ["token", x], [y]) for x, y in zip(PAST, present, strict=True)]
    inputs, outputs = ([tensor(n, np.float32, [1, None]) for n in ns] for ns in (FEED, present))
    return save_model(nodes, inputs, outputs)


def message_of(call, *arguments):
    with pytest.raises(falconet.Error) as caught:
        call(*arguments)
    return str(caught.value)


def test_a_wrong_count_and_missing_inputs_give_a_few_names(decoder):
    session, first = falconet.Session(decoder), "'past_key_values.0.key', 'past_key_values.0.value'"
    assert message_of(session.run, [FEED["token"]]) == (
        f"1 inputs were given, but the model has 61: ['token', {first}] and 58 more"
    )
    assert message_of(session.run, {"token": FEED["token"]}) == (
        f"nothing was given for the inputs [{first}, 'past_key_values.1.key'] and 57 more"
    )
    assert message_of(session._core.prepare, []) == (
        f"0 inputs are given, but the model needs 61: 'token', {first} and 58 more"
    )
    missing = refusal("run", decoder)
    assert "no file is given for input 'token'" in missing
    assert missing.endswith("and 58 more: add -i [NAME=]FILE\n")
    assert f"61 inputs ('token', {first} and 58 more)" in refusal("run", decoder, "--shape", "1x7")


def test_an_unknown_name_is_answered_with_the_nearest(decoder):
    np.savez("in.npz", **{TYPO: FEED["token"]})
    start = f"no input named '{TYPO}'; the nearest of its 61 inputs are: 'past_key_values.17.key', "
    for message in (
        message_of(falconet.Session(decoder).run, {TYPO: FEED["token"]}),
        refusal("run", decoder, "-i", "in.npz"),
    ):
        assert start in message
        assert message.count("past_key_values") == 4
    message = message_of(InferenceSession(decoder).run, ["present.17.keys"], FEED)
    assert "no outputs ['present.17.keys'], but ['present.17.key', " in message
    assert message.endswith("and 57 more")


def test_a_failed_run_leads_with_the_layer_and_groups_the_shapes(decoder):
    message = message_of(falconet.Session(decoder).run, FEED | {PAST[40]: np.zeros((1, 5), "f4")})
    assert message.startswith("Add ")
    assert message.endswith(f"can't run on '{PAST[40]}' [1, 5], 'token' and 59 more of [1, 7]")
    distinct = {name: np.zeros((1, 2 + i), np.float32) for i, name in enumerate(FEED)}
    assert message_of(falconet.Session(decoder).run, distinct).endswith("and 53 of other shapes")
