"""Training a model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._model import Model, ModelSource, metadata_entries, tensor_infos
from falconet._ports import Inputs, as_array
from falconet._spelling import either_spelling
from falconet._tensor import Array, TensorInfo

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Metrics:
    """How a model did on one batch."""

    # The mean over the batch, weighted if there are sample weights.
    loss: float
    # The fraction of predictions that were correct, without sample weights. None for "mse".
    accuracy: float | None


class _Mlp(Model):
    """The result of `make_mlp`. It has no file, so unpickling makes it again from its seed."""

    def __init__(self, widths: list[int], seed: int, sample: list[int]) -> None:
        self._core = _core.make_mlp(widths, seed, sample)
        self._arguments = (widths, seed, sample)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mlp, self._arguments


def make_mlp(widths: Sequence[int], seed: int = 0, sample: Sequence[int] = ()) -> Model:
    """A new multilayer perceptron, with ReLU between its dense layers and a softmax at the end.

    Args:
        widths: The input's, those of the hidden layers, and the number of classes.
        seed: Decides the weights, which are normal with a deviation of sqrt(2 / fan-in).
        sample: The shape of one sample, such as (28, 28, 1), if it isn't a flat vector.
    """
    return _Mlp(list(widths), seed, list(sample))


def _dense(given: Any, role: str) -> Array:
    """A row-major array in this machine's byte order."""
    try:
        array = as_array(given)
    except (Error, ValueError) as error:
        raise Error(f"the {role}: {error}") from None
    if array.dtype.kind in "OSUM":
        raise Error(f"the {role} must be an array of numbers, but hold {array.dtype}")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


