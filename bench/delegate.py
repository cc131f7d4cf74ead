"""Times .tflite models through the delegate in stock LiteRT, beside Falconet's own Session."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from ai_edge_litert.interpreter import Interpreter, load_delegate

import falconet
from bench.engines import Arrays
from bench.markdown import figure, ratio, table_of, threads_title
from bench.options import make_parser, parse
from bench.oracle import Oracle
from bench.suite import Case

WARM_UP_RUNS = 3


class Delegated:
    """An interpreter with the delegate, whose input tensors hold the case's inputs."""

    def __init__(self, case: Case, threads: int) -> None:
        options = {"number-of-threads": threads, "logging-severity": "error"}
        delegate = load_delegate(falconet.delegate_path(), options)
        self.interpreter: Any = Interpreter(str(case.path), experimental_delegates=[delegate])
        # Those of the main subgraph, counted before XNNPACK takes any of the nodes that are left.
        nodes = self.interpreter._get_ops_details()
        self.partitions = sum(node["op_name"] == "DELEGATE" for node in nodes)
        sources = [port["index"] for port in self.interpreter.get_input_details()]
        self.feed = list(zip(sources, case.inputs, strict=True))
        self.results = [port["index"] for port in self.interpreter.get_output_details()]
        for index, array in self.feed:
            self.interpreter.resize_tensor_input(index, array.shape)
        self.interpreter.allocate_tensors()

    def run(self) -> Arrays:
        for index, array in self.feed:
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self.results]


def median_ms(call: Callable[[], object], seconds: float) -> float:
    for _ in range(WARM_UP_RUNS):
        call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def measure(
    case: Case, delegated: Delegated, threads: int, rounds: int, seconds: float
) -> dict[str, object]:
    session = falconet.Session(case.path, threads=threads)
    calls: list[Callable[[], object]] = [
        lambda: session.run(case.inputs),
        delegated.interpreter.invoke,
        delegated.run,
    ]
    turns = [[median_ms(call, seconds) for call in calls] for _ in range(rounds)]
    own, invoke, with_copies = map(statistics.median, zip(*turns, strict=True))
    return {
        "Model": case.name,
        "Partitions": delegated.partitions,
        "Session, ms": figure(own),
        "invoke, ms": figure(invoke),
        "invoke / Session": ratio(invoke, own),
        "With LiteRT's copies / Session": ratio(with_copies, own),
    }


def main() -> int:
    parser = make_parser(__doc__, rounds=5, seconds=0.05)
    parser.add_argument("--models", nargs="+", default=["folder"], help="names, or `folder`")
    options, library = parse(parser)
    files = library.files()
    names = library.expand(options.models)
    cases = list(library.cases(n for n in names if n in files and files[n].suffix == ".tflite"))
    if not cases:
        parser.error("--folder has no such .tflite files")
    sections, wrong = [], []
    for threads in options.threads:
        rows = []
        for case in cases:
            oracle = Oracle(case, library.cache, options.build / "bin")
            delegated = Delegated(case, threads)
            error = oracle.error(delegated.run())
            if error is None or error > oracle.limit:
                wrong.append(case.name)
            else:
                rows.append(measure(case, delegated, threads, options.rounds, options.seconds))
        if rows:
            sections.append(f"## {threads_title(threads)}\n\n{table_of(rows)}\n")
    if wrong:
        sections.append(f"The delegate gave a wrong answer for: {', '.join(sorted(set(wrong)))}\n")
    report = "\n".join(sections)
    (options.out / "delegate.md").write_text(report)
    print(report)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
