"""Measures compact weights beside LiteRT and ONNX Runtime: speed, memory and time until ready."""

import argparse
import statistics
import sys
from pathlib import Path

from bench import compare, export
from bench.dynamic import errors_of, in_new_process, median_of, play_in_turns
from bench.dynamic_worker import Playback
from bench.dynamic_workloads import language_model
from bench.engines import Arrays
from bench.footprint import STARTS, measure_footprint
from bench.layers import LAYERS
from bench.options import make_parser, parse, positive
from bench.oracle import Oracle
from bench.process import EngineError
from bench.results import NATIVE_PEERS
from bench.suite import Case, skipping_if_absent
from bench.weights_cases import FLOAT_SMOLLM2, FOUR_BIT_SMOLLM2, MODELS, PROMPT, layer_case
from bench.weights_report import Report, TokenTimes

PARTS = ["layers", "tokens", "memory", "ready"]
# The models whose time until ready is measured.
CACHED = [*FOUR_BIT_SMOLLM2, "vit_b"]
# Falconet's answer is wrong if it is this many times as far from the float model as its peer's.
DISTANCE_LIMIT = 1.25


def measure_tokens(
    name: str, path: Path, expected: Arrays, threads: int, rounds: int
) -> TokenTimes:
    def distance(playbacks: list[Playback]) -> float:
        return max(statistics.fmean(errors_of(one.results, expected)) for one in playbacks)

    try:
        own, peer = play_in_turns(path, language_model(path, PROMPT), threads, rounds)
    except EngineError as failure:
        return TokenTimes(name, threads, str(failure))
    distances = distance(own), distance(peer)
    if distances[0] > DISTANCE_LIMIT * distances[1]:
        return TokenTimes(name, threads, "wrong answer: too far from the float model", *distances)
    times = (median_of(playback.new_ms for playback in playbacks) for playbacks in (own, peer))
    return TokenTimes(name, threads, None, *distances, *times)


def add_layer(report: Report, file: str, cache: Path, options: argparse.Namespace) -> None:
    for rows in options.rows:
        case = layer_case(export.find(file, cache), rows)
        oracle = Oracle(case, cache, options.build / "bin")
        for threads in options.threads:
            report.layers.append(compare.measure(case, oracle, threads, options))
            compare.show_progress(report.layers[-1])


def add_tokens(report: Report, name: str, cache: Path, options: argparse.Namespace) -> None:
    """The float model is given the same tokens, since they are drawn from one seed."""
    original, path = (export.find(file, cache) for file in (FLOAT_SMOLLM2, MODELS[name].export))
    expected = in_new_process("oracle", original, 0, "play", language_model(original, PROMPT))
    for threads in options.threads:
        report.tokens.append(measure_tokens(name, path, expected.results, threads, options.rounds))


def add_footprint(report: Report, name: str, cache: Path, options: argparse.Namespace) -> None:
    model, is_timed = MODELS[name], "ready" in options.parts and name in CACHED
    if is_timed or "memory" in options.parts:
        path, threads = export.find(model.export, cache), max(options.threads)
        case = Case(name, path, model.inputs(path), oracle="oracle")
        starts = list(STARTS) if is_timed else ["falconet", "onnxruntime"]
        openings = options.openings if is_timed else 1
        footprint = measure_footprint(case, model.limit, starts, threads, openings, cache)
        report.footprints.append(footprint)


def main() -> int:
    layers = {Path(file).stem: file for file in LAYERS}
    names = [*layers, *MODELS]
    parser = make_parser(__doc__, rounds=3, seconds=0.1)
    parser.set_defaults(engines=["falconet", *NATIVE_PEERS])
    add = parser.add_argument
    add("--models", nargs="+", choices=names, default=names, help="to measure")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure of them")
    add("--rows", type=positive, nargs="+", default=[1, 8, 128], help="of a layer's input")
    add("--openings", type=positive, default=2, help="of each model, by each engine")
    options, library = parse(parser)

    report = Report()
    for name in options.models:
        print(f"Measuring {name}", file=sys.stderr)
        with skipping_if_absent(name):
            if name in layers and "layers" in options.parts:
                add_layer(report, layers[name], library.cache, options)
            if name in FOUR_BIT_SMOLLM2 and "tokens" in options.parts:
                add_tokens(report, name, library.cache, options)
            if name in MODELS:
                add_footprint(report, name, library.cache, options)
        report.save(options.out)
    if report == Report():
        sys.exit("nothing was measured: those models are absent, or have none of those parts")
    print(report.to_markdown())
    return int(report.has_failed)


if __name__ == "__main__":
    sys.exit(main())
