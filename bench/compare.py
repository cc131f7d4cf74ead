"""Times Falconet beside LiteRT, ONNX Runtime and OpenVINO, having checked each one's answer."""

import argparse
import statistics
import sys
from contextlib import ExitStack, closing

from bench.engines import BF16_ENGINES, ENGINES, PEERS
from bench.machine import measure_machine
from bench.markdown import figure, threads_title
from bench.options import make_parser, parse, positive
from bench.oracle import BF16_LIMIT, Oracle
from bench.process import EngineError, EngineProcess, take_turns
from bench.report import to_markdown, write_chart, write_report
from bench.results import Row, Timing
from bench.suite import Case


def check_answer(process: EngineProcess, oracle: Oracle, is_bf16: bool = False) -> Timing:
    try:
        milliseconds, outputs = process.call("first_result")
    except EngineError as error:
        return Timing(failure=str(error))
    distance = oracle.error(outputs)
    if distance is None:
        return Timing(failure="wrong answer: outputs are missing, misshapen or not finite")
    limit = BF16_LIMIT if is_bf16 else oracle.limit
    if distance > limit:
        return Timing(f"wrong answer: error {distance:.2g}, allowed {limit}", distance)
    return Timing(error=distance, first_result_ms=milliseconds)


def time_first_results(case: Case, timings: dict[str, Timing], threads: int, count: int) -> None:
    """Keeps the least, as the first touch of memory takes any time on a virtual machine."""
    for _ in range(count - 1):
        for name, timing in timings.items():
            with closing(EngineProcess(name, case.path, threads, case.inputs)) as process:
                milliseconds = process.call("first_result")[0]
            timing.first_result_ms = min(timing.first_result_ms or milliseconds, milliseconds)


def measure(case: Case, oracle: Oracle, threads: int, options: argparse.Namespace) -> Row:
    suffix = case.path.suffix.lower()
    timings: dict[str, Timing] = {}
    right: dict[str, EngineProcess] = {}
    with ExitStack() as stack:
        for name in options.engines:
            is_bf16 = name in BF16_ENGINES
            if suffix not in ENGINES[name].suffixes or (is_bf16 and oracle.is_quantised):
                continue
            process = EngineProcess(name, case.path, threads, case.inputs)
            timings[name] = check_answer(stack.enter_context(closing(process)), oracle, is_bf16)
            if not timings[name].failure:
                right[name] = process
        medians = take_turns(list(right.values()), options.rounds, "median_ms", options.seconds)
        for (name, process), rounds in zip(right.items(), medians, strict=True):
            timing = timings[name]
            timing.rounds_ms, timing.median_ms = rounds, statistics.median(rounds)
            timing.memory_growth_mib, timing.memory_peak_mib = process.call("memory")
    time_first_results(case, {name: timings[name] for name in right}, threads, options.openings)
    shapes = [array.shape for array in case.inputs]
    return Row(
        case.name, suffix[1:], threads, shapes, oracle.multiply_adds, timings, oracle.is_quantised
    )


def show_progress(row: Row) -> None:
    times = ", ".join(f"{name} {figure(row.time_of(name))}" for name in row.engines)
    ratio = figure(row.ratio(PEERS), ".2f")
    print(f"{row.model}, {threads_title(row.threads)}: {times} ms; ratio {ratio}", file=sys.stderr)


def main() -> int:
    parser = make_parser(__doc__, rounds=5)
    engines = ["falconet", *PEERS]
    parser.add_argument(
        "--engines",
        nargs="+",
        choices=[*engines, "avx2", *BF16_ENGINES],
        default=engines,
        help="to time",
    )
    parser.add_argument(
        "--models",
        nargs="+",
        default=["full"],
        help="names, or 'core', 'full', 'vision' or 'folder'",
    )
    parser.add_argument(
        "--openings", type=positive, default=3, help="of each model, by each engine"
    )
    options, library = parse(parser)
    programs = options.build / "bin"
    machine = measure_machine(programs, options.threads, options.engines)

    rows = []
    for case in library.cases(library.expand(options.models)):
        oracle = Oracle(case, library.cache, programs)
        for threads in options.threads:
            rows.append(measure(case, oracle, threads, options))
            show_progress(rows[-1])
        write_report(options.out, machine, rows)
    if not rows:
        parser.error("none of the models was found")
    write_chart(options.out, machine, rows)
    print(to_markdown(machine, rows))
    print(f"The tables, JSON and chart are in {options.out}", file=sys.stderr)
    return int(any(row.has_failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
