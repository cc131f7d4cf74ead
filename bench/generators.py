"""Falconet's Decoder and its peers behind one call, and the process in which one of them runs.

The peers run in environments of their own, so this imports only NumPy until it opens a model.
"""

import ctypes
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.engines import Arrays
from bench.worker import memory_mib, serve

WARM_UP_PROMPT = 32


@dataclass(frozen=True)
class Request:
    """Greedy generation from an empty history, with no stop tokens or suppressed tokens."""

    # Token numbers, or a batch of one spectrogram.
    prompt: NDArray[Any]
    count: int
    # The tokens with which an encoder-decoder's history starts.
    prefix: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + self.count


@dataclass
class Reply:
    tokens: list[int]
    # Until the first token, and then for all the others.
    prompt_seconds: float
    token_seconds: float


Generate = Callable[[Request], Iterator[int]]
# Takes a path, a number of threads, and the most tokens that a history will hold.
Open = Callable[[str, int, int], Generate]


def load_falconet() -> Open:
    import falconet

    def open_model(path: str, threads: int, _: int) -> Generate:
        decoder = falconet.Decoder(path, threads=threads)

        def generate(request: Request) -> Iterator[int]:
            decoder.reset()
            prompt, count, prefix = request.prompt, request.count, request.prefix
            return decoder.generate(
                prompt, count, stop_tokens=[], suppressed_tokens=[], prefix=prefix
            )

        return generate

    return open_model


def load_genai() -> Open:
    import onnxruntime_genai as genai

    def open_model(path: str, threads: int, _: int) -> Generate:
        config = genai.Config(path)
        settings = {"decoder": {"session_options": {"intra_op_num_threads": threads}}}
        config.overlay(json.dumps({"model": settings}))
        model = genai.Model(config)

        def generate(request: Request) -> Iterator[int]:
            options = genai.GeneratorParams(model)
            options.set_search_options(max_length=request.length, min_length=request.length)
            generator = genai.Generator(model, options)
            generator.append_tokens(request.prompt.astype(np.int32))
            for _ in range(request.count):
                generator.generate_next_token()
                yield int(generator.get_next_tokens()[0])

        return generate

    return open_model


def load_llama_cpp(has_flash_attention: bool) -> Open:
    """Through its C API, since the package's own class adds work in Python to each token."""
    import llama_cpp as llama

    llama.llama_backend_init()

    def open_model(path: str, threads: int, length: int) -> Generate:
        loading = llama.llama_model_default_params()
        # A mapped file would count in its memory as well as the weights that it repacks.
        loading.load_mode = llama.LLAMA_LOAD_MODE_NONE
        model = llama.llama_model_load_from_file(path.encode(), loading)
        options = llama.llama_context_default_params()
        options.n_ctx = options.n_batch = length
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(has_flash_attention)
        context = llama.llama_init_from_model(model, options)
        vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

        def generate(request: Request) -> Iterator[int]:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
            tokens = request.prompt.astype(np.int32)
            for _ in range(request.count):
                first = tokens.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
                if status := llama.llama_decode(
                    context, llama.llama_batch_get_one(first, tokens.size)
                ):
                    raise RuntimeError(f"llama_decode returned {status}")
                logits = llama.llama_get_logits_ith(context, -1)
                tokens = np.array([np.ctypeslib.as_array(logits, [vocabulary]).argmax()], np.int32)
                yield int(tokens[0])

        return generate

    return open_model


