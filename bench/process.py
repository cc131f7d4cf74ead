"""Engines in processes of their own, of which only one is ever awake."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from bench.engines import Arrays

PATIENCE_SECONDS = 600


class EngineError(Exception):
    """An engine refused a model, crashed or hung."""


class EngineProcess:
    """A bench.worker. It is stopped between calls, so its spinning threads rob no other engine."""

    def __init__(
        self,
        engine: str,
        model: Path,
        threads: int,
        inputs: Arrays,
        module: str = "bench.worker",
        python: Path | str = sys.executable,
    ) -> None:
        self.connection, far_end = Pipe()
        self.log = tempfile.TemporaryFile("w+", errors="replace")
        with far_end:
            self.process = subprocess.Popen(
                [python, "-m", module, str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                stdout=self.log,
                stderr=self.log,
            )
        self.connection.send((engine, str(model), threads, inputs))

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the worker that the module serves."""
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(PATIENCE_SECONDS):
                raise EngineError(f"no answer in {PATIENCE_SECONDS} s")
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            self.log.seek(0)
            last_words = " ".join(self.log.read().split())[-300:]
            raise EngineError(f"exit status {status}: {last_words}") from None
        finally:
            self.process.send_signal(signal.SIGSTOP)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        self.log.close()


def take_turns(
    processes: Sequence[EngineProcess], rounds: int, method: str, *arguments: Any
) -> list[list[Any]]:
    """Each process's answer in each round. Another one goes first in each round."""
    answers: list[list[Any]] = [[] for _ in processes]
    for first in range(rounds):
        for turn in range(len(processes)):
            index = (first + turn) % len(processes)
            answers[index].append(processes[index].call(method, *arguments))
    return answers
