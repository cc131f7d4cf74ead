"""The results of bench.weights, and their tables."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.footprint import Footprint
from bench.markdown import figure, ratio, table_of
from bench.report import failure_list, means_table
from bench.results import NATIVE_PEERS, Row, Timing, means


@dataclass
class TokenTimes:
    """A 4-bit language model through plain `run`. With a `failure`, it has no times."""

    model: str
    threads: int
    failure: str | None = None
    # Of the logits from the float model's, over their norm, as the mean over the tokens.
    falconet_distance: float | None = None
    onnxruntime_distance: float | None = None
    falconet_ms: float | None = None
    onnxruntime_ms: float | None = None


def layer_cells(row: Row) -> dict[str, object]:
    own = row.engines["falconet"]
    peer = next((row.engines[name] for name in NATIVE_PEERS if name in row.engines), Timing())
    return {
        "Layer": row.model,
        "Threads": row.threads,
        "Peer, ms": figure(peer.median_ms),
        "Falconet, ms": figure(own.median_ms),
        "Ratio": ratio(peer.median_ms, own.median_ms),
        "Peer's first result, ms": figure(peer.first_result_ms),
        "Ours, ms": figure(own.first_result_ms),
        "Peer's memory, MiB": figure(peer.memory_growth_mib),
        "Ours, MiB": figure(own.memory_growth_mib),
    }


def token_cells(row: TokenTimes) -> dict[str, object]:
    return {
        "Model": row.model,
        "Threads": row.threads,
        "ONNX Runtime, ms": figure(row.onnxruntime_ms),
        "Falconet, ms": figure(row.falconet_ms),
        "Ratio": ratio(row.onnxruntime_ms, row.falconet_ms),
        "ONNX Runtime's distance from float": figure(row.onnxruntime_distance),
        "Falconet's distance": figure(row.falconet_distance),
    }


def memory_cells(row: Footprint) -> dict[str, object]:
    own, peer = (row.start(name).memory_mib for name in ("falconet", "onnxruntime"))
    return {
        "Model": row.model,
        "Weights": figure(row.weights_mib),
        "Arena": figure(row.arena_mib),
        "Falconet": figure(own),
        "Falconet / (weights + arena)": ratio(own, row.weights_mib + row.arena_mib),
        "ONNX Runtime": figure(peer),
        "Falconet / ONNX Runtime": ratio(own, peer),
        "Error": figure(row.start("falconet").error, ".1e"),
    }


def ready_cells(row: Footprint) -> dict[str, object]:
    warm, peers = row.start("falconet_warm").ready_ms, ("onnxruntime", "openvino")
    return {
        "Model": row.model,
        "Threads": row.threads,
        "Falconet": figure(row.start("falconet").ready_ms),
        "Falconet, cold cache": figure(row.start("falconet_cold").ready_ms),
        "Falconet, warm cache": figure(warm),
        "ONNX Runtime": figure(row.start("onnxruntime").ready_ms),
        "OpenVINO": figure(row.start("openvino").ready_ms),
        "OpenVINO, warm cache": figure(row.start("openvino_warm").ready_ms),
        "Warm over best uncached peer": ratio(warm, row.least_ready_ms(*peers)),
        "Over best peer": ratio(warm, row.least_ready_ms(*peers, "openvino_warm")),
    }


@dataclass
class Report:
    layers: list[Row] = field(default_factory=list)
    tokens: list[TokenTimes] = field(default_factory=list)
    footprints: list[Footprint] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        starts = [item for row in self.footprints for item in row.starts.items()]
        return (
            any(row.has_failed for row in self.layers)
            or any(row.failure for row in self.tokens)
            or any(start.failure for name, start in starts if name.startswith("falconet"))
        )

    def failures(self) -> list[str]:
        lines = failure_list(self.layers)
        lines += [f"- {row.model}: {row.failure}" for row in self.tokens if row.failure]
        for row in self.footprints:
            failed = {name: start.failure for name, start in row.starts.items() if start.failure}
            lines += [f"- {name} on {row.model}: {failure}" for name, failure in failed.items()]
        return lines

    def to_markdown(self) -> str:
        cached = [row for row in self.footprints if "falconet_warm" in row.starts]
        tables = {
            "One layer, beside LiteRT or ONNX Runtime": list(map(layer_cells, self.layers)),
            "A token through plain `run`": list(map(token_cells, self.tokens)),
            "Peak memory after the imports, in MiB": list(map(memory_cells, self.footprints)),
            "Milliseconds until ready": list(map(ready_cells, cached)),
        }
        sections = [f"## {title}\n\n{table_of(rows)}" for title, rows in tables.items() if rows]
        if found := means(self.layers):
            sections += ["## Peer's time over ours, on the layers", means_table(found)]
        if failures := self.failures():
            sections += ["## Not counted", "\n".join(failures)]
        return "\n\n".join(sections) + "\n"

    def save(self, folder: Path) -> None:
        (folder / "weights.md").write_text(self.to_markdown())
        (folder / "weights.json").write_text(json.dumps(asdict(self), indent=1) + "\n")
