"""The workloads of bench.dynamic: where each model comes from, and the runs that are timed."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import falconet
from bench import export
from bench.dynamic_worker import Feed, Script
from bench.suite import Library, token_inputs

# Token numbers are below this, which every vocabulary here exceeds.
TOKENS = 10_000
# Piper's numbers for padding, for the ends of a sentence, and for the letters a to z.
PAD, BEGIN, END, LETTERS = 0, 1, 2, (14, 39)
WHISPER_AUDIO_FRAMES = 1500
# SmolLM2's, which onnxruntime-genai's builder leaves open in the file.
OPEN_HEAD_SIZE = 64
# The text detector's branches meet only if each side is a multiple of this, or up to 3 less.
DETECTOR_STRIDE = 32


def cache_of(model: falconet.Model) -> dict[str, str]:
    """Pairs each past_key_values.* input with its present.* output, as optimum names them."""
    outputs = {info.name for info in model.outputs}
    pairs = {info.name: info.name.replace("past_key_values", "present") for info in model.inputs}
    return {past: present for past, present in pairs.items() if present in outputs}


def random_cache(info: falconet.TensorInfo, length: int, random: np.random.Generator) -> Feed:
    _, heads, _, head_size = info.shape or ()
    head_size = OPEN_HEAD_SIZE if head_size < 0 else head_size
    return {info.name: random.standard_normal((1, heads, length, head_size), np.float32)}


def language_model(path: Path, prompt: int, is_tied: bool = False) -> Script:
    """The tokens are drawn beforehand, so both engines get the same ones whatever they predict."""
    random, model = np.random.default_rng(0), falconet.Model(path)
    cache = cache_of(model)

    names = {info.name for info in model.inputs}

    def feed(start: int, end: int) -> Feed:
        arrays = {
            "input_ids": random.integers(TOKENS, size=(1, end - start)),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[np.newaxis],
        }
        return {name: array for name, array in arrays.items() if name in names}

    tokens = [feed(position, position + 1) for position in range(prompt, prompt + 26)]
    empty: Feed = {}
    for info in model.inputs:
        if info.name in cache:
            empty |= random_cache(info, 0, random)
    return Script([feed(0, prompt), *tokens[:2]], tokens[2:], cache, empty, is_tied)


def whisper_decoder(path: Path) -> Script:
    """The encoder's keys and values are random, as are those of a prompt of four tokens."""
    random, model = np.random.default_rng(0), falconet.Model(path)
    cache = cache_of(model)
    audio: Feed = {}
    prompt: Feed = {}
    for info in model.inputs:
        if info.name in cache:
            prompt |= random_cache(info, 4, random)
        elif info.name != "input_ids":
            audio |= random_cache(info, WHISPER_AUDIO_FRAMES, random)
    tokens = [audio | {"input_ids": random.integers(TOKENS, size=(1, 1))} for _ in range(50)]
    return Script(tokens[:2], tokens[2:], cache, prompt)


def text_encoder(path: Path) -> Script:
    random = np.random.default_rng(0)
    names = [info.name for info in falconet.Model(path).inputs]
    lengths = [130, 129, *random.permutation(range(5, 129))]
    queries = [dict(zip(names, token_inputs(length, random), strict=True)) for length in lengths]
    return Script(queries[:2], queries[2:])


def piper(_: Path) -> Script:
    random = np.random.default_rng(0)

    def sentence(phonemes: int) -> Feed:
        ids = np.full((1, 2 * phonemes + 3), PAD)
        ids[0, ::2] = [BEGIN, *random.integers(*LETTERS, phonemes), END]
        # The first and last scales are of noise. Without it the engines' results can be compared.
        scales = np.array([0, 1, 0], np.float32)
        return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}

    return Script([sentence(14), sentence(12)], [sentence(n) for n in (25, 40, 16, 32, 20, 28)])


def page(height: int, width: int) -> NDArray[np.float32]:
    """Lines of text. For noise the detector gives only zeros, which would check nothing."""
    image = Image.new("RGB", (width, height), "white")
    text = "The quick brown fox jumps over the lazy dog, twice.\n" * (height // 32)
    ImageDraw.Draw(image).text((8, 8), text, "black", font_size=24, spacing=16)
    return np.ascontiguousarray(np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)


def text_detector(path: Path) -> Script:
    random, name = np.random.default_rng(0), falconet.Model(path).inputs[0].name
    sizes = random.permutation(list(itertools.product(range(160, 641, DETECTOR_STRIDE), repeat=2)))
    pictures = [{name: page(*size)} for size in sizes[:26]]
    return Script(pictures[:2], pictures[2:])


def detector_shapes(count: int) -> list[tuple[int, ...]]:
    """Distinct shapes that the text detector takes: the smallest, for speed, in a seeded order."""
    multiples = range(DETECTOR_STRIDE, 2049, DETECTOR_STRIDE)
    sides = [multiple - less for multiple in multiples for less in range(4)]
    sizes = sorted(itertools.product(sides, repeat=2), key=lambda size: size[0] * size[1])[:count]
    return [(1, 3, *sizes[i]) for i in np.random.default_rng(0).permutation(len(sizes))]


def exported(name: str) -> Callable[[Library], Path]:
    return lambda library: export.find(name, library.cache)


@dataclass(frozen=True)
class Workload:
    title: str
    find: Callable[[Library], Path]
    script: Callable[[Path], Script]
    is_quantised: bool = False


DETECTOR = "ppocr_mobile_det"
WORKLOADS = {
    "smollm2_int8": Workload(
        "SmolLM2-135M int8, a token",
        exported("smollm2_int8.onnx"),
        partial(language_model, prompt=32),
        is_quantised=True,
    ),
    "smollm2": Workload(
        "SmolLM2-135M float32, a token",
        exported("smollm2/model.onnx"),
        partial(language_model, prompt=32),
    ),
    "smollm2_tied": Workload(
        "SmolLM2-135M int8, a token at context 1,000, cache tied",
        exported("smollm2_int8.onnx"),
        partial(language_model, prompt=1000, is_tied=True),
        is_quantised=True,
    ),
    "minilm": Workload(
        "MiniLM float32, a query",
        exported("minilm.onnx"),
        text_encoder,
    ),
    "minilm_int8": Workload(
        "MiniLM int8, a query",
        exported("minilm_int8.onnx"),
        text_encoder,
        is_quantised=True,
    ),
    "whisper": Workload(
        "Whisper-tiny's decoder, a token",
        exported("whisper/decoder_with_past_model.onnx"),
        whisper_decoder,
    ),
    "piper": Workload(
        "Piper, a sentence",
        exported("piper.onnx"),
        piper,
    ),
    DETECTOR: Workload(
        f"{DETECTOR}, a picture", lambda library: library.find(DETECTOR), text_detector
    ),
}
