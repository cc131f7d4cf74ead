"""Bounds on what a model may ask for."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Passing one is an Error of kind "limit". The defaults lie far above what real models need."""

    # Bytes that a model, its sessions and their results hold at once. 0 means the machine's.
    memory: int = 0
    # Dimensions of a tensor. At most 64.
    rank: int = 16
    # Operators in a graph, once its calls are inlined.
    operators: int = 1_000_000
    # Branches, loops and calls within each other. At most 1,000.
    nesting: int = 100
    # Iterations of all loops in one run.
    iterations: int = 1 << 22
