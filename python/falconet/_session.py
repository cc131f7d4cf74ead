"""Running a model."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._model import Model, ModelSource, name_list
from falconet._ports import Inputs, Outputs, as_array
from falconet._profile import Planning, Profile, profile_from
from falconet._session_options import (
    SessionOptions,
    as_model,
    core_options,
    names_among,
    session_inputs,
    session_outputs,
    unfed_optional_inputs,
)
from falconet._tensor import Array, TensorInfo

# By name, or in the model's order.
Tensors = Mapping[str, Any] | Sequence[Any]

# Each set of optional inputs that runs give takes a copy of the weights, so only a few are kept.
_MAX_VARIANTS = 4


def _is_open(extent: object) -> bool:
    """Other runtimes write an open dimension as None, or as its name."""
    return not isinstance(extent, int | np.integer) or bool(extent < 0)


class Session:
    """Runs a model, and holds the working memory and state for that.

    Calls from several threads are serialised. To run in parallel, give each thread a Session of
    the same Model. A pickled session keeps its model and options, and starts from fresh state.
    """

    def __init__(
        self,
        model: Model | ModelSource,
        *,
        backend: str = "cpu",
        threads: int = 0,
        precision: str = "fp32",
        keep_fp32: str | Iterable[str] = (),
        fallback: bool = True,
        state: Mapping[str, str] | None = None,
        timeout: float | None = None,
        signature: str | None = None,
        fast_math: bool = True,
    ) -> None:
        """
        Args:
            model: A Model, or the path or bytes of a .tflite, .onnx or .armnn file.
            backend: Backends in order of preference, separated by commas: "cpu", "vulkan",
                "opencl", one device such as "vulkan:1", "gpu", "reference", or a plug-in's name
                or path.
            threads: The most threads that a run may use. 0 means the cores of this process,
                apart from the little ones of a big.LITTLE chip.
            precision: "fp16" or "bf16" computes float models in 16 bits where the first backend
                can.
            keep_fp32: The names of layers that stay in float32 under those.
            fallback: Whether to use "cpu", then "reference", for what those backends can't run.
            state: Each key names an input that is fed from the named output of the run before.
                That input starts as zeros, or empty if it is a cache, and isn't among `inputs`.
            timeout: The seconds after which a call ends as if cancelled.
            signature: The default signature of a TFLite file, where `model` is a path or bytes.
            fast_math: If false, there is no Winograd convolution, no sum is reordered across
                operators, and denormal numbers aren't flushed to zero.
        """
        model = as_model(model, signature)
        options = SessionOptions(
            backend=backend,
            threads=threads,
            precision=precision,
            keep_fp32=name_list(keep_fp32),
            fallback=fallback,
            state=dict(state or {}),
            timeout=timeout,
            fast_math=fast_math,
        )
        self._model = model
        self._remake = partial(Session, model, **options)
        self._inputs = session_inputs(model, options["state"] or ())
        self._outputs = session_outputs(model)
        self._optional = unfed_optional_inputs(model)
        # An optional input is a constant in this session's model. A run that gives some is passed
        # to a variant: a session of the model opened with those inputs fed. The keys are their
        # names.
        self._variants: dict[tuple[str, ...], Session] = {}
        # The totals of the variants that are no longer kept.
        self._dropped_planning = Planning(0, 0, 0.0)
        # The key of the variant that holds the state, or None while the state is fresh.
        self._state_from: tuple[str, ...] | None = None
        self._has_state = bool(options["state"])
        self._core = _core.Session(model._core, core_options(options), self._inputs, self._outputs)

    @property
    def precision(self) -> str:
        """The precision in effect: "fp32" if the hardware lacks the one that was asked for."""
        return self._core.precision()

    @property
    def model(self) -> Model:
        return self._model

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs of `run`, in order."""
        return list(self._inputs.infos)

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs of `run`, in order."""
        return list(self._outputs.infos)

    @property
    def threads(self) -> int:
        """The most threads that a run uses."""
        return self._core.threads()

    @property
    def planning(self) -> Planning:
        """The totals so far. A run plans only if its shapes are new to the session."""
        sessions = (self, *self._variants.values())
        return sum((Planning(*one._core.planning()) for one in sessions), self._dropped_planning)

    def run(self, inputs: Tensors, *, out: Tensors | None = None) -> dict[str, Array]:
        """Runs the model, and returns its outputs by name, in the model's order.

        A large output that is tied by `state` is copied only when it is read from the dict.

        Args:
            inputs: NumPy arrays, DLPack objects, BufferViews or Python numbers, by name or in
                order. By name, they may include any of the model's `optional_inputs`.
            out: Arrays or BufferViews to write outputs into, which the dict then holds. Those left
                out, or None, are allocated.
        """
        if not self._optional:
            return self._core.run(inputs, out)
        names = names_among(self._optional, inputs)
        outputs = self._variant(names)._core.run(inputs, out)
        if self._has_state:
            self._state_from = names
        return outputs

    def _variant(self, names: tuple[str, ...]) -> "Session":
        """The session that takes these optional inputs, which is this one if there are none."""
        if self._state_from not in (None, names):
            raise Error(
                f"this call gives the optional inputs {list(names)}, but the state comes from runs "
                f"that gave {list(self._state_from or ())}: give the same ones, or reset() first"
            )
        if not names:
            return self
        session = self._variants.get(names)
        if session is None:
            session = Session(self._model._with_fed_inputs(names), **self._remake.keywords)
            # Another thread may have made one meanwhile, and only one session may hold the state.
            session = self._variants.setdefault(names, session)
            for oldest in list(self._variants)[:-_MAX_VARIANTS]:
                if dropped := self._variants.pop(oldest, None):
                    self._dropped_planning += dropped.planning
        return session

    def prepare(self, shapes: Tensors | None = None) -> dict[str, Array]:
        """Does all set-up without advancing the state, and returns arrays that suit `out`.

        Args:
            shapes: A shape for each input, by name or in order; by default, the declared ones. In
                place of a shape, give an array for an input whose value chooses a branch.
        """
        if names := names_among(self._optional, shapes):
            return self._variant(names).prepare(shapes)
        infos = self._inputs.infos
        given = [info.shape for info in infos] if shapes is None else self._inputs.arrange(shapes)
        for info, shape in zip(infos, given, strict=True):
            if shape is None or (isinstance(shape, Sequence) and any(map(_is_open, shape))):
                raise Error(f"input {info.name!r} has the open shape {shape}: give every dimension")
        if all(isinstance(shape, Sequence) for shape in given):
            return self._core.prepare(given)
        return self._core.prepare_for(
            [
                np.zeros(shape, info.dtype) if isinstance(shape, Sequence) else shape
                for info, shape in zip(infos, given, strict=True)
            ]
        )

    def profile(self, inputs: Tensors, *, runs: int = 0) -> Profile:
        """Times each step, and leaves the state as it was. It adds no cost to ordinary runs.

        Args:
            inputs: As for `run`.
            runs: How many runs to take each step's least time from. 0 means about a second's worth.
        """
        return profile_from(
            *self._variant(names_among(self._optional, inputs))._core.profile(inputs, runs)
        )

    def signature(self, name: str) -> "Session":
        """A session that runs one of `model.signatures`, and is otherwise this same session.

        The two share their variables, weights, working memory and options, their calls are
        serialised, and `reset` or `cancel` on either acts on both. Only the default signature has
        the tied inputs of `state`.
        """
        if not isinstance(name, str):
            raise TypeError(f"a signature's name must be a string, but is {name!r}")
        return self if name in ("", self._model.signature) else _SignatureSession(self, name)

    def reset(self) -> None:
        """Puts the state (recurrent cells, variables, tied inputs) back to how it started."""
        for session in (self, *self._variants.values()):
            session._core.reset()
        self._state_from = None

    @property
    def state_names(self) -> list[str]:
        """The names of the model's own variables, and then of the tied inputs."""
        return list(self._core.state_names())

    def _state_holder(self) -> _core.Session:
        return self._variant(self._state_from or ())._core

    def get_state(self, name: str) -> Array:
        """A copy of one state. Until it has a value, a tied input's open dimensions are 0."""
        return self._state_holder().get_state(name)

    def set_state(self, name: str, value: Any) -> None:
        """Replaces one state with a copy of `value`, which must have the state's dtype.

        A tied input takes any shape that the model's input does. A variable keeps its shape.
        """
        array = as_array(value)
        dense = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        self._state_holder().set_state(name, dense)
        if self._has_state:
            self._state_from = self._state_from or ()

    def truncate_state(self, length: int) -> None:
        """Keeps the first `length` rows of every cache: each state that grows from run to run."""
        self._state_holder().truncate_state(length)

    def copy_state_from(self, source: "Session") -> None:
        """Replaces the whole state with a copy of that of another session of the same Model."""
        if source._state_from:
            raise Error("state that comes from runs with optional inputs can't be copied")
        self._core.copy_state_from(source._core)
        self._state_from = source._state_from

    def cancel(self) -> None:
        """Makes the calls that other threads have under way raise an Error of kind "cancelled".

        They leave the state as it was, and later calls run as usual.
        """
        for session in (self, *self._variants.values()):
            session._core.cancel()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, ()


class _SignatureSession(Session):
    """The result of `signature`. It is pickled as the default's session and the name."""

    def __init__(self, default: Session, name: str) -> None:
        def ports_of(core: _core.Model) -> tuple[Inputs, Outputs]:
            self._model = default._model._wrap_signature(core)
            self._inputs = session_inputs(self._model, ())
            self._outputs = session_outputs(self._model)
            return self._inputs, self._outputs

        self._core = default._core.signature(name, ports_of)
        self._default = default
        # A TFLite model has no optional inputs.
        self._optional, self._variants, self._state_from = set(), {}, None
        self._has_state = False

    def signature(self, name: str) -> Session:
        return self._default.signature(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Session.signature, (self._default, self._model.signature)
