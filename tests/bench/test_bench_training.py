import importlib.util
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_training_step_is_timed(tmp_path):
    """Where PyTorch is installed, the benchmark also fails unless the losses agree."""
    options = ["--networks", "convnet", "--threads", "1", "--rounds", "1", "--seconds", "0"]
    command = [sys.executable, "-m", "bench.training", *options, "--out", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    results = json.loads((tmp_path / "training.json").read_text())["convnet, 1 thread"]
    assert results["Falconet"]["ms"] > 0
    assert 1 < results["Falconet"]["loss"] < 10
    assert ("PyTorch" in results) == (importlib.util.find_spec("torch") is not None)
