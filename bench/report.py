"""A run's results as JSON, Markdown and a chart."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from bench.engines import ENGINES, PEERS
from bench.machine import Machine, Peak
from bench.markdown import figure, table, threads_title
from bench.results import NATIVE_PEERS, Mean, Row, Timing, means


def engine_table(
    rows: list[Row],
    cell: Callable[[Timing], str],
    extra: dict[str, Callable[[Row], str]] | None = None,
) -> str:
    """A row for each model, and a column for each engine and each of `extra`."""
    extra = extra or {}
    engines = [name for name in ENGINES if any(name in row.engines for row in rows)]
    return table(
        ["Model", *(ENGINES[name].title for name in engines), *extra],
        (
            [
                row.model,
                *(cell(row.engines[name]) if name in row.engines else "" for name in engines),
                *(column(row) for column in extra.values()),
            ]
            for row in rows
        ),
    )


def means_table(found: list[Mean]) -> str:
    def cells(mean: Mean) -> list[object]:
        ratios = (f"{ratio:.2f}" for ratio in (mean.geometric_mean, mean.median, mean.least))
        return [mean.against, mean.threads, mean.models, *ratios, mean.least_model]

    header = ["Against", "Threads", "Models", "Geometric mean", "Median", "Least", "On"]
    return table(header, map(cells, found))


def failure_list(rows: list[Row]) -> list[str]:
    return [
        f"- {ENGINES[name].title} on {row.model}, {threads_title(row.threads)}: {timing.failure}"
        for row in rows
        for name, timing in row.engines.items()
        if timing.failure
    ]


def memory_cell(timing: Timing) -> str:
    return f"{figure(timing.memory_growth_mib, '.1f')} ({figure(timing.memory_peak_mib, '.0f')})"


def share_sentence(rows: list[Row], peak: Peak, engine: str) -> str:
    shares = [share for row in rows if (share := row.share_of_peak(peak, engine))]
    mean = statistics.geometric_mean(shares) if shares else None
    return (
        f"For {ENGINES[engine].title}, the peak is {peak.float32:.0f} GFLOP/s in float32 and "
        f"{peak.int8:.0f} GOP/s in 8 bits, and the geometric mean of its share is "
        f"{figure(mean, '.1%')}."
    )


def thread_sections(machine: Machine, rows: list[Row], threads: int) -> list[str]:
    peak = machine.peaks[threads]
    rows = [row for row in rows if row.threads == threads]
    ratios: dict[str, Callable[[Row], str]] = {
        "LiteRT or ONNX Runtime / ours": lambda row: figure(row.ratio(NATIVE_PEERS), ".2f"),
        "Fastest peer / ours": lambda row: figure(row.ratio(PEERS), ".2f"),
        "Our share of peak": lambda row: figure(row.share_of_peak(peak), ".0%"),
    }
    if any("bf16" in row.engines for row in rows):
        ratios["In bf16, OpenVINO / ours"] = lambda row: figure(
            row.ratio(["openvino_bf16"], "bf16"), ".2f"
        )
    shares = [share_sentence(rows, peak, "falconet")]
    if threads in machine.avx2_peaks:
        shares.append(share_sentence(rows, machine.avx2_peaks[threads], "avx2"))
    title = threads_title(threads)
    return [
        f"## Milliseconds a run, {title}",
        engine_table(rows, lambda timing: figure(timing.median_ms), ratios),
        *shares,
        f"## Milliseconds from opening the file to the first result, {title}",
        engine_table(rows, lambda timing: figure(timing.first_result_ms)),
        f"## Peak memory in MiB: growth after the imports (whole process), {title}",
        engine_table(rows, memory_cell),
    ]


def to_markdown(machine: Machine, rows: list[Row]) -> str:
    versions = ", ".join(f"{title} {version}" for title, version in machine.versions.items())
    sections = [
        f"{machine.cpu}, {machine.cores} cores, {machine.isa}. {versions}.",
        "## Peer's time over ours",
        means_table(means(rows)),
    ]
    for threads in machine.peaks:
        sections += thread_sections(machine, rows, threads)
    first_rows = [row for row in rows if row.threads == rows[0].threads]
    sections += [
        "## Error, as a share of the output's norm",
        engine_table(first_rows, lambda timing: figure(timing.error, ".1e")),
    ]
    if failures := failure_list(rows):
        sections += ["## Not counted", "\n".join(failures)]
    return "\n\n".join(sections) + "\n"


def draw_chart(machine: Machine, rows: list[Row]) -> Figure:
    models = list(dict.fromkeys(row.model for row in rows))
    chart = Figure(figsize=(8, 1.4 + 0.36 * len(models)), layout="constrained")
    axes = chart.subplots()
    height = 0.8 / len(machine.peaks)
    for i, threads in enumerate(machine.peaks):
        ratios = {
            models.index(row.model) - 0.4 + (i + 0.5) * height: ratio
            for row in rows
            if row.threads == threads and (ratio := row.ratio(PEERS))
        }
        bars = axes.barh(list(ratios), list(ratios.values()), height, label=threads_title(threads))
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(models)), models)
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.set_xlabel("Fastest peer's time over Falconet's (above 1, Falconet is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper right", ncols=4, frameon=False)
    return chart


def write_report(folder: Path, machine: Machine, rows: list[Row]) -> None:
    everything = {
        "machine": asdict(machine),
        "means": [asdict(mean) for mean in means(rows)],
        "rows": [
            asdict(row)
            | {
                "fastest_peer_ratio": row.ratio(PEERS),
                "share_of_peak": row.share_of_peak(machine.peaks[row.threads]),
            }
            for row in rows
        ],
    }
    (folder / "results.json").write_text(json.dumps(everything, indent=1) + "\n")
    (folder / "results.md").write_text(to_markdown(machine, rows))


def write_chart(folder: Path, machine: Machine, rows: list[Row]) -> None:
    chart = draw_chart(machine, rows)
    for name in ("chart.svg", "chart.png"):
        chart.savefig(folder / name, dpi=150)
