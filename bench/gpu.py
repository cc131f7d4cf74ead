"""Tunes and times Falconet on GPUs: GEMMs beside CLBlast's, and whole models."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import falconet
from bench import clblast
from bench.markdown import figure, table
from bench.options import make_parser, parse
from bench.suite import Case, Library

# (M, K, N). The last three are the shapes of pointwise and 3x3 convolutions in ResNet-50.
GEMM_SHAPES = [
    (256, 256, 256),
    (1024, 1024, 1024),
    (3136, 64, 256),
    (784, 1152, 128),
    (49, 2048, 512),
]


def median_seconds(runners: list[Callable[[], object]], options: argparse.Namespace) -> list[float]:
    """The median seconds of each runner. They take turns, so that noise affects all alike."""
    times: list[list[float]] = [[] for _ in runners]
    for runner in runners:
        runner()
    for _ in range(options.rounds):
        for runner, own in zip(runners, times, strict=True):
            end = time.perf_counter() + options.seconds
            while (start := time.perf_counter()) < end:
                runner()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def open_session(
    path: Path, device: str, options: argparse.Namespace, tunes: bool
) -> falconet.Session:
    if tunes:
        command = [options.build / "bin" / "falconet", "tune", path, "--backend", device]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return falconet.Session(path, backend=device, fallback=False)


def gemm_row(
    shape: tuple[int, int, int], device: str, library: Library, options: argparse.Namespace
) -> list[str]:
    """One row of the table: GFLOP/s with transfers included, and on OpenCL CLBlast's too."""
    rows, depth, columns = shape
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, depth), np.float32)
    weights = random.standard_normal((depth, columns), np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "gemm",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (rows, columns))],
        [numpy_helper.from_array(weights, "w")],
    )
    path = library.cache / "gemm.onnx"
    onnx.save(helper.make_model(graph), path)
    session = open_session(path, device, options, tunes=True)
    out = session.prepare()
    runners: list[Callable[[], object]] = [lambda: session.run([x], out=out)["y"]]
    if device.startswith("opencl"):
        runners.append(partial(clblast.Gemm(int(device.split(":")[1]), rows, weights), x))
    for runner in runners:
        np.testing.assert_allclose(np.asarray(runner()), x @ weights, atol=1e-2)
    ours, *peer = (2e-9 * rows * depth * columns / it for it in median_seconds(runners, options))
    theirs = [figure(peer[0]), figure(ours / peer[0])] if peer else ["-", "-"]
    return ["×".join(map(str, shape)), figure(ours), *theirs]


def start_up_seconds(case: Case, device: str, options: argparse.Namespace) -> list[float]:
    """Times a whole `falconet run` twice: with empty caches, and then with warm ones."""
    command = [options.build / "bin" / "falconet", "run", case.path, "--backend", device]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        # Drivers keep their own caches there too.
        variables = os.environ | {"XDG_CACHE_HOME": folder, "FALCONET_CACHE": f"{folder}/falconet"}
        np.savez(f"{folder}/inputs.npz", *case.inputs)
        command += ["-i", f"{folder}/inputs.npz"]
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=variables)
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = make_parser(__doc__, rounds=5)
    parser.add_argument("--devices", nargs="+", help="such as vulkan:0; by default, all")
    parser.add_argument("--models", nargs="*", default=["mobilenet_v2", "resnet50"])
    parser.add_argument("--tune-models", action="store_true", help="slow on a software GPU")
    options, library = parse(parser)
    pages = []
    for device in falconet.devices():
        name = device.backend
        if device.kind == "CPU" or device.unavailable or name not in (options.devices or [name]):
            continue
        gemms = [gemm_row(shape, name, library, options) for shape in GEMM_SHAPES]
        models = []
        for case in library.cases(library.expand(options.models)):
            sessions = (
                open_session(case.path, name, options, options.tune_models),
                falconet.Session(case.path),
            )
            times = median_seconds([partial(it.run, case.inputs) for it in sessions], options)
            times += start_up_seconds(case, name, options)
            models.append([case.name, *(figure(1e3 * it) for it in times)])
        pages += [
            f"## {name}: {device.description} ({device.kind})",
            table(["GEMM, M×K×N", "GFLOP/s", "CLBlast's", "Ratio"], gemms),
            table(["Model", "ms", "ms on cpu", "Cold start, ms", "Warm start, ms"], models),
        ]
        print(*pages[-3:], sep="\n\n", end="\n\n", flush=True)
    (options.out / "gpu.md").write_text("\n\n".join(pages) + "\n")


if __name__ == "__main__":
    main()
