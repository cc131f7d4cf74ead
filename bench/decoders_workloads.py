"""The workloads of bench.decoders: each engine's model, and the prompt."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import export
from bench.dynamic_workloads import TOKENS
from bench.footprint import stored_bytes
from bench.generators import Request

GGUF = "smollm2_q4_0.gguf"
MEL_BANDS = 80
# The start of a transcript, English, transcription, and no timestamps.
WHISPER_PREFIX = [50258, 50259, 50359, 50363]
FLOAT16_BYTES = 2


def spectrogram(frames: int) -> NDArray[np.float32]:
    """Noise in the range of Whisper's features. The work doesn't depend on what is said."""
    return np.random.default_rng(0).uniform(-0.5, 1, (1, MEL_BANDS, frames)).astype(np.float32)


@dataclass(frozen=True)
class Workload:
    title: str
    # By engine.
    exports: dict[str, str]
    # The prompt's length in tokens or frames. That of the 4-bit model is an option.
    context: int = 128
    prefix: list[int] = field(default_factory=list)
    takes_audio: bool = False
    # For a quantised model: the export of its float form, and a prompt of real text.
    original: str | None = None
    text: str | None = None

    def request(self, context: int, timed_tokens: int, cache: Path) -> Request:
        prompt: NDArray[Any]
        if self.takes_audio:
            prompt = spectrogram(context)
        elif self.text:
            prompt = np.resize(np.load(export.find(self.text, cache)), context)
        else:
            prompt = np.random.default_rng(0).integers(TOKENS, size=context)
        return Request(prompt, timed_tokens + 1, self.prefix)


def both(folder: str) -> dict[str, str]:
    return {"falconet": folder, "onnxruntime": folder}


WORKLOADS = {
    "smollm2": Workload(
        "SmolLM2-135M, 4 bits",
        {"falconet": "smollm2_genai", "genai": "smollm2_genai", "llama": GGUF, "llama_plain": GGUF},
        original="smollm2",
        text="smollm2_prompt.npy",
    ),
    "gpt2": Workload("GPT-2", both("gpt2")),
    "t5": Workload("T5-small", both("t5"), prefix=[0]),
    "whisper": Workload("Whisper-tiny", both("whisper"), 3000, WHISPER_PREFIX, takes_audio=True),
}


def bytes_a_token(folder: Path, request: Request) -> float:
    """What a token reads of an export of onnxruntime-genai's: the weights, and a float16 cache."""
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    width = 2 * decoder["num_hidden_layers"] * decoder["num_key_value_heads"] * decoder["head_size"]
    mean_length = len(request.prompt) + request.count / 2
    return float(stored_bytes(folder / decoder["filename"]) + width * mean_length * FLOAT16_BYTES)
