"""Checking files in batches must neither hide a finding nor make one up."""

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
        command = f"{compiler} -std=c++20 -o {name}.o -c {folder / name}"
        entries.append({"directory": str(folder), "file": str(folder / name), "command": command})
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    return folder


def lint(builds, files):
    options = [f"--build={build}" for build in builds]
    done = subprocess.run(
        [sys.executable, SCRIPT, *options, *files], capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def lint_sources(tmp_path, **sources):
    build = make_build(tmp_path / "x", "c++", {f"{n}.cpp": text for n, text in sources.items()})
    return lint([build], build.glob("*.cpp"))


def test_each_file_of_a_batch_is_checked(tmp_path):
    faulty = {name: f"bool {name}(int x) {{ return x == x; }}\n" for name in "abc"}
    status, output = lint_sources(tmp_path, **faulty)
    assert status == 1
    assert "3 files in 1 batches" in output
    assert all(f"{name}.cpp:1:" in output for name in faulty)


def test_files_with_the_same_local_name_are_kept_apart(tmp_path):
    text = "namespace {\nstruct Local {};\n}  // namespace\n"
    status, output = lint_sources(tmp_path, a=text, b=text)
    assert (status, output) == (0, "clang-tidy: 2 files in 2 batches, of which 0 failed\n")


def test_an_unforeseen_clash_is_no_finding_but_an_error_is(tmp_path):
    clash = "static int count = 0;\n"
    status, output = lint_sources(tmp_path, a=clash, b=clash, c="int x = undeclared;\n")
    assert status == 1
    assert output.count("error: redefinition") == 1  # In the note that the batch was split.
    assert "error: use of undeclared identifier" in output.split("\n", 2)[2]


def test_a_second_build_serves_files_for_another_processor(tmp_path):
    native = make_build(tmp_path / "native", "c++", {"a.cpp": ""})
    cross = make_build(
        tmp_path / "cross", "aarch64-linux-gnu-g++", {"b.cpp": "static_assert(__aarch64__);\n"}
    )
    files = [native / "a.cpp", cross / "b.cpp"]
    status, output = lint([native], files)
    assert (status, output.split(". ")[0]) == (1, f"No build compiles {files[1]}")
    assert lint([native, cross], files)[0] == 0
