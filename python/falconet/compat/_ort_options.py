"""ONNX Runtime's options for a session and for a run."""

import enum
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from falconet._error import Error
from falconet._session import Session
from falconet.compat import _ort_errors

Result = TypeVar("Result")


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _NoSuchEntry(KeyError, RuntimeError):
    """ONNX Runtime raises RuntimeError for a configuration entry that was never added."""


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> NoReturn:
        raise _NoSuchEntry(f"there is no configuration entry {key!r}")


def _refuse(call: str, remedy: str) -> NoReturn:
    raise _ort_errors.NotImplemented(f"Falconet's stand-in lacks {call}: {remedy}", "unsupported")


@dataclass
class SessionOptions:
    """Of the fields, only `intra_op_num_threads` has an effect. The rest tune ONNX Runtime."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=_Entries, init=False, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """`get_inputs` and `get_outputs` then give that dimension this extent."""
        self._dimensions[name] = extent

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, name: str, value: object) -> NoReturn:
        _refuse("add_initializer", "make it an input of the model, and give it to `run`")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        _refuse("add_external_initializers", "keep the external data beside the model's file")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse("register_custom_ops_library", "register the operators with Falconet itself")


@dataclass
class RunOptions:
    """Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=_Entries, init=False, repr=False)
    _terminate: bool = field(default=False, init=False, repr=False)
    # The session of each run that is under way with these options.
    _running: list[Session] = field(default_factory=list, init=False, repr=False, compare=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]

    @property
    def terminate(self) -> bool:
        """While it is true, runs with these options fail. Any thread may set it."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = bool(value)
        if self._terminate and self._running:
            threading.Thread(target=self._cancel_runs, daemon=True).start()

    def _cancel_runs(self) -> None:
        """A run that has passed its check, but not yet entered the library, misses one `cancel`."""
        while self._terminate and (sessions := list(self._running)):
            for session in sessions:
                session.cancel()
            time.sleep(0.005)


def run_under(options: RunOptions | None, session: Session, run: Callable[[], Result]) -> Result:
    """Calls `run`, and raises its errors as ONNX Runtime does."""
    running: list[Any] = [] if options is None else options._running
    running.append(session)
    try:
        while options is None or not options._terminate:
            try:
                return run()
            except Error as error:
                # Terminating one run cancels all calls of its session, and the others start again.
                if error.kind != "cancelled":
                    raise _ort_errors.translated(error) from None
        raise _ort_errors.Fail("Exiting due to terminate flag being set to true.", "cancelled")
    finally:
        running.remove(session)
