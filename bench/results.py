"""What a benchmark run found, and the ratios that follow from it."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from bench.engines import ENGINES, PEERS
from bench.machine import Peak
from bench.suite import CORE


@dataclass
class Timing:
    """One engine on one model. With a `failure`, it has no times and counts in no ratio."""

    failure: str | None = None
    error: float | None = None
    first_result_ms: float | None = None
    median_ms: float | None = None
    rounds_ms: list[float] = field(default_factory=list)
    memory_growth_mib: float | None = None
    memory_peak_mib: float | None = None


@dataclass
class Row:
    """One model at one number of threads."""

    model: str
    format: str
    threads: int
    shapes: list[tuple[int, ...]]
    multiply_adds: int | None
    engines: dict[str, Timing]
    is_quantised: bool = False

    def time_of(self, engine: str) -> float | None:
        return self.engines.get(engine, Timing()).median_ms

    @property
    def has_failed(self) -> bool:
        """Whether Falconet, in any of its settings, gave no answer or a wrong one."""
        own = (one for name, one in self.engines.items() if ENGINES[name].package == "falconet")
        return any(timing.failure for timing in own)

    def ratio(self, peers: Iterable[str], engine: str = "falconet") -> float | None:
        """The time of the fastest of `peers` over Falconet's."""
        times = [time for peer in peers if (time := self.time_of(peer))]
        ours = self.time_of(engine)
        return min(times) / ours if times and ours else None

    def share_of_peak(self, peak: Peak, engine: str = "falconet") -> float | None:
        ours = self.time_of(engine)
        if not ours or not self.multiply_adds:
            return None
        return (
            2
            * self.multiply_adds
            / (ours * 1e6)
            / (peak.int8 if self.is_quantised else peak.float32)
        )


@dataclass(frozen=True)
class Comparison:
    title: str
    peers: list[str]
    models: list[str] | None = None
    engine: str = "falconet"


NATIVE_PEERS = ["litert", "onnxruntime"]
COMPARISONS = [
    Comparison("Fastest peer", PEERS),
    Comparison("LiteRT, on the .tflite models", ["litert"]),
    Comparison("LiteRT or ONNX Runtime, on the core suite", NATIVE_PEERS, CORE),
    Comparison("OpenVINO, both in bf16", ["openvino_bf16"], engine="bf16"),
]


@dataclass
class Mean:
    against: str
    threads: int
    models: int
    geometric_mean: float
    median: float
    least: float
    least_model: str


def summarise(against: str, threads: int, ratios: dict[str, float]) -> Mean:
    """`ratios` has each model's, and must not be empty."""
    values, worst = list(ratios.values()), min(ratios, key=ratios.__getitem__)
    mean, median = statistics.geometric_mean(values), statistics.median(values)
    return Mean(against, threads, len(values), mean, median, ratios[worst], worst)


def means(rows: list[Row]) -> list[Mean]:
    """Peer's time over Falconet's, for each comparison and number of threads that has models."""
    found = []
    for comparison in COMPARISONS:
        for threads in sorted({row.threads for row in rows}):
            ratios = {
                row.model: ratio
                for row in rows
                if row.threads == threads
                and (comparison.models is None or row.model in comparison.models)
                and (ratio := row.ratio(comparison.peers, comparison.engine))
            }
            if ratios:
                found.append(summarise(comparison.title, threads, ratios))
    return found
