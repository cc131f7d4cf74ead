"""A large model's peak memory, and its time until ready with and without a weight cache."""

import statistics
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import falconet
from bench.dynamic import errors_of
from bench.engines import Arrays
from bench.oracle import reference_outputs
from bench.process import EngineError, EngineProcess
from bench.suite import Case

MIB = 2**20
# Each way to start: its engine, and whether that is given a cache. The two starts of one engine
# share a folder, which the first finds empty.
STARTS = {
    "falconet": ("falconet", False),
    "falconet_cold": ("falconet", True),
    "falconet_warm": ("falconet", True),
    "onnxruntime": ("onnxruntime", False),
    "openvino": ("openvino", False),
    "openvino_cold": ("openvino", True),
    "openvino_warm": ("openvino", True),
}


@dataclass
class Start:
    """With a `failure`, it has no figures."""

    failure: str | None = None
    error: float | None = None
    # The time to the first result, less that of a later run. So work that an engine puts off until
    # its first run counts, and the speed of its kernels doesn't.
    ready_ms: float | None = None
    # The growth of the peak after the imports.
    memory_mib: float | None = None


@dataclass
class Footprint:
    model: str
    threads: int
    weights_mib: float
    arena_mib: float
    starts: dict[str, Start] = field(default_factory=dict)

    def start(self, name: str) -> Start:
        return self.starts.get(name, Start())

    def least_ready_ms(self, *names: str) -> float | None:
        return min((time for name in names if (time := self.start(name).ready_ms)), default=None)


def stored_bytes(path: Path) -> int:
    """The size of a model's file and of the external data that is named after it."""
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def start_once(
    engine: str, case: Case, threads: int, weight_cache: str | None, expected: Arrays, limit: float
) -> Start:
    try:
        with closing(EngineProcess(engine, case.path, threads, case.inputs)) as process:
            if weight_cache:
                process.call("use_weight_cache", weight_cache)
            first_ms, outputs = process.call("first_result")
            [error] = errors_of(outputs[:1], expected[:1])
            if error > limit:
                return Start(f"wrong answer: error {error:.2g}, allowed {limit}")
            later_ms = process.call("time_runs", 0)[0] * 1000
            return Start(None, error, first_ms - later_ms, process.call("memory")[0])
    except EngineError as failure:
        return Start(str(failure))


def combined(starts: list[Start]) -> Start:
    """The median time and the greatest memory, unless any start failed."""
    if failed := [start for start in starts if start.failure]:
        return failed[0]
    return Start(
        error=max(start.error or 0 for start in starts),
        ready_ms=statistics.median(start.ready_ms or 0 for start in starts),
        memory_mib=max(start.memory_mib or 0 for start in starts),
    )


def measure_footprint(
    case: Case, limit: float, names: list[str], threads: int, openings: int, cache: Path
) -> Footprint:
    """`names` are among STARTS, and in its order."""
    expected = reference_outputs(case, cache)
    starts: dict[str, list[Start]] = {name: [] for name in names}
    for _ in range(openings):
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            for name in names:
                engine, is_cached = STARTS[name]
                weight_cache = f"{folder}/{engine}" if is_cached else None
                starts[name].append(
                    start_once(engine, case, threads, weight_cache, expected, limit)
                )
    stages = falconet.inspect(case.path, case.inputs, threads=threads)
    return Footprint(
        case.name,
        threads,
        weights_mib=stored_bytes(case.path) / MIB,
        arena_mib=max(stage.arena_bytes for stage in stages) / MIB,
        starts={name: combined(found) for name, found in starts.items()},
    )
