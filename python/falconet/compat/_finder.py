"""The import hook behind `install`.

The launcher loads this file by its path, before the script has had a chance to set up NumPy or
Falconet. So it imports only the standard library, and the stand-ins only when they are asked for.
"""

import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# The releases that the stand-ins are tested against. Libraries compare these with what they need.
VERSIONS = {"onnxruntime": "1.32.0", "ai_edge_litert": "2.4.1", "tflite_runtime": "2.14.0"}

_ONNX_RUNTIME = "falconet.compat.onnxruntime"
_LITERT = "falconet.compat.litert"
_ERRORS = "falconet.compat._ort_errors"

# Each module that is always replaced, with the modules whose public names it gets.
_REPLACED = {
    "onnxruntime": [_ONNX_RUNTIME],
    "onnxruntime.capi": [],
    "onnxruntime.capi._pybind_state": [_ONNX_RUNTIME, _ERRORS],
    "onnxruntime.capi.onnxruntime_inference_collection": [_ONNX_RUNTIME],
    "onnxruntime.capi.onnxruntime_pybind11_state": [_ONNX_RUNTIME, _ERRORS],
    "ai_edge_litert.interpreter": [_LITERT],
    "tflite_runtime.interpreter": [_LITERT],
}
# These hold no runtime, so an installed one is left to do its work.
_SUPPLIED_IF_ABSENT = {
    "onnxruntime.transformers": [],
    "onnxruntime.transformers.io_binding_helper": ["falconet.compat._ort_types"],
    "ai_edge_litert": [],
    "tflite_runtime": [],
}
_SOURCES = _REPLACED | _SUPPLIED_IF_ABSENT


def _children(package: str) -> list[str]:
    return [name for name in _SOURCES if name.rpartition(".")[0] == package]


class StandInFinder:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SOURCES:
            return None
        installed = PathFinder.find_spec(name, path)
        if name in _SUPPLIED_IF_ABSENT and installed is not None:
            return None
        spec = ModuleSpec(name, self, origin=__file__, is_package=bool(_children(name)))  # type: ignore[arg-type]
        spec.has_location = True
        if name == "onnxruntime" and installed is not None:
            # Its tools, such as onnxruntime.quantization, are plain Python, and still import.
            spec.submodule_search_locations = list(installed.submodule_search_locations or ())
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        for source in map(importlib.import_module, _SOURCES[name]):
            vars(module).update({public: getattr(source, public) for public in source.__all__})
        if name in VERSIONS:
            vars(module)["__version__"] = VERSIONS[name]
        if name.startswith("onnxruntime"):
            # Programs reach these as attributes, since the real package imports them itself.
            for child in _children(name):
                if child in _REPLACED:
                    importlib.import_module(child)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Answers `importlib.metadata.version`, which libraries ask before they import."""
        from importlib.metadata import Distribution  # noqa: PLC0415 - it would lengthen start-up

        name = (getattr(context, "name", None) or "").lower().replace("-", "_")
        if name not in VERSIONS:
            return
        metadata = f"Name: {name.replace('_', '-')}\nVersion: {VERSIONS[name]}\n"

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return metadata if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                raise FileNotFoundError(f"Falconet's stand-in for {name} has no file {path}")

        yield StandIn()


def install() -> None:
    """Makes later imports of ONNX Runtime and of LiteRT's interpreter give Falconet's stand-ins.

    It covers `onnxruntime`, `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`, whether
    or not those are installed. Calling it again does nothing. It raises RuntimeError if one of them
    has been imported already, since whatever imported it would go on using the real one.
    """
    # The launcher's copy of this class is another object.
    if any(type(finder).__name__ == StandInFinder.__name__ for finder in sys.meta_path):
        return
    if imported := [name for name in _REPLACED if name in sys.modules]:
        raise RuntimeError(
            f"{imported[0]} has been imported already: call falconet.compat.install() before "
            "anything imports it, or start the program with `python -m falconet.compat`"
        )
    sys.meta_path.insert(0, StandInFinder())
