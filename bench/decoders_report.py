"""The results of bench.decoders, and their tables."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.markdown import figure, ratio, table_of, threads_title
from bench.report import means_table
from bench.results import summarise

TITLES = {
    "falconet": "Falconet",
    "genai": "onnxruntime-genai",
    "llama": "llama.cpp",
    "llama_plain": "llama.cpp, plain attention",
    "onnxruntime": "ONNX Runtime",
}


@dataclass
class Speed:
    """One engine's medians over the rounds. With a `failure`, they mean nothing."""

    failure: str | None = None
    # Until the first token, and then for all the others.
    prompt_seconds: float = 0
    token_seconds: float = 0
    memory_mib: float = 0


@dataclass
class Result:
    model: str
    context: int
    tokens: int
    threads: int
    speeds: dict[str, Speed]
    bytes_a_token: float | None = None
    # In bytes a second.
    bandwidth: float | None = None

    def figures(self, measure: "Measure") -> dict[str, float]:
        right = {name: speed for name, speed in self.speeds.items() if not speed.failure}
        return {name: measure.of(self, speed) for name, speed in right.items()}

    def lead(self, measure: "Measure") -> float | None:
        """How many times better Falconet's figure is than the best peer's."""
        peers = self.figures(measure)
        own = peers.pop("falconet", None)
        if not own or not peers:
            return None
        return own / max(peers.values()) if measure.is_rate else min(peers.values()) / own


@dataclass(frozen=True)
class Measure:
    title: str
    of: Callable[[Result, Speed], float]
    is_rate: bool = False


PROMPTS = Measure("Prompt tokens a second", lambda r, speed: r.context / speed.prompt_seconds, True)
TOKENS = Measure("Tokens a second", lambda r, speed: (r.tokens - 1) / speed.token_seconds, True)
WHOLE = Measure(
    "Milliseconds for the prompt and all its tokens",
    lambda _, speed: (speed.prompt_seconds + speed.token_seconds) * 1000,
)
MEMORY = Measure("Peak memory after the imports, in MiB", lambda _, speed: speed.memory_mib)


def cells(result: Result, measure: Measure, engines: list[str]) -> dict[str, object]:
    figures = result.figures(measure)
    row: dict[str, object] = {
        "Model": result.model,
        "Context": result.context,
        "Threads": result.threads,
        **{TITLES[name]: figure(figures.get(name)) for name in engines},
        "Lead over best peer": figure(result.lead(measure), ".2f"),
    }
    if measure is TOKENS:
        read = figures.get("falconet", 0) * (result.bytes_a_token or 0)
        row["Bandwidth, GB/s"] = figure(result.bandwidth and result.bandwidth / 1e9)
        row["Our share"] = ratio(read, result.bandwidth)
    return row


def to_markdown(results: list[Result]) -> str:
    engines = [name for name in TITLES if any(name in result.speeds for result in results)]
    sections, means = [], []
    for measure in (PROMPTS, TOKENS, WHOLE, MEMORY):
        rows = [cells(result, measure, engines) for result in results]
        sections += [f"## {measure.title}", table_of(rows)]
    for measure in (PROMPTS, TOKENS):
        for threads in sorted({result.threads for result in results}):
            leads = {
                f"{result.model} at {result.context}": lead
                for result in results
                if result.threads == threads and (lead := result.lead(measure))
            }
            if leads:
                means.append(summarise(f"Best peer's {measure.title.lower()}", threads, leads))
    if means:
        sections += ["## Our lead", means_table(means)]
    failures = [
        f"- {TITLES[name]} on {one.model} at {one.context}, {threads_title(one.threads)}: {failure}"
        for one in results
        for name, speed in one.speeds.items()
        if (failure := speed.failure)
    ]
    if failures:
        sections += ["## Not counted", "\n".join(failures)]
    return "\n\n".join(sections) + "\n"


def save(results: list[Result], folder: Path) -> None:
    (folder / "decoders.md").write_text(to_markdown(results))
    (folder / "decoders.json").write_text(json.dumps(list(map(asdict, results)), indent=1) + "\n")
