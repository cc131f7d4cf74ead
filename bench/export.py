"""Exports the models that aren't published as ONNX. Each is made once, into the cache folder.

The exporter pins versions that conflict with the tests', so it has a virtual environment of its
own, which is also in that folder.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

REQUIREMENTS = Path(__file__).parents[1] / "requirements" / "export.txt"
QUANTISE = """
import sys
from onnxruntime.quantization import QuantType, quantize_dynamic
quantize_dynamic(sys.argv[1], sys.argv[2], weight_type=QuantType.QInt8)
"""


def call(*command: str | Path) -> None:
    """Standard output is kept for the tables."""
    subprocess.run(command, stdout=sys.stderr, check=True)


def exporter(cache: Path) -> Path:
    """The folder of the environment's programs."""
    environment = cache / "export-venv"
    installed = environment / "installed.txt"
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        call(sys.executable, "-m", "venv", environment)
        call(environment / "bin" / "pip", "install", "--quiet", "-r", REQUIREMENTS)
        installed.write_text(REQUIREMENTS.read_text())
    return environment / "bin"


def made_once(path: Path, make: Callable[[Path], None]) -> Path:
    """The file or folder gets its name only when it is complete."""
    if not path.exists():
        print(f"Exporting {path}, which takes some minutes", file=sys.stderr)
        draft = path.with_stem(f"{path.stem}-part")
        make(draft)
        draft.rename(path)
    return path


def optimum_export(cache: Path, name: str, *options: str) -> Path:
    return made_once(
        cache / name,
        lambda draft: call(exporter(cache) / "optimum-cli", "export", "onnx", *options, draft),
    )


def smollm2(cache: Path) -> Path:
    source = "-m", "HuggingFaceTB/SmolLM2-135M-Instruct"
    options = "--task", "text-generation-with-past", "--no-post-process"
    return optimum_export(cache, "smollm2", *source, *options) / "model.onnx"


def smollm2_int8(cache: Path) -> Path:
    return made_once(
        cache / "smollm2_int8.onnx",
        lambda draft: call(exporter(cache) / "python", "-c", QUANTISE, smollm2(cache), draft),
    )


def whisper_decoder(cache: Path) -> Path:
    folder = optimum_export(cache, "whisper", "-m", "openai/whisper-tiny")
    return folder / "decoder_with_past_model.onnx"
