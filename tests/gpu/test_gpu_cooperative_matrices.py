"""Cooperative matrices, on a lavapipe that is newer than Debian's. `make test-full` installs it."""

import json

import numpy as np
import onnx
import pytest
from gpu_rig import BUILD, COMMAND, call
from onnx import numpy_helper, parser

DRIVERS = sorted(BUILD.glob("new-lavapipe/share/vulkan/icd.d/*.json"))
pytestmark = pytest.mark.skipif(not DRIVERS, reason="`make new-lavapipe` hasn't been run")
RANDOM = np.random.default_rng(0)

# The shapes leave partial tiles along every axis.
CASES = {
    "bias": ("[70, 50]", "m = MatMul(x, w)  s = Add(m, b)  y = Relu(s)", (50, 67), 67, 64),
    "batch": (
        "[3, 45, 36]",
        "t = Transpose<perm = [0, 2, 1]>(x)  m = MatMul(x, t)  y = MatMul(m, w)",
        (45, 40),
        1,
        64,
    ),
    "convolution": (
        "[1, 12, 19, 17]",
        "y = Conv<pads = [1, 1, 1, 1], strides = [2, 1], group = 2>(x, w, b)",
        (68, 6, 3, 3),
        68,
        64,
    ),
    "large": ("[1500, 40]", "y = MatMul(x, w)", (40, 1412), 1, 128),
}


@pytest.mark.parametrize("name", CASES)
def test_fp16_products_use_them_and_agree_with_the_reference(name, tmp_path):
    shape, body, weights, channels, side = CASES[name]
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float{shape} x) => (y) {{ {body} }}'
    )
    constants = {"w": RANDOM.standard_normal(weights, "f4"), "b": RANDOM.random(channels, "f4")}
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")

    def falconet(command, *options):
        device = "--backend", "vulkan:0", "--precision", "fp16"
        arguments = command, tmp_path / "model.onnx", *device, *options
        return call(COMMAND, *arguments, VK_ICD_FILENAMES=DRIVERS[0]).stdout

    [stage] = json.loads(falconet("inspect", "--json"))["stages"]
    assert any(f"{side}x{side} by cooperative matrices" in it["kernel"] for it in stage["steps"])
    falconet("verify")
