"""Runs clang-tidy on each file once, though the build compiles a kernel for several targets."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path


def passes(database: str, file: str) -> bool:
    command = ["clang-tidy-19", "--quiet", "-p", database, file]
    if file.startswith("examples/"):  # They are projects of their own.
        command += ["--", "-Iinclude", "-std=c99" if file.endswith(".c") else "-std=c++20"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    listing = (options.build / "compile_commands.json").read_text()
    # clang refuses g++'s precompiled headers, and some of its options for the look of messages.
    refused = r" -include \S+cmake_pch.hxx| -f(no-)?diagnostics-[\w=-]+"
    commands = json.loads(re.sub(refused, "", listing))
    last_for_each_file = {command["file"]: command for command in commands}
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(options.jobs) as pool:
        Path(database, "compile_commands.json").write_text(
            json.dumps([*last_for_each_file.values()])
        )
        results = list(pool.map(partial(passes, database), options.files))
    print(f"clang-tidy: {results.count(True)} files passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
