"""What Session shares with `verify`, `inspect` and `tune`: turning keywords into a C++ session."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from falconet import _core
from falconet._error import Error
from falconet._model import Model, ModelSource, name_list
from falconet._ports import Inputs, Outputs


class SessionOptions(TypedDict, total=False):
    """The keyword arguments of Session, whose docstring describes them."""

    backend: str
    threads: int
    precision: str
    keep_fp32: str | Iterable[str]
    fallback: bool
    state: Mapping[str, str] | None
    timeout: float | None
    signature: str | None
    fast_math: bool


def as_model(model: Model | ModelSource, signature: str | None) -> Model:
    if not isinstance(model, Model):
        return Model(model, signature=signature)
    if signature is not None:
        raise Error("a Model has its signature already: pass `signature` to falconet.Model")
    return model


def core_options(options: SessionOptions) -> _core.SessionOptions:
    """The options as the extension module takes them, with defaults for those left out."""
    if unknown := options.keys() - SessionOptions.__annotations__.keys():
        raise TypeError(f"a session has no options {sorted(unknown)}")
    backend, threads = options.get("backend", "cpu"), options.get("threads", 0)
    precision, keep_fp32 = options.get("precision", "fp32"), name_list(options.get("keep_fp32", ()))
    state, timeout = dict(options.get("state") or {}), options.get("timeout")
    fallback, fast_math = bool(options.get("fallback", True)), bool(options.get("fast_math", True))
    try:
        return _core.SessionOptions(
            backend, fallback, threads, precision, keep_fp32, state, timeout or 0, fast_math
        )
    except TypeError:
        raise TypeError(
            'Session takes options such as backend="cpu,reference", threads=2, '
            'precision="fp32" and state={"input": "output"}, but was given '
            f"{backend=}, {threads=}, {precision=}, {keep_fp32=}, {state=} and {timeout=}"
        ) from None


def session_inputs(model: Model, state: Iterable[str]) -> Inputs:
    """The inputs that a caller has to give: the model's, except those that `state` names."""
    core, infos = model._core, model.inputs
    tied = {core.input_index(name) for name in state}
    return Inputs(
        [info for index, info in enumerate(infos) if index not in tied],
        lambda name: infos[core.input_index(name)].name,
    )


def session_outputs(model: Model) -> Outputs:
    core, infos = model._core, model.outputs
    return Outputs(infos, lambda name: infos[core.output_index(name)].name)


def unfed_optional_inputs(model: Model) -> set[str]:
    """The names of the optional inputs that the model treats as constants."""
    return {info.name for info in model.optional_inputs} - {info.name for info in model.inputs}


def names_among(names: set[str], tensors: Any) -> tuple[str, ...]:
    """Those of `names` that are keys of `tensors`, sorted. Tensors in a list have no names."""
    if not isinstance(tensors, Mapping) or names.isdisjoint(tensors):
        return ()
    return tuple(sorted(names.intersection(tensors)))
