"""What the GPU tests share. `make test-gpu` sets the environment variables that it reads."""

import os
import subprocess
from pathlib import Path

import pytest

import falconet

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("FALCONET_BUILD", ROOT / "build"))
COMMAND = BUILD / "bin" / "falconet"
SHARED = Path(os.environ.get("FALCONET_SHARED", ROOT.parent / "shared"))
DEMO = ROOT / "examples" / "fashion"
# With SHARDS above 1, only a sample of the cases is run, and SEED selects that sample.
SHARDS, SEED = int(os.environ.get("SHARDS", "1")), int(os.environ.get("SEED", "0"))
VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
}

each_gpu = pytest.mark.parametrize("gpu", os.environ.get("FALCONET_TEST_GPUS", "none").split())
needs_shared = pytest.mark.skipif(not (SHARED / "check").exists(), reason=f"{SHARED} is absent")


def then_reference(gpu):
    """A list of backends. A software device serves in a list only if its number is given."""
    numbered = next(it.backend for it in falconet.devices() if it.backend.startswith(gpu))
    return f"{numbered},reference"


def call(*command, status=0, **variables):
    """Runs a command with extra environment variables, and asserts its exit status."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == status, done.stdout[-6000:] + done.stderr[-4000:]
    return done
