"""Runs in the exporters' environment, and pickles what the models' own libraries find.

The arguments are a function of this file, the file to write, and that function's paths.
"""

import pickle
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from bench.exporters.vision import DETR, import_ultralytics


def ultralytics(*models):
    """Frames in BGR, and each model's results for them.

    The first two shrink by exactly 3, so each of the input's pixels lies on one of the frame's.
    """
    library = import_ultralytics()
    wide, tall = (cv2.imread(str(library.ASSETS / name)) for name in ("zidane.jpg", "bus.jpg"))
    frames = [cv2.resize(wide, (1920, 1080)), cv2.resize(tall, (1437, 1920)), wide[:701, :1111]]
    found = {}
    for path in map(Path, models):
        model = library.YOLO(path)
        results = [model(frame, verbose=False)[0] for frame in frames]
        fields = "boxes", "masks", "keypoints", "probs"
        found[path.stem] = [
            {
                name: getattr(it, name).data.numpy()
                for name in fields
                if getattr(it, name) is not None
            }
            for it in results
        ]
    return frames, found


def transformers(photo):
    from transformers import DetrForObjectDetection, DetrImageProcessor

    image, processor = Image.open(photo), DetrImageProcessor.from_pretrained(DETR)
    model = DetrForObjectDetection.from_pretrained(DETR, use_pretrained_backbone=False)
    with torch.no_grad():
        outputs = model(**processor(images=image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0.5, [image.size[::-1]])
    return {name: values.numpy() for name, values in found.items()}


def opencv():
    """Random frames, their formats, and their RGB pixels at several sizes."""
    random = np.random.default_rng(0)
    cases = []
    for name, shape in [
        ("nv12", (162, 200)),
        ("nv21", (162, 200)),
        ("i420", (162, 200)),
        ("yuyv", (108, 200, 2)),
    ]:
        frame = random.integers(0, 256, shape, np.uint8)
        rgb = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2RGB_{name.upper()}"))
        cases += [
            (frame, name, cv2.resize(rgb, size)) for size in ((64, 35), (100, 54), (333, 251))
        ]
    return cases


if __name__ == "__main__":
    function, target, *paths = sys.argv[1:]
    Path(target).write_bytes(pickle.dumps(globals()[function](*paths)))
