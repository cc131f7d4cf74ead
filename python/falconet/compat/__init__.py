"""Stand-ins for ONNX Runtime's and LiteRT's Python classes.

Import them from `falconet.compat.onnxruntime` and `falconet.compat.litert`, or call `install` to
give them those runtimes' own names. `python -m falconet.compat script.py` does that for a script.
"""

from falconet.compat._finder import install

__all__ = ["install"]
