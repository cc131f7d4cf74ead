"""The `onnx` package's own node tests. `pytest -s` shows the counts."""

import re
import warnings
from functools import partial

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from onnx_graphs import BACKENDS, assert_same, peer

import falconet
from falconet import onnx_backend

TYPES = {
    getattr(TensorProto, name)
    for name in "FLOAT FLOAT16 BFLOAT16 DOUBLE BOOL COMPLEX64 INT8 INT16 INT32 INT64 "
    "UINT8 UINT16 UINT32 UINT64".split()
}

# These expect the numbers of NumPy's random generator, which the specification doesn't ask for.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")


def rounded_once(model, feed):
    """ONNX's reference, with each node worked out in float64 and then rounded to its own type."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    values = dict(feed)
    for node in model.graph.node:
        evaluate = ReferenceEvaluator(node, opsets=opsets).run
        given = {name: values[name] for name in node.input if name}
        wide = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in given.items()}
        results = zip(node.output, evaluate(None, wide), evaluate(None, given), strict=True)
        values |= {name: np.asarray(exact).astype(plain.dtype) for name, exact, plain in results}
    return [values[output.name] for output in model.graph.output]


def by_peer(model, feed):
    return peer(model).run(None, feed)


# Cases whose stored results are in doubt. They don't count as passed, and are held against another
# oracle instead, at their own tolerances.
DISPUTED = {
    # The result holds NumPy's rounding errors: 2e-7 where the answer is 0, and two steps of float16
    # from a Softmax that rounds three times.
    r"test_dft_inverse(_opset19)?|test_attention_4d_causal_fp16_expanded": rounded_once,
}


def is_in_scope(case):
    graph = case.model.graph
    return (
        all(node.domain in ("", "ai.onnx") for node in graph.node)
        and all(v.type.tensor_type.elem_type in TYPES for v in [*graph.input, *graph.output])
        and not RANDOM.match(case.name)
    )


def arrays(values):
    return [
        numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values
    ]


def check(case, run, oracle=None):
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feed = dict(zip(names, arrays(inputs), strict=False))
        expected = oracle(case.model, feed) if oracle else arrays(outputs)
        # ONNX's own runner allows bfloat16 two of its last places, too.
        is_coarse = any(output.dtype.name == "bfloat16" for output in expected)
        rtol = max(case.rtol, 2**-6) if is_coarse else case.rtol
        assert_same(run(feed), expected, rtol, case.atol)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    return [case for case in found if is_in_scope(case)]


@pytest.fixture(scope="module")
def passed_by_peer(cases):
    def passes(case):
        try:
            check(case, partial(by_peer, case.model))
        except Exception:  # Its errors share no narrower base.
            return False
        return True

    return sum(map(passes, cases))


@pytest.mark.parametrize("backend", BACKENDS)
def test_node_cases_pass_or_are_refused(cases, passed_by_peer, backend):
    passed, wrong, refused = 0, {}, {}
    for case in cases:
        oracle = next((o for name, o in DISPUTED.items() if re.fullmatch(name, case.name)), None)
        try:
            check(case, onnx_backend.prepare(case.model, backend=backend).run, oracle)
            passed += oracle is None
        except falconet.Error as error:
            (refused if error.kind == "unsupported" else wrong)[case.name] = str(error)
        except AssertionError as error:
            wrong[case.name] = " ".join(str(error).split())[:300]
    print(f"Of {len(cases)} cases, Falconet passes {passed} on {backend}")
    print(f"It refuses {len(refused)}, and {len(cases) - passed - len(refused)} differ")
    print(f"ONNX Runtime {onnxruntime.__version__} passes {passed_by_peer}")
    for name, message in refused.items():
        print(f"Refused: {name}: {message}")
    assert not wrong, "\n".join(f"{name}: {message}" for name, message in wrong.items())
    assert all("support" in message for message in refused.values())
    assert passed > passed_by_peer
