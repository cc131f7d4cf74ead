"""The models that are timed: where each comes from, and its inputs."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import falconet
from bench.engines import BOTH, Arrays
from bench.networks import NETWORKS

CORE = [
    *NETWORKS,
    "mobilenet_v2_224_int8",
    "mlperf_kws_int8",
    "mlperf_vww_int8",
    "mlperf_resnet_int8",
    "mediapipe_hand_landmark_lite_fp16",
    "yunet_n_dynamic",
    "ppocr_mobile_det",
]
FULL = [
    *CORE,
    "ssd_mobilenet_v1_coco_uint8",
    "movenet_lightning_int8",
    "mediapipe_face_detect_short_fp16",
    "vittrack_transformer",
    "silero_vad",
    "gtcrn_stream",
    "minilm",
]
SUITES = {"core": CORE, "full": FULL}

# For random inputs. Any other model gets 1 for each open dimension.
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "minilm": [(1, 128)] * 3,
    "yunet_n_dynamic": [(1, 3, 320, 320)],
    "ppocr_mobile_det": [(1, 3, 256, 320)],
}
MINILM_VOCABULARY = 30522


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    inputs: Arrays
    # The .npz file beside the model, or nothing.
    stored: dict[str, NDArray[Any]]


def token_inputs(length: int, random: np.random.Generator) -> Arrays:
    """MiniLM's token numbers, attention mask and segment numbers."""
    tokens = random.integers(MINILM_VOCABULARY, size=(1, length))
    return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def random_input(info: falconet.TensorInfo, shape: tuple[int, ...] | None = None) -> NDArray[Any]:
    """Floats in [0, 1) and bytes of any value; other integers are 1, which is a valid index."""
    random = np.random.default_rng(0)
    shape = shape or tuple(1 if extent < 0 else extent for extent in info.shape or ())
    if info.dtype.kind == "f":
        return random.random(shape).astype(info.dtype)
    if info.dtype.kind in "iu" and (info.dtype.itemsize == 1 or info.quantisation):
        limits = np.iinfo(info.dtype)
        return random.integers(limits.min, limits.max, shape, endpoint=True).astype(info.dtype)
    return np.ones(shape, info.dtype)


def make_case(name: str, path: Path) -> Case:
    beside = path.with_suffix(".npz")
    stored = dict(np.load(beside)) if beside.exists() else {}
    infos = falconet.Model(path).inputs
    shapes = SHAPES.get(name)
    if "input_0" in stored:
        inputs = [stored[f"input_{i}"] for i in range(len(infos))]
    elif name == "minilm":
        inputs = token_inputs(SHAPES[name][0][1], np.random.default_rng(0))
    else:
        inputs = [random_input(info, shapes[i] if shapes else None) for i, info in enumerate(infos)]
    return Case(name, path, inputs, stored)


@dataclass(frozen=True)
class Library:
    """Finds a model by name in the user's folder, or else builds or downloads it."""

    folder: Path | None
    cache: Path

    def files(self) -> dict[str, Path]:
        paths = sorted(self.folder.iterdir()) if self.folder else []
        return {path.stem: path for path in paths if path.suffix.lower() in BOTH}

    def find(self, name: str) -> Path:
        if name in self.files():
            return self.files()[name]
        if name in NETWORKS:
            path = self.cache / f"{name}.onnx"
            if not path.exists():
                draft = path.with_suffix(".part")
                onnx.save(NETWORKS[name](), draft, format="protobuf")
                draft.rename(path)
            return path
        if name == "minilm":
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        raise FileNotFoundError("--folder has no such .tflite or .onnx file")

    def expand(self, choices: Iterable[str]) -> list[str]:
        """Model names for names, suites ("core", "full") and "folder"."""
        groups = {**SUITES, "folder": list(self.files())}
        return list(dict.fromkeys(name for one in choices for name in groups.get(one, [one])))

    def cases(self, names: Iterable[str]) -> Iterator[Case]:
        """Leaves out, and says so, the models that can't be had."""
        for name in names:
            try:
                path = self.find(name)
            except OSError as error:
                print(f"{name}: skipped: {error}", file=sys.stderr)
            else:
                yield make_case(name, path)
