"""Checking unity units must hide no finding, and leave no file out."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "clang_tidy.py"

pytestmark = pytest.mark.skipif(
    not shutil.which("clang-tidy-19"), reason="clang-tidy-19 is absent; `make lint` installs it"
)


def make_build(folder, compiler, sources):
    folder.mkdir()
    entries = []
    for name, text in sources.items():
        (folder / name).write_text(text)
        command = f"{compiler} -std=c++20 -I{folder.parent} -o {name}.o -c {folder / name}"
        entries.append({"directory": str(folder), "file": str(folder / name), "command": command})
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder


def lint(builds, files):
    options = [f"--build={build}" for build in builds]
    done = subprocess.run(
        [sys.executable, SCRIPT, *options, *files], capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def test_each_file_of_a_unity_unit_is_checked(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.cpp").write_text(f"bool {name}(int x) {{ return x == x; }}\n")
    unit = "".join(f'#include "{name}.cpp"\n' for name in "abc")
    build = make_build(tmp_path / "build", "c++", {"unit.cpp": unit, "unasked.cpp": "error"})
    status, output = lint([build], tmp_path.glob("*.cpp"))
    assert status == 1
    assert "3 files in 1 units" in output
    assert all(f"{name}.cpp:1:" in output for name in "abc")


def test_a_second_build_serves_files_for_another_processor(tmp_path):
    native = make_build(tmp_path / "native", "c++", {"a.cpp": ""})
    cross = make_build(
        tmp_path / "cross", "aarch64-linux-gnu-g++", {"b.cpp": "static_assert(__aarch64__);\n"}
    )
    files = [native / "a.cpp", cross / "b.cpp"]
    status, output = lint([native], files)
    assert (status, output.split(". ")[0]) == (1, f"No build compiles {files[1]}")
    assert lint([native, cross], files)[0] == 0
