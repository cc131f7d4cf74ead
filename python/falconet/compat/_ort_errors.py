"""The exceptions of `onnxruntime.capi.onnxruntime_pybind11_state`. Each is a falconet.Error too."""

from falconet._error import Error

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error):
    """A run was terminated or passed a limit, or the model doesn't work."""


class InvalidArgument(Error):
    """A name, type or shape doesn't suit the model."""


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises ValueError for this."""


class NoSuchFile(Error):
    """The model or its external data can't be read."""


class InvalidProtobuf(Error):
    """The file is damaged, or is no ONNX model."""


class InvalidGraph(Error):
    """The model's operators contradict each other."""


class NotImplemented(Error):
    """Falconet lacks something that the model or the call needs."""


# Falconet raises none of the rest, but programs name them in `except` clauses.
class EPFail(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class RuntimeException(Error): ...


def translated(error: Error, for_invalid_model: type[Error] = Fail) -> Error:
    """The same error, in the class that ONNX Runtime would raise."""
    classes: dict[str, type[Error]] = {
        "invalid_argument": InvalidArgument,
        "invalid_model": for_invalid_model,
        "unsupported": NotImplemented,
        "io": NoSuchFile,
    }
    return classes.get(error.kind, Fail)(str(error), error.kind)
