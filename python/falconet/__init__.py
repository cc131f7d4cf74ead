"""Runs .tflite and .onnx models.

session = falconet.Session("model.onnx")
outputs = session.run({"input": x})
"""

import logging as _logging

from falconet import _core
from falconet._builder import Builder
from falconet._devices import DeviceInfo, devices
from falconet._error import Error
from falconet._limits import Limits
from falconet._model import Model
from falconet._profile import Profile, ProfileEvent, ProfileStep
from falconet._recorder import Symbol
from falconet._session import Session
from falconet._tensor import Quantisation, TensorInfo, dequantise, quantise
from falconet._trainer import Metrics, Trainer, make_mlp

__all__ = [
    "Builder",
    "DeviceInfo",
    "Error",
    "Limits",
    "Metrics",
    "Model",
    "Profile",
    "ProfileEvent",
    "ProfileStep",
    "Quantisation",
    "Session",
    "Symbol",
    "TensorInfo",
    "Trainer",
    "dequantise",
    "devices",
    "make_mlp",
    "quantise",
]
__version__: str = _core.version

# Notices reach the application's handlers, and are never printed for want of one.
_logging.getLogger("falconet").addHandler(_logging.NullHandler())

# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
