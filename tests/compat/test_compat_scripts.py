"""The same scripts on the real classes and on Falconet's stand-ins."""

import ctypes
import os
import pickle
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import falconet
import falconet.compat.litert
import falconet.compat.onnxruntime

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples" / "fashion" / "model.onnx"


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_alike(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    else:
        assert ours == theirs


def made(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


def tensor(name, dtype=schema.TensorType.FLOAT32, **fields):
    return made(schema.TensorT, name=name, type=dtype, shape=[1, 3], **fields)


def subgraph(tensors, inputs, output, code):
    op = made(schema.OperatorT, opcodeIndex=code, inputs=inputs, outputs=[output])
    return made(schema.SubGraphT, tensors=tensors, inputs=inputs, outputs=[output], operators=[op])


def signature(key, number, inputs, outputs):
    def maps(names):
        return [made(schema.TensorMapT, name=name, tensorIndex=i) for name, i in names.items()]

    fields = {"inputs": maps(inputs), "outputs": maps(outputs)}
    return made(schema.SignatureDefT, signatureKey=key, subgraphIndex=number, **fields)


@pytest.fixture(scope="module")
def tflite():
    """Two signatures: a - b with an open batch, and the dequantisation of a fixed one."""
    halves = made(schema.QuantizationParametersT, scale=[0.5], zeroPoint=[3])
    difference = [tensor(name, shapeSignature=[-1, 3]) for name in ("out:0", "b:0", "a:0")]
    codes = [schema.BuiltinOperator.SUB, schema.BuiltinOperator.DEQUANTIZE]
    model = made(
        schema.ModelT,
        version=3,
        buffers=[schema.BufferT()],
        operatorCodes=[
            made(schema.OperatorCodeT, builtinCode=c, deprecatedBuiltinCode=c) for c in codes
        ],
        subgraphs=[
            subgraph(difference, [2, 1], 0, 0),
            subgraph(
                [tensor("q:0", schema.TensorType.INT8, quantization=halves), tensor("r:0")],
                [0],
                1,
                1,
            ),
        ],
        signatureDefs=[
            signature("subtract", 0, {"b": 1, "a": 2}, {"difference": 0}),
            signature("convert", 1, {"q": 0}, {"real": 1}),
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def failure(action, *arguments, **options):
    with pytest.raises(Exception) as caught:  # noqa: B017 - its type is what is compared
        action(*arguments, **options)
    return caught.type


def tensors_script(module, content):
    interpreter = module.Interpreter(model_content=content, num_threads=1)
    yield interpreter.get_input_details(), interpreter.get_output_details()
    yield failure(interpreter.invoke)
    interpreter.allocate_tensors()
    a, b = (details["index"] for details in interpreter.get_input_details())
    out = interpreter.get_output_details()[0]["index"]
    interpreter.set_tensor(a, np.float32([[5, 6, 7]]))
    interpreter.tensor(b)()[0] = [1, 2, 4]
    interpreter.invoke()
    first = interpreter.get_tensor(out)
    yield failure(interpreter.set_tensor, a, np.ones((1, 3)))
    yield failure(interpreter.set_tensor, a, np.ones((2, 3), np.float32))
    yield failure(interpreter.resize_tensor_input, a, [1, 4], strict=True)
    for shape, strict in (([4, 3], True), ([2, 5], False), ([1, 3], False)):
        for index in (a, b):
            interpreter.resize_tensor_input(index, shape, strict=strict)
        interpreter.allocate_tensors()
        yield interpreter.get_tensor_details()
        interpreter.set_tensor(a, np.full(shape, 9, np.float32))
        interpreter.tensor(b)().fill(2)
        interpreter.invoke()
        yield interpreter.tensor(out)().copy()
    interpreter.reset_all_variables()
    yield first


def signatures_script(module, content):
    interpreter = module.Interpreter(
        model_content=content, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF
    )
    yield interpreter.get_signature_list()
    yield failure(interpreter.get_signature_runner), failure(interpreter.get_signature_runner, "x")
    subtract, convert = map(interpreter.get_signature_runner, ("subtract", "convert"))
    yield convert.get_input_details(), convert.get_output_details()
    yield subtract(b=np.ones((2, 3), np.float32), a=np.zeros((2, 3), np.float32))
    yield subtract.get_input_details(), subtract.get_output_details()
    yield convert(q=np.int8([[1, 3, 8]])), convert(q=np.int8([[4], [5]]))
    yield failure(convert, x=np.int8([[1, 3, 8]])), failure(convert, q=np.ones((1, 3)))


def refusals_script(module, content):
    yield failure(module.Interpreter)
    yield failure(module.Interpreter, "absent.tflite")
    yield failure(module.Interpreter, model_content=content[:40])
    yield failure(module.Interpreter, str(DEMO))
    yield failure(module.Interpreter, model_content=content, num_threads=0)


@pytest.mark.parametrize("script", [tensors_script, signatures_script, refusals_script])
def test_litert(script, tflite):
    assert_alike(list(script(falconet.compat.litert, tflite)), list(script(litert, tflite)))


def test_litert_on_a_trained_model_with_its_batch_resized():
    path = ROOT.parent / "shared" / "models" / "mobilenet_v1_025_224_float.tflite"
    if not path.exists():
        pytest.skip("../shared is absent")

    def script(module):
        interpreter = module.Interpreter(str(path))
        [image] = interpreter.get_input_details()
        x = np.random.default_rng(0).random((2, *image["shape"][1:]), np.float32)
        interpreter.resize_tensor_input(image["index"], x.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(image["index"], x)
        interpreter.invoke()
        [scores] = interpreter.get_output_details()
        return image, scores, interpreter.get_tensor(scores["index"])

    assert_alike(script(falconet.compat.litert), script(litert))


def test_a_session_takes_a_signature_and_both_names_of_a_tensor(tflite):
    session = pickle.loads(pickle.dumps(falconet.Session(tflite, signature="convert")))
    assert sorted(session.model.signatures) == ["convert", "subtract"]
    for name in ("q", "q:0"):
        assert session.run({name: [[1, 3, 8]]})["real"].tolist() == [[-1, 0, 2.5]]
    with pytest.raises(falconet.Error, match="twice"):
        session.run({"q": [[0] * 3], "q:0": [[0] * 3]})
    with pytest.raises(falconet.Error, match="pass `signature` to"):
        falconet.Session(session.model, signature="subtract")


def test_c_lists_the_signatures(tflite):
    build = Path(os.environ.get("FALCONET_BUILD", ROOT / "build"))
    library, model = ctypes.CDLL(str(build / "lib" / "libfalconet.so")), ctypes.c_void_p()
    library.falconet_model_signature.restype = ctypes.c_char_p
    size = ctypes.c_size_t(len(tflite))
    assert library.falconet_model_from_bytes(tflite, size, None, ctypes.byref(model)) == 0
    assert library.falconet_model_signature_count(model) == 2
    names = [library.falconet_model_signature(model, ctypes.c_size_t(i)) for i in range(3)]
    assert names == [b"subtract", b"convert", None]
    library.falconet_model_free(model)


def test_verify_takes_a_signature(tflite):
    found = falconet.verify(tflite, {"q:0": [[1, 3, 8]]}, signature="convert")
    assert found.outputs == [falconet.OutputError("real", 0, 2.5)]


def test_each_stand_in_refuses_the_other_format(tflite):
    with pytest.raises(falconet.Error, match="this is a .tflite model"):
        falconet.compat.onnxruntime.InferenceSession(tflite)
    with pytest.raises(ValueError, match="this is no .tflite model"):
        falconet.compat.litert.Interpreter(DEMO)


def onnxruntime_script(ort, source):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    yield session.get_providers(), session.get_session_options().intra_op_num_threads
    yield "CPUExecutionProvider" in ort.get_available_providers(), ort.get_device()
    yield isinstance(ort.get_build_info(), str)
    yield [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()]
    meta = session.get_modelmeta()
    yield meta.producer_name, meta.graph_name, meta.domain, meta.version, meta.description
    yield meta.graph_description, sorted(meta.custom_metadata_map.items())
    x = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    yield session.run(None, {"image": x})
    yield session.run(["scores"], {"image": x[:1].tolist()}, ort.RunOptions())
    yield session.run(output_names=[], input_feed={"image": x[::2]})
    for names, feed in ((["x"], {"image": x}), (None, {}), (None, {"image": x.astype(float)})):
        yield bool(failure(session.run, names, feed))


def annotated():
    model = onnx.load(DEMO)
    model.model_version, model.doc_string, model.domain = 300, "Kleidung, 28\u00d728", "org.example"
    model.graph.doc_string = "A small net"
    model.metadata_props.add(key="classes", value="10")
    return model.SerializeToString()


@pytest.mark.parametrize("source", [DEMO, str(DEMO), annotated()], ids=["path", "str", "bytes"])
def test_onnxruntime(source):
    ours = list(onnxruntime_script(falconet.compat.onnxruntime, source))
    assert_alike(ours, list(onnxruntime_script(onnxruntime, source)))


def test_onnxruntime_takes_one_element_for_a_scalar():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "scale (float[2] x, float k) => (float[2] y) { y = Mul(x, k) }"
    ).SerializeToString()
    feed = {"x": np.float32([1, 2]), "k": np.float32([3])}
    ours = falconet.compat.onnxruntime.InferenceSession(model).run(None, feed)
    assert_alike(ours, onnxruntime.InferenceSession(model).run(None, feed))
