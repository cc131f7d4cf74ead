"""Small classifiers in both formats, and ways to read the files that Falconet saves."""

import os
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import onnx_graphs
import tflite_graphs as tf
from ai_edge_litert import schema_py_generated as schema
from onnx_graphs import declared, floats, node
from test_cli_metadata import flat

SHARED = Path(os.environ.get("FALCONET_SHARED", Path(__file__).parents[3] / "shared"))
CONVOLUTION = {"strideW": 1, "strideH": 1, "padding": 1}


def plain(value):
    """One of the schema's objects as dictionaries and lists. Empty fields are left out."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not hasattr(value, "Pack"):
        return value
    fields = {name: plain(item) for name, item in vars(value).items()}
    return {name: item for name, item in fields.items() if item not in (None, b"", [], {})}


def tflite_contents(path):
    """All that a file says, with buffers and operator codes in place of their indices."""
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    for code in model.operatorCodes:
        code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
        code.deprecatedBuiltinCode = None
    for entry in [*(model.metadata or []), *(x for g in model.subgraphs for x in g.tensors)]:
        entry.buffer = model.buffers[entry.buffer].data
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            operator.opcodeIndex = model.operatorCodes[operator.opcodeIndex]
        for tensor in subgraph.tensors:
            tensor.quantization = tensor.quantization or schema.QuantizationParametersT()
    model.buffers = model.operatorCodes = model.metadataBuffer = None
    return plain(model)


def tflite_kinds(path):
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    operators = tflite_contents(path)["subgraphs"][0]["operators"]
    return [names[operator["opcodeIndex"]["builtinCode"]] for operator in operators]


def packed_files(path):
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def in_litert(path, *feed):
    """The outputs as real numbers."""
    peer = tf.Peer(Path(path).read_bytes())
    outputs = peer.run(feed)
    scalings = [port["quantization"] for port in peer.interpreter.get_output_details()]
    return [
        (y.astype(np.float32) - zero) * scale if scale else y
        for y, (scale, zero) in zip(outputs, scalings, strict=True)
    ]


def in_onnx_runtime(path, **feed):
    onnx.checker.check_model(path, full_check=True)
    return onnx_graphs.peer(path).run(None, feed)


def write_described(root, path):
    """Writes a model with a description, labels in two languages and a readme."""
    normalisation = {0: 1, 1: {0: np.float32([127.5]), 1: np.float32([127.5])}}
    image = {0: "image", 3: {0: 2, 1: {0: 1}}, 4: [normalisation]}
    labels = [{0: "names.txt", 2: 2, 3: "en"}, {0: "noms.txt", 2: 2, 3: "fr"}]
    outputs = [{0: "scores", 6: labels}, *[{0: "other"}] * (len(root.subgraphs[0].outputs) - 1)]
    about = {0: "Shapes", 3: [{2: [image], 3: outputs}], 5: "MIT", 6: [{0: "readme.txt", 2: 1}]}
    builder = flatbuffers.Builder()
    builder.Finish(flat(builder, about), b"M001")
    root.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(root.buffers))]
    root.buffers.append(schema.BufferT(data=list(builder.Output())))
    Path(path).write_bytes(tf.packed(root))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("names.txt", "a\nb\nc\nd\n")
        archive.writestr("noms.txt", "e\nf\ng\nh\n")
        archive.writestr("readme.txt", "Read me. " * 20)
    return path


def float_tflite(path="float.tflite"):
    """Takes [1, 6, 6, 1]. Its outputs are the probabilities, the features and the logits."""
    x = tf.fed(floats(1, 6, 6, 1), name="image")
    features = tf.Tensor(shape=(1, 4, 4, 4), name="features")
    logits, scores = (tf.Tensor(shape=(1, 4), name=name) for name in ("logits", "scores"))
    # A converter stores equal constants once.
    zeros = tf.constant(np.zeros(4, np.float32))
    main = tf.graph(
        tf.op(
            "CONV_2D",
            [x, floats(4, 3, 3, 1) / 3, zeros],
            features,
            fusedActivationFunction=1,
            **CONVOLUTION,
        ),
        tf.op("FULLY_CONNECTED", [features, floats(4, 64) / 8, zeros], logits, keepNumDims=False),
        tf.op("SOFTMAX", [logits], scores, beta=1.0),
        outputs=[scores, features, logits],
        signature="classify",
    )
    return write_described(tf.model_table(main), path)


def int8_tflite(path="int8.tflite"):
    """Takes uint8 [1, 6, 6, 1]. The range of its features stands in for a ReLU6."""
    x = tf.fed(np.zeros((1, 6, 6, 1), np.uint8), 1 / 128, 128, name="image")
    signed = tf.Tensor(np.int8, x.shape, 1 / 128, 0)
    features = tf.Tensor(np.int8, (1, 4, 4, 4), 6 / 255, -128, name="features")
    logits = tf.Tensor(np.int8, (1, 4), 0.1, 0, name="logits")
    soft = tf.Tensor(np.int8, (1, 4), 1 / 256, -128)
    scores = tf.Tensor(np.uint8, (1, 4), 1 / 256, 0, name="scores")
    scales = np.float32([0.01, 0.02, 0.015, 0.03])
    filters = tf.constant(tf.integers(np.int8, 4, 3, 3, 1, low=-127), scales)
    bias = tf.constant(tf.integers(np.int32, 4, low=-900, high=900), scales / 128)
    dense = tf.constant(tf.integers(np.int8, 4, 64, low=-127), 0.001)
    main = tf.graph(
        tf.op("QUANTIZE", [x], signed),
        tf.op("CONV_2D", [signed, filters, bias], features, **CONVOLUTION),
        tf.op("FULLY_CONNECTED", [features, dense, None], logits, keepNumDims=False),
        tf.op("SOFTMAX", [logits], soft, beta=1.0),
        tf.op("QUANTIZE", [soft], scores),
        signature="classify",
    )
    return write_described(tf.model_table(main), path)


def save_onnx(path, nodes, inputs, outputs, opset=17, ir_version=8, **constants):
    proto = onnx.helper.make_model(
        onnx_graphs.graph(nodes, inputs, outputs, **constants),
        opset_imports=[onnx.helper.make_opsetid("", opset)],
        ir_version=ir_version,
        producer_name="the test",
        doc_string="A small classifier",
    )
    onnx.helper.set_model_props(proto, {"labels": "a\nb\nc\nd", "licence": "MIT"})
    onnx.save(proto, path)
    return path


HEADS = {
    "dense": (
        [node("Flatten", "features", "flat"), node("Gemm", "flat w2 b2", "logits", transB=1)],
        (4, 64),
    ),
    "whole convolution": (
        [node("Conv", "features w2 b2", "map"), node("Flatten", "map", "logits")],
        (4, 4, 4, 4),
    ),
    "pooled convolution": (
        [
            node("Conv", "features w2 b2", "map"),
            node("GlobalAveragePool", "map", "mean"),
            node("Flatten", "mean", "logits"),
        ],
        (4, 4, 1, 1),
    ),
}


def float_onnx(path="float.onnx", head="dense"):
    """Takes [N, 1, 6, 6]. Its biases are stored once, as PyTorch stores equal ones."""
    layers, shape = HEADS[head]
    nodes = [
        node("Identity", "b1", "b2"),
        node("Conv", "image w1 b1", "sums", name="first", doc_string="The first layer"),
        node("HardSwish", "sums", "features"),
        *layers,
        node("Softmax", "logits", "scores"),
    ]
    outputs = [
        declared("scores", np.float32, ["N", 4]),
        declared("features", np.float32, ["N", 4, 4, 4]),
        declared("logits", np.float32, ["N", 4]),
    ]
    weights = {
        "w1": floats(4, 1, 3, 3) / 3,
        "b1": np.zeros(4, np.float32),
        "w2": floats(*shape) / 8,
    }
    return save_onnx(
        path, nodes, [declared("image", np.float32, ["N", 1, 6, 6])], outputs, **weights
    )


def qdq_onnx(path="qdq.onnx"):
    """The range of its features stands in for a ReLU."""
    nodes = [
        node("QuantizeLinear", "image s0 middle", "q0"),
        node("DequantizeLinear", "q0 s0 middle", "x"),
        node("DequantizeLinear", "q1 s1", "w1", axis=0),
        node("Conv", "x w1", "sums", name="first"),
        node("QuantizeLinear", "sums s2 bottom", "q2"),
        node("DequantizeLinear", "q2 s2 bottom", "features"),
        node("Flatten", "features", "flat"),
        node("DequantizeLinear", "q3 s3", "w2"),
        node("Gemm", "flat w2", "logits", transB=1, name="second"),
        node("Softmax", "logits", "soft"),
        node("QuantizeLinear", "soft s4 bottom", "q4"),
        node("DequantizeLinear", "q4 s4 bottom", "scores"),
    ]
    scales = {
        "s0": 1 / 128,
        "s1": [0.01, 0.02, 0.015, 0.01],
        "s2": 0.04,
        "s3": 0.001,
        "s4": 1 / 255,
    }
    return save_onnx(
        path,
        nodes,
        [declared("image", np.float32, ["N", 1, 6, 6])],
        [declared("scores", np.float32, ["N", 4])],
        **{name: np.float32(scale) for name, scale in scales.items()},
        middle=np.uint8(128),
        bottom=np.uint8(0),
        q1=tf.integers(np.int8, 4, 1, 3, 3),
        q3=tf.integers(np.int8, 4, 64),
    )
