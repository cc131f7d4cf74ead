"""Small data sets for `falconet train`, and ways to read what it writes."""

import csv
import gzip
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")


def stripes(count, seed=0):
    """Noisy 6 x 6 pictures of three classes: in class k, row 2k is bright."""
    labels = np.arange(count, dtype=np.uint8) % 3
    images = np.random.default_rng(seed).integers(0, 90, (count, 6, 6), np.uint8)
    images[np.arange(count), 2 * labels] += 150
    return images, labels


def write_idx(path, array):
    content = (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    )
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(content) if path.endswith(".gz") else content)


def write_folders(root, images, labels, names):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = Path(root, names[label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:04}.png")
    return root


def fashion(part):
    def read(kind, header):
        content = gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def history(path="net.csv"):
    """The rows, without their times."""
    rows = csv.DictReader(Path(path).read_text().splitlines())
    return [{k: float(v) for k, v in row.items() if v and k != "seconds"} for row in rows]


def metadata(path="net.onnx"):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}
