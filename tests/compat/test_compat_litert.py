"""Delegates, subgraphs, preserved tensors and variables, on LiteRT and on Falconet's stand-in."""

import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from test_compat_scripts import assert_alike, failure

import falconet.compat.litert as stand_in

sys.path.append(str(Path(__file__).parents[1] / "formats"))
from test_tflite_signatures import assigning, once, reading, vector  # noqa: E402
from tflite_graphs import Tensor, fed, floats, graph, model, op, variable  # noqa: E402

X = floats(1, 3)


def opened(module, content, **options):
    kernels = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = module.Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, **options
    )
    interpreter.allocate_tensors()
    return interpreter


def chain(key, seed):
    scaled, squashed = Tensor(shape=(1, 3)), Tensor(shape=(1, 3))
    return graph(
        op("MUL", [fed(X, name="x"), floats(3, seed=seed)], scaled),
        op("TANH", [scaled], squashed),
        op("ADD", [squashed, scaled], Tensor(shape=(1, 3), name="y")),
        signature=key,
    )


def preserving_script(module):
    content = model(chain("first", 0), chain("second", 1))
    interpreter = opened(module, content, experimental_preserve_all_tensors=True)
    yield interpreter.num_subgraphs(), interpreter.get_tensor_details(subgraph_index=1)
    yield interpreter.get_tensor(1, subgraph_index=1)
    yield failure(interpreter.get_tensor_details, 2), failure(interpreter.get_tensor, 99)
    for number, key in enumerate(["first", "second"]):
        for x in (X, floats(4, 3)):
            yield interpreter.get_signature_runner(key)(X=x)
            details = interpreter.get_tensor_details(number)
            yield details, [interpreter.get_tensor(it["index"], number) for it in details]


def stateful(key):
    """An RNN, whose variable tensor is number 4, plus a resource variable that counts the runs."""
    inputs = [fed(X, name="x"), floats(3, 3), floats(3, 3, seed=1), floats(3)]
    hidden, count, new_count = Tensor(shape=(1, 3)), vector(), vector()
    y = Tensor(shape=(1, 3), name="y")
    return graph(
        op("RNN", [*inputs, variable(np.float32, (1, 3))], hidden, fusedActivationFunction=4),
        once(2),
        *reading("count", count),
        op("ADD", [count, np.ones(3, np.float32)], new_count),
        *assigning("count", new_count),
        op("ADD", [hidden, new_count], y),
        outputs=[y],
        signature=key,
    )


def variables_script(module):
    start = graph(*assigning("count", np.zeros(3, np.float32)))
    interpreter = opened(module, model(stateful("main"), stateful("other"), start))
    runners = [interpreter.get_signature_runner(key) for key in ("main", "other")]
    for action in (None, None, "reset", "set"):
        if action == "reset":
            interpreter.reset_all_variables()
        if action == "set":
            interpreter.set_tensor(4, X)
        yield interpreter.get_tensor(4)
        yield [runner(X=X) for runner in runners], interpreter.get_tensor(4, 1)


@pytest.mark.parametrize("script", [preserving_script, variables_script])
def test_it_behaves_as_litert_does(script):
    assert_alike(list(script(stand_in)), list(script(litert)))


def test_a_tensor_that_is_not_preserved_names_the_option():
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        opened(stand_in, model(chain("first", 0))).get_tensor(2)


@pytest.mark.parametrize("library", ["/usr/lib/libarmnnDelegate.so.29", "libfalconet_delegate.so"])
def test_a_delegates_options_reach_the_session(library, caplog):
    options = {"backends": "CpuRef", "number-of-threads": 3, "logging-severity": "info"}
    delegate = stand_in.load_delegate(library, options | {"gpu-tuning-level": 2})
    assert "'gpu-tuning-level' has no effect" in caplog.text
    content = model(chain("first", 0))
    interpreter = opened(stand_in, content, experimental_delegates=[delegate], num_threads=1)
    session = interpreter._main.session
    assert session.threads == 3
    assert {step.backend for step in session.profile([X], runs=1).steps} == {"reference"}
    expected = opened(litert, content).get_signature_runner()(X=X)
    assert_alike(interpreter.get_signature_runner()(X=X), expected)


@pytest.mark.parametrize(
    ("library", "options", "message"),
    [
        ("libedgetpu.so.1", {}, "only the names of"),
        ("libarmnnDelegate.so", {"backend": "CpuAcc"}, "no option 'backend'"),
        ("libarmnnDelegate.so", {"number-of-threads": "-1"}, "0 or more"),
        ("libarmnnDelegate.so", {"enable-fast-math": "maybe"}, "true or false"),
    ],
)
def test_a_wrong_delegate_is_a_value_error(library, options, message):
    with pytest.raises(ValueError, match=f"Failed to load delegate from {library}\n.*{message}"):
        stand_in.load_delegate(library, options)
