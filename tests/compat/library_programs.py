"""Programs as the users of six libraries write them. They know nothing of Falconet.

Usage: library_programs.py PROGRAM RESULTS.npz [ARGUMENT...]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

SENTENCES = [
    "The old lighthouse stood at the end of a narrow spit of land.",
    "Yes.",
    "Its keepers wrote down the weather, the ships that passed, and the oil that they had burned.",
]


def piper(voice, configuration):
    from piper import PiperVoice, SynthesisConfig

    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(voice, configuration).synthesize(" ".join(SENTENCES), without_noise)
    return {f"sentence {i}": chunk.audio_float_array for i, chunk in enumerate(chunks)}


def silero_vad(speech):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    pause = np.zeros(22050, np.float32)
    parts = [part for sentence in np.load(speech).values() for part in (pause, sentence)]
    audio = np.concatenate([*parts, pause])
    audio = np.interp(np.arange(0, len(audio), 22050 / 16000), np.arange(len(audio)), audio)
    samples, model = torch.from_numpy(np.float32(audio)), load_silero_vad(onnx=True)
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(samples, model)]
    return {"spans": spans, "probabilities": model.audio_forward(samples, 16000).numpy()}


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (640, 200), "white")
    for row, line in enumerate(["The old lighthouse", "stood by the sea", "since 1874"]):
        ImageDraw.Draw(page).text((20, 15 + 60 * row), line, "black", ImageFont.load_default(40))
    found = RapidOCR()(np.asarray(page))
    return {"text": found.txts, "boxes": found.boxes, "scores": found.scores}


def fastembed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    return {"embeddings": np.stack(list(model.embed(SENTENCES, batch_size=2)))}


def ultralytics(path):
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    os.environ["YOLO_CONFIG_DIR"] = tempfile.gettempdir()
    import ultralytics

    ultralytics.settings.update(sync=False)
    # The weights are random, so the confidences are tiny.
    [result] = ultralytics.YOLO(path, task="detect")(
        ultralytics.ASSETS / "bus.jpg", conf=1e-6, max_det=10
    )
    boxes = result.boxes.numpy()
    return {"classes": boxes.cls.astype(int), "boxes": boxes.xyxyn, "logits": np.log(boxes.conf)}


def optimum(encoder, decoder):
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    results = {}
    batch = AutoTokenizer.from_pretrained(encoder)(SENTENCES, padding=True, return_tensors="pt")
    prompt = AutoTokenizer.from_pretrained(decoder)("The old lighthouse", return_tensors="pt")
    embedder = ORTModelForFeatureExtraction.from_pretrained(encoder)
    writer = ORTModelForCausalLM.from_pretrained(decoder)
    for binds in (False, True):
        embedder.use_io_binding = writer.use_io_binding = binds
        results[f"states, {binds=}"] = embedder(**batch).last_hidden_state.numpy()
        tokens = writer.generate(**prompt, max_new_tokens=12, do_sample=False)
        results[f"tokens, {binds=}"] = tokens.numpy()
    return results


if __name__ == "__main__":
    program, target, *arguments = sys.argv[1:]
    results = globals()[program](*arguments)
    loaded = Path("/proc/self/maps").read_text()
    runtimes = [name for name in ("libfalconet", "onnxruntime_pybind11_state") if name in loaded]
    np.savez(target, **results)
    print(*runtimes)
