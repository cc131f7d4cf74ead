"""Ranges, bias correction, the choice of float layers, and the forms and faults of the data."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_graphs import declared, floats, graph, node

import falconet

X = floats(64, 32)


def chain(*matrices, bias=0.0):
    """Gemms named "layer0" and so on, with a Neg after each that stays in float."""
    nodes, constants, x = [], {}, "x"
    for i, matrix in enumerate(matrices):
        constants |= {f"w{i}": matrix, f"b{i}": np.full(matrix.shape[1], bias, np.float32)}
        nodes += [node("Gemm", f"{x} w{i} b{i}", f"g{i}", name=f"layer{i}")]
        nodes += [node("Neg", f"g{i}", x := f"h{i}")]
    ports = [[declared(name, np.float32, [None, 32])] for name in ("x", x)]
    made = graph(nodes, *ports, **constants)
    return falconet.Model(helper.make_model(made, ir_version=8).SerializeToString())


def fragile():
    """In "layer2", one huge weight for a channel that is always 0 leaves the others few codes."""
    matrices = [floats(32, 32, seed=i) / 6 for i in range(5)]
    matrices[1][:, 0], matrices[2][0] = 0, 30
    return chain(*matrices)


def scale_of(model, tensor):
    model.save("model.onnx")
    stored = {it.name: it for it in onnx.load("model.onnx").graph.initializer}
    return numpy_helper.to_array(stored[tensor + "_scale"])


def test_each_method_gives_its_range():
    identity = np.eye(32, dtype=np.float32)
    x = np.float32(np.random.default_rng(0).laplace(size=(16, 2000, 32)))
    x[:8] /= 4  # The histogram has to grow.

    def span(**options):
        result = falconet.quantise_model(chain(identity, identity), list(x), **options)
        return 255 * scale_of(result.model, "h0")

    def squared_error(width):
        step = width / 255
        return np.mean((np.clip(np.round(x / step), -128, 127) * step - x) ** 2)

    assert span(ranges="minmax") == pytest.approx(np.ptp(x), rel=1e-4)
    expected = np.percentile(x, 99.9) - np.percentile(x, 0.1)
    assert span(ranges="percentile", percentile=99.9) == pytest.approx(expected, rel=0.01)
    least = min(map(squared_error, np.linspace(10, np.ptp(x), 20)))
    assert squared_error(span(ranges="mse")) < 1.05 * least < squared_error(np.ptp(x))


def test_bias_correction_removes_the_mean_error():
    model, x = chain(floats(32, 32)), X / 4 + 5

    def mean_error(corrects):
        result = falconet.quantise_model(model, x, bias_correction=corrects)
        [found], [expected] = (
            falconet.Session(it).run([x]).values() for it in (result.model, model)
        )
        return np.abs((found - expected).mean(0)).mean()

    assert mean_error(True) < mean_error(False) / 10


def rectified(first, second):
    """Two Gemms with a Relu between them."""
    nodes = [node("Gemm", "x u", "a"), node("Relu", "a", "b"), node("Gemm", "b v")]
    ports = [[declared(name, np.float32, [None, 32])] for name in "xy"]
    made = helper.make_model(graph(nodes, *ports, u=first, v=second), ir_version=8)
    return falconet.Model(made.SerializeToString())


def test_bias_correction_removes_the_mean_that_a_relu_gives_to_noise():
    """Half the channels are differences of inputs that are nearly equal, and so mostly noise."""
    x = floats(32, 200, 32)
    x[..., 16:] = x[..., :16] + floats(32, 200, 16) / 1000
    first = np.float32(np.kron([[1, 30], [0, -30]], np.eye(16)))
    model = rectified(first, np.ones((32, 32), np.float32))
    result = falconet.quantise_model(model, list(x), ranges="minmax", bias_correction=False)
    shifts = []
    for quantised in (result.model, falconet.quantise_model(model, list(x), ranges="minmax").model):
        found, expected = (
            falconet.Session(it).run([x.reshape(-1, 32)])["y"] for it in (quantised, model)
        )
        shifts.append(abs((found - expected).mean()))
    assert shifts[1] < shifts[0] / 20


def test_small_channels_are_equalised():
    """With one scale and no equalisation, all channels but the first would get four codes."""
    sizes = np.float32([64] + [1] * 31)
    model = rectified(floats(32, 32) * sizes, floats(32, 32, seed=1) / sizes[:, None])
    assert falconet.quantise_model(model, X).report.error < 0.04


def test_the_worst_layer_is_named_and_kept_in_float():
    whole = falconet.quantise_model(fragile(), X).report
    assert whole.losses[0].name == "layer2"
    assert whole.losses[0].error > 5 * whole.losses[1].error
    assert whole.error > 0.2

    for goal in ({"max_error": 0.05}, {"max_drop": 10}, {"keep_float": "layer2"}):
        report = falconet.quantise_model(fragile(), X, **goal).report
        assert [it.name for it in report.float_layers if it.kind == "Gemm"] == ["layer2"]
        assert report.error < 0.05

    strict = falconet.quantise_model(fragile(), X, max_error=0.016).report
    assert strict.error <= 0.016
    assert 0 < strict.quantised_layers < 4


def test_accuracy_is_measured_on_the_validation_data():
    model, held = fragile(), floats(40, 32, seed=1)
    [scores] = falconet.Session(model).run([held]).values()
    labels = np.where(np.arange(40) < 30, scores.argmax(1), scores.argmin(1))
    result = falconet.quantise_model(model, X, validation=held, validation_labels=labels)
    [found] = falconet.Session(result.model).run([held]).values()
    assert (result.report.samples, result.report.original.accuracy) == (40, 0.75)
    assert result.report.quantised.accuracy == np.mean(found.argmax(1) == labels) < 0.75
    assert result.report.agreement == np.mean(found.argmax(1) == scores.argmax(1))


def test_every_form_of_data_gives_the_same_model():
    rows = list(X)
    forms = X, {"x": X}, rows, [{"x": x[None]} for x in rows], iter(rows), lambda: iter(rows)
    errors = {falconet.quantise_model(fragile(), data).report.error for data in forms}
    assert len(errors) == 1


def test_progress_is_shown_and_may_end_the_work():
    seen = []
    falconet.quantise_model(fragile(), X, progress=lambda *step: seen.append(step))
    assert seen[:64] == [("calibrating", i + 1, 64) for i in range(64)]
    with pytest.raises(ZeroDivisionError):
        falconet.quantise_model(fragile(), X, progress=lambda *_: 1 / 0)


def with_value(value):
    x = X.copy()
    x[7, 3] = value
    return x


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "calibration data is empty"),
        (X[:0], {}, "calibration data is empty"),
        (np.zeros_like(X), {}, "data is constant"),
        (np.full_like(X, 0.5), {}, "data is constant"),
        (with_value(np.nan), {}, "sample 7: input 'x' holds NaN"),
        (with_value(np.inf), {"weights": "int8"}, "sample 7: input 'x' holds an infinity"),
        (np.sign(X) * 3e38, {}, "the float model's tensor 'h.' isn't finite"),
        (X[:, :5], {}, r"sample 0: input 'x' has the shape \[1, 5\]"),
        (np.float64(X), {}, "needs float32"),
        ("photos", {}, "not a path"),
        (X, {"labels": [1, 2]}, "64 samples, but 2 labels"),
        (X, {"labels": [32] * 64}, "the label 32"),
        (X, {"keep_float": "layer9"}, "no such layer; the nearest names are: 'layer"),
        (X, {"weights": "int3"}, "int8, int4 or fp16"),
        (X, {"weights": "int4", "block_size": 24}, "16, 32, 64, 128 or 256"),
        (X, {"weights": "int8", "io": "int8"}, "can't change"),
        (X, {"io": "int16"}, "int8, uint8 or float32"),
        (X, {"ranges": "entropy"}, "minmax, percentile or mse"),
        (X, {"max_error": float("nan")}, "0 or more"),
        (X, {"max_error": 0, "io": "int8"}, "missed even with all weights in float"),
        (None, {"weights": "int4", "max_error": 0.1}, "needs data"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(falconet.Error, match=message):
        falconet.quantise_model(fragile(), data, **options)


def test_a_quantised_model_is_refused():
    once = falconet.quantise_model(fragile(), X).model
    for options in ({}, {"weights": "int4"}):
        with pytest.raises(falconet.Error, match="quantised already"):
            falconet.quantise_model(once, X, **options)
