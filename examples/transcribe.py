"""Transcribes a WAV file with Whisper.

    pip install "falconet[text]"
    optimum-cli export onnx -m openai/whisper-tiny whisper/
    python examples/transcribe.py whisper/ speech.wav

Whisper hears 30 seconds at a time, and a longer recording is cut at a quiet moment in each.
"""

import argparse
import json
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import falconet
from falconet.text import TextModel, visible

Floats = NDArray[np.floating[Any]]


def read_wav(path: Path, rate: int) -> Floats:
    """One channel of samples between -1 and 1, at that rate."""
    try:
        with wave.open(str(path)) as file:
            channels, width, own_rate = file.getparams()[:3]
            frames = file.readframes(file.getnframes())
        if width > 4 or own_rate < 1000:
            raise wave.Error(f"{8 * width}-bit samples at {own_rate} Hz")
    except (wave.Error, EOFError) as error:
        raise ValueError(
            f"{path} isn't a WAV file of integer samples ({str(error) or 'it is cut short'}); "
            "convert it, as with `ffmpeg -i FILE -ac 1 -ar 16000 speech.wav`"
        ) from None
    # Each sample becomes the top bytes of an int32. Only 8-bit samples are unsigned.
    count = len(frames) // (channels * width) * channels
    stored = np.frombuffer(frames, np.uint8, count * width).reshape(count, width)
    widened = np.pad(stored ^ 0x80 if width == 1 else stored, ((0, 0), (4 - width, 0)))
    samples: Floats = widened.view("<i4").reshape(-1, channels).mean(1) / 2**31
    length = len(samples) * rate // own_rate
    if own_rate == rate or length == 0:
        return samples[:length]
    # Cutting or padding the spectrum resamples without aliasing.
    resampled: Floats = np.fft.irfft(np.fft.rfft(samples), length) * (length / len(samples))
    return resampled


def mel_filters(count: int, window: int, rate: int) -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear to 1 kHz and then logarithmic."""
    knee, log_step = 15, np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(rate / 2 / 1000) / log_step, count + 2)
    edges = np.where(mels < knee, 1000 * mels / knee, 1000 * np.exp(log_step * (mels - knee)))
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = np.fft.rfftfreq(window, 1 / rate)
    heights = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    filters: Floats = np.maximum(heights, 0) * 2 / (high - low)
    return filters


def log_mel(samples: Floats, config: dict[str, Any]) -> Floats:
    """The encoder's input, [mel bands, frames], as preprocessor_config.json describes it."""
    window, hop = config["n_fft"], config["hop_length"]
    clip = np.pad(samples, (0, config["n_samples"] - len(samples)))
    centred = np.pad(clip, window // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, window)[::hop][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    filters = mel_filters(config["feature_size"], window, config["sampling_rate"])
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    features: Floats = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return features


def clips_of(samples: Floats, longest: int) -> Iterator[Floats]:
    """Each ends at the quietest of its last few moments, so that no word is cut in two."""
    moment, moments = longest // 300, 50
    while len(samples) > longest:
        start = longest - moment * moments
        loudness = samples[start:longest].reshape(moments, moment).std(1)
        end = start + int(loudness.argmin()) * moment + moment // 2
        yield samples[:end]
        samples = samples[end:]
    if len(samples) > 0:
        yield samples


def transcribe(folder: Path, recording: Path, threads: int) -> Iterator[str]:
    config = json.loads((folder / "preprocessor_config.json").read_bytes())
    samples = read_wav(recording, config["sampling_rate"])
    model = TextModel(folder, threads=threads)
    # Whisper was trained to fill at most half of its context with one clip.
    max_tokens = (model.decoder.context_length or 448) // 2
    for clip in clips_of(samples, config["n_samples"]):
        tokens = list(model.decoder.generate(log_mel(clip, config), max_tokens))
        yield model.tokeniser.decode(tokens).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribes a WAV file with Whisper.")
    parser.add_argument("model", type=Path, help="the folder that optimum exported")
    parser.add_argument("recording", type=Path, help="a WAV file of integer samples")
    parser.add_argument("--threads", type=int, default=0)
    options = parser.parse_args()
    try:
        for text in transcribe(options.model, options.recording, options.threads):
            print(visible(text), flush=True)
    except (falconet.Error, OSError, ValueError) as error:
        sys.exit(f"error: {visible(str(error))}")


if __name__ == "__main__":
    main()
