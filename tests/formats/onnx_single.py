"""Models of one operator from any domain."""

import numpy as np
from onnx import helper
from onnx_graphs import model, node


def single(op, feed, outputs="y", inputs=None, constants=None, domain="", version=1, **attributes):
    """`inputs` names the node's inputs, which by default are the feed's and then the constants."""
    constants = constants or {}
    names = " ".join([*feed, *constants]) if inputs is None else inputs
    step = node(op, names, outputs, domain=domain, **attributes)
    feed = {name: np.asarray(x) for name, x in feed.items()}
    proto = model([step], feed, outputs, 21 if domain else version, **constants)
    if domain:
        proto.opset_import.append(helper.make_opsetid(domain, version))
    return proto
