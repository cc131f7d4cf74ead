"""Falconet's exception class."""


class Error(RuntimeError):
    """What Falconet raises. The message names the cause and, where there is one, the remedy.

    `kind` is "invalid_argument", "invalid_model", "unsupported", "io", "limit", "device" or
    "cancelled". Later releases may add kinds.
    """

    def __init__(self, message: str, kind: str = "invalid_argument") -> None:
        super().__init__(message)
        self.kind = kind
