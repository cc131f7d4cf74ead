"""The process in which one engine runs one model. It answers calls from bench.process."""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from bench.engines import ENGINES, Arrays, Run

WARM_UP_SHARE = 0.1


def memory_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


class Worker:
    def __init__(self, engine: str, path: str, threads: int, inputs: Arrays) -> None:
        self.engine, self.path, self.threads = engine, path, threads
        self.open = partial(ENGINES[engine].load(), path, threads, inputs)
        self.inputs = inputs
        self.resident_mib = memory_mib("VmRSS")

    def use_weight_cache(self, folder: str) -> None:
        open_model = ENGINES[self.engine].load(weight_cache=folder)
        self.open = partial(open_model, self.path, self.threads, self.inputs)

    def first_result(self) -> tuple[float, Arrays]:
        """The milliseconds from opening the file to the first outputs, and those outputs."""
        start = time.perf_counter()
        self.run: Run = self.open()
        outputs = self.run(self.inputs)
        elapsed = time.perf_counter() - start
        return elapsed * 1000, [np.asarray(output) for output in outputs]

    def median_ms(self, seconds: float) -> float:
        """Times one round. Its first runs only refill the caches that another engine has used."""
        self.time_runs(seconds * WARM_UP_SHARE)
        return float(np.median(self.time_runs(seconds))) * 1000

    def time_runs(self, seconds: float) -> list[float]:
        run, inputs, clock = self.run, self.inputs, time.perf_counter
        times: list[float] = []
        deadline = clock() + seconds
        while (start := clock()) < deadline or not times:
            run(inputs)
            times.append(clock() - start)
        return times

    def memory(self) -> tuple[float, float]:
        """The peak's growth over the process as it was after the imports, and the peak, in MiB."""
        peak = memory_mib("VmHWM")
        return peak - self.resident_mib, peak

    def requests_a_second(self, callers: int, requests: list[Arrays]) -> float:
        """Each caller takes the next request when it is free. None has met a shape before."""
        runs = [self.open() for _ in range(callers)]
        queue = iter(requests)

        def call(run: Run) -> None:
            for request in queue:
                run(request)

        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(call, runs))
        return len(requests) / (time.perf_counter() - start)


def serve(make_worker: Callable[[str, str, int, Arrays], object]) -> None:
    connection = Connection(int(sys.argv[1]))
    worker = make_worker(*connection.recv())
    while True:
        method, arguments = connection.recv()
        connection.send(getattr(worker, method)(*arguments))


if __name__ == "__main__":
    serve(Worker)
