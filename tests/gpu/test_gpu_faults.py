"""The memory and the failures of real GPUs, which faults.cpp injects into software ones."""

import numpy as np
import pytest
from gpu_rig import BUILD, COMMAND, VALIDATION, call
from onnx import TensorProto, helper, numpy_helper, save

SOFTWARE_ONLY = {"VK_LOADER_DRIVERS_SELECT": "lvp*"}
SHIM = BUILD / "lib" / "libgpu_faults.so"


@pytest.fixture
def run(tmp_path):
    """Runs a chain of MatMuls with some faults, checks its result, and returns standard error."""

    def run(faults, backend, *flags, status=0, verb="run", rows=12, width=16, layers=1):
        random = np.random.default_rng(0)
        x = expected = random.standard_normal((rows, width), np.float32)
        nodes, weights = [], []
        for i in range(layers):
            matrix = random.standard_normal((width, width), np.float32) / width**0.5
            weights.append(numpy_helper.from_array(matrix, f"w{i}"))
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
            expected = expected @ matrix
        ends = [
            helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, x.shape) for i in (0, layers)
        ]
        graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        save(model, tmp_path / "chain.onnx")
        np.save(tmp_path / "x.npy", x)
        command = [COMMAND, verb, tmp_path / "chain.onnx", "-i", tmp_path / "x.npy", *flags]
        command += ["--backend", backend, *(["-o", tmp_path / "y.npy"] if verb == "run" else [])]
        variables = {"LD_PRELOAD": SHIM, "FAULTS": faults, "FALCONET_CACHE": tmp_path / "cache"}
        done = call(*command, status=status, **variables, **VALIDATION, **SOFTWARE_ONLY)
        assert "Validation" not in done.stdout + done.stderr
        if verb == "run" and status == 0:
            np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-3)
        return done.stderr if verb == "run" else done.stdout

    return run


def test_a_discrete_gpu_stages_its_transfers_and_its_weights_share_a_submission(run):
    log = run("discrete", "gpu,cpu", "--no-fallback", layers=6)
    assert log.count("call: copy") >= 6 + 3  # The weights, parameters, input and output.
    assert log.count("call: submit") == 2


def test_cached_memory_that_is_not_coherent_is_flushed_and_invalidated(run):
    log = run("mali", "vulkan", "--no-fallback")
    assert "call: invalidate" in log
    assert "call: copy" not in log


def test_results_in_uncached_memory_are_fetched_through_cached_memory(run):
    assert run("apu", "vulkan", "--no-fallback").count("call: copy") == 1


@pytest.mark.parametrize("gpu", ["vulkan:0", "opencl:0"])
def test_a_long_dispatch_is_cut_into_submissions(run, gpu):
    log = run("", gpu, "--no-fallback", rows=2000, width=512)
    assert log.count("call: submit") == (3 if gpu.startswith("vulkan") else 0)


def test_a_queue_without_graphics_is_preferred(run):
    assert "call: open the compute queue" in run("compute_queue", "vulkan:0,cpu")


def test_a_driver_with_a_subset_of_vulkan_is_found_and_acknowledged(run):
    assert "call: acknowledge the subset" in run("moltenvk", "vulkan:0", "--no-fallback")
    assert "call: acknowledge the subset" not in run("", "vulkan:0", "--no-fallback")


def test_a_refused_program_gives_way_to_another_tile(run):
    log = run("one_bad_program", "vulkan:0", "--no-fallback")
    assert "VK_ERROR_UNKNOWN" in log
    assert "another variant" in log


def test_tuning_outlasts_refused_programs(run):
    assert "falls back to cpu" in run("no_compiler", "vulkan,cpu", verb="tune")


@pytest.mark.parametrize(
    ("fault", "gpu", "name"),
    [
        ("no_compiler", "vulkan:0", "VK_ERROR_UNKNOWN"),
        ("no_memory", "vulkan:0", "VK_ERROR_OUT_OF_DEVICE_MEMORY"),
        ("no_compiler", "opencl:0", "CL_OUT_OF_RESOURCES"),
        ("no_memory", "opencl:0", "CL_MEM_OBJECT_ALLOCATION_FAILURE"),
    ],
)
def test_the_next_backend_takes_what_the_gpu_fails_to(run, fault, gpu, name):
    log = run(fault, f"{gpu},cpu", "--no-fallback")
    assert log.count("back to cpu") == 1
    assert name in log
    assert name in run(fault, gpu, "--no-fallback", status=1)


def test_a_lost_device_is_named(run):
    assert "VK_ERROR_DEVICE_LOST" in run("lost", "vulkan:0", status=1)


@pytest.mark.parametrize("names", ["gpu,cpu", "vulkan,cpu"])
def test_a_software_device_gives_way_to_the_cpu(run, names):
    log = run("", names)
    assert "software device" in log
    assert "call: submit" not in log


def test_a_software_device_is_used_if_named_or_alone(run):
    alone, named = run("", "gpu"), run("", "vulkan:0,cpu")
    assert "call: submit" in alone and "software device" in alone
    assert "call: submit" in named and "software device" not in named


def test_an_accelerator_is_no_gpu(run):
    log = run("accelerator", "gpu,cpu")
    assert "an accelerator, not a GPU" in log


def test_a_failing_device_hides_no_other(run):
    log = run("discrete twins first_is_broken", "gpu", "--no-fallback")
    assert "VK_ERROR_INITIALIZATION_FAILED" in log
    assert "call: submit" in log
    assert "CL_INVALID_DEVICE" in run("mute", "opencl:0,cpu")
