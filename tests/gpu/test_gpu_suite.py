"""Runs the C++ backend suite on each GPU, also under Vulkan's validation layer and Oclgrind.

Those checkers print what they find but leave the exit status 0, so unexpected output is a failure.
"""

import re

import pytest
from gpu_rig import BUILD, SEED, SHARDS, VALIDATION, call, each_gpu

SUITE = BUILD / "bin" / "test_backends"
# A GoogleTest filter. It leaves out the tests that are of the cpu backend or use no device.
ON_THE_DEVICE = "-Target.*:Fp16.ANetwork*:Reference*:Execution*:OnAMockGpu.*"


def run_suite(gpu, parts, part, *, under=(), **variables):
    """Runs one of `parts` shards, and fails on any line of output that GoogleTest didn't write."""
    done = call(
        *under,
        SUITE,
        f"--gtest_filter={ON_THE_DEVICE}",
        "--gtest_brief=1",
        GTEST_TOTAL_SHARDS=parts,
        GTEST_SHARD_INDEX=(SEED + part) % parts,
        FALCONET_TEST_GPU=gpu,
        FALCONET_TEST_SEEDS=1 if SHARDS > 1 else 3,
        FALCONET_TEST_FIRST_SEED=3 * SEED + part,
        **variables,
    )
    skips = ".*: Skipped$|Its graphs are too large|This CPU has no "
    ours = re.compile(rf"\[[ =A-Z-]{{10}}\]|Running main|{skips}|$")
    assert [line for line in (done.stdout + done.stderr).splitlines() if not ours.match(line)] == []
    assert int(re.search(r"PASSED  \] (\d+)", done.stdout)[1]) > 0


def validation_for(gpu):
    return VALIDATION if gpu.startswith("vulkan") else {}


def parts_for(gpu):
    """The number of shards. OpenCL has more, as its programs take ten times as long to compile."""
    return SHARDS if gpu.startswith("vulkan") else SHARDS**3


def test_the_validation_layer_is_there():
    done = call(BUILD / "bin" / "falconet", "devices", VK_LOADER_DEBUG="layer", **VALIDATION)
    assert re.search("Insert instance layer .?VK_LAYER_KHRONOS_validation", done.stderr)


@each_gpu
def test_backend_suite(gpu):
    run_suite(gpu, parts_for(gpu), 0, **validation_for(gpu))


@each_gpu
def test_backend_suite_within_the_least_limits(gpu):
    run_suite(gpu, parts_for(gpu) * SHARDS, 1, FALCONET_TEST_LEAST_LIMITS=1, **validation_for(gpu))


@each_gpu
def test_random_graphs(gpu):
    count = (400 if gpu.startswith("vulkan") else 40) // SHARDS**2
    program = BUILD / "bin" / "test_passes"
    variables = {"FALCONET_TEST_GPU": gpu, "FALCONET_RANDOM_GRAPHS": count}
    assert "PASSED  ] 1 " in call(program, "--gtest_filter=RandomGraphs.*", **variables).stdout


@pytest.mark.parametrize("least", [0, 1])
def test_backend_suite_under_oclgrind(least):
    run_suite(
        "opencl",
        SHARDS ** (2 + least),
        2,
        # Oclgrind can't interpret what LLVM makes of `restrict`.
        under=["oclgrind", "--data-races", "--check-api", "--build-options", "-Drestrict="],
        FALCONET_TEST_MOST_WORK=4000,
        FALCONET_TEST_LEAST_LIMITS=least,
        FALCONET_CACHE="",
    )
