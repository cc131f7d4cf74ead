"""Runs .tflite, .onnx and .armnn models.

session = falconet.Session("model.onnx")
outputs = session.run({"input": x})
"""

import logging as _logging

from falconet import _core, vision
from falconet._buffers import BufferView, RegisteredBuffer
from falconet._builder import Builder
from falconet._custom import (
    CustomLayer,
    TensorSpec,
    load_operators,
    register_callback,
    register_composition,
    unregister_operator,
)
from falconet._debug import Finding, OutputError, StagePlan, Verification, inspect, tune, verify
from falconet._decoder import Decoder
from falconet._devices import DeviceInfo, devices
from falconet._error import Error
from falconet._libraries import delegate_path, tflite_c_path
from falconet._limits import Limits
from falconet._model import Model, join
from falconet._profile import Planning, Profile, ProfileEvent, ProfileStep
from falconet._quantiser import QuantiserReport, QuantiserResult, quantise_model
from falconet._recorder import Symbol
from falconet._session import Session
from falconet._tensor import Quantisation, TensorInfo, dequantise, quantise
from falconet._trainer import Metrics, Trainer, make_mlp

# The American spellings, which most of the ecosystem uses.
Quantization = Quantisation
quantize = quantise
dequantize = dequantise
quantize_model = quantise_model

__all__ = [
    "BufferView",
    "Builder",
    "CustomLayer",
    "Decoder",
    "DeviceInfo",
    "Error",
    "Finding",
    "Limits",
    "Metrics",
    "Model",
    "OutputError",
    "Planning",
    "Profile",
    "ProfileEvent",
    "ProfileStep",
    "Quantisation",
    "QuantiserReport",
    "QuantiserResult",
    "Quantization",
    "RegisteredBuffer",
    "Session",
    "StagePlan",
    "Symbol",
    "TensorInfo",
    "TensorSpec",
    "Trainer",
    "Verification",
    "delegate_path",
    "dequantise",
    "dequantize",
    "devices",
    "inspect",
    "join",
    "load_operators",
    "make_mlp",
    "quantise",
    "quantise_model",
    "quantize",
    "quantize_model",
    "register_callback",
    "register_composition",
    "tflite_c_path",
    "tune",
    "unregister_operator",
    "verify",
    "vision",
]
__version__: str = _core.version

# Notices reach the application's handlers, and are never printed for want of one.
_logging.getLogger("falconet").addHandler(_logging.NullHandler())

# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
