"""A pytest plugin that keeps the small models that tests open, as the fuzzer's seeds.

It adds a few files for the other targets. FALCONET_SEEDS names the folder.
"""

import gzip
import hashlib
import io
import itertools
import os
import struct
import zipfile
from pathlib import Path

import numpy as np
from flatbuffers import flexbuffers
from PIL import Image

import falconet

FOLDER = Path(os.environ["FALCONET_SEEDS"])
LARGEST = 8192


def keep(target, content):
    (FOLDER / target).mkdir(parents=True, exist_ok=True)
    (FOLDER / target / hashlib.sha1(content).hexdigest()).write_bytes(content)


def saved(save, *arrays):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


def keep_images():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    modes = {"jpeg": "L RGB CMYK", "png": "1 LA P RGB", "webp": "RGB RGBA", "bmp": "1 P RGB RGBA"}
    for kind, names in modes.items():
        for mode, other in itertools.product(names.split(), (False, True)):
            file = io.BytesIO()
            image.convert(mode).save(file, kind, exif=exif, progressive=other, lossless=other)
            keep("image", file.getvalue())


def keep_other_files():
    array = np.arange(6).reshape(2, 3)
    for x in (array, array.astype(">f4"), np.asfortranarray(array, np.float16), array > 2):
        for save in (np.save, np.savez, np.savez_compressed):
            keep("tensor", saved(save, x))
    keep("tensor", b"# title\n[1, 2.5e3; nan]\r\n-4 inf\n")
    keep("labels", b"background\ncat\r\n\ndog\n")
    keep("labels", b"0: cat\n1 dog\n3,bird\n")
    tiff = b"II*\0\x08\0\0\0\x01\0" + struct.pack("<HHII", 274, 3, 1, 6) + bytes(4)
    keep("exif", b"\xff\xd8\xff\xe1" + struct.pack(">H", len(tiff) + 8) + b"Exif\0\0" + tiff)
    keep("exif", b"\x89PNG\r\n\x1a\n" + struct.pack(">I", len(tiff)) + b"eXIf" + tiff + bytes(4))
    keep("frames", b"YUV4MPEG2 W3 H2 F25:1 C420jpeg XCOLORRANGE=FULL\n" + b"FRAME\n0123456789" * 2)
    keep("frames", b"YUV4MPEG2 W2 H2 Cmono\nFRAME Ip\n0123")
    idx = struct.pack(">4B2I6h", 0, 0, 0x0B, 2, 2, 3, *range(6))
    keep("idx", idx)
    keep("idx", gzip.compress(idx, mtime=0))
    options = {"a": 1, "b": [0.5, 2], "c": {"d": ["x", "y"], "e": b"blob"}}
    keep("options", bytes(flexbuffers.Dumps(options)))
    keep("cache", bytes(40))
    keep("weights", struct.pack("<Q16s", 1, b"falconet-weight"))
    keep("settings", b'{"text_config": {"n_positions": 9, "eos_token_id": [2, -1]}, "a": NaN}')
    keep(
        "settings",
        b'{"decoder_start_token_id": 1, "forced_decoder_ids": [[1, null], [2, 5]], "lang_to_id":'
        b' {"en": 3}, "no_timestamps_token_id": 6, "suppress_tokens": [7]}',
    )
    keep(
        "settings",
        b'{"model": {"context_length": 9, "decoder": {"filename": "a.onnx", "head_size": 8,'
        b' "inputs": {"input_ids": "x", "past_key_names": "p%d"},'
        b' "outputs": {"present_key_names": "q%d"}}}}',
    )
    stored = Path(__file__).parents[1] / "train" / "checkpoints"
    # The fuzzer adds the checksum that ends format 1.
    keep("checkpoint", (stored / "format1_mlp_adamw.checkpoint").read_bytes()[:-16])
    keep("checkpoint", (stored / "format2_mlp_adamw.checkpoint").read_bytes())


def keep_vision_metadata():
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        file = io.BytesIO(b"model")
        with zipfile.ZipFile(file, "a", compression) as archive:
            archive.writestr("short.txt", "cat\ndog\n")
            archive.writestr("long.txt", "".join(f"class {i * i}\n" for i in range(99)))
        keep("archive", file.getvalue())
    for description in (
        b"{'names': {0: 'a', 1: \"b's\"}, 'task': 'pose', 'kpt_shape': (17, 3), 'stride': 32,"
        b" 'imgsz': [640, 640], 'args': {'nms': True}}",
        b'{"architectures": ["DetrForObjectDetection"], "id2label": {"0": "a", "2": "b"}}',
        b'{"pretrained_cfg": {"input_size": [3, 9, 9], "crop_pct": 0.9, "mean": [0.5]}}',
        b'{"size": {"shortest_edge": 80, "longest_edge": 133}, "image_std": [0.2], "resample": 3}',
        b'{"size": 256, "do_center_crop": true, "crop_size": {"height": 224, "width": 224}}',
    ):
        for padding in range(3):
            keep("description", description + b" " * padding)


def format_of(model):
    if model[4:8] == b"TFL3":
        return "tflite"
    return "armnn" if model[1:2] == b"\0" else "onnx"


def pytest_configure():
    keep_images()
    keep_other_files()
    keep_vision_metadata()
    open_model = falconet.Model.__init__

    def open_and_keep(self, source, **options):
        open_model(self, source, **options)
        if isinstance(source, bytes) and len(source) <= LARGEST:
            keep(format_of(source), source)
            if format_of(source) != "armnn":
                keep("editing", source)

    falconet.Model.__init__ = open_and_keep
