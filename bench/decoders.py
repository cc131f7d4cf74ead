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
# For the peers that bench.environments installs.
ENVIRONMENTS = {"genai": "genai", "llama": "llama", "llama_plain": "llama"}
# How far a quantised model's tokens may be from the float model's first choices, in logits, on
# average. SmolLM2 in 4 bits is 0.1 to 0.2 away in the peers.
SHORTFALL_LIMIT = 0.75

# Each engine's reply in each round.
Replies = dict[str, list[Reply]]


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


def faults_of_float(replies: Replies) -> dict[str, str]:
    """A float model's tokens must be ONNX Runtime's."""
    if "onnxruntime" not in replies:
        return dict.fromkeys(replies, "ONNX Runtime gave no tokens to compare with")
    expected = replies["onnxruntime"][0].tokens
    return {
        name: f"wrong answer: {reply.tokens}, where {expected} was expected"
        for name, rounds in replies.items()
        for reply in rounds
        if reply.tokens != expected
    }


def faults_of_quantised(replies: Replies, request: Request, original: Path) -> dict[str, str]:
    """Quantised models soon go different ways, so the float model judges each one's tokens."""
    answers = list({(name, *reply.tokens) for name, rounds in replies.items() for reply in rounds})
    with closing(EngineProcess("onnxruntime", original, 0, [], "bench.generators")) as judge:
        shortfalls = judge.call("shortfalls", request.prompt, [answer[1:] for answer in answers])
    return {
        str(name): f"wrong answer: shortfall {shortfall:.2g}, allowed {SHORTFALL_LIMIT}"
        for (name, *_), shortfall in zip(answers, shortfalls, strict=True)
        if shortfall > SHORTFALL_LIMIT
    }


def speed_of(replies: list[Reply], memory_mib: float) -> Speed:
    return Speed(
        prompt_seconds=statistics.median(reply.prompt_seconds for reply in replies),
        token_seconds=statistics.median(reply.token_seconds for reply in replies),
        memory_mib=memory_mib,
    )


def measure(
    paths: dict[str, Path],
    request: Request,
    original: Path | None,
    threads: int,
    rounds: int,
    cache: Path,
) -> dict[str, Speed]:
    """`paths` has each engine's model. If those are quantised, `original` is their float form."""
    speeds: dict[str, Speed] = {}
    opened: dict[str, EngineProcess] = {}
    with ExitStack() as stack:
        for name, path in paths.items():
            python = (
                python_of(ENVIRONMENTS[name], cache) if name in ENVIRONMENTS else sys.executable
            )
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
        for name, process in opened.items():
            speeds[name] = speed_of(replies[name], process.call("memory_mib"))
    faults = (
        faults_of_quantised(replies, request, original) if original else faults_of_float(replies)
    )
    return speeds | {name: Speed(fault) for name, fault in faults.items()}


def results_of(workload: Workload, cache: Path, options: argparse.Namespace) -> Iterator[Result]:
    files = {name: file for name, file in workload.exports.items() if name in options.engines}
    paths = {name: export.find(file, cache) for name, file in files.items()}
    original = export.find(workload.original, cache) if workload.original else None
    for context in options.contexts if original else [workload.context]:
        request = workload.request(context, options.tokens, cache)
        for threads in options.threads:
            print(
                f"Timing {workload.title} at {context}, {threads_title(threads)}", file=sys.stderr
            )
            speeds = measure(paths, request, original, threads, options.rounds, cache)
            result = Result(workload.title, context, request.count, threads, speeds)
            if original and "falconet" in paths:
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
