"""Checking a model's layers, seeing its plan, and tuning its GPU kernels.

Each function takes a model, inputs and options as Session and `Session.run` do. It makes a session
of its own, works without the GIL, and stops at Ctrl-C.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from falconet import _core
from falconet._model import Model, ModelSource
from falconet._session import Tensors
from falconet._session_options import (
    SessionOptions,
    as_model,
    core_options,
    names_among,
    session_inputs,
    unfed_optional_inputs,
)
from falconet._tensor import Array
from falconet._typing import Unpack


@dataclass(frozen=True)
class Finding:
    """A problem that `verify` found in a layer.

    Attributes:
        kind: "mismatch" if the result differs from the reference backend's by more than rounding;
            "nan" if the layer gives NaN though its inputs hold none; "overflow" if a number is too
            large for float16; or "saturated", which is only a warning, if many quantised results
            lie at the ends of their range. Later releases may add kinds.
        layers: The layer's name in the model's file, or several names if layers were fused.
        detail: A sentence for people to read.
    """

    kind: str
    layers: tuple[str, ...]
    backend: str
    kernel: str
    detail: str


@dataclass(frozen=True)
class OutputError:
    """How far an output is from that of a float32 run on the reference backend, once dequantised.

    Attributes:
        largest_error: The largest absolute difference. It is infinite if the shapes differ, or if
            an element is finite in only one of the two results.
        largest_magnitude: The largest absolute value in the reference's output.
    """

    name: str
    largest_error: float
    largest_magnitude: float


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        findings: The problems, in the order in which their layers ran.
        steps: How many kernel calls were checked, by backend.
        precision: The precision in effect: "fp32" if the hardware lacks the one asked for.
        passed: True if there are no findings other than warnings.
    """

    findings: list[Finding]
    outputs: list[OutputError]
    steps: dict[str, int]
    precision: str
    passed: bool


@dataclass(frozen=True)
class StagePlan:
    """The optimised graph of one stage of a run, and the kernel calls that compute it.

    A run has several stages where a shape or a branch depends on the data. The names of operations
    and kernels may change from release to release.

    Attributes:
        inputs, outputs: Indices into `values`.
        arena_bytes: The memory that intermediate tensors share on the CPU.
        scratch_bytes: The kernels' scratch memory, for all threads.
        device_bytes: The memory for intermediate tensors on a GPU.
        weight_bytes: The size of the weights, before a backend packs them.
    """

    @dataclass(frozen=True)
    class Value:
        """A tensor in the graph."""

        dtype: np.dtype[Any]
        shape: tuple[int, ...]
        is_constant: bool

    @dataclass(frozen=True)
    class Node:
        """An operation in the graph.

        Attributes:
            layers: The names of the layers in the model's file that it came from.
            inputs, outputs: Indices into the stage's `values`.
            backend: The backend that runs it, or "" for a reshape, which needs no work.
            refusals: Why each of the more preferred backends doesn't run it.
        """

        operation: str
        attributes: str
        layers: tuple[str, ...]
        inputs: tuple[int, ...]
        outputs: tuple[int, ...]
        backend: str
        refusals: tuple[str, ...]

    @dataclass(frozen=True)
    class Step:
        """One kernel call, which may do the work of several layers.

        Attributes:
            weight_format: How a CPU kernel holds its weights, such as "float32" or "int4 in blocks
                of 32". It is empty for other steps.
            weight_bytes: Their size in that form.
        """

        layers: tuple[str, ...]
        backend: str
        kernel: str
        weight_format: str = ""
        weight_bytes: int = 0

    values: list[Value]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    nodes: list[Node]
    steps: list[Step]
    arena_bytes: int
    scratch_bytes: int
    device_bytes: int
    weight_bytes: int


def _core_arguments(
    source: Model | ModelSource, inputs: Tensors, options: SessionOptions
) -> tuple[_core.Model, list[Array], _core.SessionOptions]:
    converted = core_options(options)
    model = as_model(source, options.get("signature"))
    if optional := names_among(unfed_optional_inputs(model), inputs):
        model = model._with_fed_inputs(optional)
    ports = session_inputs(model, options.get("state") or ())
    arrays = [ports.densify(given, index) for index, given in enumerate(ports.arrange(inputs))]
    return model._core, arrays, converted


def verify(
    model: Model | ModelSource, inputs: Tensors, **options: Unpack[SessionOptions]
) -> Verification:
    """Runs the model once, and compares each kernel's result with the reference backend's.

    Both are given the same inputs, so no layer is blamed for an earlier layer's error.
    """
    findings, outputs, *rest = _core.verify(*_core_arguments(model, inputs, options))
    return Verification(
        [Finding(*fields) for fields in findings],
        [OutputError(*fields) for fields in outputs],
        *rest,
    )


def inspect(
    model: Model | ModelSource, inputs: Tensors, **options: Unpack[SessionOptions]
) -> list[StagePlan]:
    """How a session with these options would run these inputs, with one plan for each stage.

    The model is run only if it has several stages.
    """
    stages = _core.inspect(*_core_arguments(model, inputs, options))
    return [
        StagePlan(
            [StagePlan.Value(*fields) for fields in values],
            stage_inputs,
            stage_outputs,
            [StagePlan.Node(*fields) for fields in nodes],
            [StagePlan.Step(*fields) for fields in steps],
            *sizes,
        )
        for values, stage_inputs, stage_outputs, nodes, steps, *sizes in stages
    ]


def tune(
    model: Model | ModelSource, inputs: Tensors, **options: Unpack[SessionOptions]
) -> list[str]:
    """Times the kernels that could run each layer, and stores the fastest for later sessions.

    The first backend must be a GPU, so `backend` defaults to "gpu" here.

    Returns:
        A line for people to read about each layer that was tuned.
    """
    options.setdefault("backend", "gpu")
    return list(_core.tune(*_core_arguments(model, inputs, options)))
