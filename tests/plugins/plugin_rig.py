"""What the tests of plug-ins share. mock.cpp lists the options of the plug-in that they load."""

import os
import subprocess
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("FALCONET_BUILD", ROOT / "build")).resolve()
SHARED = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared"))
MOCK = BUILD / "tests" / "plugins" / "libfalconet_backend_mock.so"
DEMO = ROOT / "examples" / "fashion" / "model.onnx"


def mock(*options):
    return f"{MOCK}:{'+'.join(options)}" if options else str(MOCK)


def images(batch=2, seed=0):
    return [np.random.default_rng(seed).random((batch, 1, 28, 28), np.float32)]


def command(*arguments, status=0, cwd=None, **variables):
    """Everything that `falconet` prints."""
    done = subprocess.run(
        [BUILD / "bin" / "falconet", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def onnx_model(lines, inputs, **constants):
    """Each line is (output, operator, inputs) and perhaps attributes. The last gives the output."""
    nodes = [
        helper.make_node(operator, operands.split(), [name], name, **(rest[0] if rest else {}))
        for name, operator, operands, *rest in lines
    ]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    result = helper.make_tensor_value_info(lines[-1][0], 1, None)
    graph = helper.make_graph(nodes, "test", declared, [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]).SerializeToString()
