"""Holds Falconet's quantiser against ONNX Runtime's, and against onnxruntime-genai's builder.

Both quantisers get the same calibration data, and their models are measured on other data.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

import falconet
from bench.export import MINILM, find
from bench.markdown import figure, table
from bench.options import positive
from bench.photos import PORTRAIT, PREPROCESSING

Feed = dict[str, NDArray[Any]]
Run = Callable[[Feed], NDArray[Any]]


@dataclass
class Row:
    """The error is the relative RMS error of the first output, and the times are in ms."""

    megabytes: float
    error: float
    falconet_ms: float
    onnxruntime_ms: float


def photo_feeds(model: Path, photos: Sequence[Path], count: int) -> list[Feed]:
    """Random crops, since few photos are at hand."""
    name, random = falconet.Model(model).inputs[0].name, np.random.default_rng(0)
    opened, feeds = [Image.open(path) for path in photos], []
    for index in range(count):
        photo = opened[index // 2 % len(opened)]
        side = int(min(photo.size) * random.uniform(0.3, 1))
        left, top = (int(random.integers(0, extent - side + 1)) for extent in photo.size)
        crop = photo.crop((left, top, left + side, top + side))
        feeds.append({name: PREPROCESSING["resnet18_qdq"](crop)})
    return feeds


def reference_text() -> str:
    """Python's language reference."""
    return " ".join(" ".join(topics[name].split()) for name in sorted(topics))


def text_feeds(count: int) -> list[Feed]:
    """The tokeniser cuts each passage to 128 tokens."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokeniser = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    text, feeds = reference_text(), []
    for start in range(0, 1500 * count, 1500):
        ids = np.array([list(tokeniser.encode(text[start : start + 1500]).ids)], np.int64)
        masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feeds.append({"input_ids": ids, **masks})
    return feeds


def peer_static(source: Path, target: Path, feeds: Sequence[Feed], **options: Any) -> None:
    """As ONNX Runtime's guide advises: preprocessed, in QDQ form, and with a scale per channel."""
    import onnx
    from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static

    remaining = iter(feeds)

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Feed | None:
            return next(remaining, None)

    prepared, model = target.with_name("prepared.onnx"), onnx.load(source)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, prepared)
    quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    quantize_static(prepared, target, Reader(), per_channel=True, **options)


def peer_dynamic(source: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, per_channel=True)


def falconet_runner(path: Path) -> Run:
    session = falconet.Session(path, threads=1)
    return lambda feed: next(iter(session.run(feed).values()))


def peer_runner(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, feed)[0]


