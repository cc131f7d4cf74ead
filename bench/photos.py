"""Photographs as the vision models take them. The exporters' environment imports this too."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

PORTRAIT = Path(matplotlib.get_data_path()) / "sample_data" / "grace_hopper.jpg"


@dataclass(frozen=True)
class Preprocessing:
    height: int
    width: int
    # Of each channel, for pixels between 0 and 1.
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __call__(self, photo: Image.Image) -> NDArray[np.float32]:
        """A batch of one, with the channels first."""
        pixels = np.asarray(ImageOps.fit(photo.convert("RGB"), (self.width, self.height))) / 255
        normalised = (pixels - self.mean) / self.deviation
        return np.ascontiguousarray(normalised.transpose(2, 0, 1)[np.newaxis], np.float32)


UNNORMALISED = (0,), (1,)
# The models of the `vision` suite.
PREPROCESSING = {
    "yolo11n": Preprocessing(640, 640, *UNNORMALISED),
    "yolo11n_qdq": Preprocessing(640, 640, *UNNORMALISED),
    "efficientnet_b0": Preprocessing(224, 224),
    "convnext_t": Preprocessing(224, 224),
    "vit_b": Preprocessing(224, 224, (0.5,), (0.5,)),
    "segformer_b0": Preprocessing(512, 512),
    "detr": Preprocessing(480, 640),
    "ssdlite": Preprocessing(320, 320, *UNNORMALISED),
    "faster_rcnn": Preprocessing(480, 640, *UNNORMALISED),
    "resnet18_qdq": Preprocessing(224, 224),
}


def sample_input(model: str) -> NDArray[np.float32]:
    return PREPROCESSING[model](Image.open(PORTRAIT))
