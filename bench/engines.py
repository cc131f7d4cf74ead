"""Falconet and its peers behind one call, each set up as its own guide advises for latency.

An engine's function imports it, and returns the function that opens a model. A process loads only
the engine that it times, and the import stays out of the time to the first result.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from numpy.typing import NDArray

Arrays = list[NDArray[Any]]

# Takes inputs and gives outputs, both in the model's order.
Run = Callable[[Arrays], Arrays]

# Takes a path, a number of threads and a sample of the inputs. Where one path is opened again, for
# another caller, Falconet and ONNX Runtime share the model as a server would.
Open = Callable[[str, int, Arrays], Run]


def load_falconet(weight_cache: str = "", **options: Any) -> Open:
    import falconet

    shared_model = cache(partial(falconet.Model, weight_cache=weight_cache or None))

    def open_model(path: str, threads: int, _: Arrays) -> Run:
        session = falconet.Session(shared_model(path), threads=threads, **options)
        return lambda inputs: list(session.run(inputs).values())

    return open_model


def load_falconet_with_avx2() -> Open:
    os.environ["FALCONET_ISA"] = "avx2"
    return load_falconet()


def load_litert() -> Open:
    from ai_edge_litert.interpreter import Interpreter

    def open_model(path: str, threads: int, sample: Arrays) -> Run:
        interpreter = Interpreter(path, num_threads=threads)  # XNNPACK is on by default.
        for detail, array in zip(interpreter.get_input_details(), sample, strict=True):
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        sources = [detail["index"] for detail in interpreter.get_input_details()]
        results = [detail["index"] for detail in interpreter.get_output_details()]

        def run(inputs: Arrays) -> Arrays:
            for index, array in zip(sources, inputs, strict=True):
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in results]

        return run

    return open_model


def load_onnxruntime(is_oracle: bool = False) -> Open:
    """As an oracle it runs each operator as the file has it, with no fusion and no saturation."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    @cache
    def shared_session(path: str, threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if is_oracle:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.x64quantprecision", "1")
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def open_model(path: str, threads: int, _: Arrays) -> Run:
        session = shared_session(path, threads)
        names = [port.name for port in session.get_inputs()]
        return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))

    return open_model


def load_openvino(precision: str = "f32", weight_cache: str = "") -> Open:
    # With this import blocked, OpenVINO uses a stub in place of its usage reports.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    core.get_property("CPU", "FULL_DEVICE_NAME")  # Loads the plug-in, which counts as an import.

    def open_model(path: str, threads: int, sample: Arrays) -> Run:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,
            "CACHE_DIR": weight_cache,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # Or two threads on two virtual cores may become one.
        }
        compiled = None
        # Fixed shapes are faster, but some branches don't survive them. With a cache the quickest
        # start is from the path, which spares reading the model.
        if not weight_cache:
            model = core.read_model(path)
            with suppress(RuntimeError):
                model.reshape({i: list(array.shape) for i, array in enumerate(sample)})
                compiled = core.compile_model(model, "CPU", settings)
        request = (compiled or core.compile_model(path, "CPU", settings)).create_infer_request()
        return lambda inputs: list(
            request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
        )

    return open_model


@dataclass(frozen=True)
class Engine:
    title: str
    package: str
    suffixes: tuple[str, ...]
    # Those of Falconet and OpenVINO also take `weight_cache`, a folder.
    load: Callable[..., Open]


BOTH = (".tflite", ".onnx")
ENGINES = {
    "falconet": Engine("Falconet", "falconet", BOTH, load_falconet),
    "avx2": Engine("Falconet with AVX2", "falconet", BOTH, load_falconet_with_avx2),
    "litert": Engine("LiteRT", "ai-edge-litert", (".tflite",), load_litert),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", (".onnx",), load_onnxruntime),
    "openvino": Engine("OpenVINO", "openvino", BOTH, load_openvino),
    "bf16": Engine("Falconet in bf16", "falconet", BOTH, partial(load_falconet, precision="bf16")),
    "openvino_bf16": Engine("OpenVINO in bf16", "openvino", BOTH, partial(load_openvino, "bf16")),
    "reference": Engine("reference", "falconet", BOTH, partial(load_falconet, backend="reference")),
    "oracle": Engine(
        "ONNX Runtime, unoptimised", "onnxruntime", (".onnx",), partial(load_onnxruntime, True)
    ),
}
PEERS = ["litert", "onnxruntime", "openvino"]
BF16_ENGINES = ["bf16", "openvino_bf16"]
