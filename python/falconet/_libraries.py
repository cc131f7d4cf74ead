"""The paths of the package's shared libraries that other runtimes and programs load."""

from pathlib import Path

_FOLDER = (Path(__file__).parent / "lib").resolve()


def delegate_path() -> str:
    """The path of the external delegate, for LiteRT's `load_delegate`."""
    return str(_FOLDER / "libfalconet_delegate.so")


def tflite_c_path() -> str:
    """The path of the library that stands in for TensorFlow Lite's C API."""
    return str(_FOLDER / "libtensorflowlite_c.so")
