"""The everyday calls of ONNX Runtime's InferenceSession, run by Falconet.

import falconet.compat.onnxruntime as ort
"""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._model import Model, ModelSource
from falconet._name_lists import list_of, suggestions
from falconet._session import Session
from falconet._tensor import Array, TensorInfo
from falconet.compat import _ort_errors
from falconet.compat._finder import VERSIONS
from falconet.compat._ort_errors import InvalidArgument
from falconet.compat._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    run_under,
)
from falconet.compat._ort_types import type_text
from falconet.compat._ort_values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
# ONNX Runtime's, which libraries compare with the one that they need.
__version__ = VERSIONS["onnxruntime"]

_PROVIDER = "CPUExecutionProvider"
# What ONNX Runtime reports for a model that states no version.
_NO_VERSION = 2**63 - 1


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


def get_all_providers() -> list[str]:
    return [_PROVIDER]


def get_build_info() -> str:
    return f"Falconet's stand-in for ONNX Runtime {__version__}"


def get_version_string() -> str:
    return __version__


def disable_telemetry_events() -> None:
    """Has no effect: Falconet sends none."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Has no effect: Falconet needs none of CUDA's libraries."""


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Falconet's notices go to the logger "falconet"."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, for the same reason."""


def _open(source: ModelSource, threads: int) -> tuple[Session, tuple[Any, ...]]:
    """A session, and the fields of the file's OnnxDetails."""
    try:
        model = Model(source)
    except Error as error:
        raise _ort_errors.translated(error, _ort_errors.InvalidProtobuf) from None
    details = _core.onnx_details(model._core)
    if details is None:
        raise _ort_errors.InvalidProtobuf(
            "this is a .tflite model, or another that isn't ONNX: open it with falconet.Session"
        )
    try:
        # ONNX Runtime takes any negative number for its default, as it does 0.
        return Session(model, threads=max(threads, 0)), details
    except Error as error:
        raise _ort_errors.translated(error, _ort_errors.InvalidGraph) from None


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
        self._session, self._details = _open(path_or_bytes, self._options.intra_op_num_threads)
        # Libraries read these two, although they are private in ONNX Runtime.
        self._model_path = (
            os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        )
        self._model_bytes = path_or_bytes if self._model_path is None else None
        inputs = self._session.inputs + self._session.model.optional_inputs
        self._scalars = {info.name for info in inputs if info.shape == ()}
        self._needed = [info.name for info in self._session.inputs]
        self._names = {
            "input": [info.name for info in inputs],
            "output": [info.name for info in self._session.outputs],
        }
        if self._options.optimized_model_filepath or self._options.enable_profiling:
            logging.getLogger("falconet").warning(
                "no optimised model or profile is written: use `falconet inspect` or `profile`"
            )

    def _node_args(self, infos: list[TensorInfo]) -> list[NodeArg]:
        fixed = self._options._dimensions
        return [
            NodeArg(
                info.name,
                type_text(info.dtype),
                [
                    extent if extent >= 0 else fixed.get(name, name or None)
                    for extent, name in zip(info.shape or (), info.dimension_names, strict=True)
                ],
            )
            for info in infos
        ]

    def get_inputs(self) -> list[NodeArg]:
        return self._node_args(self._session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._node_args(self._session.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value, which `run` takes too."""
        return self._node_args(self._session.model.optional_inputs)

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

    def disable_fallback(self) -> None:
        """Has no effect."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def end_profiling(self) -> str:
        """There is no profile, and so no path."""
        return ""

    def _check_names(self, role: str, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self._names[role]]:
            known = suggestions(str(unknown[0]), self._names[role])
            raise InvalidArgument(f"the model has no {role}s {list_of(unknown)}, but {known}")

    def _run(
        self,
        input_feed: Mapping[str, Any],
        out: Mapping[str, Array | None] | None,
        options: RunOptions | None,
    ) -> dict[str, Array]:
        feed = {}
        for name, value in input_feed.items():
            x = value.numpy() if isinstance(value, OrtValue) else value
            # ONNX Runtime takes an array of one element for a scalar, and scripts rely on that.
            feed[name] = np.reshape(x, ()) if name in self._scalars and np.shape(x) == (1,) else x
        try:
            return run_under(options, self._session, lambda: self._session.run(feed, out=out))
        except InvalidArgument as error:
            if all(name in feed for name in self._needed):
                raise
            raise _ort_errors.MissingInput(str(error)) from None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them for None."""
        self._check_names("output", output_names or ())
        results = self._run(input_feed, None, run_options)
        return [results[name] for name in output_names or self._names["output"]]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` on another thread. `error` may be empty."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("an IOBinding must be used with the session that it was made for")
        if not iobinding._outputs:
            raise InvalidArgument("no output is bound: call bind_output first")
        results = self._run(iobinding._inputs, iobinding._outputs, run_options)
        iobinding._results = {name: results[name] for name in iobinding._outputs}