def median_ms(runs: Sequence[Run], feed: Feed, rounds: int) -> list[float]:
    """The runs take turns. Each is timed after an untimed one, which fills the caches."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            run(feed)
            start = time.perf_counter()
            run(feed)
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def measure(files: dict[str, Path], feeds: Sequence[Feed], rounds: int) -> dict[str, Row]:
    """The first file is the float model."""
    ours = [falconet_runner(path) for path in files.values()]
    results = [np.concatenate([run(feed).ravel() for feed in feeds]) for run in ours]
    errors = [float(np.linalg.norm(y - results[0]) / np.linalg.norm(results[0])) for y in results]
    times = median_ms([*ours, *map(peer_runner, files.values())], feeds[0], rounds)
    return {
        name: Row(path.stat().st_size / 1e6, errors[i], times[i], times[len(files) + i])
        for i, (name, path) in enumerate(files.items())
    }


def compare(model: Path, feeds: list[Feed], rounds: int, is_transformer: bool) -> dict[str, Row]:
    calibration, held_out = feeds[::2], feeds[1::2]

    def ours(target: Path, data: list[Feed] | None, weights: str | None = None) -> None:
        falconet.quantise_model(model, data, weights=weights).model.save(target)

    makers: dict[str, Callable[[Path], None]] = {
        "Falconet, calibrated": lambda target: ours(target, calibration)
    }
    if is_transformer:
        # Quantising its other operators too ruins a transformer.
        matmuls = {"op_types_to_quantize": ["MatMul", "Gather"]}
        makers["Falconet, `--weights int8`"] = lambda target: ours(target, None, "int8")
        makers["ONNX Runtime, static"] = lambda to: peer_static(model, to, calibration, **matmuls)
        makers["ONNX Runtime, dynamic"] = lambda target: peer_dynamic(model, target)
    else:
        makers["ONNX Runtime, static"] = lambda target: peer_static(model, target, calibration)
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{i}.onnx") for i, name in enumerate(makers)}
        for name, make in makers.items():
            make(files[name])
        return measure({"float32": model, **files}, held_out, rounds)


def perplexity(model: Path, settings: Path, windows: int, length: int = 256) -> float:
    """Over windows that are spread through the text, each of which starts afresh."""
    from tokenizers import Tokenizer

    tokeniser = Tokenizer.from_file(str(settings / "tokenizer.json")).compile()
    decoder, text, losses = falconet.Decoder(model, settings=settings), reference_text(), []
    for start in range(0, len(text) - 8 * length, len(text) // windows)[:windows]:
        tokens = list(tokeniser.encode(text[start : start + 8 * length]).ids)[:length]
        decoder.reset()
        scores = decoder.logits(tokens)[:-1]
        scores -= scores.max(-1, keepdims=True)
        losses.append(np.log(np.exp(scores).sum(-1)) - scores[np.arange(len(scores)), tokens[1:]])
    return float(np.exp(np.concatenate(losses).mean()))


def language_rows(cache: Path, windows: int) -> Iterator[tuple[str, float, float]]:
    """Each model's name, megabytes and perplexity."""
    export, built = find("smollm2", cache), find("smollm2_genai", cache)
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, "model.onnx")
        falconet.quantise_model(export / "model.onnx", weights="int4").model.save(ours)
        for name, path, settings in (
            ("float32", export / "model.onnx", export),
            ("Falconet, `--weights int4`", ours, export),
            ("onnxruntime-genai's builder", built / "model.onnx", built),
        ):
            size = sum(file.stat().st_size for file in path.parent.glob("model.onnx*"))
            yield name, size / 1e6, perplexity(path, settings, windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, models = parser.add_argument, ["resnet18", "minilm", "smollm2"]
    add("--models", nargs="+", choices=models, default=models)
    add("--photos", type=Path, nargs="+", default=[PORTRAIT], help="to take crops from")
    add("--samples", type=positive, default=64, help="to calibrate on, and as many to measure on")
    add("--windows", type=positive, default=16, help="of 256 tokens, for the perplexity")
    add("--rounds", type=positive, default=15, help="turns that each model is timed for")
    add("--cache", type=Path, default=Path("build/bench-cache"), help="holds the exported models")
    add("--out", type=Path, default=Path("build/bench-results"), help="receives the results")
    options = parser.parse_args()
    for folder in (options.cache, options.out):
        folder.mkdir(parents=True, exist_ok=True)

    results: dict[str, Any] = {}
    for name in options.models:
        if name == "smollm2":
            results[name] = rows = list(language_rows(options.cache, options.windows))
            cells = [(row[0], figure(row[1]), figure(row[2], ".2f")) for row in rows]
            print(table([name, "MB", "Perplexity"], cells), end="\n\n")
            continue
        is_text, count = name == "minilm", 2 * options.samples
        model = find("minilm.onnx" if is_text else "resnet18_trained.onnx", options.cache)
        feeds = text_feeds(count) if is_text else photo_feeds(model, options.photos, count)
        measured = compare(model, feeds, options.rounds, is_text)
        results[name] = {key: asdict(row) for key, row in measured.items()}
        header = [name, "MB", "Error", "ms in Falconet", "ms in ONNX Runtime"]
        lines = [[key, *map(figure, row.values())] for key, row in results[name].items()]
        print(table(header, lines), end="\n\n")
    (options.out / "quantiser.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
