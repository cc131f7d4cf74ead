"""examples/ray_score.py, on a Ray of this machine alone."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import falconet

EXAMPLES = Path(__file__).parents[2] / "examples"
DEMO = EXAMPLES / "fashion" / "model.onnx"

# The example joins the Ray that is already started. Four logical cores serve any machine.
ON_LOOPBACK = """
import runpy, sys, ray
ray.init(address="local", num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1",
         object_store_memory=200_000_000)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.mark.integration
def test_scores_a_data_set(tmp_path):
    # It comes with Ray, and `make test` collects this file without either.
    import pyarrow
    from pyarrow import parquet

    images = np.random.default_rng(0).random((50, 1, 28, 28), np.float32)
    table = pyarrow.table({"id": range(50), "image": list(images.reshape(50, -1))})
    parquet.write_table(table, tmp_path / "images.parquet")
    arguments = [DEMO, tmp_path / "images.parquet", tmp_path / "scores", "--batch-size", "16"]
    # Even with usage statistics off, Ray asks the clouds' metadata services where it is running,
    # unless it finds a cluster's configuration.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    subprocess.run(
        [
            sys.executable,
            "-c",
            ON_LOOPBACK,
            EXAMPLES / "ray_score.py",
            *arguments,
            "--workers",
            "2",
        ],
        env=os.environ | PRIVATE | {"HOME": str(tmp_path)},
        check=True,
        timeout=600,
    )
    scored = parquet.read_table(tmp_path / "scores").sort_by("id").to_pydict()
    assert scored.keys() == {"id", "scores"}
    expected = falconet.Session(DEMO).run([images])["scores"]
    np.testing.assert_allclose(scored["scores"], expected, rtol=1e-4, atol=1e-6)
