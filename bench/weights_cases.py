"""The models of bench.weights, and their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import falconet
from bench.dynamic_workloads import language_model
from bench.engines import Arrays
from bench.oracle import FLOAT_LIMIT, QUANTISED_LIMIT
from bench.photos import sample_input
from bench.suite import Case, token_inputs

PROMPT = 32
BERT_TOKENS = 128
# About three seconds of speech. The numbers are those of the letters a to z, and 0 is padding.
KOKORO_PHONEMES, KOKORO_LETTERS = 40, (43, 69)

FLOAT_SMOLLM2 = "smollm2/model.onnx"
FOUR_BIT_SMOLLM2 = ["smollm2_genai", "smollm2_int4"]


def layer_case(path: Path, rows: int) -> Case:
    _, width = falconet.Model(path).inputs[0].shape or ()
    x = np.random.default_rng(1).standard_normal((rows, width), np.float32)
    return Case(f"{path.stem}, {rows}×{width}", path, [x], is_quantised=True)


def prompt_inputs(path: Path) -> Arrays:
    script = language_model(path, PROMPT)
    feed = script.warm_up[0] | script.initial_cache
    return [feed[info.name] for info in falconet.Model(path).inputs]


def kokoro_inputs(_: Path) -> Arrays:
    """The voices are published apart from the model, so the style is random."""
    random = np.random.default_rng(0)
    phonemes = np.pad(random.integers(*KOKORO_LETTERS, KOKORO_PHONEMES), 1)[np.newaxis]
    return [phonemes, random.normal(0, 0.1, (1, 256)).astype(np.float32), np.ones(1, np.float32)]


@dataclass(frozen=True)
class LargeModel:
    export: str
    inputs: Callable[[Path], Arrays]
    # The error allowed in the first output.
    limit: float = FLOAT_LIMIT


MODELS = {
    "smollm2_genai": LargeModel("smollm2_genai/model.onnx", prompt_inputs, QUANTISED_LIMIT),
    "smollm2_int4": LargeModel("smollm2_int4.onnx", prompt_inputs, QUANTISED_LIMIT),
    "vit_b": LargeModel("vit_b.onnx", lambda _: [sample_input("vit_b")]),
    "bert": LargeModel("bert.onnx", lambda _: token_inputs(BERT_TOKENS, np.random.default_rng(0))),
    # Its vocoder takes the phase of nearly silent frequencies, which rounding decides. Even ONNX
    # Runtime's optimisation levels differ by 0.4 to 0.7, so this catches only gross errors.
    "kokoro": LargeModel("kokoro.onnx", kokoro_inputs, limit=2),
}
