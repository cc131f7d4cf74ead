"""Where a run's time goes."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ProfileStep:
    """A kernel call on the CPU, or a dispatch on a GPU. It may do the work of several layers.

    Attributes:
        layers: The names of those layers in the model's file.
        kernel: The kernel's name, for people to read. It may change from release to release.
        dtype, shape: The type and shape of its first result.
        calls: How often one run calls it. The figures below are for all those calls together.
        seconds: The least time over the runs. On a GPU it comes from the device's timestamps.
        flops: Twice the multiply-adds of its convolutions and matrix multiplications.
        bytes: The bytes that it has to read and write, weights included.
        peak_flops_per_second: The backend's measured peak for its number type, or 0 if unknown.
    """

    layers: tuple[str, ...]
    backend: str
    kernel: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    calls: int
    seconds: float
    flops: float
    bytes: float
    peak_flops_per_second: float


@dataclass(frozen=True)
class ProfileEvent:
    """One call of `Profile.steps[step]`, in seconds from the start of the run."""

    step: int
    start: float
    seconds: float


@dataclass(frozen=True)
class Profile:
    """What `Session.profile` measured.

    Attributes:
        steps: In the order of their first calls.
        timeline: The calls of the quickest run.
        runs: How many runs were profiled.
        unprofiled_seconds: The median time of as many runs without profiling.
        peak_bytes_per_second: The measured speed of main memory, for the session's threads.
        was_busy: Whether the steps usually took much longer than their least times. The machine
            then had other work, and a long step may not have had one undisturbed run.
    """

    steps: list[ProfileStep]
    timeline: list[ProfileEvent]
    runs: int
    unprofiled_seconds: float
    peak_bytes_per_second: float
    was_busy: bool = False


@dataclass(frozen=True)
class Planning:
    """What a session has spent on planning since it was made.

    Attributes:
        compiled: The plans that were compiled from the model's operators, which takes milliseconds.
        derived: The plans that were derived from an earlier one for other shapes, which is far
            quicker.
        seconds: The time that both kinds took.
    """

    compiled: int
    derived: int
    seconds: float

    def __add__(self, other: "Planning") -> "Planning":
        return Planning(
            self.compiled + other.compiled,
            self.derived + other.derived,
            self.seconds + other.seconds,
        )


def profile_from(steps: list[Any], timeline: list[Any], *figures: Any) -> Profile:
    """Makes a Profile from the tuples that the extension module gives."""
    return Profile(
        [ProfileStep(*step) for step in steps],
        [ProfileEvent(*event) for event in timeline],
        *figures,
    )
