"""The process in which one engine runs one model on changing shapes, for bench.dynamic."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.engines import Arrays
from bench.worker import memory_mib, serve

Feed = dict[str, NDArray[Any]]


@dataclass
class Script:
    """A sequence of runs, each with shapes that no earlier one had."""

    # These runs aren't timed. They stand for start-up, and for a decoder's prompt.
    warm_up: list[Feed]
    timed: list[Feed]
    # For each input of a KV cache: the output that feeds it in the next run, and its first value.
    cache: dict[str, str] = field(default_factory=dict)
    initial_cache: Feed = field(default_factory=dict)
    # Whether Falconet holds the cache as state. ONNX Runtime's is always fed back by hand.
    is_tied: bool = False


@dataclass
class Playback:
    """What one engine did with a script's timed runs. Times are means, in milliseconds a run."""

    # Each run's first output.
    results: Arrays
    new_ms: float
    # Only Falconet has these. A run that advances state can't be repeated, so it has no `seen_ms`.
    seen_ms: float | None = None
    planning_ms: float | None = None


class FalconetEngine:
    def __init__(self, path: str, threads: int, state: dict[str, str]) -> None:
        import falconet

        self.session = falconet.Session(path, threads=threads, state=state)

    def run(self, feed: Feed) -> Feed:
        return self.session.run(feed)

    def planning_ms(self) -> float:
        return self.session.planning.seconds * 1000


class OnnxRuntimeEngine:
    def __init__(self, path: str, threads: int, is_oracle: bool) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if is_oracle:
            # Without VNNI, its default int8 kernels saturate.
            options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.names = [port.name for port in self.session.get_outputs()]

    def run(self, feed: Feed) -> Feed:
        return dict(zip(self.names, self.session.run(None, feed), strict=True))


def timed_run(engine: FalconetEngine | OnnxRuntimeEngine, feed: Feed) -> tuple[float, Feed]:
    start = time.perf_counter()
    outputs = engine.run(feed)
    return (time.perf_counter() - start) * 1000, outputs


class DynamicWorker:
    def __init__(self, engine: str, path: str, threads: int, _: Arrays) -> None:
        """`engine` is "falconet", "onnxruntime" or "oracle" (ONNX Runtime without saturation)."""
        self.engine, self.path, self.threads = engine, path, threads

    def play(self, script: Script) -> Playback:
        """Falconet repeats each run at once, so a drift in the machine's speed affects both."""
        state = script.cache if script.is_tied and self.engine == "falconet" else {}
        engine = (
            FalconetEngine(self.path, self.threads, state)
            if self.engine == "falconet"
            else OnnxRuntimeEngine(self.path, self.threads, is_oracle=self.engine == "oracle")
        )
        cache = {} if state else script.initial_cache
        for feed in script.warm_up:
            outputs = engine.run(feed | cache)
            cache = {name: outputs[script.cache[name]] for name in cache}

        results, new, seen, planning = [], [], [], []
        for feed in script.timed:
            planned = engine.planning_ms() if isinstance(engine, FalconetEngine) else 0
            milliseconds, outputs = timed_run(engine, feed | cache)
            new.append(milliseconds)
            results.append(next(iter(outputs.values())).copy())
            if isinstance(engine, FalconetEngine):
                planning.append(engine.planning_ms() - planned)
                if not state:
                    seen.append(timed_run(engine, feed | cache)[0])
            cache = {name: outputs[script.cache[name]] for name in cache}
        return Playback(
            results,
            new_ms=float(np.mean(new)),
            seen_ms=float(np.mean(seen)) if seen else None,
            planning_ms=float(np.mean(planning)) if planning else None,
        )

    def resident_mib(self, shapes: list[tuple[int, ...]], counts: list[int]) -> list[float]:
        """Falconet's resident memory after each count of shapes, for a model of one float input."""
        engine = FalconetEngine(self.path, self.threads, {})
        name = engine.session.inputs[0].name
        # Every input is a view of this, so the benchmark's own memory doesn't change.
        pixels = np.random.default_rng(0).random(max(map(np.prod, shapes)), np.float32)
        sizes = []
        for count, shape in enumerate(shapes, start=1):
            engine.run({name: pixels[: np.prod(shape)].reshape(shape)})
            if count in counts:
                sizes.append(memory_mib("VmRSS"))
        return sizes


if __name__ == "__main__":
    # By its module's name, so that the other end can unpickle its answers.
    from bench import dynamic_worker

    serve(dynamic_worker.DynamicWorker)