class Trainer:
    """Trains a copy of a model's weights. Calls from several threads are serialised."""

    def __init__(
        self,
        model: Model | ModelSource,
        *,
        loss: str = "cross_entropy",
        output: str = "",
        optimiser: str | None = None,
        optimizer: str | None = None,
        learning_rate: float = 0.01,
        momentum: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
        clip_norm: float = 0,
        accumulate: int = 1,
        schedule: str = "constant",
        warmup_steps: int = 0,
        total_steps: int = 0,
        classes: int = 0,
        train: str | Sequence[str] = (),
        freeze: str | Sequence[str] = (),
        seed: int = 0,
        backend: str = "cpu",
        threads: int = 0,
        fallback: bool = True,
        fast_math: bool = True,
    ) -> None:
        """
        Args:
            model: A Model, or the path or bytes of a .tflite, .onnx or .armnn file.
            loss: "cross_entropy", "binary_cross_entropy" or "mse". A model that ends in a softmax
                or a sigmoid trains on its logits.
            output: The name of the output that the loss is taken of; by default the first.
            optimiser: "sgd" (the default) or "adamw". It may be spelled `optimizer`.
            momentum: SGD's, and AdamW's first beta. `beta2` and `epsilon` are AdamW's alone.
            clip_norm: If positive, the most that the gradients' joint L2 norm may be.
            accumulate: How many steps' gradients make one update.
            schedule: After rising over `warmup_steps`, the rate stays "constant", or falls to 0
                at `total_steps` along a "linear" or "cosine" curve.
            classes: If positive, the last dense layer or convolution is replaced by a new one of
                this many outputs, whose first weights follow from `seed`.
            train: Patterns, with * and ?, for the names of the weights to train or of their
                layers. By default all float weights or, with `classes`, the new classifier alone.
                A quantised layer that is chosen becomes float32, as do those that follow it.
            freeze: Patterns for weights to leave as they are.
            backend: As for a Session, like `threads`, `fallback` and `fast_math`.
        """
        optimiser = either_spelling(optimiser=optimiser, optimizer=optimizer)
        if not isinstance(model, Model):
            model = Model(model)
        given = {
            "loss": loss,
            "output": output,
            "optimiser": "sgd" if optimiser is None else optimiser,
            "learning_rate": learning_rate,
            "momentum": momentum,
            "beta2": beta2,
            "epsilon": epsilon,
            "weight_decay": weight_decay,
            "clip_norm": clip_norm,
            "accumulate": accumulate,
            "schedule": schedule,
            "warmup_steps": warmup_steps,
            "total_steps": total_steps,
            "classes": classes,
            "train": [train] if isinstance(train, str) else train,
            "freeze": [freeze] if isinstance(freeze, str) else freeze,
            "seed": seed,
            "backend": backend,
            "threads": threads,
            "fallback": bool(fallback),
            "fast_math": bool(fast_math),
        }
        options = _core.TrainerOptions()
        for name, value in given.items():
            try:
                setattr(options, name, value)
            except TypeError:
                default = getattr(options, name)
                raise TypeError(
                    f"`{name}` can't be {value!r}; its default is {default!r}"
                ) from None
        self._core = _core.Trainer(model._core, options)
        self._source = model
        infos, core = tensor_infos(self._core.inputs()), model._core
        self._inputs = Inputs(infos, lambda name: infos[core.input_index(name)].name)
        self._parameters = tensor_infos(self._core.parameters())

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs of `step`: the model's inputs, with the first axis open for the batch."""
        return list(self._inputs.infos)

    @property
    def output(self) -> TensorInfo:
        """The output that the loss is computed from."""
        return tensor_infos(self._core.output())[0]

    @property
    def parameters(self) -> list[TensorInfo]:
        """The weights that train."""
        return list(self._parameters)

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return self._core.steps()

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next training step."""
        return self._core.learning_rate()

    def parameter(self, name: str) -> Array:
        """A copy of the present value of one of `parameters`."""
        for index, info in enumerate(self._parameters):
            if info.name == name:
                return self._core.parameter(index)
        raise Error(f"no parameter is named {name!r}; `parameters` lists them")

    def step(self, inputs: Any, targets: Any, weights: Any = None) -> Metrics:
        """Learns from one batch of any size, and says how the model did on it beforehand.

        If the loss or a gradient isn't finite, this raises Error and changes nothing.

        Args:
            inputs: An array, or several by name or in order. A quantised input takes float32 too.
            targets: In the output's shape or, for "cross_entropy", integer labels.
            weights: A number for each sample.
        """
        return self._measure(inputs, targets, weights, learns=True)

    def evaluate(self, inputs: Any, targets: Any, weights: Any = None) -> Metrics:
        """Returns the same metrics as `step`, without learning."""
        return self._measure(inputs, targets, weights, learns=False)

    def predict(self, inputs: Any) -> Array:
        """Computes the output with the present weights."""
        return self._core.predict(self._arrays(inputs))

    def save(self, path: FilePath, progress: bytes = b"") -> None:
        """Writes a checkpoint, atomically. `progress` may note the caller's place in the data."""
        if not isinstance(progress, bytes):
            raise TypeError(f"`progress` must be bytes, not {type(progress).__name__}: encode it")
        self._core.save(os.fsencode(path), progress)

    def load(self, path: FilePath) -> bytes:
        """Continues from a checkpoint of the same model and options, and returns its `progress`."""
        return self._core.load(os.fsencode(path))

    def model(self, *, opens_batch: bool = False) -> Model:
        """The model with its present weights and any new classifier, to run, quantise or save.

        That of a .tflite or .onnx file is the same file with those changes, so it keeps its format,
        the types of its inputs, its signatures and its metadata. Any other is ONNX.

        Args:
            opens_batch: Opens the batch of an ONNX file that fixes it, if its operators allow.
        """
        return self._source._wrap_signature(self._core.model(bool(opens_batch)))

    def export_onnx(self, path: FilePath, metadata: Mapping[str, str] | None = None) -> None:
        """Writes the model with its present weights, atomically, as ONNX that is built afresh.

        Open dimensions stay open, and a notice names any that has to be fixed.

        Args:
            metadata: Text under keys such as "labels", "mean" and "std", which `falconet run` uses.
        """
        self._core.export_onnx(os.fsencode(path), metadata_entries(metadata))

    def _arrays(self, inputs: Any) -> list[Array]:
        if not isinstance(inputs, Mapping | Sequence):
            inputs = [inputs]
        arrays = []
        for index, given in enumerate(self._inputs.arrange(inputs)):
            if self._inputs.infos[index].quantisation and hasattr(given, "dtype"):
                arrays.append(_dense(given, "inputs"))
            else:
                arrays.append(self._inputs.densify(given, index))
        return arrays

    def _measure(self, inputs: Any, targets: Any, weights: Any, *, learns: bool) -> Metrics:
        if weights is not None:
            weights = _dense(weights, "weights").astype(np.float32)
        arrays = self._arrays(inputs)
        return Metrics(*self._core.measure(learns, arrays, _dense(targets, "targets"), weights))
