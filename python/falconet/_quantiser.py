"""Post-training quantisation of a whole model."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from falconet import _core
from falconet._examples import Examples
from falconet._model import Model, ModelSource, name_list
from falconet._session_options import SessionOptions, as_model, core_options
from falconet._typing import Unpack


@dataclass(frozen=True)
class QuantiserReport:
    """What quantising cost and gained.

    An *error* is the RMS of the difference from the float model's result, divided by the RMS of
    that result. A figure is None if it needs data that wasn't given.

    Attributes:
        outputs: The error of each output. For integers, the share of the elements that differ.
        losses: The quantised layers that lose most, worst first.
        float_layers: The layers that stay in float, in the model's order.
        samples: How many samples the errors and accuracies were measured on.
        error: The largest error of a float output, or of any output if none is float.
        agreement: The share of samples for which both models give the same top class.
        ranges: The method that chose the ranges, or "" if only weights were quantised.
    """

    @dataclass(frozen=True)
    class Figures:
        """One model's file size, median time of a run, and top-1 accuracy from 0 to 1."""

        bytes: int
        seconds: float | None
        accuracy: float | None

    @dataclass(frozen=True)
    class LayerLoss:
        """The model's error if only this layer is quantised. Without data, its weights' error."""

        name: str
        kind: str
        error: float

    @dataclass(frozen=True)
    class FloatLayer:
        """A layer that stays in float, and the reason for people to read."""

        name: str
        kind: str
        reason: str

    original: Figures
    quantised: Figures
    outputs: dict[str, float]
    losses: list[LayerLoss]
    float_layers: list[FloatLayer]
    samples: int
    error: float | None
    agreement: float | None
    ranges: str
    quantised_layers: int


class QuantiserResult(NamedTuple):
    """The quantised model, which `Model.save` writes in the original's format, and its report."""

    model: Model
    report: QuantiserReport


def _report_from(fields: tuple[Any, ...]) -> QuantiserReport:
    original, quantised, outputs, losses, float_layers, *rest = fields
    return QuantiserReport(
        QuantiserReport.Figures(*original),
        QuantiserReport.Figures(*quantised),
        dict(outputs),
        [QuantiserReport.LayerLoss(*loss) for loss in losses],
        [QuantiserReport.FloatLayer(*layer) for layer in float_layers],
        *rest,
    )


def quantise_model(
    model: Model | ModelSource,
    data: Any = None,
    labels: Any = None,
    *,
    weights: str | None = None,
    block_size: int | None = None,
    ranges: str = "auto",
    percentile: float = 99.99,
    bias_correction: bool = True,
    io: DTypeLike | None = None,
    keep_float: str | Iterable[str] = (),
    max_error: float | None = None,
    max_drop: float | None = None,
    validation: Any = None,
    validation_labels: Any = None,
    progress: Callable[[str, int, int], object] | None = None,
    **session: Unpack[SessionOptions],
) -> QuantiserResult:
    """Quantises a .tflite or .onnx model. It works without the GIL, and stops at Ctrl-C.

    Args:
        data: Examples of the model's inputs, on which ranges are calibrated. Either an array, or a
            dict with an array for each input, whose first axis indexes the samples. Or else a
            sequence or iterable of samples, or a function that returns one. A sample is an array,
            or the list or dict that `Session.run` takes, with or without its batch axis.
        labels: The class of each sample, for measuring accuracy.
        weights: "int8", "int4" or "fp16" quantises only the weights, and needs no data.
        block_size: How many such weights share a scale: 16, 32, 64, 128 or 256.
        ranges: "minmax", "percentile", "mse", or "auto" for the best of those three.
        percentile: The percentage of values that "percentile" leaves unclipped at each end.
        bias_correction: Whether biases make up for the mean error of rounding.
        io: The type that float inputs and outputs get: int8, uint8 or float32.
        keep_float: Layers that stay in float, by name or operator, with the wildcards * and ?.
        max_error: Keeps the worst layers in float too, until the report's `error` is at most this.
        max_drop: The same, until top-1 accuracy drops by at most this many percentage points.
            Without labels, it bounds the percentage of samples whose top class changes.
        validation: Other data on which to measure the result, with `validation_labels`.
        progress: Is called with the name of a phase, its steps so far, and their total.
        **session: Options of the sessions that calibrate and measure, such as `threads`.
    """
    original = as_model(model, session.get("signature"))
    options = {
        "weights": str(weights or ""),
        "block_size": int(block_size or 0),
        "ranges": str(ranges),
        "percentile": float(percentile),
        "bias_correction": bool(bias_correction),
        "io": None if io is None else np.dtype(io),
        "keep_float": [str(name) for name in name_list(keep_float)],
        "max_error": None if max_error is None else float(max_error),
        "max_drop": None if max_drop is None else float(max_drop),
        "progress": progress,
    }
    with ExitStack() as files:
        core, fields = _core.quantise_model(
            original._core,
            Examples(original, data, labels, files),
            Examples(original, validation, validation_labels, files),
            options,
            core_options(session),
        )
    return QuantiserResult(original._wrap_signature(core), _report_from(fields))
