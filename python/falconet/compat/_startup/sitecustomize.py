"""Python runs this at start-up, because the launcher puts its folder on PYTHONPATH."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def _load(spec: ModuleSpec | None) -> ModuleType | None:
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # A child process may be the Python of another environment, which lacks Falconet.
    if importlib.util.find_spec("falconet") is not None:
        path = os.path.join(os.path.dirname(folder), "_finder.py")
        if finder := _load(importlib.util.spec_from_file_location("_falconet_finder", path)):
            finder.install()
    # This file hides the system's own.
    if hidden := _load(PathFinder.find_spec("sitecustomize")):
        sys.modules["sitecustomize"] = hidden


_start()
