"""The everyday calls of ONNX Runtime's InferenceSession, run by Falconet.

import falconet.compat.onnxruntime as ort
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._model import ModelSource
from falconet._name_lists import list_of, suggestions
from falconet._session import Session
from falconet._tensor import Array, TensorInfo

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_PROVIDER = "CPUExecutionProvider"
# What ONNX Runtime reports for a model that states no version.
_NO_VERSION = 2**63 - 1


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The rest tune ONNX Runtime's own machinery."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """These have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An open dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Falconet's notices go to the logger "falconet"."""


def _node_args(infos: list[TensorInfo]) -> list[NodeArg]:
    spellings = {"float32": "float", "float64": "double"}
    return [
        NodeArg(
            info.name,
            f"tensor({spellings.get(info.dtype.name, info.dtype.name)})",
            [
                extent if extent >= 0 else name or None
                for extent, name in zip(info.shape or (), info.dimension_names, strict=True)
            ],
        )
        for info in infos
    ]


class InferenceSession:
    """As onnxruntime.InferenceSession. Whichever providers are asked for, it runs on the CPU."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[object] | None = None,
        **kwargs: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._session = Session(path_or_bytes, threads=self._options.intra_op_num_threads)
        details = _core.onnx_details(self._session.model._core)
        if details is None:
            raise Error("this is a .tflite model: open it with falconet.Session")
        self._details = details
        inputs = self._session.inputs + self._session.model.optional_inputs
        self._scalars = {info.name for info in inputs if info.shape == ()}
        self._output_names = [info.name for info in self._session.outputs]

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value, which `run` takes too."""
        return _node_args(self._session.model.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        producer_name, domain, version, description, graph_name, graph_description = self._details
        return ModelMetadata(
            producer_name,
            domain,
            _NO_VERSION if version is None else version,
            description,
            graph_name,
            graph_description,
            self._session.model.metadata,
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[object] | None = None,
        provider_options: Sequence[object] | None = None,
    ) -> None:
        """Has no effect."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them for None."""
        if unknown := [name for name in output_names or () if name not in self._output_names]:
            known = suggestions(str(unknown[0]), self._output_names)
            raise Error(f"the model has no outputs {list_of(unknown)}, but {known}")
        # ONNX Runtime takes an array of one element for a scalar, and scripts rely on that.
        feed = {
            name: np.reshape(x, ()) if name in self._scalars and np.shape(x) == (1,) else x
            for name, x in input_feed.items()
        }
        results = self._session.run(feed)
        return [results[name] for name in output_names or self._output_names]
