"""Times Falconet with many callers, large batches, large images, faded audio and a tiny model."""

import argparse
import json
import statistics
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import numpy as np

import falconet
from bench.engines import ENGINES, Arrays
from bench.markdown import figure, table
from bench.options import make_parser, parse, positive
from bench.process import EngineProcess, take_turns
from bench.suite import Case, token_inputs

CALLERS = 8
LONGEST_REQUEST = 512
BATCHES = [1, 2, 4, 8, 16, 32]
# The second has ten times the pixels, and both suit networks that shrink a side 32 times.
IMAGE_SIZES = [(256, 320), (800, 1024)]
DENORMAL = np.float32(1e-39)
CALL_TARGET_MICROSECONDS = 5

# A figure under each column's title.
Figures = dict[str, float]
Scenario = Callable[[Case, int, argparse.Namespace], Figures]


def time_variants(
    case: Case, variants: list[Arrays], threads: int, options: argparse.Namespace
) -> list[float]:
    """Falconet's median milliseconds on each set of inputs, taken in turns."""
    with ExitStack() as stack:
        processes = []
        for inputs in variants:
            process = EngineProcess("falconet", case.path, threads, inputs)
            processes.append(stack.enter_context(closing(process)))
            process.call("first_result")
        return list(
            map(
                statistics.median,
                take_turns(processes, options.rounds, "median_ms", options.seconds),
            )
        )


def callers(case: Case, threads: int, options: argparse.Namespace) -> Figures:
    """Every round starts new processes, so that each pays for the shapes that it meets."""
    random = np.random.default_rng(0)
    rates: dict[str, list[float]] = {"falconet": [], "onnxruntime": []}
    for number in range(options.rounds):
        lengths = random.integers(1, LONGEST_REQUEST, options.requests, endpoint=True)
        requests = [token_inputs(length, random) for length in lengths]
        for engine in sorted(rates, reverse=number % 2 == 1):
            with closing(EngineProcess(engine, case.path, threads, case.inputs)) as process:
                rates[engine].append(process.call("requests_a_second", CALLERS, requests))
    return {ENGINES[engine].title: statistics.median(rates[engine]) for engine in rates}


def batches(case: Case, threads: int, options: argparse.Namespace) -> Figures:
    variants = [[np.repeat(case.inputs[0], size, axis=0)] for size in BATCHES]
    times = time_variants(case, variants, threads, options)
    return {f"Batch {size}": time / size for size, time in zip(BATCHES, times, strict=True)}


def pixels(case: Case, threads: int, options: argparse.Namespace) -> Figures:
    variants = [[np.resize(case.inputs[0], (1, 3, *size))] for size in IMAGE_SIZES]
    times = time_variants(case, variants, threads, options)
    return {
        f"{height}x{width}": time * 1e6 / (height * width)
        for (height, width), time in zip(IMAGE_SIZES, times, strict=True)
    }


def denormals(case: Case, threads: int, options: argparse.Namespace) -> Figures:
    """The state fades with the sound, so every float input is scaled."""
    faded = [array * DENORMAL if array.dtype.kind == "f" else array for array in case.inputs]
    times = time_variants(case, [case.inputs, faded], threads, options)
    return dict(zip(["Ordinary", "Denormal"], times, strict=True))


def call_overhead() -> Figures:
    """Microseconds for `Session.run` on a model that does next to nothing."""
    builder = falconet.Builder()
    builder.output("y", builder.unary("neg", builder.input("x", "float32", [1, 4])))
    session, inputs = falconet.Session(builder.build()), {"x": np.ones((1, 4), np.float32)}
    # The best of many short rounds, which other work on the machine doesn't reach.
    seconds = min(timeit.repeat(lambda: session.run(inputs), number=20, repeat=1000)) / 20
    return {"Measured": seconds * 1e6, "Target": CALL_TARGET_MICROSECONDS}


# What the figures are, the function that takes them, and its models.
SCENARIOS: dict[str, tuple[str, Scenario, list[str]]] = {
    "callers": (
        f"Requests a second, from {CALLERS} callers, of 1 to {LONGEST_REQUEST} tokens",
        callers,
        ["minilm"],
    ),
    "batches": ("Milliseconds an image", batches, ["mobilenet_v2", "resnet18"]),
    "pixels": ("Nanoseconds a pixel", pixels, ["yunet_n_dynamic", "ppocr_mobile_det"]),
    "denormals": ("Milliseconds a frame of audio", denormals, ["silero_vad", "gtcrn_stream"]),
}


def measure(
    scenario: Scenario, cases: Iterator[Case], options: argparse.Namespace
) -> list[tuple[str, int, Figures]]:
    return [
        (case.name, threads, scenario(case, threads, options))
        for case in cases
        for threads in options.threads
    ]


def main() -> None:
    parser = make_parser(__doc__, rounds=3)
    names = [*SCENARIOS, "overhead"]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="scenarios to run")
    parser.add_argument("--requests", type=positive, default=64, help="in a round of 'callers'")
    options, library = parse(parser)

    results, sections = {}, []
    for name in options.only:
        if name == "overhead":
            title, rows = "Microseconds a call from Python", [("one Neg", 1, call_overhead())]
        else:
            title, scenario, models = SCENARIOS[name]
            rows = measure(scenario, library.cases(models), options)
        if not rows:
            continue
        results[name] = [{"model": model, "threads": n, **figures} for model, n, figures in rows]
        cells = ([model, n, *map(figure, figures.values())] for model, n, figures in rows)
        sections.append(f"## {title}\n\n{table(['Model', 'Threads', *rows[0][2]], cells)}\n")
        print(sections[-1], flush=True)
    (options.out / "scenarios.json").write_text(json.dumps(results, indent=1) + "\n")
    (options.out / "scenarios.md").write_text("\n".join(sections))


if __name__ == "__main__":
    main()
