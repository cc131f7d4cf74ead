"""Quantises a model, and holds the file against the float model and against its stock runtime."""

import itertools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import falconet

TFLITE_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_numbers = itertools.count()


def distance(found, expected):
    """The largest relative RMS error of an output."""
    pairs = [(np.float64(a), np.float64(b)) for a, b in zip(found, expected, strict=True)]
    assert all(a.shape == b.shape for a, b in pairs)
    return max(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs)


def litert_runs(path):
    def run(kernels, arrays):
        interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels, num_threads=1)
        for port, x in zip(interpreter.get_input_details(), arrays, strict=True):
            if tuple(port["shape"]) != x.shape:
                interpreter.resize_tensor_input(port["index"], x.shape)
        interpreter.allocate_tensors()
        for port, x in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

    kinds = OpResolverType.BUILTIN, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    if b"Convolution2DTransposeBias" in Path(path).read_bytes():
        kinds = kinds[:1]  # Only XNNPACK has this operator.
    return [lambda arrays, kernels=kernels: run(kernels, arrays) for kernels in kinds]


def onnx_runtime_run(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it may saturate.
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def falconet_run(source):
    session = falconet.Session(source, threads=1)

    def run(arrays):
        session.reset()
        return list(session.run(arrays).values())

    return run


def real_outputs(run, model, samples):
    """Each output over all samples. The inputs and outputs are real numbers, whatever the ports."""
    results = []
    for arrays in samples:
        given = zip(arrays, model.inputs, strict=True)
        found = run([x if x.dtype == it.dtype else falconet.quantise(x, it) for x, it in given])
        assert [y.dtype for y in found] == [it.dtype for it in model.outputs]
        results.append(
            [falconet.dequantise(y, it) for y, it in zip(found, model.outputs, strict=True)]
        )
    return [np.concatenate([y.ravel() for y in column]) for column in zip(*results, strict=True)]


def disagreement(path, samples):
    """The most by which a stock runtime differs from Falconet."""
    model = falconet.Model(path)
    ours = real_outputs(falconet_run(model), model, samples)
    peers = litert_runs(path) if path.suffix == ".tflite" else [onnx_runtime_run(path)]
    return max(distance(real_outputs(peer, model, samples), ours) for peer in peers)


@dataclass
class Outcome:
    path: Path
    model: falconet.Model
    report: falconet.QuantiserReport
    # The distance from the float model.
    error: float
    disagreement: float

    @property
    def operators(self):
        if self.path.suffix == ".onnx":
            return Counter(node.op_type for node in onnx.load(self.path).graph.node)
        table = schema.ModelT.InitFromPackedBuf(self.path.read_bytes())
        codes = [max(it.builtinCode, it.deprecatedBuiltinCode) for it in table.operatorCodes]
        return Counter(TFLITE_KINDS[codes[op.opcodeIndex]] for op in table.subgraphs[0].operators)

    @property
    def float_kinds(self):
        return sorted(layer.kind for layer in self.report.float_layers)


def quantised(source, samples, *, calibrates=True, **options):
    """`source` is a path, a file's bytes or an ONNX proto, and each sample a list of arrays."""
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    is_tflite = content[4:8] == b"TFL3"
    original, path = falconet.Model(source), Path(f"{next(_numbers)}")
    path = path.with_suffix(".tflite" if is_tflite else ".onnx")
    data = samples if calibrates else None
    result = falconet.quantise_model(original, data, threads=1, **options)
    result.model.save(path)
    model = falconet.Model(path)

    def described(ports):
        return [(it.name, it.shape, options.get("io") or it.dtype) for it in ports]

    assert described(model.inputs + model.outputs) == described(original.inputs + original.outputs)
    assert model.signatures == original.signatures
    assert model.metadata == original.metadata
    ours = real_outputs(falconet_run(model), model, samples)
    return Outcome(
        path,
        model,
        result.report,
        distance(ours, real_outputs(falconet_run(original), original, samples)),
        disagreement(path, samples),
    )


def normal_samples(*shape, count=8, mean=0):
    random = np.random.default_rng(shape)
    return [[np.float32(random.normal(mean, 1, shape))] for _ in range(count)]
