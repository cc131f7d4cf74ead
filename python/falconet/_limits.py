"""Bounds on the resources that a model may use."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Exceeding a bound is an Error of kind "limit". Real models stay far below the defaults."""

    # The bytes that a model, its sessions and their results may hold at once. 0 means the machine's
    # memory.
    memory: int = 0
    # Dimensions of a tensor. At most 64.
    rank: int = 16
    # Operators in a graph, once its calls are inlined.
    operators: int = 1_000_000
    # The depth to which branches, loops and calls may be nested. At most 1,000.
    nesting: int = 100
    # Iterations of all loops in one run.
    iterations: int = 1 << 22
