"""Makes small TFLite models, and holds Falconet's results against LiteRT's.

    x = fed(floats(2, 3))
    check(op("ADD", [x, floats(3)], Tensor(), fusedActivationFunction=1))

An operator's input is a Tensor, None if it is left out, or else the contents of a constant.
"""

import logging.handlers
import re
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

import falconet

BACKENDS = ("reference", "cpu")
BUILTIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
REFERENCE = OpResolverType.BUILTIN_REF
XNNPACK = OpResolverType.BUILTIN

# The operators whose options table isn't named after them.
OPTIONS = {
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": "Pool2D",
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": "Reducer",
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": "Random",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}
KINDS = {kind.lower(): kind for kind in vars(schema.BuiltinOptions) | vars(schema.BuiltinOptions2)}
# The codes of the operators that the delegate doesn't take.
LEFT_TO_LITERT = {
    code
    for name, code in vars(schema.BuiltinOperator).items()
    if re.fullmatch(
        r"IF|WHILE|CALL(_ONCE)?|VAR_HANDLE|\w+_VARIABLE|RANDOM_\w+|MULTINOMIAL|BUCKETIZE"
        r"|REDUCE_WINDOW|STABLEHLO_\w+",
        name,
    )
}


@dataclass(eq=False)
class Tensor:
    dtype: object = np.float32
    shape: tuple = ()
    # A number each, or a list along `axis`.
    scale: object = None
    zero: object = 0
    axis: int = 0
    name: str | None = None
    contents: np.ndarray | None = None
    # What `check` feeds it.
    example: np.ndarray | None = None
    # More fields of the schema's table, such as isVariable or shapeSignature.
    fields: dict = field(default_factory=dict)


def array(values):
    """Python's numbers become int32 or float32."""
    if isinstance(values, np.ndarray | np.generic):
        return np.asarray(values)
    x = np.asarray(values)
    return x.astype({"i": np.int32, "f": np.float32}.get(x.dtype.kind, x.dtype))


def constant(values, scale=None, zero=0, axis=0, **fields):
    x = array(values)
    return Tensor(x.dtype, x.shape, scale, zero, axis, contents=x, fields=fields)


def fed(values, scale=None, zero=0, name=None, **fields):
    """An input, with the value to try it on."""
    x = array(values)
    return Tensor(x.dtype, x.shape, scale, zero, name=name, example=x, fields=fields)


def variable(dtype, shape, scale=None, zero=0):
    return Tensor(dtype, shape, scale, zero, fields={"isVariable": True})


def like(x, shape=()):
    """A result with x's type and quantisation."""
    return Tensor(x.dtype, shape, x.scale, x.zero)


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def integers(dtype, *shape, low=None, high=None, seed=0):
    """From `low` to `high` inclusive, which default to the type's limits."""
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, True))


@dataclass
class Operator:
    name: str
    inputs: list
    outputs: list
    options: dict
    custom: bytes | None
    intermediates: list


def op(name, /, inputs, outputs=(), *, custom=None, intermediates=(), **options):
    """`custom` holds a custom operator's options. The others go by their names in the schema."""
    inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    return Operator(name, inputs, outputs, options, custom, list(intermediates))


@dataclass
class Graph:
    operators: list
    inputs: list
    outputs: list
    signature: str | None = None


def graph(*operators, inputs=None, outputs=None, signature=None):
    """By default, its inputs are the `fed` tensors, and its outputs the last operator's.

    A signature calls each input and output by its tensor's name in capitals.
    """
    if inputs is None:
        read = (x for each in operators for x in each.inputs if x and x.example is not None)
        inputs = list(dict.fromkeys(read))
    outputs = operators[-1].outputs if outputs is None else outputs
    return Graph(list(operators), inputs, outputs, signature)


def table(kind, **fields):
    """One of the schema's tables."""
    made = getattr(schema, kind + "T")()
    assert fields.keys() <= vars(made).keys(), f"{kind} has only {list(vars(made))}"
    vars(made).update(fields)
    return made


def _tensor(x, name, buffers):
    code = getattr(schema.TensorType, np.dtype(x.dtype).name.upper())
    fields = {"name": name, "type": code, "shape": list(x.shape), "hasRank": True}
    if x.contents is not None:
        fields["buffer"] = len(buffers)
        buffers.append(table("Buffer", data=np.frombuffer(x.contents.tobytes(), np.uint8)))
    if x.scale is not None:
        scales = np.atleast_1d(x.scale).astype(np.float32)
        zeros = np.broadcast_to(x.zero, scales.shape).astype(np.int64)
        fields["quantization"] = table(
            "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=x.axis
        )
    return table("Tensor", **fields | x.fields)


def options_kind(name):
    """The name of an operator's options table, or None."""
    stem = next((v for k, v in OPTIONS.items() if name in k.split()), name)
    return KINDS.get(stem.replace("_", "").lower() + "options")


def _options(operator):
    if not operator.options:
        return {}
    kind = options_kind(operator.name)
    newer = "2" if hasattr(schema.BuiltinOptions2, kind) else ""
    return {
        f"builtinOptions{newer}": table(kind, **operator.options),
        f"builtinOptions{newer}Type": getattr(getattr(schema, "BuiltinOptions" + newer), kind),
    }


def _code(name):
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    custom = name if code == schema.BuiltinOperator.CUSTOM else None
    version = 2 if name == "BROADCAST_TO" else 1  # It has no version 1.
    return table(
        "OperatorCode",
        builtinCode=code,
        deprecatedBuiltinCode=min(code, 127),
        customCode=custom,
        version=version,
    )


