"""Frames are prepared on the GPU, straight from a registered buffer, with the CPU's bits."""

import mmap
import sys

import numpy as np
import pytest
from gpu_rig import ROOT, each_gpu, then_reference
from numpy.testing import assert_array_equal

import falconet
from falconet.vision import Pipeline, Preprocessor

sys.path.append(str(ROOT / "tests" / "vision"))

from vision_rig import echo, random_frame  # noqa: E402


@each_gpu
@pytest.mark.parametrize(
    ("name", "filter_name", "rotation", "dtype"),
    [("nv12", "linear", 0, np.float32), ("bgr", "bicubic", 90, np.uint8)],
)
def test_a_registered_frame(gpu, name, filter_name, rotation, dtype):
    data, layout, _ = random_frame(name, 50, 31, padding=2)
    memory = mmap.mmap(-1, 4 * mmap.PAGESIZE)
    memory[: len(data)] = data.tobytes()
    view = falconet.BufferView(falconet.RegisteredBuffer(memory), np.uint8, [len(data)])
    model = echo([1, 3, 24, 28], dtype)
    options = {"fit": "letterbox", "filter": filter_name, "std": 1, "task": "picture"}
    backend = then_reference(gpu).split(",")[0]
    pipeline = Pipeline(model, backend=backend, fallback=False, **options)
    pipeline(view, **layout, rotation=rotation)
    expected = Preprocessor(model, **options)(data, **layout, rotation=rotation)
    assert_array_equal(pipeline.outputs["y"], expected)
    assert [notice for notice in pipeline.notices if "copied" in notice] == []
