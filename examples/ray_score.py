"""Scores a Parquet data set with Ray Data, for more rows than one machine can handle.

    pip install "ray[data]"
    python examples/ray_score.py examples/fashion/model.onnx images/ scores/ --workers 4

The data set has a column for each of the model's inputs, whose first axis is the batch. The result
has a column for each output in their place, and keeps the other columns. RAY_ADDRESS names a
cluster, whose nodes need Falconet but not the model's file. Without it, Ray starts on this machine.
"""

import argparse
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import falconet

Batch = dict[str, NDArray[Any]]


class Scorer:
    """Each worker makes one, and so packs the weights once."""

    def __init__(self, model: falconet.Model) -> None:
        self.session = falconet.Session(model, threads=1)

    def __call__(self, batch: Batch) -> Batch:
        kept = dict(batch)
        inputs = []
        for info in self.session.inputs:
            # A column of Parquet lists comes as an array of arrays, and perhaps flattened.
            rows = np.stack(list(kept.pop(info.name))).astype(info.dtype, copy=False)
            inputs.append(rows.reshape(len(rows), *info.shape[1:]) if info.shape else rows)
        return kept | self.session.run(inputs)


def score(rows: Any, model: falconet.Model, workers: int, batch_size: int) -> Any:
    """Takes and gives a ray.data.Dataset. The model reaches the workers as a pickle."""
    return rows.map_batches(
        Scorer,
        fn_constructor_args=(model,),
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a .tflite or .onnx file with an open batch dimension")
    parser.add_argument("source", help="a Parquet file, or a folder of them")
    parser.add_argument("target", help="a folder for the results")
    parser.add_argument("--workers", type=int, default=1, help="leave a core for reading")
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args()

    model = falconet.Model(args.model)
    rows = ray.data.read_parquet(args.source)
    score(rows, model, args.workers, args.batch_size).write_parquet(args.target)


if __name__ == "__main__":
    main()