def _subgraph(source, names, buffers):
    index = {}

    def numbers(tensors):
        return [-1 if x is None else index.setdefault(x, len(index)) for x in tensors]

    inputs = numbers(source.inputs)
    operators = [
        table(
            "Operator",
            opcodeIndex=names.index(each.name),
            inputs=numbers(each.inputs),
            outputs=numbers(each.outputs),
            intermediates=numbers(each.intermediates) or None,
            customOptions=None if each.custom is None else list(each.custom),
            **_options(each),
        )
        for each in source.operators
    ]
    outputs = numbers(source.outputs)
    tensors = [_tensor(x, x.name or f"t{i}", buffers) for x, i in index.items()]
    return table("SubGraph", tensors=tensors, inputs=inputs, outputs=outputs, operators=operators)


def _signature(key, number, subgraph):
    inputs, outputs = (
        [table("TensorMap", name=subgraph.tensors[i].name.upper(), tensorIndex=i) for i in ports]
        for ports in (subgraph.inputs, subgraph.outputs)
    )
    return table(
        "SignatureDef", signatureKey=key, subgraphIndex=number, inputs=inputs, outputs=outputs
    )


def model_table(*graphs):
    names = list(dict.fromkeys(each.name for source in graphs for each in source.operators))
    buffers = [table("Buffer")]
    subgraphs = [_subgraph(source, names, buffers) for source in graphs]
    return table(
        "Model",
        version=3,
        operatorCodes=[_code(name) for name in names],
        subgraphs=subgraphs,
        buffers=buffers,
        signatureDefs=[
            _signature(source.signature, i, subgraphs[i])
            for i, source in enumerate(graphs)
            if source.signature
        ],
    )


def packed(root):
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def model(*graphs):
    """The bytes of a file. The first graph is the main one."""
    return packed(model_table(*graphs))


class Peer:
    """LiteRT, called as a Session is. It keeps its state from run to run."""

    def __init__(self, content, kernels=BUILTIN, delegates=None):
        self.interpreter = Interpreter(
            model_content=content,
            num_threads=1,
            experimental_op_resolver_type=kernels,
            experimental_delegates=delegates,
        )

    def run(self, feed):
        interpreter = self.interpreter
        inputs = interpreter.get_input_details()
        for port, x in zip(inputs, feed, strict=True):
            if tuple(port["shape"]) != x.shape:
                interpreter.resize_tensor_input(port["index"], np.int32(x.shape))
        interpreter.allocate_tensors()
        for port, x in zip(inputs, feed, strict=True):
            interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        # LiteRT can't hand over an empty tensor.
        return [
            interpreter.get_tensor(port["index"])
            if port["shape"].all()
            else np.empty(port["shape"], port["dtype"])
            for port in interpreter.get_output_details()
        ]


def falconet_delegate(**options):
    """The options have underscores in place of hyphens."""
    named = {name.replace("_", "-"): value for name, value in options.items()}
    return load_delegate(falconet.delegate_path(), named)


def through_delegate(content):
    """LiteRT with Falconet's delegate, which must take every operator but those LEFT_TO_LITERT."""
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes
    is_whole = LEFT_TO_LITERT.isdisjoint(code.builtinCode for code in codes)
    delegate = falconet_delegate(disable_tflite_runtime_fallback=is_whole, logging_severity="error")
    return Peer(content, delegates=[delegate])


def open_with_notices(content, **options):
    """A session, and what it says of the parts of the file that the importer left unread."""
    logger, handler = logging.getLogger("falconet"), logging.handlers.BufferingHandler(1000)
    logger.addHandler(handler)
    try:
        session = falconet.Session(content, **options)
    finally:
        logger.removeHandler(handler)
    lines = [record.getMessage() for record in handler.buffer]
    return session, [line for line in lines if "results may be wrong" in line]


def open_session(content, **options):
    """Fails if the importer has left any of the file unread."""
    session, notices = open_with_notices(content, **options)
    assert notices == []
    return session


def run(content, feed, backend="cpu"):
    return list(open_session(content, backend=backend).run(feed).values())


def assert_same(actual, expected, rtol=1e-4, atol=1e-5, steps=0):
    """Integers may differ by `steps`."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind not in "biu":
            np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), rtol, atol)
        elif steps:
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), 0, steps)
        else:
            np.testing.assert_array_equal(ours, theirs)


def gives(content, feeds, expected, **tolerances):
    """Runs the feeds, in order, through one session of each backend."""
    for backend in BACKENDS:
        session = open_session(content, backend=backend)
        for feed, outputs in zip(feeds, expected, strict=True):
            assert_same(session.run(feed).values(), outputs, **tolerances)


def agree(content, *feeds, kernels=BUILTIN, **tolerances):
    """Holds each backend, and the delegate, against LiteRT's own kernels."""
    peer = Peer(content, kernels)
    expected = [peer.run(feed) for feed in feeds]
    gives(content, feeds, expected, **tolerances)
    delegated = through_delegate(content)
    for feed, outputs in zip(feeds, expected, strict=True):
        assert_same(delegated.run(feed), outputs, **tolerances)


def check(*operators, expected=None, **settings):
    """Runs the operators on their `fed` values, and compares with LiteRT or with `expected`."""
    main = graph(*operators)
    feed = [x.example for x in main.inputs]
    if expected is None:
        agree(model(main), feed, **settings)
    else:
        gives(model(main), [feed], [expected], **settings)


def refused(content, message, feed=None):
    """Without a feed, opening the model must fail already."""
    with pytest.raises(falconet.Error, match=message) as caught:
        falconet.Model(content) if feed is None else run(content, feed)
    return caught.value
