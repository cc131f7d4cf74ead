"""ONNX's standard backend interface, `onnx.backend.base`. It needs the `onnx` package.

outputs = falconet.onnx_backend.prepare(model_proto).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from falconet._error import Error
from falconet._session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._results = base.namedtupledict("Outputs", [info.name for info in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict. The result can be indexed by position or name."""
        outputs = self._session.run(inputs if isinstance(inputs, Mapping | Sequence) else [inputs])
        results: tuple[Any, ...] = self._results(*(outputs[o.name] for o in self._session.outputs))
        return results


class Backend(base.Backend):
    """Keyword arguments that name options of falconet.Session are passed on to it."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f'the device must be "CPU", not {device!r}', "unsupported")
        known = ("backend", "threads", "precision", "fallback", "state")
        options = {name: kwargs[name] for name in known if name in kwargs}
        return BackendRep(Session(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at `opset_version` or else the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        model = _model_of(node, arrays, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(model, device, **kwargs).run(arrays)


def _model_of(node: onnx.NodeProto, inputs: Mapping[str, Any], opset: int) -> onnx.ModelProto:
    make = onnx.helper
    graph = make.make_graph(
        [node],
        node.op_type,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [make.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset}
    model = make.make_model(graph, opset_imports=[make.make_opsetid(*o) for o in opsets.items()])
    return onnx.shape_inference.infer_shapes(model)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