class OptimumLoop:
    """The token loop that a user of ONNX Runtime writes for an export of optimum's."""

    def __init__(self, folder: Path, open_session: Callable[[Path], Any]) -> None:
        if (folder / "encoder_model.onnx").exists():
            names = "encoder_model", "decoder_model", "decoder_with_past_model"
            self.encoder, self.first, self.later = (
                open_session(folder / f"{n}.onnx") for n in names
            )
        else:
            self.encoder = None
            self.first = self.later = open_session(folder / "model.onnx")
        sessions = filter(None, (self.encoder, self.first, self.later))
        self.names = {
            session: [
                [port.name for port in ports]
                for ports in (session.get_inputs(), session.get_outputs())
            ]
            for session in sessions
        }

    def run(self, session: Any, values: dict[str, Any]) -> None:
        """Takes the inputs from `values`, and puts the outputs there as the next run names them."""
        inputs, outputs = self.names[session]
        results = session.run(None, {name: values[name] for name in inputs})
        for name, result in zip(outputs, results, strict=True):
            values[name.replace("present", "past_key_values")] = result

    def first_values(self, prompt: NDArray[Any]) -> dict[str, Any]:
        """The encoder's results, or else empty caches."""
        if self.encoder is None:
            caches = (port for port in self.first.get_inputs() if port.name.startswith("past"))
            return {
                port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
                for port in caches
            }
        mask = np.ones((1, len(prompt)), np.int64)
        values = {"input_ids": prompt[np.newaxis], "input_features": prompt, "attention_mask": mask}
        self.run(self.encoder, values)
        return {
            "encoder_hidden_states": values["last_hidden_state"],
            "encoder_attention_mask": mask,
        }

    def read(self, values: dict[str, Any], past: int, tokens: list[int]) -> NDArray[np.float32]:
        """Adds tokens to the `past` that the caches in `values` hold, and returns their logits."""
        values["input_ids"] = np.array([tokens])
        values["position_ids"] = np.arange(past, past + len(tokens))[np.newaxis]
        values["attention_mask"] = np.ones((1, past + len(tokens)), np.int64)
        self.run(self.later if past else self.first, values)
        return np.asarray(values["logits"][0])

    def __call__(self, request: Request) -> Iterator[int]:
        values = self.first_values(request.prompt)
        tokens, past = request.prefix or request.prompt.tolist(), 0
        for _ in range(request.count):
            logits = self.read(values, past, tokens)
            past += len(tokens)
            tokens = [int(logits[-1].argmax())]
            yield tokens[0]

    def shortfalls(self, prompt: NDArray[Any], answers: list[list[int]]) -> list[float]:
        """For each answer, by how much its tokens' logits are below the greatest, on average."""
        *history, last = prompt.tolist()
        values = self.first_values(prompt)
        if history:
            self.read(values, 0, history)
        found = []
        for answer in answers:
            logits = self.read(dict(values), len(history), [last, *answer[:-1]])
            found.append(float(np.mean(logits.max(axis=1) - logits[range(len(answer)), answer])))
        return found


def load_onnxruntime() -> Open:
    import onnxruntime

    def open_model(path: str, threads: int, _: int) -> Generate:
        # The sessions share one pool, or an idle one's spinning threads would slow the next.
        onnxruntime.set_global_thread_pool_sizes(threads, 1)
        options = onnxruntime.SessionOptions()
        options.use_per_session_threads = False
        return OptimumLoop(
            Path(path),
            lambda file: onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"]),
        )

    return open_model


LOADERS: dict[str, Callable[[], Open]] = {
    "falconet": load_falconet,
    "genai": load_genai,
    # Flash attention reads its prompts faster, and slows its tokens in a long context.
    "llama": partial(load_llama_cpp, has_flash_attention=True),
    "llama_plain": partial(load_llama_cpp, has_flash_attention=False),
    "onnxruntime": load_onnxruntime,
}


class GeneratorWorker:
    def __init__(self, engine: str, path: str, threads: int, _: Arrays) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.open_model, self.path, self.threads = LOADERS[engine](), path, threads
        self.resident_mib = memory_mib("VmRSS")

    def open(self, request: Request) -> None:
        """Generates a little too, so that start-up isn't timed."""
        self.generator = self.open_model(self.path, self.threads, request.length)
        list(self.generator(replace(request, prompt=request.prompt[:WARM_UP_PROMPT], count=4)))

    def generate(self, request: Request) -> Reply:
        start = time.perf_counter()
        tokens = self.generator(request)
        first = next(tokens)
        middle = time.perf_counter()
        return Reply([first, *tokens], middle - start, time.perf_counter() - middle)

    def shortfalls(self, prompt: NDArray[Any], answers: list[list[int]]) -> list[float]:
        """Only ONNX Runtime's worker has this. See `OptimumLoop.shortfalls`."""
        loop = self.open_model(self.path, self.threads, 0)
        assert isinstance(loop, OptimumLoop)
        return loop.shortfalls(prompt, answers)

    def memory_mib(self) -> float:
        """The peak's growth over the process as it was after the imports."""
        return memory_mib("VmHWM") - self.resident_mib


if __name__ == "__main__":
    # By its module's name, so that the other end can unpickle its answers.
    from bench import generators

    serve(generators.GeneratorWorker)
