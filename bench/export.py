"""Exports or downloads the large models of the benchmarks, each once, into the cache folder."""

import argparse
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx

from bench.environments import call, python_of
from bench.layers import LAYERS
from bench.networks import mobilenet_v3

# Takes the cache folder, and the path to write.
Recipe = Callable[[Path, Path], None]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download(repository: str, file: str, _: Path, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), target)


def checkpoint(repository: str, _: Path, target: Path) -> None:
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors", "*.txt"]
    shutil.copytree(snapshot_download(repository, allow_patterns=patterns), target)


def optimum(repository: str, task: str, *options: str) -> Recipe:
    """An export that is a folder. One named as a file is the model.onnx of that folder."""

    def export(cache: Path, target: Path) -> None:
        folder = target.with_suffix("")
        command = python_of("export", cache).with_name("optimum-cli"), "export", "onnx"
        call(*command, "-m", repository, "--task", task, *options, folder)
        if target != folder:
            (folder / "model.onnx").rename(target)
            shutil.rmtree(folder)

    return export


def step(module: str, name: str, *sources: str, environment: str = "export") -> Recipe:
    """A function of bench.exporters, which is given the paths of the other exports it needs."""

    def export(cache: Path, target: Path) -> None:
        paths = [find(source, cache) for source in sources]
        call(python_of(environment, cache), "-m", f"bench.exporters.{module}", name, *paths, target)

    return export


def vision(name: str, *sources: str) -> Recipe:
    return step("vision", name, *sources, environment="vision")


def layer(write: Callable[[Path], None]) -> Recipe:
    return lambda _, target: write(target)


RECIPES: dict[str, Recipe] = {
    "smollm2": optimum(SMOLLM2, "text-generation-with-past", "--no-post-process"),
    "smollm2_checkpoint": partial(checkpoint, SMOLLM2),
    "smollm2_genai": step("language", "genai", "smollm2_checkpoint", environment="genai"),
    "smollm2_int4.onnx": step("language", "int4", "smollm2/model.onnx"),
    "smollm2_int8.onnx": step("language", "int8", "smollm2/model.onnx"),
    "smollm2_q4_0.gguf": step("language", "gguf_q4_0", "smollm2_checkpoint", environment="genai"),
    "smollm2_prompt.npy": step("language", "prompt", "smollm2_checkpoint"),
    "whisper": optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "vit_b.onnx": optimum("google/vit-base-patch16-224", "image-classification"),
    "bert.onnx": optimum("google-bert/bert-base-uncased", "feature-extraction"),
    "kokoro.onnx": partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "gpt2": optimum("openai-community/gpt2", "text-generation-with-past"),
    "t5": optimum("google-t5/t5-small", "text2text-generation-with-past"),
    "minilm.onnx": partial(download, MINILM, "onnx/model.onnx"),
    "minilm_int8.onnx": partial(download, MINILM, "onnx/model_quantized.onnx"),
    "piper.onnx": partial(download, "rhasspy/piper-voices", PIPER_VOICE),
    "yolo11n.onnx": vision("yolo11n"),
    "yolo11n_qdq.onnx": vision("yolo11n_qdq", "yolo11n.onnx"),
    "yolo11n_lively.onnx": step("detectors", "yolo11n_lively", environment="vision"),
    "yolo_forms": step("detectors", "yolo_forms", environment="vision"),
    "detr_folder": step("detectors", "detr_folder", environment="vision"),
    "efficientnet_b0.onnx": vision("efficientnet_b0"),
    "mobilenet_v3.onnx": lambda _, target: onnx.save(mobilenet_v3(), target),
    "convnext_t.onnx": vision("convnext_t"),
    "segformer_b0.onnx": vision("segformer_b0"),
    "detr.onnx": vision("detr"),
    "ssdlite.onnx": vision("ssdlite"),
    "faster_rcnn.onnx": vision("faster_rcnn"),
    "resnet18_trained.onnx": vision("resnet18"),
    "resnet18_qdq.onnx": vision("resnet18_qdq"),
    **{name: layer(write) for name, write in LAYERS.items()},
}


def find(name: str, cache: Path) -> Path:
    """The path of an export, or of a file in one. It gets its name only when it is complete."""
    cache, export = cache.resolve(), Path(name).parts[0]
    path = cache / export
    if not path.exists():
        print(f"Making {path}, which may take some minutes", file=sys.stderr)
        draft = path.with_stem(f"{path.stem}-part")
        shutil.rmtree(draft, ignore_errors=True)
        RECIPES[export](cache, draft)
        draft.rename(path)
    return cache / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*RECIPES, "all"], metavar="name")
    parser.add_argument("--cache", type=Path, default=Path("build/bench-cache"))
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in RECIPES if "all" in options.names else options.names:
        print(find(name, options.cache))


if __name__ == "__main__":
    main()
