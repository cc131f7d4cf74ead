"""The `onnx` package's own node tests. `pytest -s` shows the counts."""

import re
import warnings
from functools import partial

import numpy as np
import onnxruntime
import pytest
from onnx import ModelProto, TensorProto, defs, numpy_helper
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


def named(prefix, endings):
    return {f"test_{prefix}{ending}" for ending in endings.split(",")}


# The cases below don't pass. Every other case whose inputs and outputs are of TYPES must.

# These run, but expect the numbers of NumPy's generator, which the specification doesn't ask for.
RANDOM = named("bernoulli", ",_double,_seed,_expanded,_double_expanded,_seed_expanded") | named(
    "training_dropout", ",_mask,_default,_default_mask"
)

# These are refused by design: the preview domains, and decoding pictures.
OUT_OF_SCOPE = (
    named("", "adagrad,adagrad_multiple,adam,adam_multiple")
    | named("", "momentum,momentum_multiple,nesterov_momentum")
    | named("flexattention", ",_scaled,_gqa,_diff_head_sizes,_score_mod,_prob_mod,_fp16,_double")
    | named("flexattention", "_causal_mask,_soft_cap,_relative_positional")
    | named("image_decoder_decode_", "jpeg_rgb,jpeg_grayscale,jpeg_bgr,jpeg2k_rgb,bmp_rgb")
    | named("image_decoder_decode_", "png_rgb,tiff_rgb,webp_rgb,pnm_rgb")
)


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


def has_supported_ports(case):
    """Not strings, floats or integers of few bits, sequences, maps or optionals."""
    graph = case.model.graph
    return all(v.type.tensor_type.elem_type in TYPES for v in [*graph.input, *graph.output])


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
    return [case for case in found if has_supported_ports(case)]


@pytest.fixture(scope="module")
def passed_by_peer(cases):
    def passes(case):
        try:
            check(case, partial(by_peer, case.model))
        except Exception:  # Its errors share no narrower base.
            return False
        return True

    return sum(map(passes, cases))


def oracle_of(case):
    return next((o for name, o in DISPUTED.items() if re.fullmatch(name, case.name)), None)


def outcome_of(case, model, backend):
    """One of "passes", "differs", "is refused" and "fails", and the details."""
    try:
        check(case, onnx_backend.prepare(model, backend=backend).run, oracle_of(case))
    except falconet.Error as error:
        is_refusal = error.kind == "unsupported" and "support" in str(error)
        return "is refused" if is_refusal else "fails", str(error)
    except AssertionError as error:
        return "differs", " ".join(str(error).split())[:300]
    return "passes", ""


def expected_of(case):
    if case.name in OUT_OF_SCOPE:
        return "is refused"
    return "differs" if case.name in RANDOM else "passes"


def assert_as_listed(cases, models, backend, doubts):
    surprises = []
    for case, model in zip(cases, models, strict=True):
        outcome, details = outcome_of(case, model, backend)
        expected = expected_of(case)
        # A few random bits may happen to be the stored ones.
        if outcome != expected and (outcome, expected) != ("passes", "differs"):
            surprises.append(
                f"{case.name} {outcome}, but is listed as one that {expected}. {details}"
            )
        surprises += [f"{case.name}: {notice}" for notice in doubts.take()]
    assert not surprises, "\n".join(surprises)


def test_every_exception_is_a_case(cases):
    assert RANDOM | OUT_OF_SCOPE <= {case.name for case in cases}


@pytest.mark.parametrize("backend", BACKENDS)
def test_node_cases_pass_but_for_those_listed(cases, passed_by_peer, backend, doubts):
    assert_as_listed(cases, (case.model for case in cases), backend, doubts)
    passed = sum(expected_of(case) == "passes" and not oracle_of(case) for case in cases)
    print(f"Of {len(cases)} cases, Falconet passes {passed} on {backend}")
    print(f"ONNX Runtime {onnxruntime.__version__} passes {passed_by_peer}")
    assert passed > passed_by_peer


def with_defaults_spelled_out(model):
    """As many exporters write it: each node has all the attributes that have a default."""
    spelled = ModelProto()
    spelled.CopyFrom(model)
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in spelled.graph.node:
        given = {attribute.name for attribute in node.attribute}
        schema = defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        for name, attribute in schema.attributes.items():
            if attribute.default_value.type and name not in given:
                node.attribute.append(attribute.default_value)
    return spelled


def test_every_default_of_the_specification_is_read_and_changes_nothing(cases, doubts):
    single = [case for case in cases if len(case.model.graph.node) == 1]
    models = (with_defaults_spelled_out(case.model) for case in single)
    assert_as_listed(single, models, "reference", doubts)
