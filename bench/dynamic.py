"""Times Falconet beside ONNX Runtime on shapes that the session has never met."""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.dynamic_worker import Playback, Script
from bench.dynamic_workloads import DETECTOR, WORKLOADS, Workload, detector_shapes
from bench.engines import Arrays
from bench.markdown import figure, ratio, table
from bench.options import make_parser, parse, positive
from bench.oracle import FLOAT_LIMIT, QUANTISED_LIMIT
from bench.process import EngineError, EngineProcess
from bench.suite import Library, skipping_if_absent

MEMORY_SHAPES = 5000
# Under dynamic quantisation, one value that rounds the other way can grow to the size of the
# model's own quantisation noise, which is 0.2 for MiniLM. That happens in some runs even between
# ONNX Runtime's optimisation levels. So the usual limit is for the median run, and this one for
# every run.
QUANTISED_OUTLIER_LIMIT = 0.4
COLUMNS = ["ONNX Runtime", "Falconet", "Ratio", "Seen shape", "New over seen", "Planning", "Error"]


@dataclass
class Result:
    """Milliseconds a run, as medians over the rounds. A row with a failure has no times."""

    workload: str
    threads: int
    failure: str | None = None
    error: float | None = None
    onnxruntime_ms: float | None = None
    falconet_ms: float | None = None
    seen_ms: float | None = None
    planning_ms: float | None = None
    # What a new shape costs beyond a seen one, as a share of the latter.
    extra_cost: float | None = None

    def cells(self) -> list[object]:
        peer, own = self.onnxruntime_ms, self.falconet_ms
        return [
            self.workload,
            self.threads,
            figure(peer),
            figure(own),
            ratio(peer, own),
            figure(self.seen_ms),
            figure(self.extra_cost, "+.1%"),
            figure(self.planning_ms),
            figure(self.error, ".1e"),
        ]


def in_new_process(engine: str, path: Path, threads: int, method: str, *arguments: Any) -> Any:
    """Sessions of a model share their planning, so only a new process has met no shape."""
    with closing(EngineProcess(engine, path, threads, [], "bench.dynamic_worker")) as process:
        return process.call(method, *arguments)


def errors_of(results: Arrays, expected: Arrays) -> list[float]:
    """Each distance from the expected result over its norm, or infinity if there is no such."""
    return [
        float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1))
        if got.shape == wanted.shape and np.isfinite([got, wanted]).all()
        else math.inf
        for got, wanted in zip(results, expected, strict=True)
    ]


def fault_in(errors: list[float], is_quantised: bool) -> str | None:
    worst, median = max(errors), statistics.median(errors)
    limit = QUANTISED_OUTLIER_LIMIT if is_quantised else FLOAT_LIMIT
    if worst > limit:
        return f"wrong answer: error {worst:.2g}, allowed {limit}"
    if median > QUANTISED_LIMIT:
        return f"wrong answer: median error {median:.2g}, allowed {QUANTISED_LIMIT}"
    return None


def median_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def play_in_turns(
    path: Path, script: Script, threads: int, rounds: int
) -> tuple[list[Playback], list[Playback]]:
    """Falconet's playback in each round, and ONNX Runtime's."""
    own: list[Playback] = []
    peer: list[Playback] = []
    turns = [("falconet", own), ("onnxruntime", peer)]
    for _ in range(rounds):
        for engine, playbacks in turns:
            playbacks.append(in_new_process(engine, path, threads, "play", script))
        turns.reverse()
    return own, peer


def measure(workload: Workload, path: Path, script: Script, threads: int, rounds: int) -> Result:
    try:
        own, peer = play_in_turns(path, script, threads, rounds)
        is_exact = not workload.is_quantised
        oracle = peer[0] if is_exact else in_new_process("oracle", path, 0, "play", script)
    except EngineError as failure:
        return Result(workload.title, threads, str(failure))

    errors = [error for one in own for error in errors_of(one.results, oracle.results)]
    if fault := fault_in(errors, workload.is_quantised):
        return Result(workload.title, threads, fault)
    return Result(
        workload.title,
        threads,
        error=max(errors),
        onnxruntime_ms=median_of(playback.new_ms for playback in peer),
        falconet_ms=median_of(playback.new_ms for playback in own),
        seen_ms=median_of(playback.seen_ms for playback in own),
        planning_ms=median_of(playback.planning_ms for playback in own),
        extra_cost=median_of(one.new_ms / one.seen_ms - 1 for one in own if one.seen_ms),
    )


def measure_memory(path: Path, threads: int, shapes: int) -> dict[int, float]:
    """Resident MiB after a fifth of the shapes, and after all of them."""
    counts = sorted({math.ceil(shapes / 5), shapes})
    sizes = in_new_process(
        "falconet", path, threads, "resident_mib", detector_shapes(shapes), counts
    )
    return dict(zip(counts, sizes, strict=True))


def available(names: Iterable[str], library: Library) -> Iterator[tuple[Workload, Path]]:
    """Leaves out, and says so, the models that can't be had."""
    for name in names:
        with skipping_if_absent(name):
            yield WORKLOADS[name], WORKLOADS[name].find(library)


def to_markdown(results: list[Result], memory: dict[int, float]) -> str:
    sections = []
    if results:
        rows = table(["Workload", "Threads", *COLUMNS], (result.cells() for result in results))
        sections += ["## Milliseconds a run, on new shapes", rows]
        sections += [f"{one.workload} failed: {one.failure}" for one in results if one.failure]
    if memory:
        header = ["Model", *(f"After {count:,} shapes" for count in memory)]
        rows = table(header, [[DETECTOR, *(figure(size, ".1f") for size in memory.values())]])
        sections += ["## Falconet's resident memory, in MiB", rows]
    return "\n\n".join(sections) + "\n"


def parse_options() -> tuple[argparse.Namespace, Library]:
    parser = make_parser(__doc__, rounds=3, seconds=None)
    parser.set_defaults(threads=[1])
    names = [*WORKLOADS, "memory"]
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, help="workloads to run")
    add("--steps", type=positive, help="the most runs to time in each, for a quick check")
    return parse(parser)


def main() -> int:
    options, library = parse_options()
    results = []
    for workload, path in available((name for name in options.only if name != "memory"), library):
        script = workload.script(path)
        script.timed = script.timed[: options.steps]
        for threads in options.threads:
            print(f"Timing {workload.title}", file=sys.stderr)
            results.append(measure(workload, path, script, threads, options.rounds))
    memory = {}
    for _, path in available([DETECTOR] if "memory" in options.only else [], library):
        shapes = min(options.steps or MEMORY_SHAPES, MEMORY_SHAPES)
        memory = measure_memory(path, max(options.threads), shapes)
    if not results and not memory:
        sys.exit("none of the models was found")

    markdown = to_markdown(results, memory)
    print(markdown)
    (options.out / "dynamic.md").write_text(markdown)
    record = {"results": list(map(asdict, results)), "resident_mib": memory}
    (options.out / "dynamic.json").write_text(json.dumps(record, indent=1) + "\n")
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
