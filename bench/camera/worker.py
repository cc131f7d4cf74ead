"""Runs in the environment that has OpenCV and ultralytics, and prints a table.

The arguments are the model, the rounds, the seconds of a turn, and the numbers of threads.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import cv2
import numpy as np

from bench.exporters.vision import import_ultralytics
from bench.markdown import figure, ratio, table, threads_title
from falconet.vision import Pipeline, Preprocessor

Work = Callable[[], Any]


def nv12_of(bgr: Any) -> Any:
    planar, height = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), len(bgr)
    chroma = planar[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return np.vstack([planar[:height], chroma])


def opencv_preparing(nv12: Any) -> Work:
    """The letterbox of ultralytics, for a frame that is wider than it is tall.

    This is the quickest way that was found: it reuses every buffer, and leaves the padding in
    place. With `blobFromImage` it takes three times as long.
    """
    rgb = cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12)
    height = round(640 * rgb.shape[0] / rgb.shape[1])
    canvas, blob = np.full((640, 640, 3), 114, np.uint8), np.empty((1, 3, 640, 640), np.float32)
    shown, planes = canvas[(640 - height) // 2 :][:height], cv2.split(canvas)

    def prepare() -> Any:
        cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12, rgb), (640, height), shown)
        for plane, scaled in zip(cv2.split(canvas, planes), blob[0], strict=True):
            np.multiply(plane, np.float32(1 / 255), out=scaled)
        return blob

    return prepare


def median_times(contestants: list[Work], rounds: int, seconds: float) -> list[float]:
    """In milliseconds. Each turn starts with a pause, in which idle threads go to sleep."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for work, own in zip(contestants, times, strict=True):
            time.sleep(0.1)
            work()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                work()
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def preparing(model: str, nv12: Any, threads: int) -> list[Work]:
    cv2.setNumThreads(threads)
    preprocessor = Preprocessor(model, threads=threads)
    out = preprocessor(nv12, format="nv12")
    peer = opencv_preparing(nv12)
    np.testing.assert_allclose(out, peer(), atol=1e-6)
    return [lambda: preprocessor(nv12, format="nv12", out=out), peer]


def detecting(model: str, bgr: Any) -> list[Work]:
    """Ultralytics has no option for ONNX Runtime's threads, so both use every core."""
    pipeline, yolo = Pipeline(model), import_ultralytics().YOLO(model, task="detect")
    found, expected = pipeline(bgr, format="bgr").objects, yolo(bgr, verbose=False)[0].boxes
    np.testing.assert_allclose([it.box for it in found], expected.xyxy, atol=1)
    cv2.setNumThreads(len(os.sched_getaffinity(0)))
    return [lambda: pipeline(bgr, format="bgr"), lambda: yolo(bgr, verbose=False)]


def measure(model: str, rounds: int, seconds: float, thread_counts: list[int]) -> list[list[str]]:
    def row(title: str, contestants: list[Work]) -> list[str]:
        own, peer = median_times(contestants, rounds, seconds)
        return [title, figure(own), figure(peer), ratio(peer, own)]

    photo = cv2.imread(str(import_ultralytics().ASSETS / "zidane.jpg"))
    rows = []
    # 1080p shrinks by exactly 3, so each pixel is one of the frame's. The other size interpolates.
    for width, height in ((1920, 1080), (2048, 1080)):
        nv12 = nv12_of(cv2.resize(photo, (width, height)))
        for threads in thread_counts:
            title = f"Preparing {width}x{height} NV12, {threads_title(threads)}; OpenCV"
            rows.append(row(title, preparing(model, nv12, threads)))
    bgr = cv2.resize(photo, (1920, 1080))
    rows.append(row("1920x1080 BGR to boxes, all cores; ultralytics", detecting(model, bgr)))
    return rows


if __name__ == "__main__":
    path, round_count, turn, *counts = sys.argv[1:]
    with redirect_stdout(sys.stderr):  # Ultralytics prints as it loads a model.
        figures = measure(path, int(round_count), float(turn), [int(it) for it in counts])
    print(table(["Work; peer", "Falconet, ms", "Peer, ms", "Speed-up"], figures))
