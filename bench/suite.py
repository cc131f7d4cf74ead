"""The models that are timed: where each comes from, and its inputs."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import falconet
from bench import export
from bench.engines import BOTH, Arrays
from bench.networks import NETWORKS
from bench.photos import PREPROCESSING, sample_input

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
VISION = list(PREPROCESSING)
SUITES = {"core": CORE, "full": FULL, "vision": VISION}
# These end with non-maximum suppression.
DETECTORS = ["ssdlite", "faster_rcnn"]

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
    stored: dict[str, NDArray[Any]] = field(default_factory=dict)
    # The engine that gives the right answer. `reference` would take minutes on the largest models.
    oracle: str = "reference"
    # For a model that doesn't show it, as where activations are quantised within a layer.
    is_quantised: bool = False
    # Whether the outputs are the boxes, scores and labels of one list of detections.
    is_detector: bool = False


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
    if name in VISION:
        inputs = [sample_input(name)]
        return Case(name, path, inputs, oracle="oracle", is_detector=name in DETECTORS)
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


@contextmanager
def skipping_if_absent(name: str) -> Iterator[None]:
    """Leaves the block, and says so, if a model can't be found, downloaded or exported."""
    try:
        yield
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{name}: skipped: {error}", file=sys.stderr)


@dataclass(frozen=True)
class Library:
    """Finds a model by name in the user's folder, or else builds, exports or downloads it."""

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
        if f"{name}.onnx" in export.RECIPES:
            return export.find(f"{name}.onnx", self.cache)
        raise FileNotFoundError("--folder has no such .tflite or .onnx file")

    def expand(self, choices: Iterable[str]) -> list[str]:
        """Model names for names, suites ("core", "full", "vision") and "folder"."""
        groups = {**SUITES, "folder": list(self.files())}
        return list(dict.fromkeys(name for one in choices for name in groups.get(one, [one])))

    def cases(self, names: Iterable[str]) -> Iterator[Case]:
        """Leaves out, and says so, the models that can't be had."""
        for name in names:
            with skipping_if_absent(name):
                yield make_case(name, self.find(name))
