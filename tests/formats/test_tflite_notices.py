"""The notices for what a TFLite file says and the importer doesn't read."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from tflite_graphs import (
    Tensor,
    assert_same,
    fed,
    floats,
    graph,
    model,
    model_table,
    op,
    open_session,
    open_with_notices,
    options_kind,
    packed,
    schema,
    table,
)

import falconet


def two_sums():
    x, y = fed(floats(2)), Tensor()
    options = {"fusedActivationFunction": 0}
    return model_table(
        graph(op("ADD", [x, x], y, **options), op("ADD", [y, x], Tensor(), **options))
    )


def notices_of(root):
    """The model must run all the same."""
    session, notices = open_with_notices(packed(root))
    assert_same(session.run([floats(2)]).values(), [3 * floats(2)])
    return notices


def add_field(monkeypatch, kind, number):
    """Makes each table of a kind hold one more field, as a newer schema's might."""

    def start(builder):
        builder.StartObject(number + 1)
        builder.PrependInt32Slot(number, 7, 0)

    monkeypatch.setattr(schema, kind + "Start", start)


@pytest.mark.parametrize(
    ("kind", "number", "start"),
    [
        ("AddOptions", 2, "ADD has the option number 2,"),
        ("AddOptions", 70, "ADD has the option number 70,"),
        ("Operator", 14, "an operator has the field number 14,"),
        ("Tensor", 11, "a tensor has the field number 11,"),
        ("QuantizationParameters", 7, "a tensor's quantisation has the field number 7,"),
        ("SubGraph", 6, "a subgraph has the field number 6,"),
        ("Model", 10, "the model has the field number 10,"),
    ],
)
def test_a_field_of_a_newer_schema_is_noticed_once(monkeypatch, kind, number, start):
    root = two_sums()
    root.subgraphs[0].tensors[0].quantization = table("QuantizationParameters")
    assert notices_of(root) == []
    add_field(monkeypatch, kind, number)
    [notice] = notices_of(root)
    assert notice.startswith(start)


def test_a_second_table_of_options_is_noticed():
    root = two_sums()
    first = root.subgraphs[0].operators[0]
    first.builtinOptions2 = table("StablehloIotaOptions", iotaDimension=1)
    first.builtinOptions2Type = schema.BuiltinOptions2.StablehloIotaOptions
    [notice] = notices_of(root)
    assert notice.startswith("ADD has the option number 0,")


def test_a_custom_option_is_noticed_by_name():
    options = {"ksize": [1] * 5, "strides": [1] * 5, "padding": "SAME", "ceil_mode": True}
    options |= {"T": 1, "_output_quantized": True}
    x = fed(floats(1, 2, 2, 2, 1))
    layer = op("MaxPool3D", [x], Tensor(), custom=bytes(flexbuffers.Dumps(options)))
    [notice] = open_with_notices(model(graph(layer)))[1]
    assert notice.startswith("MaxPool3D has the option 'ceil_mode',")


def test_a_newer_schema_version_is_noticed(doubts):
    root = two_sums()
    root.version = 4
    [notice] = notices_of(root)
    assert "schema version 4" in notice
    assert doubts.take()


def with_every_option(name):
    """A model that opens, with open shapes so that nothing runs, and with each option written."""

    def body(inputs, outputs):
        arguments = [Tensor() for _ in range(inputs)]
        return graph(inputs=arguments, outputs=arguments[:outputs])

    x, a, b = fed(floats(1), shapeSignature=[-1]), Tensor(), Tensor()
    inputs, outputs, called = {
        "CALL_ONCE": (0, 0, body(0, 0)),
        "IF": (2, 1, body(1, 1)),
        "VAR_HANDLE": (0, 1, body(0, 0)),
        "ASSIGN_VARIABLE": (2, 0, body(0, 0)),
        "STABLEHLO_CASE": (2, 1, body(1, 1)),
        "STABLEHLO_SCATTER": (3, 1, body(2, 1)),
        "STABLEHLO_REDUCE_WINDOW": (2, 1, graph(op("MUL", [a, b], Tensor()), inputs=[a, b])),
        "STABLEHLO_RNG_BIT_GENERATOR": (1, 2, body(0, 0)),
    }.get(name, (1, 1, body(1, 1)))
    defaults = vars(table(options_kind(name))) if options_kind(name) else {}
    options = {key: [1, 1] if old is None else int(old != 1) for key, old in defaults.items()}
    special = {"min": -1, "numBits": 8, "name": "n", "container": "c", "sharedName": "s"}
    special["quantSpec"] = None  # It is refused.
    options |= {key: value for key, value in special.items() if key in options}
    results = [Tensor(np.int32) for _ in range(outputs)]
    layer = op(name, [x] * inputs, results, **options)
    return model_table(graph(layer, inputs=[x], outputs=[x]), called)


def is_supported(name):
    try:
        falconet.Model(packed(with_every_option(name)))
    except falconet.Error as error:
        return f"support: {name}. " not in str(error)
    return True


def supported_builtins():
    others = {"CUSTOM", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    names = [name for name in vars(schema.BuiltinOperator) if name.isupper() and name not in others]
    unwritable = {"STABLEHLO_CONVOLUTION", "STABLEHLO_CUSTOM_CALL"}
    names = [name for name in names if name not in unwritable and is_supported(name)]
    assert len(names) > 160
    return names


def test_every_option_of_the_schema_is_read_or_acknowledged():
    for name in supported_builtins():
        open_session(packed(with_every_option(name)))


def test_an_operators_version_is_noticed_if_litert_would_refuse_it(doubts):
    def litert_has(code):
        root = two_sums()
        root.operatorCodes.append(code)
        try:
            return bool(Interpreter(model_content=packed(root)))
        except ValueError:
            return False

    for name in supported_builtins():
        root = with_every_option(name)
        code = root.operatorCodes[0]
        code.version += 1
        while litert_has(code):
            open_session(packed(root))
            code.version += 1
        [notice] = open_with_notices(packed(root))[1]
        assert notice.startswith(f"{name} has version {code.version},")
    assert doubts.take()
