import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"
HEADERS = [
    "include/falconet/model.hpp",
    "src/base/error.hpp",
    "src/ir/graph.hpp",
    "src/platform/memory.hpp",
    "src/platform/linux/cgroup.hpp",
    "src/formats/onnx/reader/proto.hpp",
    "src/backends/backend.hpp",
    "src/backends/cpu/target.hpp",
]


@pytest.mark.parametrize(
    ("source", "include", "allowed"),
    [
        ("src/ir/a.cpp", '"base/error.hpp"', True),
        ("src/base/a.cpp", '"ir/graph.hpp"', False),
        ("src/base/a.cpp", '"../ir/graph.hpp"', False),
        ("src/backends/cpu/a.cpp", '"formats/onnx/reader/proto.hpp"', False),
        ("src/formats/tflite/a.cpp", '"formats/onnx/reader/proto.hpp"', False),
        ("src/runtime/a.cpp", '"backends/backend.hpp"', True),
        ("src/runtime/a.cpp", '"backends/cpu/target.hpp"', False),
        ("cli/a.cpp", '"falconet/model.hpp"', True),
        ("cli/a.cpp", "<base/error.hpp>", False),
        ("python/src/a.cpp", '"../../src/ir/graph.hpp"', False),
        ("include/falconet/a.hpp", "<vector>", True),
        ("include/falconet/a.hpp", "<fmt/core.h>", False),
        ("src/platform/linux/a.cpp", "<sys/mman.h>", True),
        ("src/platform/linux/a.cpp", '"platform/linux/cgroup.hpp"', True),
        ("src/platform/linux/a.cpp", '"base/error.hpp"', False),
        ("src/platform/a.cpp", '"falconet/model.hpp"', False),
        ("src/base/a.cpp", '"platform/memory.hpp"', True),
        ("src/base/a.cpp", '"platform/linux/cgroup.hpp"', False),
        ("cli/a.cpp", '"platform/memory.hpp"', True),
        ("src/base/a.cpp", "<sys/mman.h>", False),
        ("src/backends/gpu/a.cpp", "<dlfcn.h>", False),
        ("cli/a.cpp", "<unistd.h>", False),
        ("python/src/a.cpp", '"pthread.h"', False),
        ("src/runtime/a.cpp", "<Windows.h>", False),
        ("src/runtime/a.cpp", "<thread>", True),
    ],
)
def test_direction(tmp_path, source, include, allowed):
    for name in [*HEADERS, source]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#include {include}\n" if name == source else "")
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert done.returncode == (0 if allowed else 1)
    assert allowed or done.stderr.startswith(f"{source} includes")
