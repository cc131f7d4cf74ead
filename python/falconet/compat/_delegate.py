"""LiteRT's `load_delegate`, for Arm NN's delegate and Falconet's. It loads no library."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from falconet._session_options import SessionOptions

_LIBRARY = re.compile(r"(lib)?(armnn_?(opaque_?)?delegate|falconet_delegate)(\..*)?", re.IGNORECASE)
_SEVERITIES = ("trace", "debug", "info", "warning", "error", "fatal")
# Arm NN's options that mean nothing to Falconet.
_IGNORED = """
    allow-expanded-dims cached-network-filepath counter-capture-period debug-data
    dynamic-backends-path enable-external-profiling enable-internal-profiling
    file-only-external-profiling gpu-enable-profiling gpu-kernel-profiling-enabled
    gpu-mlgo-tuning-file gpu-tuning-file gpu-tuning-level incoming-capture-file infer-output-shape
    internal-profiling-detail memory-import outgoing-capture-file profiling-file-format
    save-cached-network serialize-to-dot timeline-profiling
""".split()


def _flag(name: str, value: str) -> bool:
    if value.lower() not in ("true", "1", "false", "0"):
        raise ValueError(f"the option {name!r} is {value!r}, but must be true or false")
    return value.lower() in ("true", "1")


class Delegate:
    """The session's options that a delegate's own stand for."""

    def __init__(
        self, library: str | os.PathLike[str], options: Mapping[object, object] | None = None
    ) -> None:
        if not _LIBRARY.fullmatch(Path(library).name):
            raise ValueError(
                "Falconet's stand-in runs the whole model itself, and takes only the names of "
                "Arm NN's delegate and of libfalconet_delegate.so"
            )
        self._options = SessionOptions()
        for name, value in (options or {}).items():
            self._apply(str(name), str(value))

    def _apply(self, name: str, value: str) -> None:
        match name:
            case "backends":
                self._options["backend"] = value
            case "number-of-threads":
                if not value.isdecimal():
                    raise ValueError(f"the option {name!r} is {value!r}, but must be 0 or more")
                self._options["threads"] = int(value)
            case "reduce-fp32-to-fp16" | "reduce-fp32-to-bf16":
                if _flag(name, value):
                    self._options["precision"] = name.removeprefix("reduce-fp32-to-")
            case "enable-fast-math":
                self._options["fast_math"] = _flag(name, value)
            case "disable-tflite-runtime-fallback":
                _flag(name, value)  # There is no other runtime to fall back to.
            case "logging-severity":
                # Notices go to the logger "falconet", whose level is the application's to set.
                if value.lower() not in _SEVERITIES:
                    raise ValueError(f"the option {name!r} is {value!r}, not one of {_SEVERITIES}")
            case _ if name in _IGNORED:
                logging.getLogger("falconet").warning("the option %r has no effect", name)
            case _:
                raise ValueError(f"Arm NN's delegate has no option {name!r}")


def load_delegate(
    library: str | os.PathLike[str], options: Mapping[object, object] | None = None
) -> Delegate:
    """A delegate for `experimental_delegates`. It raises ValueError as LiteRT's does."""
    try:
        return Delegate(library, options)
    except ValueError as error:
        raise ValueError(f"Failed to load delegate from {library}\n{error}") from None
