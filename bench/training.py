"""Times a training step beside PyTorch, where that is installed."""

import argparse
import importlib.util
import json
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.markdown import figure, table, threads_title
from bench.worker import memory_mib

Array = NDArray[Any]
# Takes a batch and its labels, and gives the loss.
Step = Callable[[Array, Array], float]

BATCH = 100
# The shapes of each network's weights, outputs first. A 3x3 convolution has a ReLU and a 2x2 max
# pool after it, and a dense layer other than the last a ReLU.
NETWORKS: dict[str, list[tuple[int, ...]]] = {
    "mlp": [(1024, 784), (512, 1024), (10, 512)],
    "convnet": [(16, 3, 3, 1), (32, 3, 3, 16), (128, 7 * 7 * 32), (10, 128)],
}
# After this many steps from the same weights, the engines' losses must agree.
CHECKED_STEPS = 5


def falconet_engine() -> Callable[[list[Array], int], Step]:
    import falconet

    def make(weights: list[Array], threads: int) -> Step:
        net = falconet.Builder()
        x = net.input("image", np.float32, (-1, 28, 28, 1))
        for w in weights:
            parameters = net.weights(w), net.weights(np.zeros(len(w), np.float32))
            if w.ndim == 4:
                x = net.activation("relu", net.conv(x, *parameters, padding="same"))
                x = net.pool("max", x, 2)
            else:
                x = net.fully_connected(net.reshape(x, (-1, w.shape[1])), *parameters)
                x = x if w is weights[-1] else net.activation("relu", x)
        net.output("logits", x)
        trainer = falconet.Trainer(net.build(), threads=threads, fallback=False)
        return lambda images, labels: trainer.step(images, labels).loss

    return make


def pytorch_engine() -> Callable[[list[Array], int], Step]:
    """With its fused optimiser and channels last, its quickest settings in eager mode."""
    torch: Any = importlib.import_module("torch")
    functional = torch.nn.functional

    def make(weights: list[Array], threads: int) -> Step:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)
        layers = [
            (torch.tensor(w).movedim(-1, 1).requires_grad_(), torch.zeros(len(w)).requires_grad_())
            for w in weights
        ]
        parameters = [parameter for layer in layers for parameter in layer]
        optimiser = torch.optim.SGD(parameters, lr=0.01, momentum=0.9, fused=True)

        def step(images: Array, labels: Array) -> float:
            x = torch.from_numpy(images)
            for w, bias in layers:
                if w.ndim == 4:
                    x = functional.conv2d(x.movedim(-1, 1), w, bias, padding=1).relu_()
                    x = functional.max_pool2d(x, 2).movedim(1, -1)
                else:
                    x = functional.linear(x.flatten(1), w, bias)
                    x = x if w is layers[-1][0] else x.relu_()
            loss = functional.cross_entropy(x, torch.from_numpy(labels))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            return float(loss.item())

        return step

    return make


ENGINES = {"Falconet": falconet_engine, "PyTorch": pytorch_engine}


def serve(connection: Connection, engine: str, network: str, threads: int) -> None:
    """Sends the loss after the first steps, and then times a round for each length that it gets."""
    make = ENGINES[engine]()
    random = np.random.default_rng(0)
    images = random.random((20, BATCH, 28, 28, 1), np.float32)
    labels = random.integers(0, 10, (20, BATCH))
    weights = [
        random.standard_normal(shape, np.float32) * np.float32((2 / np.prod(shape[1:])) ** 0.5)
        for shape in NETWORKS[network]
    ]
    resident = memory_mib("VmRSS")
    step = make(weights, threads)
    connection.send([step(images[i], labels[i]) for i in range(CHECKED_STEPS)][-1])
    while True:
        times: list[float] = []
        deadline = connection.recv() + time.perf_counter()
        while (start := time.perf_counter()) < deadline or len(times) < 3:
            batch = random.integers(len(images))
            step(images[batch], labels[batch])
            times.append(time.perf_counter() - start)
        peak = memory_mib("VmHWM")
        connection.send((statistics.median(times) * 1000, peak - resident, peak))


def measure(engines: list[str], network: str, threads: int, options: Any) -> dict[str, Any]:
    """The engines take turns, each in a process that is stopped while another runs."""
    context = multiprocessing.get_context("spawn")
    results: dict[str, Any] = {}
    workers = []
    with ExitStack() as stack:
        for engine in engines:
            near, far = context.Pipe()
            process = context.Process(target=serve, args=(far, engine, network, threads))
            process.start()
            stack.callback(process.kill)
            far.close()
            results[engine] = {"loss": near.recv(), "rounds_ms": []}
            assert process.pid is not None
            os.kill(process.pid, signal.SIGSTOP)
            workers.append((results[engine], process.pid, near))
        for turn in range(options.rounds):
            for result, pid, connection in workers[:: 1 if turn % 2 == 0 else -1]:
                os.kill(pid, signal.SIGCONT)
                connection.send(options.seconds)
                milliseconds, result["growth_mib"], result["peak_mib"] = connection.recv()
                os.kill(pid, signal.SIGSTOP)
                result["rounds_ms"].append(milliseconds)
    for result in results.values():
        result["ms"] = statistics.median(result["rounds_ms"])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    add("--threads", type=int, nargs="+", default=[1, 2], help="numbers of threads")
    add("--rounds", type=int, choices=range(1, 100), default=5, metavar="N", help="turns each")
    add("--seconds", type=float, default=0.5, help="length of a turn")
    add("--out", type=Path, default=Path("build/bench-results"), help="receives the results")
    options = parser.parse_args()
    engines = list(ENGINES)
    if importlib.util.find_spec("torch") is None:
        print("PyTorch isn't installed, so Falconet is timed alone.")
        engines.remove("PyTorch")

    everything, rows, wrong = {}, [], []
    for network in options.networks:
        for threads in options.threads:
            title = f"{network}, {threads_title(threads)}"
            results = everything[title] = measure(engines, network, threads, options)
            ours, theirs = results["Falconet"], results.get("PyTorch", {})
            if theirs and not abs(ours["loss"] - theirs["loss"]) <= 1e-3 * theirs["loss"]:
                wrong.append(f"{title}: the loss is {ours['loss']}, but PyTorch's {theirs['loss']}")
            speed = theirs["ms"] / ours["ms"] if theirs else None
            row = [title, figure(ours["ms"]), figure(theirs.get("ms")), figure(speed)]
            for key in ("growth_mib", "peak_mib"):
                row.append(f"{figure(ours[key])} / {figure(theirs.get(key))}")
            rows.append(row)
    header = ["Step", "Falconet, ms", "PyTorch, ms", "Speed-up", "Growth, MiB", "Peak, MiB"]
    print(report := table(header, rows))
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "training.md").write_text(report + "\n")
    (options.out / "training.json").write_text(json.dumps(everything, indent=1))
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
