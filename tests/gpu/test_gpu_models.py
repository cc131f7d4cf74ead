"""Runs the shared models and one-operator cases on each GPU."""

import json
import random
import re
import sys

import numpy as np
import pytest
from gpu_rig import COMMAND, SEED, SHARDS, SHARED, call, each_gpu, needs_shared

import falconet

pytestmark = needs_shared

# The models and cases that must run entirely on the GPU, with no fallback to the CPU.
GPU_ONLY_MODELS = r"mobilenet_v|mlperf_.*int8|mediapipe_hand_landmark|espcn|vittrack"
GPU_ONLY_CASES = (
    r"(.*conv.*|fully_connected|batch_matmul|.*_pool_2d|softmax|.*lstm"
    r"|add|sub|mul|div|maximum|minimum|squared_difference|pow|floor_div|floor_mod|abs|neg|square"
    r"|sqrt|rsqrt|exp|log|sin|cos|floor|ceil|round|logistic|tanh|relu.*|leaky_relu|prelu|elu|gelu"
    r"|hard_swish)\.(f32|i8|u8)\."
)


def files(pattern):
    return sorted(path for path in SHARED.glob(pattern) if path.suffix in (".tflite", ".onnx"))


def sample(paths, parts):
    """One of `parts` disjoint samples of the paths, selected by SEED."""
    random.Random(0).shuffle(paths)
    return paths[SEED % min(parts, len(paths)) :: parts]


def check(paths, *flags):
    done = call(
        sys.executable,
        SHARED / "check",
        "--command",
        COMMAND,
        "--timeout",
        "900",
        *paths,
        "--",
        *flags,
    )
    assert f"{len(paths)} passed, 0 failed" in done.stdout


@each_gpu
@pytest.mark.parametrize("gpu_only", [True, False])
@pytest.mark.parametrize("folder", ["models", "cases/*"])
def test_shared_files(gpu, folder, gpu_only):
    pattern = re.compile(GPU_ONLY_MODELS if folder == "models" else GPU_ONLY_CASES)
    paths = [path for path in files(f"{folder}/*") if bool(pattern.match(path.name)) == gpu_only]
    parts = SHARDS ** (3 if gpu.startswith("vulkan") and folder != "models" else 4)
    check(sample(paths, parts), "--backend", gpu, *(["--no-fallback"] if gpu_only else []))


@each_gpu
def test_8_bit_models_give_the_same_bits_as_on_the_cpu(gpu):
    names = ["mobilenet_v2_224_int8", "mobilenet_v1_025_128_uint8", "mlperf_kws_int8"]
    for name in names if SHARDS == 1 else [names[SEED % 3 if gpu.startswith("vulkan") else 2]]:
        path = SHARED / "models" / f"{name}.tflite"
        inputs = [np.load(path.with_suffix(".npz"))["input_0"]]
        found = falconet.Session(path, backend=gpu, fallback=False).run(inputs)
        np.testing.assert_equal(found, falconet.Session(path).run(inputs))


def test_mobilenet_v2_takes_at_most_60_dispatches():
    model = SHARED / "models" / "mobilenet_v2_224_int8.tflite"
    flags = ["--backend", "vulkan", "--no-fallback", "--runs", "1", "--json"]
    steps = json.loads(call(COMMAND, "profile", model, *flags).stdout)["steps"]
    assert 50 < len(steps) <= 62
    assert sum("transfer" not in step["kernel"] for step in steps) <= 60
