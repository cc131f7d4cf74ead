"""Which layers a plug-in is shown, and that models compute the same on it."""

import re

import numpy as np
import pytest
from plugin_rig import DEMO, SHARED, images, mock, onnx_model

import falconet

random = np.random.default_rng(0)
f32 = np.float32


def normal(*shape):
    return random.standard_normal(shape, f32)


@pytest.fixture
def partitions(notices):
    """Runs a model on the plug-in, checks it, and returns the layers of each partition."""

    def run(model, inputs, *options, then="", **settings):
        session = falconet.Session(model, backend=mock("describe", *options) + then, **settings)
        session.run(inputs)
        verification = falconet.verify(model, inputs, backend=mock(*options) + then, **settings)
        assert verification.passed, verification.findings
        return [line.split(": partition ")[1] for line in notices() if ": partition " in line]

    return run


def kinds(partitions):
    return [re.sub(r"\(\S*", "", partition) for partition in partitions]


def test_a_model_is_one_partition_of_unfused_layers(partitions):
    assert kinds(partitions(DEMO, images(), fallback=False)) == [
        "conv clamp conv clamp max_pool conv clamp reshape matmul softmax"
    ]


def test_a_partition_ends_at_a_reshape_that_the_plugin_lacks(partitions, notices):
    assert kinds(partitions(DEMO, images(), "no=reshape")) == [
        "conv clamp conv clamp max_pool conv clamp",
        "matmul softmax",
    ]
    assert not [line for line in notices() if "fall" in line]


def test_what_is_left_is_fused_for_the_cpu_with_one_notice_a_reason(notices):
    backend = mock("only=max_pool")
    found = falconet.Session(DEMO, backend=backend).run(images())["scores"]
    np.testing.assert_array_equal(found, falconet.Session(DEMO).run(images())["scores"])
    assert [line for line in notices() if "fall" in line] == [
        "Conv of 'conv1' and 7 more fall back to cpu (mock:only=max_pool: it was told not to)"
    ]
    [plan], [plain] = (falconet.inspect(DEMO, images(), backend=it) for it in (backend, "cpu"))
    assert [step.layers for step in plan.steps] == [step.layers for step in plain.steps]
    assert [step.kernel for step in plan.steps if step.backend != "cpu"] == ["max_pool"]


def test_backends_are_asked_in_the_users_order():
    def backends(order):
        [plan] = falconet.inspect(DEMO, images(), backend=order)
        return {node.operation.lower(): node.backend for node in plan.nodes if node.backend}

    assert set(backends(f"cpu,{mock()}").values()) == {"cpu"}
    placed = backends(f"{mock('only=conv')},{mock('no=softmax', 'no=exp')}")
    assert (placed["conv"], placed["clamp"], placed["softmax"]) == (
        "mock:only=conv",
        "mock:no=softmax+no=exp",
        "cpu",
    )


def test_a_qdq_model_is_shown_as_quantised_layers(partitions):
    def rounded(x):
        return [
            (f"{x}q", "QuantizeLinear", f"{x} scale zero"),
            (f"{x}d", "DequantizeLinear", f"{x}q scale zero"),
        ]

    inputs = {"x": normal(1, 4, 6, 6)}
    model = onnx_model(
        [
            *rounded("x"),
            ("w", "DequantizeLinear", "codes scales", {"axis": 0}),
            ("a", "Conv", "xd w bias", {"pads": [1] * 4}),
            *rounded("a"),
            ("sum", "Add", "ad xd"),
            ("b", "Relu", "sum"),
            *rounded("b"),
            ("c", "HardSwish", "bd"),
            *rounded("c"),
        ],
        inputs,
        scale=f32(0.05),
        zero=np.int8(-5),
        codes=random.integers(-127, 128, (4, 4, 3, 3), np.int8),
        scales=f32([0.001, 0.002, 0.003, 0.004]),
        bias=normal(4),
    )
    [layers] = partitions(model, inputs, fallback=False)
    assert [it for it in layers.split() if not it.startswith("transpose")] == [
        "convert(v0)v1",
        "conv(v1,c4,c4)v1",
        "add(v1,v1)v1",
        "clamp(v1)v1",
        "hard_swish(v1)v1",
        "convert(v1)v0",
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([("y", "Clip", "x low high")], "clamp"),
        ([("y", "Elu", "x")], "elu"),
        ([("y", "Gelu", "x", {"approximate": "tanh"})], "gelu_tanh"),
        ([("g", "Sigmoid", "x"), ("y", "Mul", "g x")], "silu"),
        ([("g", "HardSigmoid", "x", {"alpha": 1 / 6}), ("y", "Mul", "x g")], "hard_swish"),
        ([("g", "HardSigmoid", "x", {"alpha": 0.2}), ("y", "Mul", "x g")], "hard_sigmoid mul"),
        ([("t", "Tanh", "x"), ("g", "Sigmoid", "t"), ("y", "Mul", "x g")], "tanh sigmoid mul"),
        ([("y", "LayerNormalization", "x gain gain")], "layer_norm mul add"),
    ],
)
def test_activations_are_shown_whole(lines, expected, partitions):
    inputs = {"x": 3 * normal(3, 8)}
    model = onnx_model(lines, inputs, low=f32(-1), high=f32(2), gain=normal(8))
    assert kinds(partitions(model, inputs, fallback=False)) == [expected]


