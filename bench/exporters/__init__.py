"""The steps that bench.export runs in the exporters' environments, where Falconet is absent."""

import sys
from collections.abc import Callable
from pathlib import Path


def run_step(*steps: Callable[..., None]) -> None:
    """The command line names a step, and gives it paths, of which the last is the one to write."""
    name, *paths = sys.argv[1:]
    {step.__name__: step for step in steps}[name](*map(Path, paths))
