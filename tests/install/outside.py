"""Runs programs as a user outside the checkout would."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("FALCONET_BUILD", ROOT / "build"))
DEMO = ROOT / "examples" / "fashion"


def run(*command, status=0, **options):
    """Everything that the command prints."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def best_class(command, **options):
    """The first line that a `falconet` command prints for the demo's picture."""
    files = DEMO / "model.onnx", "-i", DEMO / "boot.png", "--labels", DEMO / "labels.txt"
    return run(command, "run", *files, **options).splitlines()[0]


def libraries_of(binary):
    """Where the loader finds each library that a binary needs."""
    lines = [line.split() for line in run("ldd", binary).splitlines() if "=>" in line]
    return {words[0].split(".so")[0]: Path(words[2]).resolve() for words in lines}


SYSTEM_LIBRARIES = {"libc", "libm", "libgcc_s", "libstdc++"}
