"""Runs clang-tidy on the translation units that compile the given files.

Most of its time on one file goes on the standard library's headers, so it checks the build's unity
units, each of which includes a folder's files.
"""

import argparse
import functools
import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# A command's output and input, and what clang refuses: g++'s precompiled headers, and some of its
# options for the look of messages.
NOT_FLAGS = re.compile(r" -[oc] \S+| -include \S+cmake_pch.hxx| -f(no-)?diagnostics-[\w=-]+")
INCLUDED_SOURCE = re.compile(r'^#include "(.+\.cpp)"$', re.MULTILINE)
ZIG_SETTING = re.compile(r" (-isystem \S+|-D \S+)")

# The sources that only a build for another system compiles, with zig's name for that system, and
# their flags. Configuring those builds would take minutes.
WINDOWS = "--target=x86_64-windows-gnu -DNOMINMAX -DWIN32_LEAN_AND_MEAN"
KERNELS = "-DFALCONET_SIMD_ISA=portable -idirafter /usr/include"
OTHER_SYSTEMS = {
    "platform/windows/*.cpp": ("x86_64-windows-gnu", WINDOWS),
    "platform/macos/*.cpp": ("aarch64-macos", "--target=arm64-apple-macos13.3"),
    "**/*_armv7_simd.cpp": (
        "arm-linux-musleabihf",
        f"--target=armv7a-linux-musleabihf -mfpu=neon -DFALCONET_ARMV7_NEON {KERNELS}",
    ),
    "**/*_generic_simd.cpp": (
        "riscv64-linux-musl",
        f"--target=riscv64-linux-musl -DHWY_BASELINE_TARGETS=HWY_EMU128 {KERNELS}",
    ),
}


@dataclass(frozen=True)
class Unit:
    """A translation unit, and the command that compiles it."""

    path: Path
    directory: Path
    # It starts with the compiler, whose name tells clang-tidy of a cross build.
    command: str

    def sources(self) -> set[Path]:
        """The unit's own file, and the sources that it includes if it is a unity unit."""
        folders = [word[2:] for word in shlex.split(self.command) if word.startswith("-I")]
        names = INCLUDED_SOURCE.findall(self.path.read_text())
        included = (self.directory / folder / name for name in names for folder in folders)
        return {self.path, *(path.resolve() for path in included if path.exists())}


def units_in(build: Path) -> list[Unit]:
    """A SIMD source is in one unit for each instruction set."""
    entries = json.loads((build / "compile_commands.json").read_text())
    return [
        Unit(Path(entry["file"]).resolve(), build.resolve(), NOT_FLAGS.sub("", entry["command"]))
        for entry in entries
    ]


def example_units() -> list[Unit]:
    """The examples are projects of their own."""
    compilers = {"*.c": "cc -std=c99", "*.cpp": "c++ -std=c++20"}
    return [
        Unit(path, ROOT, f"{compiler} -Iinclude")
        for pattern, compiler in compilers.items()
        for path in (ROOT / "examples").rglob(pattern)
    ]


@functools.cache
def system_headers(target: str) -> str:
    """The flags with which zig finds the C and C++ headers that it carries for `target`."""
    command = [sys.executable, "-m", "ziglang", "c++", "-target", target, "-E", "-v", "-xc++", "-"]
    done = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    line = next(line for line in done.stderr.splitlines() if " -cc1 " in line)
    # clang-tidy has intrinsics of its own, in place of those in zig's lib/include. They must come
    # between the C++ library's headers and the C library's.
    flags = [flag for flag in ZIG_SETTING.findall(line) if not flag.endswith("/lib/include")]
    flags = [flag.replace("-isystem", "-idirafter") if "/libc/" in flag else flag for flag in flags]
    return " ".join(["-nostdlibinc", "-nostdinc++", *flags])


def other_systems_units(files: set[Path]) -> list[Unit]:
    common = "c++ -std=c++20 -Wall -Wextra -Wno-missing-field-initializers -Isrc -Iinclude"
    return [
        Unit(path, ROOT, f"{common} {system_headers(target)} {flags}")
        for pattern, (target, flags) in OTHER_SYSTEMS.items()
        for path in (ROOT / "src").glob(pattern)
        if path in files
    ]


def findings(unit: Unit) -> str:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*shlex.split(unit.command), str(unit.path)]
        entry = {"directory": str(unit.directory), "file": str(unit.path), "arguments": arguments}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", folder]
        done = subprocess.run(
            ["clang-tidy-19", *options, unit.path], capture_output=True, text=True, check=False
        )
    if done.returncode == 0:
        return ""
    return done.stdout or f"clang-tidy failed on {unit.path}:\n{done.stderr}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--build",
        type=Path,
        action="append",
        required=True,
        help="a configured CMake folder; a later one serves the files that earlier ones lack",
    )
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    files = {file.resolve() for file in options.files}
    unchecked = set(files)
    work: list[Unit] = []
    for units in [*map(units_in, options.build), example_units(), other_systems_units(files)]:
        chosen = [unit for unit in units if unit.sources() & unchecked]
        unchecked = unchecked.difference(*(unit.sources() for unit in chosen))
        work += chosen
    if unchecked:
        missing = ", ".join(sorted(map(str, unchecked)))
        sys.exit(f"No build compiles {missing}. Add a --build folder that does.")
    # The largest go first, so that no core is left idle at the end.
    work.sort(key=lambda unit: -len(unit.sources()))

    failed = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for report in filter(None, pool.map(findings, work)):
            print(report, flush=True)
            failed += 1
    print(f"clang-tidy: {len(files)} files in {len(work)} units, of which {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
