"""Runs clang-tidy on many files at a time.

Most of its time on one file goes on the standard library's headers. So a folder's files that have
the same flags are included into one translation unit, unless their file-local names could clash.
"""

import argparse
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
# Larger batches save little, and leave a core idle at the end.
BATCH_SIZE = 24

# A command's output and input, and what clang refuses: g++'s precompiled headers, and some of its
# options for the look of messages.
NOT_FLAGS = re.compile(r" -[oc] \S+| -include \S+cmake_pch.hxx| -f(no-)?diagnostics-[\w=-]+")
COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"')
# These rely on clang-format's layout, in which a namespace's members start a line.
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(
    r"^(?!template|TEST|static_assert)(?=\w).*?(\w+)(?: final)?(?:[({\[]| [={:])", re.MULTILINE
)
MACRO_OR_OPERATOR = re.compile(r"^#define|^\w.* operator\W+\(", re.MULTILINE)
UNQUALIFIED_TYPE_OR_CALL = re.compile(r"(?<![\w.])(?<!::)(?<!->)(?:[A-Z]\w*|\w+(?=[(<]))")


@dataclass(frozen=True)
class Source:
    path: Path
    local_names: set[str]
    used_names: set[str]
    is_alone: bool

    @staticmethod
    def read(path: Path) -> "Source":
        text = path.read_text()
        unnamed = COMMENT_OR_STRING.sub("", "".join(UNNAMED_NAMESPACE.findall(text)))
        local = set(DECLARED_NAME.findall(unnamed))
        used = local.union(UNQUALIFIED_TYPE_OR_CALL.findall(COMMENT_OR_STRING.sub("", text)))
        return Source(path, local, used, bool(MACRO_OR_OPERATOR.search(text)))

    def can_follow(self, earlier: "Source") -> bool:
        return not (self.is_alone or earlier.is_alone or earlier.local_names & self.used_names)


@dataclass(frozen=True)
class Command:
    directory: str
    # It starts with the compiler, whose name tells clang-tidy of a cross build.
    line: str


def commands_in(build: Path) -> dict[Path, set[Command]]:
    """A kernel has a command for each instruction set."""
    found: dict[Path, set[Command]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = Command(str(build.resolve()), NOT_FLAGS.sub("", entry["command"]))
        found.setdefault(Path(entry["file"]).resolve(), set()).add(command)
    return found


def commands_for_examples() -> dict[Path, set[Command]]:
    """They are projects of their own."""
    compilers = {"*.c": "cc -std=c99", "*.cpp": "c++ -std=c++20"}
    return {
        path: {Command(str(ROOT), f"{compiler} -Iinclude")}
        for pattern, compiler in compilers.items()
        for path in (ROOT / "examples").rglob(pattern)
    }


def batches_of(paths: list[Path]) -> list[list[Path]]:
    batches: list[list[Source]] = []
    for source in map(Source.read, paths):
        for batch in batches:
            if len(batch) < BATCH_SIZE and all(map(source.can_follow, batch)):
                batch.append(source)
                break
        else:
            batches.append([source])
    return [[source.path for source in batch] for batch in batches]


def findings(command: Command, paths: list[Path]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        unit = Path(folder, "batch").with_suffix(paths[0].suffix)
        unit.write_text("".join(f'#include "{path}"\n' for path in paths))
        arguments = [*shlex.split(command.line), str(unit)]
        entry = {"directory": command.directory, "file": str(unit), "arguments": arguments}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", folder, str(unit)]
        done = subprocess.run(
            ["clang-tidy-19", *options], capture_output=True, text=True, check=False
        )
    if done.returncode == 0:
        return ""
    # A clash that the patterns above missed costs time, but isn't the files' fault.
    error = re.search(r".*\[clang-diagnostic-error\]", done.stdout)
    if error and len(paths) > 1:
        print(f"Splitting a batch, after {error[0]}", flush=True)
        half = len(paths) // 2
        return findings(command, paths[:half]) + findings(command, paths[half:])
    return done.stdout or f"clang-tidy failed on {shlex.join(map(str, paths))}:\n{done.stderr}"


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

    commands = commands_for_examples()
    for build in options.build:
        commands = commands_in(build) | commands
    files = sorted(file.resolve() for file in options.files)
    if missing := [str(file) for file in files if file not in commands]:
        sys.exit(f"No build compiles {', '.join(missing)}. Add a --build folder that does.")

    groups: dict[tuple[Command, Path], list[Path]] = {}
    for file in files:
        for command in commands[file]:
            groups.setdefault((command, file.parent), []).append(file)
    work = [
        (command, batch) for (command, _), paths in groups.items() for batch in batches_of(paths)
    ]
    work.sort(key=lambda job: -len(job[1]))

    failed = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for report in filter(None, pool.map(lambda job: findings(*job), work)):
            print(report, flush=True)
            failed += 1
    print(f"clang-tidy: {len(files)} files in {len(work)} batches, of which {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
