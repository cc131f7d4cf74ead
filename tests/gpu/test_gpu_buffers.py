"""Registered buffers on GPUs, and dma-bufs and importers that shared_memory.cpp simulates."""

import sys

import numpy as np
import pytest
from gpu_rig import BUILD, DEMO, ROOT, VALIDATION, call, each_gpu

import falconet

sys.path.append(str(ROOT / "tests" / "buffers"))
from buffer_rig import SQUARE, Memory, X, check_square, parsed  # noqa: E402


def on(gpu, model=SQUARE, **options):
    return falconet.Session(model, backend=f"{gpu}:0,reference", fallback=False, **options)


def copies(caplog):
    return [message for message in caplog.messages if "is copied" in message]


@each_gpu
def test_views_are_used_in_place_whatever_their_shapes(gpu, caplog):
    session, source, target = on(gpu), Memory("address"), Memory()
    for shape, offset in (((2, 4, 8), 0), ((2, 4, 8), 512), ((3, 5, 4), 256), ((4, 6, 10), 0)):
        check_square(session, source, target, shape, offset=offset)
        np.testing.assert_array_equal(session.run([X])["y"], X * X)
    assert copies(caplog) == []


@each_gpu
@pytest.mark.parametrize(
    ("place", "reasons"),
    [
        ({"strides": (192, 48, 4)}, ["which the GPU closes", "strides leave gaps"]),
        ({"strides": (1000, 48, 4)}, ["work on dense tensors"] * 2),
        ({"offset": 64}, ["no multiple of 256"] * 2),
        ({"shape": (1, 3, 5)}, ["kernels write 16 bytes at a time"]),
    ],
)
def test_a_copy_is_reported(gpu, place, reasons, caplog):
    check_square(on(gpu), Memory(), Memory(), **place)
    for reason, message in zip(reasons, copies(caplog), strict=True):
        assert reason in message


@each_gpu
def test_a_network_reads_a_ring_of_frames(gpu, caplog):
    session, memory = on(gpu, DEMO / "model.onnx"), Memory(size=3 * 8192)
    scores, scores_view = Memory().tensor((2, 10))
    for run in range(6):
        image, view = memory.tensor((2, 1, 28, 28), offset=run % 3 * 8192)
        image[...] = np.random.default_rng(run).random(image.shape)
        session.run([view], out=[scores_view])
        expected = falconet.Session(DEMO / "model.onnx").run([image])["scores"]
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert copies(caplog) == []


@each_gpu
def test_state_branches_and_loops_take_views(gpu):
    model = parsed(
        """steps (float[4] x, int64 n, float[4] old) => (float[4] y, float[4] new) {
          new = Identity(x)
          z = Loop(n, , x) <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] e)
            { d = Identity(c)  e = Add(a, a) }>
          y = Sub(z, old)
        }"""
    )
    session, memory = on(gpu, model, state={"old": "new"}), Memory()
    (x, x_view), (y, y_view) = memory.tensor((4,)), memory.tensor((4,), offset=256)
    n, n_view = memory.tensor((), np.int64, offset=512)
    for run in range(1, 4):
        x[...] = n[...] = run
        session.run([x_view, n_view], out={"y": y_view})
        assert y.tolist() == [run * 2**run - (run - 1)] * 4


@pytest.fixture(scope="module")
def log_of():
    """Runs a scenario, and gives the calls and the notices of copies that it logs."""
    library = BUILD / "lib" / "libgpu_shared_memory.so"

    def log_of(scenario, backend, **variables):
        script = ROOT / "tests" / "gpu" / "buffer_scenarios.py"
        variables |= {"LD_PRELOAD": library, "VK_LOADER_DRIVERS_SELECT": "lvp*", **VALIDATION}
        done = call(sys.executable, script, scenario, backend, **variables)
        assert "Validation" not in done.stdout + done.stderr, done.stdout + done.stderr
        lines = done.stderr.splitlines()
        return [it.split(": ", 1)[1] for it in lines if it.startswith("call") or "is copied" in it]

    return log_of


ONE_RUN = ["start reading", "start writing", "end reading", "end writing"]


def test_the_cpu_encloses_each_use_of_a_dma_buf_in_sync_calls(log_of):
    assert log_of("dma_bufs", "cpu") == ONE_RUN * 3
    assert log_of("failed_run", "cpu") == ["start reading", "end reading"]


@each_gpu
def test_a_gpu_imports_a_dma_buf_once_and_the_cpu_never_touches_it(log_of, gpu):
    assert log_of("dma_bufs", f"{gpu}:0", IMPORTERS=1) == ["import a dma-buf"] * 2


@each_gpu
def test_a_gpu_that_imports_no_dma_buf_gets_a_copy(log_of, gpu):
    log = log_of("dma_bufs", f"{gpu}:0")
    assert [line for line in log if line in ONE_RUN] == ONE_RUN * 3
    assert sum("its driver lacks" in line and "dma_buf" in line for line in log) == 2


@each_gpu
def test_a_layer_that_falls_back_reads_a_dma_buf_through_its_mapping(log_of, gpu):
    log = log_of("dma_bufs_that_the_cpu_needs", f"{gpu}:0", IMPORTERS=1)
    assert log[:3] == ["import a dma-buf", "start reading", "end reading"]
    assert any("a layer on the CPU reads it" in line for line in log)


def test_mali_imports_host_memory(log_of):
    assert log_of("host_memory", "opencl:0", IMPORTERS=1) == ["import host memory"] * 2


def test_vulkan_imports_memory_that_another_device_exported(log_of):
    places = "\n".join(log_of("opaque_descriptors", "vulkan:0")).split("next place")[1:]
    assert [place.count("is copied") for place in places] == [0, 2, 2]