@pytest.mark.parametrize(
    ("mode", "convention", "expected"),
    [
        ("linear", "half_pixel", ["resize_linear"]),
        ("linear", "align_corners", ["resize_linear"]),
        ("nearest", "asymmetric", ["resize_nearest"]),
        ("cubic", "half_pixel", []),
    ],
)
def test_a_resize_is_shown_only_if_the_header_has_its_convention(
    mode, convention, expected, partitions
):
    inputs = {"x": normal(1, 5, 6, 3)}
    attributes = {"mode": mode, "coordinate_transformation_mode": convention}
    node = ("y", "Resize", "x roi scales", attributes | {"nearest_mode": "floor"})
    model = onnx_model([node], inputs, roi=f32([]), scales=f32([1, 2, 1.5, 1]))
    assert kinds(partitions(model, inputs)) == expected


@pytest.mark.parametrize(
    ("options", "expected"), [(["no=silu"], ["sigmoid mul"]), (["only=mul"], [])]
)
def test_a_refused_layer_is_taken_in_pieces_only_if_all_are_claimed(options, expected, partitions):
    inputs = {"x": normal(3, 8)}
    model = onnx_model([("g", "Sigmoid", "x"), ("y", "Mul", "x g")], inputs)
    assert kinds(partitions(model, inputs, *options)) == expected


def test_attention_is_offered_in_pieces(partitions):
    inputs = {name: normal(1, 2, 5, 8) for name in "qkv"}
    model = onnx_model([("y", "Attention", "q k v")], inputs)
    assert " ".join(kinds(partitions(model, inputs, fallback=False))).count("matmul") == 2


def test_fp16_is_allowed_layer_by_layer(partitions):
    [layers] = kinds(partitions(DEMO, images(), precision="fp16", keep_fp32=["conv2", "softmax"]))
    assert (
        layers == "conv16 clamp16 conv clamp16 max_pool16 conv16 clamp16 reshape matmul16 softmax"
    )


def test_each_new_shape_is_compiled_and_known_ones_are_kept():
    session, plain = falconet.Session(DEMO, backend=mock()), falconet.Session(DEMO)
    for batch in (2, 3, 4, 2, 3):
        found, wanted = (it.run(images(batch, batch))["scores"] for it in (session, plain))
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert (session.planning.compiled, session.planning.derived) == (3, 0)


def test_a_growing_cache_stays_on_the_cpu():
    builder = falconet.Builder()
    x = builder.input("x", "float32", [1, 1, 4])
    cache = builder.concat([builder.input("past", "float32", [1, -1, 4]), x], 1)
    builder.output("present", cache)
    builder.output("y", builder.reduce("sum", builder.activation("tanh", cache), [1]))
    session = falconet.Session(builder.build(), backend=mock(), state={"past": "present"})
    rows = normal(4, 1, 1, 4)
    for count in range(1, 5):
        found = session.run([rows[count - 1]])["y"]
        np.testing.assert_allclose(found, np.tanh(rows[:count]).sum(0)[0], atol=1e-6)


@pytest.mark.parametrize("options", [[], ["fault=decline", "on=matmul"]])
def test_training_runs_on_a_plugin(options, notices):
    x, labels = normal(16, 8), np.arange(16) % 2
    model = falconet.make_mlp([8, 16, 2])
    trainers = (falconet.Trainer(model, backend=it) for it in (mock("describe", *options), "cpu"))
    found, wanted = ([it.step(x, labels).loss for _ in range(3)] for it in trainers)
    np.testing.assert_allclose(found, wanted, rtol=1e-4)
    assert any(("SRAM is full" if options else "matmul(") in line for line in notices())


@pytest.mark.skipif(not SHARED.exists(), reason=f"{SHARED} is absent")
@pytest.mark.parametrize("name", ["mlperf_kws_int8.tflite", "micro_kws_qdq.onnx"])
def test_a_trained_quantised_model_is_one_partition(name, partitions):
    path = SHARED / "models" / name
    inputs = [np.load(path.with_suffix(".npz"))["input_0"]]
    assert len(partitions(path, inputs, fallback=False)) == 1
