"""Times falconet.Decoder beside onnxruntime-genai, llama.cpp and ONNX Runtime."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from bench import export
from bench.decoders_report import TITLES, Result, Speed, save, to_markdown
from bench.decoders_workloads import WORKLOADS, Workload, bytes_a_token
from bench.environments import python_of
from bench.generators import Reply, Request
from bench.markdown import threads_title
from bench.options import make_parser, parse, positive
from bench.process import EngineError, EngineProcess, take_turns
from bench.suite import skipping_if_absent

# Many times the size of a desktop CPU's caches.
BANDWIDTH_BYTES = 2**30
# The peers that bench.environments installs.
OWN_ENVIRONMENTS = ["genai", "llama"]


def bytes_read_a_second(threads: int) -> float:
    """The best of a few passes over memory. NumPy's maximum is vectorised, and releases the GIL."""
    parts = np.array_split(np.ones(BANDWIDTH_BYTES, np.uint8), threads)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return BANDWIDTH_BYTES / min(times)


def speed_of(replies: list[Reply], expected: list[int] | None, memory_mib: float) -> Speed:
    if expected is None:
        return Speed("ONNX Runtime gave no tokens to compare with")
    for reply in replies:
        if reply.tokens != expected:
            return Speed(f"wrong answer: {reply.tokens}, where {expected} was expected")
    return Speed(
        prompt_seconds=statistics.median(reply.prompt_seconds for reply in replies),
        token_seconds=statistics.median(reply.token_seconds for reply in replies),
        memory_mib=memory_mib,
    )


def measure(
    paths: dict[str, Path],
    request: Request,
    expected: list[int] | None,
    threads: int,
    rounds: int,
    cache: Path,
) -> dict[str, Speed]:
    """`paths` has each engine's model. Unless `expected` is given, ONNX Runtime's tokens are."""
    speeds: dict[str, Speed] = {}
    opened: dict[str, EngineProcess] = {}
    with ExitStack() as stack:
        for name, path in paths.items():
            python = python_of(name, cache) if name in OWN_ENVIRONMENTS else sys.executable
            process = EngineProcess(name, path, threads, [], "bench.generators", python)
            try:
                stack.enter_context(closing(process)).call("open", request)
                opened[name] = process
            except EngineError as failure:
                speeds[name] = Speed(str(failure))
        try:
            turns = take_turns(list(opened.values()), rounds, "generate", request)
        except EngineError as failure:
            return speeds | dict.fromkeys(opened, Speed(f"an engine failed: {failure}"))
        replies = dict(zip(opened, turns, strict=True))
        if expected is None and "onnxruntime" in replies:
            expected = replies["onnxruntime"][0].tokens
        for name, process in opened.items():
            speeds[name] = speed_of(replies[name], expected, process.call("memory_mib"))
    return speeds


def results_of(workload: Workload, cache: Path, options: argparse.Namespace) -> Iterator[Result]:
    files = {name: file for name, file in workload.exports.items() if name in options.engines}
    paths = {name: export.find(file, cache) for name, file in files.items()}
    for context in options.contexts if workload.is_four_bit else [workload.context]:
        request = workload.request(context, options.tokens)
        expected = workload.expected(request)
        for threads in options.threads:
            print(
                f"Timing {workload.title} at {context}, {threads_title(threads)}", file=sys.stderr
            )
            speeds = measure(paths, request, expected, threads, options.rounds, cache)
            result = Result(workload.title, context, request.count, threads, speeds)
            if workload.is_four_bit and "falconet" in paths:
                result.bytes_a_token = bytes_a_token(paths["falconet"], request)
                result.bandwidth = bytes_read_a_second(threads)
            yield result


def main() -> int:
    parser = make_parser(__doc__, rounds=3, seconds=None)
    add = parser.add_argument
    add("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="to time")
    add("--engines", nargs="+", choices=TITLES, default=list(TITLES), help="to time")
    add("--contexts", type=positive, nargs="+", default=[128, 2048], help="SmolLM2's prompts")
    add("--tokens", type=positive, default=32, help="to time after the first")
    options, library = parse(parser)

    results: list[Result] = []
    for name in options.models:
        with skipping_if_absent(name):
            for result in results_of(WORKLOADS[name], library.cache, options):
                results.append(result)
                save(results, options.out)
    if not results:
        sys.exit("none of the models was found")
    print(to_markdown(results))
    return int(any(result.speeds.get("falconet", Speed()).failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
